//! Joins movements into the trajectory of one thing, and matches a trajectory to the detector's boxes in the keyframes.

use half::f16;

use super::record::{EPISODE_S, MotionRecord, RecordSubject, are_simultaneous};
use crate::message::Subject;
use crate::nets::detector::Detection;
use crate::scene::{BoxRef, Memory};
use crate::{Event, Rect};

/// A movement continues a trajectory if it starts with this overlap with the box where the trajectory ended.
const MIN_JOIN_OVERLAP: f32 = 0.4;
/// A detected box is the mover's at this IoU.
const SAME_BOX_IOU: f32 = 0.3;
/// A hand and the cup that it pushes are one mover. So a box is also the mover's when this share of the smaller lies in
/// the larger, and they have at least [`PART_IOU`].
const PART_OVERLAP: f32 = 0.7;
const PART_IOU: f32 = 0.08;
/// A box has stayed behind when its IoU with its old position exceeds, by this much, its IoU with where the mover would
/// have taken it.
const LEFT_BEHIND_MARGIN: f32 = 0.25;
/// A box that has this IoU with its old position has not moved, though a mover may hide a part of it.
pub const IN_PLACE_IOU: f32 = 0.7;
/// A mover that covers this share of a thing may occlude it from the detector.
const OCCLUSION_OVERLAP: f32 = 0.5;
/// A crop takes in about this many times the size of its box.
const CROP_CONTEXT: f32 = 1.3;
/// Two movements cover the same ground when this share of the smaller one's swept box lies in the other's.
const RETRACE_OVERLAP: f32 = 0.7;
/// A box is as good as another for a name when its logit is within this.
pub const LOGIT_MARGIN: f32 = 1.5;

/// One thing's movements, oldest first.
pub struct Trajectory {
    pub events: Vec<Event>,
}

/// Where a box that kept still from `from` would be seen at `to`, given the camera's motion.
pub fn motion_compensated(memory: &Memory, rect: Rect, from: f64, to: f64) -> Rect {
    let [x, y] = memory.movements.slide(from, to);
    rect.shifted([x, y / memory.keyframes().last().map_or(1.0, |keyframe| keyframe.aspect)])
}

/// A mover's box at `t`, by linear interpolation.
pub fn box_at(event: &Event, t: f64) -> Option<Rect> {
    let (Rect(from), Rect(to)) = event.from.zip(event.to)?;
    let done = ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0) as f32;
    Some(Rect(std::array::from_fn(|edge| from[edge] + done * (to[edge] - from[edge]))))
}

/// Whether `boxes` clearly lack a thing at `expected`, where `mover` does not occlude it. The thing had this `logit`
/// for its name.
pub fn is_vacated(boxes: &[Detection], expected: Rect, mover: Rect, name: &[f16], logit: f32) -> bool {
    let is_it = |detection: &Detection| {
        detection.logit(name) > logit - LOGIT_MARGIN && detection.rect.iou(expected) >= SAME_BOX_IOU
    };
    mover.overlap(expected) < OCCLUSION_OVERLAP && !boxes.iter().any(is_it)
}

/// The trajectories of the object movements that ended after `since`.
pub fn trajectories(memory: &Memory, since: f64) -> Vec<Trajectory> {
    let mut events: Vec<Event> =
        memory.movements.of(Subject::Object).filter(|event| event.end >= since).copied().collect();
    events.sort_by(|a, b| a.start.total_cmp(&b.start));
    let mut trajectories: Vec<Trajectory> = Vec::new();
    for event in events {
        let fit = |trajectory: &Trajectory| {
            let last = trajectory.events[trajectory.events.len() - 1];
            let resting = last.to.map(|rect| motion_compensated(memory, rect, last.end, event.start));
            let overlap =
                resting.zip(event.from).filter(|_| last.end <= event.start + 0.1).map_or(0.0, |(a, b)| a.overlap(b));
            if last.id == event.id { 2.0 } else { overlap }
        };
        match trajectories
            .iter_mut()
            .filter(|trajectory| trajectory.events.last().is_some_and(|last| event.start - last.end < EPISODE_S))
            .map(|trajectory| (fit(trajectory), trajectory))
            .filter(|(fit, _)| *fit >= MIN_JOIN_OVERLAP)
            .max_by(|a, b| a.0.total_cmp(&b.0))
        {
            Some((_, trajectory)) => trajectory.events.push(event),
            None => trajectories.push(Trajectory { events: vec![event] }),
        }
    }
    trajectories
}

