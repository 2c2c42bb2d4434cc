//! One object through time: the keyframes that show it, and where it is now.

use half::f16;

use super::align::align;
use super::track::{SHOWING, UNWATCHED_S, appearance, sighting, steps_between};
use super::{BoxRef, Memory, SAME_COLOURS, Step};
use crate::Rect;
use crate::compute::cpu::dot;
use crate::message::{Appearance, Object, Position, Turn};
use crate::nets::detector::Detection;
use crate::space::Located;

/// An object is still seen while its logit is within this of its best view's. It is missing below the second.
const FADE: [f32; 2] = [2.0, 3.0];
/// The least overlap with where it should be, for a box to be the same object: in the next keyframe, and later.
const LEAST_OVERLAP: [f32; 2] = [0.1, 0.25];
/// With no overlap, the least likeness of the two boxes' embeddings in neighbouring keyframes.
const LEAST_LIKENESS: f32 = 0.9;
/// A box with this logit for any name is a thing, which may hide another.
const SOLID: f32 = -1.5;
/// Only so many of the newest keyframes are searched for an empty place.
const SEARCHED: usize = 256;
/// An empty place is plain in a picture with this share of the sharpness of the one that showed the object, for an
/// object with this share of the picture, and when its pixels differ by this much from the object's, of 255.
const CLEAR_VIEW: f32 = 0.7;
const LEAST_AREA: f32 = 0.004;
const CHANGED: f32 = 18.0;
/// In an answer: boxes in the main track, boxes in each other one, and other appearances.
const MOST_BOXES: [usize; 2] = [900, 60];
const MOST_OTHERS: usize = 16;

/// Where an object is in the newest frame.
#[derive(Clone, Copy, Debug)]
pub struct Bearing {
    /// It may lie outside the picture. There is none once the way to it is lost.
    pub(super) rect: Option<Rect>,
    /// It was not found where it should be.
    pub(super) hidden: bool,
    pub gone: bool,
}

impl Bearing {
    pub fn carry(&mut self, step: &Step, aspect: f32) {
        self.rect = self.rect.filter(|_| !step.is_lost()).map(|rect| step.carry(rect, 1.0, aspect));
    }

    /// The way to it is no longer known.
    pub fn lose(&mut self) {
        self.rect = None;
    }

    /// Its box, if it is in view.
    pub fn in_view(&self) -> Option<Rect> {
        self.rect.filter(|rect| !self.hidden && !self.gone && rect.showing() >= SHOWING[0]).map(Rect::clipped)
    }

    pub fn turn(&self) -> Option<Turn> {
        self.rect.filter(|rect| !self.gone && rect.showing() < SHOWING[0]).map(Turn::towards)
    }
}

pub struct Tube {
    /// In order of time, and at most one in a keyframe.
    pub places: Vec<BoxRef>,
    best: BoxRef,
    /// As of the newest keyframe.
    bearing: Bearing,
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
    expected.showing() >= SHOWING[1]
        && expected.area() >= LEAST_AREA
        && now.sharpness.zip(then.sharpness).is_none_or(|(now, then)| now >= CLEAR_VIEW * then)
        && then.difference(memory.detection(known).rect, now, expected) >= CHANGED
        && !now.movers.iter().filter_map(|mover| mover.rect).any(|rect| rect.overlap(expected) > 0.5)
        && !now.boxes.iter().any(|seen| {
            (seen.rect.iou(expected) > LEAST_OVERLAP[0] && remains(seen))
                || (seen.best_logit > SOLID && covers(seen.rect) && is_new(seen))
        })
}

