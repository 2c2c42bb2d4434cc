//! The motion networks' fused layers: the whole projector, and the head's blend of neighbouring cells.

use std::cell::RefCell;

use crate::compute::cpu::dispatch::dispatch;
use crate::compute::cpu::scratch::Scratch;
use crate::compute::cpu::wide::{Kernel, SIMD_WIDTH, Wide};
use crate::compute::graph::packed::{PanelParams, WeightStep};
use crate::compute::{CHANNELS, DAMPING, NEIGHBOURS, STRIDE};

const VECTORS: usize = CHANNELS / SIMD_WIDTH;

/// Each pixel is quantised to a coarse byte and a fine byte. This many fine units make one coarse unit.
const FINE_PER_COARSE: f32 = 254.0;

thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());

/// An int8 convolution from pixels `[3, side, side]` to tokens `[grid, grid, CHANNELS]`, which are then normalised to
/// `x / sqrt(sum(x²) + 1)`. Each pixel is quantised to two bytes, since one would double the noise between frames.
pub struct Projector<'a> {
    pub pixels: &'a [f32],
    /// The quantisation range of the pixels. It is static, so that a patch that has not changed gives the same token.
    pub bound: f32,
    pub patch: usize,
    pub weights: &'a [WeightStep],
    pub panel_params: &'a PanelParams,
    pub out: &'a mut [f32],
}

impl Projector<'_> {
    pub fn run(self) {
        SCRATCH.with_borrow_mut(|scratch| dispatch((self, scratch)));
    }

    /// Computes `R` tokens of row `y`, from `x` on. `codes` holds the pixels' coarse bytes, and then their fine bytes.
    #[inline(always)]
    fn tile<W: Wide, const R: usize>(&mut self, w: W, codes: &[[u8; 4]], side: usize, [x, y]: [usize; 2]) {
        let grid = (side - self.patch) / STRIDE + 1;
        let pitch = side.next_multiple_of(SIMD_WIDTH) / 4;
        let tokens = &mut self.out.as_chunks_mut::<SIMD_WIDTH>().0.as_chunks_mut::<VECTORS>().0[y * grid + x..][..R];
        tokens.fill([[0.0; SIMD_WIDTH]; VECTORS]);
        for codes in codes.chunks_exact(3 * side * pitch).rev() {
            let mut sums = [[w.zero_ints(); VECTORS]; R];
            for (colour, steps) in self.weights.chunks_exact(self.patch * self.patch / 4).enumerate() {
                let mut start = (colour * side + STRIDE * y) * pitch + x;
                for steps in steps.chunks_exact(self.patch / 4) {
                    let row = &codes[start..][..R + steps.len() - 1];
                    for (step, fours) in steps.iter().zip(row.array_windows::<R>()) {
                        for (sums, four) in sums.iter_mut().zip(fours) {
                            for (sum, weights) in sums.iter_mut().zip(step) {
                                *sum = w.dot(*sum, *four, weights);
                            }
                        }
                    }
                    start += pitch;
                }
            }
            for r in 0..R {
                for v in 0..VECTORS {
                    let sum = w.to_floats(sums[r][v], &self.panel_params.offsets[v]);
                    tokens[r][v] = w.store(w.fma(w.load(&tokens[r][v]), w.splat(1.0 / FINE_PER_COARSE), sum));
                }
            }
        }
        for token in tokens {
            let mut values = [w.splat(0.0); VECTORS];
            let mut energy = w.zero_sum();
            for (v, value) in values.iter_mut().enumerate() {
                let scale = w.mul(w.load(&self.panel_params.scales[v]), w.splat(self.bound / 127.0));
                *value = w.fma(w.load(&token[v]), scale, w.load(&self.panel_params.biases[v]));
                energy = w.add_squares(energy, *value);
            }
            let inverse = w.splat((w.total(energy) + 1.0).sqrt().recip());
            for (elements, value) in token.iter_mut().zip(values) {
                *elements = w.store(w.mul(value, inverse));
            }
        }
    }
}

impl Kernel for (Projector<'_>, &mut Scratch) {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        let (mut layer, scratch) = self;
        let side = (layer.pixels.len() / 3).isqrt();
        let grid = (side - layer.patch) / STRIDE + 1;
        let codes = scratch.values::<[u8; SIMD_WIDTH]>(2 * 3 * side * side.div_ceil(SIMD_WIDTH));
        let (coarse, fine) = codes.split_at_mut(codes.len() / 2);
        let across = side.div_ceil(SIMD_WIDTH);
        for (row, (coarse, fine)) in coarse.chunks_mut(across).zip(fine.chunks_mut(across)).enumerate() {
            for (index, (coarse, fine)) in coarse.iter_mut().zip(fine).enumerate() {
                let pixels = load_padded(w, &layer.pixels[row * side + index * SIMD_WIDTH..]);
                let scaled = w.mul(pixels, w.splat(127.0 / layer.bound));
                let scaled = w.min(w.max(scaled, w.splat(-127.0)), w.splat(127.0));
                *coarse = w.quantise(scaled);
                *fine = w.quantise(w.mul(w.sub(scaled, w.round(scaled)), w.splat(FINE_PER_COARSE)));
            }
        }
        let codes = codes.as_flattened().as_chunks().0;
        for y in 0..grid {
            let mut x = 0;
            while W::HAS_32_VECTORS && x + 8 <= grid {
                layer.tile::<W, 8>(w, codes, side, [x, y]);
                x += 8;
            }
            while x + 2 <= grid {
                layer.tile::<W, 2>(w, codes, side, [x, y]);
                x += 2;
            }
            if x < grid {
                layer.tile::<W, 1>(w, codes, side, [x, y]);
            }
        }
    }
}

