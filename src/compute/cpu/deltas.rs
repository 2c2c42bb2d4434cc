//! The CPU implementation of kernels/deltas.cu: block matching, followed by Gauss-Newton (Lucas-Kanade) refinement.

use half::f16;

use super::scratch::Scratch;
use super::wide::{F32x16, Kernel, SIMD_WIDTH, Wide};
use crate::compute::constants::{CHANNELS, DAMPING, FAR_PENALTY, RADIUS, SPAN, STEPS};
use crate::compute::reference::CellFeatures;

/// The number of SIMD vectors in one token.
const TOKEN_VECTORS: usize = CHANNELS / SIMD_WIDTH;
/// The number of SIMD vectors in one row of a cell, which is two tokens.
const ROW_VECTORS: usize = 2 * TOKEN_VECTORS;
/// The number of SIMD vectors that hold one cell's matching costs.
const COST_VECTORS: usize = (SPAN * SPAN).div_ceil(SIMD_WIDTH);
/// The padding around the grid, in tokens. It covers the search radius, one token of refinement, and the far corner of
/// the bilinear interpolation.
const BORDER: usize = RADIUS + 2;

pub(super) struct TokenDeltas<'a> {
    pub grid: usize,
    pub before: &'a [f16],
    pub after: &'a [f16],
    pub out: &'a mut [f32],
    pub scratch: &'a mut Scratch,
}

/// A token grid converted to f32, with replicate padding so that no read needs clamping.
struct Padded<'a> {
    vectors: &'a [F32x16],
    side: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    fn from_f16<S: Wide>(s: S, tokens: &[f16], grid: usize, vectors: &'a mut [F32x16]) -> Self {
        let side = grid + 2 * BORDER;
        let tokens = tokens.as_chunks::<SIMD_WIDTH>().0.as_chunks::<TOKEN_VECTORS>().0;
        for (y, row) in vectors.as_chunks_mut::<TOKEN_VECTORS>().0.chunks_mut(side).enumerate() {
            let from = &tokens[y.saturating_sub(BORDER).min(grid - 1) * grid..][..grid];
            for (x, token) in row.iter_mut().enumerate() {
                for (elements, halves) in token.iter_mut().zip(&from[x.saturating_sub(BORDER).min(grid - 1)]) {
                    *elements = s.store(s.load_f16(halves));
                }
            }
        }
        Self { vectors, side }
    }

    /// `N` vectors from token (x, y) onwards, counted from the border's corner.
    #[inline(always)]
    fn row<const N: usize>(&self, x: usize, y: usize) -> &'a [F32x16; N] {
        self.vectors[(y * self.side + x) * TOKEN_VECTORS..].first_chunk().expect("the border covers every read")
    }
}

impl Kernel for TokenDeltas<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Wide>(self, s: S) {
        let side = self.grid / 2;
        let padded = (self.grid + 2 * BORDER).pow(2) * TOKEN_VECTORS;
        let needed = 2 * padded + side * side * COST_VECTORS;
        let (first, rest) = self.scratch.values::<F32x16>(needed).split_at_mut(padded);
        let (second, costs) = rest.split_at_mut(padded);
        let before = Padded::from_f16(s, self.before, self.grid, first);
        let after = Padded::from_f16(s, self.after, self.grid, second);
        let costs = costs.as_chunks_mut::<COST_VECTORS>().0;
        let corner = |cell: usize| (BORDER + 2 * (cell % side), BORDER + 2 * (cell / side));

