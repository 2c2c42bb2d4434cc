//! Spoken queries to a runtime. Whisper has a thread of its own, and is loaded when the first one comes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::handle::{Asker, Handle, Request};
use super::pool::Pool;
use crate::capture::audio;
use crate::message::{AnswerStatus, Audience};
use crate::speech::activity::Activity;
use crate::speech::wake::Wake;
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
    pub asker: Option<Asker>,
}

/// Takes a live microphone's sound, and makes a query of each utterance in it. The answers go to the runtime's sink.
pub struct Ear {
    runtime: Handle,
    number: u64,
    activity: Activity,
    /// Of what is heard while the runtime speaks.
    interruption: Activity,
}

impl Ear {
    /// Takes the next mono samples at 16 kHz, and returns at once.
    pub fn hear(&mut self, samples: &[f32]) {
        let interruption = self.interruption.finish();
        self.utter(interruption, true);
        let utterances = self.activity.hear(samples);
        self.utter(utterances, false);
    }

    /// The same while an answer is being said, when the sound may be the runtime's own voice. Only "Stop" is obeyed.
    pub fn hear_over_speech(&mut self, samples: &[f32]) {
        let utterances = self.interruption.hear(samples);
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
    pub fn ear(&self) -> Ear {
        let number = MICROPHONES.fetch_add(1, Ordering::Relaxed);
        Ear { runtime: self.clone(), number, activity: Activity::default(), interruption: Activity::default() }
    }

    /// As [`Self::submit`], for the bytes of a sound file of up to 30 s.
    pub(crate) fn submit_recording(&self, file: Vec<u8>, asker: Asker) {
        self.utter(Recording::File(file), Some(asker));
    }

    fn utter(&self, recording: Recording, asker: Option<Asker>) {
        let refused = self.0.update(|state| {
            if state.stopped || state.utterances.len() >= MOST_WAITING {
                return Some((asker, state.stopped));
            }
            state.utterances.push_back(Utterance { recording, ended: Instant::now(), asker });
            None
        });
        let why = "too many recordings are waiting; try again";
        match refused {
            Some((Some(asker), true)) => (asker.reply)(Answer::refusal(Error::Stopped)),
            Some((Some(asker), false)) => (asker.reply)(Answer { status: AnswerStatus::Busy, ..Answer::refusal(why) }),
            Some((None, _)) => tracing::warn!("an utterance was dropped: {why}"),
            None => {}
        }
    }
}

pub(super) fn run(runtime: &Handle, pool: &Pool, phrase: Option<&str>) -> Result<()> {
    let shared = &runtime.0;
    let mut wake = Wake::new(phrase);
    loop {
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| !state.stopped && state.utterances.is_empty());
        let Some(Utterance { recording, ended, asker }) = state.utterances.pop_front() else { return Ok(()) };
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
        match (understand(), asker) {
            (Ok(Some(query)), asker) => {
                runtime.enqueue(Request { query, arrived: ended, asker: asker.unwrap_or_else(|| Asker::new(drop)) })
            }
            (Ok(None), Some(asker)) => (asker.reply)(Answer::no_speech()),
            (Err(error), Some(asker)) => (asker.reply)(Answer::refusal(error)),
            (Ok(None), None) => tracing::debug!("an utterance held no query"),
            (Err(error), None) => tracing::warn!("an utterance was dropped: {error}"),
        }
    }
}
