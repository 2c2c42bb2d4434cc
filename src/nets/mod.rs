//! The neural networks. Each has a function that builds its ONNX graph from the published weights, and a typed wrapper
//! that runs it.

mod block;
pub mod box_index;
pub mod decoder;
pub mod detector;
pub mod encoder;
mod family;
mod hub;
pub(crate) mod kv_cache;
pub(crate) mod logits;
mod manifest;
mod model;
pub mod motion;
pub mod names;
mod owlvit;
mod prefix_tree;
mod probe;
mod published;
pub(crate) mod purpose;
pub mod reader;
mod smolvlm;
pub mod verifier;
mod weights;
pub(crate) mod whisper;

pub use family::Family;
pub use manifest::{
    DEFAULT_DETECTOR, DEFAULT_READER, DEFAULT_SPEECH, DEFAULT_VERIFIER, DEFAULT_VIDEO_LLM, DEFAULT_VOICE, Manifest,
};
pub use model::Model;
pub(crate) use model::{is_built_in_adapter, tokenizer_error};
pub(crate) use weights::{ANY, EmbeddingTable, Weights};

use crate::Result;
use crate::compute::graph::{Graph, Precision};

/// Builds one network's graph.
pub type GraphFn = fn(&Model, Precision) -> Result<Graph>;

/// The builders of every graph that a model of this family is compiled into.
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
