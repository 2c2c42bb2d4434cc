//! The movements that have been measured.

use std::collections::VecDeque;

use crate::message::{Direction, Subject};
use crate::motion::{SUBJECTS, Segmenter};
use crate::{Event, Motion};

/// At about 120 bytes each. The oldest go first.
const MOST_EVENTS: usize = 4096;

/// Recording allocates nothing, so the motion lane can do it.
#[derive(Clone)]
pub struct Movements {
    ended: VecDeque<Event>,
    ongoing: Vec<Event>,
    /// The time of the newest frame.
    pub t: f64,
    /// How long motion could be measured for in all, and when it last could be.
    pub measured_s: f64,
    pub measured_at: f64,
    /// Whether frames are still coming, so that there is a present to ask about.
    pub live: bool,
}

impl Default for Movements {
    fn default() -> Self {
        let (ended, ongoing) = (VecDeque::with_capacity(MOST_EVENTS), Vec::with_capacity(SUBJECTS));
        Self { ended, ongoing, t: 0.0, measured_s: 0.0, measured_at: f64::MIN, live: false }
    }
}

impl Movements {
    /// Takes a frame's motion, and what `events` made of it.
    pub fn record(&mut self, motion: &Motion, events: &Segmenter) {
        if motion.object.direction != Direction::Unknown {
            (self.measured_s, self.measured_at) = (self.measured_s + motion.t - self.t, motion.t);
        }
        self.t = motion.t;
        for event in events.ended() {
            if self.ended.len() == MOST_EVENTS {
                self.ended.pop_front();
            }
            self.ended.push_back(*event);
        }
        self.ongoing.clear();
        self.ongoing.extend(events.ongoing());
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
