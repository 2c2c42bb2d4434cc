//! The movements that have been measured, and the camera's path.

use std::collections::VecDeque;

use super::Outage;
use super::path::{CameraPath, Step};
use crate::message::{Direction, Forget, Subject};
use crate::motion::{EventSegmenter, MAX_ONGOING_EVENTS};
use crate::{Event, Motion};

/// At about 120 bytes each. The oldest go first.
const MOST_EVENTS: usize = 4096;

/// Recording allocates nothing, so the motion lane can do it.
#[derive(Clone)]
pub struct Movements {
    pub(super) ended: VecDeque<Event>,
    /// How many of the newest of those have yet to be stored.
    pub(super) unsaved: usize,
    ongoing: Vec<Event>,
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
            ended: VecDeque::with_capacity(MOST_EVENTS),
            unsaved: 0,
            ongoing: Vec::with_capacity(MAX_ONGOING_EVENTS),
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
    /// Takes a frame's motion and what `events` made of it, and gives the step that the camera took.
    pub fn record(&mut self, motion: &Motion, aspect: f32, events: &EventSegmenter) -> Step {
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
        events.ended().iter().for_each(|event| self.push(*event));
        self.ongoing.clear();
        self.ongoing.extend(events.ongoing());
        let step = Step::of(motion, span as f32, aspect);
        self.path.record(step);
        step
    }

    fn push(&mut self, event: Event) {
        if self.ended.len() == MOST_EVENTS {
            self.ended.pop_front();
        }
        self.ended.push_back(event);
        self.unsaved = (self.unsaved + 1).min(self.ended.len());
    }

    /// How many of the oldest that have ended are stored.
    pub(super) fn saved(&self) -> usize {
        self.ended.len() - self.unsaved
    }

    /// Takes what is under way to have ended, as at the end of a source.
    pub fn finish(&mut self) {
        std::mem::take(&mut self.ongoing).into_iter().for_each(|event| self.push(event));
    }

    /// Takes over what `newer` has recorded since the last time.
    pub fn take_from(&mut self, newer: &mut Self) {
        let forgotten = self.forgotten;
        let is_kept = |event: &Event| forgotten.is_none_or(|forget| !forget.touches(event));
        newer.ended.drain(..).filter(is_kept).for_each(|event| self.push(event));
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

    /// What is under way now, with no past.
    pub fn present(&self) -> Self {
        let ended = VecDeque::new();
        let ongoing = self.ongoing.clone();
        Self { ended, unsaved: 0, ongoing, path: CameraPath::default(), ..*self }
    }

    /// The stored events must then be erased to match, or all be written again.
    pub(super) fn forget(&mut self, forget: &Forget) {
        self.unsaved = self.ended.iter().rev().take(self.unsaved).filter(|event| !forget.touches(event)).count();
        self.ended.retain(|event| !forget.touches(event));
        self.ongoing.retain(|event| !forget.touches(event));
        self.forgotten = Some(Forget { to: Some(forget.to.map_or(self.t, |to| to.min(self.t))), ..*forget });
        self.path.forget(forget);
    }

    /// Those of one subject, ended or not.
    pub fn of(&self, subject: Subject) -> impl Iterator<Item = &Event> {
        self.ended.iter().chain(&self.ongoing).filter(move |event| event.subject == subject)
    }

    /// How far the camera's motion carried the scene between two times, in picture widths.
    pub fn slide(&self, from: f64, to: f64) -> [f32; 2] {
        self.of(Subject::Camera).fold([0.0; 2], |sum, event| {
            let done = |t: f64| ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0) as f32;
            [0, 1].map(|axis| sum[axis] - event.displacement[axis] * (done(to) - done(from)))
        })
    }
}
