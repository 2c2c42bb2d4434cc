//! Scalar reference implementations of the kernels. The SIMD and CUDA implementations are tested and timed against
//! these.

use half::f16;

use super::constants::{CHANGE_FLOOR, CHANNELS, DAMPING, EVIDENCE, FAR_PENALTY, RADIUS, SPAN, STEPS};
use super::device::KvCacheShape;
use super::resize::{Preprocess, ResizeParams};
use crate::Frame;

/// See [`super::Device::resize`].
pub fn resize(frame: &Frame, preprocess: &Preprocess) -> Vec<f32> {
    let (params, table) = ResizeParams::plan(&frame.layout, preprocess);
    let size = preprocess.size;
    let mut out = vec![0.0; 3 * size * size];
    for (y, x) in (0..size).flat_map(|y| (0..size).map(move |x| (y, x))) {
        let sample = params.channels.map(|channel| {
            let (top, down) = channel.y.taps(&table, y);
            let (left, across) = channel.x.taps(&table, x);
            let mut sum = 0.0;
            for (row, wy) in (top as i32..).zip(down) {
                for (column, wx) in (left as i32..).zip(across) {
                    let at = channel.plane + row * channel.stride + channel.first + column * channel.step;
                    sum += wy * wx * f32::from(frame.data[at as usize]);
                }
            }
            sum
        });
        for (c, m) in params.to_rgb.iter().enumerate() {
            let value = (m[0] * sample[0] + m[1] * sample[1] + m[2] * sample[2] + m[3]).clamp(0.0, 255.0);
            let value = if preprocess.round { value.round_ties_even() } else { value };
            out[(c * size + y) * size + x] = value * params.scale[c] + params.bias[c];
        }
    }
    out
}

/// The features of one cell in the output of [`super::Device::token_deltas`]. Each cost is a mean squared delta.
pub(super) struct CellFeatures {
    /// The flow (x, y), in tokens.
    pub flow: [f32; 2],
    /// The flow's information matrix (xx, xy, yy), which is the structure tensor of the earlier tokens.
    pub information: [f32; 3],
    /// The cost in the last Gauss-Newton step, after warping by the flow.
    pub residual: f32,
    /// The cost with no displacement.
    pub zero_shift_cost: f32,
    /// The minimum and the mean of the pooled costs over all displacements.
    pub min_cost: f32,
    pub mean_cost: f32,
}

impl CellFeatures {
    /// Writes the features into `out`, which is `[EVIDENCE, cells]`, in the order that the motion head was trained on.
    #[inline(always)]
    pub fn write(self, out: &mut [f32], cells: usize, cell: usize) {
        let Self { flow: [u, v], information: [xx, xy, yy], residual, zero_shift_cost, min_cost, mean_cost } = self;
        let planes: [f32; EVIDENCE] = [u, v, xx, xy, yy, residual, zero_shift_cost, min_cost, mean_cost];
        for (plane, value) in planes.into_iter().enumerate() {
            out[plane * cells + cell] = value;
        }
    }
}

/// See [`super::Device::token_deltas`].
pub fn token_deltas(grid: usize, before: &[f16], after: &[f16]) -> Vec<f32> {
    let side = grid as i32 / 2;
    let radius = RADIUS as i32;
    let at = |tokens: &[f16], x: i32, y: i32, c: usize| {
        let inside = |i: i32| i.clamp(0, grid as i32 - 1) as usize;
        tokens[(inside(y) * grid + inside(x)) * CHANNELS + c].to_f32()
    };
    let cell_mean = |cell: i32, term: &dyn Fn(i32, i32, usize) -> f32| {
        let token = |k: i32| (0..CHANNELS).map(move |c| term(2 * (cell % side) + k % 2, 2 * (cell / side) + k / 2, c));
        (0..4).flat_map(token).sum::<f32>() / 4.0
    };
    let shift = |d: usize| ((d % SPAN) as i32 - radius, (d / SPAN) as i32 - radius);
    let cost = |cell: i32, d: usize| {
        let (dx, dy) = shift(d);
        cell_mean(cell, &|x, y, c| (at(after, x + dx, y + dy, c) - at(before, x, y, c)).powi(2))
    };
    let costs: Vec<Vec<f32>> = (0..side * side).map(|cell| (0..SPAN * SPAN).map(|d| cost(cell, d)).collect()).collect();

    let mut out = vec![0.0; EVIDENCE * costs.len()];
    for cell in 0..side * side {
        let pool = |d: usize| {
            let near = |k: i32| {
                (cell / side + k / 3 - 1).clamp(0, side - 1) * side + (cell % side + k % 3 - 1).clamp(0, side - 1)
            };
            let around: f32 = (0..9).map(|k| costs[near(k) as usize][d]).sum();
            let (dx, dy) = shift(d);
            (around + 7.0 * costs[cell as usize][d]) / 16.0 + FAR_PENALTY * (dx * dx + dy * dy) as f32
        };
        let pooled: Vec<f32> = (0..SPAN * SPAN).map(pool).collect();
        let best = (0..pooled.len()).min_by(|&a, &b| pooled[a].total_cmp(&pooled[b])).unwrap_or(0);

        let gx = |x: i32, y: i32, c: usize| (at(before, x + 1, y, c) - at(before, x - 1, y, c)) / 2.0;
        let gy = |x: i32, y: i32, c: usize| (at(before, x, y + 1, c) - at(before, x, y - 1, c)) / 2.0;
        let xx = cell_mean(cell, &|x, y, c| gx(x, y, c).powi(2));
        let xy = cell_mean(cell, &|x, y, c| gx(x, y, c) * gy(x, y, c));
        let yy = cell_mean(cell, &|x, y, c| gy(x, y, c).powi(2));
        let determinant = (xx + DAMPING) * (yy + DAMPING) - xy * xy;
        let (best_dx, best_dy) = shift(best);
        let start_u = best_dx as f32;
        let start_v = best_dy as f32;
        let mut u = start_u;
        let mut v = start_v;
        let mut residual = 0.0;
        for _ in 0..STEPS {
            let fx = u - u.floor();
            let fy = v - v.floor();
            let dx = u.floor() as i32;
            let dy = v.floor() as i32;
            let delta = |x: i32, y: i32, c: usize| {
                let row = |y: i32| at(after, x + dx, y, c) * (1.0 - fx) + at(after, x + dx + 1, y, c) * fx;
                row(y + dy) * (1.0 - fy) + row(y + dy + 1) * fy - at(before, x, y, c)
            };
            let bx = cell_mean(cell, &|x, y, c| gx(x, y, c) * delta(x, y, c));
            let by = cell_mean(cell, &|x, y, c| gy(x, y, c) * delta(x, y, c));
            residual = cell_mean(cell, &|x, y, c| delta(x, y, c).powi(2));
            u = (u - ((yy + DAMPING) * bx - xy * by) / determinant).clamp(start_u - 1.0, start_u + 1.0);
            v = (v - ((xx + DAMPING) * by - xy * bx) / determinant).clamp(start_v - 1.0, start_v + 1.0);
        }
        let features = CellFeatures {
            flow: [u, v],
            information: [xx, xy, yy],
            residual,
            zero_shift_cost: costs[cell as usize][SPAN * SPAN / 2],
            min_cost: pooled[best],
            mean_cost: pooled.iter().sum::<f32>() / pooled.len() as f32,
        };
        features.write(&mut out, costs.len(), cell as usize);
    }
    out
}

