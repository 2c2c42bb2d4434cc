//! The thread that transcribes queued utterances and submits them as queries. Whisper is loaded for the first one.

use std::time::Instant;

use super::handle::Handle;
use super::pool::ModelPool;
use super::request::{Request, Requester};
use super::shared::Shared;
use super::utterance::{Audio, Utterance};
use crate::message::Audience;
use crate::speech::wake::WakePhrase;
use crate::{Answer, Query, Result, capture};

struct QueryRecogniser<'a> {
    pool: &'a ModelPool,
    wake_phrase: WakePhrase,
    has_wake_phrase: bool,
}

impl QueryRecogniser<'_> {
    /// Returns `None` if the audio holds no speech, or if it is from a microphone and the wake phrase rejects it.
    fn recognise(&mut self, audio: Audio, ended: Instant) -> Result<Option<Query>> {
        match audio {
            Audio::File(bytes) => {
                let transcript = self.pool.transcribe(&capture::audio::decode(bytes)?)?;
                transcript.as_deref().map(Query::heard).transpose()
            }
            Audio::Microphone { samples, microphone_id, during_playback } => {
                let Some(transcript) = self.pool.transcribe(&samples)? else { return Ok(None) };
                let Some(text) = self.wake_phrase.admit(&transcript, ended) else { return Ok(None) };
                let mut query = Query::heard(&text)?.in_conversation(format!("microphone {microphone_id}"));
                query.audience = if during_playback {
                    Audience::OverSpeech
                } else if self.has_wake_phrase {
                    Audience::Addressed
                } else {
                    Audience::Overheard
                };
                Ok(Some(query))
            }
        }
    }
}

/// Waits for the next utterance. Returns `None` once the runtime has stopped, which empties the queue.
fn next_utterance(shared: &Shared) -> Option<Utterance> {
    let mut state = shared.state.lock();
    shared.state_changed.wait_while(&mut state, |state| !state.stopped && state.utterances.is_empty());
    state.utterances.pop_front()
}

pub(super) fn run(handle: &Handle, pool: &ModelPool, wake_phrase: Option<&str>) -> Result<()> {
    let mut recogniser =
        QueryRecogniser { pool, wake_phrase: WakePhrase::new(wake_phrase), has_wake_phrase: wake_phrase.is_some() };
    while let Some(Utterance { audio, ended, requester }) = next_utterance(&handle.shared) {
        match (recogniser.recognise(audio, ended), requester) {
            (Ok(Some(query)), requester) => {
                let requester = requester.unwrap_or_else(|| Requester::new(drop));
                handle.enqueue(Request { query, arrived: ended, requester });
            }
            (Ok(None), Some(requester)) => (requester.reply)(Answer::no_speech()),
            (Err(error), Some(requester)) => (requester.reply)(Answer::refusal(error)),
            (Ok(None), None) => tracing::debug!("an utterance held no query"),
            (Err(error), None) => tracing::warn!("an utterance was dropped: {error}"),
        }
    }
    Ok(())
}
