//! Finds whose movements a question is about.

use super::instance::Instance;
use super::look::{Look, SURE, is_sure};
use super::record::{Record, TWITCH, Who};
use super::trails::{AS_GOOD, Trail};
use super::verdict::Fact;
use super::{EPISODE_S, at_once};
use crate::query::census::COUNTED;
use crate::query::lexicon::{Kind, Name};
use crate::query::locate;
use crate::query::outcome::Found;
use crate::query::plan::{Thing, What};
use crate::query::run::{Halt, Run};
use crate::{Event, Result};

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

    /// The record of the trails that are `known` to be the thing, and of its other passes, which no keyframe may show well.
    fn moved(&self, trails: &[Trail], known: &[&Trail], name: &Name) -> Sought {
        // A detector that takes the thing itself for something else cannot tell its passes apart.
        let is_misnamed = known.iter().any(|one| self.is_something_else(one, name));
        let is_it = |trail: &&Trail| {
            let is_another_pass = || known.iter().any(|one| trail.retraces(one));
            known.iter().any(|one| one.events == trail.events)
                || is_another_pass() && (is_misnamed || !self.is_something_else(trail, name))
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
        let on_mover = likeliest.map_or(Ok(Look::Absent), |found| self.look_at_box(found, name))?;
        if let Some(found) = likeliest.filter(|_| on_mover == Look::Itself) {
            moving.retain(|(_, other)| other.1 >= found.1 - AS_GOOD);
            return Ok(self.moved(trails, &Vec::from_iter(moving.iter().map(|(trail, _)| *trail)), name));
        }

        let at_rest = match best.filter(|best| Some(*best) != likeliest) {
            Some(best) if self.look_at_box(best, name)? != Look::Absent => Some(best),
            _ => None,
        };
        // The detector may have no box for what is blurred, or half hidden by a hand. So the mover itself is looked at.
        let size = |trail: &&Trail| record(Who::Object, trail.events.clone()).size();
        let main = trails.iter().max_by(|a, b| size(a).total_cmp(&size(b)));
        let mut may_be_it = on_mover == Look::InView;
        if let Some((main, (keyframe, rect))) = main.and_then(|main| Some((main, main.best_view(self.memory)?))) {
            // With the thing in view elsewhere, any crop of that scene may pass for it.
            let is_ruled_out = at_rest.is_some() && self.is_something_else(main, name);
            let look = if is_ruled_out { Look::Absent } else { self.look(keyframe, rect, name)? };
            let shows_another = at_rest.is_some_and(|(_, logit)| {
                let least = logit - AS_GOOD;
                main.is_beside_one_at_rest(self.memory, (keyframe, rect), &name.embedding, least)
                    && !main.takes_one_along(self.memory, &name.embedding, least)
            });
            if look == Look::Itself && !shows_another {
                return Ok(self.moved(trails, &[main], name));
            }
            may_be_it |= look != Look::Absent;
        }
        let is_touched = |place| trails.iter().any(|trail| trail.touches(self.memory, place, &name.embedding));
        Ok(match at_rest {
            None if !may_be_it => Err(Fact::Unseen(name.text.clone())),
            Some((place, _)) if !may_be_it && !is_touched(place) => {
                Ok(record(Who::Named(name.text.clone()), Vec::new()))
            }
            _ => Err(Fact::Unclear(name.text.clone())),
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

    /// How many of its kind one keyframe shows.
    fn count_like(&mut self, thing: &Thing, keyframe: usize) -> Result<usize, Halt> {
        let view = self.scope_of_one_view(keyframe);
        match self.seek(&Thing::new(thing.what.clone()), &view) {
            Ok(found) => Ok(self.rivals(&found[0], COUNTED.min(locate::RIVAL * found[0].score), &view)?.len()),
            Err(Halt::Missing(_)) => Ok(0),
            Err(halt) => Err(halt),
        }
    }

    /// One instance, and whether it was among others. Things may change places, so the view to go by is the one from
    /// before anything moved, unless more of the kind are in view at the end.
    fn instance(&mut self, thing: &Thing, events: &[Event]) -> Result<(Found, bool), Halt> {
        let start = events.first().map_or(f64::MAX, |first| first.start);
        let opening = self.memory.keyframes().partition_point(|keyframe| keyframe.t <= start).saturating_sub(1);
        let end = events.iter().map(|event| event.end).fold(f64::MIN, f64::max);
        let keyframes = self.memory.keyframes();
        let closing = keyframes.partition_point(|keyframe| keyframe.t < end).min(keyframes.len() - 1);
        let view = if thing.what == What::Anything {
            Some(opening)
        } else {
            let at_first = self.count_like(thing, opening)?;
            let at_last = if closing > opening { self.count_like(thing, closing)? } else { 0 };
            (at_first.max(at_last) > 1).then_some(if at_last > at_first { closing } else { opening })
        };
        let scope = view.map_or_else(|| self.scope(), |keyframe| self.scope_of_one_view(keyframe));
        Ok((self.seek(thing, &scope)?.swap_remove(0), view.is_some()))
    }

    /// The instance that `thing` describes, and its box.
    pub(super) fn singled_out(&mut self, trails: &[Trail], thing: &Thing) -> Result<(Sought, Option<Found>), Halt> {
        let events = record(Who::Object, trails.iter().flat_map(|trail| &trail.events).copied().collect()).events;
        let words = description(thing);
        let is_only_placed = thing.attributes.is_empty() && thing.excluded.is_empty();
        let (found, is_among_others) = match (self.instance(thing, &events), thing.name()) {
            (Ok(found), _) => found,
            // A landmark only narrows the search, and a blurred mover may be known by its crop alone.
            (Err(Halt::Missing(_)), Some(name)) if is_only_placed => {
                let name = self.name(name)?;
                return Ok((self.named(trails, &name)?, None));
            }
            (Err(Halt::Missing(_)), _) => return Ok((Err(Fact::Unseen(words)), None)),
            (Err(halt), _) => return Err(halt),
        };
        // Where one is this faint, others of its kind may have been missed, and it may not be the one that is meant.
        if !is_among_others && !is_only_placed && found.score < COUNTED {
            return Ok((Err(Fact::Unseen(words)), None));
        }
        let sought = match (Instance { memory: self.memory, found: &found }).movements(&events) {
            Some(own) if is_only_placed && !own.is_empty() => {
                let known = trails.iter().filter(|trail| trail.events.iter().any(|event| own.contains(event)));
                self.moved(trails, &Vec::from_iter(known), &found.name)
            }
            Some(own) => Ok(record(Who::Named(words), own)),
            None if is_among_others => Err(Fact::Unclear(words)),
            None => self.named(trails, &found.name)?,
        };
        Ok((sought, Some(found)))
    }
}
