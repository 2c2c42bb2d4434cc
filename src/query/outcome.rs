//! The result of executing a plan, before it is put into words.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::found::Found;
use super::lexicon::Name;
use super::motion::verdict::Verdict;
use super::reading::{Form, Handled, Placement};
use crate::Event;
use crate::message::{AnswerStatus, StandingAlert};
use crate::scene::{Outage, Zoom};

/// A request for the detector to look at a region more closely, and the name to look for there.
pub struct ZoomRequest {
    pub zoom: Zoom,
    pub name: Arc<Name>,
}

/// What restricted a search that found nothing, so that the reply can say "like that" or "in that time".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restriction {
    Nothing,
    Constraints,
    Time,
}

/// Why a search found nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Missing {
    Thing {
        name: String,
        own: bool,
        restriction: Restriction,
    },
    /// No other instance of this name was seen.
    Another(String),
    /// The query gives a person's name, and people are not told apart.
    Person(String),
    /// Nothing serves the purpose. It holds the name that would have served best, if that is clear.
    Purpose(Option<String>, Restriction),
    Anything(Restriction),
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

    /// Whether the query itself names the missing thing.
    pub fn is_named(&self) -> bool {
        matches!(self, Self::Thing { .. } | Self::Another(_) | Self::Person(_))
    }
}

/// A part of the query that was not honoured, or a reason to trust the answer less.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// The object was not seen in this relation to the landmark. If `seen` is false, the landmark was not seen at all.
    Unconfirmed {
        placement: Placement,
        landmark: String,
        seen: bool,
    },
    /// An attribute that chose among instances, but could not be confirmed.
    Unchecked(String),
    /// An excluded instance could not be picked out.
    NotExcluded,
    Fewer {
        wanted: usize,
        found: usize,
    },
    /// Words that the plan ignores.
    Dropped(String),
    Misspelt {
        typed: String,
        meant: String,
    },
    NoReferent,
    NoAlerts,
    /// The reasoner was not used, for this reason.
    NoReasoner(String),
    /// Nothing is known of this many seconds, because the source failed.
    Outage(Outage, f64),
    /// The newest examined view is this many seconds old.
    Stale(f64),
    /// This many keyframes have yet to be examined.
    Backlog(usize),
}

/// The result of a request to set, list or cancel alerts.
pub enum AlertOutcome {
    /// The alert's id, and the names that it waits for.
    Set(u64, Vec<String>),
    Full,
    NoRuntime,
    Listed(Vec<StandingAlert>),
    Cancelled(Vec<StandingAlert>),
}

/// The kind of result. The fields that its variants mention are those of [`Outcome`].
#[derive(Default)]
pub enum Finding {
    /// The objects in `found` were seen, and those in `missing` were not.
    Things,
    /// The same, as the answer to a question about what was seen.
    Recalled,
    Count,
    List,
    /// Whether a thing was seen, if that is clear. With `definite`, the user takes for granted that there is one.
    Presence {
        seen: Option<bool>,
        definite: bool,
    },
    YesOrNo(Option<bool>),
    /// Whether the state that was asked about holds, and the state that the `subject` was last seen in.
    State {
        holds: bool,
        state: &'static str,
    },
    /// The objects in `found` were handled in this way.
    Handled(Handled),
    Alerts(AlertOutcome),
    /// A free-text reply from the Video-LLM or the reasoner.
    Words(String),
    /// The time span in `segment`.
    Time,
    Motion(Box<Verdict>),
    Talk(Form),
    /// The question depends on something in `missing`, such as the event that marks its time.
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

/// Everything that executing one plan produced.
#[derive(Default)]
pub struct Outcome {
    pub finding: Finding,
    /// How well memory supports the plan, from 0 to 1. It is 0 if nothing was found.
    pub support: f32,
    /// The probability that the finding is right, given that the plan is.
    pub confidence: f32,
    pub found: Vec<Found>,
    /// What a question was about. It is not one of the answer's objects, but "it" may refer to it.
    pub subject: Option<Found>,
    pub missing: Vec<Missing>,
    pub warnings: Vec<Warning>,
    pub events: Vec<Event>,
    pub segment: Option<[f64; 2]>,
    /// The keyframes that the answer is based on.
    pub keyframes: Vec<usize>,
    pub notes: Map<String, Value>,
    pub zoom_requests: Vec<ZoomRequest>,
    /// The reasoner's model, if it was used.
    pub reasoner: Option<String>,
}

impl Outcome {
    pub fn new(finding: Finding, support: f32) -> Self {
        Self { finding, support, confidence: support, ..Self::default() }
    }

    /// An outcome that is right if every object in `found` is, so its confidence is the product of their scores.
    pub fn with_things(finding: Finding, found: Vec<Found>) -> Self {
        let mut keyframes: Vec<usize> = found.iter().map(|found| found.box_ref.keyframe).collect();
        keyframes.sort_unstable();
        keyframes.dedup();
        let support = found.first().map_or(0.0, |first| first.score);
        let confidence = found.iter().map(|found| found.score).product();
        Self { finding, support, confidence, found, keyframes, ..Self::default() }
    }
}
