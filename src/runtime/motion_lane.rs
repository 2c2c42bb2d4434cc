//! The real-time thread. For every frame it publishes the motion, tracks the boxes of watches and tracks, and selects
//! keyframes for the query lane.
//!
//! It does not lock the shared state until its source has ended, so a slow thread cannot delay a frame. It receives
//! commands through one [`mailbox`](super::mailbox), and sends reports through another.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Instant;

use super::commands::extend_range;
use super::history::MotionHistory;
use super::shared::{MotionChannels, Shared};
use super::state::State;
use super::tracks::MultiTracker;
use super::watches::Watches;
use crate::capture::Next;
use crate::message::Tracks;
use crate::motion::{Estimator, EventSegmenter};
use crate::scene::{DownsampledFrame, IntegralImage, KeyframeCandidate, KeyframeSelector, OutageMonitor};
use crate::{Error, Frame, Motion, Result};

struct MotionLane<'a> {
    shared: &'a Shared,
    channels: MotionChannels,
    /// Signals the relay thread, which wakes the query lane.
    relay: SyncSender<()>,
    /// The `t` of the previous frame.
    previous_t: f64,
    history: MotionHistory,
    outage_monitor: OutageMonitor,
    watches: Watches,
    tracks: MultiTracker,
    /// These two hold the [`Commands`](super::commands::Commands) of the same names until a frame satisfies them.
    force_keyframe: bool,
    snapshot_requests: Option<RangeInclusive<Instant>>,
    /// These three are buffers that every frame reuses.
    downscaled: DownsampledFrame,
    integral: IntegralImage,
    tracks_message: Tracks,
}

impl<'a> MotionLane<'a> {
    /// Creates the lane, and runs `work` on it alongside a relay thread.
    ///
    /// Waking the threads that wait on the shared state needs its lock, so the relay does that on the lane's behalf.
    fn with_relay(shared: &'a Shared, origin: f64, work: impl FnOnce(Self) -> Result<()>) -> Result<()> {
        let channels =
            shared.motion_channels.take().ok_or_else(|| Error::Backend("the motion lane was started twice".into()))?;
        let (relay, signals) = sync_channel(1);
        std::thread::scope(|scope| {
            let run_relay = move || {
                for () in signals {
                    shared.update(State::receive_reports);
                }
            };
            let builder = std::thread::Builder::new().name("relay".into());
            builder.spawn_scoped(scope, run_relay).map_err(Error::at("a new thread"))?;
            work(Self {
                shared,
                channels: *channels,
                relay,
                previous_t: origin,
                history: MotionHistory::default(),
                outage_monitor: OutageMonitor::default(),
                watches: Watches::default(),
                tracks: MultiTracker::default(),
                force_keyframe: false,
                snapshot_requests: None,
                downscaled: DownsampledFrame::default(),
                integral: IntegralImage::default(),
                tracks_message: Tracks::default(),
            })
        })
    }

    fn wake_query_lane(&self) {
        // If the channel is full, the relay has yet to run, and will find this report too.
        let _ = self.relay.try_send(());
    }

    fn apply_commands(&mut self) {
        self.channels.commands.try_receive(|commands| {
            for (&number, update) in &commands.watches {
                self.watches.apply(number, update, &self.history);
            }
            for detections in &mut commands.detections {
                self.tracks.correct(detections, &self.history);
            }
            self.force_keyframe |= commands.force_keyframe;
            if let Some(arrivals) = &commands.snapshot_requests {
                extend_range(&mut self.snapshot_requests, *arrivals.start());
                extend_range(&mut self.snapshot_requests, *arrivals.end());
            }
            commands.is_applied = true;
        });
    }

    /// Reports `frame` as a snapshot, if a waiting fresh query arrived before it was captured.
    fn report_snapshot(&mut self, frame: &Frame, motion: &Motion) {
        let Some(arrivals) = &self.snapshot_requests else { return };
        if frame.captured < *arrivals.start() {
            return;
        }
        // Queries that arrived after this frame was captured still need a later one.
        if *arrivals.end() <= frame.captured {
            self.snapshot_requests = None;
        }
        let snapshot = KeyframeCandidate { frame: frame.retained(), movers: motion.movers, unchanged_until: f64::MIN };
        self.channels.reports.send(|report| report.snapshot = Some(snapshot));
        self.wake_query_lane();
    }

