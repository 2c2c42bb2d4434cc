//! Detects what was picked up and put down: an instance that a holder (a hand or a gripper) touches, and that moves
//! relative to the scene.

use std::collections::HashSet;

use super::executor::{Executor, StepError};
use super::instances::CORROBORATED_SCORE;
use crate::Rect;
use crate::nets::detector::Detection;
use crate::query::found::{Found, Handling};
use crate::query::lexicon::Category;
use crate::query::outcome::{Finding, Missing, Outcome, Warning};
use crate::query::plan::{Question, Thing};
use crate::query::reading::Handled;
use crate::scene::{BoxRef, propagate_box};

/// The lowest logit of a box that is taken for a holder.
const MIN_HOLDER_LOGIT: f32 = -3.0;
/// No other name's logit for that box may be higher by more than this.
const HOLDER_LOGIT_MARGIN: f32 = 1.0;
/// A holder's box is grown by this factor before it is tested for touching.
const TOUCH_SCALE: f32 = 1.15;
/// It touches a box when the two have this share of the smaller in common.
const MIN_TOUCH_OVERLAP: f32 = 0.08;
/// Two boxes that overlap this much are the same thing, such as the holder itself.
const SAME_BOX: f32 = 0.5;
/// A thing that can be carried covers a share of the picture in this range.
const PORTABLE_AREA: std::ops::Range<f32> = 0.002..0.25;
/// A thing has moved when it is this many times its own size from where the camera's motion alone would have put it.
const MIN_SHIFT: f32 = 0.6;
/// The most instances that are examined, and the most sightings of each. Four times as many keyframes are searched.
const MAX_EXAMINED: usize = 24;
/// The most objects that an answer gives.
const MAX_REPORTED: usize = 3;

