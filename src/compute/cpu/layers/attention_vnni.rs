//! An encoder's flash attention, quantised to i16, which VNNI multiplies twice as fast as floats.
//!
//! It has the same structure as `attention.rs`. Its operands keep 13 bits, far more than the 8 of the layers around it.

use std::cell::RefCell;
use std::f32::consts::LOG2_E;

use super::{DisjointSlice, ThreadPool};
use crate::compute::cpu::avx512::Avx512;
use crate::compute::cpu::scratch::Scratch;
use crate::compute::cpu::wide::{F32x16, Kernel, SIMD_WIDTH, Wide};

/// The only head dimension that this supports. Every published model that egosense uses has it.
pub(super) const HEAD_DIM: usize = 64;
const VECTORS: usize = 4;
const QUERIES: usize = VECTORS * SIMD_WIDTH;
const CHUNK: usize = 64;
/// The number of i16 pairs that one tile sums over, which cover a head's channels or a chunk's keys.
const DEPTH: usize = 32;
const ROWS: usize = 4;
/// The quantisation ranges of the operands and of the softmax's numerators. A sum of 64 of their products fits an i32.
const MAX_OPERAND: f32 = 4095.0;
const MAX_WEIGHT: f32 = 8191.0;

type Row = [F32x16; VECTORS];
/// Two i16 for each of a task's queries.
type PairRow = [[u32; SIMD_WIDTH]; VECTORS];

/// 64 keys and values of one head.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Chunk {
    /// `[key, DEPTH]`. Each pair is a channel and the one 32 after it.
    keys: [[u32; DEPTH]; CHUNK],
    /// `[DEPTH, channel]`. Each pair is a key and the one 32 after it.
    values: [[u32; HEAD_DIM]; DEPTH],
    /// The quantisation scale of the keys, and then that of the values. The other elements pad it to a cache line.
    scales: F32x16,
}

/// The inputs of attention with no KV cache, no mask and no grouped queries. Each is `[tokens, heads, HEAD_DIM]`.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'a> {
    pub heads: usize,
    pub queries: &'a [f32],
    pub keys: &'a [f32],
    pub values: &'a [f32],
}

/// Writes the attention's result to `out`, which has the queries' shape.
pub(super) fn run(w: Avx512, inputs: Inputs, pool: &dyn ThreadPool, out: &mut [f32]) {
    thread_local!(static CHUNKS: RefCell<Scratch> = RefCell::default());
    let heads = inputs.heads;
    let per_head = (inputs.keys.len() / (heads * HEAD_DIM)).div_ceil(CHUNK);
    let blocks = (inputs.queries.len() / (heads * HEAD_DIM)).div_ceil(QUERIES);
    CHUNKS.with_borrow_mut(|scratch| {
        let chunks = scratch.values::<Chunk>(heads * per_head);
        let parts = DisjointSlice::new(chunks);
        pool.parallel_for(per_head, &|index| {
            for head in 0..heads {
                // SAFETY: each task has its own chunk of every head.
                let chunk = unsafe { &mut parts.part(head * per_head + index, 1)[0] };
                w.enter(Pack { w, inputs, head, first: index * CHUNK, chunk });
            }
        });
        let out = DisjointSlice::new(out);
        pool.parallel_for(heads * blocks, &|task| {
            let head = task / blocks;
            w.enter(Block {
                w,
                inputs,
                head,
                first: task % blocks * QUERIES,
                chunks: &chunks[head * per_head..][..per_head],
                out: &out,
            });
        });
    });
}

/// One head of 64 tokens from `first` on, with zeros past the last token.
#[inline(always)]
fn gather(tokens: &[f32], heads: usize, head: usize, first: usize) -> [&Row; CHUNK] {
    let rows: &[Row] = tokens.as_chunks().0.as_chunks().0;
    std::array::from_fn(|token| rows.get((first + token) * heads + head).unwrap_or(&[[0.0; SIMD_WIDTH]; VECTORS]))
}

