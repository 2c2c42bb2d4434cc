//! Cuts the stream of motion messages into movements.

use super::course::{Course, Open, Step};
use super::field::length;
use super::movers::{HIDDEN_S, Join, MOST_TRACKS};
use super::naming::components;
use crate::message::{Direction, Event, Motion, ObjectMotion};

/// A rest this long ends a movement.
const PAUSE_S: f64 = 0.2;
/// A movement that goes on is cut after this long, so that subscribers hear of it.
const LONGEST_S: f64 = 10.0;
/// A mover is a limb or a shadow while it is within this many picture widths of one that sweeps this many times
/// as much of the picture.
const LIMB_GAP: f32 = 0.12;
const LIMB_RATIO: f32 = 3.0;
/// At any distance, so is one that has gone less than this far while the other swept this many times as much.
const STIRRED: f32 = 0.025;
const STIRRED_RATIO: f32 = 10.0;
/// A `still` with less confidence than this, for this long, may hide a mover.
const DOUBTED: f32 = 0.4;
const DOUBTED_S: f64 = 0.2;
/// The camera, and movers in view or just lost.
pub const SUBJECTS: usize = 1 + MOST_TRACKS;

/// Finds movements. It allocates nothing after it is made.
pub struct EventSegmenter {
    still_speed: f32,
    courses: Vec<Course>,
    ended: Vec<Event>,
    t: f64,
    doubted_s: f64,
}

impl EventSegmenter {
    pub fn new(still_speed: f32) -> Self {
        Self {
            still_speed,
            courses: Vec::with_capacity(SUBJECTS),
            ended: Vec::with_capacity(4 * SUBJECTS),
            t: 0.0,
            doubted_s: 0.0,
        }
    }

    /// The movements that the last [`Self::add`] or [`Self::finish`] ended.
    pub fn ended(&self) -> &[Event] {
        &self.ended
    }

    /// The movements that are under way, as far as they have got.
    pub fn ongoing(&self) -> impl Iterator<Item = Event> {
        self.courses.iter().flat_map(|course| course.close(self.still_speed))
    }

    /// Whether something seems to be moving that no mover accounts for.
    pub fn is_in_doubt(&self) -> bool {
        self.doubted_s >= DOUBTED_S
    }

    /// Ends every movement.
    pub fn finish(&mut self) {
        self.doubted_s = 0.0;
        self.ended.clear();
        self.ended.extend(self.courses.drain(..).flat_map(|course| course.close(self.still_speed)));
    }

    /// Passes over a frame that only repeats the last.
    pub fn skip(&mut self) {
        self.ended.clear();
    }

    /// Of two movers that are one, keeps the movement that swept more of the picture.
    pub fn join(&mut self, Join { retired, kept }: Join) {
        let index = |courses: &[Course], id| courses.iter().position(|course| course.current.event.id == Some(id));
        let Some(mut joined) = index(&self.courses, retired).map(|at| self.courses.swap_remove(at)) else { return };
        if let Some(mut other) = index(&self.courses, kept).map(|at| self.courses.swap_remove(at)) {
            if other.current.swept > joined.current.swept {
                std::mem::swap(&mut joined, &mut other);
            }
            joined.current.limb_frames = 0;
        }
        for open in [joined.lead_in.as_mut(), Some(&mut joined.current), joined.rival.as_mut()].into_iter().flatten() {
            open.event.id = Some(kept);
        }
        self.courses.push(joined);
    }

    /// `follows` says whether this frame continues the last.
    pub fn add(&mut self, motion: &Motion, aspect: f32, follows: bool) {
        let dt = motion.t - std::mem::replace(&mut self.t, motion.t);
        if !follows {
            return self.finish();
        }
        self.ended.clear();
        let camera = motion.camera;
        let is_doubted =
            camera.direction == Direction::Still && motion.movers.is_empty() && motion.object.confidence < DOUBTED;
        self.doubted_s = if is_doubted { self.doubted_s + dt } else { 0.0 };
        if !matches!(camera.direction, Direction::Still | Direction::Unknown) {
            let speeds = components(&camera, aspect);
            let confidence = camera.confidence;
            self.take(
                Step { id: None, speeds, growth: camera.zoom, turn: camera.roll, confidence, rect: None },
                motion,
                dt,
                aspect,
            );
        }
        for mover in motion.movers.iter() {
            let ObjectMotion { id, velocity: [x, y], confidence, rect, .. } = *mover;
            let [x0, y0, x1, y1] = rect.map_or([0.0; 4], |rect| rect.0);
            let radius = length([x1 - x0, (y1 - y0) * aspect]) / 12_f32.sqrt();
            let named = |rate: f32, name| if name == Direction::Still { 0.0 } else { rate * radius };
            let speeds = [x, y, named(mover.approach, mover.range), named(mover.spin, mover.spinning)];
            self.take(
                Step { id, speeds, growth: mover.approach, turn: mover.spin, confidence, rect },
                motion,
                dt,
                aspect,
            );
        }
        self.mark_limbs(motion.t, aspect);
        let over = |course: &mut Course| {
            let Event { start, end, .. } = course.current.event;
            let wait = if course.current.may_be_hidden() { HIDDEN_S } else { PAUSE_S };
            motion.t - course.latest().event.end >= wait.max(1.5 * dt) || end - start >= LONGEST_S
        };
        self.ended.extend(self.courses.extract_if(.., over).flat_map(|course| course.close(self.still_speed)));
    }

