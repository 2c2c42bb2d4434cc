//! The things that `--detect` names. The query lane finds them in keyframes, and the motion lane follows them between.

use super::commands::DatedFix;
use super::history::History;
use crate::message::{Track, Tracks};
use crate::scene::{BoxTracker, Integral, Reduced, Step};

/// More are not followed, so that the motion lane keeps its deadline. Those that score highest are.
const MOST_TRACKS: usize = 16;
/// A track ends when this many keyframes in a row have not shown it.
pub const MOST_MISSED: u8 = 2;
/// A new detection that overlaps a track with its label this much is that track.
const SAME_BOX: f32 = 0.4;

/// One thing in a keyframe.
pub struct Found {
    pub track_id: u64,
    pub label: String,
    pub score: f32,
    pub fix: DatedFix,
}

struct Tracked {
    track_id: u64,
    label: String,
    score: f32,
    follower: BoxTracker,
    missed: u8,
}

#[derive(Default)]
pub struct Tracking(Vec<Tracked>);

impl Tracking {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes all that the newest keyframe shows, the best first. A new track takes its label out of `found`.
    pub fn correct(&mut self, found: &mut [Found], history: &History) {
        self.0.iter_mut().for_each(|tracked| tracked.missed += 1);
        self.0.retain(|tracked| tracked.missed <= MOST_MISSED);
        for Found { track_id, label, score, fix } in found {
            let fix = history.carry(fix);
            let has_room = self.0.len() < MOST_TRACKS;
            match self.0.iter_mut().find(|tracked| tracked.track_id == *track_id && tracked.label == *label) {
                Some(tracked) => {
                    tracked.follower.correct(fix);
                    tracked.score = *score;
                    tracked.missed = 0;
                }
                None if has_room => self.0.push(Tracked {
                    track_id: *track_id,
                    label: std::mem::take(label),
                    score: *score,
                    follower: BoxTracker::new(fix),
                    missed: 0,
                }),
                None => {}
            }
        }
    }

    /// Memory may take a thing that has moved far for a new one. The follower knows better, and its id holds.
    fn merge_repeats(&mut self) {
        for newer in (1..self.0.len()).rev() {
            let (older, [new, ..]) = self.0.split_at_mut(newer) else { continue };
            let is_same = |old: &&mut Tracked| {
                let boxes = old.follower.in_view().zip(new.follower.in_view());
                old.label == new.label && old.missed > new.missed && boxes.is_some_and(|(a, b)| a.iou(b) >= SAME_BOX)
            };
            if let Some(old) = older.iter_mut().find(is_same) {
                old.follower.absorb(&new.follower);
                old.score = new.score;
                old.missed = new.missed;
                self.0.remove(newer);
            }
        }
    }

    /// Follows each into a frame. `message` keeps its allocations, and grows only when more are in view than before.
    pub fn step(&mut self, step: &Step, aspect: f32, frame: &Reduced, integral: &mut Integral, message: &mut Tracks) {
        self.0.iter_mut().for_each(|tracked| tracked.follower.step(step, aspect, frame, integral));
        self.merge_repeats();
        message.t = step.t;
        message.stamp_ns = step.stamp_ns;
        let mut count = 0;
        for Tracked { track_id, label, score, follower, .. } in &self.0 {
            let Some(rect) = follower.in_view() else { continue };
            let mut own_label =
                message.tracks.get_mut(count).map(|old| std::mem::take(&mut old.label)).unwrap_or_default();
            own_label.clone_from(label);
            let track =
                Track { track_id: *track_id, label: own_label, score: *score, rect, confidence: follower.confidence };
            match message.tracks.get_mut(count) {
                Some(old) => *old = track,
                None => message.tracks.push(track),
            }
            count += 1;
        }
        message.tracks.truncate(count);
    }
}
