//! Deprecated names, which programs written against earlier releases use.

use crate::{FrameSubscription, Handle, SpeechToText, TextToSpeech, VoiceInput};

// A type alias would warn, but `use egosense::Part::Check` does not compile through one.
/// Deprecated: use [`Ablation`](crate::Ablation).
#[doc(no_inline)]
pub use crate::Ablation as Part;

/// An alias of [`VoiceInput`].
#[deprecated(note = "use `VoiceInput`")]
pub type Ear = VoiceInput;

/// An alias of [`FrameSubscription`].
#[deprecated(note = "use `FrameSubscription`")]
pub type Inlet = FrameSubscription;

/// An alias of [`SpeechToText`].
#[deprecated(note = "use `SpeechToText`")]
pub type Listener = SpeechToText;

/// An alias of [`TextToSpeech`].
#[deprecated(note = "use `TextToSpeech`")]
pub type Speaker = TextToSpeech;

impl Handle {
    /// An alias of [`Handle::voice_input`].
    #[deprecated(note = "use `voice_input`")]
    pub fn ear(&self) -> VoiceInput {
        self.voice_input()
    }
}

impl VoiceInput {
    /// An alias of [`VoiceInput::push`].
    #[deprecated(note = "use `push`")]
    pub fn hear(&mut self, samples: &[f32]) {
        self.push(samples);
    }

    /// An alias of [`VoiceInput::push_during_playback`].
    #[deprecated(note = "use `push_during_playback`")]
    pub fn hear_over_speech(&mut self, samples: &[f32]) {
        self.push_during_playback(samples);
    }
}
