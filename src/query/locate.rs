//! A thing by its name, or whatever is there; and the choice of an instance and of its sighting.

use std::sync::Arc;

use super::census::{COUNTED, PLAIN, POSSIBLE};
use super::lexicon::{Kind, Name};
use super::outcome::{Found, Missing};
use super::plan::Sighting;
use super::run::{Halt, Run};
use super::scope::{Preference, Scope};
use super::score::LIKELY;
use crate::scene::{BoxRef, SAME_COLOURS};
use crate::{Rect, Result};

/// An instance that is picked by its order or by a word keeps this share of its score, since one that was not
/// detected, or a word that was not understood, makes the choice wrong.
const PICKED: f32 = 0.8;
/// Sightings in doubt that are verified, on the way back from the newest.
const MOST_DOUBTFUL: usize = 4;
/// An object's own later sighting may fit the demands this badly, as when shade dulls its colour.
const OWN_UNFIT: f32 = -3.0;
/// A box with its colours and this cosine with its embedding is taken for a sighting of it from this score.
const LOOKALIKE: [f32; 2] = [0.7, 0.3];
/// "The left one" is chosen among those that have this share of the best one's score.
pub const RIVAL: f32 = 0.65;
/// Instances that a word such as "wooden" chooses among.
const DESCRIBED: usize = 4;
/// Boxes that are named, in the search for the most prominent thing, and those of them that are verified.
const NAMED: [usize; 2] = [24, 3];

fn off_centre(rect: Rect) -> f32 {
    (rect.centre()[0] - 0.5).abs()
}

