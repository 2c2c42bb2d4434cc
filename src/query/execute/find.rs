//! Finds a plan's things. Each thing's landmarks, times, attributes and exclusions become constraints on the search.

use std::sync::Arc;

use super::executor::{Executor, StepError};
use super::instances::is_same_instance;
use super::scope::{LandmarkOptions, Preference, SearchScope};
use crate::message::{Relation, Role};
use crate::query::found::Found;
use crate::query::lexicon::{Category, Name};
use crate::query::nouns::same_name;
use crate::query::outcome::{Finding, Missing, Outcome, Warning};
use crate::query::plan::{Landmark, Purpose, Quantity, Sighting, Thing, ThingSpec};
use crate::query::reading::Placement;
use crate::query::score::LIKELY;
use crate::scene::{BoxRef, Memory};

/// The score of an object that was not seen at its landmark is multiplied by this.
const UNCONFIRMED_FACTOR: f32 = 0.6;
/// With no target name to compare against, a box is an excluded thing when its logit for that is within this of its
/// best logit.
const EXCLUSION_MARGIN: f32 = 1.0;
/// A zoom on a landmark takes in this many times its size, when the target is on or in it.
const ZOOM_CONTEXT_WITHIN: f32 = 1.2;
/// The same when the target is beside it.
const ZOOM_CONTEXT_BESIDE: f32 = 2.5;
/// The log-odds added to "the other one" in a keyframe that does not show the first, where it may be the first again.
const MAYBE_SAME_PENALTY: f32 = -1.5;

/// A step's result, as `--explain` prints it.
fn describe(found: &[Found], memory: &Memory) -> String {
    let one = |found: &Found| {
        let t = memory.keyframes()[found.box_ref.keyframe].t;
        let rect = memory.detection(found.box_ref).rect;
        format!("{} at {t:.1} s in {:.2?}, score {:.2}", found.name.text, rect.0, found.score)
    };
    found.iter().map(one).collect::<Vec<_>>().join("; ")
}

