//! Tests each layer against scalar arithmetic, at sizes that are not multiples of its tiles.

use half::f16;

use super::ThreadPool;
use super::attention::{Attention, KvCacheView};
use super::linear::Linear;
use super::motion::Projector;
use super::rowwise::Norm;
use crate::compute::graph::packed::{Quantised, SIGNS, rotate, unpack};
use crate::compute::graph::{Heads, MASKED};
use crate::compute::{CHANNELS, STRIDE};

/// A thread for each task.
struct Threads;

impl ThreadPool for Threads {
    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        std::thread::scope(|scope| {
            for index in 0..count {
                scope.spawn(move || task(index));
            }
        });
    }
}

fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The largest relative L2 error of any token.
fn error(expected: &[f32], found: &[f32], width: usize) -> f32 {
    assert_eq!(expected.len(), found.len());
    let of_token = |(expected, found): (&[f32], &[f32])| {
        let squared_error: f32 = expected.iter().zip(found).map(|(a, b)| (a - b).powi(2)).sum();
        (squared_error / dot(expected, expected)).sqrt()
    };
    expected.chunks(width).zip(found.chunks(width)).map(of_token).max_by(f32::total_cmp).map_or(f32::NAN, f32::abs)
}

#[test]
fn a_linear_layer_is_within_two_percent_even_with_an_outlier_channel_or_a_huge_token() {
    struct Case {
        tokens: usize,
        inputs: usize,
        outputs: usize,
        gate: Option<[f32; 2]>,
    }
    let cases = [
        Case { tokens: 1, inputs: 64, outputs: 64, gate: None },
        Case { tokens: 11, inputs: 192, outputs: 70, gate: Some([1.0, 0.0]) },
        Case { tokens: 197, inputs: 128, outputs: 145, gate: Some([1.6, 0.07]) },
    ];
    for Case { tokens, inputs, outputs, gate } in cases {
        let mut x = noise(tokens * inputs, 1);
        x.iter_mut().step_by(inputs).for_each(|outlier| *outlier = 12.0);
        x[..inputs].iter_mut().for_each(|value| *value *= 1000.0);
        let weight = noise(outputs * inputs, 2);
        let bias = noise(outputs, 3);
        let activate = |y: f32| gate.map_or(y, |[a, b]: [f32; 2]| y / (1.0 + (-a * y - b * y.powi(3)).exp()));
        let row = |x| weight.chunks(inputs).zip(&bias).map(move |(weight, bias)| activate(dot(x, weight) + bias));
        let expected = Vec::from_iter(x.chunks(inputs).flat_map(row));

        let mut rotated = weight.clone();
        rotate(&mut rotated);
        let packed: Vec<u32> = bytemuck::pod_collect_to_vec(&Quantised::new(&rotated, inputs).packed(&bias));
        let (panel_params, weights) = unpack(bytemuck::cast_slice(&packed), outputs).unwrap();
        let mut found = vec![f32::NAN; tokens * outputs];
        let factors = SIGNS.repeat(inputs / SIGNS.len());
        Linear { factors: &factors, offsets: &vec![0.0; inputs], weights, panel_params, outputs, gate }
            .run(&Threads, &x, &mut found);
        let error = error(&expected, &found, outputs);
        assert!(error < 0.02, "{tokens}x{inputs}x{outputs}: {error}");
    }
}

