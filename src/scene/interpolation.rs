//! Interpolates an object's box in the frames between keyframes, using the measured motion.

use super::camera_path::PathStep;
use super::keyframe::BoxRef;
use super::memory::{FULLY_IN_VIEW, IN_VIEW, Memory, steps_between};
use crate::Rect;
use crate::message::{Appearance, Sighting};

pub fn sighting(memory: &Memory, place: BoxRef) -> Sighting {
    let keyframe = &memory.keyframes()[place.keyframe];
    Sighting { t: keyframe.t, stamp_ns: keyframe.stamp_ns, rect: memory.detection(place).rect }
}

/// The box at `place` in each frame up to the next keyframe, or back to the one before; and whether the step
/// that led there was lost.
fn propagate(memory: &Memory, place: BoxRef, forwards: bool) -> Vec<(Sighting, bool)> {
    let keyframe = &memory.keyframes()[place.keyframe];
    let mut rect = memory.detection(place).rect;
    let mut at = |moment: &PathStep, step: &PathStep, sign| {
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
fn extrapolate(memory: &Memory, place: BoxRef, forwards: bool) -> Vec<Sighting> {
    let all = memory.keyframes();
    let boxes = propagate(memory, place, forwards);
    let ours = &all[place.keyframe];
    let other = place.keyframe.checked_add_signed(if forwards { 1 } else { -1 }).and_then(|other| all.get(other));
    let in_view = |(seen, lost): &(Sighting, bool)| {
        (forwards && seen.t <= ours.until) || (!lost && seen.rect.showing() >= IN_VIEW)
    };
    // If it should show in the other keyframe and does not, it came or went somewhere between.
    let vanishes =
        boxes.last().is_some_and(|(seen, _)| seen.rect.showing() >= FULLY_IN_VIEW) && boxes.iter().all(in_view);
    let within = |t: f64| match (other, forwards) {
        (Some(next), true) => t < next.t && (!vanishes || t <= (ours.until + next.t) / 2.0),
        (Some(before), false) => t > before.until && (!vanishes || t >= (before.until + ours.t) / 2.0),
        (None, _) => true,
    };
    boxes.iter().take_while(|one| in_view(one) && within(one.0.t)).map(|(seen, _)| *seen).collect()
}

/// The boxes between two keyframes, blended from a forward and a backward propagation. A box's edge that the picture's
/// border cut off has little weight.
fn interpolate(memory: &Memory, from: BoxRef, to: BoxRef) -> Vec<Sighting> {
    let first = sighting(memory, from);
    let last = sighting(memory, to);
    let mut back = propagate(memory, to, false);
    let edge_weight = |edge: f32| if (0.01..0.99).contains(&edge) { 1.0 } else { 0.02 };
    let blend = |(ahead, _): (Sighting, bool)| {
        let behind = back.pop()?.0;
        let progress = ((ahead.t - first.t) / (last.t - first.t)) as f32;
        let edge = |i: usize| {
            let a = (1.0 - progress) * edge_weight(first.rect.0[i]);
            let b = progress * edge_weight(last.rect.0[i]);
            (a * ahead.rect.0[i] + b * behind.rect.0[i]) / (a + b)
        };
        Some(Sighting { rect: Rect(std::array::from_fn(edge)), ..ahead })
    };
    propagate(memory, from, true).into_iter().map_while(blend).collect()
}

/// The track through `places`, which are in consecutive keyframes. It is subsampled if it has more than `limit` frames.
pub fn appearance(memory: &Memory, places: &[BoxRef], limit: usize) -> Appearance {
    let first = places[0];
    let last = places[places.len() - 1];
    let mut track: Vec<Sighting> = extrapolate(memory, first, false).into_iter().rev().collect();
    for pair in places.windows(2) {
        track.push(sighting(memory, pair[0]));
        track.extend(interpolate(memory, pair[0], pair[1]));
    }
    track.push(sighting(memory, last));
    track.extend(extrapolate(memory, last, true));
    for seen in &mut track {
        seen.rect = seen.rect.clipped();
    }
    let start = track[0].t;
    let end = track[track.len() - 1].t.max(memory.keyframes()[last.keyframe].until);
    let stride = track.len().div_ceil(limit);
    let final_index = track.len() - 1;
    let kept =
        |(index, seen): &(usize, Sighting)| (index % stride == 0 || *index == final_index) && seen.rect.area() > 0.0;
    Appearance { start, end, track: track.into_iter().enumerate().filter(kept).map(|(_, seen)| seen).collect() }
}
