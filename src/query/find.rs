//! Finds a plan's things: each within its landmarks, times and attributes, and clear of what is excluded.

use std::sync::Arc;

use super::census::is_one_instance;
use super::lexicon::{Kind, Name};
use super::nouns::same_name;
use super::outcome::{Finding, Found, Missing, Outcome, Warning};
use super::plan::{Landmark, Purpose, Quantity, Sighting, Thing, What};
use super::reading::Placing;
use super::run::{Halt, Run};
use super::scope::{Preference, Scope};
use super::score::LIKELY;
use crate::message::{Relation, Role};
use crate::scene::{BoxRef, Memory};

/// An object that was not seen at its landmark keeps this share of its score.
const UNCONFIRMED: f32 = 0.6;
/// With no name to compare, a box is an excluded thing when its logit for that is within this of its best name's.
const AS_LIKELY: f32 = 1.0;
/// A closer look at a landmark takes in this many times its size: for what is on or in it, and for what is beside it.
const AROUND: [f32; 2] = [1.2, 2.5];
/// The log-odds taken from "the other one" in a keyframe that does not show the first, where it may be the first again.
const MAYBE_THE_SAME: f32 = -1.5;

fn describe(found: &[Found], memory: &Memory) -> String {
    let one = |found: &Found| {
        let t = memory.keyframes()[found.place.keyframe].t;
        let rect = memory.detection(found.place).rect;
        format!("{} at {t:.1} s in {:.2?}, score {:.2}", found.name.text, rect.0, found.score)
    };
    found.iter().map(one).collect::<Vec<_>>().join("; ")
}

