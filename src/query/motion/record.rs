//! The movements of one subject, and what they add up to: directions, distance, speed and bouts.
//!
//! A bout is a run of movements with no real pause in it. It is what "the first time" refers to.

use crate::Direction::{self, *};
use crate::Event;
use crate::message::Subject;
use crate::query::plan::Measure;
use crate::query::reading::Ordinal;

/// Only the movements within this long of a subject's last one count.
pub const EPISODE_S: f64 = 30.0;
/// Two movements that overlap in time by more than this are of different things.
const MAX_TIME_OVERLAP_S: f64 = 0.1;
/// Movements with less than this between them are one bout, as the strokes of stirring are.
const PAUSE_S: f64 = 0.15;
/// A bout smaller than this share of the largest is noise, and is not counted.
const MIN_BOUT_RATIO: f32 = 0.12;
/// A subject went in a direction if its travel that way is this share of its travel in its main direction.
const CLEAR_SHARE: f32 = 0.6;
/// It did not if the share is below this. In between, the answer is unclear.
const NEGLIGIBLE_SHARE: f32 = 0.35;
/// A rotation of fewer radians is a wobble, not a spin.
const MIN_SPIN_RAD: f32 = 0.25;
/// A path must bend by more than this many radians to count as a circle.
const MIN_CIRCLE_RAD: f32 = 4.0;
/// Two speeds or distances that are within this factor are about the same.
const SAME_RATIO: f32 = 1.1;

/// Whose movements a record holds.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordSubject {
    Camera,
    Named(String),
    /// The largest mover, when the question does not ask what it is.
    Object,
    /// The largest mover, when the question asks what it is and the detector has no name for it.
    Something,
}

/// The movements of the camera or of one thing, oldest first. If there are none, it kept still.
#[derive(Clone)]
pub struct MotionRecord {
    pub subject: RecordSubject,
    /// Which of the subject's bouts this is, if the record holds only one.
    pub bout: Option<Ordinal>,
    pub events: Vec<Event>,
}

/// Whether two movements happen at the same time.
pub fn are_simultaneous(a: &Event, b: &Event) -> bool {
    a.end.min(b.end) - a.start.max(b.start) > MAX_TIME_OVERLAP_S
}

/// Merges the largest record with others that do not overlap it in time, since a mover may be lost and found again. It
/// also returns the records that do overlap.
pub fn merge_largest(
    subject: RecordSubject,
    records: impl Iterator<Item = MotionRecord>,
) -> (MotionRecord, Vec<MotionRecord>) {
    let mut all: Vec<MotionRecord> = records.collect();
    all.sort_by(|a, b| b.size().total_cmp(&a.size()));
    let min_size = all.first().map_or(0.0, |first| MIN_BOUT_RATIO * first.size());
    let mut events: Vec<Event> = Vec::new();
    all.retain(|other| {
        let is_simultaneous = other.events.iter().any(|a| events.iter().any(|b| are_simultaneous(a, b)));
        if !is_simultaneous && other.size() >= min_size {
            events.extend(&other.events);
        }
        is_simultaneous
    });
    (MotionRecord::new(subject, events), all)
}

fn opposite(direction: Direction) -> Direction {
    let pairs = [[Left, Right], [Up, Down], [Clockwise, Anticlockwise], [Nearer, Farther], [Forward, Backward]];
    let pair = pairs.into_iter().find(|pair| pair.contains(&direction));
    pair.map_or(direction, |pair| pair[usize::from(pair[0] == direction)])
}

/// An event's signed travel along each axis, in picture widths, with the direction that is positive.
fn travel_by_axis(event: &Event) -> [(Direction, f32); 4] {
    let radius = event.from.zip(event.to).map_or(0.36, |(a, b)| ((a.area() + b.area()) / 16.0).sqrt());
    let closer = if event.subject == Subject::Camera { Forward } else { Nearer };
    [
        (Right, event.displacement[0]),
        (Down, event.displacement[1]),
        (closer, event.growth * radius),
        (Clockwise, event.turn * radius),
    ]
}

fn size(event: &Event) -> f32 {
    travel_by_axis(event).iter().fold(event.distance, |max, (_, travel)| max.max(travel.abs()))
}

impl MotionRecord {
    /// Sorts `events`, and keeps those of the latest episode.
    pub fn new(subject: RecordSubject, mut events: Vec<Event>) -> Self {
        events.sort_by(|a, b| a.start.total_cmp(&b.start));
        let last = events.iter().fold(0.0, |last, event| event.end.max(last));
        events.retain(|event| event.end >= last - EPISODE_S);
        Self { subject, bout: None, events }
    }

    /// Its total travel, in picture widths.
    pub fn size(&self) -> f32 {
        self.events.iter().map(size).fold(0.0, |sum, one| sum + one)
    }

    /// Its total travel in one direction, in picture widths.
    fn travel_towards(&self, direction: Direction) -> f32 {
        let camera = self.events.first().is_some_and(|event| event.subject == Subject::Camera);
        let direction = match direction {
            Nearer if camera => Forward,
            Farther if camera => Backward,
            other => other,
        };
        let part = |(positive, travel): (Direction, f32)| match direction {
            _ if direction == positive => travel.max(0.0),
            _ if direction == opposite(positive) => (-travel).max(0.0),
            _ => 0.0,
        };
        self.events.iter().flat_map(travel_by_axis).map(part).sum()
    }

