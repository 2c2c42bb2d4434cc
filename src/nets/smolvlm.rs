//! SmolVLM's `config.json`.

use serde::Deserialize;

use super::block::Tower;

#[derive(Deserialize)]
pub struct Config {
    pub vision_config: Vision,
    pub text_config: Text,
    /// The pixel shuffle joins this many patches each way into a token.
    pub scale_factor: std::num::NonZeroUsize,
}

#[derive(Deserialize)]
pub struct Vision {
    #[serde(flatten)]
    pub tower: Tower,
    pub patch_size: std::num::NonZeroUsize,
}

#[derive(Deserialize)]
pub struct Text {
    #[serde(flatten)]
    pub tower: Tower,
    pub rope_theta: f32,
    pub vocab_size: usize,
}
