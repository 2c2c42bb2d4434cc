//! The glasses' side of `zenoh:KEY`: frames and a microphone go out, and boxes and speech come back.

use serde::de::DeserializeOwned;
use zenoh::Wait;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use super::attachments::{SpeechFormat, Stamps, check_key};
use super::publish::{from_pcm, to_pcm};
use crate::Result;
use crate::client::error::zenoh_error;
use crate::client::{Endpoints, Role, session};

pub struct Uplink {
    session: zenoh::Session,
    key: String,
    frames: Publisher<'static>,
    audio: Publisher<'static>,
    over_speech: Publisher<'static>,
}

impl Uplink {
    pub fn open(key: &str, endpoints: &Endpoints) -> Result<Self> {
        check_key(key)?;
        let (session, endpoints_text) = session::open(endpoints, Role::Guest { timeout_ms: None })?;
        // On a slow link frames are dropped here. The microphone goes first and waits, since a gap changes the words.
        let publisher = |key: String, priority, congestion| {
            let builder = session.declare_publisher(key).congestion_control(congestion);
            builder.priority(priority).express(true).wait().map_err(zenoh_error)
        };
        let frames = publisher(key.into(), Priority::Data, CongestionControl::Drop)?;
        let audio = publisher(format!("{key}/audio"), Priority::DataHigh, CongestionControl::Block)?;
        let over_speech = publisher(format!("{key}/audio/over_speech"), Priority::DataHigh, CongestionControl::Block)?;
        tracing::info!("streaming on {key} at {endpoints_text}; take it with `egosense run zenoh:{key}`");
        Ok(Self { session, key: key.into(), frames, audio, over_speech })
    }

    /// Whether the frames have a subscriber.
    pub fn is_wanted(&self) -> bool {
        self.frames.matching_status().wait().is_ok_and(|status| status.matching())
    }

    pub fn send_frame(&self, jpeg: Vec<u8>, t: f64, stamp_ns: u64) -> Result<()> {
        let stamps = serde_json::json!(Stamps { t: Some(t), stamp_ns: Some(stamp_ns) }).to_string();
        self.frames.put(jpeg).encoding(Encoding::IMAGE_JPEG).attachment(stamps).wait().map_err(zenoh_error)
    }

    /// Sends mono samples at 16 kHz. An empty slice ends the utterance.
    pub fn send_audio(&self, samples: &[f32]) -> Result<()> {
        self.audio.put(to_pcm(samples)).wait().map_err(zenoh_error)
    }

    /// Sends samples that were recorded while the glasses played an answer. It has its own key, so that an older runtime does not hear itself.
    pub fn send_audio_during_playback(&self, samples: &[f32]) -> Result<()> {
        self.over_speech.put(to_pcm(samples)).wait().map_err(zenoh_error)
    }

    fn subscribe(&self, topic: &str, take: impl Fn(zenoh::sample::Sample) + Send + Sync + 'static) -> Result<()> {
        self.session
            .declare_subscriber(format!("{}/{topic}", self.key))
            .callback(take)
            .background()
            .wait()
            .map_err(zenoh_error)
    }

    /// Gives `take` each message that comes back on `topic`.
    pub fn on<T: DeserializeOwned>(&self, topic: &str, take: impl Fn(T) + Send + Sync + 'static) -> Result<()> {
        self.subscribe(topic, move |sample| {
            serde_json::from_slice(&sample.payload().to_bytes()).into_iter().for_each(&take)
        })
    }

    /// Has the runtime say its answers, and gives `take` their samples and rate.
    pub fn on_speech(&self, take: impl Fn(Vec<f32>, u32) + Send + Sync + 'static) -> Result<()> {
        self.subscribe("speech", move |sample| {
            let voice =
                sample.attachment().and_then(|json| serde_json::from_slice::<SpeechFormat>(&json.to_bytes()).ok());
            match voice.filter(|voice| (8_000..=192_000).contains(&voice.rate)).zip(from_pcm(sample.payload())) {
                Some((voice, samples)) => take(samples, voice.rate),
                None => tracing::warn!("speech came that is not 16-bit samples with their rate"),
            }
        })
    }
}
