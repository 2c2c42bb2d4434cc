//! The Llama decoder's graph. One graph serves prefill, single-token decode steps, and the scoring of a prefix tree of
//! candidate continuations.

use crate::Result;
use crate::compute::KvCacheShape;
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision};
use crate::nets::block::{BlockStyle, Transformer, linear};
use crate::nets::{Model, kv_cache, probe, smolvlm};

/// The most new tokens in one run. A longer prompt is prefilled in chunks.
pub const MAX_NEW_TOKENS: usize = 256;
/// The most tokens that a KV cache holds.
pub const MAX_CACHED_TOKENS: usize = 1024;
/// The most tokens whose logits one run returns.
pub const MAX_LOGIT_ROWS: usize = 128;

pub fn cache_shape(transformer: &Transformer) -> KvCacheShape {
    kv_cache::shape(transformer.layers, transformer.head_shape(), MAX_CACHED_TOKENS)
}

/// Builds the graph for `new` tokens, of which `rows` need logits.
///
/// Its inputs, in order, are:
/// - the tokens' embeddings, f16 `[new, width]`;
/// - their positions for RoPE, `[new, 1, 1]`;
/// - the attention mask among the new tokens, `[new, new]`;
/// - the indices of the tokens that need logits, i32 `[rows]`;
/// - the KV cache.
///
/// Its outputs are log-probabilities `[rows, vocabulary]`, the new tokens' keys and values, and the last hidden states
/// `[rows, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<smolvlm::Config>()?.text_config;
    let weights = model.weights()?;
    let text = weights.scoped("model.text_model");
    let transformer = config.transformer;
    let heads = transformer.head_shape();
    let mut g = Graph::new("decoder", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;
    g.specialise_for_one_token();

    let new = g.variable(32, MAX_NEW_TOKENS);
    let rows = g.variable(8, MAX_LOGIT_ROWS);
    // The probe input is large. On noise as small as a word embedding the decoder is chaotic, and a correctly quantised
    // engine would fail its check.
    let x = g.input(Element::F16, &[new, Fixed(transformer.width)], |_, noise| 30.0 * noise);
    let positions = g.input(Element::F32, &[new, Fixed(1), Fixed(1)], |index, _| 128.0 + index as f32);
    let mask = g.input(Element::F32, &[new, new], probe::mask);
    let logit_indices = g.input(Element::I32, &[rows], |index, _| 3.0 * index as f32);
    let past = kv_cache::declare_inputs(&mut g, cache_shape(&transformer));

    // RoPE. The first half of the frequencies is negated, which gives the sines the sign that `rotate_half` would.
    let head_size = heads.head_dim;
    let frequency = |index: usize| config.rope_theta.powf(-2.0 * index as f32 / head_size as f32);
    let first_half = (0..head_size / 2).map(|index| -frequency(index));
    let second_half = (0..head_size / 2).map(frequency);
    let frequencies: Vec<f32> = first_half.chain(second_half).collect();
    let frequencies = g.constant(&[head_size], &frequencies);
    let angles = g.op("Mul", &[positions, frequencies]);

    let mut new_kv = Vec::new();
    let x = transformer.blocks(&mut g, &text, BlockStyle::Llama, x, |g, layer, [q, k, v]| {
        let q = g.rope(q, angles, heads.query_heads, head_size);
        let k = g.rope(k, angles, heads.kv_heads, head_size);
        new_kv.extend([k, v]);
        // Grouped-query attention over the KV cache and the new tokens.
        g.cached_attention(heads, q, past[layer], Some([k, v]), Some(mask))
    })?;

    let x = g.op("Gather", &[x, logit_indices]);
    let x = transformer.norm(&mut g, &text, "norm", x)?;
    let logits = linear(&mut g, &weights, "lm_head", x, [config.vocab_size, transformer.width])?;
    let log_probs = g.log_softmax(logits);
    g.output(log_probs, Element::F32, &[rows, Fixed(config.vocab_size)]);
    kv_cache::declare_output(&mut g, cache_shape(&transformer), new, &new_kv);
    g.output(x, Element::F32, &[rows, Fixed(transformer.width)]);
    Ok(g)
}