    fn mark_limbs(&mut self, t: f64, aspect: f32) {
        for index in 0..self.courses.len() {
            let limb = self.courses[index].current;
            let is_body = |course: &Course| {
                let body = &course.current;
                let boxes = body.event.to.zip(limb.event.to).filter(|_| t - body.event.end < PAUSE_S);
                boxes.is_some_and(|(a, b)| {
                    let is_limb = a.gap(b, aspect) < LIMB_GAP && body.swept > LIMB_RATIO * limb.swept;
                    is_limb || limb.extent() < STIRRED && body.swept > STIRRED_RATIO * limb.swept
                })
            };
            if limb.event.end == t && self.courses.iter().any(is_body) {
                self.courses[index].current.limb_frames += 1;
            }
        }
    }

    fn take(&mut self, step: Step, motion: &Motion, dt: f64, aspect: f32) {
        let Some(course) = self.courses.iter_mut().find(|course| course.current.event.id == step.id) else {
            if self.courses.len() < SUBJECTS {
                self.courses.push(Course::new(Open::new(&step, motion, dt)));
            }
            return;
        };
        let unseen_s = motion.t - dt - course.latest().event.end;
        let ended = if unseen_s < PAUSE_S.max(1.5 * dt) {
            course.take(&step, motion, dt)
        } else if course.current.went_on(&step, motion.t, aspect) {
            course.rival = None;
            course.current.add(&step, motion);
            None
        } else {
            Some(std::mem::replace(course, Course::new(Open::new(&step, motion, dt))))
        };
        self.ended.extend(ended.iter().flat_map(|course| course.close(self.still_speed)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::CameraMotion;
    use crate::motion::field::Vector;
    use crate::motion::naming::strongest;

    fn events(fps: u32, velocity: impl Fn(f32) -> Vector) -> Vec<Event> {
        let mut segmenter = EventSegmenter::new(0.02);
        let mut all = Vec::new();
        for frame in 0..=4 * fps {
            let t = f64::from(frame) / f64::from(fps);
            let velocity = velocity(t as f32 - 1e-4);
            let (direction, confidence) = strongest([velocity[0], velocity[1], 0.0, 0.0], 0.02);
            let camera = CameraMotion { direction, confidence, velocity, ..CameraMotion::default() };
            segmenter.add(&Motion { t, camera, ..Motion::default() }, 0.75, frame > 0);
            all.extend(segmenter.ended());
        }
        segmenter.finish();
        [&all, segmenter.ended()].concat()
    }

    #[test]
    fn a_rest_or_a_turn_back_ends_a_movement_at_any_frame_rate() {
        for fps in [5, 30, 240] {
            let found = events(fps, |t| [[0.2, 0.0], [-0.4, 0.0], [0.0; 2], [0.0, 0.1]][t as usize]);
            let wanted = [(Direction::Right, 0.0, 0.2), (Direction::Left, 1.0, 0.4), (Direction::Down, 3.0, 0.1)];
            assert_eq!(found.len(), 3, "{found:?}");
            for (event, (direction, start, speed)) in found.iter().zip(wanted) {
                let misses = [(event.start - start) as f32, event.distance - speed, event.peak_speed - speed];
                assert!(
                    event.direction == direction && misses.iter().all(|miss| miss.abs() < 0.01),
                    "{fps}: {event:?}"
                );
            }
        }
    }

    #[test]
    fn a_wind_up_or_a_recoil_is_no_movement_but_two_small_ones_are() {
        let ways = |speeds: [f32; 4]| {
            Vec::from_iter(events(30, |t| [speeds[t as usize], 0.0]).iter().map(|event| event.direction))
        };
        assert_eq!(ways([-0.04, 0.2, 0.2, -0.04]), [Direction::Right]);
        assert_eq!(ways([-0.04, 0.04, 0.0, 0.0]), [Direction::Left, Direction::Right]);
    }

    #[test]
    fn one_odd_frame_does_not_cut_a_movement_and_a_circle_is_one() {
        assert_eq!(events(30, |t| [if (1.0..1.04).contains(&t) { -0.2 } else { 0.2 }, 0.0]).len(), 1);
        let circles = events(30, |t| [(t * std::f32::consts::PI).cos(), (t * std::f32::consts::PI).sin()]);
        assert!(circles.len() == 1 && (circles[0].curve / std::f32::consts::TAU - 2.0).abs() < 0.1, "{circles:?}");
    }
}
