//! Chooses at run time which instruction set a 16-wide kernel uses.

use super::simd;
use super::wide::{Kernel, Paired};

/// Runs `kernel` with the best instruction set that this processor has.
pub(super) fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    #[cfg(target_arch = "x86_64")]
    if let Some(native) = super::avx512::Avx512::detect() {
        return native.enter(kernel);
    }
    simd::dispatch(Paired(kernel))
}

/// The name of the instruction set that the CPU kernels use on this processor.
pub fn instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if super::avx512::Avx512::detect().is_some() {
        return "AVX-512 with VNNI";
    }
    simd::instruction_set()
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::compute::cpu::wide::{F32x16, Pair, SIMD_WIDTH, Wide};

    /// Every operation but `exp2`, on values whose results are exact.
    struct AllOperations;

    impl Kernel for AllOperations {
        type Output = [F32x16; SIMD_WIDTH];

        fn run<W: Wide>(self, w: W) -> Self::Output {
            let a = w.load(&std::array::from_fn(|simd_lane| 16.5 * simd_lane as f32 - 127.0));
            let b = w.load_u8(&std::array::from_fn(|simd_lane| 255 - 17 * simd_lane as u8));
            let c = w.load_f16(&std::array::from_fn(|simd_lane| f16::from_f32(0.25 * (1 << simd_lane) as f32)));
            let weights: [[i8; 4]; SIMD_WIDTH] = std::array::from_fn(|simd_lane| [-127, -127, 127, simd_lane as i8]);
            let offsets = weights.map(|four| 128 * four.iter().map(|&weight| i32::from(weight)).sum::<i32>());
            let codes = w.quantise(a);
            let sums = w.dot(w.zero_ints(), [codes[0], codes[1], codes[15], codes[9]], &weights);
            let rows = [
                w.add(a, b),
                w.sub(a, c),
                w.mul(b, c),
                w.div(a, c),
                w.fma(a, b, c),
                w.min(a, c),
                w.max(a, c),
                w.round(a),
                w.splat(w.sum(b)),
                w.splat(w.total(w.add_squares(w.zero_sum(), b))),
                w.splat(w.reduce_max(a)),
                w.swap::<1>(a),
                w.swap::<4>(a),
                w.swap::<8>(a),
                w.to_floats(sums, &offsets),
                w.totals([w.add_squares(w.zero_sum(), b), w.zero_sum(), w.add_squares(w.zero_sum(), a)]),
            ];
            let mut block = rows.map(|row| w.store(row));
            w.transpose(&mut block);
            block
        }
    }

    #[test]
    fn every_instruction_set_agrees_with_plain_arithmetic() {
        let expected = AllOperations.run(Pair(simd::Portable));
        assert_eq!(expected[2][14], (127 * 127 + 127 * 110 + 127 * 120 + 2 * 22) as f32);
        assert_eq!(dispatch(AllOperations), expected);
        assert_eq!(simd::dispatch(Paired(AllOperations)), expected);
    }

    #[test]
    fn exp2_is_right_to_five_digits() {
        let w = Pair(simd::Portable);
        for power in (-9_000..9_000).map(|hundredths| hundredths as f32 / 100.0) {
            assert!((w.store(w.exp2(w.splat(power)))[0] / power.exp2() - 1.0).abs() < 1e-5, "{power}");
        }
    }
}
