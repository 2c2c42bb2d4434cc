//! Speech: voice activity detection, the wake phrase, speech to text with Whisper, and text to speech with Piper.

pub(crate) mod activity;
mod mel;
pub(crate) mod piper;
mod transcriber;
pub(crate) mod wake;

pub use transcriber::Transcriber;
