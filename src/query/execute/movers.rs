//! Matches the thing that a motion question names or describes to the trajectories that were measured.

use super::executor::{Executor, StepError};
use super::instances::CORROBORATED_SCORE;
use super::locate;
use super::mover_check::{CropMatch, MIN_CONFIDENT_LOGIT, is_sure};
use crate::query::found::Found;
use crate::query::lexicon::{Category, Name};
use crate::query::motion::instance::Instance;
use crate::query::motion::record::{MotionRecord, RecordSubject, merge_largest};
use crate::query::motion::trajectory::{LOGIT_MARGIN, Trajectory};
use crate::query::motion::verdict::MotionFact;
use crate::query::plan::{Thing, ThingSpec};
use crate::{Event, Result};

/// Another thing of the same name makes the question ambiguous if it moves this share as much, at the same time and in
/// another direction.
const MIN_AMBIGUOUS_RATIO: f32 = 0.3;

/// A mover's record, or the reason that there is none.
pub type RecordResult = Result<MotionRecord, MotionFact>;

/// A thing in words, such as "left cup" or "red one".
fn description(thing: &Thing) -> String {
    let words = thing.attributes.iter().map(String::as_str).chain([thing.name().unwrap_or("one")]);
    words.collect::<Vec<_>>().join(" ")
}