/// The quantisation factor that scales the largest magnitude in `rows` to [`MAX_OPERAND`].
#[inline(always)]
fn gain(w: Avx512, rows: &[&Row; CHUNK]) -> f32 {
    let mut chunk_max = [w.splat(1e-20); VECTORS];
    for row in rows {
        for (chunk_max, elements) in chunk_max.iter_mut().zip(*row) {
            *chunk_max = w.max(*chunk_max, w.max(w.load(elements), w.sub(w.splat(0.0), w.load(elements))));
        }
    }
    MAX_OPERAND / w.reduce_max(w.max(w.max(chunk_max[0], chunk_max[1]), w.max(chunk_max[2], chunk_max[3])))
}

/// Quantises one chunk of keys and values.
struct Pack<'a> {
    w: Avx512,
    inputs: Inputs<'a>,
    head: usize,
    first: usize,
    chunk: &'a mut Chunk,
}

impl Kernel for Pack<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, _: W) {
        let Self { w, inputs, head, first, chunk } = self;
        let keys = gather(inputs.keys, inputs.heads, head, first);
        let values = gather(inputs.values, inputs.heads, head, first);
        let key_gain = gain(w, &keys);
        let value_gain = gain(w, &values);
        chunk.scales[0] = key_gain.recip();
        chunk.scales[1] = value_gain.recip();
        for (key, packed) in keys.iter().zip(&mut chunk.keys) {
            for (half, packed) in packed.as_chunks_mut().0.iter_mut().enumerate() {
                *packed = w.quantise_pairs([w.load(&key[half]), w.load(&key[half + 2])], key_gain);
            }
        }
        for (key, packed) in chunk.values.iter_mut().enumerate() {
            for (part, packed) in packed.as_chunks_mut().0.iter_mut().enumerate() {
                *packed =
                    w.quantise_pairs([w.load(&values[key][part]), w.load(&values[key + DEPTH][part])], value_gain);
            }
        }
    }
}

/// Rows `row..row + ROWS` of `left · right`, where `left`'s pair (row, step) is at `row * ROW_STRIDE + step * STEP_STRIDE`.
#[inline(always)]
fn tile<const ROW_STRIDE: usize, const STEP_STRIDE: usize>(
    w: Avx512,
    left: &[u32],
    right: &[PairRow; DEPTH],
    row: usize,
) -> [[<Avx512 as Wide>::V; VECTORS]; ROWS] {
    let left = &left[row * ROW_STRIDE..][..(ROWS - 1) * ROW_STRIDE + (DEPTH - 1) * STEP_STRIDE + 1];
    let mut sums = [[w.zero_ints(); VECTORS]; ROWS];
    for (step, right) in right.iter().enumerate() {
        for (r, sums) in sums.iter_mut().enumerate() {
            for (sum, right) in sums.iter_mut().zip(right) {
                *sum = w.dot_pairs(*sum, left[r * ROW_STRIDE + step * STEP_STRIDE], right);
            }
        }
    }
    let mut floats = [[w.splat(0.0); VECTORS]; ROWS];
    for r in 0..ROWS {
        for v in 0..VECTORS {
            floats[r][v] = w.to_floats(sums[r][v], &[0; SIMD_WIDTH]);
        }
    }
    floats
}

/// Up to 64 queries of one head.
struct Block<'a> {
    w: Avx512,
    inputs: Inputs<'a>,
    head: usize,
    first: usize,
    chunks: &'a [Chunk],
    out: &'a DisjointSlice<'a, f32>,
}

#[repr(align(64))]
struct Buffers {
    queries: [PairRow; DEPTH],
    weights: [PairRow; DEPTH],
    scores: [Row; CHUNK],
    sums: [Row; HEAD_DIM],
}

impl Kernel for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, _: W) {
        let Self { w, inputs, head, first, chunks, out } = self;
        let heads = inputs.heads;
        let keys = inputs.keys.len() / (heads * HEAD_DIM);
        let zeros = [[0.0; SIMD_WIDTH]; VECTORS];
        let zero_pairs = [[[0; SIMD_WIDTH]; VECTORS]; DEPTH];
        let Buffers { queries, weights, scores, sums } =
            &mut Buffers { queries: zero_pairs, weights: zero_pairs, scores: [zeros; CHUNK], sums: [zeros; HEAD_DIM] };

