//! Speech that waits to be transcribed.

use std::time::Instant;

use super::request::Requester;

pub(super) enum Audio {
    /// Mono samples at 16 kHz, cut from a live stream by voice activity detection.
    Microphone {
        samples: Vec<f32>,
        microphone_id: u64,
        /// Whether an answer was being spoken at the time, so that this may be the runtime's own voice.
        during_playback: bool,
    },
    /// The bytes of a sound file.
    File(Vec<u8>),
}

pub(super) struct Utterance {
    pub audio: Audio,
    pub ended: Instant,
    /// `None` for microphone audio, which needs the wake phrase if one is set, and gets no reply if it holds no query.
    pub requester: Option<Requester>,
}