        for (cell, costs) in costs.iter_mut().enumerate() {
            match_cell(s, &before, &after, corner(cell), costs.as_flattened_mut());
        }
        let shift = |d: usize| [(d % SPAN) as f32 - RADIUS as f32, (d / SPAN) as f32 - RADIUS as f32];
        let mut penalty = [[f32::INFINITY; SIMD_WIDTH]; COST_VECTORS];
        for (d, penalty) in penalty.as_flattened_mut()[..SPAN * SPAN].iter_mut().enumerate() {
            *penalty = FAR_PENALTY * (shift(d)[0].powi(2) + shift(d)[1].powi(2));
        }
        for cell in 0..side * side {
            let pooled = pool(s, costs, side, cell, &penalty);
            let mut minimum = s.splat(f32::INFINITY);
            let mut total = s.splat(0.0);
            for (k, elements) in pooled.iter().enumerate() {
                minimum = s.min(minimum, s.load(elements));
                if k + 1 < COST_VECTORS {
                    total = s.add(total, s.load(elements));
                }
            }
            let vectors = &pooled;
            let pooled = &pooled.as_flattened()[..SPAN * SPAN];
            let mean =
                (s.sum(total) + pooled[SIMD_WIDTH * (COST_VECTORS - 1)..].iter().sum::<f32>()) / pooled.len() as f32;
            let minimum = -s.reduce_max(s.sub(s.splat(0.0), minimum));
            // The argmin: first the vector that holds the minimum, by a branch-free test, and then its place in that.
            let vector =
                vectors.iter().position(|elements| elements.iter().fold(false, |any, &cost| any | (cost == minimum)));
            let index_within = |vector: usize| {
                Some(vector * SIMD_WIDTH + pooled[vector * SIMD_WIDTH..].iter().position(|&cost| cost == minimum)?)
            };
            let best = vector.and_then(index_within).unwrap_or(pooled.len() / 2);
            let Refined { flow, information, residual } = refine(s, &before, &after, corner(cell), shift(best));
            let zero_shift_cost = costs[cell].as_flattened()[SPAN * SPAN / 2];
            let features =
                CellFeatures { flow, information, residual, zero_shift_cost, min_cost: minimum, mean_cost: mean };
            features.write(self.out, side * side, cell);
        }
    }
}

/// The cell's mean squared delta at every displacement.
#[inline(always)]
fn match_cell<S: Wide>(s: S, before: &Padded, after: &Padded, (x, y): (usize, usize), costs: &mut [f32]) {
    for dy in 0..SPAN {
        // With one accumulator for each displacement in the row, each of the cell's own vectors is loaded once.
        let mut sums = [s.zero_sum(); SPAN];
        for row in 0..2 {
            let own = before.row::<ROW_VECTORS>(x, y + row);
            let others = after.row::<{ (SPAN + 1) * TOKEN_VECTORS }>(x - RADIUS, y + row + dy - RADIUS);
            for k in 0..ROW_VECTORS {
                let own = s.load(&own[k]);
                for (dx, sum) in sums.iter_mut().enumerate() {
                    *sum = s.add_squares(*sum, s.sub(own, s.load(&others[dx * TOKEN_VECTORS + k])));
                }
            }
        }
        // This stores three elements too many. The next row overwrites them, and after the last row they are zero.
        *costs[dy * SPAN..].first_chunk_mut().expect("the costs are padded") =
            s.store(s.mul(s.totals(sums), s.splat(0.25)));
    }
}

/// Smooths a cell's costs, with half the weight on its own and half on its eight neighbours', and adds the distance
/// penalty.
#[inline(always)]
fn pool<S: Wide>(
    s: S,
    costs: &[[F32x16; COST_VECTORS]],
    side: usize,
    cell: usize,
    penalty: &[F32x16; COST_VECTORS],
) -> [F32x16; COST_VECTORS] {
    let near = |at: usize, k: usize| (at + k).saturating_sub(1).min(side - 1);
    let around: [_; 9] = std::array::from_fn(|k| &costs[near(cell / side, k / 3) * side + near(cell % side, k % 3)]);
    let mut pooled = [[0.0; SIMD_WIDTH]; COST_VECTORS];
    for k in 0..COST_VECTORS {
        let mut sum = s.mul(s.splat(7.0), s.load(&costs[cell][k]));
        for neighbour in around {
            sum = s.add(sum, s.load(&neighbour[k]));
        }
        pooled[k] = s.store(s.fma(sum, s.splat(1.0 / 16.0), s.load(&penalty[k])));
    }
    pooled
}

