//! How the scene slid from frame to frame. It carries boxes between keyframes.

use crate::message::{Direction, Forget};
use crate::{Motion, Rect};

/// Steps that may wait for a keyframe. Past this, pairs of them become one.
const MOST_LOOSE: usize = 1024;
/// Frames in which nothing moves become one step of up to this long.
const REST_S: f32 = 0.5;
/// A box moves with a mover that it overlaps this much.
const RIDES: f32 = 0.3;

/// What happened since the step before. Its bytes are part of the stored format.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Step {
    pub t: f64,
    pub stamp_ns: u64,
    span: f32,
    /// The scene's shift in fractions of the picture, the log of its growth, and its clockwise turn.
    slide: [f32; 2],
    zoom: f32,
    turn: f32,
    /// The dominant mover's box, and its own shift.
    mover: [f32; 4],
    drift: [f32; 2],
    flags: u32,
}

/// The camera's motion could not be measured.
const LOST: u32 = 1;
const MOVING: u32 = 2;

impl Step {
    /// `span` is the time since the frame before, and `aspect` the picture's height over its width.
    pub(super) fn of(motion: &Motion, span: f32, aspect: f32) -> Self {
        let camera = &motion.camera;
        let object = &motion.object;
        let shift = |[x, y]: [f32; 2], sign: f32| [sign * x * span, sign * y * span / aspect];
        Self {
            t: motion.t,
            stamp_ns: motion.stamp_ns,
            span,
            slide: shift(camera.velocity, -1.0),
            zoom: camera.zoom * span,
            turn: -camera.roll * span,
            mover: object.rect.map_or([0.0; 4], |rect| rect.0),
            drift: shift(object.velocity, 1.0),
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

    /// Whether the way from the step before is unknown, as at a cut.
    pub fn is_lost(&self) -> bool {
        self.flags & LOST != 0
    }

    /// Where a box is after this step; or with a `sign` of -1, where it was before. It may leave the picture.
    pub fn carry(&self, rect: Rect, sign: f32, aspect: f32) -> Rect {
        let rides = sign * f32::from(rect.iou(Rect(self.mover)) >= RIDES);
        self.carry_scene(rect, sign, aspect).moved(self.drift.map(|drift| rides * drift))
    }

    /// The same for a box that keeps still, whatever moves in front of it.
    pub fn carry_scene(&self, rect: Rect, sign: f32, aspect: f32) -> Rect {
        // Far outside the picture a zoom or a roll says little, and must not run away with the box.
        let [x, y] = rect.centre().map(|at| (at - 0.5).clamp(-0.75, 0.75));
        let shift = [
            self.slide[0] + self.zoom * x - self.turn * y * aspect,
            self.slide[1] + self.zoom * y + self.turn * x / aspect,
        ];
        let centre = rect.centre();
        let growth = if rect.showing() > 0.0 { (sign * self.zoom).exp() } else { 1.0 };
        Rect(std::array::from_fn(|i| centre[i % 2] + (rect.0[i] - centre[i % 2]) * growth + sign * shift[i % 2]))
    }

    fn then(self, next: Self) -> Self {
        let add = |a: [f32; 2], b: [f32; 2]| [a[0] + b[0], a[1] + b[1]];
        Self {
            span: self.span + next.span,
            slide: add(self.slide, next.slide),
            zoom: self.zoom + next.zoom,
            turn: self.turn + next.turn,
            drift: add(self.drift, next.drift),
            flags: self.flags | next.flags,
            ..next
        }
    }
}

/// Steps, oldest first.
#[derive(Clone)]
pub struct CameraPath(pub(super) Vec<Step>);

impl Default for CameraPath {
    fn default() -> Self {
        Self(Vec::with_capacity(MOST_LOOSE))
    }
}

impl CameraPath {
    /// Adds the newest step.
    pub(super) fn record(&mut self, step: Step) {
        match self.0.last_mut() {
            Some(last) if last.flags | step.flags == 0 && last.span + step.span <= REST_S => *last = last.then(step),
            _ => self.0.push(step),
        }
    }

    pub(super) fn take_from(&mut self, newer: &mut Self) {
        newer.0.drain(..).for_each(|step| self.record(step));
    }

    /// Keeps the steps after `t` within their limit, with no allocation.
    pub fn bound(&mut self, t: f64) {
        self.thin(t, f64::MAX, MOST_LOOSE - 1);
    }

    fn range(&self, from: f64, to: f64) -> std::ops::Range<usize> {
        let [first, end] = [from, to].map(|t| self.0.partition_point(|step| step.t <= t));
        first..end.max(first)
    }

    /// The steps that lead from one time to a later one.
    pub fn between(&self, from: f64, to: f64) -> &[Step] {
        &self.0[self.range(from, to)]
    }

    /// Joins the steps between two times until there are at most `most`.
    pub(super) fn thin(&mut self, from: f64, to: f64, most: usize) {
        let range = self.range(from, to);
        if range.len() <= most {
            return;
        }
        let each = range.len().div_ceil(most);
        let mut kept = range.start;
        for first in range.clone().step_by(each) {
            let rest = &self.0[first + 1..range.end.min(first + each)];
            self.0[kept] = rest.iter().fold(self.0[first], |joined, next| joined.then(*next));
            kept += 1;
        }
        self.0.drain(kept..range.end);
    }

    /// The step after a forgotten one is lost; or the step before, if there is none yet.
    pub(super) fn forget(&mut self, forget: &Forget) {
        let mut broken = false;
        self.0.retain_mut(|step| {
            let goes = forget.covers(step.t, step.stamp_ns);
            step.flags |= if std::mem::replace(&mut broken, goes) { LOST } else { 0 };
            !goes
        });
        self.0.last_mut().into_iter().filter(|_| broken).for_each(|last| last.flags |= LOST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_where_a_box_ends_up() {
        let step = |t| Step { t: f64::from(t), slide: [-0.01, 0.002], flags: MOVING, ..Step::default() };
        let mut path = CameraPath((1..=100).map(step).collect());
        path.thin(10.0, 90.0, 7);
        assert_eq!(path.0.len(), 10 + 7 + 10);
        let end = path.0.iter().fold(Rect([0.4, 0.4, 0.6, 0.6]), |rect, step| step.carry(rect, 1.0, 1.0));
        assert!(end.iou(Rect([-0.6, 0.6, -0.4, 0.8])) > 0.99, "{end:?}");
    }
}
