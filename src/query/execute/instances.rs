//! Finds all the instances of a name, and counts each once however often it was seen.

use super::executor::Executor;
use super::scope::SearchScope;
use crate::query::found::Found;
use crate::scene::{BoxRef, MAX_COLOUR_DISTANCE, Memory, SAME_PLACE_M, propagate_box};
use crate::{Rect, Result};

/// Another box may be a sighting too if its logit is within this of the best box's.
const LOGIT_MARGIN: f32 = 2.5;
/// Its fit to the constraints must also be within this of the best box's.
const FIT_MARGIN: f32 = 1.0;
/// The most such boxes that are scored. The newest are kept.
const MAX_SIGHTINGS: usize = 400;
/// A box with a lower probability is not a sighting.
pub const MIN_SIGHTING_SCORE: f32 = 0.1;
/// From this probability a box counts as a sighting without a second look.
pub const CONFIDENT_SCORE: f32 = 0.7;
/// A box with other evidence in its favour, such as a similar box beside it, counts from this probability.
pub const CORROBORATED_SCORE: f32 = 0.4;
/// Two boxes of one name show the same instance when this share of the smaller lies in the larger.
const SAME_INSTANCE_OVERLAP: f32 = 0.4;
/// The camera's path is trusted to tell two locations apart across at most this many keyframes. Beyond that it has
/// drifted, or may have come round again.
const MAX_PATH_KEYFRAMES: usize = 8;
/// For the same reason, it is trusted only this far from the picture's centre, in picture sizes.
const MAX_PATH_OFFSET: f32 = 2.5;

/// Whether two boxes of one name in one keyframe show the same instance. One is often a part of the other.
pub fn is_same_instance(a: Rect, b: Rect) -> bool {
    a.overlap(b) >= SAME_INSTANCE_OVERLAP
}

/// Whether two boxes from different keyframes certainly show different things.
fn are_distinct(memory: &Memory, a: BoxRef, b: BoxRef) -> bool {
    let is_outside = |from: BoxRef, to: BoxRef| {
        let is_near = |rect: &Rect| rect.centre().iter().all(|at| (at - 0.5).abs() < MAX_PATH_OFFSET);
        propagate_box(memory, from, to.keyframe).filter(is_near).is_some_and(|rect| rect.scaled(1.5).showing() == 0.0)
    };
    match memory.distance(a, b) {
        Some(metres) => metres > SAME_PLACE_M[1],
        None if memory.likeness(a, b).1 > 1.8 * MAX_COLOUR_DISTANCE => true,
        None => a.keyframe.abs_diff(b.keyframe) <= MAX_PATH_KEYFRAMES && is_outside(a, b) && is_outside(b, a),
    }
}

