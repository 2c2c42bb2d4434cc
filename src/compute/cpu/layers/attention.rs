//! Flash attention: the keys are processed a chunk at a time with an online softmax, so the scores stay in the L1
//! cache.
//!
//! Each SIMD lane holds one query. Keys and values are then read in their stored order, and the softmax needs no
//! horizontal sum.

use std::cell::RefCell;
use std::f32::consts::LOG2_E;

use half::f16;

use super::{DisjointSlice, ThreadPool};
use crate::compute::cpu::dispatch::dispatch;
use crate::compute::cpu::scratch::Scratch;
use crate::compute::cpu::wide::{F32x16, Kernel, SIMD_WIDTH, Wide};
use crate::compute::graph::{Heads, MASKED};

/// The number of SIMD vectors of queries in one task.
const VECTORS: usize = 4;
const QUERIES: usize = VECTORS * SIMD_WIDTH;
/// The number of keys that are processed at a time.
const CHUNK: usize = 64;
/// The number of rows in a register tile.
const ROWS: usize = 4;

/// One number for each of a task's queries.
type Row = [F32x16; VECTORS];

/// One layer's KV cache. Its keys and values are each `[key heads, capacity, size]`, and the first `len` tokens are
/// valid.
#[derive(Clone, Copy, Default)]
pub struct KvCacheView<'a> {
    pub keys: &'a [f16],
    pub values: &'a [f16],
    pub len: usize,
}

/// Attention of the queries `[tokens, heads, size]` over the KV cache and then the new keys and values,
/// `[new, key heads, size]`.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub heads: Heads,
    pub queries: &'a [f32],
    pub cached: KvCacheView<'a>,
    pub keys: &'a [f32],
    pub values: &'a [f32],
    /// An additive mask `[tokens, new]` for the scores of the new keys. It is empty if there is no mask.
    pub mask: &'a [f32],
}

impl Attention<'_> {
    /// `out` has the queries' shape.
    pub fn run(self, pool: &dyn ThreadPool, out: &mut [f32]) {
        thread_local!(static SCRATCH: RefCell<Scratch> = RefCell::default());
        let Heads { kv_heads, head_dim: size, .. } = self.heads;
        #[cfg(target_arch = "x86_64")]
        if let Some(vnni) = crate::compute::cpu::avx512::Avx512::detect()
            && size == super::attention_vnni::HEAD_DIM
            && self.heads.query_heads == kv_heads
            && self.mask.is_empty()
            && self.cached.keys.is_empty()
        {
            let Self { queries, keys, values, .. } = self;
            let inputs = super::attention_vnni::Inputs { heads: kv_heads, queries, keys, values };
            return super::attention_vnni::run(vnni, inputs, pool, out);
        }
        let queries = self.queries.len() / size / kv_heads;
        let blocks = queries.div_ceil(QUERIES);
        let out = DisjointSlice::new(out);
        pool.parallel_for(kv_heads * blocks, &|task| {
            let first = task % blocks * QUERIES;
            let count = QUERIES.min(queries - first);
            SCRATCH.with_borrow_mut(|scratch| {
                dispatch(Block { attention: self, key_head: task / blocks, first, count, out: &out, scratch });
            });
        });
    }
}

/// One task: `count` of the queries that share one key head, in token order.
struct Block<'a> {
    attention: Attention<'a>,
    key_head: usize,
    first: usize,
    count: usize,
    out: &'a DisjointSlice<'a, f32>,
    scratch: &'a mut Scratch,
}

/// A matrix in which element (row, step) is at `row * strides[0] + step * strides[1]`.
struct Strided<'a> {
    values: &'a [f32],
    strides: [usize; 2],
}

/// Computes `out = out * rescale + left · right`, or just the product if there is no `rescale`, in `V` vectors from `vector`
/// on.
#[inline(always)]
fn product<W: Wide, const V: usize>(
    w: W,
    left: &Strided,
    right: &[Row],
    rescale: Option<&Row>,
    out: &mut [Row],
    vector: usize,
) {
    let [row_stride, step_stride] = left.strides;
    assert!(
        vector + V <= VECTORS && (out.len() - 1) * row_stride + (right.len() - 1) * step_stride < left.values.len()
    );
    for (tile, out) in out.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
        let mut sums = [[w.splat(0.0); V]; ROWS];
        if let Some(rescale) = rescale {
            for r in 0..ROWS {
                for v in 0..V {
                    sums[r][v] = w.mul(w.load(&out[r][vector + v]), w.load(&rescale[vector + v]));
                }
            }
        }
        for (step, right) in right.iter().enumerate() {
            for (r, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the last row's last step was checked above.
                let factor =
                    w.splat(unsafe { *left.values.get_unchecked((tile * ROWS + r) * row_stride + step * step_stride) });
                for (v, sum) in sums.iter_mut().enumerate() {
                    *sum = w.fma(factor, w.load(&right[vector + v]), *sum);
                }
            }
        }
        for r in 0..ROWS {
            for v in 0..V {
                out[r][vector + v] = w.store(sums[r][v]);
            }
        }
    }
}

#[inline(always)]
fn multiply<W: Wide>(w: W, vectors: usize, left: &Strided, right: &[Row], rescale: Option<&Row>, out: &mut [Row]) {
    if W::HAS_32_VECTORS && vectors > 2 {
        product::<W, VECTORS>(w, left, right, rescale, out, 0);
    } else {
        for vector in 0..vectors {
            product::<W, 1>(w, left, right, rescale, out, vector);
        }
    }
}

