//! Follows one detected box through the movements, for "the left cup" and "the red one".

use super::trails::{AS_GOOD, IN_PLACE, box_at, carried, is_vacated};
use crate::query::outcome::Found;
use crate::scene::Memory;
use crate::{Event, Rect};

/// A movement takes a thing along if it sets off with this share of the smaller box in common.
const CARRIES: f32 = 0.5;

/// Where a thing is at some time.
#[derive(Clone, Copy)]
struct Whereabouts {
    rect: Rect,
    t: f64,
}

pub struct Instance<'a> {
    pub memory: &'a Memory,
    pub found: &'a Found,
}

impl Instance<'_> {
    fn seen(&self) -> Whereabouts {
        let place = self.found.place;
        Whereabouts { rect: self.memory.detection(place).rect, t: self.memory.keyframes()[place.keyframe].t }
    }

    fn resting(&self, last: Whereabouts, t: f64) -> Rect {
        carried(self.memory, last.rect, last.t, t)
    }

    /// Whether the keyframes between two times show it in the place `last`. There is no answer if there are none.
    fn stays(&self, last: Whereabouts, times: [f64; 2]) -> Option<bool> {
        let name = &self.found.name.embedding;
        let least = self.memory.detection(self.found.place).logit(name) - AS_GOOD;
        let span = times[0].min(times[1])..=times[0].max(times[1]);
        let within = self.memory.keyframes().iter().filter(|keyframe| span.contains(&keyframe.t));
        let shown = within.map(|keyframe| {
            let expected = self.resting(last, keyframe.t);
            keyframe.boxes.iter().any(|seen| seen.rect.iou(expected) > IN_PLACE && seen.logit(name) > least)
        });
        shown.reduce(|all, one| all && one)
    }

    /// Whether it is plainly gone from the place `last` in the farthest keyframe from `near` towards `until`.
    fn has_gone(&self, last: Whereabouts, event: &Event, [near, until]: [f64; 2]) -> bool {
        let name = &self.found.name.embedding;
        let least = self.memory.detection(self.found.place).logit(name) - AS_GOOD;
        let span = near.min(until)..=near.max(until);
        let within = self.memory.keyframes().iter().filter(|keyframe| span.contains(&keyframe.t));
        within.max_by(|a, b| (a.t - near).abs().total_cmp(&(b.t - near).abs())).is_some_and(|keyframe| {
            let place = self.resting(last, keyframe.t);
            box_at(event, keyframe.t).is_some_and(|mover| is_vacated(&keyframe.boxes, place, mover, name, least))
        })
    }

    /// The movements that carry it on from its sighting. `events` lead away from that, forwards in time or backwards.
    fn follow(&self, events: &[Event], is_forward: bool) -> Vec<Event> {
        let ends = |event: &Event| if is_forward { [event.start, event.end] } else { [event.end, event.start] };
        let aspect = self.memory.keyframes()[self.found.place.keyframe].aspect;
        let seen = self.seen();
        let mut last = seen;
        let mut taken: Vec<Event> = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let [near, far] = ends(event);
            let near = if (event.start..event.end).contains(&seen.t) { seen.t } else { near };
            let Some(mover) = box_at(event, near) else { continue };
            let never = if is_forward { f64::MAX } else { f64::MIN };
            let until = events.get(index + 1).map_or(never, |next| ends(next)[0]);
            // Of a hand and the glass that it lifts, the flow may see only the hand.
            let takes = |at: &Whereabouts| {
                let common = mover.overlap(self.resting(*at, near));
                common >= CARRIES || common > 0.0 && self.has_gone(*at, event, [near, until])
            };
            // A scene that is played again puts it back where it was.
            let starts = [last, seen].into_iter().find(takes);
            let Some(start) = starts.filter(|_| !taken.iter().any(|other| super::at_once(event, other))) else {
                continue;
            };
            let share = ((far - near) / (event.end - event.start)) as f32;
            let [x, y] = event.displacement.map(|part| part * share);
            let before = self.resting(start, far);
            let after = before.moved([x, y / aspect]);
            let is_alone_then = (until > far) == is_forward;
            // What only passed in front of it leaves it where it was.
            if !(is_alone_then && before.iou(after) < IN_PLACE && self.stays(start, [far, until]) == Some(true)) {
                last = Whereabouts { rect: after, t: far };
                taken.push(*event);
            }
        }
        taken
    }

    /// Its own among `events`, which are oldest first. There is no answer if it has none, and yet has left its place.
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
