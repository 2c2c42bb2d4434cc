//! The networks: each one's graph, its weights, and a typed way to run it.

mod block;
pub mod box_index;
pub mod decoder;
pub mod detector;
pub mod encoder;
mod hub;
pub(crate) mod kv_cache;
pub(crate) mod logits;
mod manifest;
mod model;
pub mod motion;
pub mod names;
mod published;
pub(crate) mod purpose;
pub mod reader;
mod smolvlm;
pub(crate) mod tree;
pub mod verifier;
mod weights;
pub(crate) mod whisper;

pub use manifest::{
    DEFAULT_DETECTOR, DEFAULT_READER, DEFAULT_SPEECH, DEFAULT_VERIFIER, DEFAULT_VIDEO_LLM, DEFAULT_VOICE, Family,
    Manifest,
};
pub use model::Model;
pub(crate) use model::is_built_in_adapter;
pub(crate) use weights::{ANY, Table, Weights};

use crate::Result;
use crate::compute::graph::{Graph, Precision};

/// Builds one network's graph.
pub type GraphFn = fn(&Model, Precision) -> Result<Graph>;

/// Every graph that is made from a model of this family.
pub fn graphs(family: Family) -> &'static [GraphFn] {
    match family {
        Family::Smolvlm => &[motion::projector_graph, motion::head_graph, encoder::graph, decoder::graph],
        Family::Owlvit => &[names::graph, detector::graph],
        Family::Whisper => &[whisper::encoder_graph, whisper::decoder_graph],
        Family::Bert => &[reader::graph],
        Family::Siglip => &[verifier::image_graph, verifier::text_graph],
        Family::Piper => &[],
    }
}

/// The picture that a new engine is checked on: waves and patches with a little noise. Noise alone
/// is so unlike a photo that it magnifies rounding errors.
fn probe_picture(size: usize) -> impl Fn(usize, f32) -> f32 {
    move |index, noise| {
        let x = (index % size) as f32;
        let y = (index / size % size) as f32;
        let colour = (index / (size * size)) as f32;
        let patch = ((x / 47.0).floor() * 1.7 + (y / 61.0).floor() * 2.9 + colour).sin();
        0.5 * patch + 0.3 * (x / 9.0 + colour).sin() * (y / 13.0).cos() + 0.05 * noise
    }
}
