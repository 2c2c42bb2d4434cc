//! The motion lane's side of `--detect`: multi-object tracking by detection.
//!
//! The query lane detects the named objects in keyframes, and a [`BoxTracker`] follows each one between them.

use super::history::MotionHistory;
use super::stamped_correction::StampedCorrection;
use crate::message::{Track, Tracks};
use crate::scene::{BoxTracker, DownsampledFrame, IntegralImage, PathStep};

/// This limit lets the motion lane keep its deadline. Detections with higher scores get a track first.
const MAX_TRACKS: usize = 16;
/// A track survives this many keyframes in a row without a detection, and ends at the next.
pub const MAX_MISSED_KEYFRAMES: u8 = 2;
/// A new track is a duplicate of an older one with the same label if their boxes have at least this IoU.
const DUPLICATE_IOU: f32 = 0.4;

/// One object that was detected in a keyframe.
pub struct TrackDetection {
    pub track_id: u64,
    pub label: String,
    pub score: f32,
    pub correction: StampedCorrection,
}

struct ActiveTrack {
    track_id: u64,
    label: String,
    score: f32,
    tracker: BoxTracker,
    missed_keyframes: u8,
}

impl ActiveTrack {
    /// Whether this track was detected more recently than `older`, with the same label and in the same place.
    fn duplicates(&self, older: &Self) -> bool {
        let boxes = older.tracker.in_view().zip(self.tracker.in_view());
        older.label == self.label
            && older.missed_keyframes > self.missed_keyframes
            && boxes.is_some_and(|(a, b)| a.iou(b) >= DUPLICATE_IOU)
    }
}

#[derive(Default)]
pub struct MultiTracker {
    /// Oldest first.
    tracks: Vec<ActiveTrack>,
}

impl MultiTracker {
    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty()
    }

    /// Updates the tracks with all of one keyframe's detections, which must come highest score first.
    ///
    /// A new track moves its label out of `detections`, to save an allocation.
    pub fn correct(&mut self, detections: &mut [TrackDetection], history: &MotionHistory) {
        for track in &mut self.tracks {
            track.missed_keyframes += 1;
        }
        self.tracks.retain(|track| track.missed_keyframes <= MAX_MISSED_KEYFRAMES);
        for TrackDetection { track_id, label, score, correction } in detections {
            let correction = history.propagate(correction);
            let has_room = self.tracks.len() < MAX_TRACKS;
            match self.tracks.iter_mut().find(|track| track.track_id == *track_id && track.label == *label) {
                Some(track) => {
                    track.tracker.correct(correction);
                    track.score = *score;
                    track.missed_keyframes = 0;
                }
                None if has_room => self.tracks.push(ActiveTrack {
                    track_id: *track_id,
                    label: std::mem::take(label),
                    score: *score,
                    tracker: BoxTracker::new(correction),
                    missed_keyframes: 0,
                }),
                None => {}
            }
        }
    }

    /// Memory may give a new id to an object that has moved far. The box tracker has followed it there, so the older
    /// track absorbs the new one and keeps its id.
    fn merge_duplicates(&mut self) {
        for index in (1..self.tracks.len()).rev() {
            let (older, [new, ..]) = self.tracks.split_at_mut(index) else { continue };
            if let Some(old) = older.iter_mut().find(|old| new.duplicates(old)) {
                old.tracker.absorb(&new.tracker);
                old.score = new.score;
                old.missed_keyframes = new.missed_keyframes;
                self.tracks.remove(index);
            }
        }
    }

    /// Tracks every object into `frame`, and writes those that are in view to `message`.
    ///
    /// `message` keeps its allocations, and grows only when more objects are in view than before.
    pub fn step(
        &mut self,
        step: &PathStep,
        aspect: f32,
        frame: &DownsampledFrame,
        integral: &mut IntegralImage,
        message: &mut Tracks,
    ) {
        for track in &mut self.tracks {
            track.tracker.step(step, aspect, frame, integral);
        }
        self.merge_duplicates();
        message.t = step.t;
        message.stamp_ns = step.stamp_ns;
        let mut count = 0;
        for ActiveTrack { track_id, label, score, tracker, .. } in &self.tracks {
            let Some(rect) = tracker.in_view() else { continue };
            let mut reused_label =
                message.tracks.get_mut(count).map(|old| std::mem::take(&mut old.label)).unwrap_or_default();
            reused_label.clone_from(label);
            let track =
                Track { track_id: *track_id, label: reused_label, score: *score, rect, confidence: tracker.confidence };
            match message.tracks.get_mut(count) {
                Some(old) => *old = track,
                None => message.tracks.push(track),
            }
            count += 1;
        }
        message.tracks.truncate(count);
    }
}
