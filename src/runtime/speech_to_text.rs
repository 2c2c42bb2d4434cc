//! Spoken queries.

use std::path::Path;

use super::Settings;
use crate::Result;
use crate::compute::{Compute, Priority};
use crate::nets::Family;
use crate::speech::Transcriber;

/// Turns recordings of English into the text of queries.
pub struct SpeechToText(Transcriber);

impl SpeechToText {
    /// Loads Whisper.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::on(&settings.compute()?, settings)
    }

    pub(super) fn on(compute: &Compute, settings: &Settings) -> Result<Self> {
        let stream = compute.stream(Priority::Query)?;
        Transcriber::load(stream, &settings.open(Family::Whisper)?).map(Self)
    }

    /// Reads a recording of up to 30 s, in any format that GStreamer decodes, as mono samples at 16 kHz.
    pub fn read(path: &Path) -> Result<Vec<f32>> {
        crate::capture::audio::read(path)
    }

    /// The words in the first 30 s of mono samples at 16 kHz, or `None` for silence, noise and music.
    pub fn transcribe(&mut self, samples: &[f32]) -> Result<Option<String>> {
        self.0.transcribe(samples)
    }
}