impl Trajectory {
    pub fn record(&self) -> MotionRecord {
        MotionRecord::new(RecordSubject::Object, self.events.clone())
    }

    /// Its box in each keyframe, from the last one before it started to the first one after it stopped.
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
                Some(event) => Some(motion_compensated(memory, event.to?, event.end, keyframe.t)),
                None => Some(motion_compensated(memory, first.from?, first.start, keyframe.t)),
            };
            Some((index, moving.and_then(|mover| mover.rect).or_else(inferred)?))
        };
        (from..to.min(keyframes.len())).filter_map(view).collect()
    }

    /// The keyframe in which it is largest, and its box there.
    pub fn best_view(&self, memory: &Memory) -> Option<(usize, Rect)> {
        self.views(memory).into_iter().max_by(|a, b| a.1.area().total_cmp(&b.1.area()))
    }

    /// Whether it goes over the same ground as `other`, the same way, at another time.
    pub fn retraces(&self, other: &Self) -> bool {
        let swept_box = |event: &Event| event.from.zip(event.to).map(|(from, to)| from.union(to));
        let is_alike = |a: &Event, b: &Event| {
            let shares_ground = swept_box(a).zip(swept_box(b)).is_some_and(|(a, b)| a.overlap(b) >= RETRACE_OVERLAP);
            a.direction == b.direction && shares_ground && !are_simultaneous(a, b)
        };
        self.events.iter().any(|own| other.events.iter().any(|others| is_alike(own, others)))
    }

    /// The detected boxes that are this thing, or part of it.
    pub fn boxes(&self, memory: &Memory) -> Vec<BoxRef> {
        let in_view = |(keyframe, mover): (usize, Rect)| {
            let boxes = memory.keyframes()[keyframe].boxes.iter().enumerate().filter(move |(_, detection)| {
                let iou = detection.rect.iou(mover);
                iou >= SAME_BOX_IOU || (detection.rect.overlap(mover) >= PART_OVERLAP && iou >= PART_IOU)
            });
            boxes.map(move |(index, _)| BoxRef { keyframe, index })
        };
        self.views(memory).into_iter().flat_map(in_view).collect()
    }

    /// Its displacement from one of its views to another, in shares of the picture. Its box may have only grown, and a
    /// looped video puts it back, so this is the smaller of what its boxes and its movements give.
    fn shift(&self, memory: &Memory, from: (usize, Rect), to: (usize, Rect)) -> [f32; 2] {
        let [before, after] = [from.0, to.0].map(|keyframe| &memory.keyframes()[keyframe]);
        let share = |event: &Event| {
            let done = |t: f64| ((t - event.start) / (event.end - event.start)).clamp(0.0, 1.0);
            (done(after.t) - done(before.t)) as f32
        };
        let resting = motion_compensated(memory, from.1, before.t, after.t);
        [0, 1].map(|axis| {
            let travel: f32 = self.events.iter().map(|event| share(event) * event.displacement[axis]).sum();
            let by_movements = travel / [1.0, before.aspect][axis];
            let by_boxes = to.1.centre()[axis] - resting.centre()[axis];
            if by_boxes.abs() < by_movements.abs() { by_boxes } else { by_movements }
        })
    }

    /// Whether a box is still there in a keyframe by which it would have moved, had it been the mover's.
    fn leaves_behind(&self, memory: &Memory, box_ref: BoxRef, name: &[f16], logit: f32) -> bool {
        let views = self.views(memory);
        let keyframes = memory.keyframes();
        let Some(&view) = views.iter().find(|(keyframe, _)| *keyframe == box_ref.keyframe) else { return false };
        views.iter().any(|&other| {
            let resting =
                motion_compensated(memory, memory.detection(box_ref).rect, keyframes[view.0].t, keyframes[other.0].t);
            let taken = resting.moved(self.shift(memory, view, other));
            let mut matching =
                keyframes[other.0].boxes.iter().filter(|detection| detection.logit(name) > logit - LOGIT_MARGIN);
            matching.any(|detection| {
                detection.rect.iou(resting) > IN_PLACE_IOU.max(detection.rect.iou(taken) + LEFT_BEHIND_MARGIN)
            })
        })
    }

    /// Whether a box with at least this `logit` for the name is near the mover in `keyframe`, and stays put in all the
    /// mover's views.
    pub fn is_beside_one_at_rest(
        &self,
        memory: &Memory,
        (keyframe, mover): (usize, Rect),
        name: &[f16],
        logit: f32,
    ) -> bool {
        let keyframes = memory.keyframes();
        let matching =
            |keyframe: usize| keyframes[keyframe].boxes.iter().filter(|detection| detection.logit(name) > logit);
        let stays = |rect: Rect| {
            self.views(memory).iter().all(|&(other, _)| {
                let expected = motion_compensated(memory, rect, keyframes[keyframe].t, keyframes[other].t);
                matching(other).any(|detection| detection.rect.iou(expected) > IN_PLACE_IOU)
            })
        };
        matching(keyframe)
            .any(|detection| detection.rect.overlap(mover.scaled(CROP_CONTEXT)) > 0.0 && stays(detection.rect))
    }

    /// Whether it touches a box with at least this `logit` for the name, whose position is clearly empty in another of
    /// its views.
    pub fn takes_one_along(&self, memory: &Memory, name: &[f16], logit: f32) -> bool {
        let keyframes = memory.keyframes();
        let views = self.views(memory);
        let matching = |keyframe: usize| {
            keyframes[keyframe]
                .boxes
                .iter()
                .filter(|detection| detection.logit(name) > logit)
                .map(|detection| detection.rect)
        };
        let goes = |keyframe: usize, rect: Rect| {
            views.iter().any(|&(other, mover)| {
                let expected = motion_compensated(memory, rect, keyframes[keyframe].t, keyframes[other].t);
                is_vacated(&keyframes[other].boxes, expected, mover, name, logit)
            })
        };
        views
            .iter()
            .any(|&(keyframe, mover)| matching(keyframe).any(|rect| mover.overlap(rect) > 0.0 && goes(keyframe, rect)))
    }

    /// Whether it overlapped a box that cannot be seen to have stayed behind.
    pub fn touches(&self, memory: &Memory, box_ref: BoxRef, name: &[f16]) -> bool {
        let detection = memory.detection(box_ref);
        let on_it = |&(keyframe, mover): &(usize, Rect)| {
            keyframe == box_ref.keyframe && mover.overlap(detection.rect) > SAME_BOX_IOU
        };
        self.views(memory).iter().any(on_it) && !self.leaves_behind(memory, box_ref, name, detection.logit(name))
    }

    /// Its box with the highest logit for `name`, and that logit. A box that it only passed in front of is left out.
    pub fn best_box(&self, memory: &Memory, name: &[f16]) -> Option<(BoxRef, f32)> {
        let mut found: Vec<_> =
            self.boxes(memory).into_iter().map(|box_ref| (box_ref, memory.detection(box_ref).logit(name))).collect();
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        found.into_iter().find(|&(box_ref, logit)| !self.leaves_behind(memory, box_ref, name, logit))
    }
}
