//! Ranks the instances that may match a search, and takes a second look (the verifier, then a zoom) when the best score
//! is uncertain.

use std::sync::Arc;

use serde_json::json;

use super::budget::FIRST_VERIFIED;
use super::evidence::InstanceViews;
use super::executor::Executor;
use super::scope::SearchScope;
use crate::Result;
use crate::query::lexicon::Name;
use crate::query::outcome::ZoomRequest;
use crate::query::score::{Evidence, NeedFeatures, ScoredBox, sigmoid};
use crate::scene::BoxRef;

/// The most boxes whose features are computed in one search.
const MAX_SCORED_BOXES: usize = 24;
/// The most instances that are kept as candidates.
const MAX_CANDIDATES: usize = 8;
/// A best score within this range gets a second look. Outside it, that would seldom change the answer.
const UNCERTAIN_SCORES: std::ops::Range<f32> = 0.01..0.8;
/// A candidate that is further behind the best than this, in log-odds, is not verified.
const MAX_LOG_ODDS_GAP: f32 = 3.5;
/// After the first [`FIRST_VERIFIED`], a candidate is verified only if it has this score.
const MIN_SCORE_TO_VERIFY: f32 = 0.015;
/// After the first [`FIRST_VERIFIED`], verification stops once any candidate has reached this score.
const SUFFICIENT_SCORE: f32 = 0.4;
/// After verification, a best score within this range makes the detector zoom in.
const ZOOM_SCORES: std::ops::Range<f32> = 0.04..0.7;
/// Only a box that covers less than this share of the picture is zoomed in on.
const MAX_ZOOM_AREA: f32 = 0.02;
/// A zoom takes in this many times the size of the box.
const ZOOM_CONTEXT: f32 = 3.5;
/// When a colour is asked for, log-odds above about this count for little, so that colour decides among clear
/// instances.
const COLOUR_LOG_ODDS_CAP: f32 = 0.5;

/// A name to search for.
pub struct SearchTerm {
    pub name: Arc<Name>,
    /// How well the name suits the purpose, in a search by purpose.
    pub need: Option<NeedFeatures>,
}

impl SearchTerm {
    /// A term for a search by name.
    pub fn named(name: Arc<Name>) -> Self {
        Self { name, need: None }
    }
}

/// The best box of an instance that may match the search.
pub struct Candidate {
    pub box_ref: BoxRef,
    /// The search term that the box most likely shows.
    pub name: Arc<Name>,
    /// The probability that it is right, if it is given as the answer.
    pub score: f32,
    /// The evidence for each search term.
    claims: Vec<Evidence>,
    /// The sort key: log-odds, with the constraints and any colour taken into account.
    rank: f32,
}

