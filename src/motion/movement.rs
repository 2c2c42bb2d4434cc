//! The movements of one subject (the camera or a mover) as they build up, and the sharp turns that end them.
//!
//! Jitter is a movement too small to report beside the one next to it: a recoil, a wobble, or the settling of a grip.

use super::direction::{Components, dominant_direction, for_object};
use super::vector::{Vector, cross, dot, length, subtract};
use crate::Rect;
use crate::message::{Direction, Event, Motion, Subject};

/// A turn whose cosine is below this ends a movement, once the motion in the new direction is more than jitter.
const SHARP_TURN_COSINE: f32 = 0.3;
/// Jitter covers less than this fraction of the movement beside it, and less than this distance in picture widths.
const JITTER_SHARE: f32 = 0.2;
const JITTER_DISTANCE: f32 = 0.06;
/// A movement is dropped unless it lasts two frames, and goes as far as the still speed does in this time.
const MIN_MOVEMENT_S: f32 = 0.5;
/// The time constant of a movement's smoothed velocity.
const HEADING_S: f32 = 0.06;
/// A mover that vanishes may be occluded if its box had shrunk below this fraction of its largest area,
const OCCLUDED_AREA_SHARE: f32 = 0.8;
/// while it kept this fraction of its mean speed. The occlusion is confirmed if it reappears with that speed, and as far
/// ahead as that speed would have taken it.
const OCCLUDED_SPEED_SHARE: f32 = 0.6;
/// The most events that one [`SubjectSegmenter::events`] gives.
pub const MAX_EVENTS_PER_SUBJECT: usize = 2;

/// One subject's motion in one frame.
#[derive(Clone, Copy)]
pub struct MotionSample {
    /// The mover's id, or `None` for the camera.
    pub id: Option<u64>,
    pub speeds: Components,
    /// The relative expansion per second.
    pub growth: f32,
    /// The clockwise rotation, in radians per second.
    pub turn: f32,
    pub confidence: f32,
    pub rect: Option<Rect>,
}

fn cosine(a: Components, b: Components) -> f32 {
    let dot = |a: Components, b: Components| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
}

fn norm(components: Components) -> f32 {
    components.iter().map(|part| part * part).sum::<f32>().sqrt()
}

fn translation(components: Components) -> Vector {
    [components[0], components[1]]
}

/// A movement that is in progress.
#[derive(Clone, Copy)]
pub struct Movement {
    /// The event so far. Its direction is filled in when the movement ends.
    pub event: Event,
    /// The integral of the samples' speeds.
    travel: Components,
    /// The moving average of the samples' speeds.
    heading: Components,
    frames: u32,
    /// The largest area that its box has had.
    max_area: f32,
    /// How much of the picture it has swept: the integral of its box's area times its speed.
    pub swept: f32,
    /// The number of frames in which it seemed to be a limb or a shadow of another mover.
    pub limb_frames: u32,
}

impl Movement {
    /// Starts a movement with `sample`, which covers the `dt` seconds up to `motion.t`.
    pub fn new(sample: &MotionSample, motion: &Motion, dt: f64) -> Self {
        let subject = if sample.id.is_some() { Subject::Object } else { Subject::Camera };
        let event = Event {
            subject,
            id: sample.id,
            start: motion.t - dt,
            end: motion.t - dt,
            from: sample.rect,
            ..Event::default()
        };
        let mut movement = Self {
            event,
            travel: [0.0; 4],
            heading: sample.speeds,
            frames: 0,
            max_area: 0.0,
            swept: 0.0,
            limb_frames: 0,
        };
        movement.add(sample, motion);
        movement
    }

    /// Adds a sample. Any gap since the last one is assumed to have had the same velocity.
    pub fn add(&mut self, sample: &MotionSample, motion: &Motion) {
        let event = &mut self.event;
        let before = translation(self.heading);
        let dt = (motion.t - event.end) as f32;
        for ((travel, heading), speed) in self.travel.iter_mut().zip(&mut self.heading).zip(sample.speeds) {
            *travel += speed * dt;
            *heading += (dt / HEADING_S).min(1.0) * (speed - *heading);
        }
        let now = translation(self.heading);
        // The path's curvature means something only while translation outweighs expansion and rotation.
        if length(now) > length([self.heading[2], self.heading[3]]) {
            event.curve += cross(before, now).atan2(dot(before, now));
        }
        let area = sample.rect.map_or(0.0, Rect::area);
        self.max_area = self.max_area.max(area);
        self.swept += area * norm(sample.speeds) * dt;
        self.frames += 1;
        event.confidence += (sample.confidence - event.confidence) / self.frames as f32;
        event.distance += length(now) * dt;
        event.peak_speed = event.peak_speed.max(length(now));
        event.turn += sample.turn * dt;
        event.growth += sample.growth * dt;
        event.end = motion.t;
        event.stamp_ns = motion.stamp_ns;
        event.to = sample.rect;
        event.displacement = translation(self.travel);
    }

    /// How far it went: along its path, or by spinning or growing.
    pub fn extent(&self) -> f32 {
        norm(self.travel).max(self.event.distance)
    }

    fn is_jitter_beside(&self, other: &Self) -> bool {
        self.extent() < JITTER_DISTANCE.min(JITTER_SHARE * other.extent())
    }

