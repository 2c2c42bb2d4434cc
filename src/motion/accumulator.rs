//! Sums a file's motion messages into its net motion.

use super::direction::{Components, components, dominant_direction};
use crate::message::{Direction, Motion, NetMotion};

/// However long a file is, it counts as moving once it has gone as far as the still speed goes in this time.
const STILL_SPAN_S: f32 = 2.0;
/// A mover counts once it has been seen for this fraction of that time, because false positives are brief.
const MIN_MOVER_PRESENCE: f32 = 0.2;

/// The running sums for one subject.
#[derive(Default)]
struct Total {
    displacement: Components,
    /// The integral of the strongest component's speed.
    path_length: f32,
    /// The time in which motion could be measured.
    seconds: f32,
    /// The part of that time in which the subject was moving.
    moving_seconds: f32,
    /// The integrals of confidence over the time spent moving, and over the time spent still.
    moving_confidence: f32,
    still_confidence: f32,
}

impl Total {
    fn add(&mut self, direction: Direction, confidence: f32, speeds: Components, dt: f32) {
        if direction == Direction::Unknown {
            return;
        }
        self.seconds += dt;
        for (sum, speed) in self.displacement.iter_mut().zip(speeds) {
            *sum += speed * dt;
        }
        self.path_length += dt * speeds.iter().fold(0.0, |max, speed| speed.abs().max(max));
        if direction == Direction::Still {
            self.still_confidence += confidence * dt;
        } else {
            self.moving_confidence += confidence * dt;
            self.moving_seconds += dt;
        }
    }

    fn net(&self, still_speed: f32, min_presence: f32, total_seconds: f32) -> NetMotion {
        if self.seconds == 0.0 {
            return NetMotion::default();
        }
        let span = self.seconds.min(STILL_SPAN_S);
        let seen_enough = self.moving_seconds >= min_presence * span;
        let (direction, clarity) = if seen_enough {
            dominant_direction(self.displacement, still_speed * span)
        } else {
            (Direction::Still, 1.0)
        };
        let farthest = self.displacement.iter().fold(0.0, |max, component| component.abs().max(max));
        // A movement there and back is `still` on balance, but with a low confidence.
        let steadiness = match direction {
            Direction::Still => self.still_confidence / self.seconds,
            _ => (farthest / self.path_length * self.moving_confidence / self.moving_seconds.max(f32::MIN_POSITIVE))
                .sqrt(),
        };
        NetMotion { direction, confidence: (clarity * steadiness * self.seconds / total_seconds).min(1.0) }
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
        let dt = (motion.t - self.t) as f32;
        self.t = motion.t;
        self.camera.add(camera.direction, camera.confidence, components(camera, aspect), dt);
        // Weighted by confidence, so that a brief false mover cannot outweigh a steady one.
        let weight = if object.direction == Direction::Still { 0.0 } else { object.confidence.sqrt() };
        let [x, y] = object.velocity.map(|speed| speed * weight);
        self.object.add(object.direction, object.confidence, [x, y, 0.0, 0.0], dt);
    }

    /// The net motion of the camera, and then that of the dominant object.
    pub fn directions(&self, still_speed: f32) -> [NetMotion; 2] {
        [
            self.camera.net(still_speed, 0.0, self.t as f32),
            self.object.net(still_speed, MIN_MOVER_PRESENCE, self.t as f32),
        ]
    }
}
