//! What running a plan comes to, before it is put into words.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::candidates::Wish;
use super::handling::Handling;
use super::lexicon::Name;
use super::motion::Verdict;
use super::reading::{Form, Handled, Placing};
use super::reply;
use crate::Event;
use crate::message::{AnswerStatus, Object, Relation, Role, StandingAlert};
use crate::scene::{BoxRef, Memory, Outage, Tube};

/// A thing that was found.
#[derive(Clone)]
pub struct Found {
    pub name: Arc<Name>,
    pub place: BoxRef,
    pub score: f32,
    pub role: Role,
    /// The user calls it theirs.
    pub own: bool,
    /// How it was seen to lie to a landmark, a support or a neighbour, and that one's name.
    pub location: Option<(Relation, String)>,
    pub handling: Option<Handling>,
}

impl Found {
    pub fn new(name: Arc<Name>, place: BoxRef, score: f32) -> Self {
        Self { name, place, score, role: Role::Target, own: false, location: None, handling: None }
    }

    pub fn tube(&self, memory: &Memory) -> Tube {
        Tube::follow(memory, self.place, &self.name.embedding)
    }

    pub fn object(&self, memory: &Memory) -> Object {
        Object {
            role: Some(self.role),
            location: self.location.as_ref().map(|(relation, name)| reply::place(Placing::By(*relation), name)),
            picked_up: self.handling.as_ref().map(|handling| handling.picked_up),
            put_down: self.handling.as_ref().and_then(|handling| handling.put_down),
            ..self.tube(memory).object(memory, self.name.text.clone(), self.score)
        }
    }
}

/// What limited a search that came to nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    Nothing,
    Demands,
    Time,
}

/// Why a search gave nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Missing {
    Thing {
        name: String,
        own: bool,
        bound: Bound,
    },
    Another(String),
    Person(String),
    /// With the name that would have served best.
    Purpose(Option<String>, Bound),
    Anything(Bound),
    /// "It" has no earlier answer to refer to.
    Referent,
    Action,
    Movement,
    /// The time that was asked for holds no keyframe.
    Time,
    /// Memory is empty.
    Everything,
}

impl Missing {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Thing { name, .. } | Self::Another(name) | Self::Person(name) => Some(name),
            Self::Purpose(name, _) => name.as_deref(),
            _ => None,
        }
    }

    /// Whether the query itself names it.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Thing { .. } | Self::Another(_) | Self::Person(_))
    }
}

/// A part of the query that was not honoured.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// The object does not lie so to the landmark; or, without `seen`, the landmark was not seen.
    Unconfirmed {
        placing: Placing,
        landmark: String,
        seen: bool,
    },
    /// An attribute that only chose among instances.
    Unchecked(String),
    /// An excluded instance could not be picked out.
    NotExcluded,
    Fewer {
        wanted: usize,
        found: usize,
    },
    Dropped(String),
    Misspelt {
        typed: String,
        meant: String,
    },
    NoReferent,
    NoAlerts,
    /// Why the reasoner gave nothing.
    NoReasoner(String),
    /// Nothing is known of so many seconds, because of the source or because memory is behind.
    Outage(Outage, f64),
    Stale(f64),
    /// Keyframes that have yet to be examined.
    Backlog(usize),
}

/// What came of a request about alerts.
pub enum Standing {
    /// Its number, and the names that it waits for.
    Set(u64, Vec<String>),
    Full,
    NoRuntime,
    Listed(Vec<StandingAlert>),
    Cancelled(Vec<StandingAlert>),
}

#[derive(Default)]
pub enum Finding {
    /// Those in `found`, and none of those in `missing`.
    Things,
    /// The same, as the answer to a question.
    Recalled,
    Count,
    List,
    /// Whether a thing was seen, if that is clear. With `definite`, the user takes for granted that there is one.
    Presence {
        seen: Option<bool>,
        definite: bool,
    },
    YesOrNo(Option<bool>),
    /// Whether the state that was asked about holds, and the one that the `subject` was last seen in.
    State {
        holds: bool,
        state: &'static str,
    },
    /// Those in `found` were handled so.
    Handled(Handled),
    Standing(Standing),
    /// The Video-LLM's own.
    Words(String),
    /// The `segment`.
    Time,
    Motion(Box<Verdict>),
    Talk(Form),
    /// A question turns on a time that was not found.
    CannotTell,
    /// What was asked for is in `missing`. Any tools and destinations that were seen are in `found`.
    #[default]
    NotFound,
}

impl Finding {
    pub fn status(&self) -> AnswerStatus {
        match self {
            Self::Things => AnswerStatus::Found,
            Self::NotFound => AnswerStatus::NotFound,
            _ => AnswerStatus::Answered,
        }
    }
}

#[derive(Default)]
pub struct Outcome {
    pub finding: Finding,
    /// How well the plan is borne out, from 0 to 1. One that finds nothing has none.
    pub support: f32,
    /// That the finding is right, if the plan is.
    pub confidence: f32,
    pub found: Vec<Found>,
    /// What a question was about. It is no object of the answer, but "it" may refer to it.
    pub subject: Option<Found>,
    pub missing: Vec<Missing>,
    pub warnings: Vec<Warning>,
    pub events: Vec<Event>,
    pub segment: Option<[f64; 2]>,
    /// The keyframes that it rests on.
    pub keyframes: Vec<usize>,
    pub notes: Map<String, Value>,
    pub wishes: Vec<Wish>,
    /// The reasoner's model, if it was used.
    pub reasoner: Option<String>,
}

impl Outcome {
    pub fn new(finding: Finding, support: f32) -> Self {
        Self { finding, support, confidence: support, ..Self::default() }
    }

    /// It is right if each of `found` is.
    pub fn with_things(finding: Finding, found: Vec<Found>) -> Self {
        let mut keyframes: Vec<usize> = found.iter().map(|found| found.place.keyframe).collect();
        keyframes.sort_unstable();
        keyframes.dedup();
        let support = found.first().map_or(0.0, |first| first.score);
        let confidence = found.iter().map(|found| found.score).product();
        Self { finding, support, confidence, found, keyframes, ..Self::default() }
    }
}
