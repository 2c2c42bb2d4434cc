//! An abstraction over vectors of sixteen f32 values, with int8 dot products. A vector is one AVX-512 register, or two
//! of the vectors in `simd.rs`.

use half::f16;

use super::simd::{self, Simd};

/// The number of f32 elements in a vector.
pub(super) const SIMD_WIDTH: usize = 16;
/// A vector's elements in memory.
pub(super) type F32x16 = [f32; SIMD_WIDTH];

/// 1.5 × 2²³. At this magnitude an f32's last bit is worth 1, so adding it leaves a rounded integer in the low bits.
const ROUNDING_BIAS: f32 = 12_582_912.0;

/// Vector operations. Holding a value of the type proves that the processor has them.
pub(super) trait Wide: Copy {
    /// A vector of sixteen f32 values.
    type V: Copy;
    /// A vector of sixteen i32 values.
    type Ints: Copy;
    /// An accumulator of partial sums. It is one register, which may be narrower than [`Self::V`].
    type Sum: Copy;
    /// Whether there are 32 registers that each hold a whole vector. Tiles are sized by it.
    const HAS_32_VECTORS: bool;
    /// The zero point that [`Wide::dot`] expects in its activations. VNNI multiplies unsigned bytes by signed ones.
    const ZERO_POINT: u8;

