//! Every frame: motion out, watched and tracked boxes followed, and keyframes on to the query lane.
//!
//! Until its source has ended it never locks the shared state. Commands come in by one [`mailbox`], and reports go out
//! by another.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use super::commands::{Commands, widen};
use super::handle::{Shared, State};
use super::history::History;
use super::mailbox;
use super::report::Report;
use super::tracks::Tracking;
use super::watches::Watches;
use crate::capture::Next;
use crate::message::Tracks;
use crate::motion::{Estimator, EventSegmenter};
use crate::scene::{Integral, KeyframeCandidate, KeyframeSelector, OutageMonitor, Reduced};
use crate::{Error, Frame, Motion, Result};

/// The motion lane's ends of its channels.
pub(super) struct Ports {
    pub commands: mailbox::Receiver<Commands>,
    pub reports: mailbox::Sender<Report>,
}

struct MotionLane<'a> {
    shared: &'a Shared,
    ports: Ports,
    /// Has the relay wake the query lane.
    wake: SyncSender<()>,
    /// That of the last frame.
    t: f64,
    history: History,
    monitor: OutageMonitor,
    watches: Watches,
    tracking: Tracking,
    /// See [`Commands`].
    wants_keyframe: bool,
    fresh: Option<RangeInclusive<Instant>>,
    /// Working space, and the message of the tracks.
    reduced: Reduced,
    integral: Integral,
    tracks: Tracks,
}

impl<'a> MotionLane<'a> {
    /// Does `work` beside a relay thread, which takes the lock in the lane's stead to wake those who wait for a frame.
    fn with_relay(shared: &'a Shared, origin: f64, work: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        let ports = shared.ports.take().ok_or_else(|| Error::Backend("the motion lane was started twice".into()))?;
        let (wake, woken) = sync_channel(1);
        std::thread::scope(|scope| {
            let relay = move || woken.iter().for_each(|()| shared.update(State::collect));
            let builder = std::thread::Builder::new().name("relay".into());
            builder.spawn_scoped(scope, relay).map_err(Error::at("a new thread"))?;
            work(Self {
                shared,
                ports: *ports,
                wake,
                t: origin,
                history: History::default(),
                monitor: OutageMonitor::default(),
                watches: Watches::default(),
                tracking: Tracking::default(),
                wants_keyframe: false,
                fresh: None,
                reduced: Reduced::default(),
                integral: Integral::default(),
                tracks: Tracks::default(),
            })
        })
    }

    fn wake_query_lane(&self) {
        // If the channel is full, the relay has yet to run, and will find this report too.
        let _ = self.wake.try_send(());
    }

    fn take_commands(&mut self) {
        self.ports.commands.try_receive(|commands| {
            commands.watches.iter().for_each(|(&number, change)| self.watches.change(number, change, &self.history));
            commands.detections.iter_mut().for_each(|found| self.tracking.correct(found, &self.history));
            self.wants_keyframe |= commands.keyframe;
            for arrived in commands.fresh.iter().flat_map(|span| [*span.start(), *span.end()]) {
                widen(&mut self.fresh, arrived);
            }
            commands.is_spent = true;
        });
    }

    /// Hands a frame to the fresh queries that arrived before it was captured.
    fn offer_snapshot(&mut self, frame: &Frame, motion: &Motion) {
        if self.fresh.as_ref().is_some_and(|arrivals| *arrivals.start() <= frame.captured) {
            self.fresh.take_if(|arrivals| *arrivals.end() <= frame.captured);
            let view = KeyframeCandidate { frame: frame.retained(), movers: motion.movers, unchanged_until: f64::MIN };
            self.ports.reports.send(|report| report.snapshot = Some(view));
            self.wake_query_lane();
        }
    }

    /// Reports a frame's movements, and follows the watches and the tracks into it.
    fn follow(&mut self, frame: &Frame, motion: &Motion, events: &EventSegmenter) {
        self.take_commands();
        let aspect = frame.layout.aspect();
        let outage = self.monitor.check(frame, self.shared.feed.is_live());
        let step = self.ports.reports.send(|report| {
            report.frames += 1;
            report.outage = outage;
            // The frame before may have gone in the other buffer.
            report.movements.t = self.t;
            let step = report.movements.record(motion, aspect, events);
            report.movements.path.bound(f64::MIN);
            step
        });
        self.t = motion.t;
        self.history.push(step, aspect);
        self.offer_snapshot(frame, motion);

        if !self.watches.is_empty() || !self.tracking.is_empty() {
            self.reduced.fill(frame);
        }
        let watched = self.watches.step(&step, aspect, &self.reduced, &mut self.integral);
        watched.iter().flatten().for_each(|watch| self.shared.sink.watch(watch));
        self.tracking.step(&step, aspect, &self.reduced, &mut self.integral, &mut self.tracks);
        if !self.shared.detect.is_empty() {
            self.shared.sink.tracks(&self.tracks);
        }
        self.shared.sink.end_frame(motion);
    }

    fn hand_over(&mut self, keyframe: Option<KeyframeCandidate>, unchanged_until: f64) {
        let is_news = keyframe.is_some();
        self.ports.reports.send(|report| {
            report.unchanged_until = Some(unchanged_until);
            keyframe.into_iter().for_each(|view| report.keyframes.push(view));
        });
        if is_news {
            self.wake_query_lane();
        }
    }

    /// No frame follows `last`, so there is no deadline. Under the lock no watch can begin and miss its end.
    fn end(mut self, last: &Frame) {
        let shared = self.shared;
        shared.update(|state| {
            state.collect();
            state.source_ended = true;
            state.movements.finish();
            state.commander.cancel_watches();
            self.take_commands();
        });
        self.watches.end(last).iter().flatten().for_each(|watch| shared.sink.watch(watch));
    }
}

/// The source's first frame is at `origin`.
pub(super) fn run(shared: &Shared, mut estimator: Estimator, origin: f64) -> Result<()> {
    MotionLane::with_relay(shared, origin, |mut lane| {
        let mut frame = Frame::default();
        let mut selector = KeyframeSelector::default();
        while shared.feed.next(&mut frame)? == Next::Frame {
            frame.t += origin;
            let motion = estimator.step(&frame)?;
            tracing::debug_span!("publish").in_scope(|| shared.sink.motion(&motion));
            shared.sink.frame(&frame);
            estimator.events.ended().iter().for_each(|event| shared.sink.event(event));
            lane.follow(&frame, &motion, &estimator.events);

            let keyframe =
                tracing::debug_span!("select").in_scope(|| selector.consider(&mut estimator, &frame, &motion))?;
            lane.hand_over(keyframe, selector.unchanged_until());
            // This frame may be from before the erasure that asked, so it is the next that is taken.
            if std::mem::take(&mut lane.wants_keyframe) {
                selector.insist();
            }
            shared.frames.fetch_add(1, Ordering::Release);
        }
        estimator.events.finish();
        estimator.events.ended().iter().for_each(|event| shared.sink.event(event));
        let keyframe = selector.finish(&mut estimator, &frame)?;
        lane.hand_over(keyframe, selector.unchanged_until());
        lane.end(&frame);
        Ok(())
    })
}

#[cfg(test)]
mod tests;
