//! Finds an object's location: the support that it rests on or the container that it is in, or else what is next to it.

use std::collections::HashSet;
use std::sync::Arc;

use super::evidence::InstanceViews;
use super::executor::Executor;
use super::instances::MIN_SIGHTING_SCORE;
use super::scope::{MIN_RELATION_FIT, SearchScope, placement_fit};
use crate::Result;
use crate::message::Relation;
use crate::query::found::Found;
use crate::query::lexicon::{Category, Name};
use crate::query::nouns::share_a_word;
use crate::query::reading::Placement;
use crate::query::score::sigmoid;
use crate::scene::BoxRef;

/// The tests for a box that an object rests on.
const SUPPORT: Thresholds =
    Thresholds { min_overlap: 0.4, min_area_ratio: 1.5, max_area: 1.0, min_verified_score: 0.25 };
/// The tests for a box that an object is in. They are stricter, since such a box is more often a large thing behind the
/// object, and one that fills most of the picture lies around anything in view.
const CONTAINER: Thresholds =
    Thresholds { min_overlap: 0.85, min_area_ratio: 2.5, max_area: 0.6, min_verified_score: 0.6 };
/// The minimum score of a neighbour, and of a support that has had no second look.
const MIN_SCORE: f32 = 0.7;
/// The log-odds added to a support or a container that is not a usual one.
const UNUSUAL_PENALTY: f32 = -1.2;
/// The most views of the object that vote on its support.
const MAX_VOTING_VIEWS: usize = 5;
/// The most names that are tried as its support, in order of votes.
const MAX_SUPPORT_NAMES: usize = 2;
/// A thing that covers more of the picture than this is not said to rest on anything.
const MAX_SUPPORTED_AREA: f32 = 0.25;
/// The most neighbours that are identified, the nearest first.
const MAX_NEIGHBOURS: usize = 4;
const MIN_NEIGHBOUR_LOGIT: f32 = -2.0;

/// What a box must satisfy to be an object's support or container.
struct Thresholds {
    /// The share of the object's box that lies in it.
    min_overlap: f32,
    /// Its area over the object's.
    min_area_ratio: f32,
    /// Its share of the picture.
    max_area: f32,
    /// Its score after a second look. The object is evidence for it too, so this is lower than [`MIN_SCORE`].
    min_verified_score: f32,
}

impl Thresholds {
    fn of(relation: Relation) -> Self {
        if relation == Relation::In { CONTAINER } else { SUPPORT }
    }
}

/// A box that may support or contain an object, under one name.
struct SupportCandidate {
    box_ref: BoxRef,
    relation: Relation,
    name: Arc<Name>,
    score: f32,
}

