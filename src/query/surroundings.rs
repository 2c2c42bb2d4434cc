//! What an object rests on or in, or else what is next to it.

use std::collections::HashSet;
use std::sync::Arc;

use super::census::POSSIBLE;
use super::evidence::Views;
use super::lexicon::{Kind, Name};
use super::nouns::share_a_word;
use super::outcome::Found;
use super::reading::Placing;
use super::run::Run;
use super::scope::{RELATED, Scope, placing_fit};
use super::score::chance;
use crate::Result;
use crate::message::Relation;
use crate::scene::BoxRef;

/// A support has at least this many times the area of what it holds, and a container the second.
const LARGER: [f32; 2] = [1.5, 2.5];
/// The least probability of a support, and of a container, which is more often a large thing behind the object.
/// The object speaks for them too, so after a second look they need less than a neighbour does.
const VERIFIED: [f32; 2] = [0.25, 0.6];
const UNVERIFIED: f32 = 0.7;
/// The log-odds taken from a support or a container that is not a usual one.
const UNUSUAL: f32 = -1.2;
/// A box with more of the picture than this lies around anything in view, and so contains nothing.
const LARGEST_CONTAINER: f32 = 0.6;
/// The object's views that vote on its support, and the names that are tried, from the most votes on.
const VOTERS: usize = 5;
const TRIED: usize = 2;
/// A thing with more of the picture than this is not said to rest on anything.
const LARGEST: f32 = 0.25;
/// Neighbours that are named, the nearest first, and the least logit of one.
const NEIGHBOURS: usize = 4;
const PLAIN: f32 = -2.0;

/// A box that may bear or contain an object, under one name.
struct Bearer {
    place: BoxRef,
    relation: Relation,
    name: Arc<Name>,
    score: f32,
}

