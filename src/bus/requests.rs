//! A runtime's queryables and subscribers: typed and spoken queries, a live microphone, `forget`, `cancel` and `alerts`.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use zenoh::Wait;
use zenoh::bytes::Encoding;
use zenoh::sample::SampleKind;

use super::publish::from_pcm;
use crate::client::error::zenoh_error;
use crate::client::session::CLIENTS;
use crate::message::{Forget, MAX_QUERY_BYTES, MAX_RECORDING_BYTES, Message};
use crate::runtime::Requester;
use crate::{Answer, Handle, Query, Result, VoiceInput};

/// How many departed clients are remembered. It is far more than can have a query waiting.
const MAX_DEPARTED: usize = 256;

/// One request, and the way to reply to it.
struct Call {
    request: zenoh::query::Query,
    key: String,
    departed: Arc<Mutex<VecDeque<String>>>,
}

impl Call {
    fn payload(&self, what: &str, limit: usize) -> Result<Vec<u8>, String> {
        match self.request.payload() {
            Some(payload) if payload.len() > limit => {
                Err(format!("{what} has {} bytes; the limit is {limit}", payload.len()))
            }
            payload => Ok(payload.map(|payload| payload.to_bytes().into()).unwrap_or_default()),
        }
    }

    fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, String> {
        let payload = self.payload("the request", MAX_QUERY_BYTES)?;
        serde_json::from_slice(&payload).map_err(|error| format!("the request cannot be read: {error}"))
    }

    fn reply(self, json: Result<String, String>) {
        let sent = match json {
            Ok(json) => self.request.reply(self.key, json).encoding(Encoding::APPLICATION_JSON).wait(),
            Err(why) => self.request.reply_err(why).wait(),
        };
        if let Err(error) = sent {
            tracing::debug!("a reply was not sent: {error}");
        }
    }

    fn answer(self, answer: Answer) {
        self.reply(Ok(answer.to_json()));
    }

    /// A request's attachment may name its sender's liveliness token, and its parameters a conversation.
    fn requester(self) -> Requester {
        let token = self.request.attachment().and_then(|token| Some(token.try_to_string().ok()?.into_owned()));
        let departed = self.departed.clone();
        let conversation = self.request.parameters().get("conversation").map(String::from);
        Requester::new(|answer| self.answer(answer))
            .in_conversation(conversation.as_deref())
            .cancel_when(move || token.as_ref().is_some_and(|token| departed.lock().contains(token)))
    }
}

fn query(call: Call, runtime: &Handle) {
    let payload = call.payload("the query", MAX_QUERY_BYTES).map_err(|why| Answer::refusal(why).into());
    match payload.and_then(|payload| Query::from_payload(&payload)) {
        Ok(query) => runtime.submit_for(query, call.requester()),
        Err(refusal) => call.answer(*refusal),
    }
}

fn voice(call: Call, runtime: &Handle) {
    match call.payload("the recording", MAX_RECORDING_BYTES) {
        Ok(file) => runtime.submit_recording(file, call.requester()),
        Err(why) => call.answer(Answer::refusal(why)),
    }
}

fn forget(call: Call, runtime: &Handle) {
    match call.json::<Forget>() {
        Ok(forget) => {
            runtime.forget(forget, |done| call.reply(done.map(|done| done.to_json()).map_err(|why| why.to_string())))
        }
        Err(why) => call.reply(Err(why)),
    }
}

fn cancel(call: Call, runtime: &Handle) {
    let cancelled = call.json().map(|watch| runtime.cancel(watch).to_string());
    call.reply(cancelled);
}

fn alerts(call: Call, runtime: &Handle) {
    call.reply(Ok(runtime.alerts().to_json()));
}

/// Serves `runtime` under `prefix`, until the session closes.
pub fn serve(session: &zenoh::Session, prefix: &str, runtime: &Handle) -> Result<()> {
    let departed = Arc::<Mutex<VecDeque<String>>>::default();
    let theirs = departed.clone();
    let clients = session.liveliness().declare_subscriber(format!("{CLIENTS}/*")).callback(move |token| {
        let mut departed = theirs.lock();
        departed.retain(|known| known != token.key_expr().as_str());
        departed.extend((token.kind() == SampleKind::Delete).then(|| token.key_expr().to_string()));
        if departed.len() > MAX_DEPARTED {
            departed.pop_front();
        }
    });
    clients.history(true).background().wait().map_err(zenoh_error)?;
    for (topic, take) in [
        ("query", query as fn(Call, &Handle)),
        ("voice", voice),
        ("forget", forget),
        ("cancel", cancel),
        ("alerts", alerts),
    ] {
        let key = format!("{prefix}/{topic}");
        let runtime = runtime.clone();
        let departed = departed.clone();
        let queryable = session.declare_queryable(key.clone());
        queryable
            .callback(move |request| take(Call { request, key: key.clone(), departed: departed.clone() }, &runtime))
            .background()
            .wait()
            .map_err(zenoh_error)?;
    }
    listen(session, format!("{prefix}/audio"), runtime)
}

/// Subscribes to one microphone's samples on `key`.
pub fn listen(session: &zenoh::Session, key: String, runtime: &Handle) -> Result<()> {
    let voice_input = Arc::new(Mutex::new(runtime.voice_input()));
    let subscribe = |key: String, push: fn(&mut VoiceInput, &[f32])| {
        let voice_input = voice_input.clone();
        let microphone = session.declare_subscriber(key).callback(move |sample| match from_pcm(sample.payload()) {
            Some(samples) if samples.is_empty() => voice_input.lock().finish(),
            Some(samples) => push(&mut voice_input.lock(), &samples),
            None => {
                tracing::warn!("{} bytes of audio are not 16-bit samples within the limit", sample.payload().len())
            }
        });
        microphone.background().wait().map_err(zenoh_error)
    };
    subscribe(format!("{key}/over_speech"), VoiceInput::push_during_playback)?;
    subscribe(key, VoiceInput::push)
}
