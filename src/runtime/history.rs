//! The camera's recent motion, with which the motion lane brings a late correction up to the current frame.

use std::collections::VecDeque;

use super::stamped_correction::StampedCorrection;
use crate::scene::{PathStep, TrackCorrection};

/// A correction is usually at most one frame old. This covers a sender that is preempted for 17 s at 60 frames a second.
const MAX_STEPS: usize = 1024;

/// A ring buffer of the camera's motion in each frame. It allocates only when it is created.
pub(super) struct MotionHistory {
    /// Each step with its frame's aspect ratio, oldest first.
    steps: VecDeque<(PathStep, f32)>,
    frame_count: u64,
}

impl Default for MotionHistory {
    fn default() -> Self {
        Self { steps: VecDeque::with_capacity(MAX_STEPS), frame_count: 0 }
    }
}

impl MotionHistory {
    pub fn push(&mut self, step: PathStep, aspect: f32) {
        if self.steps.len() == MAX_STEPS {
            self.steps.pop_front();
        }
        self.steps.push_back((step, aspect));
        self.frame_count += 1;
    }

    /// Applies the camera's motion since a correction's stamp. If the history is too short, its bearing is marked as lost.
    pub fn propagate(&self, stamped: &StampedCorrection) -> TrackCorrection {
        let mut correction = stamped.correction;
        let age_in_frames = self.frame_count.saturating_sub(stamped.frame_count) as usize;
        match self.steps.len().checked_sub(age_in_frames) {
            Some(first) => {
                for (step, aspect) in self.steps.range(first..) {
                    correction.predicted.carry(step, *aspect);
                }
            }
            None => correction.predicted.lose(),
        }
        correction
    }
}
