//! Frames that a peer publishes over zenoh or ROS 2. Only the newest is decoded.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{FrameReader, Read};
use crate::{Error, Frame, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Unusable frames are skipped. It is an error once there has been no usable one for this long.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(1);
/// A sender's clock that is within this of ours is taken to be synchronised with it.
const MAX_CLOCK_SKEW_NS: u64 = 1_000_000_000;

/// Fills a frame, or says why it cannot. A `t` that is NaN becomes the time of arrival.
type Decode = Box<dyn FnOnce(&mut Frame) -> Result<(), String> + Send>;

/// A frame that has arrived, and is not decoded yet.
struct Pending {
    arrived: Instant,
    arrived_ns: u64,
    decode: Decode,
}

#[derive(Default)]
struct Slot {
    attached: bool,
    newest: Option<Pending>,
    skipped: u64,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    changed: Condvar,
}

/// The key on which frames come. [`Bus::receive`](crate::Bus::receive) subscribes to it.
#[derive(Clone)]
pub struct FrameSubscription {
    key: String,
    /// The assertion keeps `Source` unwind-safe. It holds because a panic never leaves the slot half updated.
    shared: Arc<AssertUnwindSafe<Shared>>,
}

impl PartialEq for FrameSubscription {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl std::fmt::Debug for FrameSubscription {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.key.fmt(f)
    }
}

impl FrameSubscription {
    pub(super) fn new(key: &str) -> Self {
        Self { key: key.into(), shared: Arc::new(AssertUnwindSafe(Default::default())) }
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// Notes that something will [`offer`](Self::offer) frames.
    pub(crate) fn attach(&self) {
        self.shared.slot.lock().attached = true;
    }

    /// Replaces the pending frame. `decode` runs on the capture thread, and only if no newer frame comes first.
    pub(crate) fn offer(&self, decode: impl FnOnce(&mut Frame) -> Result<(), String> + Send + 'static) {
        let mut slot = self.shared.slot.lock();
        let pending =
            Pending { arrived: Instant::now(), arrived_ns: crate::frame::unix_ns(), decode: Box::new(decode) };
        if slot.newest.replace(pending).is_some() {
            slot.skipped += 1;
        }
        self.shared.changed.notify_all();
    }

    /// Counts a frame that came too late to be offered.
    pub(crate) fn skip(&self) {
        self.shared.slot.lock().skipped += 1;
    }

    pub(super) fn open(&self) -> Result<Receiver> {
        let mut slot = self.shared.slot.lock();
        if !slot.attached {
            return Err(Error::Source(
                "comes over zenoh, so only `egosense run` reads it, or a program that calls `Bus::receive`".into(),
            ));
        }
        slot.skipped = 0;
        Ok(Receiver { subscription: self.clone(), opened: Instant::now(), failing_since: None })
    }
}

pub(super) struct Receiver {
    subscription: FrameSubscription,
    opened: Instant,
    failing_since: Option<Instant>,
}

impl FrameReader for Receiver {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let shared = &self.subscription.shared;
        let mut slot = shared.slot.lock();
        shared.changed.wait_while_for(&mut slot, |slot| slot.newest.is_none(), POLL_INTERVAL);
        let Some(Pending { arrived, arrived_ns, decode }) = slot.newest.take() else { return Ok(Read::Waiting) };
        drop(slot);
        if let Err(why) = decode(frame) {
            self.subscription.skip();
            if self.failing_since.get_or_insert(arrived).elapsed() > FAILURE_TIMEOUT {
                return Err(Error::Source(format!("sends frames that cannot be used: {why}")));
            }
            return Ok(Read::Waiting);
        }
        if !frame.t.is_finite() {
            frame.t = arrived.saturating_duration_since(self.opened).as_secs_f64();
        }
        // Memory is searched and erased by our own clock, so a sender's stamp is used only if it agrees with ours.
        frame.stamp_ns = frame
            .sender_ns
            .filter(|sender_ns| sender_ns.abs_diff(arrived_ns) < MAX_CLOCK_SKEW_NS)
            .unwrap_or(arrived_ns);
        frame.captured = arrived;
        self.failing_since = None;
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn skipped(&mut self) -> u64 {
        std::mem::take(&mut self.subscription.shared.slot.lock().skipped)
    }
}
