//! Joins movements into the trail of one thing, and finds that thing's name in the keyframes.

use half::f16;

use super::EPISODE_S;
use crate::message::Subject;
use crate::nets::detector::Detection;
use crate::scene::{BoxRef, Memory};
use crate::{Event, Rect};

/// A movement continues a trail if it begins on this share of the box where the trail ended.
const JOINS: f32 = 0.4;
/// A detected box is the mover's at this overlap. A hand that pushes a cup is one mover with it, so
/// a box that lies mostly in the other needs less.
const SAME_BOX: f32 = 0.3;
const PART_OF_BOX: [f32; 2] = [0.7, 0.08];
/// A box has stayed behind when it overlaps its old place by this much more than the place that it would have been taken to.
const LEFT_BEHIND: f32 = 0.25;
/// A box that overlaps its old place this much has not gone anywhere, though a mover may hide a part of it.
pub const IN_PLACE: f32 = 0.7;
/// A mover that covers this share of a thing may hide it from the detector.
const HIDES: f32 = 0.5;
/// A crop takes in about this many times its box.
const SURROUNDINGS: f32 = 1.3;
/// Two movements go over the same ground when this share of the smaller one's lies in the other's.
const RETRACES: f32 = 0.7;
/// A box is as good as another for a name when its logit is within this.
pub const AS_GOOD: f32 = 1.5;

/// One thing's movements, oldest first.
pub struct Trail {
    pub events: Vec<Event>,
}

/// Where a box that stood still would be seen at another time.
pub fn carried(memory: &Memory, rect: Rect, from: f64, to: f64) -> Rect {
    let [x, y] = memory.movements.slide(from, to);
    rect.shifted([x, y / memory.keyframes().last().map_or(1.0, |keyframe| keyframe.aspect)])
}

/// A mover's box at `t`, if it went straight and steadily.
pub fn box_at(event: &Event, t: f64) -> Option<Rect> {
    let (Rect(from), Rect(to)) = event.from.zip(event.to)?;
    let done = ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0) as f32;
    Some(Rect(std::array::from_fn(|edge| from[edge] + done * (to[edge] - from[edge]))))
}

/// Whether `boxes` plainly lack a thing at `place`, which `mover` does not hide. It had this `logit` for its name.
pub fn is_vacated(boxes: &[Detection], place: Rect, mover: Rect, name: &[f16], logit: f32) -> bool {
    let is_it = |seen: &Detection| seen.logit(name) > logit - AS_GOOD && seen.rect.iou(place) >= SAME_BOX;
    mover.overlap(place) < HIDES && !boxes.iter().any(is_it)
}

/// The trails of the movements that ended after `since`.
pub fn trails(memory: &Memory, since: f64) -> Vec<Trail> {
    let mut events: Vec<Event> =
        memory.movements.of(Subject::Object).filter(|event| event.end >= since).copied().collect();
    events.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut trails: Vec<Trail> = Vec::new();
    for event in events {
        let fit = |trail: &Trail| {
            let last = trail.events[trail.events.len() - 1];
            let resting = last.to.map(|rect| carried(memory, rect, last.end, event.start));
            let overlap =
                resting.zip(event.from).filter(|_| last.end <= event.start + 0.1).map_or(0.0, |(a, b)| a.overlap(b));
            if last.id == event.id { 2.0 } else { overlap }
        };
        match trails
            .iter_mut()
            .filter(|trail| trail.events.last().is_some_and(|last| event.start - last.end < EPISODE_S))
            .map(|trail| (fit(trail), trail))
            .filter(|(fit, _)| *fit >= JOINS)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((_, trail)) => trail.events.push(event),
            None => trails.push(Trail { events: vec![event] }),
        }
    }
    trails
}

impl Trail {
    /// Its box in the keyframes from the last before it set off to the first after it stopped.
    fn views(&self, memory: &Memory) -> Vec<(usize, Rect)> {
        let keyframes = memory.keyframes();
        let first = self.events[0];
        let last = self.events[self.events.len() - 1];
        let from = keyframes.partition_point(|keyframe| keyframe.t <= first.start).saturating_sub(1);
        let to = keyframes.partition_point(|keyframe| keyframe.t < last.end) + 1;
        let view = |index: usize| {
            let keyframe = &keyframes[index];
            let moving = keyframe.movers.iter().find(|mover| self.events.iter().any(|event| event.id == mover.id));
            let inferred = || match self.events.iter().rfind(|event| event.start < keyframe.t) {
                Some(event) if event.end > keyframe.t => box_at(event, keyframe.t),
                Some(event) => Some(carried(memory, event.to?, event.end, keyframe.t)),
                None => Some(carried(memory, first.from?, first.start, keyframe.t)),
            };
            Some((index, moving.and_then(|mover| mover.rect).or_else(inferred)?))
        };
        (from..to.min(keyframes.len())).filter_map(view).collect()
    }

    /// The keyframe that shows most of it, and its box there.
    pub fn best_view(&self, memory: &Memory) -> Option<(usize, Rect)> {
        self.views(memory).into_iter().max_by(|a, b| a.1.area().total_cmp(&b.1.area()))
    }

    /// Whether it goes over the same ground as `other`, the same way, at another time.
    pub fn retraces(&self, other: &Self) -> bool {
        let way = |event: &Event| event.from.zip(event.to).map(|(from, to)| from.union(to));
        let is_alike = |a: &Event, b: &Event| {
            let shares_way = way(a).zip(way(b)).is_some_and(|(a, b)| a.overlap(b) >= RETRACES);
            a.direction == b.direction && shares_way && !super::at_once(a, b)
        };
        self.events.iter().any(|own| other.events.iter().any(|others| is_alike(own, others)))
    }