#[test]
fn attention_matches_with_a_cache_a_mask_and_shared_keys() {
    struct Case {
        tokens: usize,
        /// The number of tokens in the KV cache.
        len: usize,
        /// The number of new keys.
        new: usize,
        /// The number of query heads for each key head.
        group: usize,
        size: usize,
        is_causal: bool,
    }
    let cases = [
        Case { tokens: 1, len: 70, new: 0, group: 1, size: 64, is_causal: false },
        Case { tokens: 1, len: 0, new: 1, group: 3, size: 64, is_causal: true },
        Case { tokens: 45, len: 67, new: 45, group: 3, size: 32, is_causal: true },
        Case { tokens: 70, len: 0, new: 131, group: 1, size: 64, is_causal: false },
        Case { tokens: 1, len: 0, new: 3, group: 1, size: 64, is_causal: false },
    ];
    for Case { tokens, len, new, group, size, is_causal } in cases {
        let kv_heads = 2;
        let query_heads = kv_heads * group;
        let heads = Heads { query_heads, kv_heads, head_dim: size };
        let capacity = 80;
        let queries = Vec::from_iter(noise(tokens * query_heads * size, 1).iter().map(|value| 6.0 * value));
        let uncached = [2, 3].map(|seed| noise(new * kv_heads * size, seed));
        let cache =
            [4, 5].map(|seed| Vec::from_iter(noise(kv_heads * capacity * size, seed).into_iter().map(f16::from_f32)));
        let added = |index: usize| if index % new > index / new { MASKED } else { (index % 3) as f32 };
        let mask = Vec::from_iter((0..tokens * new).filter(|_| is_causal).map(added));
        let row = |which: usize, head: usize, key: usize| match key.checked_sub(len) {
            None => Vec::from_iter(
                cache[which][(head * capacity + key) * size..][..size].iter().map(|&value| f32::from(value)),
            ),
            Some(key) => uncached[which][(key * kv_heads + head) * size..][..size].to_vec(),
        };
        let mut expected = Vec::new();
        for (index, query) in queries.chunks(size).enumerate() {
            let head = index % query_heads / group;
            let added = |key: usize| key.checked_sub(len).and_then(|key| mask.get(index / query_heads * new + key));
            let weight =
                |key| (dot(query, &row(0, head, key)) / (size as f32).sqrt() + added(key).unwrap_or(&0.0)).exp();
            let weights = Vec::from_iter((0..len + new).map(weight));
            let values = Vec::from_iter((0..len + new).map(|key| row(1, head, key)));
            let mixed = |channel: usize| {
                weights.iter().zip(&values).map(|(weight, value)| weight * value[channel]).sum::<f32>()
            };
            expected.extend((0..size).map(|channel| mixed(channel) / weights.iter().sum::<f32>()));
        }
        let cached =
            if len > 0 { KvCacheView { keys: &cache[0], values: &cache[1], len } } else { KvCacheView::default() };
        let mut found = vec![f32::NAN; queries.len()];
        Attention { heads, queries: &queries, cached, keys: &uncached[0], values: &uncached[1], mask: &mask }
            .run(&Threads, &mut found);
        let error = error(&expected, &found, size);
        assert!(error < 3e-3, "{tokens} on {len} and {new}: {error}");
    }
}

#[test]
fn both_norms_match() {
    let x = noise(70 * 48, 1);
    let gain = noise(48, 2);
    let bias = noise(48, 3);
    for bias in [Some(&bias[..]), None] {
        let mut expected = Vec::new();
        for x in x.chunks(48) {
            let mean = bias.map_or(0.0, |_| x.iter().sum::<f32>() / 48.0);
            let deviation = (x.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / 48.0 + 0.01).sqrt();
            expected
                .extend((0..48).map(|at| (x[at] - mean) / deviation * gain[at] + bias.map_or(0.0, |bias| bias[at])));
        }
        let mut found = vec![f32::NAN; x.len()];
        Norm { gain: &gain, bias, epsilon: 0.01 }.run(&Threads, &x, &mut found);
        assert!(error(&expected, &found, 48) < 1e-5);
    }
}

#[test]
fn the_projector_is_a_strided_convolution_at_a_grid_that_fills_no_tile() {
    let side = 50;
    let patch = 8;
    let grid = 11;
    let depth = 3 * patch * patch;
    let pixels = noise(3 * side * side, 1);
    // Weights that 8 bits hold exactly, so that the error is that of the pixels.
    let step = f32::from(f16::from_bits(f16::from_f32(1.0 / 128.0).to_bits() + 1));
    let mut weight = Vec::from_iter(noise(CHANNELS * depth, 2).iter().map(|value| (126.0 * value).round() * step));
    weight.iter_mut().step_by(depth).for_each(|largest| *largest = 127.0 / 128.0);
    let bias = noise(CHANNELS, 3);
    let mut expected = Vec::new();
    for token in 0..grid * grid {
        let corner = STRIDE * (token / grid * side + token % grid);
        let pixel = |at: usize| pixels[corner + (at / (patch * patch) * side + at / patch % patch) * side + at % patch];
        let window = Vec::from_iter((0..depth).map(pixel));
        let sums = Vec::from_iter(weight.chunks(depth).zip(&bias).map(|(weight, bias)| dot(&window, weight) + bias));
        expected.extend(sums.iter().map(|sum| sum / (dot(&sums, &sums) + 1.0).sqrt()));
    }
    let packed: Vec<u32> = bytemuck::pod_collect_to_vec(&Quantised::new(&weight, depth).packed(&bias));
    let (panel_params, weights) = unpack(bytemuck::cast_slice(&packed), CHANNELS).unwrap();
    let mut found = vec![f32::NAN; expected.len()];
    Projector { pixels: &pixels, bound: 1.0, patch, weights, panel_params: &panel_params[0], out: &mut found }.run();
    assert!(error(&expected, &found, CHANNELS) < 1e-3);
}
