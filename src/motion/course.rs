//! One subject's movement as it builds up, and the turns that end it.

use super::field::{Vector, cross, dot, length, minus};
use super::naming::{Components, of_object, strongest};
use crate::Rect;
use crate::message::{Direction, Event, Motion, Subject};

/// A turn whose cosine is below this ends a movement, once the new way has gone farther than a twitch.
const SHARP: f32 = 0.3;
/// A twitch goes less than this share of the movement beside it, and less than this far in picture widths:
/// a recoil, a wobble, or the settling of a grip.
const TWITCH_SHARE: f32 = 0.2;
const TWITCH: f32 = 0.06;
/// A movement is dropped unless it lasts two frames, and goes as far as the still speed does in this time.
const LEAST_S: f32 = 0.5;
/// The time over which a movement's present course is averaged.
const COURSE_S: f32 = 0.06;
/// A mover whose box had shrunk to this share of its largest may have gone behind something, and is waited for,
const FADED: f32 = 0.8;
/// if it still had this share of its speed. It was hidden if it comes back with that much, and that much farther on.
const KEPT_UP: f32 = 0.6;

/// One frame of one subject's motion.
#[derive(Clone, Copy)]
pub struct Step {
    pub id: Option<u64>,
    pub speeds: Components,
    pub growth: f32,
    pub turn: f32,
    pub confidence: f32,
    pub rect: Option<Rect>,
}

fn cosine(a: Components, b: Components) -> f32 {
    let dot = |a: Components, b: Components| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt().max(1e-12)
}

fn size(components: Components) -> f32 {
    components.iter().map(|part| part * part).sum::<f32>().sqrt()
}

fn shift(components: Components) -> Vector {
    [components[0], components[1]]
}

/// A movement so far.
#[derive(Clone, Copy)]
pub struct Open {
    pub event: Event,
    travel: Components,
    course: Components,
    frames: u32,
    /// Its box's largest area, and the sum of its area times its way.
    largest: f32,
    pub swept: f32,
    /// The frames in which it was a limb of another mover.
    pub limb_frames: u32,
}

impl Open {
    pub fn new(step: &Step, motion: &Motion, dt: f64) -> Self {
        let subject = if step.id.is_some() { Subject::Object } else { Subject::Camera };
        let event = Event {
            subject,
            id: step.id,
            start: motion.t - dt,
            end: motion.t - dt,
            from: step.rect,
            ..Event::default()
        };
        let mut open =
            Self { event, travel: [0.0; 4], course: step.speeds, frames: 0, largest: 0.0, swept: 0.0, limb_frames: 0 };
        open.add(step, motion);
        open
    }

    /// A short gap since the last step is taken to have gone the same way.
    pub fn add(&mut self, step: &Step, motion: &Motion) {
        let event = &mut self.event;
        let before = shift(self.course);
        let dt = (motion.t - event.end) as f32;
        for ((travel, course), speed) in self.travel.iter_mut().zip(&mut self.course).zip(step.speeds) {
            *travel += speed * dt;
            *course += (dt / COURSE_S).min(1.0) * (speed - *course);
        }
        let now = shift(self.course);
        if length(now) > length([self.course[2], self.course[3]]) {
            event.curve += cross(before, now).atan2(dot(before, now));
        }
        let area = step.rect.map_or(0.0, Rect::area);
        self.largest = self.largest.max(area);
        self.swept += area * size(step.speeds) * dt;
        self.frames += 1;
        event.confidence += (step.confidence - event.confidence) / self.frames as f32;
        event.distance += length(now) * dt;
        event.peak_speed = event.peak_speed.max(length(now));
        (event.turn, event.growth) = (event.turn + step.turn * dt, event.growth + step.growth * dt);
        event.end = motion.t;
        event.stamp_ns = motion.stamp_ns;
        event.to = step.rect;
        event.displacement = shift(self.travel);
    }

    /// How far it went: along its path, or by spinning or growing.
    pub fn extent(&self) -> f32 {
        size(self.travel).max(self.event.distance)
    }

