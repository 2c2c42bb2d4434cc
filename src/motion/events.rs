//! Cuts the stream of motion messages into movements.

use super::field::{Vector, cross, dot, length};
use super::naming::{Components, components, of_object, strongest};
use crate::Rect;
use crate::message::{Direction, Event, MAX_MOVERS, Motion, ObjectMotion, Subject};

/// A rest this long ends a movement.
const PAUSE_S: f64 = 0.2;
/// So does a turn whose cosine is below this, if the next frame bears it out.
const SHARP: f32 = 0.3;
/// A movement that goes on is cut after this long, so that subscribers hear of it.
const LONGEST_S: f64 = 10.0;
/// A movement is dropped unless it lasts two frames, and goes as far as the still speed does in this time.
const LEAST_S: f32 = 0.5;
/// The time over which a movement's present course is averaged.
const COURSE_S: f32 = 0.06;
/// The camera, and movers in view or just lost.
pub const SUBJECTS: usize = 1 + 2 * MAX_MOVERS;

/// One frame of one subject's motion.
#[derive(Clone, Copy)]
struct Step {
    id: Option<u64>,
    speeds: Components,
    growth: f32,
    turn: f32,
    confidence: f32,
    rect: Option<Rect>,
}

fn cosine(a: Components, b: Components) -> f32 {
    let dot = |a: Components, b: Components| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
}

fn shift(components: Components) -> Vector {
    [components[0], components[1]]
}

/// A movement so far.
#[derive(Clone, Copy)]
struct Open {
    event: Event,
    travel: Components,
    course: Components,
    frames: u32,
}

impl Open {
    fn new(step: &Step, motion: &Motion, dt: f64) -> Self {
        let subject = if step.id.is_some() { Subject::Object } else { Subject::Camera };
        let event = Event {
            subject,
            id: step.id,
            start: motion.t - dt,
            end: motion.t - dt,
            from: step.rect,
            ..Event::default()
        };
        let mut open = Self { event, travel: [0.0; 4], course: step.speeds, frames: 0 };
        open.add(step, motion);
        open
    }

    /// A short gap since the last step is taken to have gone the same way.
    fn add(&mut self, step: &Step, motion: &Motion) {
        let (event, before) = (&mut self.event, shift(self.course));
        let dt = (motion.t - event.end) as f32;
        for ((travel, course), speed) in self.travel.iter_mut().zip(&mut self.course).zip(step.speeds) {
            *travel += speed * dt;
            *course += (dt / COURSE_S).min(1.0) * (speed - *course);
        }
        let now = shift(self.course);
        if length(now) > length([self.course[2], self.course[3]]) {
            event.curve += cross(before, now).atan2(dot(before, now));
        }
        self.frames += 1;
        event.confidence += (step.confidence - event.confidence) / self.frames as f32;
        event.distance += length(now) * dt;
        event.peak_speed = event.peak_speed.max(length(now));
        (event.turn, event.growth) = (event.turn + step.turn * dt, event.growth + step.growth * dt);
        (event.end, event.stamp_ns, event.to, event.displacement) =
            (motion.t, motion.stamp_ns, step.rect, shift(self.travel));
    }

    fn close(&self, still_speed: f32) -> Option<Event> {
        let (direction, _) = strongest(self.travel, still_speed * LEAST_S);
        let direction = if self.event.subject == Subject::Object { of_object(direction) } else { direction };
        // A full circle ends where it began, and is `still` on balance.
        let went_somewhere = direction != Direction::Still || self.event.distance > 2.0 * still_speed * LEAST_S;
        let distance = self.event.distance.max(length(self.event.displacement));
        (self.frames >= 2 && went_somewhere).then_some(Event { direction, distance, ..self.event })
    }
}

/// A subject's movement, and the one that may be taking over from it.
#[derive(Clone, Copy)]
struct Course {
    current: Open,
    rival: Option<Open>,
}

/// Finds movements. It allocates nothing after it is made.
pub struct Segmenter {
    still_speed: f32,
    courses: Vec<Course>,
    ended: Vec<Event>,
    t: f64,
}

