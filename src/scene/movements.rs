//! The movements that have been measured, and the camera's path.

use std::collections::VecDeque;

use super::camera_path::{CameraPath, PathStep};
use super::outage::Outage;
use crate::message::{Direction, Forget, Subject};
use crate::motion::{EventSegmenter, MAX_ONGOING_EVENTS};
use crate::{Event, Motion};

/// The most ended events that are kept, at about 120 bytes each. The oldest are dropped first.
const MAX_EVENTS: usize = 4096;

/// The history of motion. Recording allocates nothing, so the motion lane can do it.
#[derive(Clone)]
pub struct Movements {
    /// A ring buffer of the movements that have ended, oldest first.
    pub(super) ended: VecDeque<Event>,
    /// How many of the newest of those have yet to be stored.
    pub(super) unsaved: usize,
    /// The movements that are in progress.
    ongoing: Box<heapless::Vec<Event, MAX_ONGOING_EVENTS>>,
    /// The last erasure, since a movement that was under way then is reported again.
    forgotten: Option<Forget>,
    pub path: CameraPath,
    /// The time of the newest frame.
    pub t: f64,
    /// How long the source has run, how much of that motion could be measured for, and when it last could be.
    pub watched_s: f64,
    pub measured_s: f64,
    pub measured_at: f64,
    /// When something last seemed to move that could not be followed. It is not stored.
    pub doubted_at: f64,
    /// Whether frames are still coming, so that there is a present to ask about.
    pub live: bool,
    /// Why a source that has not ended shows nothing of the present, and the `t` since which it has not.
    pub outage: Option<(Outage, f64)>,
    /// Unix time, on our own clock, at which the newest frame came.
    pub arrived_ns: u64,
}

impl Default for Movements {
    fn default() -> Self {
        Self {
            ended: VecDeque::with_capacity(MAX_EVENTS),
            unsaved: 0,
            ongoing: Box::default(),
            forgotten: None,
            path: CameraPath::default(),
            t: 0.0,
            watched_s: 0.0,
            measured_s: 0.0,
            measured_at: f64::MIN,
            doubted_at: f64::MIN,
            live: false,
            outage: None,
            arrived_ns: 0,
        }
    }
}

impl Movements {
    /// Records a frame's motion and the segmenter's events, and returns the camera's step.
    pub fn record(&mut self, motion: &Motion, aspect: f32, events: &EventSegmenter) -> PathStep {
        let span = motion.t - self.t;
        self.arrived_ns = crate::frame::unix_ns();
        if motion.object.direction != Direction::Unknown {
            self.measured_s += span;
            self.measured_at = motion.t;
        }
        self.t = motion.t;
        self.watched_s += span;
        if events.is_in_doubt() {
            self.doubted_at = motion.t;
        }
        for event in events.ended() {
            self.push(*event);
        }
        self.ongoing.clear();
        for event in events.ongoing() {
            // There is room for the most that the segmenter can give.
            let _ = self.ongoing.push(event);
        }
        let step = PathStep::of(motion, span as f32, aspect);
        self.path.record(step);
        step
    }

    fn push(&mut self, event: Event) {
        if self.ended.len() == MAX_EVENTS {
            self.ended.pop_front();
        }
        self.ended.push_back(event);
        self.unsaved = (self.unsaved + 1).min(self.ended.len());
    }

    /// How many of the ended movements are stored. They are the oldest.
    pub(super) fn saved(&self) -> usize {
        self.ended.len() - self.unsaved
    }

    /// Ends the movements that are in progress, as at the end of a source.
    pub fn finish(&mut self) {
        for index in 0..self.ongoing.len() {
            self.push(self.ongoing[index]);
        }
        self.ongoing.clear();
    }

    /// Takes over what `newer` has recorded since the last time.
    pub fn take_from(&mut self, newer: &mut Self) {
        let forgotten = self.forgotten;
        let is_kept = |event: &Event| forgotten.is_none_or(|forget| !forget.touches(event));
        for event in newer.ended.drain(..).filter(is_kept) {
            self.push(event);
        }
        self.ongoing.clone_from(&newer.ongoing);
        self.ongoing.retain(is_kept);
        self.path.take_from(&mut newer.path);
        if newer.arrived_ns > 0 {
            self.t = self.t.max(newer.t);
            self.arrived_ns = newer.arrived_ns;
        }
        self.watched_s += std::mem::take(&mut newer.watched_s);
        self.measured_s += std::mem::take(&mut newer.measured_s);
        self.measured_at = self.measured_at.max(newer.measured_at);
        self.doubted_at = self.doubted_at.max(newer.doubted_at);
    }

    /// The present, on the clock of `t`. It goes on when no frames come.
    pub fn now(&self) -> f64 {
        self.t + crate::frame::unix_ns().saturating_sub(self.arrived_ns) as f64 / 1e9
    }

    /// A copy with only the movements that are in progress, and no history.
    pub fn present(&self) -> Self {
        let ended = VecDeque::new();
        let ongoing = self.ongoing.clone();
        Self { ended, unsaved: 0, ongoing, path: CameraPath::default(), ..*self }
    }

    /// Erases a span. The caller must then erase the stored events to match, or write them all again.
    pub(super) fn forget(&mut self, forget: &Forget) {
        self.unsaved = self.ended.iter().rev().take(self.unsaved).filter(|event| !forget.touches(event)).count();
        self.ended.retain(|event| !forget.touches(event));
        self.ongoing.retain(|event| !forget.touches(event));
        self.forgotten = Some(Forget { to: Some(forget.to.map_or(self.t, |to| to.min(self.t))), ..*forget });
        self.path.forget(forget);
    }

    /// The movements of one subject, whether ended or in progress.
    pub fn of(&self, subject: Subject) -> impl Iterator<Item = &Event> {
        self.ended.iter().chain(self.ongoing.iter()).filter(move |event| event.subject == subject)
    }

    /// How far the camera's motion carried the scene between two times, in picture widths.
    pub fn slide(&self, from: f64, to: f64) -> [f32; 2] {
        self.of(Subject::Camera).fold([0.0; 2], |sum, event| {
            let done = |t: f64| ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0) as f32;
            [0, 1].map(|axis| sum[axis] - event.displacement[axis] * (done(to) - done(from)))
        })
    }
}
