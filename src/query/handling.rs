//! What was picked up and put down: an instance that a hand or a gripper touches, and that moves against the scene.

use std::collections::HashSet;

use super::census::COUNTED;
use super::lexicon::Kind;
use super::outcome::{Finding, Found, Missing, Outcome, Warning};
use super::plan::{Question, Thing};
use super::reading::Handled;
use super::run::{Halt, Run};
use crate::Rect;
use crate::nets::detector::Detection;
use crate::scene::{BoxRef, carried_to};

/// A box is a holder from this logit, if no other name's is higher by more than the second.
const HOLDER: [f32; 2] = [-3.0, 1.0];
/// A holder touches a box when, grown by this factor, it covers this share of the smaller of the two.
const TOUCH: [f32; 2] = [1.15, 0.08];
/// A box that overlaps a holder this much is the holder itself.
const SAME_BOX: f32 = 0.5;
/// What can be carried has a share of the picture in this range.
const PORTABLE: std::ops::Range<f32> = 0.002..0.25;
/// It has moved when it is this many of its sizes from where the camera's motion would have left it.
const MOVED: f32 = 0.6;
/// Instances that are named, and the most that an answer gives.
const WEIGHED: usize = 24;
const MOST_TOLD: usize = 3;

/// An object's latest spell in a holder.
#[derive(Clone)]
pub struct Handling {
    pub holder: String,
    pub picked_up: f64,
    /// There is none while it is still held, or was when it was last seen.
    pub put_down: Option<f64>,
    /// The sightings in which it was touched.
    touches: usize,
}

impl Handling {
    pub fn is_held_at(&self, t: f64) -> bool {
        t >= self.picked_up && self.put_down.is_none_or(|end| t < end)
    }
}