impl Executor<'_> {
    /// Whether the detector is sure that a trajectory belongs to some other thing. A hand does not count, since it may
    /// hold anything.
    fn is_something_else(&self, trajectory: &Trajectory, name: &Name) -> bool {
        let lexicon = &self.models.lexicon;
        let boxes =
            Vec::from_iter(trajectory.boxes(self.memory).into_iter().map(|box_ref| self.memory.detection(box_ref)));
        let Some(clearest) = boxes.iter().max_by(|a, b| a.best_logit.total_cmp(&b.best_logit)) else { return false };
        clearest.best_logit >= MIN_CONFIDENT_LOGIT
            && lexicon.label(clearest).is_some_and(|label| !lexicon.is(label, Category::Holder))
            && boxes.iter().all(|detection| detection.logit(&name.embedding) < clearest.best_logit - LOGIT_MARGIN)
    }

    /// The record of the trajectories that are `known` to be the thing, together with its other passes over the same
    /// ground, which no keyframe may show well.
    fn record_of_passes(&self, trajectories: &[Trajectory], known: &[&Trajectory], name: &Name) -> RecordResult {
        // A detector that takes the thing itself for something else cannot tell its passes apart.
        let is_misnamed = known.iter().any(|one| self.is_something_else(one, name));
        let is_the_thing = |trajectory: &&Trajectory| {
            let is_another_pass = || known.iter().any(|one| trajectory.retraces(one));
            known.iter().any(|one| one.events == trajectory.events)
                || is_another_pass() && (is_misnamed || !self.is_something_else(trajectory, name))
        };
        let passes = trajectories.iter().filter(is_the_thing).map(Trajectory::record);
        let (main_record, others) = merge_largest(RecordSubject::Named(name.text.clone()), passes);
        let is_ambiguous = |other: &MotionRecord| {
            other.size() >= MIN_AMBIGUOUS_RATIO * main_record.size() && other.directions() != main_record.directions()
        };
        if others.iter().any(is_ambiguous) { Err(MotionFact::Several(name.text.clone())) } else { Ok(main_record) }
    }

    /// The record of the thing with this name that moved most, or else an empty record for one that kept still.
    pub(super) fn record_of_named(&mut self, trajectories: &[Trajectory], name: &Name) -> Result<RecordResult> {
        let memory = &*self.memory;
        let logits = memory.box_refs().map(|box_ref| (box_ref, memory.detection(box_ref).logit(&name.embedding)));
        let best = logits.max_by(|a, b| a.1.total_cmp(&b.1));
        let mut moving: Vec<_> = trajectories
            .iter()
            .filter_map(|trajectory| Some((trajectory, trajectory.best_box(memory, &name.embedding)?)))
            .collect();
        moving.sort_by(|(_, (_, a)), (_, (_, b))| b.total_cmp(a));
        // A mover's box whose logit is far below that of a confident box shows something else, or is too poor a view to
        // use.
        let is_outscored =
            |logit: f32| best.is_some_and(|best| is_sure(memory, best) && logit < best.1 - 2.0 * LOGIT_MARGIN);
        let likeliest = moving.first().map(|first| first.1).filter(|(_, logit)| !is_outscored(*logit));
        let on_mover = likeliest.map_or(Ok(CropMatch::Absent), |found| self.check_box(found, name))?;
        if let Some(found) = likeliest.filter(|_| on_mover == CropMatch::Itself) {
            moving.retain(|(_, other)| other.1 >= found.1 - LOGIT_MARGIN);
            let known = Vec::from_iter(moving.iter().map(|(trajectory, _)| *trajectory));
            return Ok(self.record_of_passes(trajectories, &known, name));
        }

        let at_rest = match best.filter(|best| Some(*best) != likeliest) {
            Some(best) if self.check_box(best, name)? != CropMatch::Absent => Some(best),
            _ => None,
        };
        // The detector may have no box for a thing that is blurred, or half hidden by a hand, so a crop of the mover
        // itself is checked.
        let size = |trajectory: &&Trajectory| trajectory.record().size();
        let main = trajectories.iter().max_by(|a, b| size(a).total_cmp(&size(b)));
        let mut may_be_it = on_mover == CropMatch::InView;
        if let Some((main, (keyframe, rect))) = main.and_then(|main| Some((main, main.best_view(self.memory)?))) {
            // With the thing in view elsewhere, any crop of that scene may pass for it.
            let is_ruled_out = at_rest.is_some() && self.is_something_else(main, name);
            let matched = if is_ruled_out { CropMatch::Absent } else { self.check_crop(keyframe, rect, name)? };
            let shows_another = at_rest.is_some_and(|(_, logit)| {
                let min_logit = logit - LOGIT_MARGIN;
                main.is_beside_one_at_rest(self.memory, (keyframe, rect), &name.embedding, min_logit)
                    && !main.takes_one_along(self.memory, &name.embedding, min_logit)
            });
            if matched == CropMatch::Itself && !shows_another {
                return Ok(self.record_of_passes(trajectories, &[main], name));
            }
            may_be_it |= matched != CropMatch::Absent;
        }
        let is_touched =
            |box_ref| trajectories.iter().any(|trajectory| trajectory.touches(self.memory, box_ref, &name.embedding));
        Ok(match at_rest {
            None if !may_be_it => Err(MotionFact::Unseen(name.text.clone())),
            Some((box_ref, _)) if !may_be_it && !is_touched(box_ref) => {
                Ok(MotionRecord::new(RecordSubject::Named(name.text.clone()), Vec::new()))
            }
            _ => Err(MotionFact::Unclear(name.text.clone())),
        })
    }

    /// The detector's name for the mover in `record`, if it is confident.
    pub(super) fn guess_name(&self, trajectories: &[Trajectory], record: &MotionRecord) -> Option<String> {
        let trajectory = trajectories
            .iter()
            .find(|trajectory| record.events.iter().any(|event| trajectory.events.contains(event)))?;
        let boxes = trajectory.boxes(self.memory).into_iter().map(|box_ref| self.memory.detection(box_ref));
        let clearest = boxes.max_by(|a, b| a.best_logit.total_cmp(&b.best_logit))?;
        let name = self.models.lexicon.label(clearest)?;
        (clearest.best_logit >= MIN_CONFIDENT_LOGIT).then(|| name.text.clone())
    }

    /// The number of instances of `thing`'s name in one keyframe.
    fn count_instances(&mut self, thing: &Thing, keyframe: usize) -> Result<usize, StepError> {
        let view = self.scope_of_one_view(keyframe);
        let best = match self.find_thing(&Thing::new(thing.spec.clone()), &view) {
            Ok(mut found) => found.swap_remove(0),
            Err(StepError::Missing(_)) => return Ok(0),
            Err(error) => return Err(error),
        };
        let min_score = CORROBORATED_SCORE.min(locate::MIN_SCORE_RATIO * best.score);
        Ok(self.choosable_instances(&best, min_score, &view)?.len())
    }

    /// The instance that `thing` describes, and whether it was chosen among others. Things may change places, so this
    /// uses the keyframe from before anything moved, unless more instances are in view at the end.
    fn described_instance(&mut self, thing: &Thing, events: &[Event]) -> Result<(Found, bool), StepError> {
        let start = events.first().map_or(f64::MAX, |first| first.start);
        let opening = self.memory.keyframes().partition_point(|keyframe| keyframe.t <= start).saturating_sub(1);
        let end = events.iter().map(|event| event.end).fold(f64::MIN, f64::max);
        let keyframes = self.memory.keyframes();
        let closing = keyframes.partition_point(|keyframe| keyframe.t < end).min(keyframes.len() - 1);
        let view = if thing.spec == ThingSpec::Anything {
            Some(opening)
        } else {
            let at_first = self.count_instances(thing, opening)?;
            let at_last = if closing > opening { self.count_instances(thing, closing)? } else { 0 };
            (at_first.max(at_last) > 1).then_some(if at_last > at_first { closing } else { opening })
        };
        let scope = view.map_or_else(|| self.scope(), |keyframe| self.scope_of_one_view(keyframe));
        Ok((self.find_thing(thing, &scope)?.swap_remove(0), view.is_some()))
    }

    /// The record of the instance that `thing` describes, and that instance if it was found.
    pub(super) fn record_of_described(
        &mut self,
        trajectories: &[Trajectory],
        thing: &Thing,
    ) -> Result<(RecordResult, Option<Found>), StepError> {
        let all_events = trajectories.iter().flat_map(|trajectory| &trajectory.events).copied().collect();
        let events = MotionRecord::new(RecordSubject::Object, all_events).events;
        let words = description(thing);
        let is_only_placed = thing.attributes.is_empty() && thing.excluded.is_empty();
        let (found, is_among_others) = match (self.described_instance(thing, &events), thing.name()) {
            (Ok(found), _) => found,
            // A landmark only narrows the search, and a blurred mover may be known by its crop alone.
            (Err(StepError::Missing(_)), Some(name)) if is_only_placed => {
                let name = self.name(name)?;
                return Ok((self.record_of_named(trajectories, &name)?, None));
            }
            (Err(StepError::Missing(_)), _) => return Ok((Err(MotionFact::Unseen(words)), None)),
            (Err(error), _) => return Err(error),
        };
        // With a score this low, other instances may have been missed, so this may not be the one that is meant.
        if !is_among_others && !is_only_placed && found.score < CORROBORATED_SCORE {
            return Ok((Err(MotionFact::Unseen(words)), None));
        }
        let result = match (Instance { memory: self.memory, found: &found }).movements(&events) {
            Some(own) if is_only_placed && !own.is_empty() => {
                let known =
                    trajectories.iter().filter(|trajectory| trajectory.events.iter().any(|event| own.contains(event)));
                self.record_of_passes(trajectories, &Vec::from_iter(known), &found.name)
            }
            Some(own) => Ok(MotionRecord::new(RecordSubject::Named(words), own)),
            None if is_among_others => Err(MotionFact::Unclear(words)),
            None => self.record_of_named(trajectories, &found.name)?,
        };
        Ok((result, Some(found)))
    }
}
