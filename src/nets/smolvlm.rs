//! SmolVLM's `config.json`.

use serde::Deserialize;

use super::block::{Transformer, VisionConfig};

#[derive(Deserialize)]
pub struct Config {
    pub vision_config: VisionConfig,
    pub text_config: TextConfig,
    /// Pixel shuffle merges each square of this many patches a side into one token.
    pub scale_factor: std::num::NonZeroUsize,
}

#[derive(Deserialize)]
pub struct TextConfig {
    #[serde(flatten)]
    pub transformer: Transformer,
    /// The base of RoPE's frequencies.
    pub rope_theta: f32,
    pub vocab_size: usize,
}
