//! Finds a thing by its name, or the most prominent thing of any name, and chooses among its instances and sightings.

use std::sync::Arc;

use super::candidates::SearchTerm;
use super::executor::{Executor, StepError};
use super::instances::{CONFIDENT_SCORE, CORROBORATED_SCORE, MIN_SIGHTING_SCORE};
use super::inventory::MIN_OBJECT_LOGIT;
use super::scope::{Preference, SearchScope};
use crate::query::found::Found;
use crate::query::lexicon::{Category, Name};
use crate::query::outcome::Missing;
use crate::query::plan::Sighting;
use crate::query::score::LIKELY;
use crate::scene::{BoxRef, MAX_COLOUR_DISTANCE};
use crate::{Rect, Result};

/// The score of an instance that is picked by its order or by a word is multiplied by this, since an undetected
/// instance, or a word that was not understood, makes the choice wrong.
const PICKED_FACTOR: f32 = 0.8;
/// The most uncertain sightings that are verified in a search for the first or the last one.
const MAX_VERIFIED_SIGHTINGS: usize = 4;
/// Another sighting of the same object may fit the constraints this badly, as when shade dulls its colour.
const MIN_OWN_FIT: f32 = -3.0;
/// A box is a lookalike of an object if it has the same colours and their embeddings have this cosine similarity.
const LOOKALIKE_COSINE: f32 = 0.7;
/// A lookalike is taken for a sighting of the object from this score.
const MIN_LOOKALIKE_SCORE: f32 = 0.3;
/// "The left one" is chosen among the instances that have this share of the best one's score.
pub const MIN_SCORE_RATIO: f32 = 0.65;
/// The most instances that a word such as "wooden" chooses among.
const MAX_DESCRIBED: usize = 4;
/// The most boxes that are identified in a search for the most prominent thing.
const MAX_IDENTIFIED: usize = 24;
/// The most of those boxes that are verified.
const MAX_VERIFIED: usize = 3;

/// How well one instance matches a descriptive phrase.
struct PhraseMatch {
    box_ref: BoxRef,
    /// The probability that the box shows the name alone.
    score: f32,
    is_verified: bool,
    /// The combined logit for the whole phrase.
    logit: f32,
}

fn off_centre(rect: Rect) -> f32 {
    (rect.centre()[0] - 0.5).abs()
}

