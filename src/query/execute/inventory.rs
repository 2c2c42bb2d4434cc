//! Answers "how many?", "what is there?" and "is there one?".

use std::collections::HashSet;

use serde_json::json;

use super::executor::{Executor, StepError};
use super::instances::{CONFIDENT_SCORE, CORROBORATED_SCORE};
use super::question::CONFIDENT_YES;
use super::scope::{SAME_BOX_IOU, SearchScope};
use crate::Result;
use crate::query::found::Found;
use crate::query::lexicon::{Category, Lexicon, Name};
use crate::query::nouns;
use crate::query::outcome::{Finding, Missing, Outcome, Warning};
use crate::query::plan::{Quantity, Question, Sighting, Thing};
use crate::query::reading::Tense;
use crate::query::score::LIKELY;
use crate::scene::{BoxRef, colour};

/// A box may show an object if its best logit is at least this.
pub const MIN_OBJECT_LOGIT: f32 = -3.0;
/// A listed object covers at least this share of the picture.
const MIN_AREA: f32 = 0.002;
/// The most instances that are identified for one list.
const MAX_IDENTIFIED: usize = 48;
/// The most names in a list. A listener would not take in more.
const MAX_LISTED: usize = 10;
/// If no box reaches this score, a thing is absent, and the Video-LLM is not asked.
const ABSENT_SCORE: f32 = 0.08;

/// If what is `missing` is a required landmark of `thing`, a copy of `thing` in which that landmark is only a hint.
fn relax_missing_landmark(thing: &Thing, missing: &Missing) -> Option<Thing> {
    let name = missing.name().filter(|name| thing.name() != Some(name))?;
    let mut relaxed = thing.clone();
    let landmark =
        relaxed.landmarks.iter_mut().find(|landmark| landmark.required && landmark.thing.name() == Some(name))?;
    landmark.required = false;
    Some(relaxed)
}