/// Whether the box at `place` looks like the one at `known`, and nothing else in either keyframe does.
fn is_unmistakable(memory: &Memory, known: BoxRef, place: BoxRef) -> bool {
    let is_like = |a: BoxRef, b: BoxRef| {
        let (cosine, colours) = memory.likeness(a, b);
        cosine > LEAST_LIKENESS && colours <= SAME_COLOURS
    };
    let has_twin = |one: BoxRef| {
        let is_apart = |other: &BoxRef| memory.detection(*other).rect.overlap(memory.detection(one).rect) < 0.3;
        memory.places_in(one.keyframe).filter(is_apart).any(|other| is_like(one, other))
    };
    is_like(known, place) && !has_twin(known) && !has_twin(place)
}

/// Follows the box at `best` through `keyframes`, which lead away from it.
fn sweep(
    memory: &Memory,
    best: BoxRef,
    name: &[f16],
    keyframes: impl Iterator<Item = usize>,
) -> (Vec<BoxRef>, Bearing) {
    let all = memory.keyframes();
    let logit = memory.detection(best).logit(name);
    let mut places = Vec::new();
    let mut known = best;
    let mut before = best.keyframe;
    let mut bearing = Bearing { rect: Some(memory.detection(best).rect), hidden: false, gone: false };
    for keyframe in keyframes.filter(|&keyframe| all[keyframe].is_examined) {
        let forwards = keyframe > before;
        let adjacent = known.keyframe == before;
        let last = memory.detection(known);
        let steps = steps_between(memory, keyframe.min(before), keyframe.max(before));
        let aspect = all[keyframe].aspect;
        let carried = bearing.rect.map(|rect| match forwards {
            true => steps.iter().fold(rect, |rect, step| step.carry(rect, 1.0, aspect)),
            false => steps.iter().rfold(rect, |rect, step| step.carry(rect, -1.0, aspect)),
        });
        let measured = carried.filter(|_| !steps.iter().any(Step::is_lost));
        let is_linked =
            |place: BoxRef| [best, known].iter().any(|own| memory.instance_id(*own) == memory.instance_id(place));
        let likely: Vec<(BoxRef, f32)> = (memory.places_in(keyframe))
            .map(|place| (place, memory.detection(place).logit(name) - logit + FADE[0]))
            .filter(|&(place, lead)| lead > if is_linked(place) { FADE[0] - FADE[1] } else { 0.0 })
            .collect();
        let may_be_gone = forwards && keyframe + SEARCHED >= all.len();
        let aligned =
            (!likely.is_empty() || may_be_gone).then(|| align(&all[known.keyframe], &all[keyframe])).flatten();
        let aligned = aligned.map(|found| last.rect.moved(found.shift));

        let guesses = [aligned, if adjacent { carried } else { measured }];
        // A lookalike elsewhere is not the object if that should have left the picture, or may still be in its place.
        let may_jump = bearing.gone || (aligned.is_none() && measured.is_none_or(|rect| rect.showing() >= SHOWING[1]));
        let fit = |&(place, lead): &(BoxRef, f32)| {
            let seen = memory.detection(place);
            let overlap = guesses.iter().flatten().map(|rect| rect.clipped().iou(seen.rect)).fold(0.0, f32::max);
            let is_in_place = overlap > LEAST_OVERLAP[usize::from(!adjacent)]
                && memory.likeness(known, place).1 <= SAME_COLOURS + overlap / 2.0;
            let same = is_linked(place) || is_in_place || (may_jump && is_unmistakable(memory, known, place));
            same.then_some((place, overlap + lead / FADE[0] / 2.0 + 0.5 * f32::from(is_linked(place))))
        };
        if let Some((place, _)) = likely.iter().filter_map(fit).max_by(|a, b| a.1.total_cmp(&b.1)) {
            known = place;
            places.push(place);
            bearing = Bearing { rect: Some(memory.detection(place).rect), hidden: false, gone: false };
        } else {
            let remains = |seen: &Detection| seen.logit(name) > logit - FADE[1];
            bearing.gone |= aligned.is_some_and(|rect| is_empty(memory, known, keyframe, rect, remains));
            bearing.rect = aligned.or(measured);
            bearing.hidden = bearing.rect.is_some_and(|rect| rect.showing() >= SHOWING[1]);
        }
        before = keyframe;
    }
    (places, bearing)
}