/// See [`super::Device::token_change`].
pub fn token_change(width: usize, before: &[f16], after: &[f16]) -> Vec<f32> {
    let change_of = |(before, after): (&[f16], &[f16])| {
        let pairs = || before.iter().zip(after).map(|(a, b)| (a.to_f32(), b.to_f32()));
        let energy: f32 = pairs().map(|(a, b)| a * a + b * b).sum();
        pairs().map(|(a, b)| (b - a) * (b - a)).sum::<f32>() / (energy + CHANGE_FLOOR)
    };
    before.chunks(width).zip(after.chunks(width)).map(change_of).collect()
}

/// See [`super::Device::mean_delta`].
pub fn mean_delta(width: usize, before: &[f16], after: &[f16]) -> Vec<f32> {
    let tokens = before.len() / width;
    let delta = |at: usize| after[at].to_f32() - before[at].to_f32();
    (0..width).map(|c| (0..tokens).map(|token| delta(token * width + c)).sum::<f32>() / tokens as f32).collect()
}

/// See [`super::Device::append_kv`]. It returns the result of appending to an empty KV cache.
pub fn append_kv(shape: KvCacheShape, new: &[f16], start: usize) -> Vec<f32> {
    let value = |index: usize| {
        let head = index / (shape.capacity * shape.head_dim);
        let token = (index / shape.head_dim % shape.capacity).checked_sub(start)?;
        new.get(token * shape.per_token() + head * shape.head_dim + index % shape.head_dim)
            .copied()
            .filter(|value| value.is_finite())
    };
    (0..shape.capacity * shape.per_token()).map(|index| value(index).map_or(0.0, f32::from)).collect()
}

/// See [`super::Device::pick_token`].
pub fn pick_token(log_probs: &[f32], banned: &[u8]) -> [f32; 2] {
    let allowed = (0..log_probs.len()).filter(|&token| banned[token] == 0);
    let best = allowed.min_by(|&a, &b| log_probs[b].total_cmp(&log_probs[a]));
    best.map_or([-1.0, f32::MIN], |token| [token as f32, log_probs[token]])
}

/// The contents of an [`Embeddings`](super::Embeddings), in host memory.
#[derive(Clone, Copy)]
pub struct HostEmbeddings<'a> {
    /// The embeddings, `[count, width]`.
    pub vectors: &'a [f16],
    /// A shift and a scale for each box, or an offset for each name.
    pub terms: &'a [f32],
}

/// See [`super::Device::score_boxes`].
pub fn score_boxes(width: usize, boxes: HostEmbeddings<'_>, names: HostEmbeddings<'_>) -> Vec<f32> {
    let logit = |index: usize, name: usize| {
        let product = |c| f32::from(boxes.vectors[index * width + c]) * f32::from(names.vectors[name * width + c]);
        let dot: f32 = (0..width).map(product).sum();
        let shift = boxes.terms[2 * index];
        let scale = boxes.terms[2 * index + 1];
        (dot + shift) * scale + names.terms[name]
    };
    let max_logit = |index| (0..names.terms.len()).map(|name| logit(index, name)).fold(f32::MIN, f32::max);
    (0..boxes.terms.len() / 2).map(max_logit).collect()
}