impl Run<'_> {
    fn lies(&self, place: BoxRef, relation: Relation, other: BoxRef) -> bool {
        let [rect, anchor] = [place, other].map(|place| self.memory.detection(place).rect);
        placing_fit(Placing::By(relation), rect, anchor, self.memory.keyframes()[place.keyframe].aspect) > RELATED
    }

    /// What may bear a thing of the name `own` in a relation, each with its log-odds before anything is seen.
    fn bearing_names(&self, relation: Relation, own: &Name) -> Vec<(Arc<Name>, f32)> {
        let lexicon = &self.models.lexicon;
        let names = lexicon.of_kind(if relation == Relation::On { Kind::Support } else { Kind::Container });
        let is_other = |name: &Arc<Name>| name.known_as.iter().all(|text| !share_a_word(text, &own.text));
        let with_prior = |name: Arc<Name>| (name.clone(), if lexicon.is(&name, Kind::Usual) { 0.0 } else { UNUSUAL });
        names.into_iter().filter(is_other).map(with_prior).collect()
    }

    /// The boxes under or around the one at `place`, each with its likeliest name.
    fn bearers(&self, place: BoxRef, names: &[Vec<(Arc<Name>, f32)>; 2]) -> Vec<Bearer> {
        let rect = self.memory.detection(place).rect;
        let scope = self.scope_of_one_view(place.keyframe);
        let mut bearers = Vec::new();
        let kinds = [(Relation::On, 0.4, LARGER[0], 1.0), (Relation::In, 0.85, LARGER[1], LARGEST_CONTAINER)];
        for ((relation, within, larger, largest), names) in kinds.into_iter().zip(names) {
            for other in self.memory.places_in(place.keyframe) {
                let seen = self.memory.detection(other);
                let is_around =
                    (larger * rect.area()..=largest).contains(&seen.rect.area()) && seen.rect.overlap(rect) >= within;
                let logits = names.iter().map(|(name, prior)| (seen.logit(&name.embedding) + prior, name, prior));
                if is_around && self.lies(place, relation, other) {
                    bearers.extend(logits.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name, prior)| {
                        let claim = Views::of(self.memory, other, &scope).claim(self.memory, name);
                        Bearer {
                            place: other,
                            relation,
                            name: name.clone(),
                            score: chance(self.models.grounding.shown(&claim) + prior),
                        }
                    }));
                }
            }
        }
        bearers
    }

    /// The same box under the name that both networks find likeliest, if the verifier can be had.
    fn verified(&mut self, bearer: &Bearer, own: &Name) -> Result<Option<Bearer>> {
        let Some(opinion) = self.opinion(bearer.place)? else { return Ok(None) };
        let views = Views::of(self.memory, bearer.place, &self.scope_of_one_view(bearer.place.keyframe));
        let mut rated = Vec::new();
        for (name, prior) in self.bearing_names(bearer.relation, own) {
            rated.push(Bearer {
                score: chance(self.log_odds(&views, Some(&opinion), &name)? + prior),
                name,
                ..*bearer
            });
        }
        Ok(rated.into_iter().max_by(|a, b| a.score.total_cmp(&b.score)))
    }

    /// The best box of each name that may bear `found`, from the most votes of its views on. A smaller box counts for
    /// more, as a tray does than its table. A thing that was carried has only the one view.
    fn elected(&self, found: &Found) -> Vec<Bearer> {
        let mut views = if found.handling.is_some() { vec![found.place] } else { found.tube(self.memory).places };
        views.sort_by_key(|view| view.keyframe.abs_diff(found.place.keyframe));
        let vote = |bearer: &Bearer| bearer.score * self.memory.detection(bearer.place).rect.area().powf(-0.3);
        let names = [Relation::On, Relation::In].map(|relation| self.bearing_names(relation, &found.name));
        let mut tally: Vec<(f32, Bearer)> = Vec::new();
        for view in views.into_iter().take(VOTERS) {
            let mut bearers = self.bearers(view, &names);
            bearers.sort_by(|a, b| vote(b).total_cmp(&vote(a)));
            let mut named = HashSet::new();
            for bearer in
                bearers.into_iter().filter(|one| named.insert((one.name.text.clone(), one.relation == Relation::On)))
            {
                let is_same = |known: &Bearer| known.name.text == bearer.name.text && known.relation == bearer.relation;
                match tally.iter_mut().find(|(_, known)| is_same(known)) {
                    Some((votes, known)) => {
                        *votes += vote(&bearer);
                        if bearer.score > known.score {
                            *known = bearer;
                        }
                    }
                    None => tally.push((vote(&bearer), bearer)),
                }
            }
        }
        tally.sort_by(|a, b| b.0.total_cmp(&a.0));
        tally.into_iter().map(|(_, bearer)| bearer).filter(|bearer| bearer.score >= POSSIBLE).collect()
    }

    /// What `found` rests on or in. The verifier has a say when the query asks where.
    pub fn support(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        if self.memory.detection(found.place).rect.area() > LARGEST
            || self.models.lexicon.is(&found.name, Kind::Fixture)
        {
            return Ok(None);
        }
        for bearer in self.elected(found).into_iter().take(TRIED) {
            let seen = self.memory.detection(bearer.place);
            let is_plain =
                bearer.relation == Relation::On && seen.logit(&bearer.name.embedding) > seen.best_logit - 0.3;
            let verified = if self.options.asks_where { self.verified(&bearer, &found.name)? } else { None };
            let holds = match verified {
                Some(one) => Some(one).filter(|one| one.score >= VERIFIED[usize::from(one.relation == Relation::In)]),
                None => Some(bearer).filter(|one| is_plain && one.score >= UNVERIFIED),
            };
            if let Some(Bearer { relation, name, .. }) = holds {
                return Ok(Some((relation, name.text.clone())));
            }
        }
        Ok(None)
    }

    fn neighbour(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        let scope: Scope = self.scope_of_one_view(found.place.keyframe);
        let rect = self.memory.detection(found.place).rect;
        let is_beside = |other: &BoxRef| {
            let seen = self.memory.detection(*other);
            seen.best_logit >= PLAIN
                && seen.rect.overlap(rect) < 0.3
                && self.lies(found.place, Relation::NextTo, *other)
        };
        let mut near: Vec<BoxRef> = self.memory.places_in(found.place.keyframe).filter(is_beside).collect();
        let distance = |other: &BoxRef| {
            let [x, y] = self.memory.detection(*other).rect.centre();
            (x - rect.centre()[0]).hypot(y - rect.centre()[1])
        };
        near.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        for other in near.into_iter().take(NEIGHBOURS) {
            // The detector's own best name is too often wrong to be offered unasked.
            let is_verified = self.options.asks_where || self.memory.crop_embedding(other).is_some();
            let named = if is_verified { self.identify(other, &scope, true)? } else { None };
            let Some((name, score)) = named else { continue };
            let is_like = name.known_as.iter().any(|text| share_a_word(text, &found.name.text));
            if score >= UNVERIFIED && !is_like && !self.models.lexicon.is(&name, Kind::Backdrop) {
                return Ok(Some((Relation::NextTo, name.text.clone())));
            }
        }
        Ok(None)
    }

    /// Gives `found` its place, unless a landmark has, and its history.
    pub fn situate(&mut self, found: &mut Found) -> Result<()> {
        found.handling = self.handling(found);
        let t = self.memory.keyframes()[found.place.keyframe].t;
        let holder = found.handling.as_ref().filter(|handling| handling.is_held_at(t));
        let held = holder.map(|handling| (Relation::In, handling.holder.clone()));
        if found.location.is_none() && !self.models.lexicon.is(&found.name, Kind::Backdrop) {
            found.location = if held.is_some() { held } else { self.support(found)? };
            if found.location.is_none() {
                found.location = self.neighbour(found)?;
            }
        }
        Ok(())
    }
}