impl Executor<'_> {
    fn candidate(
        &self,
        box_ref: BoxRef,
        claims: Vec<Evidence>,
        terms: &[SearchTerm],
        scope: &SearchScope,
    ) -> Candidate {
        let (best, log_odds) = self.models.grounding.best_log_odds(&claims);
        let colour = scope.colour_fit(self.memory, box_ref);
        let rank = scope.fit(box_ref)
            + colour.map_or(log_odds, |colour| log_odds.min(COLOUR_LOG_ODDS_CAP + 0.2 * log_odds) + colour);
        let score = sigmoid(self.models.grounding.calibrated_log_odds(&claims) + scope.fit(box_ref));
        Candidate { box_ref, name: terms[best].name.clone(), score, claims, rank }
    }

    /// [`SearchScope::best_boxes`], with the logits computed on the GPU if there is one.
    pub fn best_boxes(&mut self, scope: &SearchScope, names: &[(&Name, f32)], max_boxes: usize) -> Result<Vec<BoxRef>> {
        let keyframes = Vec::from_iter(self.memory.keyframes().iter().map(|keyframe| &keyframe.boxes[..]));
        let embeddings = Vec::from_iter(names.iter().map(|(name, offset)| (&name.embedding[..], *offset)));
        let scored = self.models.box_index.as_mut().map(|index| index.score(self.stream, &keyframes, &embeddings));
        Ok(scope.best_boxes(self.memory, names, &scored.transpose()?.unwrap_or_default(), max_boxes))
    }

    /// The best sighting of each likely instance, by the detector alone.
    fn detector_candidates(&mut self, terms: &[SearchTerm], scope: &SearchScope) -> Result<Vec<Candidate>> {
        let names: Vec<_> =
            terms.iter().map(|term| (&*term.name, term.need.map_or(0.0, |need| 0.6 * need.suits))).collect();
        let box_refs = self.best_boxes(scope, &names, MAX_SCORED_BOXES)?;
        let score_box = |box_ref: BoxRef| {
            let views = InstanceViews::of(self.memory, box_ref, scope);
            let claims = terms.iter().map(|term| Evidence { need: term.need, ..views.claim(self.memory, &term.name) });
            self.candidate(box_ref, claims.collect(), terms, scope)
        };
        let mut candidates: Vec<Candidate> = box_refs.into_iter().map(score_box).collect();
        candidates.sort_by(|a, b| b.rank.total_cmp(&a.rank));
        let mut instances = std::collections::HashSet::new();
        candidates.retain(|candidate| instances.insert(self.memory.instance_id(candidate.box_ref)));
        candidates.truncate(MAX_CANDIDATES);
        Ok(candidates)
    }

    /// Rescores the leading candidates with the verifier, and sorts them again.
    fn verify(&mut self, candidates: &mut [Candidate], terms: &[SearchTerm], scope: &SearchScope) -> Result<()> {
        let min_rank = candidates[0].rank - MAX_LOG_ODDS_GAP;
        let mut best: f32 = 0.0;
        for (index, candidate) in candidates.iter_mut().enumerate().filter(|(_, candidate)| candidate.rank >= min_rank)
        {
            if index >= FIRST_VERIFIED && (candidate.score < MIN_SCORE_TO_VERIFY || best >= SUFFICIENT_SCORE) {
                continue;
            }
            let Some(verified_crop) = self.verify_box(candidate.box_ref)? else { continue };
            let mut claims = std::mem::take(&mut candidate.claims);
            for (claim, term) in claims.iter_mut().zip(terms) {
                claim.crop = Some(self.crop_features(&verified_crop, &term.name)?);
            }
            let before = candidate.rank;
            *candidate = self.candidate(candidate.box_ref, claims, terms, scope);
            best = best.max(candidate.score);
            let t = self.memory.keyframes()[candidate.box_ref.keyframe].t;
            self.note("checks", json!({"name": candidate.name.text, "t": t, "log_odds": candidate.rank - before}));
        }
        // Verified boxes go first, so that an unverified one cannot win only because the verified ones lost score.
        let is_verified = |candidate: &Candidate| candidate.claims[0].crop.is_some();
        candidates.sort_by(|a, b| is_verified(b).cmp(&is_verified(a)).then(b.rank.total_cmp(&a.rank)));
        Ok(())
    }

    /// Requests zooms on the landmarks, and then on the best candidates that are small.
    fn request_zooms(&mut self, candidates: &[Candidate], scope: &SearchScope) {
        let best = &candidates[0];
        let meets_hints = scope.hints().all(|hint| hint.is_met(best.box_ref));
        let needs_landmarks = best.score < ZOOM_SCORES.end || !meets_hints;
        let landmarks = scope.anchors.iter().filter(|_| needs_landmarks).copied();
        let is_small = |candidate: &&Candidate| self.memory.detection(candidate.box_ref).rect.area() < MAX_ZOOM_AREA;
        let is_promising =
            |candidate: &&Candidate| ZOOM_SCORES.contains(&best.score) && candidate.score >= ZOOM_SCORES.start;
        let small = candidates.iter().take(2).filter(is_promising).filter(is_small);
        let regions = landmarks.chain(small.map(|candidate| (candidate.box_ref, ZOOM_CONTEXT)));
        let zooms = regions.filter_map(|(box_ref, factor)| self.memory.zoom_on(box_ref, factor));
        self.zoom_requests.extend(zooms.map(|zoom| ZoomRequest { zoom, name: best.name.clone() }));
    }

    /// The candidates for `terms`, the best first. The list may be empty.
    pub fn candidates(&mut self, terms: &[SearchTerm], scope: &SearchScope) -> Result<Vec<Candidate>> {
        let mut candidates = self.detector_candidates(terms, scope)?;
        let Some(best) = candidates.first().map(|best| best.score) else { return Ok(candidates) };
        if self.options.allows_second_look && scope.allows_second_look {
            if UNCERTAIN_SCORES.contains(&best) || self.options.records_evidence {
                self.verify(&mut candidates, terms, scope)?;
            }
            self.request_zooms(&candidates, scope);
        }
        for candidate in &candidates {
            let t = self.memory.keyframes()[candidate.box_ref.keyframe].t;
            let rect = self.memory.detection(candidate.box_ref).rect;
            let name = candidate.name.text.clone();
            let evidence = candidate.claims[self.models.grounding.best_log_odds(&candidate.claims).0];
            let fit = scope.fit(candidate.box_ref);
            self.note(
                "candidates",
                json!({"name": name, "score": candidate.score, "t": t, "box": rect, "fit": fit, "evidence": evidence}),
            );
            if self.options.records_evidence {
                self.note("weighed", json!(ScoredBox { name, t, rect, claims: candidate.claims.clone() }));
            }
        }
        if candidates[0].score < scope.min_score {
            self.best_rejected_score = self.best_rejected_score.max(candidates[0].score);
        }
        Ok(candidates)
    }
}