impl Kernel for Block<'_> {
    type Output = ();

    #[inline(always)]
    fn run<W: Wide>(self, w: W) {
        let Self { attention, key_head, first, count, out, scratch } = self;
        let Heads { query_heads, kv_heads, head_dim: size } = attention.heads;
        let group = query_heads / kv_heads;
        let new = attention.keys.len() / (kv_heads * size);
        let vectors = count.div_ceil(SIMD_WIDTH);
        let mut tokens = [0; QUERIES];
        let mut offsets = [0; QUERIES];
        for query in 0..count {
            tokens[query] = (first + query) / group;
            offsets[query] = (tokens[query] * query_heads + key_head * group + (first + query) % group) * size;
        }
        // Under a causal mask, none of these queries sees the later keys.
        let last_visible =
            |token: usize| attention.mask[token * new..][..new].iter().rposition(|&added| added > MASKED);
        let visible = if attention.mask.is_empty() {
            new
        } else {
            (tokens[0]..=tokens[count - 1]).filter_map(last_visible).max().map_or(new, |last| last + 1)
        };

        let (queries, rest) = scratch.values::<Row>(4 * size + CHUNK).split_at_mut(size);
        let (sums, rest) = rest.split_at_mut(size);
        let (scores, rest) = rest.split_at_mut(CHUNK);
        let (keys, values) = rest.as_flattened_mut().split_at_mut(CHUNK * size / SIMD_WIDTH);

        // Scale and transpose the queries. The factor of log2(e) lets the softmax use `exp2`.
        let scale = w.splat(LOG2_E / (size as f32).sqrt());
        let mut block = [[0.0; SIMD_WIDTH]; SIMD_WIDTH];
        for vector in 0..vectors {
            for (part, queries) in queries.chunks_mut(SIMD_WIDTH).enumerate() {
                for (elements, offset) in block.iter_mut().zip(&offsets[vector * SIMD_WIDTH..]) {
                    *elements = w.store(w.mul(scale, w.load(&attention.queries[*offset..].as_chunks().0[part])));
                }
                w.transpose(&mut block);
                for (row, elements) in queries.iter_mut().zip(&block) {
                    row[vector] = *elements;
                }
            }
        }
        sums.fill([[0.0; SIMD_WIDTH]; VECTORS]);

        let mut running_max: Row = [[f32::MIN; SIMD_WIDTH]; VECTORS];
        let mut running_sum: Row = [[0.0; SIMD_WIDTH]; VECTORS];
        let mut rescale: Row = running_sum;
        let cached_head = key_head * attention.cached.keys.len() / kv_heads;
        for start in (0..attention.cached.len + visible).step_by(CHUNK) {
            let chunk_len = CHUNK.min(attention.cached.len + visible - start);
            // Gather this chunk's keys and values in f32, from the KV cache or from the new tokens.
            for (cached, uncached, chunk) in [
                (attention.cached.keys, attention.keys, &mut *keys),
                (attention.cached.values, attention.values, &mut *values),
            ] {
                for (key, row) in (start..start + chunk_len).zip(chunk.chunks_mut(size / SIMD_WIDTH)) {
                    match key.checked_sub(attention.cached.len) {
                        None => {
                            for (elements, halves) in
                                row.iter_mut().zip(cached[cached_head + key * size..].as_chunks().0)
                            {
                                *elements = w.store(w.load_f16(halves));
                            }
                        }
                        Some(key) => {
                            for (elements, from) in
                                row.iter_mut().zip(uncached[(key * kv_heads + key_head) * size..].as_chunks().0)
                            {
                                *elements = w.store(w.load(from));
                            }
                        }
                    }
                }
            }
            let keys = Strided { values: keys.as_flattened(), strides: [size, 1] };
            multiply(w, vectors, &keys, queries, None, &mut scores[..chunk_len.next_multiple_of(ROWS)]);
            let scores = &mut scores[..chunk_len];
            if !attention.mask.is_empty() {
                for (key, row) in (start..).zip(scores.iter_mut()).skip(attention.cached.len.saturating_sub(start)) {
                    for (score, token) in row.as_flattened_mut().iter_mut().zip(&tokens[..count]) {
                        *score += LOG2_E * attention.mask[token * new + key - attention.cached.len];
                    }
                }
            }
            // The online softmax: update each query's running maximum and sum, and rescale what came before.
            for vector in 0..vectors {
                let old_max = w.load(&running_max[vector]);
                let mut new_max = old_max;
                for row in scores.iter() {
                    new_max = w.max(new_max, w.load(&row[vector]));
                }
                let correction = w.exp2(w.sub(old_max, new_max));
                let mut sum = w.mul(correction, w.load(&running_sum[vector]));
                for row in scores.iter_mut() {
                    let weight = w.exp2(w.sub(w.load(&row[vector]), new_max));
                    sum = w.add(sum, weight);
                    row[vector] = w.store(weight);
                }
                running_max[vector] = w.store(new_max);
                rescale[vector] = w.store(correction);
                running_sum[vector] = w.store(sum);
            }
            let values = Strided { values: values.as_flattened(), strides: [1, size] };
            multiply(w, vectors, &values, scores, Some(&rescale), sums);
        }

        // Divide by the softmax's denominator, and transpose back.
        for vector in 0..vectors {
            let inverse = w.div(w.splat(1.0), w.load(&running_sum[vector]));
            for (part, sums) in sums.chunks(SIMD_WIDTH).enumerate() {
                for (elements, row) in block.iter_mut().zip(sums) {
                    *elements = w.store(w.mul(inverse, w.load(&row[vector])));
                }
                w.transpose(&mut block);
                for (elements, offset) in block.iter().zip(&offsets[vector * SIMD_WIDTH..count]) {
                    // SAFETY: each query belongs to one task.
                    unsafe { out.part(offset + part * SIMD_WIDTH, SIMD_WIDTH) }.copy_from_slice(elements);
                }
            }
        }
    }
}