impl Executor<'_> {
    /// The boxes that may show what `found` does, with the probability of each, in order of time.
    pub fn sightings(&self, found: &Found, scope: &SearchScope) -> Vec<(BoxRef, f32)> {
        let logit = |box_ref: BoxRef| self.memory.detection(box_ref).logit(&found.name.embedding);
        let min_logit = logit(found.box_ref) - LOGIT_MARGIN;
        let min_fit = scope.fit(found.box_ref) - FIT_MARGIN;
        let is_near = |box_ref: &BoxRef| logit(*box_ref) >= min_logit && scope.fit(*box_ref) >= min_fit;
        let near: Vec<BoxRef> = scope.boxes(self.memory).filter(is_near).collect();
        let skipped = near.len().saturating_sub(MAX_SIGHTINGS);
        let recent = near.into_iter().enumerate().filter(|(at, box_ref)| *at >= skipped || *box_ref == found.box_ref);
        let score_box = |(_, box_ref): (usize, BoxRef)| match box_ref == found.box_ref {
            true => (box_ref, found.score.max(MIN_SIGHTING_SCORE)),
            false => (box_ref, self.detector_score(box_ref, &found.name, scope)),
        };
        recent.map(score_box).filter(|(_, score)| *score >= MIN_SIGHTING_SCORE).collect()
    }

    /// Non-maximum suppression (NMS) over one keyframe's sightings: one box for each instance, the likeliest first.
    fn suppress_duplicates(&self, sightings: &[(BoxRef, f32)]) -> Vec<(BoxRef, f32)> {
        let rect = |box_ref: BoxRef| self.memory.detection(box_ref).rect;
        let mut sightings = sightings.to_vec();
        sightings.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut kept: Vec<(BoxRef, f32)> = Vec::new();
        for (box_ref, score) in sightings {
            if kept.iter().all(|(other, _)| !is_same_instance(rect(*other), rect(box_ref))) {
                kept.push((box_ref, score));
            }
        }
        kept
    }

    /// The instances in the keyframe that shows the most, or `found` alone if there are none. Uncertain ones get a
    /// second look.
    pub fn in_one_view(
        &mut self,
        found: &Found,
        sightings: &[(BoxRef, f32)],
        min_score: f32,
        scope: &SearchScope,
    ) -> Result<Vec<Found>> {
        let expected = |view: &Vec<(BoxRef, f32)>| view.iter().map(|(_, score)| score * score).sum::<f32>();
        let views = sightings.chunk_by(|a, b| a.0.keyframe == b.0.keyframe).map(|view| self.suppress_duplicates(view));
        let mut all = Vec::new();
        for (box_ref, mut score) in views.max_by(|a, b| expected(a).total_cmp(&expected(b))).unwrap_or_default() {
            if score < CONFIDENT_SCORE && box_ref != found.box_ref {
                // This view is known to show the name, so the length of the search no longer counts against it.
                let view = SearchScope {
                    allows_second_look: scope.allows_second_look,
                    ..self.scope_of_one_view(box_ref.keyframe)
                };
                score = self.verified_score(box_ref, &found.name, &view)?;
            }
            if box_ref == found.box_ref || score >= min_score.min(found.score) {
                all.push(Found { box_ref, score: score.min(found.score), ..found.clone() });
            }
        }
        Ok(if all.is_empty() { vec![found.clone()] } else { all })
    }

    /// The instances that "the left one" chooses among. A keyframe that shows several is preferred to a clearer one
    /// that shows a single instance.
    pub fn choosable_instances(&mut self, found: &Found, min_score: f32, scope: &SearchScope) -> Result<Vec<Found>> {
        let sightings = self.sightings(found, scope);
        let clearest = self.in_one_view(found, &sightings, min_score, scope)?;
        if clearest.len() > 1 {
            return Ok(clearest);
        }
        let runner_up = |view: &[(BoxRef, f32)]| self.suppress_duplicates(view).get(1).map_or(0.0, |(_, score)| *score);
        let views = sightings.chunk_by(|a, b| a.0.keyframe == b.0.keyframe).filter(|view| runner_up(view) > 0.0);
        let crowded = views.max_by(|a, b| runner_up(a).total_cmp(&runner_up(b))).unwrap_or_default();
        let several = self.in_one_view(found, crowded, min_score, scope)?;
        Ok(if several.len() > 1 { several } else { clearest })
    }

    /// Every instance of `found`'s name: those in the best keyframe, and then any in other keyframes that cannot be one
    /// of them.
    pub fn all_instances(&mut self, found: Found, scope: &SearchScope) -> Result<Vec<Found>> {
        let mut sightings = self.sightings(&found, scope);
        let mut all = self.in_one_view(&found, &sightings, scope.min_score_or(CORROBORATED_SCORE), scope)?;
        let memory = &*self.memory;
        let mut tubes: Vec<Vec<BoxRef>> = all.iter().map(|one| one.tube(memory).box_refs).collect();
        sightings.retain(|(_, score)| *score >= scope.min_score_or(CONFIDENT_SCORE));
        sightings.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (box_ref, score) in sightings {
            let is_other = |tube: &Vec<BoxRef>| {
                let nearest = tube.iter().min_by_key(|other| other.keyframe.abs_diff(box_ref.keyframe));
                nearest.is_some_and(|&other| match other.keyframe == box_ref.keyframe {
                    true => {
                        memory.detection(other).rect.overlap(memory.detection(box_ref).rect)
                            < SAME_INSTANCE_OVERLAP / 2.0
                    }
                    false => are_distinct(memory, other, box_ref),
                })
            };
            if tubes.iter().all(is_other) {
                let new = Found { box_ref, score: score.min(found.score), ..found.clone() };
                let tube = new.tube(memory).box_refs;
                if tubes.iter().flatten().all(|known| !tube.contains(known)) {
                    tubes.push(tube);
                    all.push(new);
                }
            }
        }
        Ok(all)
    }
}