impl Run<'_> {
    /// The earliest or the latest good sighting: of the object that was found, or plainly of another like it.
    pub fn sighting(&mut self, found: Found, which: Sighting, scope: &Scope) -> Result<Found> {
        let own = found.tube(self.memory).places;
        let mut all = self.sightings(&found, scope);
        let fits = |place: &&BoxRef| scope.allows(**place) && scope.fit(**place) > OWN_UNFIT;
        all.retain(|(place, _)| !own.contains(place));
        all.extend(own.iter().filter(fits).map(|&place| (place, self.first_look(place, &found.name, scope))));
        let lead = |place: &BoxRef| match which {
            Sighting::First => found.place.keyframe as i64 - place.keyframe as i64,
            Sighting::Last => place.keyframe as i64 - found.place.keyframe as i64,
        };
        all.retain(|(place, _)| lead(place) > 0);
        let is_own = |place: &BoxRef| own.contains(place);
        all.sort_by(|a, b| (lead(&b.0), is_own(&b.0)).cmp(&(lead(&a.0), is_own(&a.0))).then(b.1.total_cmp(&a.1)));
        let mut doubtful = 0;
        for (place, mut score) in all {
            let (least, plain) = match self.memory.likeness(found.place, place) {
                _ if is_own(&place) => (POSSIBLE, LIKELY / 2.0),
                (cosine, colours) if cosine >= LOOKALIKE[0] && colours <= SAME_COLOURS => (LOOKALIKE[1], PLAIN),
                _ => (LIKELY, PLAIN),
            };
            if score < plain && doubtful < MOST_DOUBTFUL {
                doubtful += 1;
                score = self.second_look(place, &found.name, scope)?;
            }
            if score >= least {
                // Its other views vouch for a faint one of its own.
                let score = if is_own(&place) { score.max(PICKED * found.score) } else { score };
                return Ok(Found { place, score: score.min(found.score), ..found });
            }
        }
        Ok(found)
    }

    /// The instance that both networks find most like "`word` name".
    fn described(&mut self, found: Found, word: &str, scope: &Scope) -> Result<Found> {
        let phrase = self.name(&format!("{word} {}", found.name.text))?;
        let mut all = self.sightings(&found, scope);
        all.retain(|(_, score)| *score >= scope.least.min(found.score));
        let logit = |place: BoxRef| self.memory.detection(place).logit(&phrase.embedding);
        all.sort_by(|a, b| logit(b.0).total_cmp(&logit(a.0)));
        let mut instances = std::collections::HashSet::new();
        all.retain(|(place, _)| instances.insert(self.memory.instance_id(*place)));
        let mut rated = Vec::new();
        for &(place, score) in all.iter().take(DESCRIBED).filter(|_| all.len() > 1) {
            let opinion = if scope.checks { self.opinion(place)? } else { None };
            let crop = opinion.map(|opinion| self.crop(&opinion, &phrase)).transpose()?;
            let logit = self.memory.detection(place).logit(&phrase.embedding);
            rated.push((place, score, (crop.is_some(), logit + crop.map_or(0.0, |crop| 0.5 * crop.logit))));
        }
        let best = rated.into_iter().max_by(|a, b| a.2.0.cmp(&b.2.0).then(a.2.1.total_cmp(&b.2.1)));
        Ok(best.map_or(found.clone(), |(place, score, _)| Found {
            place,
            score: PICKED * score.min(found.score),
            ..found
        }))
    }

    /// `found` and those like it in one view, from the least `key` on. There is at least one.
    fn in_order(&mut self, found: &Found, key: fn(Rect) -> f32, scope: &Scope) -> Result<Vec<Found>> {
        let least = scope.least_or(RIVAL * found.score);
        let mut all = self.rivals(found, least, scope)?;
        let key = |one: &Found| key(self.memory.detection(one.place).rect);
        all.sort_by(|a, b| key(a).total_cmp(&key(b)));
        Ok(all.into_iter().map(|one| Found { score: PICKED * one.score, ..one }).collect())
    }

    /// Moves `found` to the instance and the sighting that the scope prefers. With no preference, one that is there
    /// beats one that has gone. There is none if "the third" is asked for, and two were seen.
    pub fn choose(&mut self, mut found: Found, scope: &Scope) -> Result<Option<Found>> {
        if scope.preferences.is_empty() {
            let tube = found.tube(self.memory);
            let later = Scope { keyframes: tube.latest().keyframe + 1..scope.keyframes.end, ..scope.clone() };
            let others = if tube.is_gone() { self.sightings(&found, &later) } else { Vec::new() };
            let best = others.into_iter().filter(|(_, score)| *score >= LIKELY).max_by(|a, b| a.1.total_cmp(&b.1));
            return Ok(Some(best.map_or(found.clone(), |(place, score)| Found {
                place,
                score: score.min(found.score),
                ..found
            })));
        }
        let mut scope = scope.clone();
        for preference in std::mem::take(&mut scope.preferences).iter().rev() {
            found = match preference {
                Preference::Least(key, skipped) => {
                    let Some(picked) = self.in_order(&found, *key, &scope)?.into_iter().nth(*skipped) else {
                        return Ok(None);
                    };
                    picked
                }
                Preference::Middle => match self.in_order(&found, |rect| rect.centre()[0], &scope)? {
                    mut all if all.len() % 2 == 1 => all.swap_remove(all.len() / 2),
                    _ => self.in_order(&found, off_centre, &scope)?.swap_remove(0),
                },
                Preference::Look(word) => self.described(found, word, &scope)?,
                Preference::Sighting(which) => {
                    found = self.sighting(found, *which, &scope)?;
                    continue;
                }
            };
            // What follows chooses among this instance's own sightings.
            let own = found.tube(self.memory).places;
            scope.forbid(self.memory, |place| !own.contains(&place));
        }
        Ok(Some(found))
    }

    /// With `own`, the user calls it theirs.
    pub fn locate(&mut self, name: &Arc<Name>, own: bool, scope: &Scope) -> Result<Found, Halt> {
        let missing = Missing::Thing { name: name.text.clone(), own, bound: scope.bound(self.memory) };
        let candidates = self.candidates(&[(name.clone(), None)], scope)?;
        let Some(best) = candidates.first().filter(|best| best.score >= scope.least) else {
            return Err(missing.into());
        };
        Ok(self.choose(Found::new(name.clone(), best.place, best.score), scope)?.ok_or(missing)?)
    }

    /// The thing that is clearest, largest and most central.
    pub fn anything(&mut self, scope: &Scope) -> Result<Found, Halt> {
        let prominence = |place: BoxRef| {
            let seen = self.memory.detection(place);
            let [x, y] = seen.rect.centre();
            let fit = 3.0 * scope.fit(place) + scope.colour_fit(self.memory, place).unwrap_or(0.0);
            1.5 * seen.best_logit + fit + 0.7 * seen.rect.area().ln() - 2.0 * (x - 0.5).hypot(y - 0.5)
        };
        let is_thing =
            |place: &BoxRef| self.memory.detection(*place).best_logit + scope.fit(*place) >= super::inventory::THING;
        let mut places: Vec<BoxRef> = scope.places(self.memory).filter(is_thing).collect();
        places.sort_by(|a, b| prominence(*b).total_cmp(&prominence(*a)));
        for preference in &scope.preferences {
            match preference {
                Preference::Sighting(Sighting::First) => places.sort_by_key(|place| place.keyframe),
                Preference::Sighting(Sighting::Last) => places.sort_by_key(|place| std::cmp::Reverse(place.keyframe)),
                Preference::Least(key, skipped) => {
                    let key = |place: &BoxRef| key(self.memory.detection(*place).rect);
                    places.sort_by(|a, b| key(a).total_cmp(&key(b)));
                    places.drain(..places.len().min(*skipped));
                }
                Preference::Middle => {
                    let key = |place: &BoxRef| off_centre(self.memory.detection(*place).rect);
                    places.sort_by(|a, b| key(a).total_cmp(&key(b)));
                }
                Preference::Look(word) => {
                    let look = self.name(&format!("{word} object"))?;
                    let logit = |place: &BoxRef| self.memory.detection(*place).logit(&look.embedding);
                    places.sort_by(|a, b| logit(b).total_cmp(&logit(a)));
                }
            }
        }
        for (rank, place) in places.into_iter().take(NAMED[0]).enumerate() {
            let named = self.identify(place, scope, scope.checks && rank < NAMED[1])?;
            let named = named.filter(|(name, _)| !self.models.lexicon.is(name, Kind::Backdrop));
            if let Some((name, score)) =
                named.filter(|(_, score)| score * scope.fit(place).exp() >= scope.least_or(COUNTED))
            {
                return Ok(Found::new(name, place, score));
            }
        }
        Err(Missing::Anything(scope.bound(self.memory)).into())
    }
}
