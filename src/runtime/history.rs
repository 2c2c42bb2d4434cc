//! The motion lane's latest steps, which bring a fix from the query lane up to the present frame.

use std::collections::VecDeque;

use super::commands::DatedFix;
use crate::scene::{Step, TrackCorrection};

/// A fix is usually a frame old at most. These cover a sender that is preempted for 17 s at 60 frames a second.
const MOST_STEPS: usize = 1024;

/// It allocates nothing after it is made.
pub(super) struct History {
    /// Each with its frame's aspect, oldest first.
    steps: VecDeque<(Step, f32)>,
    frames: u64,
}

impl Default for History {
    fn default() -> Self {
        Self { steps: VecDeque::with_capacity(MOST_STEPS), frames: 0 }
    }
}

impl History {
    pub fn push(&mut self, step: Step, aspect: f32) {
        if self.steps.len() == MOST_STEPS {
            self.steps.pop_front();
        }
        self.steps.push_back((step, aspect));
        self.frames += 1;
    }

    /// Carries a fix through the frames since its date. If those are too many, the way to it is lost.
    pub fn carry(&self, dated: &DatedFix) -> TrackCorrection {
        let mut fix = dated.fix;
        let missed = self.frames.saturating_sub(dated.frames) as usize;
        match self.steps.len().checked_sub(missed) {
            Some(first) => self.steps.range(first..).for_each(|(step, aspect)| fix.bearing.carry(step, *aspect)),
            None => fix.bearing.lose(),
        }
        fix
    }
}
