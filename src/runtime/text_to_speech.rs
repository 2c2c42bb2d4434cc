//! [`TextToSpeech`], the public wrapper of Piper.

use super::settings::Settings;
use crate::Result;
use crate::capture::audio;
use crate::nets::Family;
use crate::speech::piper::Piper;

/// Speaks text aloud, with a Piper voice that runs on the CPU. The program `espeak-ng` must be installed.
pub struct TextToSpeech {
    voice: Piper,
    device: String,
}

impl TextToSpeech {
    /// Loads the voice that [`Settings::voice`] names.
    ///
    /// `device` is the audio output: either `default`, or `gst:PIPELINE` for a GStreamer pipeline of your own.
    pub fn new(settings: &Settings, device: &str) -> Result<Self> {
        Ok(Self { voice: Piper::load(&settings.open(Family::Piper)?)?, device: device.into() })
    }

    /// Returns the samples of `text` as speech, and their sample rate.
    pub(crate) fn synthesise(&mut self, text: &str) -> Result<(Vec<f32>, u32)> {
        Ok((self.voice.synthesise(text)?, self.voice.rate()))
    }

    /// Speaks `text`, and blocks until playback has finished.
    pub fn say(&mut self, text: &str) -> Result<()> {
        self.say_until(text, &|| false)
    }

    /// Like [`Self::say`], but stops playback as soon as `interrupted` returns true.
    pub(crate) fn say_until(&mut self, text: &str, interrupted: &dyn Fn() -> bool) -> Result<()> {
        let (samples, rate) = self.synthesise(text)?;
        audio::play(&self.device, &samples, rate, interrupted)
    }
}
