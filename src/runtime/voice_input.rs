//! Spoken queries to a runtime. Whisper has a thread of its own, and is loaded when the first one comes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::handle::{Handle, Request, Requester};
use super::pool::ModelPool;
use crate::capture::audio;
use crate::message::{AnswerStatus, Audience};
use crate::speech::activity::VoiceActivityDetector;
use crate::speech::wake::WakePhrase;
use crate::{Answer, Error, Query, Result};

/// Utterances that may wait for Whisper.
const MOST_WAITING: usize = 4;

/// Numbers the microphones, each of which is a conversation.
static MICROPHONES: AtomicU64 = AtomicU64::new(0);

enum Recording {
    Microphone { samples: Vec<f32>, number: u64, over_speech: bool },
    File(Vec<u8>),
}

pub(super) struct Utterance {
    recording: Recording,
    ended: Instant,
    /// There is none for what a microphone overheard. That needs the wake phrase, and gets no refusal.
    pub requester: Option<Requester>,
}

/// Takes a live microphone's sound, and makes a query of each utterance in it. The answers go to the runtime's sink.
pub struct VoiceInput {
    runtime: Handle,
    number: u64,
    activity: VoiceActivityDetector,
    /// Of what is heard while the runtime speaks.
    interruption: VoiceActivityDetector,
}

impl VoiceInput {
    /// Takes the next mono samples at 16 kHz, and returns at once.
    pub fn push(&mut self, samples: &[f32]) {
        let interruption = self.interruption.finish();
        self.utter(interruption, true);
        let utterances = self.activity.push(samples);
        self.utter(utterances, false);
    }

    /// The same while an answer is being said, when the sound may be the runtime's own voice. Only "Stop" is obeyed.
    pub fn push_during_playback(&mut self, samples: &[f32]) {
        let utterances = self.interruption.push(samples);
        self.utter(utterances, true);
    }

    /// Ends the utterance that is under way, as when a talk button is let go.
    pub fn finish(&mut self) {
        let interruption = self.interruption.finish();
        self.utter(interruption, true);
        let utterance = self.activity.finish();
        self.utter(utterance, false);
    }

    fn utter(&self, utterances: impl IntoIterator<Item = Vec<f32>>, over_speech: bool) {
        for samples in utterances {
            self.runtime.utter(Recording::Microphone { samples, number: self.number, over_speech }, None);
        }
    }
}

impl Handle {
    /// For one microphone, whose queries form one conversation.
    pub fn voice_input(&self) -> VoiceInput {
        let number = MICROPHONES.fetch_add(1, Ordering::Relaxed);
        VoiceInput {
            runtime: self.clone(),
            number,
            activity: VoiceActivityDetector::default(),
            interruption: VoiceActivityDetector::default(),
        }
    }

    /// As [`Self::submit`], for the bytes of a sound file of up to 30 s.
    pub(crate) fn submit_recording(&self, file: Vec<u8>, requester: Requester) {
        self.utter(Recording::File(file), Some(requester));
    }

    fn utter(&self, recording: Recording, requester: Option<Requester>) {
        let refused = self.0.update(|state| {
            if state.stopped || state.utterances.len() >= MOST_WAITING {
                return Some((requester, state.stopped));
            }
            state.utterances.push_back(Utterance { recording, ended: Instant::now(), requester });
            None
        });
        let why = "too many recordings are waiting; try again";
        match refused {
            Some((Some(requester), true)) => (requester.reply)(Answer::refusal(Error::Stopped)),
            Some((Some(requester), false)) => {
                (requester.reply)(Answer { status: AnswerStatus::Busy, ..Answer::refusal(why) })
            }
            Some((None, _)) => tracing::warn!("an utterance was dropped: {why}"),
            None => {}
        }
    }
}

pub(super) fn run(runtime: &Handle, pool: &ModelPool, phrase: Option<&str>) -> Result<()> {
    let shared = &runtime.0;
    let mut wake = WakePhrase::new(phrase);
    loop {
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| !state.stopped && state.utterances.is_empty());
        let Some(Utterance { recording, ended, requester }) = state.utterances.pop_front() else { return Ok(()) };
        drop(state);
        let understand = || match recording {
            Recording::File(bytes) => pool.transcribe(&audio::decode(bytes)?)?.as_deref().map(Query::heard).transpose(),
            Recording::Microphone { samples, number, over_speech } => {
                let Some(words) = pool.transcribe(&samples)?.and_then(|words| wake.admit(&words, ended)) else {
                    return Ok(None);
                };
                let mut query = Query::heard(&words)?.in_conversation(format!("microphone {number}"));
                query.audience = match phrase {
                    _ if over_speech => Audience::OverSpeech,
                    Some(_) => Audience::Addressed,
                    None => Audience::Overheard,
                };
                Ok(Some(query))
            }
        };
        match (understand(), requester) {
            (Ok(Some(query)), requester) => runtime.enqueue(Request {
                query,
                arrived: ended,
                requester: requester.unwrap_or_else(|| Requester::new(drop)),
            }),
            (Ok(None), Some(requester)) => (requester.reply)(Answer::no_speech()),
            (Err(error), Some(requester)) => (requester.reply)(Answer::refusal(error)),
            (Ok(None), None) => tracing::debug!("an utterance held no query"),
            (Err(error), None) => tracing::warn!("an utterance was dropped: {error}"),
        }
    }
}
