//! How many there are, what there is, and whether there is one.

use std::collections::HashSet;

use serde_json::json;

use super::census::{COUNTED, PLAIN};
use super::lexicon::Kind;
use super::nouns;
use super::outcome::{Finding, Found, Missing, Outcome, Warning};
use super::plan::{Quantity, Question, Sighting, Thing};
use super::question::PLAINLY_THERE;
use super::reading::Tense;
use super::run::{Halt, Run};
use super::scope::{SAME_BOX, Scope};
use super::score::LIKELY;
use crate::Result;
use crate::scene::{BoxRef, colour};

/// A box may be a thing from this logit for its best name, and from this share of the picture.
pub const THING: f32 = -3.0;
const SMALLEST: f32 = 0.002;
/// Instances that are named for a list.
const NAMED: usize = 48;
/// More would not be taken in by ear.
const MOST_LISTED: usize = 10;
/// With no box above this score, a thing is absent without the Video-LLM's word.
const PLAINLY_ABSENT: f32 = 0.08;

/// `thing`, freed of its landmark, if that is what was not seen.
fn unplaced(thing: &Thing, missing: &Missing) -> Option<Thing> {
    let name = missing.name().filter(|name| thing.name() != Some(name))?;
    let mut freed = thing.clone();
    freed.landmarks.iter_mut().find(|landmark| landmark.required && landmark.thing.name() == Some(name))?.required =
        false;
    Some(freed)
}

