//! A tube is one object's boxes through time, as in spatio-temporal grounding: the keyframes that show it, and where it
//! is now.

use half::f16;

use super::align::align;
use super::camera_path::PathStep;
use super::interpolation::{appearance, sighting};
use super::keyframe::BoxRef;
use super::memory::{FULLY_IN_VIEW, IN_VIEW, MAX_COLOUR_DISTANCE, MAX_UNWATCHED_S, Memory, steps_between};
use crate::Rect;
use crate::compute::cpu::dot;
use crate::message::{Appearance, Object, Position, Turn};
use crate::nets::detector::Detection;
use crate::space::Located;

/// A box can be the object while its logit is within this of the object's best view's.
const SEEN_LOGIT_DROP: f32 = 2.0;
/// A box of the same instance may drop by this much. Beyond that, the object counts as missing.
const MISSING_LOGIT_DROP: f32 = 3.0;
/// The IoU with the predicted box that makes a box the same object: in the next keyframe, and in later ones.
const MIN_ADJACENT_IOU: f32 = 0.1;
const MIN_LATER_IOU: f32 = 0.25;
/// The cosine similarity of embeddings that re-identifies the object away from its predicted box.
const MIN_COSINE: f32 = 0.9;
/// A box with this logit for any name is a real object, which may occlude another.
const OCCLUDER_LOGIT: f32 = -1.5;
/// Only this many of the newest keyframes are searched for evidence that an object has gone.
const GONE_SEARCH_KEYFRAMES: usize = 256;
/// Such a keyframe needs this fraction of the sharpness of the one that showed the object. The object must cover this
/// fraction of the picture, and the pixels in its box must have changed by this much, out of 255.
const MIN_RELATIVE_SHARPNESS: f32 = 0.7;
const MIN_GONE_AREA: f32 = 0.004;
const MIN_GONE_DIFFERENCE: f32 = 18.0;
/// An answer's limits: boxes in the main track, boxes in each other track, and the number of other tracks.
const MAX_TRACK_BOXES: usize = 900;
const MAX_OTHER_TRACK_BOXES: usize = 60;
const MAX_OTHER_APPEARANCES: usize = 16;

/// Where an object is in the newest frame.
#[derive(Clone, Copy, Debug)]
pub struct PredictedBox {
    /// Its predicted box, which may lie outside the picture. It is `None` once the camera's path since is unknown.
    pub(super) rect: Option<Rect>,
    /// It was not found where it should be.
    pub(super) hidden: bool,
    /// A later keyframe showed clearly that it has left its place.
    pub gone: bool,
}

impl PredictedBox {
    pub fn carry(&mut self, step: &PathStep, aspect: f32) {
        self.rect = self.rect.filter(|_| !step.is_lost()).map(|rect| step.carry(rect, 1.0, aspect));
    }

    /// Drops the predicted box, for when the camera's path is unknown.
    pub fn lose(&mut self) {
        self.rect = None;
    }

    /// Its box, if it is in view.
    pub fn in_view(&self) -> Option<Rect> {
        self.rect.filter(|rect| !self.hidden && !self.gone && rect.showing() >= IN_VIEW).map(Rect::clipped)
    }

    pub fn turn(&self) -> Option<Turn> {
        self.rect.filter(|rect| !self.gone && rect.showing() < IN_VIEW).map(Turn::towards)
    }
}

/// One object's boxes in memory.
pub struct Tube {
    /// In order of time, and at most one in a keyframe.
    pub box_refs: Vec<BoxRef>,
    best: BoxRef,
    /// As of the newest keyframe.
    predicted: PredictedBox,
}

/// Whether the place `expected` of the object at `known` is in full and clear view in `keyframe`, and has changed, with
/// nothing like it there and nothing new in front of it.
fn is_empty(
    memory: &Memory,
    known: BoxRef,
    keyframe: usize,
    expected: Rect,
    remains: impl Fn(&Detection) -> bool,
) -> bool {
    let then = &memory.keyframes()[known.keyframe];
    let now = &memory.keyframes()[keyframe];
    let covers = |rect: Rect| rect.area() > expected.area() && rect.overlap(expected) > 0.7;
    let is_new = |seen: &Detection| then.boxes.iter().all(|old| dot(&old.embedding, &seen.embedding) < 0.8);
    expected.showing() >= FULLY_IN_VIEW
        && expected.area() >= MIN_GONE_AREA
        && now.sharpness.zip(then.sharpness).is_none_or(|(now, then)| now >= MIN_RELATIVE_SHARPNESS * then)
        && then.difference(memory.detection(known).rect, now, expected) >= MIN_GONE_DIFFERENCE
        && !now.movers.iter().filter_map(|mover| mover.rect).any(|rect| rect.overlap(expected) > 0.5)
        && !now.boxes.iter().any(|seen| {
            (seen.rect.iou(expected) > MIN_ADJACENT_IOU && remains(seen))
                || (seen.best_logit > OCCLUDER_LOGIT && covers(seen.rect) && is_new(seen))
        })
}

