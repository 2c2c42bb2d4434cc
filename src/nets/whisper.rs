//! The graphs of Whisper's audio encoder and text decoder.

use serde::Deserialize;

use super::block::{BlockStyle, Transformer, linear};
use super::weights::Weights;
use super::{Model, kv_cache};
use crate::Result;
use crate::compute::KvCacheShape;
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Linear, Precision, Value, Weight};

/// The capacity of the decoder's KV cache, which is more than 30 s of fast speech needs.
pub const MAX_TOKENS: usize = 192;
/// The encoder positions of a short query, which is the size that TensorRT optimises for.
const TYPICAL_POSITIONS: usize = 400;

#[derive(Deserialize)]
pub struct Config {
    pub d_model: usize,
    pub num_mel_bins: usize,
    /// The encoder's positions. Each is two frames of the spectrogram.
    pub max_source_positions: usize,
    pub vocab_size: usize,
    encoder_layers: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
}

impl Config {
    fn transformer(&self, layers: usize) -> Transformer {
        let width = self.d_model;
        let heads = self.decoder_attention_heads;
        let activation = Some(Activation::Gelu);
        Transformer { width, heads, kv_heads: None, layers, epsilon: 1e-5, activation }
    }

    /// The shape of the cross-attention KV cache, which the encoder's graph fills from the audio.
    pub fn cross_cache(&self) -> KvCacheShape {
        kv_cache::shape(self.decoder_layers, self.transformer(0).head_shape(), self.max_source_positions)
    }

    /// The shape of the decoder's self-attention KV cache.
    pub fn self_cache(&self) -> KvCacheShape {
        KvCacheShape { capacity: MAX_TOKENS, ..self.cross_cache() }
    }
}

/// A 1-D convolution of kernel size 3 and its GELU, as a linear layer on the three shifted inputs in `taps`. Each of
/// those is `[frames, inputs]`.
fn conv1d(
    g: &mut Graph,
    weights: &Weights,
    name: &str,
    taps: [Value; 3],
    [outputs, inputs]: [usize; 2],
) -> Result<Value> {
    let (weight, bias) = weights.layer(name, &[outputs, inputs, 3])?;
    let x = g.concat(&taps, 1);
    let by_tap = Weight::new(&[outputs, 3 * inputs], move || {
        let values = weight.values();
        values.chunks(3 * inputs).flat_map(|row| (0..3).flat_map(|tap| row[tap..].iter().step_by(3).copied())).collect()
    });
    Ok(g.linear(x, &Linear::new(by_tap, bias), Some(Activation::Gelu)))
}

/// Builds the encoder's graph. Its inputs are a log-mel spectrogram of up to 30 s, as pairs of frames
/// `[positions, 2 * bins]`, and the position IDs. It outputs the keys and values for [`Config::cross_cache`].
pub fn encoder_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let transformer = config.transformer(config.encoder_layers);
    let encoder = weights.scoped("model.encoder");
    let width = config.d_model;
    let bins = config.num_mel_bins;
    let positions = config.max_source_positions;
    let mut g = Graph::new("speech-encoder", &weights.hash, precision);

    g.tokens = TYPICAL_POSITIONS.min(positions);
    let length = g.variable(g.tokens, positions);
    let probe_mel = move |index: usize, noise: f32| {
        0.5 * ((index / bins) as f32 / 11.0).sin() - (index % bins) as f32 / 160.0 + 0.1 * noise
    };
    let mel = g.input(Element::F32, &[length, Fixed(2 * bins)], probe_mel);
    let position_ids = g.input(Element::I32, &[length], |index, _| index as f32);
    let pad = |g: &mut Graph, x: Value, after: i64| {
        let border = g.ints(&[1, 0, after, 0]);
        g.op("Pad", &[x, border])
    };
    let frames = g.reshape(mel, &[-1, bins as i64]);
    let padded = pad(&mut g, frames, 1);
    let taps = [g.slice_signed(padded, 0, [0, -2]), frames, g.slice_signed(padded, 0, [2, i32::MAX.into()])];
    let x = conv1d(&mut g, &encoder, "conv1", taps, [width, bins])?;
    // The second convolution has a stride of 2, so its taps are the previous odd frame, an even one and an odd one.
    let pairs = g.reshape(x, &[-1, 2 * width as i64]);
    let [even, odd] = [0, width].map(|start| g.slice(pairs, 1, start..start + width));
    let previous_odd = pad(&mut g, odd, 0);
    let previous_odd = g.slice_signed(previous_odd, 0, [0, -1]);
    let x = conv1d(&mut g, &encoder, "conv2", [previous_odd, even, odd], [width, width])?;

    let position_embeddings = g.weight(&encoder.get("embed_positions.weight", &[positions, width])?);
    let position_embeddings = g.op("Gather", &[position_embeddings, position_ids]);
    let x = g.op("Add", &[x, position_embeddings]);
    let x = transformer.encode(&mut g, &encoder, BlockStyle::Whisper { cross_kv: None }, x, None)?;
    let x = transformer.norm(&mut g, &encoder, "layer_norm", x)?;

    // The decoder's cross-attention keys and values depend only on the audio, so they are computed here, once.
    let project = |index: usize| {
        let name = format!("model.decoder.layers.{}.encoder_attn.{}", index / 2, ["k_proj", "v_proj"][index % 2]);
        linear(&mut g, &weights, &name, x, [width, width])
    };
    let cross_kv: Vec<Value> = (0..config.cross_cache().slots).map(project).collect::<Result<_>>()?;
    kv_cache::declare_output(&mut g, config.cross_cache(), length, &cross_kv);
    Ok(g)
}

/// Builds the graph of one decode step, in which every shape is fixed. Its inputs are one embedded token `[1, width]`,
/// [`Config::self_cache`] and [`Config::cross_cache`]. It outputs the next token's log-probabilities `[1, vocabulary]`,
/// and the input token's keys and values.
pub fn decoder_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let transformer = config.transformer(config.decoder_layers);
    let decoder = weights.scoped("model.decoder");
    let mut g = Graph::new("speech-decoder", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;

    let x = g.input(Element::F32, &[1, transformer.width].map(Fixed), |_, noise| 0.05 * noise);
    let self_kv = kv_cache::declare_inputs(&mut g, config.self_cache());
    let cross_kv = kv_cache::declare_inputs(&mut g, config.cross_cache());
    let mut new_kv = Vec::new();
    let x = transformer.blocks(
        &mut g,
        &decoder,
        BlockStyle::Whisper { cross_kv: Some(&cross_kv) },
        x,
        |g, layer, [q, k, v]| {
            new_kv.extend([k, v]);
            g.cached_attention(transformer.head_shape(), q, self_kv[layer], Some([k, v]), None)
        },
    )?;
    let x = transformer.norm(&mut g, &decoder, "layer_norm", x)?;
    let logits = linear(&mut g, &decoder, "embed_tokens", x, [config.vocab_size, transformer.width])?;
    let log_probs = g.log_softmax(logits);
    g.output(log_probs, Element::F32, &[1, config.vocab_size].map(Fixed));
    kv_cache::declare_output(&mut g, config.self_cache(), Fixed(1), &new_kv);
    Ok(g)
}