impl Run<'_> {
    /// Up to `most` things that were plainly seen and meet the demands, each under another name.
    pub fn things_seen(&mut self, scope: &Scope, most: usize) -> Result<Vec<Found>> {
        let worth = |place: &BoxRef| {
            let seen = self.memory.detection(*place);
            seen.best_logit + 0.3 * seen.rect.area().min(0.1).ln()
        };
        let is_plain = |place: &BoxRef| {
            let seen = self.memory.detection(*place);
            seen.best_logit >= THING && seen.rect.area() >= SMALLEST && scope.is_met(*place)
        };
        let mut places: Vec<BoxRef> = scope.places(self.memory).filter(is_plain).collect();
        places.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        let mut instances = HashSet::new();
        places.retain(|place| instances.insert(self.memory.instance_id(*place)));

        let mut things: Vec<Found> = Vec::new();
        let mut taken: Vec<BoxRef> = Vec::new();
        let mut labels = HashSet::new();
        for place in places {
            let rect = self.memory.detection(place).rect;
            let is_taken = |known: &BoxRef| {
                known.keyframe == place.keyframe && self.memory.detection(*known).rect.iou(rect) > SAME_BOX
            };
            if things.len() == most || labels.len() == NAMED {
                break;
            }
            // The verifier's time goes to the best box of each of the detector's labels.
            let label = self.models.lexicon.label(self.memory.detection(place)).cloned();
            let is_new = |name: &super::lexicon::Name, lexicon: &super::lexicon::Lexicon| {
                let known = things.iter().flat_map(|thing| &thing.name.known_as).chain(&scope.besides);
                let is_like = |known: &String| {
                    name.known_as.iter().any(|text| nouns::is_kind_of(text, known) || nouns::is_kind_of(known, text))
                };
                let is_misplaced = scope.is_on_something() && lexicon.is(name, Kind::Fixture);
                !lexicon.is(name, Kind::Backdrop) && !is_misplaced && !known.into_iter().any(is_like)
            };
            if taken.iter().any(is_taken)
                || !label.is_some_and(|label| is_new(&label, &self.models.lexicon) && labels.insert(label.text.clone()))
            {
                continue;
            }
            let Some((name, score)) = self.identify(place, scope, true)? else { continue };
            let least = if self.memory.crop_embedding(place).is_some() { LIKELY } else { PLAIN };
            if score >= scope.least_or(least) && is_new(&name, &self.models.lexicon) {
                let found = Found::new(name, place, score);
                taken.extend(found.tube(self.memory).places);
                things.push(found);
            }
        }
        Ok(things)
    }

    /// For things that the answer will hold. With `now`, it has the newest examined keyframe alone.
    fn scope_of(&self, now: bool) -> Scope {
        let mut scope = self.scope_of_objects();
        if let Some(newest) = self.memory.examined().next_back().filter(|_| now) {
            scope.keyframes = newest..newest + 1;
        }
        scope
    }

    pub fn count(&mut self, thing: &Thing) -> Result<Outcome, Halt> {
        let scope = self.scope_of(thing.sighting == Some(Sighting::Last));
        match self.seek(&Thing { quantity: Quantity::All, ..thing.clone() }, &scope) {
            Ok(found) => Ok(Outcome::with_things(Finding::Count, found)),
            Err(Halt::Missing(why @ Missing::Thing { .. })) => {
                if let Some(freed) = unplaced(thing, &why) {
                    return self.count(&freed);
                }
                let confidence = 1.0 - self.nearest_miss;
                Ok(Outcome { missing: vec![why], confidence, ..Outcome::new(Finding::Count, 0.0) })
            }
            Err(halt) => Err(halt),
        }
    }

    pub fn list(&mut self, thing: &Thing, question: &Question) -> Result<Outcome, Halt> {
        let work = |run: &mut Self| {
            let scope = run.demands(thing, None, &run.scope_of(question.tense == Some(Tense::Now)))?;
            let mut found = run.things_seen(&scope, MOST_LISTED)?;
            if found.is_empty() && scope.hints().next().is_some() {
                for (placing, landmark) in scope.hints().filter_map(|hint| hint.landmark.clone()) {
                    run.warn(Warning::Unconfirmed { placing, landmark, seen: true });
                }
                found = run.things_seen(&scope.without_hints(), MOST_LISTED)?;
            }
            let is_measured = |attribute: &&String| attribute.rsplit(' ').next().and_then(colour::named).is_some();
            for attribute in thing.attributes.iter().filter(|attribute| !found.is_empty() && !is_measured(attribute)) {
                run.warn(Warning::Dropped(attribute.clone()));
            }
            let unverified = Scope { checks: false, ..scope.clone() };
            let mut all = Vec::new();
            for one in found {
                all.extend(run.all_like(one, &unverified)?);
            }
            all.iter_mut().for_each(|one| one.location = scope.location(one.place));
            Ok(all)
        };
        match self.step("list", None, work, |found, _| format!("{} things", found.len())) {
            Ok(found) if !found.is_empty() => Ok(Outcome::with_things(Finding::List, found)),
            Ok(_) | Err(Halt::Missing(Missing::Thing { .. })) => self.ask(question),
            Err(halt) => Err(halt),
        }
    }

    /// If a thing was seen and its landmark was not, the question stays open.
    fn seen(&mut self, thing: &Thing, scope: &Scope) -> Result<Result<Vec<Found>, Missing>, Halt> {
        match self.seek(thing, scope) {
            Ok(found) => Ok(Ok(found)),
            Err(Halt::Missing(why @ Missing::Thing { .. })) => match unplaced(thing, &why) {
                Some(freed) => self.seen(&freed, scope)?.map_or_else(|own| Ok(Err(own)), |_| Err(Halt::Undecided(why))),
                None => Ok(Err(why)),
            },
            Err(halt) => Err(halt),
        }
    }

    /// Whether a thing that was seen is there now. That is not known of one that is out of view.
    fn is_still_there(&self, found: &Found) -> Option<bool> {
        let tube = found.tube(self.memory);
        let is_in_view = Some(tube.latest().keyframe) == self.memory.examined().next_back();
        if tube.is_gone() { Some(false) } else { is_in_view.then_some(true) }
    }

    /// Unless the detector and the verifier are sure, the Video-LLM must not disagree for the answer to be yes or no.
    pub fn presence(&mut self, things: &[Thing], question: &Question) -> Result<Outcome, Halt> {
        let mut scope = self.scope_of_objects();
        let span = question.time.as_ref().map(|time| self.time(time)).transpose()?;
        span.into_iter().for_each(|span| scope.narrow(self.memory, span));
        let mut outcome = Outcome { support: 1.0, segment: span, ..Outcome::default() };
        let mut seen = Some(true);
        for thing in things {
            let sought = self.seen(&Thing { times: Vec::new(), ..thing.clone() }, &scope)?;
            let is_sure = sought.as_ref().map_or(self.nearest_miss < PLAINLY_ABSENT, |found| found[0].score >= PLAIN);
            let shown = sought.as_ref().ok().map(|found| found[0].place.keyframe);
            let mut yes = sought.as_ref().map_or(0.0, |found| found[0].score);
            outcome.keyframes = Vec::from_iter(shown);
            if !is_sure || self.options.exhaustive {
                let glimpse = self.glimpse(thing, shown, &scope)?;
                self.notes.extend([("yes".into(), json!(glimpse.yes)), ("prompt".into(), json!(glimpse.prompt))]);
                yes = glimpse.yes;
                outcome.keyframes = vec![glimpse.keyframe];
            }
            // It is asked about the thing alone, so its word cannot stand against a landmark or an exclusion.
            let is_plain = yes >= PLAINLY_THERE;
            let (here, support) = match &sought {
                Ok(found) if found[0].score >= if is_plain { COUNTED } else { LIKELY } && yes >= LIKELY => {
                    (Some(true), found[0].score.max(yes))
                }
                Ok(_) => (None, 0.0),
                Err(_) if is_plain && thing.landmarks.is_empty() && thing.excluded.is_empty() => (None, 0.0),
                Err(_) => (Some(false), 1.0 - self.nearest_miss),
            };
            let is_now = question.tense == Some(Tense::Now) && here == Some(true);
            let here = sought.as_ref().ok().filter(|_| is_now).map_or(here, |found| self.is_still_there(&found[0]));
            match (sought, here) {
                (Ok(found), _) if is_now => outcome.found.extend(found),
                (Ok(found), Some(true)) => outcome.found.extend(found),
                (Err(why), Some(false)) => outcome.missing.push(why),
                _ => {}
            }
            seen = if seen == Some(false) || here == Some(true) { seen } else { here };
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
