//! The motion lane's side of watches. A watch publishes one object's box in every frame.
//!
//! The query lane finds the object in keyframes, and a [`BoxTracker`] follows it between them.

use super::history::MotionHistory;
use super::stamped_correction::StampedCorrection;
use crate::Frame;
use crate::message::Watch;
use crate::scene::{BoxTracker, DownsampledFrame, IntegralImage, PathStep};

pub const MAX_WATCHES: usize = 8;
/// There is one spare slot, so that the oldest watch can publish its last message while a new one begins.
const SLOT_COUNT: usize = MAX_WATCHES + 1;

/// The commands for one watch since the last frame, merged.
#[derive(Default)]
pub struct WatchUpdate {
    pub begins: bool,
    pub track_id: Option<u64>,
    pub correction: Option<StampedCorrection>,
    pub ends: bool,
}

#[derive(Clone, Copy)]
struct ActiveWatch {
    number: u64,
    track_id: u64,
    /// `None` while the watch waits for an object that has not been seen.
    tracker: Option<BoxTracker>,
    ended: bool,
}

impl ActiveWatch {
    fn message(&self, t: f64, stamp_ns: u64) -> Watch {
        let tracker = self.tracker.as_ref();
        Watch {
            watch: self.number,
            track_id: self.track_id,
            t,
            stamp_ns,
            rect: tracker.and_then(BoxTracker::in_view),
            turn: tracker.and_then(BoxTracker::turn),
            confidence: tracker.map_or(0.0, |tracker| tracker.confidence),
            gone: tracker.is_some_and(BoxTracker::is_gone),
            ended: self.ended,
        }
    }
}

/// The running watches, in a fixed array so that the motion lane allocates nothing for them.
#[derive(Default)]
pub struct Watches {
    slots: [Option<ActiveWatch>; SLOT_COUNT],
}

/// One frame's message for each slot that is in use.
type Messages = [Option<Watch>; SLOT_COUNT];

impl Watches {
    fn find(&mut self, number: u64) -> Option<&mut ActiveWatch> {
        self.slots.iter_mut().flatten().find(|watch| watch.number == number && !watch.ended)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(Option::is_none)
    }

    /// Updates must come oldest watch first, so that those that end have made room for those that begin.
    pub fn apply(&mut self, number: u64, update: &WatchUpdate, history: &MotionHistory) {
        if update.begins {
            // Take an empty slot, or else that of the oldest watch that has ended.
            let slot = self.slots.iter_mut().min_by_key(|slot| slot.as_ref().map(|old| (!old.ended, old.number)));
            if let Some(slot) = slot {
                *slot = Some(ActiveWatch { number, track_id: 0, tracker: None, ended: false });
            }
        }
        let Some(watch) = self.find(number) else { return };
        if let Some(track_id) = update.track_id {
            watch.track_id = track_id;
        }
        watch.ended = update.ends;
        if let Some(stamped) = &update.correction {
            let correction = history.propagate(stamped);
            watch.tracker.get_or_insert(BoxTracker::new(correction)).correct(correction);
        }
    }

    /// Tracks every watch into `frame`. A watch that has ended gives its last message, and frees its slot.
    pub fn step(
        &mut self,
        step: &PathStep,
        aspect: f32,
        frame: &DownsampledFrame,
        integral: &mut IntegralImage,
    ) -> Messages {
        self.slots.each_mut().map(|slot| {
            let watch = slot.as_mut()?;
            if let Some(tracker) = &mut watch.tracker {
                tracker.step(step, aspect, frame, integral);
            }
            let message = watch.message(step.t, step.stamp_ns);
            if watch.ended {
                *slot = None;
            }
            Some(message)
        })
    }

    /// Ends every watch at the source's last frame, and returns their last messages.
    pub fn end(&mut self, last_frame: &Frame) -> Messages {
        self.slots.each_mut().map(|slot| {
            let mut watch = slot.take()?;
            watch.ended = true;
            Some(watch.message(last_frame.t, last_frame.stamp_ns))
        })
    }
}
