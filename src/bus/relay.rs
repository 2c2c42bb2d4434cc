//! The runtime's side of `zenoh:KEY`: frames and a microphone come in, and boxes and speech go back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use zenoh::Wait;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use super::{Bus, failed, put};
use crate::capture::{FrameSubscription, photos};
use crate::message::Watch;
use crate::{Answer, Error, Handle, Motion, Result, Sink};

/// A frame that took this much longer on its way than the quickest one is stale.
const STALE_NS: i128 = 300_000_000;
/// If every frame has been stale for this long, it is the sender's clock or the link that has changed.
const SETTLED: Duration = Duration::from_secs(2);
/// The quickest time is let rise by this with each frame, which is more than two clocks drift apart.
const DRIFT_NS: i128 = 20_000;

/// A frame's attachment, in JSON. A frame may come without one.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stamps {
    /// Seconds, on a clock that is never set.
    pub t: Option<f64>,
    pub stamp_ns: Option<u64>,
}

/// Speech's attachment, in JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Voice {
    pub rate: u32,
}

/// Tells stale frames by how their delay differs from others', so the two clocks need not agree.
#[derive(Default)]
struct Freshness {
    quickest: Option<i128>,
    stale_since: Option<Instant>,
}

impl Freshness {
    fn admits(&mut self, delay_ns: i128, now: Instant) -> bool {
        let quickest = self.quickest.map_or(delay_ns, |quickest| delay_ns.min(quickest + DRIFT_NS));
        let is_stale = delay_ns - quickest > STALE_NS;
        if is_stale && now - *self.stale_since.get_or_insert(now) < SETTLED {
            return false;
        }
        *self = Self { quickest: Some(if is_stale { delay_ns } else { quickest }), stale_since: None };
        true
    }
}

pub(super) fn check_key(key: &str) -> Result<()> {
    match zenoh::key_expr::keyexpr::new(key) {
        Ok(parsed) if !parsed.contains('*') => Ok(()),
        _ => Err(Error::Source(format!("{key:?} is not a zenoh key without wildcards, such as glasses/anna"))),
    }
}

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

pub(super) fn receive(session: &zenoh::Session, subscription: &FrameSubscription) -> Result<()> {
    check_key(subscription.key())?;
    let theirs = subscription.clone();
    let mut freshness = Freshness::default();
    let frames = session.declare_subscriber(subscription.key().to_owned()).callback_mut(move |sample| {
        let stamps = sample.attachment().and_then(|json| serde_json::from_slice(&json.to_bytes()).ok());
        let Stamps { t, stamp_ns } = stamps.unwrap_or_default();
        let delay = stamp_ns.map(|sent| i128::from(crate::frame::unix_ns()) - i128::from(sent));
        if delay.is_some_and(|delay| !freshness.admits(delay, Instant::now())) {
            return theirs.skip();
        }
        let t = t.filter(|t| t.abs() < 1e10).or(stamp_ns.map(|stamp| stamp as f64 / 1e9)).unwrap_or(f64::NAN);
        theirs.offer(move |frame| {
            photos::decode(&sample.payload().to_bytes(), t, frame).map(|()| frame.sender_ns = stamp_ns)
        });
    });
    frames.background().wait().map_err(failed).map(|()| subscription.attach())
}

impl Relay {
    pub fn open(bus: &Bus, subscription: &FrameSubscription) -> Result<Self> {
        let session = bus.session().clone();
        let key = subscription.key().to_owned();
        let publisher = |topic, priority| super::publisher(&session, format!("{key}/{topic}"), priority);
        // Speech is sent from a thread of its own, which can wait, and is too large to send without.
        let speech = session.declare_publisher(format!("{key}/speech")).congestion_control(CongestionControl::Block);
        Ok(Self(Arc::new(Inner {
            motion: publisher("motion", Priority::RealTime)?,
            watch: publisher("watch", Priority::InteractiveHigh)?,
            answer: publisher("answer", Priority::Data)?,
            speech: speech.wait().map_err(failed)?,
            session,
            key,
        })))
    }

    /// Takes the sender's microphone.
    pub fn serve(&self, runtime: &Handle) -> Result<()> {
        super::requests::listen(&self.0.session, format!("{}/audio", self.0.key), runtime)
    }

    pub fn wants_speech(&self) -> bool {
        self.0.speech.matching_status().wait().is_ok_and(|status| status.matching())
    }

    pub fn say(&self, samples: &[f32], rate: u32) -> Result<()> {
        self.0
            .speech
            .put(super::to_pcm(samples))
            .attachment(serde_json::json!(Voice { rate }).to_string())
            .wait()
            .map_err(failed)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_frames_are_dropped_whatever_the_senders_clock_and_a_lasting_change_is_accepted() {
        for offset in [0, -3_600_000, 1_700_000_000_000] {
            let mut freshness = Freshness::default();
            let start = Instant::now();
            let mut admits = |at_ms, delay_ms: i128| {
                freshness.admits((offset + delay_ms) * 1_000_000, start + Duration::from_millis(at_ms))
            };
            let found = [admits(0, 40), admits(30, 5), admits(60, 200), admits(900, 800), admits(930, 10)];
            assert_eq!(found, [true, true, true, false, true]);
            assert_eq!(
                [admits(1000, 9000), admits(2500, 9000), admits(3100, 9000), admits(3130, 9010)],
                [false, false, true, true]
            );
        }
    }
}