impl Tube {
    /// The object at `best`. `name` is the embedding of what it was found as.
    pub fn follow(memory: &Memory, best: BoxRef, name: &[f16]) -> Self {
        let (mut places, _) = sweep(memory, best, name, (0..best.keyframe).rev());
        places.reverse();
        let (later, bearing) = sweep(memory, best, name, best.keyframe + 1..memory.keyframes().len());
        places.extend(std::iter::once(best).chain(later));
        Self { places, best, bearing }
    }

    pub fn latest(&self) -> BoxRef {
        self.places[self.places.len() - 1]
    }

    pub fn is_gone(&self) -> bool {
        self.bearing.gone
    }

    /// Where it is in the newest frame that memory knows of.
    pub fn bearing(&self, memory: &Memory) -> Bearing {
        let newest = memory.examined().next_back().unwrap_or(0);
        let mut bearing = self.bearing;
        let keyframe = &memory.keyframes()[newest];
        // A view that has not changed cannot have been lost, however blank it is.
        let known = |step: &&Step| !step.is_lost() || step.t > keyframe.until;
        steps_between(memory, newest, memory.keyframes().len())
            .iter()
            .filter(known)
            .for_each(|step| bearing.carry(step, keyframe.aspect));
        bearing
    }

    /// The latest that `express` gives, from a keyframe that has the object's depth. One that has gone is nowhere.
    fn position(
        &self,
        memory: &Memory,
        express: impl Fn(&Located, Rect) -> Option<(&String, [f64; 3])>,
    ) -> Option<Position> {
        self.places.iter().rev().filter(|_| !self.bearing.gone).find_map(|place| {
            let keyframe = &memory.keyframes()[place.keyframe];
            let located = keyframe.located.as_ref()?;
            let (frame, point) = express(located, memory.detection(*place).rect)?;
            Some(Position { t: keyframe.t, stamp_ns: keyframe.stamp_ns, frame: frame.clone(), point })
        })
    }

    pub fn object(&self, memory: &Memory, label: String, score: f32) -> Object {
        let unbroken = |a: &BoxRef, b: &BoxRef| {
            let steps = steps_between(memory, a.keyframe, b.keyframe);
            let watched: f64 = steps.iter().map(Step::span).sum();
            let gap = memory.keyframes()[b.keyframe].t - memory.keyframes()[a.keyframe].t;
            a.keyframe + 1 == b.keyframe && gap - watched < UNWATCHED_S
        };
        let (main, others): (Vec<&[BoxRef]>, Vec<_>) =
            self.places.chunk_by(unbroken).partition(|run| run.contains(&self.best));
        let Appearance { start, end, track } = appearance(memory, main[0], MOST_BOXES[0]);
        let newest = &others[others.len().saturating_sub(MOST_OTHERS)..];
        let other_appearances: Vec<_> = newest.iter().map(|run| appearance(memory, run, MOST_BOXES[1])).collect();
        let ends = other_appearances.iter().filter_map(|other| other.track.last()).chain(track.last());
        let bearing = memory.movements.live.then(|| self.bearing(memory));
        Object {
            label,
            score,
            role: None,
            location: None,
            track_id: memory.id(self.places[0]),
            start,
            end,
            best: sighting(memory, self.best),
            last_seen: ends.max_by(|a, b| a.t.total_cmp(&b.t)).copied(),
            track,
            other_appearances,
            in_view: bearing.map(|bearing| bearing.in_view().is_some()),
            turn: bearing.and_then(|bearing| bearing.turn()),
            gone: self.bearing.gone,
            position: self
                .position(memory, |located, rect| Some((&located.frame, located.point(rect)?.map(f64::from)))),
            place: self.position(memory, Located::in_map),
            picked_up: None,
            put_down: None,
            robot: None,
        }
    }
}
