//! What an object rests on or in, or else what is next to it.

use std::sync::Arc;

use super::census::POSSIBLE;
use super::lexicon::{Kind, Name};
use super::nouns::share_a_word;
use super::outcome::Found;
use super::reading::Placing;
use super::run::Run;
use super::scope::{RELATED, Scope, placing_fit};
use crate::Result;
use crate::message::Relation;
use crate::scene::Place;

/// A support has at least this many times the area of what it holds.
const LARGER: f32 = 1.5;
/// The least probability of a support, and of a container, which is more often a large thing behind the object.
/// The object speaks for them too, so after a second look they need less than a neighbour does.
const VERIFIED: [f32; 2] = [0.25, 0.5];
const UNVERIFIED: f32 = 0.7;
/// Boxes that the verifier is shown when the query asks where.
const MOST_VERIFIED: usize = 2;
/// A thing with more of the picture than this is not said to rest on anything; nor is a support with more than the second.
const LARGEST: [f32; 2] = [0.25, 0.04];
/// Neighbours that are named, the nearest first, and the least logit of one.
const NEIGHBOURS: usize = 4;
const PLAIN: f32 = -2.0;

impl Run<'_> {
    fn lies(&self, place: Place, relation: Relation, other: Place) -> bool {
        let [rect, anchor] = [place, other].map(|place| self.memory.detection(place).rect);
        placing_fit(Placing::By(relation), rect, anchor, self.memory.keyframes()[place.keyframe].aspect) > RELATED
    }

    /// The likeliest support or container in the keyframe of `found`. A smaller one is preferred, as a tray is to its table.
    pub fn support(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        let scope = self.scope_of_one_view(found.place.keyframe);
        let rect = self.memory.detection(found.place).rect;
        let lexicon = &self.models.lexicon;
        let is_furniture = lexicon.is(&found.name, Kind::Support) || lexicon.is(&found.name, Kind::Container);
        if rect.area() > LARGEST[usize::from(is_furniture)] {
            return Ok(None);
        }
        let mut holders = Vec::new();
        for (kind, relation, within) in [(Kind::Support, Relation::On, 0.4), (Kind::Container, Relation::In, 0.85)] {
            let mut names = lexicon.of_kind(kind);
            names.retain(|name| name.known_as.iter().all(|text| !share_a_word(text, &found.name.text)));
            for other in self.memory.places_in(found.place.keyframe) {
                let seen = self.memory.detection(other);
                let is_around = seen.rect.area() >= LARGER * rect.area() && seen.rect.overlap(rect) >= within;
                if is_around && self.lies(found.place, relation, other) {
                    let rate = |name: &Arc<Name>| (other, relation, name.clone(), self.first_look(other, name, &scope));
                    holders.extend(names.iter().map(rate));
                }
            }
        }
        holders.sort_by(|a, b| b.3.total_cmp(&a.3));
        let mut verified: Vec<Place> = Vec::new();
        let mut rated = Vec::new();
        for (other, relation, name, mut score) in holders.into_iter().take_while(|one| one.3 >= POSSIBLE / 2.0) {
            if self.options.asks_where
                && self.options.checks
                && verified.len() < MOST_VERIFIED
                && !verified.contains(&other)
            {
                verified.push(other);
            }
            let mut least = UNVERIFIED;
            if verified.contains(&other) && self.opinion(other)?.is_some() {
                (score, least) =
                    (self.second_look(other, &name, &scope)?, VERIFIED[usize::from(relation == Relation::In)]);
            }
            let seen = self.memory.detection(other);
            let is_plain =
                least < UNVERIFIED || (relation == Relation::On && seen.logit(&name.embedding) > seen.best_logit - 0.3);
            rated.extend(
                (score >= least && is_plain)
                    .then(|| (score.ln() - 0.3 * seen.rect.area().ln(), relation, name.text.clone())),
            );
        }
        Ok(rated.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, relation, name)| (relation, name)))
    }

    fn neighbour(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        let scope: Scope = self.scope_of_one_view(found.place.keyframe);
        let rect = self.memory.detection(found.place).rect;
        let is_beside = |other: &Place| {
            let seen = self.memory.detection(*other);
            seen.best_logit >= PLAIN
                && seen.rect.overlap(rect) < 0.3
                && self.lies(found.place, Relation::NextTo, *other)
        };
        let mut near: Vec<Place> = self.memory.places_in(found.place.keyframe).filter(is_beside).collect();
        let distance = |other: &Place| {
            let [x, y] = self.memory.detection(*other).rect.centre();
            (x - rect.centre()[0]).hypot(y - rect.centre()[1])
        };
        near.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        for other in near.into_iter().take(NEIGHBOURS) {
            let Some((name, score)) = self.identify(other, &scope, false)? else { continue };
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
