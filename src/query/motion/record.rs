//! What one subject's measured movements add up to.

use crate::Direction::{self, *};
use crate::Event;
use crate::message::Subject;
use crate::query::plan::Measure;
use crate::query::reading::Ordinal;

/// Movements with less than this between them are one bout, as the strokes of stirring are.
const PAUSE_S: f64 = 0.15;
/// A bout that is this small a share of the largest is a twitch, and is not counted.
pub const TWITCH: f32 = 0.12;
/// It went a way if that has this share of the way it went most, and did not if it has less than the second.
const WENT: [f32; 2] = [0.6, 0.35];
/// A spin of fewer radians is a wobble, and a path must bend by more than the second to go round.
const ROUND: [f32; 2] = [0.25, 4.0];
/// Two measures that are within this factor are about the same.
const ALIKE: f32 = 1.1;

/// Whose movements a record holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    Camera,
    Named(String),
    /// The largest mover, which the question does not ask the name of.
    Object,
    /// The same where it does, and the detector has none.
    Something,
}

/// The camera's or a thing's movements, oldest first. With none, it kept still.
#[derive(Clone)]
pub struct Record {
    pub who: Who,
    /// Which of its bouts this is, if it is only one.
    pub bout: Option<Ordinal>,
    pub events: Vec<Event>,
}

fn opposite(direction: Direction) -> Direction {
    let pairs = [[Left, Right], [Up, Down], [Clockwise, Anticlockwise], [Nearer, Farther], [Forward, Backward]];
    let pair = pairs.into_iter().find(|pair| pair.contains(&direction));
    pair.map_or(direction, |pair| pair[usize::from(pair[0] == direction)])
}

/// How far an event went each way, in picture widths.
fn reach(event: &Event) -> [(Direction, f32); 4] {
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
    reach(event).iter().fold(event.distance, |most, (_, far)| most.max(far.abs()))
}

impl Record {
    pub fn size(&self) -> f32 {
        self.events.iter().map(size).fold(0.0, |sum, one| sum + one)
    }

    fn towards(&self, direction: Direction) -> f32 {
        let camera = self.events.first().is_some_and(|event| event.subject == Subject::Camera);
        let direction = match direction {
            Nearer if camera => Forward,
            Farther if camera => Backward,
            other => other,
        };
        let part = |(positive, far): (Direction, f32)| match direction {
            _ if direction == positive => far.max(0.0),
            _ if direction == opposite(positive) => (-far).max(0.0),
            _ => 0.0,
        };
        self.events.iter().flat_map(reach).map(part).sum()
    }

    /// The ways that it went, in the order in which it first did.
    pub fn ways(&self) -> Vec<Direction> {
        let mut ways: Vec<Direction> = Vec::new();
        for (positive, far) in self.events.iter().flat_map(|event| {
            let strongest = reach(event).into_iter().max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()));
            strongest.into_iter()
        }) {
            let way = if far > 0.0 { positive } else { opposite(positive) };
            if !ways.contains(&way) && self.share(way) >= WENT[0] {
                ways.push(way);
            }
        }
        ways
    }

    fn share(&self, direction: Direction) -> f32 {
        let all = [Left, Right, Up, Down, Nearer, Farther, Clockwise, Anticlockwise];
        self.towards(direction) / all.map(|way| self.towards(way)).into_iter().fold(1e-6, f32::max)
    }

    /// Which way it spun or circled, if it did.
    pub fn round(&self) -> Option<Direction> {
        let total = |of: fn(&Event) -> f32| self.events.iter().map(of).sum::<f32>();
        let turn = total(|event| event.turn);
        let curve = total(|event| event.curve);
        let spins = turn.abs() > ROUND[0] && self.share(Clockwise).max(self.share(Anticlockwise)) > WENT[1] / 2.0;
        let angle =
            if curve.abs() > ROUND[1].max(turn.abs()) && self.share(Clockwise).max(self.share(Anticlockwise)) < 1.0 {
                curve
            } else if spins || self.ways().iter().any(|way| matches!(way, Clockwise | Anticlockwise)) {
                turn
            } else {
                return None;
            };
        Some(if angle > 0.0 { Clockwise } else { Anticlockwise })
    }

    /// Whether it went that way, if that is clear.
    pub fn went(&self, direction: Direction) -> Option<bool> {
        let of_object = self.events.first().is_some_and(|event| event.subject == Subject::Object);
        let share = self.share(direction);
        match direction {
            Clockwise | Anticlockwise => Some(self.round() == Some(direction)),
            // A thing's own front is not known.
            Forward | Backward if of_object => None,
            // Growth shows less than a shift does, so it need only be clear in itself.
            Nearer | Farther
                if share >= WENT[1] / 2.0 && self.towards(direction) > 3.0 * self.towards(opposite(direction)) =>
            {
                (share >= WENT[1]).then_some(true)
            }
            _ if share >= WENT[0] => Some(true),
            _ => (share < WENT[1]).then_some(false),
        }
    }

    /// The path's length in picture widths, or that per second. What only spins counts its rim's.
    pub fn measure(&self, measure: Measure) -> f32 {
        let seconds: f64 = self.events.iter().map(|event| event.end - event.start).sum();
        if measure == Measure::Distance { self.size() } else { self.size() / (seconds as f32).max(1e-6) }
    }

    /// Whether it has more of `measure` than `other`, unless they are about the same.
    pub fn exceeds(&self, other: &Self, measure: Measure) -> Option<bool> {
        let own = self.measure(measure);
        let others = other.measure(measure);
        (own.max(others) > ALIKE * own.min(others)).then_some(own > others)
    }

    /// Its bouts of movement. With no pause between them, each turn begins one. Scraps of one pass never do.
    pub fn bouts(&self) -> Vec<Self> {
        let split = |pause: f64| {
            let goes_on = |a: &Event, b: &Event| b.start - a.end < PAUSE_S && a.direction == b.direction;
            let bouts = self.events.chunk_by(|a, b| b.start - a.end < pause || goes_on(a, b));
            let mut bouts: Vec<Self> =
                bouts.map(|events| Self { who: self.who.clone(), bout: None, events: events.into() }).collect();
            let largest = bouts.iter().map(Self::size).fold(0.0, f32::max);
            bouts.retain(|bout| bout.size() >= TWITCH * largest);
            bouts
        };
        // A rest is much longer than a moment in which the mover was lost.
        let longest = self.events.windows(2).map(|pair| pair[1].start - pair[0].end).fold(0.0, f64::max);
        let found =
            [PAUSE_S.max(longest / 2.0), PAUSE_S, f64::MIN].map(split).into_iter().find(|bouts| bouts.len() > 1);
        found.unwrap_or_else(|| split(f64::MAX))
    }

    /// The bout with this place in the order.
    pub fn bout(&self, ordinal: Ordinal) -> Option<Self> {
        let mut bouts = self.bouts();
        let bout = if ordinal == Ordinal::Last { bouts.pop() } else { bouts.into_iter().nth(ordinal as usize) }?;
        Some(Self { bout: Some(ordinal), ..bout })
    }
}