impl Run<'_> {
    /// The hands and grippers in a keyframe.
    fn holders(&self, keyframe: usize) -> Vec<(Rect, String)> {
        let names = self.models.lexicon.of_kind(Kind::Holder);
        let holder = |seen: &Detection| {
            let (logit, name) =
                names.iter().map(|name| (seen.logit(&name.embedding), name)).max_by(|a, b| a.0.total_cmp(&b.0))?;
            (logit >= HOLDER[0].max(seen.best_logit - HOLDER[1])).then(|| (seen.rect, name.text.clone()))
        };
        let mut boxes: Vec<&Detection> = self.memory.keyframes()[keyframe].boxes.iter().collect();
        boxes.sort_by(|a, b| b.best_logit.total_cmp(&a.best_logit));
        boxes.into_iter().filter_map(holder).collect()
    }

    fn toucher<'h>(&self, place: BoxRef, holders: &'h [(Rect, String)]) -> Option<&'h String> {
        let rect = self.memory.detection(place).rect;
        let is_thing = PORTABLE.contains(&rect.area()) && holders.iter().all(|(holder, _)| holder.iou(rect) < SAME_BOX);
        holders
            .iter()
            .find(|(holder, _)| is_thing && holder.scaled(TOUCH[0]).overlap(rect) >= TOUCH[1])
            .map(|(_, name)| name)
    }

    pub fn handling(&self, found: &Found) -> Option<Handling> {
        let memory = &*self.memory;
        let places = found.tube(memory).places;
        let toucher = |place: &BoxRef| self.toucher(*place, &self.holders(place.keyframe)).cloned();
        let recent = &places[places.len().saturating_sub(WEIGHED)..];
        let touched: Vec<Option<String>> = recent.iter().map(toucher).collect();
        let has_moved = |pair: &[BoxRef]| {
            let rect = memory.detection(pair[1]).rect;
            let is_apart = |left: Rect| {
                (0..2).any(|axis| (left.centre()[axis] - rect.centre()[axis]).abs() > MOVED * rect.size()[axis])
            };
            carried_to(memory, pair[0], pair[1].keyframe).is_some_and(is_apart)
        };
        // A hand that is missed in one keyframe has not let go.
        let is_touched = |at: usize| {
            touched[at].is_some()
                || (at > 0 && touched[at - 1].is_some() && touched.get(at + 1).is_some_and(Option::is_some))
        };
        let indices: Vec<usize> = (0..recent.len()).collect();
        let mut spells = indices.chunk_by(|a, b| is_touched(*a) == is_touched(*b)).filter(|spell| is_touched(spell[0]));
        let spell = spells.rfind(|spell| {
            let around =
                spell[0].saturating_sub(usize::from(spell.len() == 1))..recent.len().min(spell[spell.len() - 1] + 2);
            recent[around].windows(2).any(has_moved)
        })?;
        let time = |place: &BoxRef| memory.keyframes()[place.keyframe].t;
        // A hand that is closed on something is often taken for a gripper.
        let mut holders = spell.iter().flat_map(|&at| self.holders(recent[at].keyframe)).map(|(_, name)| name);
        Some(Handling {
            holder: holders.find(|name| name == "hand").or(touched[spell[0]].clone())?,
            picked_up: time(&recent[spell[0]]),
            put_down: recent.get(spell[spell.len() - 1] + 1).map(time),
            touches: spell.len(),
        })
    }

    /// The things that were handled so, the most plainly first.
    fn all_handled(&mut self, how: Handled, thing: &Thing) -> Result<Vec<Found>, Halt> {
        let scope = self.demands(thing, None, &self.scope_of_objects())?;
        let mut touched = Vec::new();
        for keyframe in scope.keyframes.clone().rev().take(4 * WEIGHED) {
            let holders = self.holders(keyframe);
            let places = self.memory.places_in(keyframe).filter(|place| scope.allows(*place));
            touched.extend(places.filter(|place| self.toucher(*place, &holders).is_some()));
        }
        touched.sort_by(|a, b| self.memory.detection(*b).best_logit.total_cmp(&self.memory.detection(*a).best_logit));
        let mut instances = HashSet::new();
        touched.retain(|place| instances.insert(self.memory.instance_id(*place)));

        let newest = self.memory.examined().next_back();
        let mut all: Vec<Found> = Vec::new();
        let mut taken: Vec<BoxRef> = Vec::new();
        for place in touched.into_iter().take(WEIGHED) {
            let rect = self.memory.detection(place).rect;
            let is_taken = |known: &BoxRef| {
                known.keyframe == place.keyframe && self.memory.detection(*known).rect.overlap(rect) > SAME_BOX
            };
            let Some(label) = self.models.lexicon.label(self.memory.detection(place)).cloned() else { continue };
            let glimpsed = Found::new(label, place, 0.0);
            let Some(handling) = self.handling(&glimpsed).filter(|_| !taken.iter().any(is_taken)) else { continue };
            let tube = glimpsed.tube(self.memory);
            let is_meant = match how {
                Handled::PickedUp => true,
                Handled::PutDown => handling.put_down.is_some(),
                Handled::Held => handling.put_down.is_none() && Some(tube.latest().keyframe) == newest,
            };
            let Some((name, score)) = is_meant.then(|| self.identify(place, &scope, true)).transpose()?.flatten()
            else {
                continue;
            };
            let is_body = self.models.lexicon.is(&name, Kind::Backdrop) || name.text == "person";
            let is_known = all.iter().any(|known| known.name.known_as.contains(&name.text));
            if score >= scope.least_or(COUNTED) && !is_body && !is_known {
                let place = if how == Handled::PickedUp { place } else { tube.latest() };
                taken.extend(tube.places);
                all.push(Found { handling: Some(handling), ..Found::new(name, place, score) });
            }
        }
        let weight = |one: &Found| one.score * one.handling.as_ref().map_or(0, |handling| handling.touches) as f32;
        all.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        all.truncate(MOST_TOLD);
        for (placing, landmark) in scope.hints().filter(|_| !all.is_empty()).filter_map(|hint| hint.landmark.clone()) {
            self.warn(Warning::Unconfirmed { placing, landmark, seen: true });
        }
        Ok(all)
    }

    /// A thing can be held without being seen to move, so the Video-LLM is asked if none was.
    pub fn handled(&mut self, how: Handled, thing: &Thing, question: &Question) -> Result<Outcome, Halt> {
        let mut found =
            self.step("handled", None, |run| run.all_handled(how, thing), |all, _| format!("{} things", all.len()))?;
        match how {
            Handled::Held if found.is_empty() => return self.ask(question),
            _ if found.is_empty() => return Err(Halt::Undecided(Missing::Action)),
            Handled::PutDown => {
                for one in &mut found {
                    one.location = self.support(one)?;
                }
            }
            _ => {}
        }
        Ok(Outcome::with_things(Finding::Handled(how), found))
    }
}