    /// Extends this movement over the jitter that followed it.
    fn absorb(&mut self, jitter: &Self) {
        self.travel = std::array::from_fn(|part| self.travel[part] + jitter.travel[part]);
        let Event { end, stamp_ns, to, .. } = jitter.event;
        self.event = Event { end, stamp_ns, to, displacement: translation(self.travel), ..self.event };
    }

    fn mean_speed(&self) -> f32 {
        self.event.distance / (self.event.end - self.event.start) as f32
    }

    /// Whether its box was shrinking while it kept up its speed, as when it passes behind something.
    pub fn may_be_occluded(&self) -> bool {
        let has_shrunk = self.event.to.is_some_and(|rect| rect.area() < OCCLUDED_AREA_SHARE * self.max_area);
        has_shrunk && length(translation(self.heading)) > OCCLUDED_SPEED_SHARE * self.mean_speed()
    }

    /// Whether `sample`, at the time `t`, finds the mover as far ahead as if it had never stopped.
    pub fn continues_after_occlusion(&self, sample: &MotionSample, t: f64, aspect: f32) -> bool {
        let Some((lost, found)) = self.event.to.zip(sample.rect) else { return false };
        let [x, y] = subtract(found.centre(), lost.centre());
        let min_speed = OCCLUDED_SPEED_SHARE * self.mean_speed();
        let progress = dot([x, y * aspect], self.event.displacement) / length(self.event.displacement).max(1e-6);
        cosine(self.travel, sample.speeds) >= SHARP_TURN_COSINE
            && length(translation(sample.speeds)) > min_speed
            && progress > min_speed * (t - self.event.end) as f32
    }

    /// The event for this movement, unless it is too short or too small, or was mostly a limb of another mover.
    fn finished_event(&self, still_speed: f32) -> Option<Event> {
        let (direction, _) = dominant_direction(self.travel, still_speed * MIN_MOVEMENT_S);
        let direction = if self.event.subject == Subject::Object { for_object(direction) } else { direction };
        // A full circle ends where it began, and is `still` on balance.
        let went_somewhere = direction != Direction::Still || self.event.distance > 2.0 * still_speed * MIN_MOVEMENT_S;
        let distance = self.event.distance.max(length(self.event.displacement));
        let is_independent = 2 * self.limb_frames < self.frames;
        (self.frames >= 2 && went_somewhere && is_independent).then_some(Event { direction, distance, ..self.event })
    }
}

/// Cuts one subject's motion into movements at sharp turns, and filters out jitter.
#[derive(Clone, Copy)]
pub struct SubjectSegmenter {
    /// A short movement before `current`. It is jitter if `current` grows much larger.
    held_back: Option<Movement>,
    pub current: Movement,
    /// The motion since a sharp turn. It replaces `current` once it is more than jitter.
    turning: Option<Movement>,
}

impl SubjectSegmenter {
    pub fn new(current: Movement) -> Self {
        Self { held_back: None, current, turning: None }
    }

    /// The mover's id, or `None` for the camera.
    pub fn id(&self) -> Option<u64> {
        self.current.event.id
    }

    pub fn set_id(&mut self, id: u64) {
        for movement in [self.held_back.as_mut(), Some(&mut self.current), self.turning.as_mut()].into_iter().flatten()
        {
            movement.event.id = Some(id);
        }
    }

    /// The time of the last sample.
    pub fn last_seen(&self) -> f64 {
        self.turning.as_ref().unwrap_or(&self.current).event.end
    }

    /// The events that there would be if the subject stopped now.
    pub fn events(&self, still_speed: f32) -> impl Iterator<Item = Event> + use<> {
        let held_back = self.held_back.filter(|held_back| !held_back.is_jitter_beside(&self.current));
        let movements: [_; MAX_EVENTS_PER_SUBJECT] = [held_back, Some(self.current)];
        movements.into_iter().flatten().filter_map(move |movement| movement.finished_event(still_speed))
    }

    /// Continues the current movement with the first sample after an occlusion.
    pub fn resume(&mut self, sample: &MotionSample, motion: &Motion) {
        self.turning = None;
        self.current.add(sample, motion);
    }

    /// Adds a sample that follows the last without a rest, and returns the movements that it ends.
    pub fn add(&mut self, sample: &MotionSample, motion: &Motion, dt: f64) -> Option<Self> {
        let turning = self.turning.take();
        if cosine(self.current.heading, sample.speeds) >= SHARP_TURN_COSINE {
            if let Some(jitter) = turning {
                self.current.absorb(&jitter);
            }
            self.current.add(sample, motion);
            return None;
        }
        let Some(mut turning) = turning.filter(|turning| cosine(turning.heading, sample.speeds) >= SHARP_TURN_COSINE)
        else {
            self.turning = Some(Movement::new(sample, motion, dt));
            return None;
        };
        turning.add(sample, motion);
        if turning.is_jitter_beside(&self.current) {
            self.turning = Some(turning);
            return None;
        }
        let ended = std::mem::replace(self, Self::new(turning));
        if ended.current.extent() >= JITTER_DISTANCE {
            return Some(ended);
        }
        // A movement this short is held back until the next one shows whether it was jitter.
        self.held_back = Some(ended.current);
        let earlier = ended.held_back.filter(|earlier| !earlier.is_jitter_beside(&ended.current));
        earlier.map(Self::new)
    }
}
