//! Propagates boxes from one keyframe to another along the camera's path.

use super::Memory;
use crate::Rect;
use crate::scene::camera_path::PathStep;
use crate::scene::keyframe::BoxRef;

/// A box is in view while at least this fraction of it is inside the picture.
pub const IN_VIEW: f32 = 0.2;
/// With this fraction inside, it is fully in view, and the detector should find it.
pub const FULLY_IN_VIEW: f32 = 0.9;
/// The path between two keyframes is unknown if this much of the time between them was not watched, or was forgotten.
pub const MAX_UNWATCHED_S: f64 = 0.9;

/// The steps from one keyframe to a later one. If `later` is past the newest keyframe, they lead to the present.
pub fn steps_between(memory: &Memory, earlier: usize, later: usize) -> &[PathStep] {
    let keyframes = memory.keyframes();
    memory.movements.path.between(keyframes[earlier].t, keyframes.get(later).map_or(f64::MAX, |later| later.t))
}

/// Where the box at `place` would be in another keyframe if only the camera had moved, provided that its path is known.
pub fn propagate_box(memory: &Memory, place: BoxRef, keyframe: usize) -> Option<Rect> {
    let from = &memory.keyframes()[place.keyframe];
    let to = &memory.keyframes()[keyframe];
    let steps = steps_between(memory, place.keyframe.min(keyframe), place.keyframe.max(keyframe));
    let watched: f64 = steps.iter().map(PathStep::span).sum();
    let rect = memory.detection(place).rect;
    let is_known = (to.t - from.t).abs() - watched < MAX_UNWATCHED_S && !steps.iter().any(PathStep::is_lost);
    is_known.then(|| match keyframe > place.keyframe {
        true => steps.iter().fold(rect, |rect, step| step.carry_scene(rect, 1.0, from.aspect)),
        false => steps.iter().rfold(rect, |rect, step| step.carry_scene(rect, -1.0, from.aspect)),
    })
}
