//! Temporal segmentation: cuts the stream of motion messages into movements, each of which becomes an [`Event`].

use super::candidate::rms_radius;
use super::direction::components;
use super::movement::{MAX_EVENTS_PER_SUBJECT, MotionSample, Movement, SubjectSegmenter};
use super::mover_tracker::{MAX_OCCLUSION_S, MAX_TRACKS, TrackMerge};
use crate::message::{CameraMotion, Direction, Event, MAX_MOVERS, Motion, ObjectMotion};

/// A rest this long ends a movement.
const PAUSE_S: f64 = 0.2;
/// A movement that goes on is cut after this long, so that subscribers hear of it.
const MAX_MOVEMENT_S: f64 = 10.0;
/// A mover is a limb or a shadow while it is within this many picture widths of one that sweeps this many times
/// as much of the picture.
const LIMB_GAP: f32 = 0.12;
const LIMB_RATIO: f32 = 3.0;
/// So, at any distance, is a mover that has travelled less than this while the other swept this many times as much.
const MINOR_EXTENT: f32 = 0.025;
const MINOR_RATIO: f32 = 10.0;
/// A `still` that has less confidence than this, for this long, may hide a mover.
const DOUBT_CONFIDENCE: f32 = 0.4;
const DOUBT_S: f64 = 0.2;
/// The subjects are the camera, and the movers that are in view or were just lost.
const MAX_SUBJECTS: usize = 1 + MAX_TRACKS;
/// The most events that [`EventSegmenter::ongoing`] gives.
pub const MAX_ONGOING_EVENTS: usize = MAX_EVENTS_PER_SUBJECT * MAX_SUBJECTS;
/// The most events that one frame ends. The camera's sample and each mover's can end one subject's movements, and then
/// every subject can time out.
const MAX_ENDED_EVENTS: usize = MAX_EVENTS_PER_SUBJECT * (1 + MAX_MOVERS) + MAX_ONGOING_EVENTS;

type EndedEvents = heapless::Vec<Event, MAX_ENDED_EVENTS>;

/// Finds the movements of the camera and of each mover. It allocates nothing after it is made.
pub struct EventSegmenter {
    still_speed: f32,
    /// The subjects that are moving. Both lists take several kilobytes, so they are boxed.
    subjects: Box<heapless::Vec<SubjectSegmenter, MAX_SUBJECTS>>,
    ended: Box<EndedEvents>,
    /// The time of the last frame.
    t: f64,
    /// How long `still` has had a low confidence.
    doubted_s: f64,
}

fn camera_sample(camera: &CameraMotion, aspect: f32) -> MotionSample {
    let speeds = components(camera, aspect);
    MotionSample { id: None, speeds, growth: camera.zoom, turn: camera.roll, confidence: camera.confidence, rect: None }
}

fn mover_sample(mover: &ObjectMotion, aspect: f32) -> MotionSample {
    let ObjectMotion { id, velocity: [x, y], confidence, rect, .. } = *mover;
    let radius = rect.map_or(0.0, |rect| rms_radius(rect, aspect));
    // A rate that was too small to be given a direction is noise.
    let point_speed = |rate: f32, direction| if direction == Direction::Still { 0.0 } else { rate * radius };
    let speeds = [x, y, point_speed(mover.approach, mover.range), point_speed(mover.spin, mover.spinning)];
    MotionSample { id, speeds, growth: mover.approach, turn: mover.spin, confidence, rect }
}

/// Adds the events of a subject whose movements have ended.
fn push_events(ended: &mut EndedEvents, subject: &SubjectSegmenter, still_speed: f32) {
    for event in subject.events(still_speed) {
        // The list is cleared for each frame, and has room for the most events that a frame can end.
        let _ = ended.push(event);
    }
}

impl EventSegmenter {
    pub fn new(still_speed: f32) -> Self {
        Self { still_speed, subjects: Box::default(), ended: Box::default(), t: 0.0, doubted_s: 0.0 }
    }

    /// The movements that the last [`Self::add`] or [`Self::finish`] ended.
    pub fn ended(&self) -> &[Event] {
        &self.ended
    }

    /// The movements that are in progress, as far as they have got.
    pub fn ongoing(&self) -> impl Iterator<Item = Event> {
        self.subjects.iter().flat_map(|subject| subject.events(self.still_speed))
    }

    /// Whether something seems to be moving that no mover accounts for.
    pub fn is_in_doubt(&self) -> bool {
        self.doubted_s >= DOUBT_S
    }

    /// Ends every movement.
    pub fn finish(&mut self) {
        self.doubted_s = 0.0;
        self.ended.clear();
        for subject in self.subjects.drain(..) {
            push_events(&mut self.ended, &subject, self.still_speed);
        }
    }

    /// Skips a frame that only repeats the last.
    pub fn skip(&mut self) {
        self.ended.clear();
    }

    fn remove_mover(&mut self, id: u64) -> Option<SubjectSegmenter> {
        let index = self.subjects.iter().position(|subject| subject.id() == Some(id))?;
        Some(self.subjects.swap_remove(index))
    }

    /// Of two tracks that turned out to be one mover, keeps the movement that swept more of the picture.
    pub fn merge(&mut self, TrackMerge { retired_id, kept_id }: TrackMerge) {
        let Some(mut merged) = self.remove_mover(retired_id) else { return };
        if let Some(other) = self.remove_mover(kept_id) {
            if other.current.swept > merged.current.swept {
                merged = other;
            }
            merged.current.limb_frames = 0;
        }
        merged.set_id(kept_id);
        // At least one subject was just removed, so there is room.
        let _ = self.subjects.push(merged);
    }