    fn splat(self, value: f32) -> Self::V;
    fn load(self, from: &F32x16) -> Self::V;
    fn load_u8(self, from: &[u8; SIMD_WIDTH]) -> Self::V;
    fn load_f16(self, from: &[f16; SIMD_WIDTH]) -> Self::V;
    fn store(self, value: Self::V) -> F32x16;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`.
    fn fma(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// To the nearest whole number, ties to even.
    fn round(self, value: Self::V) -> Self::V;
    fn sum(self, value: Self::V) -> f32;
    fn transpose(self, block: &mut [F32x16; SIMD_WIDTH]);

    fn zero_sum(self) -> Self::Sum;
    fn add_squares(self, sum: Self::Sum, value: Self::V) -> Self::Sum;
    fn total(self, sum: Self::Sum) -> f32;

    /// Reduces up to sixteen accumulators, and returns their totals as the elements of one vector.
    #[inline(always)]
    fn totals<const N: usize>(self, sums: [Self::Sum; N]) -> Self::V {
        let mut elements = [0.0; SIMD_WIDTH];
        for (simd_lane, sum) in elements.iter_mut().zip(sums) {
            *simd_lane = self.total(sum);
        }
        self.load(&elements)
    }

    fn zero_ints(self) -> Self::Ints;
    /// Adds to each element of `sums` the dot product of its four int8 `weights` with the four `codes`. Neither may
    /// hold -128.
    fn dot(self, sums: Self::Ints, codes: [u8; 4], weights: &[[i8; 4]; SIMD_WIDTH]) -> Self::Ints;
    /// `sums - offsets`, as floats.
    fn to_floats(self, sums: Self::Ints, offsets: &[i32; SIMD_WIDTH]) -> Self::V;

    /// Quantises values from -127 to 127 to the bytes that [`Wide::dot`] takes.
    #[inline(always)]
    fn quantise(self, value: Self::V) -> [u8; SIMD_WIDTH] {
        let rounded = self.store(self.add(value, self.splat(ROUNDING_BIAS + f32::from(Self::ZERO_POINT))));
        let mut codes = [0; SIMD_WIDTH];
        for simd_lane in 0..SIMD_WIDTH {
            codes[simd_lane] = rounded[simd_lane].to_bits() as u8;
        }
        codes
    }

    /// Exchanges each pair of elements whose indices differ in `BIT`.
    #[inline(always)]
    fn swap<const BIT: usize>(self, value: Self::V) -> Self::V {
        let elements = self.store(value);
        let mut swapped = elements;
        for simd_lane in 0..SIMD_WIDTH {
            swapped[simd_lane] = elements[simd_lane ^ BIT];
        }
        self.load(&swapped)
    }

    #[inline(always)]
    fn reduce_max(self, value: Self::V) -> f32 {
        let value = self.max(value, self.swap::<8>(value));
        let value = self.max(value, self.swap::<4>(value));
        let value = self.max(value, self.swap::<2>(value));
        self.store(self.max(value, self.swap::<1>(value)))[0]
    }

    /// 2 to the power of `value`, to five digits. Powers beyond ±100 are clamped, so that no product of one is subnormal.
    #[inline(always)]
    fn exp2(self, value: Self::V) -> Self::V {
        let value = self.min(self.max(value, self.splat(-100.0)), self.splat(100.0));
        let shifted = self.add(value, self.splat(ROUNDING_BIAS + 127.0));
        let fraction = self.sub(value, self.sub(shifted, self.splat(ROUNDING_BIAS + 127.0)));
        let mut series = self.splat(0.009_666_37);
        for term in [0.055_921_98, 0.240_223_5, 0.693_121, 1.0] {
            series = self.fma(series, fraction, self.splat(term));
        }
        let mut powers = self.store(shifted);
        for power in &mut powers {
            *power = f32::from_bits(power.to_bits() << 23);
        }
        self.mul(series, self.load(&powers))
    }
}

/// A computation on sixteen-element vectors. [`simd::Kernel`] says how it must be written.
pub(super) trait Kernel {
    type Output;
    fn run<W: Wide>(self, wide: W) -> Self::Output;
}

/// Adapts a [`Kernel`] to run on pairs of eight-element vectors.
pub(super) struct Paired<K>(pub K);

impl<K: Kernel> simd::Kernel for Paired<K> {
    type Output = K::Output;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> K::Output {
        self.0.run(Pair(simd))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pair<S>(pub S);

#[inline(always)]
fn half<T>(elements: &[T; SIMD_WIDTH], which: usize) -> &[T; 8] {
    &elements.as_chunks().0[which]
}

/// Defines methods that do the same to both halves.
macro_rules! on_halves {
    ($($name:ident($($arg:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: Self::V),*) -> Self::V {
            [self.0.$name($($arg[0]),*), self.0.$name($($arg[1]),*)]
        }
    )*};
    ($($name:ident[$kind:ty]),*) => {$(
        #[inline(always)]
        fn $name(self, from: &[$kind; SIMD_WIDTH]) -> Self::V {
            [self.0.$name(half(from, 0)), self.0.$name(half(from, 1))]
        }
    )*};
}

impl<S: Simd> Wide for Pair<S> {
    type V = [S::V; 2];
    type Ints = [S::Ints; 2];
    type Sum = S::V;
    const HAS_32_VECTORS: bool = false;
    const ZERO_POINT: u8 = 0;

    on_halves!(add(a, b), sub(a, b), mul(a, b), div(a, b), fma(a, b, c), min(a, b), max(a, b), round(value));
    on_halves!(load[f32], load_u8[u8], load_f16[f16]);

    #[inline(always)]
    fn splat(self, value: f32) -> Self::V {
        [self.0.splat(value); 2]
    }

    #[inline(always)]
    fn store(self, value: Self::V) -> F32x16 {
        bytemuck::cast([self.0.store(value[0]), self.0.store(value[1])])
    }

    #[inline(always)]
    fn sum(self, value: Self::V) -> f32 {
        self.0.sum(self.0.add(value[0], value[1]))
    }

    #[inline(always)]
    fn transpose(self, block: &mut [F32x16; SIMD_WIDTH]) {
        let mut quarters = [[self.0.splat(0.0); 8]; 4];
        for (index, quarter) in quarters.iter_mut().enumerate() {
            for (row, vector) in quarter.iter_mut().enumerate() {
                *vector = self.0.load(half(&block[8 * (index / 2) + row], index % 2));
            }
            *quarter = self.0.transpose(*quarter);
        }
        for (row, elements) in block.iter_mut().enumerate() {
            *elements = self.store([quarters[row / 8][row % 8], quarters[2 + row / 8][row % 8]]);
        }
    }

    #[inline(always)]
    fn zero_sum(self) -> S::V {
        self.0.splat(0.0)
    }

    #[inline(always)]
    fn add_squares(self, sum: S::V, [low, high]: Self::V) -> S::V {
        self.0.fma(high, high, self.0.fma(low, low, sum))
    }

    #[inline(always)]
    fn total(self, sum: S::V) -> f32 {
        self.0.sum(sum)
    }

    #[inline(always)]
    fn zero_ints(self) -> Self::Ints {
        [self.0.zero_ints(); 2]
    }

    #[inline(always)]
    fn dot(self, sums: Self::Ints, codes: [u8; 4], weights: &[[i8; 4]; SIMD_WIDTH]) -> Self::Ints {
        [self.0.dot(sums[0], codes, half(weights, 0)), self.0.dot(sums[1], codes, half(weights, 1))]
    }

    #[inline(always)]
    fn to_floats(self, sums: Self::Ints, _: &[i32; SIMD_WIDTH]) -> Self::V {
        [self.0.to_floats(sums[0]), self.0.to_floats(sums[1])]
    }
}
