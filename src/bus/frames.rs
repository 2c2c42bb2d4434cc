//! Receives the frames of `zenoh:KEY`, and drops those that come late.

use std::time::{Duration, Instant};

use zenoh::Wait;

use super::attachments::{Stamps, check_key};
use crate::Result;
use crate::capture::{FrameSubscription, photos};
use crate::client::error::zenoh_error;

/// A frame whose transit time exceeds the shortest seen by this much is stale.
const STALE_NS: i128 = 300_000_000;
/// If every frame has been stale for this long, it is the sender's clock or the link that has changed.
const SETTLED: Duration = Duration::from_secs(2);
/// The shortest transit time may rise by this much a frame, which is more than two clocks drift apart.
const DRIFT_NS: i128 = 20_000;

/// Rejects stale frames by comparing their transit times, so the two clocks need not be synchronised.
#[derive(Default)]
struct LateFrameFilter {
    min_delay_ns: Option<i128>,
    stale_since: Option<Instant>,
}

impl LateFrameFilter {
    fn admits(&mut self, delay_ns: i128, now: Instant) -> bool {
        let min_delay_ns = self.min_delay_ns.map_or(delay_ns, |min_delay_ns| delay_ns.min(min_delay_ns + DRIFT_NS));
        let is_stale = delay_ns - min_delay_ns > STALE_NS;
        if is_stale && now - *self.stale_since.get_or_insert(now) < SETTLED {
            return false;
        }
        *self = Self { min_delay_ns: Some(if is_stale { delay_ns } else { min_delay_ns }), stale_since: None };
        true
    }
}

pub(super) fn receive(session: &zenoh::Session, subscription: &FrameSubscription) -> Result<()> {
    check_key(subscription.key())?;
    let theirs = subscription.clone();
    let mut freshness = LateFrameFilter::default();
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
    frames.background().wait().map_err(zenoh_error).map(|()| subscription.attach())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_frames_are_dropped_whatever_the_senders_clock_and_a_lasting_change_is_accepted() {
        for offset in [0, -3_600_000, 1_700_000_000_000] {
            let mut freshness = LateFrameFilter::default();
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