    /// The detected boxes that are this thing, or part of it.
    pub fn places(&self, memory: &Memory) -> Vec<BoxRef> {
        let in_view = |(keyframe, mover): (usize, Rect)| {
            let boxes = memory.keyframes()[keyframe].boxes.iter().enumerate().filter(move |(_, seen)| {
                let iou = seen.rect.iou(mover);
                iou >= SAME_BOX || (seen.rect.overlap(mover) >= PART_OF_BOX[0] && iou >= PART_OF_BOX[1])
            });
            boxes.map(move |(index, _)| BoxRef { keyframe, index })
        };
        self.views(memory).into_iter().flat_map(in_view).collect()
    }

    /// How far it went from one of its views to another, in shares of the picture. Its box may have only grown, and a
    /// scene that is played again puts it back, so this is the lesser of what its boxes and its movements say.
    fn shift(&self, memory: &Memory, from: (usize, Rect), to: (usize, Rect)) -> [f32; 2] {
        let [before, after] = [from.0, to.0].map(|keyframe| &memory.keyframes()[keyframe]);
        let share = |event: &Event| {
            let done = |t: f64| ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0);
            (done(after.t) - done(before.t)) as f32
        };
        let resting = carried(memory, from.1, before.t, after.t);
        [0, 1].map(|axis| {
            let travel: f32 = self.events.iter().map(|event| share(event) * event.displacement[axis]).sum();
            let by_movements = travel / [1.0, before.aspect][axis];
            let by_boxes = to.1.centre()[axis] - resting.centre()[axis];
            if by_boxes.abs() < by_movements.abs() { by_boxes } else { by_movements }
        })
    }

    /// Whether the box at `place` is still there in a keyframe by which it would have gone, were it the mover's.
    fn leaves_behind(&self, memory: &Memory, place: BoxRef, name: &[f16], logit: f32) -> bool {
        let views = self.views(memory);
        let keyframes = memory.keyframes();
        let Some(&view) = views.iter().find(|(keyframe, _)| *keyframe == place.keyframe) else { return false };
        views.iter().any(|&other| {
            let resting = carried(memory, memory.detection(place).rect, keyframes[view.0].t, keyframes[other.0].t);
            let taken = resting.moved(self.shift(memory, view, other));
            let mut such = keyframes[other.0].boxes.iter().filter(|seen| seen.logit(name) > logit - AS_GOOD);
            such.any(|seen| seen.rect.iou(resting) > IN_PLACE.max(seen.rect.iou(taken) + LEFT_BEHIND))
        })
    }

    /// Whether a box with at least this `logit` for the name is near it in `keyframe`, and in that place in all its views.
    pub fn is_beside_one_at_rest(
        &self,
        memory: &Memory,
        (keyframe, mover): (usize, Rect),
        name: &[f16],
        logit: f32,
    ) -> bool {
        let keyframes = memory.keyframes();
        let such = |keyframe: usize| keyframes[keyframe].boxes.iter().filter(|seen| seen.logit(name) > logit);
        let stays = |rect: Rect| {
            self.views(memory).iter().all(|&(other, _)| {
                let expected = carried(memory, rect, keyframes[keyframe].t, keyframes[other].t);
                such(other).any(|seen| seen.rect.iou(expected) > IN_PLACE)
            })
        };
        such(keyframe).any(|seen| seen.rect.overlap(mover.scaled(SURROUNDINGS)) > 0.0 && stays(seen.rect))
    }

    /// Whether it touches a box with at least this `logit` for the name, whose place is plainly empty in another of its views.
    pub fn takes_one_along(&self, memory: &Memory, name: &[f16], logit: f32) -> bool {
        let keyframes = memory.keyframes();
        let views = self.views(memory);
        let such = |keyframe: usize| {
            keyframes[keyframe].boxes.iter().filter(|seen| seen.logit(name) > logit).map(|seen| seen.rect)
        };
        let goes = |keyframe: usize, rect: Rect| {
            views.iter().any(|&(other, mover)| {
                let place = carried(memory, rect, keyframes[keyframe].t, keyframes[other].t);
                is_vacated(&keyframes[other].boxes, place, mover, name, logit)
            })
        };
        views
            .iter()
            .any(|&(keyframe, mover)| such(keyframe).any(|rect| mover.overlap(rect) > 0.0 && goes(keyframe, rect)))
    }

    /// Whether it was on the box at `place`, and that box cannot be seen to have stayed.
    pub fn touches(&self, memory: &Memory, place: BoxRef, name: &[f16]) -> bool {
        let seen = memory.detection(place);
        let on_it =
            |&(keyframe, mover): &(usize, Rect)| keyframe == place.keyframe && mover.overlap(seen.rect) > SAME_BOX;
        self.views(memory).iter().any(on_it) && !self.leaves_behind(memory, place, name, seen.logit(name))
    }

    /// Its box that looks most like the thing with that name, and that logit. What it only passed in front of is left out.
    pub fn best_box(&self, memory: &Memory, name: &[f16]) -> Option<(BoxRef, f32)> {
        let mut found: Vec<_> =
            self.places(memory).into_iter().map(|place| (place, memory.detection(place).logit(name))).collect();
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        found.into_iter().find(|&(place, logit)| !self.leaves_behind(memory, place, name, logit))
    }
}