    /// Adds a frame's motion. `follows` is false at the first frame and after a discontinuity, which ends every movement.
    pub fn add(&mut self, motion: &Motion, aspect: f32, follows: bool) {
        let dt = motion.t - self.t;
        self.t = motion.t;
        if !follows {
            return self.finish();
        }
        self.ended.clear();
        let camera = &motion.camera;
        let is_doubted = camera.direction == Direction::Still
            && motion.movers.is_empty()
            && motion.object.confidence < DOUBT_CONFIDENCE;
        self.doubted_s = if is_doubted { self.doubted_s + dt } else { 0.0 };
        if !matches!(camera.direction, Direction::Still | Direction::Unknown) {
            self.add_sample(&camera_sample(camera, aspect), motion, dt, aspect);
        }
        for mover in motion.movers.iter() {
            self.add_sample(&mover_sample(mover, aspect), motion, dt, aspect);
        }
        self.mark_limbs(motion.t, aspect);
        self.end_timed_out(motion.t, dt);
    }

    /// Ends the movements of the subjects that have come to rest, or have gone on for too long.
    fn end_timed_out(&mut self, t: f64, dt: f64) {
        self.subjects.retain(|subject| {
            let Event { start, end, .. } = subject.current.event;
            let timeout_s = if subject.current.may_be_occluded() { MAX_OCCLUSION_S } else { PAUSE_S };
            let is_over = t - subject.last_seen() >= timeout_s.max(1.5 * dt) || end - start >= MAX_MOVEMENT_S;
            if is_over {
                push_events(&mut self.ended, subject, self.still_speed);
            }
            !is_over
        });
    }

    /// Counts this frame against each mover that seems to be a limb or a shadow of a larger one.
    fn mark_limbs(&mut self, t: f64, aspect: f32) {
        for index in 0..self.subjects.len() {
            let limb = self.subjects[index].current;
            let is_body = |subject: &SubjectSegmenter| {
                let body = &subject.current;
                let Some((body_box, limb_box)) = body.event.to.zip(limb.event.to) else { return false };
                let is_attached = body_box.gap(limb_box, aspect) < LIMB_GAP && body.swept > LIMB_RATIO * limb.swept;
                let is_minor = limb.extent() < MINOR_EXTENT && body.swept > MINOR_RATIO * limb.swept;
                t - body.event.end < PAUSE_S && (is_attached || is_minor)
            };
            if limb.event.end == t && self.subjects.iter().any(is_body) {
                self.subjects[index].current.limb_frames += 1;
            }
        }
    }

    fn add_sample(&mut self, sample: &MotionSample, motion: &Motion, dt: f64, aspect: f32) {
        let restarted = || SubjectSegmenter::new(Movement::new(sample, motion, dt));
        let Some(subject) = self.subjects.iter_mut().find(|subject| subject.id() == sample.id) else {
            // If the list is full, the new subject is ignored until there is room.
            let _ = self.subjects.push(restarted());
            return;
        };
        let unseen_s = motion.t - dt - subject.last_seen();
        let ended = if unseen_s < PAUSE_S.max(1.5 * dt) {
            subject.add(sample, motion, dt)
        } else if subject.current.continues_after_occlusion(sample, motion.t, aspect) {
            subject.resume(sample, motion);
            None
        } else {
            Some(std::mem::replace(subject, restarted()))
        };
        if let Some(ended) = ended {
            push_events(&mut self.ended, &ended, self.still_speed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::motion::direction::dominant_direction;
    use crate::motion::vector::Vector;

    fn events(fps: u32, velocity: impl Fn(f32) -> Vector) -> Vec<Event> {
        let mut segmenter = EventSegmenter::new(0.02);
        let mut all = Vec::new();
        for frame in 0..=4 * fps {
            let t = f64::from(frame) / f64::from(fps);
            let velocity = velocity(t as f32 - 1e-4);
            let (direction, confidence) = dominant_direction([velocity[0], velocity[1], 0.0, 0.0], 0.02);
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
                let errors = [(event.start - start) as f32, event.distance - speed, event.peak_speed - speed];
                assert!(
                    event.direction == direction && errors.iter().all(|error| error.abs() < 0.01),
                    "{fps}: {event:?}"
                );
            }
        }
    }

    #[test]
    fn a_wind_up_or_a_recoil_is_no_movement_but_two_small_ones_are() {
        let directions = |speeds: [f32; 4]| {
            Vec::from_iter(events(30, |t| [speeds[t as usize], 0.0]).iter().map(|event| event.direction))
        };
        assert_eq!(directions([-0.04, 0.2, 0.2, -0.04]), [Direction::Right]);
        assert_eq!(directions([-0.04, 0.04, 0.0, 0.0]), [Direction::Left, Direction::Right]);
    }

    #[test]
    fn one_odd_frame_does_not_cut_a_movement_and_a_circle_is_one() {
        assert_eq!(events(30, |t| [if (1.0..1.04).contains(&t) { -0.2 } else { 0.2 }, 0.0]).len(), 1);
        let circles = events(30, |t| [(t * std::f32::consts::PI).cos(), (t * std::f32::consts::PI).sin()]);
        assert!(circles.len() == 1 && (circles[0].curve / std::f32::consts::TAU - 2.0).abs() < 0.1, "{circles:?}");
    }
}
