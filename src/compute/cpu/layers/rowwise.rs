//! Layers that process each token independently: layer norm, RMS norm and RoPE.

use super::{DisjointSlice, ThreadPool};
use crate::compute::cpu::dispatch::dispatch;
use crate::compute::cpu::wide::{Kernel, Wide};

/// The number of tokens in one parallel task.
const TASK_ROWS: usize = 64;

/// A layer norm, or an RMS norm if it has no `bias`.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub gain: &'a [f32],
    pub bias: Option<&'a [f32]>,
    pub epsilon: f32,
}

impl Norm<'_> {
    pub fn run(self, pool: &dyn ThreadPool, x: &[f32], out: &mut [f32]) {
        let span = TASK_ROWS * self.gain.len();
        let out = DisjointSlice::new(out);
        pool.parallel_for(x.len().div_ceil(span), &|task| {
            let x = &x[task * span..x.len().min((task + 1) * span)];
            // SAFETY: each task has its own rows.
            dispatch(Rows { norm: self, x, out: unsafe { out.part(task * span, x.len()) } });
        });
    }
}

struct Rows<'a> {
    norm: Norm<'a>,
    x: &'a [f32],
    out: &'a mut [f32],
}

impl Kernel for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        let Norm { gain, bias, epsilon } = self.norm;
        let width = gain.len();
        for (x, out) in self.x.chunks(width).zip(self.out.chunks_mut(width)) {
            let x = x.as_chunks().0;
            let mut sum = w.splat(0.0);
            for elements in x {
                sum = w.add(sum, w.load(elements));
            }
            let mean = w.splat(if bias.is_some() { w.sum(sum) / width as f32 } else { 0.0 });
            let mut squares = w.zero_sum();
            for elements in x {
                squares = w.add_squares(squares, w.sub(w.load(elements), mean));
            }
            let inverse = w.splat((w.total(squares) / width as f32 + epsilon).sqrt().recip());
            for (index, (elements, out)) in x.iter().zip(out.as_chunks_mut().0).enumerate() {
                let unit = w.mul(w.sub(w.load(elements), mean), inverse);
                let added = match bias {
                    Some(bias) => w.load(&bias.as_chunks().0[index]),
                    None => w.splat(0.0),
                };
                *out = w.store(w.fma(unit, w.load(&gain.as_chunks().0[index]), added));
            }
        }
    }
}

/// RoPE on `[tokens, heads, size]`. `cos` and `sin` are `[tokens, size]`, with the first half's sines negated.
pub fn rope(size: usize, x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
    let width = x.len() / (cos.len() / size);
    let half = size / 2;
    let tokens = x.chunks(width).zip(out.chunks_mut(width));
    let angles = cos.chunks(size).zip(sin.chunks(size));
    for ((x, out), (cos, sin)) in tokens.zip(angles) {
        for (x, out) in x.chunks(size).zip(out.chunks_mut(size)) {
            // Each channel is rotated with the one half a head away.
            for (own, other) in [(0, half), (half, 0)] {
                let angles = cos[own..].iter().zip(&sin[own..]);
                let pairs = x[own..].iter().zip(&x[other..]);
                for ((out, (cos, sin)), (a, b)) in out[own..own + half].iter_mut().zip(angles).zip(pairs) {
                    *out = a * cos + b * sin;
                }
            }
        }
    }
}
