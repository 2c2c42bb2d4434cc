//! [`SpeechToText`], the public wrapper of Whisper.

use std::path::Path;

use super::settings::Settings;
use crate::Result;
use crate::compute::{Compute, Priority};
use crate::nets::Family;
use crate::speech::Transcriber;

/// Transcribes recordings of English speech with Whisper, so that they can be used as queries.
pub struct SpeechToText(Transcriber);

impl SpeechToText {
    /// Loads the Whisper model that [`Settings::speech_model`] names.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::on(&settings.compute()?, settings)
    }

    /// Like [`Self::new`], on a back end that has been chosen already.
    pub(super) fn on(compute: &Compute, settings: &Settings) -> Result<Self> {
        let stream = compute.stream(Priority::Query)?;
        Transcriber::load(stream, &settings.open(Family::Whisper)?).map(Self)
    }

    /// Reads a recording of up to 30 s, in any format that GStreamer decodes, as mono samples at 16 kHz.
    pub fn read(path: &Path) -> Result<Vec<f32>> {
        crate::capture::audio::read(path)
    }

    /// Transcribes the first 30 s of mono samples at 16 kHz. Returns `None` for silence, noise and music.
    pub fn transcribe(&mut self, samples: &[f32]) -> Result<Option<String>> {
        self.0.transcribe(samples)
    }
}
