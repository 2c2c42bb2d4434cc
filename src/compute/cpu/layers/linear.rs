//! An int8 linear layer, with dynamic per-token quantisation of the activations and per-channel quantisation of the
//! weights.
//!
//! `graph/packed.rs` defines the layout of the weights, and says why the inputs get a Hadamard rotation.

use std::cell::RefCell;
use std::f32::consts::LOG2_E;

use super::{DisjointSlice, ThreadPool};
use crate::compute::cpu::dispatch::dispatch;
use crate::compute::cpu::scratch::Scratch;
use crate::compute::cpu::wide::{Kernel, SIMD_WIDTH, Wide};
use crate::compute::graph::packed::{HADAMARD_BLOCK, PANEL, PanelParams, WeightStep};

/// The number of SIMD vectors across a panel of outputs.
const VECTORS: usize = PANEL / SIMD_WIDTH;
/// The number of tokens in one task of the matrix product. Every tile's height divides it.
const TASK_ROWS: usize = 192;
/// The number of tokens in one quantisation task.
const QUANTISE_TASK_ROWS: usize = 32;
/// How far ahead the weights are prefetched, in steps of four inputs. The hardware prefetcher stops at page boundaries.
const PREFETCH_STEPS: usize = 16;

/// A layer whose weights were rotated and packed.
#[derive(Clone, Copy)]
pub struct Linear<'a> {
    /// Each input is multiplied by its factor and added to its offset, before the Hadamard transform of its block.
    pub factors: &'a [f32],
    pub offsets: &'a [f32],
    pub weights: &'a [WeightStep],
    pub panel_params: &'a [PanelParams],
    pub outputs: usize,
    /// With `[a, b]`, each output `y` becomes `y * sigmoid(a y + b y³)`, which covers SiLU and the GELUs.
    pub gate: Option<[f32; 2]>,
}

impl Linear<'_> {
    /// `x` is `[tokens, inputs]`, and `out` is `[tokens, outputs]`.
    pub fn run(self, pool: &dyn ThreadPool, x: &[f32], out: &mut [f32]) {
        thread_local!(static CODES: RefCell<Scratch> = RefCell::default());
        let inputs = self.factors.len();
        let rows = x.len() / inputs;
        CODES.with_borrow_mut(|scratch| {
            let (codes, scales) = scratch.values::<u8>(rows * inputs + 4 * rows).split_at_mut(rows * inputs);
            let scales: &mut [f32] = bytemuck::cast_slice_mut(scales);
            let shared_codes = DisjointSlice::new(codes);
            let shared_scales = DisjointSlice::new(scales);
            pool.parallel_for(rows.div_ceil(QUANTISE_TASK_ROWS), &|task| {
                let first = task * QUANTISE_TASK_ROWS;
                let count = QUANTISE_TASK_ROWS.min(rows - first);
                // SAFETY: each task has its own rows.
                let codes = unsafe { shared_codes.part(first * inputs, count * inputs) };
                // SAFETY: as above.
                let scales = unsafe { shared_scales.part(first, count) };
                dispatch(Quantise { layer: self, x: &x[first * inputs..], codes, scales });
            });
            let out = DisjointSlice::new(out);
            let blocks = rows.div_ceil(TASK_ROWS);
            pool.parallel_for(self.panel_params.len() * blocks, &|task| {
                let first = task % blocks * TASK_ROWS;
                let rows = first..rows.min(first + TASK_ROWS);
                dispatch(Product { layer: self, panel: task / blocks, rows, codes, scales, out: &out });
            });
        });
    }
}

/// Rotates some tokens and quantises them to int8, with one scale for each.
struct Quantise<'a> {
    layer: Linear<'a>,
    x: &'a [f32],
    codes: &'a mut [u8],
    scales: &'a mut [f32],
}

/// One stage of the Walsh-Hadamard transform, between the elements whose indices differ in `BIT`.
#[inline(always)]
fn butterfly<W: Wide, const BIT: usize>(w: W, value: W::V) -> W::V {
    let mut signs = [1.0; SIMD_WIDTH];
    for (simd_lane, sign) in signs.iter_mut().enumerate() {
        *sign = if simd_lane & BIT == 0 { 1.0 } else { -1.0 };
    }
    w.fma(value, w.load(&signs), w.swap::<BIT>(value))
}

/// The Hadamard rotation of one block of a token.
#[inline(always)]
fn rotated<W: Wide>(w: W, layer: &Linear, x: &[f32], block: usize) -> [W::V; 4] {
    let [x, factors, offsets] =
        [x, layer.factors, layer.offsets].map(|all| all.as_chunks::<HADAMARD_BLOCK>().0[block].as_chunks().0);
    let mut vectors = [w.splat(0.0); 4];
    for (index, vector) in vectors.iter_mut().enumerate() {
        let value = w.fma(w.load(&x[index]), w.load(&factors[index]), w.load(&offsets[index]));
        let value = butterfly::<W, 1>(w, value);
        let value = butterfly::<W, 2>(w, value);
        let value = butterfly::<W, 4>(w, value);
        *vector = butterfly::<W, 8>(w, value);
    }
    // The last two stages, of strides 16 and 32, are between whole vectors.
    let low_sum = w.add(vectors[0], vectors[1]);
    let low_difference = w.sub(vectors[0], vectors[1]);
    let high_sum = w.add(vectors[2], vectors[3]);
    let high_difference = w.sub(vectors[2], vectors[3]);
    [
        w.add(low_sum, high_sum),
        w.add(low_difference, high_difference),
        w.sub(low_sum, high_sum),
        w.sub(low_difference, high_difference),
    ]
}

