//! The query lane's side of standing queries. After each keyframe it corrects the watches and tracks, and fires alerts.

use super::pool::ModelPool;
use super::shared::Shared;
use super::stamped_correction::StampedCorrection;
use super::state::State;
use super::tracks::TrackDetection;
use crate::message::{Alert, Object};
use crate::query::{Answered, KeyframeMatches, ObjectRef, WatchTargets};
use crate::scene::{Memory, TrackCorrection};
use crate::{Query, Result};

enum WatchTarget {
    /// An object in memory.
    Found(ObjectRef),
    /// The description of an object that has not been seen yet.
    Awaited(WatchTargets),
}

struct WatchEntry {
    number: u64,
    target: WatchTarget,
    /// The conversation that began the watch, in which "Stop" ends it.
    conversation: Option<String>,
}

pub(super) struct StandingQueries<'a> {
    shared: &'a Shared,
    pool: &'a ModelPool,
    watches: Vec<WatchEntry>,
    /// The objects that `--detect` names.
    detect: Option<WatchTargets>,
}

/// The correction for a watched object, or `None` if memory no longer has the object or cannot be read.
fn watch_correction(object_ref: &mut ObjectRef, memory: &Memory) -> Option<TrackCorrection> {
    object_ref.track_correction(memory).inspect_err(|error| tracing::warn!("{error}")).ok()?
}

/// Applies the camera motion that has been reported but is not in memory yet. The motion lane applies any later motion.
fn propagate(mut correction: TrackCorrection, state: &State, memory: &Memory) -> StampedCorrection {
    let aspect = memory.keyframes().last().map_or(1.0, |newest| newest.aspect);
    for step in state.movements.path.between(f64::MIN, f64::MAX).iter() {
        correction.predicted.carry(step, aspect);
    }
    StampedCorrection { correction, frame_count: state.reported_frames }
}

impl<'a> StandingQueries<'a> {
    pub fn new(shared: &'a Shared, pool: &'a ModelPool) -> Self {
        let detect = (!shared.detect.is_empty()).then(|| WatchTargets::named(&shared.detect));
        Self { shared, pool, watches: Vec::new(), detect }
    }

    /// Looks up each watched object in memory, and sends its tracker a correction. If the object is no longer in
    /// memory, its watch is cancelled.
    pub fn correct_watches(&mut self, memory: &Memory) {
        self.watches.retain_mut(|WatchEntry { number, target, .. }| match target {
            WatchTarget::Awaited(_) => self.shared.state.lock().commands.is_watch_running(*number),
            WatchTarget::Found(object_ref) => {
                let correction = watch_correction(object_ref, memory);
                let mut state = self.shared.lock_latest();
                let Some(correction) = correction else {
                    state.commands.cancel_watch(*number);
                    return false;
                };
                let stamped = propagate(correction, &state, memory);
                state.commands.correct_watch(*number, stamped)
            }
        });
    }

    /// Begins the watch that a query asks for, and returns its number.
    ///
    /// Returns `None` if there is nothing to track or to wait for, or if the source has ended.
    pub fn begin_watch(&mut self, query: &Query, answered: &Answered, memory: &Memory) -> Option<u64> {
        let found = answered.object_refs.first().zip(answered.answer.objects.first());
        let (target, track_id) = match found {
            Some((object_ref, object)) => (WatchTarget::Found(object_ref.clone()), object.track_id),
            None if query.wait => (WatchTarget::Awaited(answered.wanted.clone()?), 0),
            None => return None,
        };
        // With a correction from the start, the watch's first message already has a box.
        let correction = found.and_then(|(object_ref, _)| watch_correction(&mut object_ref.clone(), memory));
        let mut state = self.shared.lock_latest();
        if state.source_ended {
            return None;
        }
        let number = self.shared.alerts.next_number();
        let stamped = correction.map(|correction| propagate(correction, &state, memory));
        state.commands.begin_watch(number, track_id, stamped);
        self.watches.push(WatchEntry { number, target, conversation: query.conversation.clone() });
        Some(number)
    }

    /// Cancels the watches that were begun in `conversation`.
    pub fn end_watches(&mut self, conversation: &str) {
        for watch in self.watches.extract_if(.., |watch| watch.conversation.as_deref() == Some(conversation)) {
            self.shared.state.lock().commands.cancel_watch(watch.number);
        }
    }

    fn search_keyframe(&self, memory: &mut Memory, wanted: &WatchTargets, keyframe: usize) -> Result<KeyframeMatches> {
        self.pool.with_engine(|engine| {
            let (answerer, mut scene) = engine.split(memory);
            answerer.search_keyframe(&mut scene, wanted, keyframe)
        })
    }

    /// Checks a keyframe that the detector has run on against each alert that has not checked it yet.
    pub fn check_alerts(&self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        let stored = &memory.keyframes()[keyframe];
        let number = stored.number;
        let t = stored.t;
        let stamp_ns = stored.stamp_ns;
        for (entry, wanted) in self.shared.alerts.due(number) {
            let KeyframeMatches { objects, text, .. } = self.search_keyframe(memory, &wanted, keyframe)?;
            let fires = self.shared.alerts.note(entry.alert, number, t, objects.len());
            if fires {
                self.shared.sink.alert(&Alert { alert: entry.alert, query: entry.query, text, t, stamp_ns, objects });
            }
        }
        Ok(())
    }

    /// Sends the motion lane the objects in `keyframe` that `--detect` names.
    pub fn correct_tracks(&self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        let Some(wanted) = &self.detect else { return Ok(()) };
        let KeyframeMatches { objects, object_refs, .. } = self.search_keyframe(memory, wanted, keyframe)?;
        let corrections = object_refs
            .into_iter()
            .map(|mut object_ref| object_ref.track_correction(memory))
            .collect::<Result<Vec<_>>>()?;
        let mut state = self.shared.lock_latest();
        let mut detections = Vec::new();
        for (Object { track_id, label, score, .. }, correction) in objects.into_iter().zip(corrections) {
            if let Some(correction) = correction {
                let correction = propagate(correction, &state, memory);
                detections.push(TrackDetection { track_id, label, score, correction });
            }
        }
        state.commands.correct_tracks(detections);
        Ok(())
    }

    /// Searches `keyframe` for the object of each watch that is still waiting for one.
    pub fn find_awaited_objects(&mut self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        for index in 0..self.watches.len() {
            let WatchTarget::Awaited(wanted) = &self.watches[index].target else { continue };
            let KeyframeMatches { objects, object_refs, .. } = self.search_keyframe(memory, wanted, keyframe)?;
            if let Some((object, object_ref)) = objects.into_iter().zip(object_refs).next() {
                let watch = &mut self.watches[index];
                self.shared.state.lock().commands.set_watch_track_id(watch.number, object.track_id);
                watch.target = WatchTarget::Found(object_ref);
            }
        }
        Ok(())
    }
}
