//! Spoken answers.

use super::Settings;
use crate::Result;
use crate::capture::audio;
use crate::nets::Family;
use crate::speech::piper::Piper;

/// Says text aloud, with a Piper voice on the CPU. It needs the program `espeak-ng`.
pub struct TextToSpeech {
    voice: Piper,
    device: String,
}

impl TextToSpeech {
    /// `device` is `default`, or `gst:PIPELINE`.
    pub fn new(settings: &Settings, device: &str) -> Result<Self> {
        Ok(Self { voice: Piper::load(&settings.open(Family::Piper)?)?, device: device.into() })
    }

    /// The samples of `text`, and their rate.
    pub(crate) fn synthesise(&mut self, text: &str) -> Result<(Vec<f32>, u32)> {
        Ok((self.voice.synthesise(text)?, self.voice.rate()))
    }

    /// Returns once it has been said.
    pub fn say(&mut self, text: &str) -> Result<()> {
        self.say_until(text, &|| false)
    }

    pub(crate) fn say_until(&mut self, text: &str, interrupted: &dyn Fn() -> bool) -> Result<()> {
        let (samples, rate) = self.synthesise(text)?;
        audio::play(&self.device, &samples, rate, interrupted)
    }
}