    fn is_twitch_beside(&self, other: &Self) -> bool {
        self.extent() < TWITCH.min(TWITCH_SHARE * other.extent())
    }

    /// Takes in a twitch that came after it.
    fn extend(&mut self, twitch: &Self) {
        self.travel = std::array::from_fn(|part| self.travel[part] + twitch.travel[part]);
        let Event { end, stamp_ns, to, .. } = twitch.event;
        self.event = Event { end, stamp_ns, to, displacement: shift(self.travel), ..self.event };
    }

    fn speed(&self) -> f32 {
        self.event.distance / (self.event.end - self.event.start) as f32
    }

    pub fn may_be_hidden(&self) -> bool {
        let has_faded = self.event.to.is_some_and(|rect| rect.area() < FADED * self.largest);
        has_faded && length(shift(self.course)) > KEPT_UP * self.speed()
    }

    /// Whether `step` at `t` finds it as far on as if it had never stopped.
    pub fn went_on(&self, step: &Step, t: f64, aspect: f32) -> bool {
        let Some((lost, found)) = self.event.to.zip(step.rect) else { return false };
        let [x, y] = minus(found.centre(), lost.centre());
        let least_speed = KEPT_UP * self.speed();
        let onward = dot([x, y * aspect], self.event.displacement) / length(self.event.displacement).max(1e-6);
        cosine(self.travel, step.speeds) >= SHARP
            && length(shift(step.speeds)) > least_speed
            && onward > least_speed * (t - self.event.end) as f32
    }

    fn close(&self, still_speed: f32) -> Option<Event> {
        let (direction, _) = strongest(self.travel, still_speed * LEAST_S);
        let direction = if self.event.subject == Subject::Object { of_object(direction) } else { direction };
        // A full circle ends where it began, and is `still` on balance.
        let went_somewhere = direction != Direction::Still || self.event.distance > 2.0 * still_speed * LEAST_S;
        let distance = self.event.distance.max(length(self.event.displacement));
        let is_own = 2 * self.limb_frames < self.frames;
        (self.frames >= 2 && went_somewhere && is_own).then_some(Event { direction, distance, ..self.event })
    }
}

/// A subject's movement, with the ones before and after it that may be no more than twitches.
#[derive(Clone, Copy)]
pub struct Course {
    pub lead_in: Option<Open>,
    pub current: Open,
    pub rival: Option<Open>,
}

impl Course {
    pub fn new(current: Open) -> Self {
        Self { lead_in: None, current, rival: None }
    }

    pub fn latest(&self) -> &Open {
        self.rival.as_ref().unwrap_or(&self.current)
    }

    pub fn close(&self, still_speed: f32) -> impl Iterator<Item = Event> + use<> {
        let lead_in = self.lead_in.filter(|lead_in| !lead_in.is_twitch_beside(&self.current));
        [lead_in, Some(self.current)].into_iter().flatten().filter_map(move |open| open.close(still_speed))
    }

    /// Takes a step that follows the last without a rest, and gives the movements that it ends.
    pub fn take(&mut self, step: &Step, motion: &Motion, dt: f64) -> Option<Self> {
        let rival = self.rival.take();
        if cosine(self.current.course, step.speeds) >= SHARP {
            rival.inspect(|rival| self.current.extend(rival));
            self.current.add(step, motion);
            return None;
        }
        let Some(mut rival) = rival.filter(|rival| cosine(rival.course, step.speeds) >= SHARP) else {
            self.rival = Some(Open::new(step, motion, dt));
            return None;
        };
        rival.add(step, motion);
        if rival.is_twitch_beside(&self.current) {
            self.rival = Some(rival);
            return None;
        }
        let mut ended = std::mem::replace(self, Self::new(rival));
        if ended.current.extent() >= TWITCH {
            return Some(ended);
        }
        // What is this short is held back until the next movement shows whether it was a twitch.
        self.lead_in = Some(ended.current);
        ended.current = ended.lead_in.take().filter(|lead_in| !lead_in.is_twitch_beside(&ended.current))?;
        Some(ended)
    }
}