impl Executor<'_> {
    fn is_related(&self, box_ref: BoxRef, relation: Relation, other: BoxRef) -> bool {
        let [rect, anchor] = [box_ref, other].map(|box_ref| self.memory.detection(box_ref).rect);
        let aspect = self.memory.keyframes()[box_ref.keyframe].aspect;
        placement_fit(Placement::By(relation), rect, anchor, aspect) > MIN_RELATION_FIT
    }

    /// The names of the things that `object` may be on or in, according to `relation`, each with its prior log-odds.
    fn support_names(&self, relation: Relation, object: &Name) -> Vec<(Arc<Name>, f32)> {
        let lexicon = &self.models.lexicon;
        let names = lexicon.in_category(if relation == Relation::On { Category::Support } else { Category::Container });
        let is_other = |name: &Arc<Name>| name.known_as.iter().all(|text| !share_a_word(text, &object.text));
        let with_prior =
            |name: Arc<Name>| (name.clone(), if lexicon.is(&name, Category::Usual) { 0.0 } else { UNUSUAL_PENALTY });
        names.into_iter().filter(is_other).map(with_prior).collect()
    }

    /// The boxes under or around an object's box, each with its likeliest name. `names` are the supports and then the
    /// containers.
    fn support_candidates(&self, box_ref: BoxRef, names: &[Vec<(Arc<Name>, f32)>; 2]) -> Vec<SupportCandidate> {
        let rect = self.memory.detection(box_ref).rect;
        let scope = self.scope_of_one_view(box_ref.keyframe);
        let mut candidates = Vec::new();
        for (relation, names) in [Relation::On, Relation::In].into_iter().zip(names) {
            let thresholds = Thresholds::of(relation);
            let areas = thresholds.min_area_ratio * rect.area()..=thresholds.max_area;
            for other in self.memory.box_refs_in(box_ref.keyframe) {
                let detection = self.memory.detection(other);
                let is_around =
                    areas.contains(&detection.rect.area()) && detection.rect.overlap(rect) >= thresholds.min_overlap;
                if !is_around || !self.is_related(box_ref, relation, other) {
                    continue;
                }
                let logits = names.iter().map(|(name, prior)| (detection.logit(&name.embedding) + prior, name, prior));
                let Some((_, name, prior)) = logits.max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
                let claim = InstanceViews::of(self.memory, other, &scope).claim(self.memory, name);
                let score = sigmoid(self.models.grounding.name_log_odds(&claim) + prior);
                candidates.push(SupportCandidate { box_ref: other, relation, name: name.clone(), score });
            }
        }
        candidates
    }

    /// The same box under the name that the detector and the verifier together find likeliest, or `None` if it cannot
    /// be verified.
    fn verified(&mut self, candidate: &SupportCandidate, object: &Name) -> Result<Option<SupportCandidate>> {
        let Some(verified_crop) = self.verify_box(candidate.box_ref)? else { return Ok(None) };
        let views =
            InstanceViews::of(self.memory, candidate.box_ref, &self.scope_of_one_view(candidate.box_ref.keyframe));
        let mut scored = Vec::new();
        for (name, prior) in self.support_names(candidate.relation, object) {
            let score = sigmoid(self.log_odds(&views, Some(&verified_crop), &name)? + prior);
            scored.push(SupportCandidate { score, name, ..*candidate });
        }
        Ok(scored.into_iter().max_by(|a, b| a.score.total_cmp(&b.score)))
    }

    /// The best box of each name that may support `found`, in order of the votes from its views. A smaller box gets a
    /// larger vote, so that a tray beats its table. A thing that was carried votes from one view only.
    fn vote_on_support(&self, found: &Found) -> Vec<SupportCandidate> {
        let mut views = if found.handling.is_some() { vec![found.box_ref] } else { found.tube(self.memory).box_refs };
        views.sort_by_key(|view| view.keyframe.abs_diff(found.box_ref.keyframe));
        let vote = |candidate: &SupportCandidate| {
            candidate.score * self.memory.detection(candidate.box_ref).rect.area().powf(-0.3)
        };
        let names = [Relation::On, Relation::In].map(|relation| self.support_names(relation, &found.name));
        let mut tally: Vec<(f32, SupportCandidate)> = Vec::new();
        for view in views.into_iter().take(MAX_VOTING_VIEWS) {
            let mut candidates = self.support_candidates(view, &names);
            candidates.sort_by(|a, b| vote(b).total_cmp(&vote(a)));
            let mut named = HashSet::new();
            candidates.retain(|one| named.insert((one.name.text.clone(), one.relation == Relation::On)));
            for candidate in candidates {
                let is_same = |known: &SupportCandidate| {
                    known.name.text == candidate.name.text && known.relation == candidate.relation
                };
                match tally.iter_mut().find(|(_, known)| is_same(known)) {
                    Some((votes, known)) => {
                        *votes += vote(&candidate);
                        if candidate.score > known.score {
                            *known = candidate;
                        }
                    }
                    None => tally.push((vote(&candidate), candidate)),
                }
            }
        }
        tally.sort_by(|a, b| b.0.total_cmp(&a.0));
        tally.retain(|(_, candidate)| candidate.score >= MIN_SIGHTING_SCORE);
        tally.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// What `found` rests on or in. The verifier is used only when the query asks where.
    pub fn support(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        if self.memory.detection(found.box_ref).rect.area() > MAX_SUPPORTED_AREA
            || self.models.lexicon.is(&found.name, Category::Fixture)
        {
            return Ok(None);
        }
        for candidate in self.vote_on_support(found).into_iter().take(MAX_SUPPORT_NAMES) {
            let detection = self.memory.detection(candidate.box_ref);
            let is_best_name = candidate.relation == Relation::On
                && detection.logit(&candidate.name.embedding) > detection.best_logit - 0.3;
            let verified = if self.options.asks_where { self.verified(&candidate, &found.name)? } else { None };
            let holds = match verified {
                Some(one) => Some(one).filter(|one| one.score >= Thresholds::of(one.relation).min_verified_score),
                None => Some(candidate).filter(|one| is_best_name && one.score >= MIN_SCORE),
            };
            if let Some(SupportCandidate { relation, name, .. }) = holds {
                return Ok(Some((relation, name.text.clone())));
            }
        }
        Ok(None)
    }

    fn neighbour(&mut self, found: &Found) -> Result<Option<(Relation, String)>> {
        let scope: SearchScope = self.scope_of_one_view(found.box_ref.keyframe);
        let rect = self.memory.detection(found.box_ref).rect;
        let is_beside = |other: &BoxRef| {
            let detection = self.memory.detection(*other);
            detection.best_logit >= MIN_NEIGHBOUR_LOGIT
                && detection.rect.overlap(rect) < 0.3
                && self.is_related(found.box_ref, Relation::NextTo, *other)
        };
        let mut near: Vec<BoxRef> = self.memory.box_refs_in(found.box_ref.keyframe).filter(is_beside).collect();
        let distance = |other: &BoxRef| {
            let [x, y] = self.memory.detection(*other).rect.centre();
            (x - rect.centre()[0]).hypot(y - rect.centre()[1])
        };
        near.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        for other in near.into_iter().take(MAX_NEIGHBOURS) {
            // The detector's own best name is too often wrong to be offered unasked.
            let is_verified = self.options.asks_where || self.memory.crop_embedding(other).is_some();
            let named = if is_verified { self.identify(other, &scope, true)? } else { None };
            let Some((name, score)) = named else { continue };
            let is_like = name.known_as.iter().any(|text| share_a_word(text, &found.name.text));
            if score >= MIN_SCORE && !is_like && !self.models.lexicon.is(&name, Category::Backdrop) {
                return Ok(Some((Relation::NextTo, name.text.clone())));
            }
        }
        Ok(None)
    }

    /// Fills in how `found` was handled, and its location unless a landmark has already given that.
    pub fn add_location(&mut self, found: &mut Found) -> Result<()> {
        found.handling = self.handling(found);
        let t = self.memory.keyframes()[found.box_ref.keyframe].t;
        let holder = found.handling.as_ref().filter(|handling| handling.is_held_at(t));
        let held = holder.map(|handling| (Relation::In, handling.holder.clone()));
        if found.location.is_none() && !self.models.lexicon.is(&found.name, Category::Backdrop) {
            found.location = if held.is_some() { held } else { self.support(found)? };
            if found.location.is_none() {
                found.location = self.neighbour(found)?;
            }
        }
        Ok(())
    }
}
