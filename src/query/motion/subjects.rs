//! Finds whose movements a question is about.

use serde_json::json;

use super::instance::Instance;
use super::record::{Record, TWITCH, Who};
use super::trails::{AS_GOOD, Trail};
use super::verdict::Fact;
use super::{EPISODE_S, at_once};
use crate::query::lexicon::{Kind, Name};
use crate::query::outcome::Found;
use crate::query::plan::{Thing, What};
use crate::query::question::PLAINLY_THERE;
use crate::query::run::{Halt, Run};
use crate::scene::{Memory, Place};
use crate::{Event, Rect, Result};

/// The detector is sure of a box with this logit, if no other name's is higher by more than the second.
/// Any other box is shown to the Video-LLM.
const SURE: [f32; 2] = [-2.5, 0.7];
/// Another thing of the name that moves this share as much, at the same time and another way, may be the one meant.
const RIVAL: f32 = 0.3;

/// A subject's record, or why there is none.
pub type Sought = Result<Record, Fact>;

pub fn record(who: Who, mut events: Vec<Event>) -> Record {
    events.sort_by(|a, b| a.start.total_cmp(&b.start));
    let last = events.iter().fold(0.0, |last, event| event.end.max(last));
    events.retain(|event| event.end >= last - EPISODE_S);
    Record { who, bout: None, events }
}

/// The record of the largest trail, and of others that it does not overlap in time: a mover may be lost and found.
/// Then the records of the trails that moved while it did.
pub fn largest<'a>(who: Who, trails: impl Iterator<Item = &'a Trail>) -> (Record, Vec<Record>) {
    let mut all: Vec<Record> = trails.map(|trail| record(Who::Object, trail.events.clone())).collect();
    all.sort_by(|a, b| b.size().total_cmp(&a.size()));
    let least = all.first().map_or(0.0, |first| TWITCH * first.size());
    let mut events: Vec<Event> = Vec::new();
    all.retain(|other| {
        let is_beside = other.events.iter().any(|a| events.iter().any(|b| at_once(a, b)));
        if !is_beside && other.size() >= least {
            events.extend(&other.events);
        }
        is_beside
    });
    (record(who, events), all)
}

/// Such as "left cup", or "red one".
fn description(thing: &Thing) -> String {
    let words = thing.attributes.iter().map(String::as_str).chain([thing.name().unwrap_or("one")]);
    words.collect::<Vec<_>>().join(" ")
}

/// Whether the detector is sure that a box, with this logit for a name, shows that.
fn is_sure(memory: &Memory, (place, logit): (Place, f32)) -> bool {
    logit >= SURE[0].max(memory.detection(place).best_logit - SURE[1])
}

