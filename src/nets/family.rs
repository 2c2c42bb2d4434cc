//! The model architectures that are supported.

use serde::Deserialize;

/// A model's architecture, which decides what graphs are built for it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// A Video-LLM: a SigLIP vision encoder, a pixel-shuffle projector and a Llama decoder.
    Smolvlm,
    /// An open-vocabulary detector, which is CLIP with box and class heads: OWL-ViT or OWLv2.
    #[serde(alias = "owlv2")]
    Owlvit,
    /// A speech-to-text model: an audio encoder and a text decoder.
    Whisper,
    /// A text-to-speech voice, which is published as an ONNX file.
    Piper,
    /// A text encoder, fine-tuned to parse queries.
    Bert,
    /// An image tower and a text tower with a shared embedding space.
    Siglip,
}

impl Family {
    /// Every family.
    pub const ALL: [Self; 6] = [Self::Smolvlm, Self::Owlvit, Self::Whisper, Self::Piper, Self::Bert, Self::Siglip];

    pub(super) fn takes_pictures(self) -> bool {
        matches!(self, Self::Smolvlm | Self::Owlvit | Self::Siglip)
    }
}
