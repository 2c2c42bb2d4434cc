//! The camera's path in image space: how the scene moved from frame to frame. It propagates boxes between keyframes.

use crate::message::{Direction, Forget};
use crate::{Motion, Rect};

/// The most steps that are kept since the last keyframe. Beyond this, neighbouring steps are merged.
const MAX_PENDING_STEPS: usize = 1024;
/// Frames in which nothing moves become one step of up to this long.
const MAX_REST_STEP_S: f32 = 0.5;
/// A box moves with the dominant mover if it has this IoU with the mover's box.
const MOVER_IOU: f32 = 0.3;

/// The motion since the step before. Its bytes are part of the stored format.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct PathStep {
    pub t: f64,
    pub stamp_ns: u64,
    span: f32,
    /// The scene's shift in fractions of the picture, the log of its growth, and its clockwise turn.
    scene_shift: [f32; 2],
    zoom: f32,
    turn: f32,
    /// The dominant mover's box, and its own shift.
    mover: [f32; 4],
    mover_shift: [f32; 2],
    flags: u32,
}

/// The bits of `PathStep::flags`: the camera's motion could not be measured; the camera or a mover was moving.
const LOST: u32 = 1;
const MOVING: u32 = 2;

impl PathStep {
    /// `span` is the time since the frame before, and `aspect` the picture's height over its width.
    pub(super) fn of(motion: &Motion, span: f32, aspect: f32) -> Self {
        let camera = &motion.camera;
        let object = &motion.object;
        let shift = |[x, y]: [f32; 2], sign: f32| [sign * x * span, sign * y * span / aspect];
        Self {
            t: motion.t,
            stamp_ns: motion.stamp_ns,
            span,
            scene_shift: shift(camera.velocity, -1.0),
            zoom: camera.zoom * span,
            turn: -camera.roll * span,
            mover: object.rect.map_or([0.0; 4], |rect| rect.0),
            mover_shift: shift(object.velocity, 1.0),
            flags: match camera.direction {
                Direction::Unknown => LOST,
                Direction::Still if object.rect.is_none() => 0,
                _ => MOVING,
            },
        }
    }

    /// The seconds that it took.
    pub fn span(&self) -> f64 {
        self.span.into()
    }

    /// Whether the motion since the step before is unknown, as at a cut.
    pub fn is_lost(&self) -> bool {
        self.flags & LOST != 0
    }

    /// Where a box is after this step; or with a `sign` of -1, where it was before. It may leave the picture.
    pub fn carry(&self, rect: Rect, sign: f32, aspect: f32) -> Rect {
        let mover_sign = sign * f32::from(rect.iou(Rect(self.mover)) >= MOVER_IOU);
        self.carry_scene(rect, sign, aspect).moved(self.mover_shift.map(|mover_shift| mover_sign * mover_shift))
    }

    /// As [`Self::carry`], for a box that is fixed in the scene, whatever moves in front of it.
    pub fn carry_scene(&self, rect: Rect, sign: f32, aspect: f32) -> Rect {
        // Far outside the picture a zoom or a roll cannot be extrapolated, and would make the box diverge.
        let [x, y] = rect.centre().map(|at| (at - 0.5).clamp(-0.75, 0.75));
        let shift = [
            self.scene_shift[0] + self.zoom * x - self.turn * y * aspect,
            self.scene_shift[1] + self.zoom * y + self.turn * x / aspect,
        ];
        let centre = rect.centre();
        let growth = if rect.showing() > 0.0 { (sign * self.zoom).exp() } else { 1.0 };
        Rect(std::array::from_fn(|i| centre[i % 2] + (rect.0[i] - centre[i % 2]) * growth + sign * shift[i % 2]))
    }

    /// Merges this step with the next.
    fn then(self, next: Self) -> Self {
        let add = |a: [f32; 2], b: [f32; 2]| [a[0] + b[0], a[1] + b[1]];
        Self {
            span: self.span + next.span,
            scene_shift: add(self.scene_shift, next.scene_shift),
            zoom: self.zoom + next.zoom,
            turn: self.turn + next.turn,
            mover_shift: add(self.mover_shift, next.mover_shift),
            flags: self.flags | next.flags,
            ..next
        }
    }
}

/// The steps, oldest first. The motion lane keeps its path within the initial capacity, but memory's path grows.
#[derive(Clone)]
pub struct CameraPath {
    pub(super) steps: Vec<PathStep>,
}

impl Default for CameraPath {
    fn default() -> Self {
        Self { steps: Vec::with_capacity(MAX_PENDING_STEPS) }
    }
}

impl CameraPath {
    /// Adds the newest step.
    pub(super) fn record(&mut self, step: PathStep) {
        match self.steps.last_mut() {
            Some(last) if last.flags | step.flags == 0 && last.span + step.span <= MAX_REST_STEP_S => {
                *last = last.then(step)
            }
            _ => self.steps.push(step),
        }
    }

    pub(super) fn take_from(&mut self, newer: &mut Self) {
        for step in newer.steps.drain(..) {
            self.record(step);
        }
    }

    /// Keeps the steps after `t` within their limit, with no allocation.
    pub fn bound(&mut self, t: f64) {
        self.downsample(t, f64::MAX, MAX_PENDING_STEPS - 1);
    }

    fn range(&self, from: f64, to: f64) -> std::ops::Range<usize> {
        let [first, end] = [from, to].map(|t| self.steps.partition_point(|step| step.t <= t));
        first..end.max(first)
    }

    /// The steps that lead from one time to a later one.
    pub fn between(&self, from: f64, to: f64) -> &[PathStep] {
        &self.steps[self.range(from, to)]
    }

    /// Merges neighbouring steps between two times until there are at most `limit`.
    pub(super) fn downsample(&mut self, from: f64, to: f64, limit: usize) {
        let range = self.range(from, to);
        if range.len() <= limit {
            return;
        }
        let group_size = range.len().div_ceil(limit);
        let mut kept = range.start;
        for first in range.clone().step_by(group_size) {
            let rest = &self.steps[first + 1..range.end.min(first + group_size)];
            self.steps[kept] = rest.iter().fold(self.steps[first], |joined, next| joined.then(*next));
            kept += 1;
        }
        self.steps.drain(kept..range.end);
    }

    /// Erases the steps in a span. The step after the gap is marked as lost, or the step before if none follows yet.
    pub(super) fn forget(&mut self, forget: &Forget) {
        let mut follows_erased = false;
        self.steps.retain_mut(|step| {
            if follows_erased {
                step.flags |= LOST;
            }
            let is_erased = forget.covers(step.t, step.stamp_ns);
            follows_erased = is_erased;
            !is_erased
        });
        if follows_erased && let Some(last) = self.steps.last_mut() {
            last.flags |= LOST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_where_a_box_ends_up() {
        let step = |t| PathStep { t: f64::from(t), scene_shift: [-0.01, 0.002], flags: MOVING, ..PathStep::default() };
        let mut path = CameraPath { steps: (1..=100).map(step).collect() };
        path.downsample(10.0, 90.0, 7);
        assert_eq!(path.steps.len(), 10 + 7 + 10);
        let end = path.steps.iter().fold(Rect([0.4, 0.4, 0.6, 0.6]), |rect, step| step.carry(rect, 1.0, 1.0));
        assert!(end.iou(Rect([-0.6, 0.6, -0.4, 0.8])) > 0.99, "{end:?}");
    }
}
