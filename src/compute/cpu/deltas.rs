//! The CPU twin of kernels/deltas.cu.

use half::f16;

use super::Scratch;
use super::wide::{Kernel, LANES, Lanes, Wide};
use crate::compute::{CHANNELS, DAMPING, EVIDENCE, FAR_PENALTY, RADIUS, SPAN, STEPS};

/// Vectors in a token, and in a cell's row of two tokens.
const TOKEN: usize = CHANNELS / LANES;
const PAIR: usize = 2 * TOKEN;
/// Vectors that hold a cell's costs.
const COSTS: usize = (SPAN * SPAN).div_ceil(LANES);
/// The search, a step of refinement and the far corner of its interpolation.
const BORDER: usize = RADIUS + 2;

pub(super) struct TokenDeltas<'a> {
    pub grid: usize,
    pub before: &'a [f16],
    pub after: &'a [f16],
    pub out: &'a mut [f32],
    pub scratch: &'a mut Scratch,
}

/// Tokens in f32, their edges repeated outwards so that no read needs clamping.
struct Padded<'a> {
    vectors: &'a [Lanes],
    side: usize,
}

impl<'a> Padded<'a> {
    #[inline(always)]
    fn widen<S: Wide>(s: S, tokens: &[f16], grid: usize, vectors: &'a mut [Lanes]) -> Self {
        let side = grid + 2 * BORDER;
        let tokens = tokens.as_chunks::<LANES>().0.as_chunks::<TOKEN>().0;
        for (y, row) in vectors.as_chunks_mut::<TOKEN>().0.chunks_mut(side).enumerate() {
            let from = &tokens[y.saturating_sub(BORDER).min(grid - 1) * grid..][..grid];
            for (x, token) in row.iter_mut().enumerate() {
                for (lanes, halves) in token.iter_mut().zip(&from[x.saturating_sub(BORDER).min(grid - 1)]) {
                    *lanes = s.store(s.load_halves(halves));
                }
            }
        }
        Self { vectors, side }
    }

    /// `N` vectors from token (x, y) onwards, counted from the border's corner.
    #[inline(always)]
    fn row<const N: usize>(&self, x: usize, y: usize) -> &'a [Lanes; N] {
        self.vectors[(y * self.side + x) * TOKEN..].first_chunk().expect("the border covers every read")
    }
}

impl Kernel for TokenDeltas<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Wide>(self, s: S) {
        let side = self.grid / 2;
        let padded = (self.grid + 2 * BORDER).pow(2) * TOKEN;
        let needed = 2 * padded + side * side * COSTS;
        let (first, rest) = self.scratch.values::<Lanes>(needed).split_at_mut(padded);
        let (second, costs) = rest.split_at_mut(padded);
        let before = Padded::widen(s, self.before, self.grid, first);
        let after = Padded::widen(s, self.after, self.grid, second);
        let costs = costs.as_chunks_mut::<COSTS>().0;
        let corner = |cell: usize| (BORDER + 2 * (cell % side), BORDER + 2 * (cell / side));

        for (cell, costs) in costs.iter_mut().enumerate() {
            match_cell(s, &before, &after, corner(cell), costs.as_flattened_mut());
        }
        let shift = |d: usize| [(d % SPAN) as f32 - RADIUS as f32, (d / SPAN) as f32 - RADIUS as f32];
        let mut penalty = [[f32::INFINITY; LANES]; COSTS];
        for (d, penalty) in penalty.as_flattened_mut()[..SPAN * SPAN].iter_mut().enumerate() {
            *penalty = FAR_PENALTY * (shift(d)[0].powi(2) + shift(d)[1].powi(2));
        }
        for cell in 0..side * side {
            let pooled = pool(s, costs, side, cell, &penalty);
            let mut least = s.splat(f32::INFINITY);
            let mut total = s.splat(0.0);
            for (k, lanes) in pooled.iter().enumerate() {
                least = s.min(least, s.load(lanes));
                if k + 1 < COSTS {
                    total = s.add(total, s.load(lanes));
                }
            }
            let vectors = &pooled;
            let pooled = &pooled.as_flattened()[..SPAN * SPAN];
            let mean = (s.sum(total) + pooled[LANES * (COSTS - 1)..].iter().sum::<f32>()) / pooled.len() as f32;
            let least = -s.largest(s.sub(s.splat(0.0), least));
            let vector = vectors.iter().position(|lanes| lanes.iter().fold(false, |any, &cost| any | (cost == least)));
            let within =
                |vector: usize| Some(vector * LANES + pooled[vector * LANES..].iter().position(|&cost| cost == least)?);
            let best = vector.and_then(within).unwrap_or(pooled.len() / 2);
            let [u, v, xx, xy, yy, residual] = refine(s, &before, &after, corner(cell), shift(best));
            let unmoved = costs[cell].as_flattened()[SPAN * SPAN / 2];
            let evidence: [f32; EVIDENCE] = [u, v, xx, xy, yy, residual, unmoved, least, mean];
            for (k, value) in evidence.into_iter().enumerate() {
                self.out[k * side * side + cell] = value;
            }
        }
    }
}

