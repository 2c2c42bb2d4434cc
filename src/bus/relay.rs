//! The runtime's side of `zenoh:KEY`: a microphone comes in, and boxes and speech go back.

use std::sync::Arc;

use zenoh::Wait;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use super::attachments::SpeechFormat;
use super::publish::{self, put};
use super::server::Bus;
use crate::capture::FrameSubscription;
use crate::client::error::zenoh_error;
use crate::message::Watch;
use crate::{Answer, Handle, Motion, Result, Sink};

struct Inner {
    session: zenoh::Session,
    key: String,
    motion: Publisher<'static>,
    watch: Publisher<'static>,
    answer: Publisher<'static>,
    speech: Publisher<'static>,
}

/// Publishes under the key that the frames come on, so their sender need not know which runtime has them.
#[derive(Clone)]
pub struct Relay(Arc<Inner>);

impl Relay {
    pub fn open(bus: &Bus, subscription: &FrameSubscription) -> Result<Self> {
        let session = bus.session().clone();
        let key = subscription.key().to_owned();
        let publisher = |topic, priority| publish::publisher(&session, format!("{key}/{topic}"), priority);
        // Speech is sent from a thread of its own, which can wait, and is too large to send without.
        let speech = session.declare_publisher(format!("{key}/speech")).congestion_control(CongestionControl::Block);
        Ok(Self(Arc::new(Inner {
            motion: publisher("motion", Priority::RealTime)?,
            watch: publisher("watch", Priority::InteractiveHigh)?,
            answer: publisher("answer", Priority::Data)?,
            speech: speech.wait().map_err(zenoh_error)?,
            session,
            key,
        })))
    }

    /// Feeds the sender's microphone to `runtime`.
    pub fn serve(&self, runtime: &Handle) -> Result<()> {
        super::requests::listen(&self.0.session, format!("{}/audio", self.0.key), runtime)
    }

    pub fn wants_speech(&self) -> bool {
        self.0.speech.matching_status().wait().is_ok_and(|status| status.matching())
    }

    pub fn say(&self, samples: &[f32], rate: u32) -> Result<()> {
        self.0
            .speech
            .put(publish::to_pcm(samples))
            .attachment(serde_json::json!(SpeechFormat { rate }).to_string())
            .wait()
            .map_err(zenoh_error)
    }
}

impl Sink for Relay {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        put(&self.0.motion, motion);
    }

    fn watch(&self, watch: &Watch) {
        put(&self.0.watch, watch);
    }

    fn answer(&self, answer: &Answer) {
        put(&self.0.answer, answer);
    }
}
