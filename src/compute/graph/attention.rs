//! Attention, with or without a KV cache.

use super::Attribute::Int;
use super::{Element, Fused, Graph, Precision, Value};

/// The additive mask for a key that a query must not attend to. It is finite in f16.
pub const MASKED: f32 = -30_000.0;

/// The shape of an attention layer.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// The number of query heads.
    pub query_heads: usize,
    /// The number of key-value heads. With fewer of these than query heads, it is grouped-query attention.
    pub kv_heads: usize,
    /// The head dimension.
    pub head_dim: usize,
}

/// One layer's part of a KV cache, as inputs of a graph.
#[derive(Clone, Copy)]
pub struct PastKv {
    /// The cached keys, f16 `[1, key heads, capacity, size]`.
    pub keys: Value,
    /// The cached values, with the same type and shape.
    pub values: Value,
    /// The number of tokens in the cache, i32 `[1]`.
    pub len: Value,
    /// The maximum number of tokens.
    pub capacity: usize,
}

impl Graph {
    /// Adds the CPU's fused attention operator, or returns `None` if the graph cannot use it.
    fn fused_attention(
        &mut self,
        heads: Heads,
        q: Value,
        past: Option<PastKv>,
        new: Option<[Value; 2]>,
        mask: Option<Value>,
    ) -> Option<Value> {
        if self.precision != Precision::Int8 || !heads.head_dim.is_multiple_of(Fused::SIMD_WIDTH) {
            return None;
        }
        let mut inputs = vec![q];
        inputs.extend(past.iter().flat_map(|past| [past.keys, past.values, past.len]));
        inputs.extend(new.into_iter().flatten().chain(mask));
        let settings =
            [heads.query_heads, heads.kv_heads, heads.head_dim, past.is_some().into()].map(|size| size as f32);
        Some(self.fused(Fused::Attention, &inputs, &settings))
    }

    /// `[tokens, heads * size]` as `[1, heads, tokens, size]`.
    fn split_heads(&mut self, x: Value, heads: usize, size: usize) -> Value {
        let x = self.reshape(x, &[1, -1, heads as i64, size as i64]);
        self.transpose(x, &[0, 2, 1, 3])
    }

    /// Scaled dot-product attention of `[queries, heads * size]` over keys and values with as many heads, in the
    /// pattern that TensorRT fuses. `mask` is `[queries, keys]`, and is added to the scores.
    pub fn attention(&mut self, heads: Heads, [q, k, v]: [Value; 3], mask: Option<Value>) -> Value {
        let width = heads.query_heads * heads.head_dim;
        self.operations += 4 * width * self.tokens * self.tokens;
        if let Some(out) = self.fused_attention(heads, q, None, Some([k, v]), mask) {
            return out;
        }
        let q = self.scalar("Mul", q, (heads.head_dim as f32).powf(-0.5));
        let [q, k, v] = [q, k, v].map(|x| self.split_heads(x, heads.query_heads, heads.head_dim));
        let k = self.transpose(k, &[0, 1, 3, 2]);
        let scores = self.matmul(q, k);
        let scores = mask.map_or(scores, |mask| self.masked(scores, mask));
        let probabilities = self.op_with("Softmax", &[scores], &[Int("axis", -1)]);
        let out = self.matmul(probabilities, v);
        let out = self.transpose(out, &[0, 2, 1, 3]);
        self.reshape(out, &[-1, width as i64])
    }

    fn masked(&mut self, scores: Value, mask: Value) -> Value {
        let mask = self.to_activation_type(mask);
        self.op("Add", &[scores, mask])
    }

    /// An additive mask that hides the KV cache's positions beyond its length.
    fn length_mask(&mut self, past: PastKv) -> Value {
        let counts: Vec<f32> = (1..=past.capacity).map(|count| count as f32).collect();
        let counts = self.constant(&[1, 1, 1, past.capacity], &counts);
        let len = self.cast(past.len, Element::F32);
        let beyond = self.op("Sub", &[counts, len]);
        let beyond = self.op("Relu", &[beyond]);
        let beyond = self.scalar("Min", beyond, 1.0);
        self.scalar("Mul", beyond, MASKED)
    }

    /// Attention over a KV cache and then the `new` keys and values, to whose scores `mask` is added. The cache is read
    /// in place: only the two sets of scores are concatenated.
    pub fn cached_attention(
        &mut self,
        heads: Heads,
        q: Value,
        past: PastKv,
        new: Option<[Value; 2]>,
        mask: Option<Value>,
    ) -> Value {
        let Heads { query_heads, kv_heads, head_dim: size } = heads;
        self.operations += 4 * query_heads * size * self.tokens * (past.capacity + self.tokens);
        if let Some(out) = self.fused_attention(heads, q, Some(past), new, mask) {
            return out;
        }
        // For grouped-query attention, the heads of a group are stacked as more queries, so that no key is repeated.
        let q = self.scalar("Mul", q, (size as f32).powf(-0.5));
        let q = self.split_heads(q, query_heads, size);
        let q = self.reshape(q, &[1, kv_heads as i64, -1, size as i64]);
        let keys = self.transpose(past.keys, &[0, 1, 3, 2]);
        let scores = self.matmul(q, keys);
        let unused = self.length_mask(past);
        let scores = self.masked(scores, unused);
        let out = match new.map(|new| new.map(|x| self.split_heads(x, kv_heads, size))) {
            None => {
                let probabilities = self.op_with("Softmax", &[scores], &[Int("axis", -1)]);
                self.matmul(probabilities, past.values)
            }
            Some([keys, values]) => {
                let keys = self.transpose(keys, &[0, 1, 3, 2]);
                let new_scores = self.matmul(q, keys);
                let mask = mask.map(|mask| self.concat(&vec![mask; query_heads / kv_heads], 0));
                let new_scores = mask.map_or(new_scores, |mask| self.masked(new_scores, mask));
                let scores = self.concat(&[scores, new_scores], -1);
                let probabilities = self.op_with("Softmax", &[scores], &[Int("axis", -1)]);
                let cached_probabilities = self.slice(probabilities, -1, 0..past.capacity);
                let new_probabilities = self.slice(probabilities, -1, past.capacity..i32::MAX as usize);
                let parts = [self.matmul(cached_probabilities, past.values), self.matmul(new_probabilities, values)];
                self.op("Add", &parts)
            }
        };
        let out = self.reshape(out, &[1, query_heads as i64, -1, size as i64]);
        let out = self.transpose(out, &[0, 2, 1, 3]);
        self.reshape(out, &[-1, (query_heads * size) as i64])
    }
}
