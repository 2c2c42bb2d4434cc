//! An object's box in the frames between keyframes, carried there by the measured motion.

use super::{BoxRef, Memory, Step};
use crate::Rect;
use crate::message::{Appearance, Sighting};

/// A box is in view while this share of it is in the picture, and its place is in full view at the second.
pub const SHOWING: [f32; 2] = [0.2, 0.9];
/// Two keyframes with this much time between them that was not watched, or was forgotten, have no path between them.
pub const UNWATCHED_S: f64 = 0.9;

/// From one keyframe to a later one, or past the newest to the present.
pub fn steps_between(memory: &Memory, earlier: usize, later: usize) -> &[Step] {
    let keyframes = memory.keyframes();
    memory.movements.path.between(keyframes[earlier].t, keyframes.get(later).map_or(f64::MAX, |later| later.t))
}

/// Where the box at `place` would be in another keyframe had it kept still, unless the way there was lost.
pub fn carried_to(memory: &Memory, place: BoxRef, keyframe: usize) -> Option<Rect> {
    let from = &memory.keyframes()[place.keyframe];
    let to = &memory.keyframes()[keyframe];
    let steps = steps_between(memory, place.keyframe.min(keyframe), place.keyframe.max(keyframe));
    let watched: f64 = steps.iter().map(Step::span).sum();
    let rect = memory.detection(place).rect;
    let is_known = (to.t - from.t).abs() - watched < UNWATCHED_S && !steps.iter().any(Step::is_lost);
    is_known.then(|| match keyframe > place.keyframe {
        true => steps.iter().fold(rect, |rect, step| step.carry_scene(rect, 1.0, from.aspect)),
        false => steps.iter().rfold(rect, |rect, step| step.carry_scene(rect, -1.0, from.aspect)),
    })
}

pub fn sighting(memory: &Memory, place: BoxRef) -> Sighting {
    let keyframe = &memory.keyframes()[place.keyframe];
    Sighting { t: keyframe.t, stamp_ns: keyframe.stamp_ns, rect: memory.detection(place).rect }
}

/// The box at `place` in each frame up to the next keyframe, or back to the one before; and whether the step
/// that led there was lost.
fn carried(memory: &Memory, place: BoxRef, forwards: bool) -> Vec<(Sighting, bool)> {
    let keyframe = &memory.keyframes()[place.keyframe];
    let mut rect = memory.detection(place).rect;
    let mut at = |moment: &Step, step: &Step, sign| {
        rect = step.carry(rect, sign, keyframe.aspect);
        (Sighting { t: moment.t, stamp_ns: moment.stamp_ns, rect }, step.is_lost())
    };
    if forwards {
        return steps_between(memory, place.keyframe, place.keyframe + 1)
            .iter()
            .map(|step| at(step, step, 1.0))
            .collect();
    }
    let steps = steps_between(memory, place.keyframe.saturating_sub(1), place.keyframe);
    steps.windows(2).rev().map(|pair| at(&pair[0], &pair[1], -1.0)).collect()
}

/// The frames beyond an appearance's last or first keyframe in which it was still in view.
fn fringe(memory: &Memory, place: BoxRef, forwards: bool) -> Vec<Sighting> {
    let all = memory.keyframes();
    let boxes = carried(memory, place, forwards);
    let ours = &all[place.keyframe];
    let other = place.keyframe.checked_add_signed(if forwards { 1 } else { -1 }).and_then(|other| all.get(other));
    let in_view = |(seen, lost): &(Sighting, bool)| {
        (forwards && seen.t <= ours.until) || (!lost && seen.rect.showing() >= SHOWING[0])
    };
    // If it should show in the other keyframe and does not, it came or went somewhere between.
    let vanishes = boxes.last().is_some_and(|(seen, _)| seen.rect.showing() >= SHOWING[1]) && boxes.iter().all(in_view);
    let within = |t: f64| match (other, forwards) {
        (Some(next), true) => t < next.t && (!vanishes || t <= (ours.until + next.t) / 2.0),
        (Some(before), false) => t > before.until && (!vanishes || t >= (before.until + ours.t) / 2.0),
        (None, _) => true,
    };
    boxes.iter().take_while(|one| in_view(one) && within(one.0.t)).map(|(seen, _)| *seen).collect()
}

/// The frames between two keyframes, blended from both. An edge that the picture cut off has little say.
fn bridge(memory: &Memory, from: BoxRef, to: BoxRef) -> Vec<Sighting> {
    let first = sighting(memory, from);
    let last = sighting(memory, to);
    let mut back = carried(memory, to, false);
    let say = |edge: f32| if (0.01..0.99).contains(&edge) { 1.0 } else { 0.02 };
    let blend = |(ahead, _): (Sighting, bool)| {
        let behind = back.pop()?.0;
        let done = ((ahead.t - first.t) / (last.t - first.t)) as f32;
        let edge = |i: usize| {
            let a = (1.0 - done) * say(first.rect.0[i]);
            let b = done * say(last.rect.0[i]);
            (a * ahead.rect.0[i] + b * behind.rect.0[i]) / (a + b)
        };
        Some(Sighting { rect: Rect(std::array::from_fn(edge)), ..ahead })
    };
    carried(memory, from, true).into_iter().map_while(blend).collect()
}

/// `places` are in neighbouring keyframes. With more than `most` frames, only every so-manyth is given.
pub fn appearance(memory: &Memory, places: &[BoxRef], most: usize) -> Appearance {
    let first = places[0];
    let last = places[places.len() - 1];
    let mut track: Vec<Sighting> = fringe(memory, first, false).into_iter().rev().collect();
    for pair in places.windows(2) {
        track.push(sighting(memory, pair[0]));
        track.extend(bridge(memory, pair[0], pair[1]));
    }
    track.push(sighting(memory, last));
    track.extend(fringe(memory, last, true));
    track.iter_mut().for_each(|seen| seen.rect = seen.rect.clipped());
    let start = track[0].t;
    let end = track[track.len() - 1].t.max(memory.keyframes()[last.keyframe].until);
    let each = track.len().div_ceil(most);
    let final_index = track.len() - 1;
    let kept =
        |(index, seen): &(usize, Sighting)| (index % each == 0 || *index == final_index) && seen.rect.area() > 0.0;
    Appearance { start, end, track: track.into_iter().enumerate().filter(kept).map(|(_, seen)| seen).collect() }
}
