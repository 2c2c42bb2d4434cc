//! The `config.json` of OWL-ViT and OWLv2.

use super::block::{Transformer, VisionConfig};

#[derive(serde::Deserialize)]
pub struct Config {
    /// `owlvit` or `owlv2`. It is also the prefix of the names of the towers' weights.
    pub model_type: String,
    pub vision_config: VisionConfig,
    pub text_config: Transformer,
}