    /// Applies new commands, reports a frame's movements, and publishes the boxes of the watches and the tracks in it.
    fn step(&mut self, frame: &Frame, motion: &Motion, events: &EventSegmenter) {
        self.apply_commands();
        let aspect = frame.layout.aspect();
        let outage = self.outage_monitor.check(frame, self.shared.feed.is_live());
        let step = self.channels.reports.send(|report| {
            report.frames += 1;
            report.outage = outage;
            // The previous frame may have been written to the mailbox's other buffer.
            report.movements.t = self.previous_t;
            let step = report.movements.record(motion, aspect, events);
            report.movements.path.bound(f64::MIN);
            step
        });
        self.previous_t = motion.t;
        self.history.push(step, aspect);
        self.report_snapshot(frame, motion);

        if !self.watches.is_empty() || !self.tracks.is_empty() {
            self.downscaled.fill(frame);
        }
        for message in self.watches.step(&step, aspect, &self.downscaled, &mut self.integral).iter().flatten() {
            self.shared.sink.watch(message);
        }
        self.tracks.step(&step, aspect, &self.downscaled, &mut self.integral, &mut self.tracks_message);
        if !self.shared.detect.is_empty() {
            self.shared.sink.tracks(&self.tracks_message);
        }
        self.shared.sink.end_frame(motion);
    }

    /// Reports the keyframe selector's result for one frame, and wakes the query lane if there is a new keyframe.
    fn report_keyframe(&mut self, keyframe: Option<KeyframeCandidate>, unchanged_until: f64) {
        let has_keyframe = keyframe.is_some();
        self.channels.reports.send(|report| {
            report.unchanged_until = Some(unchanged_until);
            if let Some(keyframe) = keyframe {
                report.keyframes.push(keyframe);
            }
        });
        if has_keyframe {
            self.wake_query_lane();
        }
    }

    /// Marks the source as ended, and ends every watch.
    ///
    /// No frame follows, so the lane may take the lock. That keeps a watch from beginning now and never being ended.
    fn end(mut self, last_frame: &Frame) {
        let shared = self.shared;
        shared.update(|state| {
            state.receive_reports();
            state.source_ended = true;
            state.movements.finish();
            state.commands.cancel_all_watches();
            self.apply_commands();
        });
        for message in self.watches.end(last_frame).iter().flatten() {
            shared.sink.watch(message);
        }
    }
}

/// Runs until the source ends or the runtime stops. `origin` is the `t` of the source's first frame.
pub(super) fn run(shared: &Shared, mut estimator: Estimator, origin: f64) -> Result<()> {
    let publish_ended_events = |events: &EventSegmenter| {
        for event in events.ended() {
            shared.sink.event(event);
        }
    };
    MotionLane::with_relay(shared, origin, |mut lane| {
        let mut frame = Frame::default();
        let mut selector = KeyframeSelector::default();
        while shared.feed.next(&mut frame)? == Next::Frame {
            frame.t += origin;
            let motion = estimator.step(&frame)?;
            tracing::debug_span!("publish").in_scope(|| shared.sink.motion(&motion));
            shared.sink.frame(&frame);
            publish_ended_events(&estimator.events);
            lane.step(&frame, &motion, &estimator.events);

            let keyframe =
                tracing::debug_span!("select").in_scope(|| selector.consider(&mut estimator, &frame, &motion))?;
            lane.report_keyframe(keyframe, selector.unchanged_until());
            // This frame may predate the erasure that asked for a keyframe, so the next one is forced instead.
            if std::mem::take(&mut lane.force_keyframe) {
                selector.force_keyframe();
            }
            shared.frames.fetch_add(1, Ordering::Release);
        }
        estimator.events.finish();
        publish_ended_events(&estimator.events);
        let keyframe = selector.finish(&mut estimator, &frame)?;
        lane.report_keyframe(keyframe, selector.unchanged_until());
        lane.end(&frame);
        Ok(())
    })
}

#[cfg(test)]
mod tests;
