//! The net motion of a whole file.

use super::naming::{Components, components, strongest};
use crate::message::{Direction, Motion, NetMotion};

/// A longer file still counts as moving once it has gone as far as the still speed goes in this time.
const STILL_SPAN_S: f32 = 2.0;
/// A mover counts once it has been seen for this share of that time. A false one comes and goes.
const PRESENCE: f32 = 0.2;

#[derive(Default)]
struct Total {
    displacement: Components,
    path: f32,
    /// Time in which motion could be measured; and confidence summed over it, while moving and while still.
    seconds: f32,
    moving: (f32, f32),
    still: f32,
}

impl Total {
    fn add(&mut self, direction: Direction, confidence: f32, speeds: Components, dt: f32) {
        if direction == Direction::Unknown {
            return;
        }
        self.seconds += dt;
        self.displacement.iter_mut().zip(speeds).for_each(|(sum, speed)| *sum += speed * dt);
        self.path += dt * speeds.iter().fold(0.0, |most, speed| speed.abs().max(most));
        match direction {
            Direction::Still => self.still += confidence * dt,
            _ => self.moving = (self.moving.0 + confidence * dt, self.moving.1 + dt),
        }
    }

    fn net(&self, still_speed: f32, presence: f32, all_seconds: f32) -> NetMotion {
        if self.seconds == 0.0 {
            return NetMotion::default();
        }
        let span = self.seconds.min(STILL_SPAN_S);
        let seen_enough = self.moving.1 >= presence * span;
        let (direction, clarity) =
            if seen_enough { strongest(self.displacement, still_speed * span) } else { (Direction::Still, 1.0) };
        let farthest = self.displacement.iter().fold(0.0, |most, part| part.abs().max(most));
        // There and back again is `still` on balance, but not with confidence.
        let steadiness = match direction {
            Direction::Still => self.still / self.seconds,
            _ => (farthest / self.path * self.moving.0 / self.moving.1.max(f32::MIN_POSITIVE)).sqrt(),
        };
        NetMotion { direction, confidence: (clarity * steadiness * self.seconds / all_seconds).min(1.0) }
    }
}

/// Adds up a file's motion messages.
#[derive(Default)]
pub struct MotionAccumulator {
    camera: Total,
    object: Total,
    t: f64,
}

impl MotionAccumulator {
    /// `aspect` is the picture's height over its width.
    pub fn add(&mut self, motion: &Motion, aspect: f32) {
        let Motion { camera, object, .. } = motion;
        let dt = (motion.t - std::mem::replace(&mut self.t, motion.t)) as f32;
        self.camera.add(camera.direction, camera.confidence, components(camera, aspect), dt);
        // Weighted by confidence, so that a brief false mover cannot outweigh a steady one.
        let weight = if object.direction == Direction::Still { 0.0 } else { object.confidence.sqrt() };
        let [x, y] = object.velocity.map(|speed| speed * weight);
        self.object.add(object.direction, object.confidence, [x, y, 0.0, 0.0], dt);
    }

    /// The camera's and the object's.
    pub fn directions(&self, still_speed: f32) -> [NetMotion; 2] {
        [self.camera.net(still_speed, 0.0, self.t as f32), self.object.net(still_speed, PRESENCE, self.t as f32)]
    }
}