impl Run<'_> {
    fn name_of(&mut self, thing: &Thing) -> Result<Option<Arc<Name>>, Halt> {
        Ok(match &thing.what {
            What::Named(name) | What::Another(Some(name)) => Some(self.name(name)?),
            What::Earlier | What::Another(None) => {
                Some(self.options.earlier.first().ok_or(Missing::Referent)?.name.clone())
            }
            What::Person(name) => return Err(Missing::Person(name.clone()).into()),
            What::Purpose(_) | What::Anything => None,
        })
    }

    fn earlier(&self) -> Option<Found> {
        self.options.earlier.first()?.found(self.memory)
    }

    /// Narrows `scope` to a landmark, and keeps that from being returned itself.
    fn place(&mut self, scope: &mut Scope, landmark: &Landmark, sought: Option<&Name>) -> Result<(), Halt> {
        let Landmark { placing, thing, required } = landmark;
        let mut within = self.scope_of_same_time(scope);
        within.checks = *required;
        scope.besides.extend(thing.name().map(String::from));
        let found = match self.seek(thing, &within) {
            Ok(mut found) => found.swap_remove(0),
            Err(Halt::Missing(missing)) if !required => {
                self.warn(missing.name().map_or(Warning::NoReferent, |name| Warning::Unconfirmed {
                    placing: *placing,
                    landmark: name.into(),
                    seen: false,
                }));
                scope.unconfirmed |= *placing != Placing::At;
                return Ok(());
            }
            Err(halt) => return Err(halt),
        };
        let mut anchors = found.tube(self.memory).places;
        // Any chair will do for "next to the chair", but not for "next to the red chair".
        if matches!(thing.what, What::Named(_)) && thing.attributes.is_empty() && thing.landmarks.is_empty() {
            // A name weeds out what lies at a false landmark. With none, anything there would be taken.
            let least = if sought.is_some() { within.least / 2.0 } else { within.least };
            let others = self.sightings(&found, &within).into_iter().filter(|(_, score)| *score >= least);
            anchors.extend(others.map(|(place, _)| place));
            anchors.sort_by_key(|place| place.keyframe);
        }
        // Left and right are plain in a picture. Support and nearness are not, so they rule nothing out.
        let binds = *required || matches!(placing, Placing::By(Relation::LeftOf | Relation::RightOf));
        let lexicon = &self.models.lexicon;
        let is_within = matches!(placing, Placing::By(Relation::On | Relation::In));
        let is_part = is_within && sought.is_some_and(|sought| lexicon.is(sought, Kind::Part));
        let is_grip = (is_within || *placing == Placing::By(Relation::NextTo))
            && !is_part
            && sought.into_iter().chain([&*found.name]).any(|name| lexicon.is(name, Kind::Holder));
        // "In the middle of the table" is on it, and so is its leg.
        let is_open = lexicon.is(&found.name, Kind::Support) && !lexicon.is(&found.name, Kind::Container);
        let placing = if is_within && (is_open || is_part) { Placing::By(Relation::On) } else { *placing };
        scope.relate(self.memory, placing, &found.name.text, &anchors, [binds, is_grip]);
        scope.anchors.push((found.place, AROUND[usize::from(!is_within || is_grip)]));
        let memory = &*self.memory;
        let outdoes = |place: &BoxRef| {
            let logit = |name: &Name| memory.detection(*place).logit(&name.embedding);
            sought.is_none_or(|sought| match same_name(&sought.text, &found.name.text) {
                // "The cup next to the blue cup."
                true => !thing.attributes.is_empty(),
                false => is_part || logit(&found.name) > logit(sought),
            })
        };
        anchors.retain(outdoes);
        scope.rule_out(memory, &anchors);
        Ok(())
    }

    /// A cup that is red in one view is the red cup in all, though the light may hide that.
    fn rule_out_instances(&mut self, scope: &mut Scope, name: &Arc<Name>, demands: &Scope) -> Result<(), Halt> {
        let demands = Scope { checks: false, ..demands.clone() };
        let Some(&place) = self.best_boxes(&demands, &[(name, 0.0)], 1)?.first() else { return Ok(()) };
        let best = Found::new(name.clone(), place, self.first_look(place, name, &demands));
        if best.score >= demands.least && demands.is_met(place) {
            for instance in self.all_like(best, &demands)?.iter().filter(|one| demands.is_met(one.place)) {
                scope.rule_out(self.memory, &instance.tube(self.memory).places);
            }
        }
        Ok(())
    }

    /// Rules out every box that is the excluded thing.
    fn exclude(&mut self, scope: &mut Scope, excluded: &Thing, sought: Option<&Arc<Name>>) -> Result<(), Halt> {
        let is_bare = excluded.attributes.is_empty() && excluded.landmarks.is_empty();
        let own_name = match &excluded.what {
            What::Named(name) => Some(self.name(name)?),
            What::Anything if !is_bare => None,
            What::Person(_) => {
                self.warn(Warning::NotExcluded);
                return Ok(());
            }
            // "Not that one."
            _ => {
                match self.earlier() {
                    Some(found) => scope.rule_out(self.memory, &found.tube(self.memory).places),
                    None => self.warn(Warning::NoReferent),
                }
                return Ok(());
            }
        };
        scope.besides.extend(own_name.iter().filter(|_| is_bare).map(|name| name.text.clone()));
        let mut strict = excluded.clone();
        strict.landmarks.iter_mut().for_each(|landmark| landmark.required = true);
        let name = own_name.as_ref().or(sought);
        scope.excludes_some |= name.zip(sought).is_some_and(|(name, sought)| same_name(&name.text, &sought.text));
        let demands = match self.demands(&strict, name, &self.scope_of_same_time(scope)) {
            // Nothing lies at a landmark that was not seen.
            Err(Halt::Missing(_)) => {
                self.warn(Warning::NotExcluded);
                return Ok(());
            }
            demands => demands?,
        };
        if !demands.preferences.is_empty() {
            // "Not the big one" picks one instance out of several. A lone one would be picked whatever its look.
            match name.map(|name| self.locate(name, false, &demands)) {
                Some(Ok(found)) if self.all_like(found.clone(), &demands)?.len() > 1 => {
                    scope.rule_out(self.memory, &found.tube(self.memory).places)
                }
                Some(Err(Halt::Failed(error))) => return Err(error.into()),
                _ => self.warn(Warning::NotExcluded),
            }
            return Ok(());
        }
        if let Some(name) = name.filter(|_| !is_bare) {
            self.rule_out_instances(scope, name, &demands)?;
        }
        let memory = &*self.memory;
        let is_it = |place: BoxRef| {
            let seen = memory.detection(place);
            let rival = sought.map_or(seen.best_logit - AS_LIKELY, |sought| seen.logit(&sought.embedding));
            let is_kind = |name: &Arc<Name>| {
                sought.is_some_and(|sought| same_name(&sought.text, &name.text)) || seen.logit(&name.embedding) > rival
            };
            own_name.as_ref().is_none_or(is_kind) && demands.is_met(place)
        };
        scope.forbid(memory, is_it);
        Ok(())
    }

    /// `within`, with all that is demanded of `thing`.
    pub fn demands(&mut self, thing: &Thing, name: Option<&Arc<Name>>, within: &Scope) -> Result<Scope, Halt> {
        let mut scope = within.clone();
        for time in &thing.times {
            let span = self.time(time)?;
            scope.narrow(self.memory, span);
        }
        scope.preferences.extend(thing.sighting.map(Preference::Sighting));
        scope.describe(self.memory, &thing.attributes);
        let whole = thing.name().and_then(|name| self.models.lexicon.whole_and_part(name)).map(|(whole, _)| Landmark {
            placing: Placing::By(Relation::In),
            thing: Thing::new(What::Named(whole.into())),
            required: false,
        });
        for landmark in thing.landmarks.iter().chain(&whole) {
            self.place(&mut scope, landmark, name.map(|name| &**name))?;
        }
        for excluded in &thing.excluded {
            self.exclude(&mut scope, excluded, name)?;
        }
        if let What::Another(_) = thing.what {
            let Some(first) = self.earlier() else {
                self.warn(Warning::NoReferent);
                return Ok(scope);
            };
            let places = first.tube(self.memory).places;
            scope.rule_out_where(self.memory, &places, is_one_instance);
            scope.least = scope.least_or(LIKELY);
            scope.doubt(self.memory, MAYBE_THE_SAME, |place| {
                places.iter().all(|shown| shown.keyframe != place.keyframe)
            });
        }
        Ok(scope)
    }

    /// The last answer's object, at a sighting that meets the demands.
    fn again(&self, found: Found, thing: &Thing, scope: &Scope) -> Result<Found, Missing> {
        let mut places = found.tube(self.memory).places;
        places.retain(|&place| scope.allows(place) && scope.is_met(place));
        let place = match thing.sighting {
            Some(Sighting::First) => places.first(),
            Some(Sighting::Last) => places.last(),
            None => places.iter().find(|place| **place == found.place).or(places.last()),
        };
        match place {
            Some(&place) => Ok(Found { place, ..found }),
            None => Err(Missing::Thing { name: found.name.text.clone(), own: false, bound: scope.bound(self.memory) }),
        }
    }

    fn search(&mut self, thing: &Thing, name: Option<&Arc<Name>>, scope: &Scope) -> Result<Vec<Found>, Halt> {
        let mut found = match (&thing.what, name, self.earlier()) {
            (What::Purpose(purpose), ..) => return self.serve(purpose, scope),
            (What::Earlier, _, Some(found)) if thing.quantity == Quantity::One => self.again(found, thing, scope)?,
            (What::Another(_), Some(name), Some(_)) => {
                self.locate(name, thing.own, scope).map_err(|halt| match halt {
                    Halt::Missing(_) => Missing::Another(name.text.clone()).into(),
                    other => other,
                })?
            }
            (_, Some(name), _) => self.locate(name, thing.own, scope)?,
            (_, None, _) => self.anything(scope)?,
        };
        found.own = thing.own;
        Ok(match thing.quantity {
            Quantity::One => vec![found],
            Quantity::Several(count) => self.all_like(found, scope)?.into_iter().take(count).collect(),
            Quantity::All => self.all_like(found, scope)?,
        })
    }

    fn seek_unlisted(&mut self, thing: &Thing, within: &Scope) -> Result<Vec<Found>, Halt> {
        let name = self.name_of(thing)?;
        let scope = self.demands(thing, name.as_ref(), within)?;
        let mut found = self.search(thing, name.as_ref(), &scope);
        let is_placed = |found: &Vec<Found>| scope.hints().all(|hint| hint.is_met(found[0].place));
        if scope.hints().next().is_some()
            && !matches!(found, Err(Halt::Failed(_)))
            && !found.as_ref().is_ok_and(is_placed)
        {
            found = self.search(thing, name.as_ref(), &scope.without_hints());
        }
        let mut found = found?;
        for one in &mut found {
            let mut is_unconfirmed = scope.unconfirmed;
            for (placing, landmark) in
                scope.hints().filter(|hint| !hint.is_met(one.place)).filter_map(|hint| hint.landmark.clone())
            {
                is_unconfirmed |= placing != Placing::At;
                self.warn(Warning::Unconfirmed { placing, landmark, seen: true });
            }
            one.score *= if is_unconfirmed { UNCONFIRMED } else { 1.0 };
            one.location = scope.location(one.place);
            one.role = thing.role;
            if thing.role != Role::Landmark {
                self.situate(one)?;
            }
        }
        for preference in &scope.preferences {
            if let Preference::Look(word) = preference {
                self.warn(Warning::Unchecked(word.clone()));
            }
        }
        match thing.quantity {
            Quantity::Several(wanted) if found.len() < wanted => {
                self.warn(Warning::Fewer { wanted, found: found.len() })
            }
            _ => {}
        }
        // The built-in threshold is for the box alone, but a client's is for the score that it is given.
        let label = found[0].name.text.clone();
        found.retain(|one| !scope.least_is_given || one.score >= scope.least);
        match found.is_empty() {
            true => Err(Missing::Thing { name: label, own: thing.own, bound: scope.bound(self.memory) }.into()),
            false => Ok(found),
        }
    }

    /// At least one, the best first.
    pub fn seek(&mut self, thing: &Thing, within: &Scope) -> Result<Vec<Found>, Halt> {
        let (module, text) = match &thing.what {
            What::Purpose(purpose) => ("task", Some(&purpose.text[..])),
            What::Anything => ("anything", None),
            _ => ("locate", thing.name()),
        };
        self.step(module, text, |run| run.seek_unlisted(thing, within), |found, memory| describe(found, memory))
    }

    /// `things` are in the order of their roles.
    pub fn find(&mut self, things: &[Thing]) -> Result<Outcome, Halt> {
        let mut scope = self.scope_of_objects();
        let mut found: Vec<Found> = Vec::new();
        let mut missing: Vec<Missing> = Vec::new();
        // With no targets, the tools or the destination are what is asked for.
        let is_known = |thing: &&Thing| thing.what != What::Earlier || !self.options.earlier.is_empty();
        let leading = things.iter().find(is_known).map_or(Role::Target, |first| first.role);
        for thing in things {
            match self.seek(thing, &scope) {
                Ok(more) => {
                    more.iter().for_each(|one| scope.rule_out(self.memory, &one.tube(self.memory).places));
                    found.extend(more);
                }
                Err(Halt::Missing(Missing::Referent)) if thing.role != leading => self.warn(Warning::NoReferent),
                Err(Halt::Missing(Missing::Purpose(None, _)))
                    if matches!(thing.what, What::Purpose(Purpose { implied: true, .. })) => {}
                Err(Halt::Missing(why)) => missing.push(why),
                Err(halt) => return Err(halt),
            }
        }
        if found.iter().any(|one| one.role <= leading) {
            return Ok(Outcome { missing, ..Outcome::with_things(Finding::Things, found) });
        }
        // What else the task needs is still given, in its own role.
        let confidence = 1.0 - self.nearest_miss;
        Ok(Outcome { missing, confidence, support: 0.0, ..Outcome::with_things(Finding::NotFound, found) })
    }
}