impl Executor<'_> {
    /// The box and the name of each hand or gripper in a keyframe.
    fn holders(&self, keyframe: usize) -> Vec<(Rect, String)> {
        let names = self.models.lexicon.in_category(Category::Holder);
        let holder = |seen: &Detection| {
            let (logit, name) =
                names.iter().map(|name| (seen.logit(&name.embedding), name)).max_by(|a, b| a.0.total_cmp(&b.0))?;
            (logit >= MIN_HOLDER_LOGIT.max(seen.best_logit - HOLDER_LOGIT_MARGIN))
                .then(|| (seen.rect, name.text.clone()))
        };
        let mut boxes: Vec<&Detection> = self.memory.keyframes()[keyframe].boxes.iter().collect();
        boxes.sort_by(|a, b| b.best_logit.total_cmp(&a.best_logit));
        boxes.into_iter().filter_map(holder).collect()
    }

    /// The name of the holder that touches a box, if the box is of a portable size.
    fn touching_holder<'h>(&self, box_ref: BoxRef, holders: &'h [(Rect, String)]) -> Option<&'h String> {
        let rect = self.memory.detection(box_ref).rect;
        let is_thing =
            PORTABLE_AREA.contains(&rect.area()) && holders.iter().all(|(holder, _)| holder.iou(rect) < SAME_BOX);
        holders
            .iter()
            .find(|(holder, _)| is_thing && holder.scaled(TOUCH_SCALE).overlap(rect) >= MIN_TOUCH_OVERLAP)
            .map(|(_, name)| name)
    }

    /// The latest run of sightings in which `found` was touched and moved.
    pub fn handling(&self, found: &Found) -> Option<Handling> {
        let memory = &*self.memory;
        let box_refs = found.tube(memory).box_refs;
        let touching_holder =
            |box_ref: &BoxRef| self.touching_holder(*box_ref, &self.holders(box_ref.keyframe)).cloned();
        let recent = &box_refs[box_refs.len().saturating_sub(MAX_EXAMINED)..];
        let touched: Vec<Option<String>> = recent.iter().map(touching_holder).collect();
        let has_moved = |pair: &[BoxRef]| {
            let rect = memory.detection(pair[1]).rect;
            let is_apart = |expected: Rect| {
                (0..2).any(|axis| (expected.centre()[axis] - rect.centre()[axis]).abs() > MIN_SHIFT * rect.size()[axis])
            };
            propagate_box(memory, pair[0], pair[1].keyframe).is_some_and(is_apart)
        };
        // A hand that is missed in one keyframe has not let go.
        let is_touched = |at: usize| {
            touched[at].is_some()
                || (at > 0 && touched[at - 1].is_some() && touched.get(at + 1).is_some_and(Option::is_some))
        };
        let indices: Vec<usize> = (0..recent.len()).collect();
        let mut periods =
            indices.chunk_by(|a, b| is_touched(*a) == is_touched(*b)).filter(|period| is_touched(period[0]));
        let period = periods.rfind(|period| {
            let around = period[0].saturating_sub(usize::from(period.len() == 1))
                ..recent.len().min(period[period.len() - 1] + 2);
            recent[around].windows(2).any(has_moved)
        })?;
        let time = |box_ref: &BoxRef| memory.keyframes()[box_ref.keyframe].t;
        // A hand that is closed on something is often taken for a gripper.
        let mut holders = period.iter().flat_map(|&at| self.holders(recent[at].keyframe)).map(|(_, name)| name);
        Some(Handling {
            holder: holders.find(|name| name == "hand").or(touched[period[0]].clone())?,
            picked_up: time(&recent[period[0]]),
            put_down: recent.get(period[period.len() - 1] + 1).map(time),
            touches: period.len(),
        })
    }

    /// The things that were handled in the way `how`, those with the strongest evidence first.
    fn all_handled(&mut self, how: Handled, thing: &Thing) -> Result<Vec<Found>, StepError> {
        let scope = self.constrain(thing, None, &self.scope_of_objects())?;
        let mut touched = Vec::new();
        for keyframe in scope.keyframes.clone().rev().take(4 * MAX_EXAMINED) {
            let holders = self.holders(keyframe);
            let box_refs = self.memory.box_refs_in(keyframe).filter(|box_ref| scope.allows(*box_ref));
            touched.extend(box_refs.filter(|box_ref| self.touching_holder(*box_ref, &holders).is_some()));
        }
        touched.sort_by(|a, b| self.memory.detection(*b).best_logit.total_cmp(&self.memory.detection(*a).best_logit));
        let mut instances = HashSet::new();
        touched.retain(|box_ref| instances.insert(self.memory.instance_id(*box_ref)));

        let newest = self.memory.examined().next_back();
        let mut all: Vec<Found> = Vec::new();
        let mut taken: Vec<BoxRef> = Vec::new();
        for box_ref in touched.into_iter().take(MAX_EXAMINED) {
            let rect = self.memory.detection(box_ref).rect;
            let is_taken = |known: &BoxRef| {
                known.keyframe == box_ref.keyframe && self.memory.detection(*known).rect.overlap(rect) > SAME_BOX
            };
            let Some(label) = self.models.lexicon.label(self.memory.detection(box_ref)).cloned() else { continue };
            let unscored = Found::new(label, box_ref, 0.0);
            let Some(handling) = self.handling(&unscored).filter(|_| !taken.iter().any(is_taken)) else { continue };
            let tube = unscored.tube(self.memory);
            let is_meant = match how {
                Handled::PickedUp => true,
                Handled::PutDown => handling.put_down.is_some(),
                Handled::Held => handling.put_down.is_none() && Some(tube.latest().keyframe) == newest,
            };
            if !is_meant {
                continue;
            }
            let Some((name, score)) = self.identify(box_ref, &scope, true)? else { continue };
            let is_body = self.models.lexicon.is(&name, Category::Backdrop) || name.text == "person";
            let is_known = all.iter().any(|known| known.name.known_as.contains(&name.text));
            if score >= scope.min_score_or(CORROBORATED_SCORE) && !is_body && !is_known {
                let box_ref = if how == Handled::PickedUp { box_ref } else { tube.latest() };
                taken.extend(tube.box_refs);
                all.push(Found { handling: Some(handling), ..Found::new(name, box_ref, score) });
            }
        }
        let weight = |one: &Found| one.score * one.handling.as_ref().map_or(0, |handling| handling.touches) as f32;
        all.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        all.truncate(MAX_REPORTED);
        if !all.is_empty() {
            for (placement, landmark) in scope.hints().filter_map(|hint| hint.landmark.clone()) {
                self.warn(Warning::Unconfirmed { placement, landmark, seen: true });
            }
        }
        Ok(all)
    }

    /// Answers what was picked up, was put down or is held. A thing can be held without being seen to move, so the
    /// Video-LLM is asked if no held thing is found.
    pub fn handled(&mut self, how: Handled, thing: &Thing, question: &Question) -> Result<Outcome, StepError> {
        let mut found = self.step(
            "handled",
            None,
            |executor| executor.all_handled(how, thing),
            |all, _| format!("{} things", all.len()),
        )?;
        match how {
            Handled::Held if found.is_empty() => return self.ask(question),
            _ if found.is_empty() => return Err(StepError::Undecided(Missing::Action)),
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
