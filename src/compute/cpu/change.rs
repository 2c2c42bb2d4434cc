//! The CPU implementations of the kernels in kernels/change.cu, and the dot product that scores stored boxes.

use half::f16;

use super::simd::{Kernel, Simd, dispatch};
use crate::compute::constants::CHANGE_FLOOR;

/// Loads up to eight values, and pads them with zeros.
#[inline(always)]
fn load_padded<S: Simd>(s: S, values: &[f16]) -> S::V {
    match values.first_chunk() {
        Some(whole) => s.load_f16(whole),
        None => s.load_f16(&std::array::from_fn(|i| values.get(i).copied().unwrap_or(f16::ZERO))),
    }
}

/// The arguments of both kernels: two `[tokens, width]` tensors and the output.
pub(super) struct Tokens<'a> {
    pub width: usize,
    pub before: &'a [f16],
    pub after: &'a [f16],
    pub out: &'a mut [f32],
}

pub(super) struct TokenChange<'a>(pub Tokens<'a>);

impl Kernel for TokenChange<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Tokens { width, before, after, out } = self.0;
        for ((before, after), out) in before.chunks(width).zip(after.chunks(width)).zip(out) {
            let mut change = s.splat(0.0);
            let mut energy = s.splat(0.0);
            for (a, b) in before.chunks(8).zip(after.chunks(8)) {
                let a = load_padded(s, a);
                let b = load_padded(s, b);
                change = s.fma(s.sub(b, a), s.sub(b, a), change);
                energy = s.add(energy, s.fma(a, a, s.mul(b, b)));
            }
            *out = s.sum(change) / (s.sum(energy) + CHANGE_FLOOR);
        }
    }
}

pub(super) struct MeanDelta<'a>(pub Tokens<'a>);

impl Kernel for MeanDelta<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Tokens { width, before, after, out } = self.0;
        let inverse_count = s.splat(width as f32 / before.len() as f32);
        for (left, out) in (0..).step_by(8).zip(out.chunks_mut(8)) {
            let mut sum = s.splat(0.0);
            for (before, after) in before.chunks(width).zip(after.chunks(width)) {
                sum = s.add(sum, s.sub(load_padded(s, &after[left..]), load_padded(s, &before[left..])));
            }
            out.copy_from_slice(&s.store(s.mul(sum, inverse_count))[..out.len()]);
        }
    }
}

struct Dot<'a>(&'a [f16], &'a [f16]);

impl Kernel for Dot<'_> {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, s: S) -> f32 {
        let (a, a_rest) = self.0.as_chunks::<32>();
        let (b, b_rest) = self.1.as_chunks::<32>();
        let mut sums = [s.splat(0.0); 4];
        for (a, b) in a.iter().zip(b) {
            for (k, sum) in sums.iter_mut().enumerate() {
                *sum = s.fma(load_padded(s, &a[8 * k..]), load_padded(s, &b[8 * k..]), *sum);
            }
        }
        for (a, b) in a_rest.chunks(8).zip(b_rest.chunks(8)) {
            sums[0] = s.fma(load_padded(s, a), load_padded(s, b), sums[0]);
        }
        s.sum(s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
    }
}

/// The dot product of two embeddings of one length, summed in f32.
pub fn dot(a: &[f16], b: &[f16]) -> f32 {
    dispatch(Dot(a, b))
}
