//! Each kernel in its plainest form. The fast versions are tested and timed against these.

use half::f16;

use super::{
    CHANGE_FLOOR, CHANNELS, CacheShape, DAMPING, EVIDENCE, FAR_PENALTY, Preprocess, RADIUS, ResizeParams, SPAN, STEPS,
};
use crate::Frame;

/// See [`super::Device::resize`].
pub fn resize(frame: &Frame, wanted: &Preprocess) -> Vec<f32> {
    let (params, table) = ResizeParams::plan(&frame.layout, wanted);
    let size = wanted.size;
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
            let value = if wanted.round { value.round_ties_even() } else { value };
            out[(c * size + y) * size + x] = value * params.scale[c] + params.bias[c];
        }
    }
    out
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
        let start = (shift(best).0 as f32, shift(best).1 as f32);
        let (mut u, mut v) = start;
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
            u = (u - ((yy + DAMPING) * bx - xy * by) / determinant).clamp(start.0 - 1.0, start.0 + 1.0);
            v = (v - ((xx + DAMPING) * by - xy * bx) / determinant).clamp(start.1 - 1.0, start.1 + 1.0);
        }
        let unmoved = costs[cell as usize][SPAN * SPAN / 2];
        let mean = pooled.iter().sum::<f32>() / pooled.len() as f32;
        for (k, value) in [u, v, xx, xy, yy, residual, unmoved, pooled[best], mean].into_iter().enumerate() {
            out[k * costs.len() + cell as usize] = value;
        }
    }
    out
}

/// See [`super::Device::token_change`].
pub fn token_change(width: usize, before: &[f16], after: &[f16]) -> Vec<f32> {
    let one = |(before, after): (&[f16], &[f16])| {
        let pairs = || before.iter().zip(after).map(|(a, b)| (a.to_f32(), b.to_f32()));
        let energy: f32 = pairs().map(|(a, b)| a * a + b * b).sum();
        pairs().map(|(a, b)| (b - a) * (b - a)).sum::<f32>() / (energy + CHANGE_FLOOR)
    };
    before.chunks(width).zip(after.chunks(width)).map(one).collect()
}

/// See [`super::Device::mean_delta`].
pub fn mean_delta(width: usize, before: &[f16], after: &[f16]) -> Vec<f32> {
    let tokens = before.len() / width;
    let delta = |at: usize| after[at].to_f32() - before[at].to_f32();
    (0..width).map(|c| (0..tokens).map(|token| delta(token * width + c)).sum::<f32>() / tokens as f32).collect()
}

/// See [`super::Device::append_kv`]. It gives a cache that was empty before.
pub fn append_kv(shape: CacheShape, new: &[f16], start: usize) -> Vec<f32> {
    let value = |index: usize| {
        let head = index / (shape.capacity * shape.size);
        let token = (index / shape.size % shape.capacity).checked_sub(start)?;
        new.get(token * shape.per_token() + head * shape.size + index % shape.size)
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

/// See [`super::Device::score_boxes`].
pub fn score_boxes(width: usize, (boxes, lines): (&[f16], &[f32]), (names, offsets): (&[f16], &[f32])) -> Vec<f32> {
    let logit = |seen: usize, name: usize| {
        let product: f32 =
            (0..width).map(|c| f32::from(boxes[seen * width + c]) * f32::from(names[name * width + c])).sum();
        (product + lines[2 * seen]) * lines[2 * seen + 1] + offsets[name]
    };
    (0..lines.len() / 2).map(|seen| (0..offsets.len()).map(|name| logit(seen, name)).fold(f32::MIN, f32::max)).collect()
}
