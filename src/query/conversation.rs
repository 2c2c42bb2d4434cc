//! What each conversation's last answer found, so that "it" can refer to that.

use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::lexicon::Name;
use super::outcome::Found;
use crate::message::{Answer, AnswerStatus, Chosen, Query};
use crate::scene::{Memory, TrackCorrection, Tube};
use crate::{Error, Result};

/// Past this, the conversation that has been quiet the longest is dropped.
const MOST_CONVERSATIONS: usize = 256;
/// JSON may change the last digit of a time, or of a box's corner.
const SAME_TIME_S: f64 = 1e-6;
const SAME_BOX: f32 = 0.99;

/// An object of an answer, so that it can be found again as memory grows.
#[derive(Clone)]
pub struct Lead {
    pub(super) name: Arc<Name>,
    score: f32,
    /// The [`Memory::id`] of its clearest box, and of its latest.
    ids: [u64; 2],
}

impl Lead {
    pub(super) fn to(found: &Found, memory: &Memory) -> Self {
        Self { name: found.name.clone(), score: found.score, ids: [memory.id(found.place); 2] }
    }

    /// `name` is that of its label.
    pub(super) fn to_chosen(chosen: &Chosen, name: Arc<Name>, memory: &Memory) -> Result<Self> {
        let keyframe = memory.keyframes().iter().position(|keyframe| (keyframe.t - chosen.best.t).abs() < SAME_TIME_S);
        let mut places = keyframe.into_iter().flat_map(|keyframe| memory.places_in(keyframe));
        let place = places.find(|&place| memory.detection(place).rect.iou(chosen.best.rect) > SAME_BOX);
        let place = place.ok_or_else(|| Error::Query(format!("that {} is no longer in memory", chosen.label)))?;
        Ok(Self::to(&Found::new(name, place, chosen.score.clamp(0.0, 1.0)), memory))
    }

    /// There is none once it has been forgotten.
    pub(super) fn found(&self, memory: &Memory) -> Option<Found> {
        Some(Found::new(self.name.clone(), self.ids.iter().find_map(|&id| memory.place(id))?, self.score))
    }

    /// Where it is now, and what it last looked like. There is none once it has been forgotten.
    pub fn fix(&mut self, memory: &Memory) -> Result<Option<TrackCorrection>> {
        let Some(found) = self.found(memory) else { return Ok(None) };
        let tube = Tube::follow(memory, found.place, &self.name.embedding);
        self.ids[1] = memory.id(tube.latest());
        TrackCorrection::of(memory, &tube).map(Some)
    }
}

/// By the hash of their ids, which may be of any length. The most recently used is last.
#[derive(Default)]
pub struct Conversations(VecDeque<(u64, Vec<Lead>)>);

fn id_of(query: &Query) -> Option<u64> {
    query.conversation.as_ref().map(|id| BuildHasherDefault::<DefaultHasher>::default().hash_one(id))
}

impl Conversations {
    pub fn earlier(&self, query: &Query) -> &[Lead] {
        let wanted = id_of(query);
        let found = self.0.iter().find(|(id, _)| Some(*id) == wanted);
        found.map_or(&[], |(_, leads)| leads)
    }

    /// After a search that failed, "it" must not mean what was found before that. Other answers with no object change nothing.
    pub fn note(&mut self, query: &Query, answer: &Answer, leads: &[Lead]) {
        let was_search =
            matches!(answer.status, AnswerStatus::Found | AnswerStatus::NotFound) || !answer.missing.is_empty();
        let Some(id) = id_of(query).filter(|_| was_search || !leads.is_empty()) else { return };
        self.0.retain(|(known, _)| *known != id);
        self.0.push_back((id, leads.into()));
        if self.0.len() > MOST_CONVERSATIONS {
            self.0.pop_front();
        }
    }
}