impl Executor<'_> {
    /// The earliest or the latest good sighting, either of the object that was found or of a clear instance of the same
    /// name.
    pub fn sighting(&mut self, found: Found, which: Sighting, scope: &SearchScope) -> Result<Found> {
        let own = found.tube(self.memory).box_refs;
        let mut all = self.sightings(&found, scope);
        let fits = |box_ref: &&BoxRef| scope.allows(**box_ref) && scope.fit(**box_ref) > MIN_OWN_FIT;
        all.retain(|(box_ref, _)| !own.contains(box_ref));
        all.extend(own.iter().filter(fits).map(|&box_ref| (box_ref, self.detector_score(box_ref, &found.name, scope))));
        let keyframes_beyond = |box_ref: &BoxRef| match which {
            Sighting::First => found.box_ref.keyframe as i64 - box_ref.keyframe as i64,
            Sighting::Last => box_ref.keyframe as i64 - found.box_ref.keyframe as i64,
        };
        all.retain(|(box_ref, _)| keyframes_beyond(box_ref) > 0);
        let is_own = |box_ref: &BoxRef| own.contains(box_ref);
        let order = |box_ref: &BoxRef| (keyframes_beyond(box_ref), is_own(box_ref));
        all.sort_by(|a, b| order(&b.0).cmp(&order(&a.0)).then(b.1.total_cmp(&a.1)));
        let mut verified = 0;
        for (box_ref, mut score) in all {
            let (min_score, confident_score) = match self.memory.likeness(found.box_ref, box_ref) {
                _ if is_own(&box_ref) => (MIN_SIGHTING_SCORE, LIKELY / 2.0),
                (cosine, colours) if cosine >= LOOKALIKE_COSINE && colours <= MAX_COLOUR_DISTANCE => {
                    (MIN_LOOKALIKE_SCORE, CONFIDENT_SCORE)
                }
                _ => (LIKELY, CONFIDENT_SCORE),
            };
            if score < confident_score && verified < MAX_VERIFIED_SIGHTINGS {
                verified += 1;
                score = self.verified_score(box_ref, &found.name, scope)?;
            }
            if score >= min_score {
                // A weak sighting of the same object is supported by that object's other views.
                let score = if is_own(&box_ref) { score.max(PICKED_FACTOR * found.score) } else { score };
                return Ok(Found { box_ref, score: score.min(found.score), ..found });
            }
        }
        Ok(found)
    }

    /// The instance that the detector and the verifier together find most like the phrase "`word` name".
    fn best_match_for(&mut self, found: Found, word: &str, scope: &SearchScope) -> Result<Found> {
        let phrase = self.name(&format!("{word} {}", found.name.text))?;
        let mut all = self.sightings(&found, scope);
        all.retain(|(_, score)| *score >= scope.min_score.min(found.score));
        let logit = |box_ref: BoxRef| self.memory.detection(box_ref).logit(&phrase.embedding);
        all.sort_by(|a, b| logit(b.0).total_cmp(&logit(a.0)));
        let mut instances = std::collections::HashSet::new();
        all.retain(|(box_ref, _)| instances.insert(self.memory.instance_id(*box_ref)));
        if all.len() <= 1 {
            return Ok(found);
        }
        let mut scored = Vec::new();
        for &(box_ref, score) in all.iter().take(MAX_DESCRIBED) {
            let verified_crop = if scope.allows_second_look { self.verify_box(box_ref)? } else { None };
            let crop = verified_crop.map(|verified_crop| self.crop_features(&verified_crop, &phrase)).transpose()?;
            let detector_logit = self.memory.detection(box_ref).logit(&phrase.embedding);
            let logit = detector_logit + crop.map_or(0.0, |crop| 0.5 * crop.logit);
            scored.push(PhraseMatch { box_ref, score, is_verified: crop.is_some(), logit });
        }
        let best =
            scored.into_iter().max_by(|a, b| a.is_verified.cmp(&b.is_verified).then(a.logit.total_cmp(&b.logit)));
        Ok(match best {
            Some(best) => Found { box_ref: best.box_ref, score: PICKED_FACTOR * best.score.min(found.score), ..found },
            None => found,
        })
    }

    /// The instances of `found`'s name in one keyframe, in ascending order of `key`. There is at least one.
    fn in_order(&mut self, found: &Found, key: fn(Rect) -> f32, scope: &SearchScope) -> Result<Vec<Found>> {
        let min_score = scope.min_score_or(MIN_SCORE_RATIO * found.score);
        let mut all = self.choosable_instances(found, min_score, scope)?;
        let key = |one: &Found| key(self.memory.detection(one.box_ref).rect);
        all.sort_by(|a, b| key(a).total_cmp(&key(b)));
        Ok(all.into_iter().map(|one| Found { score: PICKED_FACTOR * one.score, ..one }).collect())
    }

    /// Moves `found` to the instance and the sighting that the scope prefers. With no preference, an instance that is
    /// still there beats one that has gone. It returns `None` if "the third" is asked for and only two were seen.
    pub fn choose(&mut self, mut found: Found, scope: &SearchScope) -> Result<Option<Found>> {
        if scope.preferences.is_empty() {
            let tube = found.tube(self.memory);
            let later = SearchScope { keyframes: tube.latest().keyframe + 1..scope.keyframes.end, ..scope.clone() };
            let others = if tube.is_gone() { self.sightings(&found, &later) } else { Vec::new() };
            let best = others.into_iter().filter(|(_, score)| *score >= LIKELY).max_by(|a, b| a.1.total_cmp(&b.1));
            return Ok(Some(match best {
                Some((box_ref, score)) => Found { box_ref, score: score.min(found.score), ..found },
                None => found,
            }));
        }
        let mut scope = scope.clone();
        for preference in std::mem::take(&mut scope.preferences).iter().rev() {
            found = match preference {
                Preference::Ranked { key, skipped } => {
                    let Some(picked) = self.in_order(&found, *key, &scope)?.into_iter().nth(*skipped) else {
                        return Ok(None);
                    };
                    picked
                }
                Preference::Middle => match self.in_order(&found, |rect| rect.centre()[0], &scope)? {
                    mut all if all.len() % 2 == 1 => all.swap_remove(all.len() / 2),
                    _ => self.in_order(&found, off_centre, &scope)?.swap_remove(0),
                },
                Preference::Phrase(word) => self.best_match_for(found, word, &scope)?,
                Preference::Sighting(which) => {
                    found = self.sighting(found, *which, &scope)?;
                    continue;
                }
            };
            // What follows chooses among this instance's own sightings.
            let own = found.tube(self.memory).box_refs;
            scope.forbid(self.memory, |box_ref| !own.contains(&box_ref));
        }
        Ok(Some(found))
    }

    /// Finds the best instance of `name`. With `own`, the user called it theirs, as in "my keys".
    pub fn locate(&mut self, name: &Arc<Name>, own: bool, scope: &SearchScope) -> Result<Found, StepError> {
        let missing = Missing::Thing { name: name.text.clone(), own, restriction: scope.restriction(self.memory) };
        let candidates = self.candidates(&[SearchTerm::named(name.clone())], scope)?;
        let Some(best) = candidates.first().filter(|best| best.score >= scope.min_score) else {
            return Err(missing.into());
        };
        Ok(self.choose(Found::new(name.clone(), best.box_ref, best.score), scope)?.ok_or(missing)?)
    }

    /// The thing that is clearest, largest and most central.
    pub fn anything(&mut self, scope: &SearchScope) -> Result<Found, StepError> {
        let prominence = |box_ref: BoxRef| {
            let detection = self.memory.detection(box_ref);
            let [x, y] = detection.rect.centre();
            let fit = 3.0 * scope.fit(box_ref) + scope.colour_fit(self.memory, box_ref).unwrap_or(0.0);
            1.5 * detection.best_logit + fit + 0.7 * detection.rect.area().ln() - 2.0 * (x - 0.5).hypot(y - 0.5)
        };
        let is_thing =
            |box_ref: &BoxRef| self.memory.detection(*box_ref).best_logit + scope.fit(*box_ref) >= MIN_OBJECT_LOGIT;
        let mut box_refs: Vec<BoxRef> = scope.boxes(self.memory).filter(is_thing).collect();
        box_refs.sort_by(|a, b| prominence(*b).total_cmp(&prominence(*a)));
        for preference in &scope.preferences {
            match preference {
                Preference::Sighting(Sighting::First) => box_refs.sort_by_key(|box_ref| box_ref.keyframe),
                Preference::Sighting(Sighting::Last) => {
                    box_refs.sort_by_key(|box_ref| std::cmp::Reverse(box_ref.keyframe))
                }
                Preference::Ranked { key, skipped } => {
                    let key = |box_ref: &BoxRef| key(self.memory.detection(*box_ref).rect);
                    box_refs.sort_by(|a, b| key(a).total_cmp(&key(b)));
                    box_refs.drain(..box_refs.len().min(*skipped));
                }
                Preference::Middle => {
                    let key = |box_ref: &BoxRef| off_centre(self.memory.detection(*box_ref).rect);
                    box_refs.sort_by(|a, b| key(a).total_cmp(&key(b)));
                }
                Preference::Phrase(word) => {
                    let phrase = self.name(&format!("{word} object"))?;
                    let logit = |box_ref: &BoxRef| self.memory.detection(*box_ref).logit(&phrase.embedding);
                    box_refs.sort_by(|a, b| logit(b).total_cmp(&logit(a)));
                }
            }
        }
        for (rank, box_ref) in box_refs.into_iter().take(MAX_IDENTIFIED).enumerate() {
            let named = self.identify(box_ref, scope, scope.allows_second_look && rank < MAX_VERIFIED)?;
            let named = named.filter(|(name, _)| !self.models.lexicon.is(name, Category::Backdrop));
            if let Some((name, score)) =
                named.filter(|(_, score)| score * scope.fit(box_ref).exp() >= scope.min_score_or(CORROBORATED_SCORE))
            {
                return Ok(Found::new(name, box_ref, score));
            }
        }
        Err(Missing::Anything(scope.restriction(self.memory)).into())
    }
}
