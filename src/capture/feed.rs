//! Reads a stream in real time on a capture thread. Only the newest frame is held, so a slow consumer drops frames
//! and never lags.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::{Read, Stream};
use crate::message::SourceState;
use crate::{Error, Frame, Result};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);
/// Once a file that decodes slower than real time is this far behind, its playback clock is reset.
const MAX_LAG: Duration = Duration::from_millis(100);

/// How a feed is doing.
#[derive(Clone, Default)]
pub struct Health {
    /// What the source is doing.
    pub state: SourceState,
    /// Why it is reconnecting.
    pub fault: Option<String>,
    /// The number of frames that the source lost, or that a newer one replaced before they were taken.
    pub dropped: u64,
    /// How often the source has been lost.
    pub outages: u64,
}

/// The result of waiting on a feed.
#[derive(PartialEq)]
pub enum Next {
    /// The frame has been swapped for the newest.
    Frame,
    /// The source has ended, or the feed was stopped.
    End,
}

#[derive(Default)]
struct Slot {
    frame: Frame,
    fresh: bool,
    stopped: bool,
    ended: bool,
    error: Option<Error>,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    changed: Condvar,
    /// It has its own mutex, so that a low-priority reader never blocks the consumer (priority inversion).
    health: Mutex<Health>,
    is_live: AtomicBool,
}

/// The capture thread, and the frame that it last took.
pub struct Feed {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Shared {
    /// Waits until `deadline`. Returns `false`, at once, if the feed is stopped.
    fn wait_until(&self, deadline: Instant) -> bool {
        let mut slot = self.slot.lock();
        self.changed.wait_while_until(&mut slot, |slot| !slot.stopped, deadline);
        !slot.stopped
    }

    /// Swaps `frame` into the slot. `is_first` is set for the first frame, and for the first after an outage.
    fn offer(&self, frame: &mut Frame, skipped: u64, is_first: bool) {
        if is_first {
            let mut health = self.health.lock();
            health.state = SourceState::Running;
            if health.fault.take().is_some() {
                tracing::info!("the source is back");
            }
        }
        let mut slot = self.slot.lock();
        let dropped = skipped + u64::from(slot.fresh);
        frame.discontinuous |= slot.fresh && slot.frame.discontinuous;
        std::mem::swap(&mut slot.frame, frame);
        slot.fresh = true;
        self.changed.notify_all();
        drop(slot);
        if dropped > 0 {
            self.health.lock().dropped += dropped;
        }
    }

    fn reconnect(&self, stream: &mut Stream, fault: String) {
        let mut health = self.health.lock();
        if health.fault.is_none() {
            tracing::warn!("{fault}; reconnecting");
            health.outages += 1;
        }
        health.state = SourceState::Reconnecting;
        health.fault = Some(fault);
        self.is_live.store(true, Ordering::Relaxed);
        drop(health);
        while self.wait_until(Instant::now() + RECONNECT_INTERVAL) && stream.reopen().is_err() {}
    }

    fn capture(&self, mut stream: Stream, repeat: bool) -> Result<()> {
        let mut frame = Frame::default();
        let mut origin = None;
        let mut is_running = false;
        while !self.slot.lock().stopped {
            let read = tracing::trace_span!("read").in_scope(|| stream.read(&mut frame));
            is_running &= matches!(read, Ok(Read::Waiting | Read::Frame));
            match read {
                Ok(Read::Waiting) => {}
                Ok(Read::Frame) => {
                    self.is_live.store(stream.is_live(), Ordering::Relaxed);
                    if stream.needs_pacing() {
                        let now = Instant::now();
                        let t = Duration::try_from_secs_f64(frame.t).unwrap_or_default();
                        let due = *origin.get_or_insert(now) + t;
                        if now > due + MAX_LAG {
                            origin = now.checked_sub(t);
                        }
                        self.wait_until(due);
                        frame.captured = Instant::now();
                        frame.stamp_ns = crate::frame::unix_ns();
                    }
                    self.offer(&mut frame, std::mem::take(&mut stream.skipped), !is_running);
                    is_running = true;
                }
                Ok(Read::End) if stream.is_live() => self.reconnect(&mut stream, "the stream ended".into()),
                Ok(Read::End) if repeat => stream.reopen()?,
                Ok(Read::End) => break,
                Err(error) if stream.may_come_back() => self.reconnect(&mut stream, error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Feed {
    /// Starts the capture thread. A file plays at its own speed, and loops with `repeat`. A live source is reopened
    /// when it is lost. Any other failure is an error, unless the source is awaited: then the feed ends with a fault.
    pub fn start(stream: Stream, repeat: bool) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        shared.is_live.store(stream.is_live(), Ordering::Relaxed);
        let is_awaited = stream.is_awaited();
        let thread_shared = shared.clone();
        let thread = std::thread::Builder::new().name("capture".into()).spawn(move || {
            let panicked = |_| Err(Error::Backend("the capture thread panicked".into()));
            let mut error =
                catch_unwind(AssertUnwindSafe(|| thread_shared.capture(stream, repeat))).unwrap_or_else(panicked).err();
            let mut health = thread_shared.health.lock();
            health.state = SourceState::Ended;
            health.fault = error.as_ref().map(Error::to_string);
            drop(health);
            if let Some(error) = error.take_if(|error| is_awaited && matches!(error, Error::Source(_))) {
                tracing::warn!("{error}");
            }
            let mut slot = thread_shared.slot.lock();
            slot.ended = true;
            slot.error = error;
            thread_shared.changed.notify_all();
        });
        Ok(Self { shared, thread: Some(thread.map_err(Error::at("a new thread"))?) })
    }

    /// Waits for a frame newer than the last one taken. A source's failure comes after its last frame.
    pub fn next(&self, frame: &mut Frame) -> Result<Next> {
        let mut slot = self.shared.slot.lock();
        self.shared.changed.wait_while(&mut slot, |slot| !slot.fresh && !slot.stopped && !slot.ended);
        if std::mem::take(&mut slot.fresh) && !slot.stopped {
            std::mem::swap(&mut slot.frame, frame);
            return Ok(Next::Frame);
        }
        slot.error.take().map_or(Ok(Next::End), Err)
    }

    /// Whether the source is a camera or a stream rather than a file. It takes no lock.
    pub fn is_live(&self) -> bool {
        self.shared.is_live.load(Ordering::Relaxed)
    }

    /// Whether a frame waits to be taken.
    pub fn has_frame(&self) -> bool {
        self.shared.slot.lock().fresh
    }

    /// A snapshot of the feed's state and counters.
    pub fn health(&self) -> Health {
        self.shared.health.lock().clone()
    }

    /// Ends capture, and wakes any waiting thread.
    pub fn stop(&self) {
        self.shared.slot.lock().stopped = true;
        self.shared.changed.notify_all();
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.stop();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
