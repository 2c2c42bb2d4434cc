//! Frames that are sent to us. Only the newest is decoded.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Read, Reader};
use crate::{Error, Frame, Result};

const POLL: Duration = Duration::from_millis(50);
/// Frames that cannot be used are passed over until there has been no other for this long.
const TOLERANCE: Duration = Duration::from_secs(1);
/// A sender's clock that is within this of ours is taken to be in step with it.
const IN_STEP_NS: u64 = 1_000_000_000;

/// Fills a frame, or says why it cannot. A `t` that is NaN becomes the time of arrival.
type Decode = Box<dyn FnOnce(&mut Frame) -> Result<(), String> + Send>;

#[derive(Default)]
struct Slot {
    attached: bool,
    newest: Option<(Instant, u64, Decode)>,
    skipped: u64,
}

/// The key on which frames come. [`Bus::receive`](crate::Bus::receive) subscribes to it.
#[derive(Clone)]
pub struct FrameSubscription {
    key: String,
    /// [`Source`](super::Source) is unwind-safe, and this lock is never left half-way.
    shared: Arc<AssertUnwindSafe<(Mutex<Slot>, Condvar)>>,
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

    fn parts(&self) -> &(Mutex<Slot>, Condvar) {
        &self.shared
    }

    /// Notes that something will [`offer`](Self::offer) frames.
    pub(crate) fn attach(&self) {
        self.parts().0.lock().attached = true;
    }

    pub(crate) fn offer(&self, decode: impl FnOnce(&mut Frame) -> Result<(), String> + Send + 'static) {
        let mut slot = self.parts().0.lock();
        slot.skipped +=
            u64::from(slot.newest.replace((Instant::now(), crate::frame::unix_ns(), Box::new(decode))).is_some());
        self.parts().1.notify_all();
    }

    /// Counts a frame that came too late to be offered.
    pub(crate) fn skip(&self) {
        self.parts().0.lock().skipped += 1;
    }

    pub(super) fn open(&self) -> Result<Receiver> {
        let mut slot = self.parts().0.lock();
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

impl Reader for Receiver {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let (slot, changed) = self.subscription.parts();
        let mut slot = slot.lock();
        changed.wait_while_for(&mut slot, |slot| slot.newest.is_none(), POLL);
        let Some((arrived, arrived_ns, decode)) = slot.newest.take() else { return Ok(Read::Waiting) };
        drop(slot);
        if let Err(why) = decode(frame) {
            self.subscription.skip();
            return match self.failing_since.get_or_insert(arrived).elapsed() > TOLERANCE {
                true => Err(Error::Source(format!("sends frames that cannot be used: {why}"))),
                false => Ok(Read::Waiting),
            };
        }
        if !frame.t.is_finite() {
            frame.t = arrived.saturating_duration_since(self.opened).as_secs_f64();
        }
        // Memory is searched and erased by our own clock, so a sender's that is wrong must not get into it.
        frame.stamp_ns =
            frame.sender_ns.filter(|theirs| theirs.abs_diff(arrived_ns) < IN_STEP_NS).unwrap_or(arrived_ns);
        frame.captured = arrived;
        self.failing_since = None;
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn skipped(&mut self) -> u64 {
        std::mem::take(&mut self.subscription.parts().0.lock().skipped)
    }
}