        let rows = gather(inputs.queries, heads, head, first);
        let query_gain = gain(w, &rows);
        let mut block = [[0.0; SIMD_WIDTH]; SIMD_WIDTH];
        for (vector, rows) in rows.chunks(SIMD_WIDTH).enumerate() {
            for half in 0..2 {
                for (elements, row) in block.iter_mut().zip(rows) {
                    *elements =
                        bytemuck::cast(w.quantise_pairs([w.load(&row[half]), w.load(&row[half + 2])], query_gain));
                }
                w.transpose(&mut block);
                for (row, elements) in queries[half * SIMD_WIDTH..].iter_mut().zip(&block) {
                    row[vector] = bytemuck::cast(*elements);
                }
            }
        }

        let mut running_max = [w.splat(f32::MIN); VECTORS];
        let mut running_sum = [w.splat(0.0); VECTORS];
        for (index, chunk) in chunks.iter().enumerate() {
            for (key, scores) in (0..).step_by(ROWS).zip(scores.as_chunks_mut::<ROWS>().0) {
                let found = tile::<DEPTH, 1>(w, chunk.keys.as_flattened(), queries, key);
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        scores[r][v] = w.store(found[r][v]);
                    }
                }
            }
            scores[CHUNK.min(keys - index * CHUNK)..].fill([[f32::NEG_INFINITY; SIMD_WIDTH]; VECTORS]);
            let score_scale =
                w.splat((chunk.scales[0] / query_gain * LOG2_E / (HEAD_DIM as f32).sqrt()).max(f32::MIN_POSITIVE));
            let mut rescale = running_sum;
            let mut output_scale = running_sum;
            for vector in 0..VECTORS {
                // The exponentials are relative to this chunk's own maximum, so that low scores keep their precision.
                let mut chunk_max = [w.splat(f32::MIN); 2];
                for key in 0..DEPTH {
                    chunk_max = [
                        w.max(chunk_max[0], w.load(&scores[key][vector])),
                        w.max(chunk_max[1], w.load(&scores[key + DEPTH][vector])),
                    ];
                }
                let chunk_max = w.mul(score_scale, w.max(chunk_max[0], chunk_max[1]));
                let mut sum = w.splat(0.0);
                for (key, weights) in weights.iter_mut().enumerate() {
                    let low = w.exp2(w.sub(w.mul(score_scale, w.load(&scores[key][vector])), chunk_max));
                    let high = w.exp2(w.sub(w.mul(score_scale, w.load(&scores[key + DEPTH][vector])), chunk_max));
                    sum = w.add(sum, w.add(low, high));
                    weights[vector] = w.quantise_pairs([low, high], MAX_WEIGHT);
                }
                let new_max = w.max(running_max[vector], chunk_max);
                let chunk_rescale = w.exp2(w.sub(chunk_max, new_max));
                rescale[vector] = w.exp2(w.sub(running_max[vector], new_max));
                running_sum[vector] = w.fma(running_sum[vector], rescale[vector], w.mul(sum, chunk_rescale));
                output_scale[vector] = w.mul(chunk_rescale, w.splat(chunk.scales[1] / MAX_WEIGHT));
                running_max[vector] = new_max;
            }
            for (channel, sums) in (0..).step_by(ROWS).zip(sums.as_chunks_mut::<ROWS>().0) {
                let mixed = tile::<1, HEAD_DIM>(w, chunk.values.as_flattened(), weights, channel);
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        sums[r][v] =
                            w.store(w.fma(mixed[r][v], output_scale[v], w.mul(w.load(&sums[r][v]), rescale[v])));
                    }
                }
            }
        }

        let tokens = inputs.queries.len() / (heads * HEAD_DIM);
        for (vector, running_sum) in running_sum.into_iter().enumerate() {
            let inverse = w.div(w.splat(1.0), running_sum);
            for (part, sums) in sums.chunks(SIMD_WIDTH).enumerate() {
                for (elements, row) in block.iter_mut().zip(sums) {
                    *elements = w.store(w.mul(inverse, w.load(&row[vector])));
                }
                w.transpose(&mut block);
                for (elements, token) in block.iter().zip(first + vector * SIMD_WIDTH..tokens) {
                    // SAFETY: each query belongs to one task.
                    unsafe { out.part((token * heads + head) * HEAD_DIM + part * SIMD_WIDTH, SIMD_WIDTH) }
                        .copy_from_slice(elements);
                }
            }
        }
    }
}