/// The cell's mean squared delta at every displacement.
#[inline(always)]
fn match_cell<S: Wide>(s: S, before: &Padded, after: &Padded, (x, y): (usize, usize), costs: &mut [f32]) {
    for dy in 0..SPAN {
        // One accumulator for each displacement of the row: each own vector is loaded once.
        let mut sums = [s.no_sum(); SPAN];
        for row in 0..2 {
            let own = before.row::<PAIR>(x, y + row);
            let others = after.row::<{ (SPAN + 1) * TOKEN }>(x - RADIUS, y + row + dy - RADIUS);
            for k in 0..PAIR {
                let own = s.load(&own[k]);
                for (dx, sum) in sums.iter_mut().enumerate() {
                    *sum = s.add_squares(*sum, s.sub(own, s.load(&others[dx * TOKEN + k])));
                }
            }
        }
        // The three lanes too many are overwritten by the next row, and are zero after the last.
        *costs[dy * SPAN..].first_chunk_mut().expect("the costs are padded") =
            s.store(s.mul(s.totals(sums), s.splat(0.25)));
    }
}

/// Half the cell's own costs and half its neighbours', plus the penalty for distance.
#[inline(always)]
fn pool<S: Wide>(s: S, costs: &[[Lanes; COSTS]], side: usize, cell: usize, penalty: &[Lanes; COSTS]) -> [Lanes; COSTS] {
    let near = |at: usize, k: usize| (at + k).saturating_sub(1).min(side - 1);
    let around: [_; 9] = std::array::from_fn(|k| &costs[near(cell / side, k / 3) * side + near(cell % side, k % 3)]);
    let mut pooled = [[0.0; LANES]; COSTS];
    for k in 0..COSTS {
        let mut sum = s.mul(s.splat(7.0), s.load(&costs[cell][k]));
        for neighbour in around {
            sum = s.add(sum, s.load(&neighbour[k]));
        }
        pooled[k] = s.store(s.fma(sum, s.splat(1.0 / 16.0), s.load(&penalty[k])));
    }
    pooled
}

#[inline(always)]
fn lerp<S: Wide>(s: S, from: S::V, to: S::V, share: f32) -> S::V {
    s.fma(s.sub(to, from), s.splat(share), from)
}

/// Gauss-Newton steps from the best match. Gives flow, information and residual.
#[inline(always)]
fn refine<S: Wide>(s: S, before: &Padded, after: &Padded, (x, y): (usize, usize), start: [f32; 2]) -> [f32; 6] {
    let zero = s.splat(0.0);
    let half = s.splat(0.5);
    let mut gx = [[zero; PAIR]; 2];
    let mut gy = [[zero; PAIR]; 2];
    let mut xx = zero;
    let mut xy = zero;
    let mut yy = zero;
    for row in 0..2 {
        let left = before.row::<PAIR>(x - 1, y + row);
        let right = before.row::<PAIR>(x + 1, y + row);
        let above = before.row::<PAIR>(x, y + row - 1);
        let below = before.row::<PAIR>(x, y + row + 1);
        for k in 0..PAIR {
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
            let own = before.row::<PAIR>(x, y + row);
            let upper = after.row::<{ 3 * TOKEN }>(left, top + row);
            let lower = after.row::<{ 3 * TOKEN }>(left, top + row + 1);
            for k in 0..PAIR {
                let upper = lerp(s, s.load(&upper[k]), s.load(&upper[k + TOKEN]), fx);
                let lower = lerp(s, s.load(&lower[k]), s.load(&lower[k + TOKEN]), fx);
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
    [u, v, xx, xy, yy, s.sum(residual) / 4.0]
}