/// Whether the box at `place` looks like the one at `known`, and nothing else in either keyframe does.
fn is_unmistakable(memory: &Memory, known: BoxRef, place: BoxRef) -> bool {
    let is_like = |a: BoxRef, b: BoxRef| {
        let (cosine, colours) = memory.likeness(a, b);
        cosine > MIN_COSINE && colours <= MAX_COLOUR_DISTANCE
    };
    let has_twin = |one: BoxRef| {
        let is_apart = |other: &BoxRef| memory.detection(*other).rect.overlap(memory.detection(one).rect) < 0.3;
        memory.box_refs_in(one.keyframe).filter(is_apart).any(|other| is_like(one, other))
    };
    is_like(known, place) && !has_twin(known) && !has_twin(place)
}

/// Follows the box at `best` through `keyframes`, which lead away from it.
fn sweep(
    memory: &Memory,
    best: BoxRef,
    name: &[f16],
    keyframes: impl Iterator<Item = usize>,
) -> (Vec<BoxRef>, PredictedBox) {
    let all = memory.keyframes();
    let logit = memory.detection(best).logit(name);
    let mut places = Vec::new();
    let mut known = best;
    let mut before = best.keyframe;
    let mut predicted = PredictedBox { rect: Some(memory.detection(best).rect), hidden: false, gone: false };
    for keyframe in keyframes.filter(|&keyframe| all[keyframe].is_examined) {
        let forwards = keyframe > before;
        let adjacent = known.keyframe == before;
        let last = memory.detection(known);
        let steps = steps_between(memory, keyframe.min(before), keyframe.max(before));
        let aspect = all[keyframe].aspect;
        let carried = predicted.rect.map(|rect| match forwards {
            true => steps.iter().fold(rect, |rect, step| step.carry(rect, 1.0, aspect)),
            false => steps.iter().rfold(rect, |rect, step| step.carry(rect, -1.0, aspect)),
        });
        let measured = carried.filter(|_| !steps.iter().any(PathStep::is_lost));
        let is_linked =
            |place: BoxRef| [best, known].iter().any(|own| memory.instance_id(*own) == memory.instance_id(place));
        let likely: Vec<(BoxRef, f32)> = (memory.box_refs_in(keyframe))
            .map(|place| (place, memory.detection(place).logit(name) - logit + SEEN_LOGIT_DROP))
            .filter(|&(place, margin)| {
                margin > if is_linked(place) { SEEN_LOGIT_DROP - MISSING_LOGIT_DROP } else { 0.0 }
            })
            .collect();
        let may_be_gone = forwards && keyframe + GONE_SEARCH_KEYFRAMES >= all.len();
        let aligned =
            (!likely.is_empty() || may_be_gone).then(|| align(&all[known.keyframe], &all[keyframe])).flatten();
        let aligned = aligned.map(|found| last.rect.moved(found.shift));

        let guesses = [aligned, if adjacent { carried } else { measured }];
        // A lookalike elsewhere is not the object if that should have left the picture, or may still be in its place.
        let may_jump =
            predicted.gone || (aligned.is_none() && measured.is_none_or(|rect| rect.showing() >= FULLY_IN_VIEW));
        let min_iou = if adjacent { MIN_ADJACENT_IOU } else { MIN_LATER_IOU };
        let fit = |&(place, margin): &(BoxRef, f32)| {
            let seen = memory.detection(place);
            let overlap = guesses.iter().flatten().map(|rect| rect.clipped().iou(seen.rect)).fold(0.0, f32::max);
            let is_in_place =
                overlap > min_iou && memory.likeness(known, place).1 <= MAX_COLOUR_DISTANCE + overlap / 2.0;
            let same = is_linked(place) || is_in_place || (may_jump && is_unmistakable(memory, known, place));
            same.then_some((place, overlap + margin / SEEN_LOGIT_DROP / 2.0 + 0.5 * f32::from(is_linked(place))))
        };
        if let Some((place, _)) = likely.iter().filter_map(fit).max_by(|a, b| a.1.total_cmp(&b.1)) {
            known = place;
            places.push(place);
            predicted = PredictedBox { rect: Some(memory.detection(place).rect), hidden: false, gone: false };
        } else {
            let remains = |seen: &Detection| seen.logit(name) > logit - MISSING_LOGIT_DROP;
            predicted.gone |= aligned.is_some_and(|rect| is_empty(memory, known, keyframe, rect, remains));
            predicted.rect = aligned.or(measured);
            predicted.hidden = predicted.rect.is_some_and(|rect| rect.showing() >= FULLY_IN_VIEW);
        }
        before = keyframe;
    }
    (places, predicted)
}