/// Solves each cell's flow from its neighbours' flow and information matrices, weighted by a softmax over the
/// neighbours.
pub struct Blend<'a> {
    pub side: usize,
    /// The cells' features, one plane for each. The first five are the flow (x, y) and its information matrix (xx, xy,
    /// yy).
    pub evidence: &'a [f32],
    /// A plane of logits for each neighbour.
    pub logits: &'a [f32],
    /// The two planes of flow.
    pub out: &'a mut [f32],
}

// The planes of a cell's normal equations: the damped information matrix, and its product with the flow.
const XX: usize = 0;
const XY: usize = 1;
const YY: usize = 2;
const BX: usize = 3;
const BY: usize = 4;
const TERMS: usize = 5;

impl Blend<'_> {
    pub fn run(self) {
        SCRATCH.with_borrow_mut(|scratch| dispatch((self, scratch)));
    }
}

/// Loads up to one vector of values, and pads them with zeros.
#[inline(always)]
fn load_padded<W: Wide>(w: W, values: &[f32]) -> W::V {
    match values.first_chunk() {
        Some(whole) => w.load(whole),
        None => w.load(&std::array::from_fn(|simd_lane| values.get(simd_lane).copied().unwrap_or(0.0))),
    }
}

impl Kernel for (Blend<'_>, &mut Scratch) {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        const WINDOW: usize = NEIGHBOURS * NEIGHBOURS;
        let (Blend { side, evidence, logits, out }, scratch) = self;
        let cells = side * side;
        // Each term of the normal equations is a plane with a border of zeros.
        let pitch = side.next_multiple_of(SIMD_WIDTH) + NEIGHBOURS - 1;
        let plane = pitch * (side + NEIGHBOURS - 1);
        let terms = scratch.values::<f32>(TERMS * plane);
        terms.fill(0.0);
        for y in 0..side {
            for x in 0..side {
                let feature = |plane: usize| evidence[plane * cells + y * side + x];
                let u = feature(0);
                let v = feature(1);
                let xx = feature(2) + DAMPING;
                let xy = feature(3);
                let yy = feature(4) + DAMPING;
                let at = (y + NEIGHBOURS / 2) * pitch + x + NEIGHBOURS / 2;
                terms[XX * plane + at] = xx;
                terms[XY * plane + at] = xy;
                terms[YY * plane + at] = yy;
                terms[BX * plane + at] = xx * u + xy * v;
                terms[BY * plane + at] = xy * u + yy * v;
            }
        }
        for y in 0..side {
            for x in (0..side).step_by(SIMD_WIDTH) {
                let mut max_logit = w.splat(f32::MIN);
                for neighbour in 0..WINDOW {
                    max_logit = w.max(max_logit, load_padded(w, &logits[neighbour * cells + y * side + x..]));
                }
                let mut total = w.splat(0.0);
                let mut sums = [w.splat(0.0); TERMS];
                for neighbour in 0..WINDOW {
                    let shifted = w.sub(load_padded(w, &logits[neighbour * cells + y * side + x..]), max_logit);
                    let weight = w.exp2(w.mul(shifted, w.splat(std::f32::consts::LOG2_E)));
                    let at = (y + neighbour / NEIGHBOURS) * pitch + x + neighbour % NEIGHBOURS;
                    total = w.add(total, weight);
                    for (term, sum) in sums.iter_mut().enumerate() {
                        *sum = w.fma(weight, load_padded(w, &terms[term * plane + at..]), *sum);
                    }
                }
                // Cramer's rule. The softmax's denominator cancels, except in the term that keeps the divisor from zero.
                let xx = sums[XX];
                let xy = sums[XY];
                let yy = sums[YY];
                let bx = sums[BX];
                let by = sums[BY];
                let determinant = w.fma(w.mul(total, total), w.splat(1e-12), w.sub(w.mul(xx, yy), w.mul(xy, xy)));
                let flow = [w.sub(w.mul(yy, bx), w.mul(xy, by)), w.sub(w.mul(xx, by), w.mul(xy, bx))];
                let count = SIMD_WIDTH.min(side - x);
                for (axis, flow) in flow.into_iter().enumerate() {
                    out[axis * cells + y * side + x..][..count]
                        .copy_from_slice(&w.store(w.div(flow, determinant))[..count]);
                }
            }
        }
    }
}
