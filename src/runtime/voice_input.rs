//! [`VoiceInput`], which cuts a live microphone's stream into utterances and queues them for the speech thread.

use std::sync::atomic::{AtomicU64, Ordering};

use super::handle::Handle;
use super::utterance::Audio;
use crate::speech::activity::VoiceActivityDetector;

/// Each microphone has an id of its own, which names its conversation.
static NEXT_MICROPHONE_ID: AtomicU64 = AtomicU64::new(0);

/// Feeds a live microphone to a runtime. Get one from [`Handle::voice_input`].
///
/// Voice activity detection splits the audio into utterances, and each is transcribed and submitted as a query. The
/// answers go to the runtime's [`Sink`](crate::Sink).
pub struct VoiceInput {
    runtime: Handle,
    microphone_id: u64,
    vad: VoiceActivityDetector,
    /// A second detector, for the audio that arrives while an answer is being spoken (barge-in).
    playback_vad: VoiceActivityDetector,
}

impl VoiceInput {
    /// Takes the next mono samples at 16 kHz. It returns at once, since transcription runs on another thread.
    pub fn push(&mut self, samples: &[f32]) {
        self.finish_playback();
        for utterance in self.vad.push(samples) {
            self.submit(utterance, false);
        }
    }

    /// Use this instead of [`Self::push`] while an answer is being spoken.
    ///
    /// The microphone may then pick up the runtime's own voice, so only "Stop" is obeyed.
    pub fn push_during_playback(&mut self, samples: &[f32]) {
        for utterance in self.playback_vad.push(samples) {
            self.submit(utterance, true);
        }
    }

    /// Ends the utterance that is in progress, for example when a push-to-talk button is released.
    pub fn finish(&mut self) {
        self.finish_playback();
        if let Some(utterance) = self.vad.finish() {
            self.submit(utterance, false);
        }
    }

    /// Ends an utterance that began while an answer was being spoken.
    fn finish_playback(&mut self) {
        if let Some(utterance) = self.playback_vad.finish() {
            self.submit(utterance, true);
        }
    }

    fn submit(&self, samples: Vec<f32>, during_playback: bool) {
        let audio = Audio::Microphone { samples, microphone_id: self.microphone_id, during_playback };
        self.runtime.enqueue_utterance(audio, None);
    }
}

impl Handle {
    /// Creates the input for one microphone. All of that microphone's queries form one conversation.
    pub fn voice_input(&self) -> VoiceInput {
        VoiceInput {
            runtime: self.clone(),
            microphone_id: NEXT_MICROPHONE_ID.fetch_add(1, Ordering::Relaxed),
            vad: VoiceActivityDetector::default(),
            playback_vad: VoiceActivityDetector::default(),
        }
    }
}