impl Executor<'_> {
    /// Up to `max_things` clearly seen things that meet the constraints, each with a different name.
    pub fn things_seen(&mut self, scope: &SearchScope, max_things: usize) -> Result<Vec<Found>> {
        let salience = |box_ref: &BoxRef| {
            let detection = self.memory.detection(*box_ref);
            detection.best_logit + 0.3 * detection.rect.area().min(0.1).ln()
        };
        let is_clear = |box_ref: &BoxRef| {
            let detection = self.memory.detection(*box_ref);
            detection.best_logit >= MIN_OBJECT_LOGIT && detection.rect.area() >= MIN_AREA && scope.is_met(*box_ref)
        };
        let mut box_refs: Vec<BoxRef> = scope.boxes(self.memory).filter(is_clear).collect();
        box_refs.sort_by(|a, b| salience(b).total_cmp(&salience(a)));
        let mut instances = HashSet::new();
        box_refs.retain(|box_ref| instances.insert(self.memory.instance_id(*box_ref)));

        let mut things: Vec<Found> = Vec::new();
        let mut taken: Vec<BoxRef> = Vec::new();
        let mut labels = HashSet::new();
        for box_ref in box_refs {
            let rect = self.memory.detection(box_ref).rect;
            let is_taken = |known: &BoxRef| {
                known.keyframe == box_ref.keyframe && self.memory.detection(*known).rect.iou(rect) > SAME_BOX_IOU
            };
            if things.len() == max_things || labels.len() == MAX_IDENTIFIED {
                break;
            }
            // Only the best box of each of the detector's labels is verified.
            let label = self.models.lexicon.label(self.memory.detection(box_ref)).cloned();
            let is_new = |name: &Name, lexicon: &Lexicon| {
                let known = things.iter().flat_map(|thing| &thing.name.known_as).chain(&scope.mentioned_names);
                let is_like = |known: &String| {
                    name.known_as.iter().any(|text| nouns::is_kind_of(text, known) || nouns::is_kind_of(known, text))
                };
                let is_misplaced = scope.is_on_something() && lexicon.is(name, Category::Fixture);
                !lexicon.is(name, Category::Backdrop) && !is_misplaced && !known.into_iter().any(is_like)
            };
            if taken.iter().any(is_taken) {
                continue;
            }
            let Some(label) = label.filter(|label| is_new(label, &self.models.lexicon)) else { continue };
            if !labels.insert(label.text.clone()) {
                continue;
            }
            let Some((name, score)) = self.identify(box_ref, scope, true)? else { continue };
            let min_score = if self.memory.crop_embedding(box_ref).is_some() { LIKELY } else { CONFIDENT_SCORE };
            if score >= scope.min_score_or(min_score) && is_new(&name, &self.models.lexicon) {
                let found = Found::new(name, box_ref, score);
                taken.extend(found.tube(self.memory).box_refs);
                things.push(found);
            }
        }
        Ok(things)
    }

    /// The scope for objects that the answer will return. With `now`, it has only the newest examined keyframe.
    fn scope_of(&self, now: bool) -> SearchScope {
        let mut scope = self.scope_of_objects();
        if let Some(newest) = self.memory.examined().next_back().filter(|_| now) {
            scope.keyframes = newest..newest + 1;
        }
        scope
    }

    pub fn count(&mut self, thing: &Thing) -> Result<Outcome, StepError> {
        let scope = self.scope_of(thing.sighting == Some(Sighting::Last));
        match self.find_thing(&Thing { quantity: Quantity::All, ..thing.clone() }, &scope) {
            Ok(found) => Ok(Outcome::with_things(Finding::Count, found)),
            Err(StepError::Missing(why @ Missing::Thing { .. })) => {
                if let Some(relaxed) = relax_missing_landmark(thing, &why) {
                    return self.count(&relaxed);
                }
                let confidence = 1.0 - self.best_rejected_score;
                Ok(Outcome { missing: vec![why], confidence, ..Outcome::new(Finding::Count, 0.0) })
            }
            Err(error) => Err(error),
        }
    }

    /// Lists the things that meet `thing`'s constraints, or asks the Video-LLM if none can be named.
    pub fn list(&mut self, thing: &Thing, question: &Question) -> Result<Outcome, StepError> {
        let work = |executor: &mut Self| {
            let scope = executor.constrain(thing, None, &executor.scope_of(question.tense == Some(Tense::Now)))?;
            let mut found = executor.things_seen(&scope, MAX_LISTED)?;
            if found.is_empty() && scope.hints().next().is_some() {
                for (placement, landmark) in scope.hints().filter_map(|hint| hint.landmark.clone()) {
                    executor.warn(Warning::Unconfirmed { placement, landmark, seen: true });
                }
                found = executor.things_seen(&scope.without_hints(), MAX_LISTED)?;
            }
            let is_measured = |attribute: &&String| attribute.rsplit(' ').next().and_then(colour::named).is_some();
            for attribute in thing.attributes.iter().filter(|attribute| !found.is_empty() && !is_measured(attribute)) {
                executor.warn(Warning::Dropped(attribute.clone()));
            }
            let unverified = scope.without_second_looks();
            let mut all = Vec::new();
            for one in found {
                all.extend(executor.all_instances(one, &unverified)?);
            }
            for one in &mut all {
                one.location = scope.location(one.box_ref);
            }
            Ok(all)
        };
        match self.step("list", None, work, |found, _| format!("{} things", found.len())) {
            Ok(found) if !found.is_empty() => Ok(Outcome::with_things(Finding::List, found)),
            Ok(_) | Err(StepError::Missing(Missing::Thing { .. })) => self.ask(question),
            Err(error) => Err(error),
        }
    }

    /// Finds `thing`, or says why it is absent. If it was seen but its landmark was not, the question is undecided.
    fn find_or_absent(&mut self, thing: &Thing, scope: &SearchScope) -> Result<Result<Vec<Found>, Missing>, StepError> {
        match self.find_thing(thing, scope) {
            Ok(found) => Ok(Ok(found)),
            Err(StepError::Missing(why @ Missing::Thing { .. })) => match relax_missing_landmark(thing, &why) {
                Some(relaxed) => match self.find_or_absent(&relaxed, scope)? {
                    Ok(_) => Err(StepError::Undecided(why)),
                    Err(absent) => Ok(Err(absent)),
                },
                None => Ok(Err(why)),
            },
            Err(error) => Err(error),
        }
    }

    /// Whether a thing that was seen is still there, or `None` if it is out of view.
    fn is_still_there(&self, found: &Found) -> Option<bool> {
        let tube = found.tube(self.memory);
        let is_in_view = Some(tube.latest().keyframe) == self.memory.examined().next_back();
        if tube.is_gone() { Some(false) } else { is_in_view.then_some(true) }
    }

    /// Answers whether all of `things` were seen. Unless the detector and the verifier are sure, the Video-LLM is asked
    /// too, and the answer is yes or no only if it does not disagree.
    pub fn presence(&mut self, things: &[Thing], question: &Question) -> Result<Outcome, StepError> {
        let mut scope = self.scope_of_objects();
        let span = question.time.as_ref().map(|time| self.time(time)).transpose()?;
        if let Some(span) = span {
            scope.narrow(self.memory, span);
        }
        let mut outcome = Outcome { support: 1.0, segment: span, ..Outcome::default() };
        let mut seen = Some(true);
        for thing in things {
            let result = self.find_or_absent(&Thing { times: Vec::new(), ..thing.clone() }, &scope)?;
            let is_sure = result
                .as_ref()
                .map_or(self.best_rejected_score < ABSENT_SCORE, |found| found[0].score >= CONFIDENT_SCORE);
            let shown = result.as_ref().ok().map(|found| found[0].box_ref.keyframe);
            let mut yes = result.as_ref().map_or(0.0, |found| found[0].score);
            outcome.keyframes = Vec::from_iter(shown);
            if !is_sure || self.options.exhaustive {
                let check = self.check_presence(thing, shown, &scope)?;
                self.notes.extend([("yes".into(), json!(check.yes)), ("prompt".into(), json!(check.prompt))]);
                yes = check.yes;
                outcome.keyframes = vec![check.keyframe];
            }
            // The Video-LLM is asked about the thing alone, so its "yes" cannot override a landmark or an exclusion.
            let is_confident_yes = yes >= CONFIDENT_YES;
            let required_score = if is_confident_yes { CORROBORATED_SCORE } else { LIKELY };
            let (is_present, support) = match &result {
                Ok(found) if found[0].score >= required_score && yes >= LIKELY => (Some(true), found[0].score.max(yes)),
                Ok(_) => (None, 0.0),
                Err(_) if is_confident_yes && thing.landmarks.is_empty() && thing.excluded.is_empty() => (None, 0.0),
                Err(_) => (Some(false), 1.0 - self.best_rejected_score),
            };
            let is_now = question.tense == Some(Tense::Now) && is_present == Some(true);
            let is_present = match &result {
                Ok(found) if is_now => self.is_still_there(&found[0]),
                _ => is_present,
            };
            match (result, is_present) {
                (Ok(found), _) if is_now => outcome.found.extend(found),
                (Ok(found), Some(true)) => outcome.found.extend(found),
                (Err(why), Some(false)) => outcome.missing.push(why),
                _ => {}
            }
            // One absent thing makes the answer "no". Failing that, one unclear thing makes it unclear.
            if seen != Some(false) && is_present != Some(true) {
                seen = is_present;
            }
            outcome.support *= support;
        }
        if let Some(object) = outcome.found.first().map(|found| found.object(self.memory)) {
            let [start, end] = span.unwrap_or([f64::MIN, f64::MAX]);
            outcome.segment = Some([object.start, object.end].map(|t| t.clamp(start, end)));
        }
        let finding = Finding::Presence {
            seen,
            definite: things.len() > 1
                || question.tense == Some(Tense::Now) && !outcome.found.is_empty()
                || things.iter().any(|thing| thing.own),
        };
        Ok(Outcome { finding, confidence: outcome.support, ..outcome })
    }
}