impl Kernel for Quantise<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        let inputs = self.layer.factors.len();
        for ((x, codes), scale) in self.x.chunks(inputs).zip(self.codes.chunks_mut(inputs)).zip(self.scales) {
            let mut max = w.splat(1e-20);
            let mut min = w.splat(0.0);
            for block in 0..inputs / HADAMARD_BLOCK {
                let v = rotated(w, &self.layer, x, block);
                max = w.max(max, w.max(w.max(v[0], v[1]), w.max(v[2], v[3])));
                min = w.min(min, w.min(w.min(v[0], v[1]), w.min(v[2], v[3])));
            }
            *scale = w.reduce_max(w.max(max, w.sub(w.splat(0.0), min))) / 127.0;
            let inverse = w.splat(1.0 / *scale);
            for (block, codes) in codes.as_chunks_mut::<HADAMARD_BLOCK>().0.iter_mut().enumerate() {
                for (value, codes) in rotated(w, &self.layer, x, block).into_iter().zip(codes.as_chunks_mut().0) {
                    *codes = w.quantise(w.mul(value, inverse));
                }
            }
        }
    }
}

/// The matrix product for a range of tokens and one panel of outputs.
struct Product<'a> {
    layer: Linear<'a>,
    panel: usize,
    rows: std::ops::Range<usize>,
    codes: &'a [u8],
    scales: &'a [f32],
    out: &'a DisjointSlice<'a, f32>,
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        let mut row = self.rows.start;
        if W::HAS_32_VECTORS {
            while row + 6 <= self.rows.end {
                self.tile::<W, 6, VECTORS>(w, row, 0);
                row += 6;
            }
        } else {
            while row + 4 <= self.rows.end {
                for vector in 0..VECTORS {
                    self.tile::<W, 4, 1>(w, row, vector);
                }
                row += 4;
            }
        }
        for row in row..self.rows.end {
            self.tile::<W, 1, VECTORS>(w, row, 0);
        }
    }
}

#[inline(always)]
fn prefetch(step: *const WeightStep) {
    for line in 0..VECTORS {
        let address = step.cast::<[i8; 64]>().wrapping_add(line).cast::<i8>();
        // SAFETY: a prefetch is a hint, which does not fault on any address.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
        }
    }
}

impl Product<'_> {
    /// The micro-kernel: `R` tokens from `row` on, by `V` vectors of outputs from `vector` on. Its accumulators stay in
    /// registers.
    #[inline(always)]
    fn tile<W: Wide, const R: usize, const V: usize>(&self, w: W, row: usize, vector: usize) {
        let depth = self.layer.factors.len() / 4;
        let weights = &self.layer.weights[self.panel * depth..][..depth];
        let codes = &self.codes.as_chunks::<4>().0[row * depth..][..R * depth];
        let is_first = row == self.rows.start && vector == 0;
        let mut sums = [[w.zero_ints(); V]; R];
        for (at, step) in weights.iter().enumerate() {
            if is_first {
                prefetch(std::ptr::from_ref(step).wrapping_add(PREFETCH_STEPS));
            }
            for (r, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `codes` holds `R` rows of `depth`, and `at` is below `depth`.
                let four = unsafe { *codes.get_unchecked(r * depth + at) };
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = w.dot(*sum, four, &step[(vector + v) % VECTORS]);
                }
            }
        }
        let panel_params = &self.layer.panel_params[self.panel];
        let mut block = [[[0.0; SIMD_WIDTH]; V]; R];
        for r in 0..R {
            for v in 0..V {
                block[r][v] = w.store(w.to_floats(sums[r][v], &panel_params.offsets[(vector + v) % VECTORS]));
            }
        }
        let left = (self.panel * PANEL + vector * SIMD_WIDTH).min(self.layer.outputs);
        for (row, values) in (row..).zip(&mut block) {
            for (v, elements) in (vector..).zip(values.iter_mut()) {
                let scale = w.mul(w.splat(self.scales[row]), w.load(&panel_params.scales[v]));
                let mut y = w.fma(w.load(elements), scale, w.load(&panel_params.biases[v]));
                if let Some([a, b]) = self.layer.gate {
                    let power = w.mul(y, w.fma(w.mul(y, y), w.splat(-b * LOG2_E), w.splat(-a * LOG2_E)));
                    y = w.div(y, w.add(w.splat(1.0), w.exp2(power)));
                }
                *elements = w.store(y);
            }
            // SAFETY: this task alone has these rows of this panel.
            let out = unsafe {
                self.out.part(row * self.layer.outputs + left, (V * SIMD_WIDTH).min(self.layer.outputs - left))
            };
            match out.as_chunks_mut().0.first_chunk_mut() {
                Some(whole) => *whole = *values,
                None => out.copy_from_slice(&values.as_flattened()[..out.len()]),
            }
        }
    }
}