impl Run<'_> {
    /// Whether the detector is sure that a trail is of some other thing. A hand may hold anything.
    fn is_something_else(&self, trail: &Trail, name: &Name) -> bool {
        let lexicon = &self.models.lexicon;
        let boxes = Vec::from_iter(trail.places(self.memory).into_iter().map(|place| self.memory.detection(place)));
        let Some(clearest) = boxes.iter().max_by(|a, b| a.best_logit.total_cmp(&b.best_logit)) else { return false };
        clearest.best_logit >= SURE[0]
            && lexicon.label(clearest).is_some_and(|label| !lexicon.is(label, Kind::Holder))
            && boxes.iter().all(|seen| seen.logit(&name.embedding) < clearest.best_logit - AS_GOOD)
    }

    /// The Video-LLM's probability that a part of a keyframe shows the thing.
    fn look(&mut self, keyframe: usize, rect: Rect, name: &Name) -> Result<f32> {
        let crop = self.memory.crop_of(keyframe, rect)?;
        let yes = self.models.video_llm.look_closely(self.lane, self.encoder, &crop, &name.text)?;
        self.note(
            "looks",
            json!({"name": name.text, "t": self.memory.keyframes()[keyframe].t, "box": rect, "yes": yes}),
        );
        Ok(yes)
    }

    fn confirms(&mut self, found: (Place, f32), name: &Name) -> Result<bool> {
        let rect = self.memory.detection(found.0).rect;
        Ok(is_sure(self.memory, found) || self.look(found.0.keyframe, rect, name)? > PLAINLY_THERE)
    }

    /// The record of the trails that are `known` to be the thing, and of its other passes, which no keyframe may show well.
    fn moved(&self, trails: &[Trail], known: &[&Trail], name: &Name) -> Sought {
        let is_it = |trail: &&Trail| {
            let is_another_pass = || known.iter().any(|one| trail.retraces(one));
            known.iter().any(|one| one.events == trail.events)
                || is_another_pass() && !self.is_something_else(trail, name)
        };
        let (most, others) = largest(Who::Named(name.text.clone()), trails.iter().filter(is_it));
        let is_rival = |other: &Record| other.size() >= RIVAL * most.size() && other.ways() != most.ways();
        if others.iter().any(is_rival) { Err(Fact::Several(name.text.clone())) } else { Ok(most) }
    }

    /// The thing with this name that moved most, or else one that kept still.
    pub(super) fn named(&mut self, trails: &[Trail], name: &Name) -> Result<Sought> {
        let memory = &*self.memory;
        let logits = memory.places().map(|place| (place, memory.detection(place).logit(&name.embedding)));
        let best = logits.max_by(|a, b| a.1.total_cmp(&b.1));
        let mut moving: Vec<_> =
            trails.iter().filter_map(|trail| Some((trail, trail.best_box(memory, &name.embedding)?))).collect();
        moving.sort_by(|a, b| b.1.1.total_cmp(&a.1.1));
        // A mover's box that is far behind a sure one is of something else, or too poor a view to go by.
        let outdone = |logit: f32| best.is_some_and(|best| is_sure(memory, best) && logit < best.1 - 2.0 * AS_GOOD);
        let likeliest = moving.first().map(|first| first.1).filter(|(_, logit)| !outdone(*logit));
        if let Some(found) = likeliest
            && self.confirms(found, name)?
        {
            moving.retain(|(_, other)| other.1 >= found.1 - AS_GOOD);
            return Ok(self.moved(trails, &Vec::from_iter(moving.iter().map(|(trail, _)| *trail)), name));
        }

        let at_rest = match best.filter(|best| Some(*best) != likeliest) {
            Some(best) if self.confirms(best, name)? => Some(best),
            _ => None,
        };
        // The detector may have no box for what is blurred, or half hidden by a hand. So the mover itself is looked at.
        let size = |trail: &&Trail| record(Who::Object, trail.events.clone()).size();
        let main = trails.iter().max_by(|a, b| size(a).total_cmp(&size(b)));
        let mut may_be_it = false;
        if let Some((main, (keyframe, rect))) = main.and_then(|main| Some((main, main.best_view(self.memory)?))) {
            // With the thing in view elsewhere, the Video-LLM often says yes to any crop of that scene.
            let is_ruled_out = at_rest.is_some() && self.is_something_else(main, name);
            let yes = if is_ruled_out { 0.0 } else { self.look(keyframe, rect, name)? };
            let shows_another = at_rest.is_some_and(|(_, logit)| {
                main.is_beside_one_at_rest(self.memory, (keyframe, rect), &name.embedding, logit - AS_GOOD)
            });
            if yes > PLAINLY_THERE && !shows_another {
                return Ok(self.moved(trails, &[main], name));
            }
            may_be_it = yes > PLAINLY_THERE;
        }
        let Some((place, _)) = at_rest else { return Ok(Err(Fact::Unseen(name.text.clone()))) };
        Ok(match may_be_it || trails.iter().any(|trail| trail.touches(self.memory, place, &name.embedding)) {
            true => Err(Fact::Unclear(name.text.clone())),
            false => Ok(record(Who::Named(name.text.clone()), Vec::new())),
        })
    }

    /// What the detector would call the largest mover.
    pub(super) fn guess_name(&self, trails: &[Trail], record: &Record) -> Option<String> {
        let trail = trails.iter().find(|trail| record.events.iter().any(|event| trail.events.contains(event)))?;
        let boxes = trail.places(self.memory).into_iter().map(|place| self.memory.detection(place));
        let clearest = boxes.max_by(|a, b| a.best_logit.total_cmp(&b.best_logit))?;
        let name = self.models.lexicon.label(clearest)?;
        (clearest.best_logit >= SURE[0]).then(|| name.text.clone())
    }

    /// One instance, and whether it was among others before anything moved. Things may change places, so that view
    /// is the one to go by.
    fn instance(&mut self, thing: &Thing, events: &[Event]) -> Result<(Found, bool), Halt> {
        let start = events.first().map_or(f64::MAX, |first| first.start);
        let opening = self.memory.keyframes().partition_point(|keyframe| keyframe.t <= start).saturating_sub(1);
        let view = self.scope_of_one_view(opening);
        let is_among_others = match self.seek(&Thing::new(thing.what.clone()), &view) {
            Ok(mut found) => thing.what == What::Anything || self.all_like(found.swap_remove(0), &view)?.len() > 1,
            Err(Halt::Missing(_)) => false,
            Err(halt) => return Err(halt),
        };
        Ok((self.seek(thing, &if is_among_others { view } else { self.scope() })?.swap_remove(0), is_among_others))
    }

    /// The instance that `thing` describes, and its box.
    pub(super) fn singled_out(&mut self, trails: &[Trail], thing: &Thing) -> Result<(Sought, Option<Found>), Halt> {
        let events = record(Who::Object, trails.iter().flat_map(|trail| &trail.events).copied().collect()).events;
        let words = description(thing);
        let (found, is_among_others) = match (self.instance(thing, &events), thing.name()) {
            (Ok(found), _) => found,
            // A landmark only narrows the search, and a blurred mover may be known by its crop alone.
            (Err(Halt::Missing(_)), Some(name)) if thing.attributes.is_empty() && thing.excluded.is_empty() => {
                let name = self.name(name)?;
                return Ok((self.named(trails, &name)?, None));
            }
            (Err(Halt::Missing(_)), _) => return Ok((Err(Fact::Unseen(words)), None)),
            (Err(halt), _) => return Err(halt),
        };
        let sought = match (Instance { memory: self.memory, found: &found }).movements(&events) {
            Some(own) => Ok(record(Who::Named(words), own)),
            None if is_among_others => Err(Fact::Unclear(words)),
            None => self.named(trails, &found.name)?,
        };
        Ok((sought, Some(found)))
    }
}
