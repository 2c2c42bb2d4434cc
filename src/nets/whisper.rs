//! Whisper's two graphs.

use serde::Deserialize;

use super::block::{Style, Tower, linear};
use super::weights::Weights;
use super::{Model, kv_cache};
use crate::Result;
use crate::compute::CacheShape;
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Linear, Precision, Value, Weight};

/// The most tokens that the decoder reads, which is more than 30 s of fast speech needs.
pub const MAX_TOKENS: usize = 192;
/// The window of a short query, which TensorRT tunes for.
const USUAL_POSITIONS: usize = 400;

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
    fn tower(&self, layers: usize) -> Tower {
        let width = self.d_model;
        let heads = self.decoder_attention_heads;
        let activation = Some(Activation::Gelu);
        Tower { width, heads, key_heads: None, layers, epsilon: 1e-5, activation }
    }

    /// The shape of the decoder's keys and values of the sound, which the encoder's graph computes.
    pub fn cross_cache(&self) -> CacheShape {
        kv_cache::shape(self.decoder_layers, self.tower(0).head_shape(), self.max_source_positions)
    }

    /// The shape of those of its own tokens.
    pub fn self_cache(&self) -> CacheShape {
        CacheShape { capacity: MAX_TOKENS, ..self.cross_cache() }
    }
}

/// A convolution over time, of three taps that are each `[frames, inputs]`, and its activation.
fn convolve(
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

/// A log-mel spectrogram of any length up to 30 s, as pairs of frames `[positions, 2 * bins]`, and the positions'
/// numbers, to the new tokens of [`Config::cross_cache`].
pub fn encoder_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let tower = config.tower(config.encoder_layers);
    let encoder = weights.at("model.encoder");
    let width = config.d_model;
    let bins = config.num_mel_bins;
    let positions = config.max_source_positions;
    let mut g = Graph::new("speech-encoder", &weights.hash, precision);

    g.tokens = USUAL_POSITIONS.min(positions);
    let length = g.variable(g.tokens, positions);
    let waves = move |index: usize, noise: f32| {
        0.5 * ((index / bins) as f32 / 11.0).sin() - (index % bins) as f32 / 160.0 + 0.1 * noise
    };
    let mel = g.input(Element::F32, &[length, Fixed(2 * bins)], waves);
    let numbers = g.input(Element::I32, &[length], |index, _| index as f32);
    let pad = |g: &mut Graph, x: Value, after: i64| {
        let border = g.ints(&[1, 0, after, 0]);
        g.op("Pad", &[x, border])
    };
    let frames = g.reshape(mel, &[-1, bins as i64]);
    let padded = pad(&mut g, frames, 1);
    let taps = [g.trim(padded, 0, [0, -2]), frames, g.trim(padded, 0, [2, i32::MAX.into()])];
    let x = convolve(&mut g, &encoder, "conv1", taps, [width, bins])?;
    // The second convolution steps by two frames, so its taps are the last odd frame, an even one and an odd one.
    let pairs = g.reshape(x, &[-1, 2 * width as i64]);
    let [even, odd] = [0, width].map(|start| g.slice(pairs, 1, start..start + width));
    let earlier = pad(&mut g, odd, 0);
    let earlier = g.trim(earlier, 0, [0, -1]);
    let x = convolve(&mut g, &encoder, "conv2", [earlier, even, odd], [width, width])?;

    let places = g.weight(&encoder.get("embed_positions.weight", &[positions, width])?);
    let places = g.op("Gather", &[places, numbers]);
    let x = g.op("Add", &[x, places]);
    let x = tower.encode(&mut g, &encoder, Style::Whisper(None), x, None)?;
    let x = tower.norm(&mut g, &encoder, "layer_norm", x)?;

    let project = |index: usize| {
        let name = format!("model.decoder.layers.{}.encoder_attn.{}", index / 2, ["k_proj", "v_proj"][index % 2]);
        linear(&mut g, &weights, &name, x, [width, width])
    };
    let heard: Vec<Value> = (0..config.cross_cache().slots).map(project).collect::<Result<_>>()?;
    kv_cache::declare_output(&mut g, config.cross_cache(), length, &heard);
    Ok(g)
}

/// One embedded token `[1, width]`, [`Config::self_cache`] and [`Config::cross_cache`], to the log-probabilities
/// `[1, vocabulary]` of what follows it, and its keys and values. Every shape is fixed.
pub fn decoder_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let tower = config.tower(config.decoder_layers);
    let decoder = weights.at("model.decoder");
    let mut g = Graph::new("speech-decoder", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;

    let x = g.input(Element::F32, &[1, tower.width].map(Fixed), |_, noise| 0.05 * noise);
    let said = kv_cache::declare_inputs(&mut g, config.self_cache());
    let heard = kv_cache::declare_inputs(&mut g, config.cross_cache());
    let mut new_kv = Vec::new();
    let x = tower.blocks(&mut g, &decoder, Style::Whisper(Some(&heard)), x, |g, layer, [q, k, v]| {
        new_kv.extend([k, v]);
        g.cached_attention(tower.head_shape(), q, said[layer], Some([k, v]), None)
    })?;
    let x = tower.norm(&mut g, &decoder, "layer_norm", x)?;
    let logits = linear(&mut g, &decoder, "embed_tokens", x, [config.vocab_size, tower.width])?;
    let logits = g.log_softmax(logits);
    g.output(logits, Element::F32, &[1, config.vocab_size].map(Fixed));
    kv_cache::declare_output(&mut g, config.self_cache(), Fixed(1), &new_kv);
    Ok(g)
}
