//! Remembers the objects of each conversation's last answer, so that "it" can refer to them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::found::Found;
use super::lexicon::Name;
use crate::message::{Answer, AnswerStatus, Chosen, Query};
use crate::scene::{Memory, TrackCorrection, Tube};
use crate::{Error, Result};

/// Past this many conversations, the least recently used is dropped.
const MAX_CONVERSATIONS: usize = 256;
/// The tolerances for matching a box that a client sends back, since JSON may change the last digit of a time or of a
/// corner.
const SAME_TIME_S: f64 = 1e-6;
const SAME_BOX_IOU: f32 = 0.99;

/// A reference to an object of an answer, which stays valid while keyframes are added and dropped.
#[derive(Clone)]
pub struct ObjectRef {
    pub(super) name: Arc<Name>,
    score: f32,
    /// The [`Memory::id`] of its clearest box.
    best_id: u64,
    /// The id of its latest box, for when the clearest has been forgotten.
    latest_id: u64,
}

impl ObjectRef {
    pub(super) fn from_found(found: &Found, memory: &Memory) -> Self {
        let id = memory.id(found.box_ref);
        Self { name: found.name.clone(), score: found.score, best_id: id, latest_id: id }
    }

    /// Finds the box that a client chose from an earlier answer. `name` is its label.
    pub(super) fn from_chosen(chosen: &Chosen, name: Arc<Name>, memory: &Memory) -> Result<Self> {
        let keyframe = memory.keyframes().iter().position(|keyframe| (keyframe.t - chosen.best.t).abs() < SAME_TIME_S);
        let mut box_refs = keyframe.into_iter().flat_map(|keyframe| memory.box_refs_in(keyframe));
        let box_ref = box_refs.find(|&box_ref| memory.detection(box_ref).rect.iou(chosen.best.rect) > SAME_BOX_IOU);
        let box_ref = box_ref.ok_or_else(|| Error::Query(format!("that {} is no longer in memory", chosen.label)))?;
        Ok(Self::from_found(&Found::new(name, box_ref, chosen.score.clamp(0.0, 1.0)), memory))
    }

    /// The object in memory, or `None` once it has been forgotten.
    pub(super) fn found(&self, memory: &Memory) -> Option<Found> {
        let box_ref = memory.box_with_id(self.best_id).or_else(|| memory.box_with_id(self.latest_id))?;
        Some(Found::new(self.name.clone(), box_ref, self.score))
    }

    /// The object's latest position and appearance, for correcting a tracker, or `None` once it has been forgotten.
    pub fn track_correction(&mut self, memory: &Memory) -> Result<Option<TrackCorrection>> {
        let Some(found) = self.found(memory) else { return Ok(None) };
        let tube = Tube::follow(memory, found.box_ref, &self.name.embedding);
        self.latest_id = memory.id(tube.latest());
        TrackCorrection::of(memory, &tube).map(Some)
    }
}

/// An LRU cache of each conversation's last objects, the most recently used last. The key is a hash, because a
/// conversation's id may be of any length.
#[derive(Default)]
pub struct Conversations(VecDeque<(u64, Vec<ObjectRef>)>);

fn id_of(query: &Query) -> Option<u64> {
    query.conversation.as_ref().map(|id| BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
}

impl Conversations {
    /// The objects of the last answer in the conversation that `query` belongs to.
    pub fn earlier(&self, query: &Query) -> &[ObjectRef] {
        let wanted = id_of(query);
        let found = self.0.iter().find(|(id, _)| Some(*id) == wanted);
        found.map_or(&[], |(_, object_refs)| object_refs)
    }

    /// Records an answer's objects. A failed search clears them, since "it" must not mean what was found before that.
    /// Any other answer without objects changes nothing.
    pub fn note(&mut self, query: &Query, answer: &Answer, object_refs: &[ObjectRef]) {
        let was_search =
            matches!(answer.status, AnswerStatus::Found | AnswerStatus::NotFound) || !answer.missing.is_empty();
        let Some(id) = id_of(query).filter(|_| was_search || !object_refs.is_empty()) else { return };
        self.0.retain(|(known, _)| *known != id);
        self.0.push_back((id, object_refs.into()));
        if self.0.len() > MAX_CONVERSATIONS {
            self.0.pop_front();
        }
    }
}