    /// The directions in which it clearly went, in the order in which it first did.
    pub fn directions(&self) -> Vec<Direction> {
        let mut directions: Vec<Direction> = Vec::new();
        let strongest =
            |event: &Event| travel_by_axis(event).into_iter().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
        for (positive, travel) in self.events.iter().filter_map(strongest) {
            let way = if travel > 0.0 { positive } else { opposite(positive) };
            if !directions.contains(&way) && self.share(way) >= CLEAR_SHARE {
                directions.push(way);
            }
        }
        directions
    }

    /// Its travel in `direction`, as a share of its travel in its main direction.
    fn share(&self, direction: Direction) -> f32 {
        let all = [Left, Right, Up, Down, Nearer, Farther, Clockwise, Anticlockwise];
        self.travel_towards(direction) / all.map(|way| self.travel_towards(way)).into_iter().fold(1e-6, f32::max)
    }

    /// Which way it spun or circled, if it did.
    pub fn rotation(&self) -> Option<Direction> {
        let total = |of: fn(&Event) -> f32| self.events.iter().map(of).sum::<f32>();
        let turn = total(|event| event.turn);
        let curve = total(|event| event.curve);
        let spin_share = self.share(Clockwise).max(self.share(Anticlockwise));
        let spins = turn.abs() > MIN_SPIN_RAD && spin_share > NEGLIGIBLE_SHARE / 2.0;
        let angle = if curve.abs() > MIN_CIRCLE_RAD.max(turn.abs()) && spin_share < 1.0 {
            curve
        } else if spins || self.directions().iter().any(|way| matches!(way, Clockwise | Anticlockwise)) {
            turn
        } else {
            return None;
        };
        Some(if angle > 0.0 { Clockwise } else { Anticlockwise })
    }

    /// Whether it went in `direction`, or `None` if that is unclear.
    pub fn went(&self, direction: Direction) -> Option<bool> {
        let of_object = self.events.first().is_some_and(|event| event.subject == Subject::Object);
        let share = self.share(direction);
        match direction {
            Clockwise | Anticlockwise => Some(self.rotation() == Some(direction)),
            // Which way an object faces is not known.
            Forward | Backward if of_object => None,
            // A change of scale shows less than a shift does, so it only has to dominate its own opposite.
            Nearer | Farther
                if share >= NEGLIGIBLE_SHARE / 2.0
                    && self.travel_towards(direction) > 3.0 * self.travel_towards(opposite(direction)) =>
            {
                (share >= NEGLIGIBLE_SHARE).then_some(true)
            }
            _ if share >= CLEAR_SHARE => Some(true),
            _ => (share < NEGLIGIBLE_SHARE).then_some(false),
        }
    }

    /// The path's length in picture widths, or that per second. For a thing that only spins, it is the path of its rim.
    pub fn measure(&self, measure: Measure) -> f32 {
        let seconds: f64 = self.events.iter().map(|event| event.end - event.start).sum();
        if measure == Measure::Distance { self.size() } else { self.size() / (seconds as f32).max(1e-6) }
    }

    /// Whether it has more of `measure` than `other`, or `None` if they are about the same.
    pub fn exceeds(&self, other: &Self, measure: Measure) -> Option<bool> {
        let own = self.measure(measure);
        let others = other.measure(measure);
        (own.max(others) > SAME_RATIO * own.min(others)).then_some(own > others)
    }

    /// Splits it into bouts at its pauses or, if there are none, at each change of direction. Fragments of one pass
    /// stay together.
    pub fn bouts(&self) -> Vec<Self> {
        let split = |pause: f64| {
            let continues = |a: &Event, b: &Event| b.start - a.end < PAUSE_S && a.direction == b.direction;
            let bouts = self.events.chunk_by(|a, b| b.start - a.end < pause || continues(a, b));
            let mut bouts: Vec<Self> =
                bouts.map(|events| Self { subject: self.subject.clone(), bout: None, events: events.into() }).collect();
            let largest = bouts.iter().map(Self::size).fold(0.0, f32::max);
            bouts.retain(|bout| bout.size() >= MIN_BOUT_RATIO * largest);
            bouts
        };
        // A real pause is much longer than a moment in which the mover was lost.
        let longest = self.events.windows(2).map(|pair| pair[1].start - pair[0].end).fold(0.0, f64::max);
        let found =
            [PAUSE_S.max(longest / 2.0), PAUSE_S, f64::MIN].map(split).into_iter().find(|bouts| bouts.len() > 1);
        found.unwrap_or_else(|| split(f64::MAX))
    }

    /// The first, second, third or last bout.
    pub fn bout(&self, ordinal: Ordinal) -> Option<Self> {
        let mut bouts = self.bouts();
        let bout = if ordinal == Ordinal::Last { bouts.pop() } else { bouts.into_iter().nth(ordinal as usize) }?;
        Some(Self { bout: Some(ordinal), ..bout })
    }
}
