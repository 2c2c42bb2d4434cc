//! How many there are, what there is, and whether there is one.

use serde_json::json;

use super::locate::is_backdrop;
use super::outcome::{Finding, Found, Missing, Outcome, Warning};
use super::plan::{Quantity, Question, Thing};
use super::question::PLAINLY_THERE;
use super::run::{Halt, Run};
use super::scope::Scope;
use super::score::{LIKELY, Shows, chance};
use super::{Models, nouns};
use crate::scene::{Memory, Place, Tube, colour};

/// A thing is listed when it is seen this surely, and fills this share of the picture.
const SURE: f32 = 0.6;
const SMALLEST: f32 = 0.005;
/// Boxes of each keyframe that are named.
const NAMED: usize = 8;
/// More would not be taken in by ear.
const MOST_LISTED: usize = 10;

impl Models {
    /// Up to `most` things that were plainly seen and meet the demands, each under another name.
    pub(super) fn things_seen(&self, memory: &Memory, scope: &Scope, most: usize) -> Vec<Found> {
        let score =
            |place: Place| chance(Shows::at(memory.detection(place), memory.detection(place).best_logit).alone());
        let is_plain =
            |place: &Place| score(*place) >= scope.least_or(SURE) && memory.detection(*place).rect.area() >= SMALLEST;
        let places: Vec<Place> = scope.places(memory).filter(|place| is_plain(place) && scope.is_met(*place)).collect();
        let by_keyframe = places.chunk_by(|a, b| a.keyframe == b.keyframe);
        let mut ranked: Vec<(usize, Place)> =
            by_keyframe.flat_map(|group| group.iter().copied().take(NAMED).enumerate()).collect();
        // Every keyframe's best comes before any one's second, so that a short list covers the whole video.
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(score(b.1).total_cmp(&score(a.1))));
        let mut things: Vec<Found> = Vec::new();
        let mut taken: Vec<Place> = Vec::new();
        for (_, place) in ranked {
            if things.len() == most || taken.contains(&place) {
                continue;
            }
            let is_new = |name: &str| {
                let known = things.iter().map(|thing| &thing.name.text).chain(&scope.besides);
                !is_backdrop(name) && known.into_iter().all(|known| !nouns::is_kind_of(name, known))
            };
            if let Some(name) = self.lexicon.label(memory.detection(place)).filter(|name| is_new(&name.text)) {
                taken.extend(Tube::follow(memory, place, &name.embedding).places);
                things.push(Found::new(name.clone(), place, score(place)));
            }
        }
        things
    }
}

/// `thing`, freed of its landmark, if that is what was not seen.
fn unplaced(thing: &Thing, missing: &Missing) -> Option<Thing> {
    let name = missing.name().filter(|name| thing.name() != Some(name))?;
    let mut freed = thing.clone();
    freed.landmarks.iter_mut().find(|landmark| landmark.required && landmark.thing.name() == Some(name))?.required =
        false;
    Some(freed)
}

impl Run<'_> {
    /// The most that one keyframe shows.
    pub fn count(&mut self, thing: &Thing) -> Result<Outcome, Halt> {
        match self.seek(&Thing { quantity: Quantity::All, ..thing.clone() }, &self.scope_of_objects()) {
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
            let scope = run.demands(thing, None, &run.scope_of_objects())?;
            let mut found = run.models.things_seen(run.memory, &scope, MOST_LISTED);
            if found.is_empty() && scope.hints().next().is_some() {
                for (placing, landmark) in scope.hints().filter_map(|hint| hint.landmark.clone()) {
                    run.warn(Warning::Unconfirmed { placing, landmark, seen: true });
                }
                found = run.models.things_seen(run.memory, &scope.without_hints(), MOST_LISTED);
            }
            let is_measured = |attribute: &&String| attribute.rsplit(' ').next().and_then(colour::named).is_some();
            for attribute in thing.attributes.iter().filter(|attribute| !found.is_empty() && !is_measured(attribute)) {
                run.warn(Warning::Dropped(attribute.clone()));
            }
            found.iter_mut().for_each(|one| one.location = scope.location(one.place));
            Ok(found)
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

    /// The detector and the Video-LLM must not disagree for the answer to be yes or no.
    pub fn presence(&mut self, things: &[Thing], question: &Question) -> Result<Outcome, Halt> {
        let mut scope = self.scope_of_objects();
        let span = question.time.as_ref().map(|time| self.time(time)).transpose()?;
        span.into_iter().for_each(|span| scope.narrow(self.memory, span));
        let mut outcome = Outcome { support: 1.0, segment: span, ..Outcome::default() };
        let mut seen = Some(true);
        for thing in things {
            let sought = self.seen(&Thing { times: Vec::new(), ..thing.clone() }, &scope)?;
            let shown = sought.as_ref().ok().map(|found| found[0].place.keyframe);
            let glimpse = self.glimpse(thing, shown, &scope)?;
            self.notes.extend([("yes".into(), json!(glimpse.yes)), ("prompt".into(), json!(glimpse.prompt))]);
            outcome.keyframes = vec![glimpse.keyframe];
            // It is asked about the thing alone, so its word cannot stand against a landmark or an exclusion.
            let is_plain = glimpse.yes >= PLAINLY_THERE;
            let (here, support) = match &sought {
                Ok(found) if is_plain || (found[0].score >= LIKELY && glimpse.yes >= LIKELY) => {
                    (Some(true), found[0].score.max(glimpse.yes))
                }
                Ok(_) => (None, 0.0),
                Err(_) if is_plain && thing.landmarks.is_empty() && thing.excluded.is_empty() => (None, 0.0),
                Err(_) => (Some(false), 1.0 - self.nearest_miss),
            };
            match (sought, here) {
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
        let finding = Finding::Presence { seen, definite: things.len() > 1 || things.iter().any(|thing| thing.own) };
        Ok(Outcome { finding, confidence: outcome.support, ..outcome })
    }
}