impl Tube {
    /// The object at `best`. `name` is the embedding of what it was found as.
    pub fn follow(memory: &Memory, best: BoxRef, name: &[f16]) -> Self {
        let (mut places, _) = sweep(memory, best, name, (0..best.keyframe).rev());
        places.reverse();
        let (later, predicted) = sweep(memory, best, name, best.keyframe + 1..memory.keyframes().len());
        places.extend(std::iter::once(best).chain(later));
        Self { box_refs: places, best, predicted }
    }

    pub fn latest(&self) -> BoxRef {
        self.box_refs[self.box_refs.len() - 1]
    }

    pub fn is_gone(&self) -> bool {
        self.predicted.gone
    }

    /// Where it is in the newest frame that memory knows of.
    pub fn predicted(&self, memory: &Memory) -> PredictedBox {
        let newest = memory.examined().next_back().unwrap_or(0);
        let mut predicted = self.predicted;
        let keyframe = &memory.keyframes()[newest];
        // A view that has not changed cannot have been lost, however blank it is.
        let known = |step: &&PathStep| !step.is_lost() || step.t > keyframe.until;
        steps_between(memory, newest, memory.keyframes().len())
            .iter()
            .filter(known)
            .for_each(|step| predicted.carry(step, keyframe.aspect));
        predicted
    }

    /// The object's latest 3D position, in the coordinate frame that `express` chooses. An object that has gone has none.
    fn position(
        &self,
        memory: &Memory,
        express: impl Fn(&Located, Rect) -> Option<(&String, [f64; 3])>,
    ) -> Option<Position> {
        self.box_refs.iter().rev().filter(|_| !self.predicted.gone).find_map(|place| {
            let keyframe = &memory.keyframes()[place.keyframe];
            let located = keyframe.located.as_ref()?;
            let (frame, point) = express(located, memory.detection(*place).rect)?;
            Some(Position { t: keyframe.t, stamp_ns: keyframe.stamp_ns, frame: frame.clone(), point })
        })
    }

    /// Describes the object for an answer.
    pub fn object(&self, memory: &Memory, label: String, score: f32) -> Object {
        let unbroken = |a: &BoxRef, b: &BoxRef| {
            let steps = steps_between(memory, a.keyframe, b.keyframe);
            let watched: f64 = steps.iter().map(PathStep::span).sum();
            let gap = memory.keyframes()[b.keyframe].t - memory.keyframes()[a.keyframe].t;
            a.keyframe + 1 == b.keyframe && gap - watched < MAX_UNWATCHED_S
        };
        let (main, others): (Vec<&[BoxRef]>, Vec<_>) =
            self.box_refs.chunk_by(unbroken).partition(|run| run.contains(&self.best));
        let Appearance { start, end, track } = appearance(memory, main[0], MAX_TRACK_BOXES);
        let newest = &others[others.len().saturating_sub(MAX_OTHER_APPEARANCES)..];
        let other_appearances: Vec<_> =
            newest.iter().map(|run| appearance(memory, run, MAX_OTHER_TRACK_BOXES)).collect();
        let ends = other_appearances.iter().filter_map(|other| other.track.last()).chain(track.last());
        let predicted = memory.movements.live.then(|| self.predicted(memory));
        Object {
            label,
            score,
            role: None,
            location: None,
            track_id: memory.id(self.box_refs[0]),
            start,
            end,
            best: sighting(memory, self.best),
            last_seen: ends.max_by(|a, b| a.t.total_cmp(&b.t)).copied(),
            track,
            other_appearances,
            in_view: predicted.map(|predicted| predicted.in_view().is_some()),
            turn: predicted.and_then(|predicted| predicted.turn()),
            gone: self.predicted.gone,
            position: self
                .position(memory, |located, rect| Some((&located.frame, located.point(rect)?.map(f64::from)))),
            place: self.position(memory, Located::in_map),
            picked_up: None,
            put_down: None,
            robot: None,
        }
    }
}