#[inline(always)]
fn lerp<S: Wide>(s: S, from: S::V, to: S::V, fraction: f32) -> S::V {
    s.fma(s.sub(to, from), s.splat(fraction), from)
}

/// The part of [`CellFeatures`] that refinement computes.
struct Refined {
    flow: [f32; 2],
    information: [f32; 3],
    residual: f32,
}

/// Refines the best match, `start`, to sub-token accuracy by Gauss-Newton steps.
#[inline(always)]
fn refine<S: Wide>(s: S, before: &Padded, after: &Padded, (x, y): (usize, usize), start: [f32; 2]) -> Refined {
    let zero = s.splat(0.0);
    let half = s.splat(0.5);
    let mut gx = [[zero; ROW_VECTORS]; 2];
    let mut gy = [[zero; ROW_VECTORS]; 2];
    let mut xx = zero;
    let mut xy = zero;
    let mut yy = zero;
    for row in 0..2 {
        let left = before.row::<ROW_VECTORS>(x - 1, y + row);
        let right = before.row::<ROW_VECTORS>(x + 1, y + row);
        let above = before.row::<ROW_VECTORS>(x, y + row - 1);
        let below = before.row::<ROW_VECTORS>(x, y + row + 1);
        for k in 0..ROW_VECTORS {
            let across = s.mul(half, s.sub(s.load(&right[k]), s.load(&left[k])));
            let down = s.mul(half, s.sub(s.load(&below[k]), s.load(&above[k])));
            xx = s.fma(across, across, xx);
            xy = s.fma(across, down, xy);
            yy = s.fma(down, down, yy);
            gx[row][k] = across;
            gy[row][k] = down;
        }
    }
    let xx = s.sum(xx) / 4.0;
    let xy = s.sum(xy) / 4.0;
    let yy = s.sum(yy) / 4.0;
    let determinant = (xx + DAMPING) * (yy + DAMPING) - xy * xy;

    let [mut u, mut v] = start;
    let mut residual = zero;
    for _ in 0..STEPS {
        let left = x.wrapping_add_signed(u.floor() as isize);
        let top = y.wrapping_add_signed(v.floor() as isize);
        let fx = u - u.floor();
        let fy = v - v.floor();
        let mut bx = zero;
        let mut by = zero;
        residual = zero;
        for row in 0..2 {
            let own = before.row::<ROW_VECTORS>(x, y + row);
            let upper = after.row::<{ 3 * TOKEN_VECTORS }>(left, top + row);
            let lower = after.row::<{ 3 * TOKEN_VECTORS }>(left, top + row + 1);
            for k in 0..ROW_VECTORS {
                let upper = lerp(s, s.load(&upper[k]), s.load(&upper[k + TOKEN_VECTORS]), fx);
                let lower = lerp(s, s.load(&lower[k]), s.load(&lower[k + TOKEN_VECTORS]), fx);
                let delta = s.sub(lerp(s, upper, lower, fy), s.load(&own[k]));
                bx = s.fma(gx[row][k], delta, bx);
                by = s.fma(gy[row][k], delta, by);
                residual = s.fma(delta, delta, residual);
            }
        }
        let bx = s.sum(bx) / 4.0;
        let by = s.sum(by) / 4.0;
        u = (u - ((yy + DAMPING) * bx - xy * by) / determinant).clamp(start[0] - 1.0, start[0] + 1.0);
        v = (v - ((xx + DAMPING) * by - xy * bx) / determinant).clamp(start[1] - 1.0, start[1] + 1.0);
    }
    Refined { flow: [u, v], information: [xx, xy, yy], residual: s.sum(residual) / 4.0 }
}
