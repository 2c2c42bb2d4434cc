//! Follows one detected box through the measured movements, for questions about "the left cup" or "the red one".

use super::record::are_simultaneous;
use super::trajectory::{IN_PLACE_IOU, LOGIT_MARGIN, box_at, is_vacated, motion_compensated};
use crate::query::found::Found;
use crate::scene::Memory;
use crate::{Event, Rect};

/// A movement carries a thing along if their boxes have this share of the smaller in common when it starts.
const MIN_CARRY_OVERLAP: f32 = 0.5;

/// A thing's box at one time.
#[derive(Clone, Copy)]
struct TimedBox {
    rect: Rect,
    t: f64,
}

/// One instance that a search found, whose movements are to be picked out.
pub struct Instance<'a> {
    pub memory: &'a Memory,
    pub found: &'a Found,
}

impl Instance<'_> {
    fn seen(&self) -> TimedBox {
        let box_ref = self.found.box_ref;
        TimedBox { rect: self.memory.detection(box_ref).rect, t: self.memory.keyframes()[box_ref.keyframe].t }
    }

    /// Where the box `last` would be at `t` if the thing had kept still.
    fn resting(&self, last: TimedBox, t: f64) -> Rect {
        motion_compensated(self.memory, last.rect, last.t, t)
    }

    /// Whether every keyframe between two times shows the thing at `last`, or `None` if there are no such keyframes.
    fn stays(&self, last: TimedBox, times: [f64; 2]) -> Option<bool> {
        let name = &self.found.name.embedding;
        let min_logit = self.memory.detection(self.found.box_ref).logit(name) - LOGIT_MARGIN;
        let span = times[0].min(times[1])..=times[0].max(times[1]);
        let within = self.memory.keyframes().iter().filter(|keyframe| span.contains(&keyframe.t));
        let shown = within.map(|keyframe| {
            let expected = self.resting(last, keyframe.t);
            keyframe.boxes.iter().any(|seen| seen.rect.iou(expected) > IN_PLACE_IOU && seen.logit(name) > min_logit)
        });
        shown.reduce(|all, one| all && one)
    }

    /// Whether the thing is clearly gone from `last`, in the keyframe between `near` and `until` that is farthest from
    /// `near`.
    fn has_gone(&self, last: TimedBox, event: &Event, [near, until]: [f64; 2]) -> bool {
        let name = &self.found.name.embedding;
        let min_logit = self.memory.detection(self.found.box_ref).logit(name) - LOGIT_MARGIN;
        let span = near.min(until)..=near.max(until);
        let within = self.memory.keyframes().iter().filter(|keyframe| span.contains(&keyframe.t));
        within.max_by(|a, b| (a.t - near).abs().total_cmp(&(b.t - near).abs())).is_some_and(|keyframe| {
            let expected = self.resting(last, keyframe.t);
            box_at(event, keyframe.t).is_some_and(|mover| is_vacated(&keyframe.boxes, expected, mover, name, min_logit))
        })
    }

    /// The movements that carry the thing on from its sighting. `events` are ordered away from that sighting, forwards
    /// or backwards in time.
    fn follow(&self, events: &[Event], is_forward: bool) -> Vec<Event> {
        let ends = |event: &Event| if is_forward { [event.start, event.end] } else { [event.end, event.start] };
        let aspect = self.memory.keyframes()[self.found.box_ref.keyframe].aspect;
        let seen = self.seen();
        let mut last = seen;
        let mut taken: Vec<Event> = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let [near, far] = ends(event);
            let near = if (event.start..event.end).contains(&seen.t) { seen.t } else { near };
            let Some(mover) = box_at(event, near) else { continue };
            let never = if is_forward { f64::MAX } else { f64::MIN };
            let until = events.get(index + 1).map_or(never, |next| ends(next)[0]);
            // When a hand lifts a glass, the flow may show only the hand.
            let takes = |at: &TimedBox| {
                let common = mover.overlap(self.resting(*at, near));
                common >= MIN_CARRY_OVERLAP || common > 0.0 && self.has_gone(*at, event, [near, until])
            };
            // A looped video puts the thing back where it was first seen.
            let starts = [last, seen].into_iter().find(takes);
            let Some(start) = starts.filter(|_| !taken.iter().any(|other| are_simultaneous(event, other))) else {
                continue;
            };
            let share = ((far - near) / (event.end - event.start)) as f32;
            let [x, y] = event.displacement.map(|part| part * share);
            let before = self.resting(start, far);
            let after = before.moved([x, y / aspect]);
            let is_alone_then = (until > far) == is_forward;
            // A mover that only passed in front of the thing leaves it where it was.
            if !(is_alone_then && before.iou(after) < IN_PLACE_IOU && self.stays(start, [far, until]) == Some(true)) {
                last = TimedBox { rect: after, t: far };
                taken.push(*event);
            }
        }
        taken
    }

    /// The thing's own movements among `events`, which are oldest first. It returns `None` if none of them is its own,
    /// and yet it has left its position.
    pub fn movements(&self, events: &[Event]) -> Option<Vec<Event>> {
        let seen = self.seen();
        let later = Vec::from_iter(events.iter().filter(|event| event.end > seen.t).copied());
        let earlier = Vec::from_iter(events.iter().rev().filter(|event| event.start < seen.t).copied());
        let mut own = self.follow(&later, true);
        for event in self.follow(&earlier, false) {
            if !own.contains(&event) {
                own.push(event);
            }
        }
        let passes = |event: &Event| {
            let way = event.from.zip(event.to).map(|(from, to)| from.union(to));
            way.is_some_and(|way| way.overlap(self.resting(seen, event.start)) > 0.0)
        };
        let keyframes = self.memory.keyframes();
        let is_there = |t: f64| self.stays(seen, [t, t]) == Some(true);
        let may_have_moved = || {
            let [first, last] = [0, keyframes.len() - 1].map(|index| is_there(keyframes[index].t));
            later.iter().any(passes) && !last || earlier.iter().any(passes) && !first
        };
        (!own.is_empty() || !may_have_moved()).then_some(own)
    }
}