impl Executor<'_> {
    fn name_of(&mut self, thing: &Thing) -> Result<Option<Arc<Name>>, StepError> {
        Ok(match &thing.spec {
            ThingSpec::Named(name) | ThingSpec::Another(Some(name)) => Some(self.name(name)?),
            ThingSpec::Earlier | ThingSpec::Another(None) => {
                Some(self.options.earlier.first().ok_or(Missing::Referent)?.name.clone())
            }
            ThingSpec::Person(name) => return Err(Missing::Person(name.clone()).into()),
            ThingSpec::Purpose(_) | ThingSpec::Anything => None,
        })
    }

    /// The object that "it" refers to, if that is still in memory.
    fn earlier(&self) -> Option<Found> {
        self.options.earlier.first()?.found(self.memory)
    }

    /// Adds a landmark's constraint to `scope`, and keeps the landmark itself from being returned.
    fn add_landmark(
        &mut self,
        scope: &mut SearchScope,
        landmark: &Landmark,
        target: Option<&Name>,
    ) -> Result<(), StepError> {
        let Landmark { placement, thing, required } = landmark;
        let mut within = self.scope_of_same_time(scope);
        within.allows_second_look = *required;
        scope.mentioned_names.extend(thing.name().map(String::from));
        let found = match self.find_thing(thing, &within) {
            Ok(mut found) => found.swap_remove(0),
            Err(StepError::Missing(missing)) if !required => {
                self.warn(missing.name().map_or(Warning::NoReferent, |name| Warning::Unconfirmed {
                    placement: *placement,
                    landmark: name.into(),
                    seen: false,
                }));
                scope.unconfirmed |= *placement != Placement::At;
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let mut anchors = found.tube(self.memory).box_refs;
        // Any chair will do for "next to the chair", but not for "next to the red chair".
        if matches!(thing.spec, ThingSpec::Named(_)) && thing.attributes.is_empty() && thing.landmarks.is_empty() {
            // A target's name rejects whatever lies at a falsely detected landmark, so the threshold can be lower.
            // Without a name, anything there would be accepted.
            let min_score = if target.is_some() { within.min_score / 2.0 } else { within.min_score };
            let others = self.sightings(&found, &within).into_iter().filter(|(_, score)| *score >= min_score);
            anchors.extend(others.map(|(box_ref, _)| box_ref));
            anchors.sort_by_key(|box_ref| box_ref.keyframe);
        }
        // Left and right are reliable in a picture. Support and nearness are not, so they are only hints.
        let is_required = *required || matches!(placement, Placement::By(Relation::LeftOf | Relation::RightOf));
        let lexicon = &self.models.lexicon;
        let is_within = matches!(placement, Placement::By(Relation::On | Relation::In));
        let is_part = is_within && target.is_some_and(|target| lexicon.is(target, Category::Part));
        let is_grip = (is_within || *placement == Placement::By(Relation::NextTo))
            && !is_part
            && target.into_iter().chain([&*found.name]).any(|name| lexicon.is(name, Category::Holder));
        // "In the middle of the table" is on it, and so is its leg.
        let is_surface = lexicon.is(&found.name, Category::Support) && !lexicon.is(&found.name, Category::Container);
        let placement = if is_within && (is_surface || is_part) { Placement::By(Relation::On) } else { *placement };
        scope.relate(self.memory, placement, &found.name.text, &anchors, LandmarkOptions { is_required, is_grip });
        let context = if is_within && !is_grip { ZOOM_CONTEXT_WITHIN } else { ZOOM_CONTEXT_BESIDE };
        scope.anchors.push((found.box_ref, context));
        let memory = &*self.memory;
        let is_landmark_itself = |box_ref: &BoxRef| {
            let logit = |name: &Name| memory.detection(*box_ref).logit(&name.embedding);
            target.is_none_or(|target| match same_name(&target.text, &found.name.text) {
                // "The cup next to the blue cup."
                true => !thing.attributes.is_empty(),
                false => is_part || logit(&found.name) > logit(target),
            })
        };
        anchors.retain(is_landmark_itself);
        scope.rule_out(memory, &anchors);
        Ok(())
    }

    /// Rules out every view of the instances that meet `constraints`. A cup that is red in one view is the red cup in
    /// all of them, though the lighting may hide its colour.
    fn rule_out_instances(
        &mut self,
        scope: &mut SearchScope,
        name: &Arc<Name>,
        constraints: &SearchScope,
    ) -> Result<(), StepError> {
        let constraints = constraints.without_second_looks();
        let Some(&box_ref) = self.best_boxes(&constraints, &[(name, 0.0)], 1)?.first() else { return Ok(()) };
        let best = Found::new(name.clone(), box_ref, self.detector_score(box_ref, name, &constraints));
        if best.score >= constraints.min_score && constraints.is_met(box_ref) {
            for instance in self.all_instances(best, &constraints)?.iter().filter(|one| constraints.is_met(one.box_ref))
            {
                scope.rule_out(self.memory, &instance.tube(self.memory).box_refs);
            }
        }
        Ok(())
    }

    /// Rules out every box that is the excluded thing.
    fn exclude(
        &mut self,
        scope: &mut SearchScope,
        excluded: &Thing,
        target: Option<&Arc<Name>>,
    ) -> Result<(), StepError> {
        let is_bare = excluded.attributes.is_empty() && excluded.landmarks.is_empty();
        let own_name = match &excluded.spec {
            ThingSpec::Named(name) => Some(self.name(name)?),
            ThingSpec::Anything if !is_bare => None,
            ThingSpec::Person(_) => {
                self.warn(Warning::NotExcluded);
                return Ok(());
            }
            // "Not that one."
            _ => {
                match self.earlier() {
                    Some(found) => scope.rule_out(self.memory, &found.tube(self.memory).box_refs),
                    None => self.warn(Warning::NoReferent),
                }
                return Ok(());
            }
        };
        scope.mentioned_names.extend(own_name.iter().filter(|_| is_bare).map(|name| name.text.clone()));
        let mut strict = excluded.clone();
        strict.landmarks.iter_mut().for_each(|landmark| landmark.required = true);
        let name = own_name.as_ref().or(target);
        scope.excludes_some |= name.zip(target).is_some_and(|(name, target)| same_name(&name.text, &target.text));
        let constraints = match self.constrain(&strict, name, &self.scope_of_same_time(scope)) {
            // Nothing lies at a landmark that was not seen.
            Err(StepError::Missing(_)) => {
                self.warn(Warning::NotExcluded);
                return Ok(());
            }
            constraints => constraints?,
        };
        if !constraints.preferences.is_empty() {
            // "Not the big one" picks one instance out of several. A lone one would be picked whatever its look.
            match name.map(|name| self.locate(name, false, &constraints)) {
                Some(Ok(found)) if self.all_instances(found.clone(), &constraints)?.len() > 1 => {
                    scope.rule_out(self.memory, &found.tube(self.memory).box_refs)
                }
                Some(Err(StepError::Failed(error))) => return Err(error.into()),
                _ => self.warn(Warning::NotExcluded),
            }
            return Ok(());
        }
        if let Some(name) = name.filter(|_| !is_bare) {
            self.rule_out_instances(scope, name, &constraints)?;
        }
        let memory = &*self.memory;
        let is_excluded = |box_ref: BoxRef| {
            let detection = memory.detection(box_ref);
            let logit_to_beat =
                target.map_or(detection.best_logit - EXCLUSION_MARGIN, |target| detection.logit(&target.embedding));
            let is_kind = |name: &Arc<Name>| {
                target.is_some_and(|target| same_name(&target.text, &name.text))
                    || detection.logit(&name.embedding) > logit_to_beat
            };
            own_name.as_ref().is_none_or(is_kind) && constraints.is_met(box_ref)
        };
        scope.forbid(memory, is_excluded);
        Ok(())
    }

    /// A copy of `within` that has all of `thing`'s constraints added.
    pub fn constrain(
        &mut self,
        thing: &Thing,
        name: Option<&Arc<Name>>,
        within: &SearchScope,
    ) -> Result<SearchScope, StepError> {
        let mut scope = within.clone();
        for time in &thing.times {
            let span = self.time(time)?;
            scope.narrow(self.memory, span);
        }
        scope.preferences.extend(thing.sighting.map(Preference::Sighting));
        scope.add_attributes(self.memory, &thing.attributes);
        let whole = thing.name().and_then(|name| self.models.lexicon.whole_and_part(name)).map(|(whole, _)| Landmark {
            placement: Placement::By(Relation::In),
            thing: Thing::new(ThingSpec::Named(whole.into())),
            required: false,
        });
        for landmark in thing.landmarks.iter().chain(&whole) {
            self.add_landmark(&mut scope, landmark, name.map(|name| &**name))?;
        }
        for excluded in &thing.excluded {
            self.exclude(&mut scope, excluded, name)?;
        }
        if let ThingSpec::Another(_) = thing.spec {
            let Some(first) = self.earlier() else {
                self.warn(Warning::NoReferent);
                return Ok(scope);
            };
            let box_refs = first.tube(self.memory).box_refs;
            scope.rule_out_where(self.memory, &box_refs, is_same_instance);
            scope.min_score = scope.min_score_or(LIKELY);
            scope.penalise(self.memory, MAYBE_SAME_PENALTY, |box_ref| {
                box_refs.iter().all(|shown| shown.keyframe != box_ref.keyframe)
            });
        }
        Ok(scope)
    }

    /// The last answer's object, at a sighting that meets the constraints.
    fn find_referent(&self, found: Found, thing: &Thing, scope: &SearchScope) -> Result<Found, Missing> {
        let mut box_refs = found.tube(self.memory).box_refs;
        box_refs.retain(|&box_ref| scope.allows(box_ref) && scope.is_met(box_ref));
        let box_ref = match thing.sighting {
            Some(Sighting::First) => box_refs.first(),
            Some(Sighting::Last) => box_refs.last(),
            None => box_refs.iter().find(|box_ref| **box_ref == found.box_ref).or(box_refs.last()),
        };
        match box_ref {
            Some(&box_ref) => Ok(Found { box_ref, ..found }),
            None => Err(Missing::Thing {
                name: found.name.text.clone(),
                own: false,
                restriction: scope.restriction(self.memory),
            }),
        }
    }

    /// Searches a scope that already has `thing`'s constraints.
    fn search(
        &mut self,
        thing: &Thing,
        name: Option<&Arc<Name>>,
        scope: &SearchScope,
    ) -> Result<Vec<Found>, StepError> {
        let mut found = match (&thing.spec, name, self.earlier()) {
            (ThingSpec::Purpose(purpose), ..) => return self.find_for_purpose(purpose, scope),
            (ThingSpec::Earlier, _, Some(found)) if thing.quantity == Quantity::One => {
                self.find_referent(found, thing, scope)?
            }
            (ThingSpec::Another(_), Some(name), Some(_)) => {
                self.locate(name, thing.own, scope).map_err(|error| match error {
                    StepError::Missing(_) => Missing::Another(name.text.clone()).into(),
                    other => other,
                })?
            }
            (_, Some(name), _) => self.locate(name, thing.own, scope)?,
            (_, None, _) => self.anything(scope)?,
        };
        found.own = thing.own;
        Ok(match thing.quantity {
            Quantity::One => vec![found],
            Quantity::Several(count) => self.all_instances(found, scope)?.into_iter().take(count).collect(),
            Quantity::All => self.all_instances(found, scope)?,
        })
    }

    /// [`Self::find_thing`], without recording a step.
    fn find_unrecorded(&mut self, thing: &Thing, within: &SearchScope) -> Result<Vec<Found>, StepError> {
        let name = self.name_of(thing)?;
        let scope = self.constrain(thing, name.as_ref(), within)?;
        let mut found = self.search(thing, name.as_ref(), &scope);
        let meets_hints = |found: &Vec<Found>| scope.hints().all(|hint| hint.is_met(found[0].box_ref));
        let has_hints = scope.hints().next().is_some();
        let has_failed = matches!(found, Err(StepError::Failed(_)));
        if has_hints && !has_failed && !found.as_ref().is_ok_and(meets_hints) {
            found = self.search(thing, name.as_ref(), &scope.without_hints());
        }
        let mut found = found?;
        for one in &mut found {
            let mut is_unconfirmed = scope.unconfirmed;
            for (placement, landmark) in
                scope.hints().filter(|hint| !hint.is_met(one.box_ref)).filter_map(|hint| hint.landmark.clone())
            {
                is_unconfirmed |= placement != Placement::At;
                self.warn(Warning::Unconfirmed { placement, landmark, seen: true });
            }
            one.score *= if is_unconfirmed { UNCONFIRMED_FACTOR } else { 1.0 };
            one.location = scope.location(one.box_ref);
            one.role = thing.role;
            if thing.role != Role::Landmark {
                self.add_location(one)?;
            }
        }
        for preference in &scope.preferences {
            if let Preference::Phrase(word) = preference {
                self.warn(Warning::Unchecked(word.clone()));
            }
        }
        if let Quantity::Several(wanted) = thing.quantity
            && found.len() < wanted
        {
            self.warn(Warning::Fewer { wanted, found: found.len() });
        }
        // The built-in threshold applies to the box's own score, but a client's applies to the final score, after
        // penalties.
        let label = found[0].name.text.clone();
        found.retain(|one| !scope.min_score_is_given || one.score >= scope.min_score);
        if found.is_empty() {
            let restriction = scope.restriction(self.memory);
            return Err(Missing::Thing { name: label, own: thing.own, restriction }.into());
        }
        Ok(found)
    }

    /// Finds `thing` within a scope, as one step of the plan. It returns at least one object, the best first.
    pub fn find_thing(&mut self, thing: &Thing, within: &SearchScope) -> Result<Vec<Found>, StepError> {
        let (module, text) = match &thing.spec {
            ThingSpec::Purpose(purpose) => ("task", Some(&purpose.text[..])),
            ThingSpec::Anything => ("anything", None),
            _ => ("locate", thing.name()),
        };
        let work = |executor: &mut Self| executor.find_unrecorded(thing, within);
        self.step(module, text, work, |found, memory| describe(found, memory))
    }

    /// Executes [`Plan::Find`](crate::query::plan::Plan::Find). `things` are in the order of their roles.
    pub fn find(&mut self, things: &[Thing]) -> Result<Outcome, StepError> {
        let mut scope = self.scope_of_objects();
        let mut found: Vec<Found> = Vec::new();
        let mut missing: Vec<Missing> = Vec::new();
        // With no targets, the tools or the destination are what is asked for.
        let is_known = |thing: &&Thing| thing.spec != ThingSpec::Earlier || !self.options.earlier.is_empty();
        let leading = things.iter().find(is_known).map_or(Role::Target, |first| first.role);
        for thing in things {
            match self.find_thing(thing, &scope) {
                Ok(more) => {
                    for one in &more {
                        scope.rule_out(self.memory, &one.tube(self.memory).box_refs);
                    }
                    found.extend(more);
                }
                Err(StepError::Missing(Missing::Referent)) if thing.role != leading => self.warn(Warning::NoReferent),
                Err(StepError::Missing(Missing::Purpose(None, _)))
                    if matches!(thing.spec, ThingSpec::Purpose(Purpose { implied: true, .. })) => {}
                Err(StepError::Missing(why)) => missing.push(why),
                Err(error) => return Err(error),
            }
        }
        if found.iter().any(|one| one.role <= leading) {
            return Ok(Outcome { missing, ..Outcome::with_things(Finding::Things, found) });
        }
        // What else the task needs is still given, in its own role.
        let confidence = 1.0 - self.best_rejected_score;
        Ok(Outcome { missing, confidence, support: 0.0, ..Outcome::with_things(Finding::NotFound, found) })
    }
}
