//! All the instances of a name, each counted once however often it was seen.

use super::outcome::Found;
use super::run::Run;
use super::scope::Scope;
use crate::scene::{BoxRef, Memory, SAME_COLOURS, SAME_PLACE_M, carried_to};
use crate::{Rect, Result};

/// Another box may be a sighting too when its logit, and its fit to the demands, are within these of the best one's.
const AS_GOOD: [f32; 2] = [2.5, 1.0];
/// The most such boxes that are weighed, the newest first.
const MOST_SIGHTINGS: usize = 400;
/// Below this probability a box is no sighting. From the second it is one without a second look.
pub const POSSIBLE: f32 = 0.1;
pub const PLAIN: f32 = 0.7;
/// A box that something else speaks for, such as a like one beside it, is counted from this probability.
pub const COUNTED: f32 = 0.4;
/// Two boxes for one name are of one instance when this share of the smaller lies in the larger.
const SHARED: f32 = 0.4;
/// The camera's path tells two places apart over no more than this many keyframes, and this far outside the picture.
/// Beyond that it has drifted, or may have come round again.
const PATH_KEYFRAMES: usize = 8;
const PATH_REACH: f32 = 2.5;

/// For two boxes that go by the same name. One is often a part of the other.
pub fn is_one_instance(a: Rect, b: Rect) -> bool {
    a.overlap(b) >= SHARED
}

/// Whether two boxes of different keyframes are sure to be different things.
fn are_distinct(memory: &Memory, a: BoxRef, b: BoxRef) -> bool {
    let is_outside = |from: BoxRef, to: BoxRef| {
        let is_near = |rect: &Rect| rect.centre().iter().all(|at| (at - 0.5).abs() < PATH_REACH);
        carried_to(memory, from, to.keyframe).filter(is_near).is_some_and(|rect| rect.scaled(1.5).showing() == 0.0)
    };
    match memory.distance(a, b) {
        Some(metres) => metres > SAME_PLACE_M[1],
        None if memory.likeness(a, b).1 > 1.8 * SAME_COLOURS => true,
        None => a.keyframe.abs_diff(b.keyframe) <= PATH_KEYFRAMES && is_outside(a, b) && is_outside(b, a),
    }
}

impl Run<'_> {
    /// The boxes that may show what `found` does, with the probability of each, in order of time.
    pub fn sightings(&self, found: &Found, scope: &Scope) -> Vec<(BoxRef, f32)> {
        let logit = |place: BoxRef| self.memory.detection(place).logit(&found.name.embedding);
        let least_logit = logit(found.place) - AS_GOOD[0];
        let least_fit = scope.fit(found.place) - AS_GOOD[1];
        let is_near = |place: &BoxRef| logit(*place) >= least_logit && scope.fit(*place) >= least_fit;
        let near: Vec<BoxRef> = scope.places(self.memory).filter(is_near).collect();
        let older = near.len().saturating_sub(MOST_SIGHTINGS);
        let weighed = near.into_iter().enumerate().filter(|(at, place)| *at >= older || *place == found.place);
        let rate = |(_, place): (usize, BoxRef)| match place == found.place {
            true => (place, found.score.max(POSSIBLE)),
            false => (place, self.first_look(place, &found.name, scope)),
        };
        weighed.map(rate).filter(|(_, score)| *score >= POSSIBLE).collect()
    }

    /// Of one keyframe's sightings: one box for each thing, the likeliest first.
    fn side_by_side(&self, sightings: &[(BoxRef, f32)]) -> Vec<(BoxRef, f32)> {
        let rect = |place: BoxRef| self.memory.detection(place).rect;
        let mut sightings = sightings.to_vec();
        sightings.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut kept: Vec<(BoxRef, f32)> = Vec::new();
        for (place, score) in sightings {
            if kept.iter().all(|(other, _)| !is_one_instance(rect(*other), rect(place))) {
                kept.push((place, score));
            }
        }
        kept
    }

    /// The instances in the keyframe that shows the most, and at least one. Those in doubt get a second look.
    pub fn in_one_view(
        &mut self,
        found: &Found,
        sightings: &[(BoxRef, f32)],
        least: f32,
        scope: &Scope,
    ) -> Result<Vec<Found>> {
        let expected = |view: &Vec<(BoxRef, f32)>| view.iter().map(|(_, score)| score * score).sum::<f32>();
        let views = sightings.chunk_by(|a, b| a.0.keyframe == b.0.keyframe).map(|view| self.side_by_side(view));
        let mut all = Vec::new();
        for (place, mut score) in views.max_by(|a, b| expected(a).total_cmp(&expected(b))).unwrap_or_default() {
            if score < PLAIN && place != found.place {
                // This view is known to show the name, so the length of the search no longer counts against it.
                let view = Scope { checks: scope.checks, ..self.scope_of_one_view(place.keyframe) };
                score = self.second_look(place, &found.name, &view)?;
            }
            if place == found.place || score >= least.min(found.score) {
                all.push(Found { place, score: score.min(found.score), ..found.clone() });
            }
        }
        Ok(if all.is_empty() { vec![found.clone()] } else { all })
    }

    /// The instances that "the left one" chooses among. A view of several beats a clearer view of one.
    pub fn rivals(&mut self, found: &Found, least: f32, scope: &Scope) -> Result<Vec<Found>> {
        let sightings = self.sightings(found, scope);
        let clearest = self.in_one_view(found, &sightings, least, scope)?;
        if clearest.len() > 1 {
            return Ok(clearest);
        }
        let runner_up = |view: &[(BoxRef, f32)]| self.side_by_side(view).get(1).map_or(0.0, |(_, score)| *score);
        let views = sightings.chunk_by(|a, b| a.0.keyframe == b.0.keyframe).filter(|view| runner_up(view) > 0.0);
        let crowded = views.max_by(|a, b| runner_up(a).total_cmp(&runner_up(b))).unwrap_or_default();
        let several = self.in_one_view(found, crowded, least, scope)?;
        Ok(if several.len() > 1 { several } else { clearest })
    }

    /// Those of one view, and then any of other views that cannot be one of them.
    pub fn all_like(&mut self, found: Found, scope: &Scope) -> Result<Vec<Found>> {
        let mut sightings = self.sightings(&found, scope);
        let mut all = self.in_one_view(&found, &sightings, scope.least_or(COUNTED), scope)?;
        let memory = &*self.memory;
        let mut tubes: Vec<Vec<BoxRef>> = all.iter().map(|one| one.tube(memory).places).collect();
        sightings.retain(|(_, score)| *score >= scope.least_or(PLAIN));
        sightings.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (place, score) in sightings {
            let is_other = |tube: &Vec<BoxRef>| {
                let nearest = tube.iter().min_by_key(|other| other.keyframe.abs_diff(place.keyframe));
                nearest.is_some_and(|&other| match other.keyframe == place.keyframe {
                    true => memory.detection(other).rect.overlap(memory.detection(place).rect) < SHARED / 2.0,
                    false => are_distinct(memory, other, place),
                })
            };
            if tubes.iter().all(is_other) {
                let new = Found { place, score: score.min(found.score), ..found.clone() };
                let tube = new.tube(memory).places;
                if tubes.iter().flatten().all(|known| !tube.contains(known)) {
                    tubes.push(tube);
                    all.push(new);
                }
            }
        }
        Ok(all)
    }
}