impl Segmenter {
    pub fn new(still_speed: f32) -> Self {
        Self { still_speed, courses: Vec::with_capacity(SUBJECTS), ended: Vec::with_capacity(2 * SUBJECTS), t: 0.0 }
    }

    /// The movements that the last [`Self::add`] or [`Self::finish`] ended.
    pub fn ended(&self) -> &[Event] {
        &self.ended
    }

    /// The movements that are under way, as far as they have got.
    pub fn ongoing(&self) -> impl Iterator<Item = Event> {
        self.courses.iter().filter_map(|course| course.current.close(self.still_speed))
    }

    /// Ends every movement.
    pub fn finish(&mut self) {
        self.ended.clear();
        self.ended.extend(self.courses.drain(..).filter_map(|course| course.current.close(self.still_speed)));
    }

    /// `follows` says whether this frame continues the last.
    pub fn add(&mut self, motion: &Motion, aspect: f32, follows: bool) {
        let dt = motion.t - std::mem::replace(&mut self.t, motion.t);
        if !follows {
            return self.finish();
        }
        self.ended.clear();
        let camera = motion.camera;
        if !matches!(camera.direction, Direction::Still | Direction::Unknown) {
            let (speeds, confidence) = (components(&camera, aspect), camera.confidence);
            self.take(
                Step { id: None, speeds, growth: camera.zoom, turn: camera.roll, confidence, rect: None },
                motion,
                dt,
            );
        }
        for mover in motion.movers.iter() {
            let ObjectMotion { id, velocity: [x, y], confidence, rect, .. } = *mover;
            let [x0, y0, x1, y1] = rect.map_or([0.0; 4], |rect| rect.0);
            let radius = length([x1 - x0, (y1 - y0) * aspect]) / 12_f32.sqrt();
            let named = |rate: f32, name| if name == Direction::Still { 0.0 } else { rate * radius };
            let speeds = [x, y, named(mover.approach, mover.range), named(mover.spin, mover.spinning)];
            self.take(Step { id, speeds, growth: mover.approach, turn: mover.spin, confidence, rect }, motion, dt);
        }
        let over = |course: &mut Course| {
            let Event { start, end, .. } = course.current.event;
            motion.t - course.rival.map_or(end, |rival| rival.event.end) >= PAUSE_S.max(1.5 * dt)
                || end - start >= LONGEST_S
        };
        self.ended
            .extend(self.courses.extract_if(.., over).filter_map(|course| course.current.close(self.still_speed)));
    }

    fn take(&mut self, step: Step, motion: &Motion, dt: f64) {
        let Some(course) = self.courses.iter_mut().find(|course| course.current.event.id == step.id) else {
            if self.courses.len() < SUBJECTS {
                self.courses.push(Course { current: Open::new(&step, motion, dt), rival: None });
            }
            return;
        };
        match course.rival.take() {
            _ if cosine(course.current.course, step.speeds) >= SHARP => course.current.add(&step, motion),
            Some(mut rival) if cosine(rival.course, step.speeds) >= SHARP => {
                rival.add(&step, motion);
                self.ended.extend(std::mem::replace(&mut course.current, rival).close(self.still_speed));
            }
            _ => course.rival = Some(Open::new(&step, motion, dt)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::CameraMotion;

    fn events(fps: u32, velocity: impl Fn(f32) -> Vector) -> Vec<Event> {
        let (mut segmenter, mut all) = (Segmenter::new(0.02), Vec::new());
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
    fn one_odd_frame_does_not_cut_a_movement_and_a_circle_is_one() {
        assert_eq!(events(30, |t| [if (1.0..1.04).contains(&t) { -0.2 } else { 0.2 }, 0.0]).len(), 1);
        let circles = events(30, |t| [(t * std::f32::consts::PI).cos(), (t * std::f32::consts::PI).sin()]);
        assert!(circles.len() == 1 && (circles[0].curve / std::f32::consts::TAU - 2.0).abs() < 0.1, "{circles:?}");
    }
}
