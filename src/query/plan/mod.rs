//! The typed plan. Its only English is names, a purpose for the decoder, and a question for the Video-LLM.

mod build;
mod client;
mod motion;
mod things;
mod tree;

use std::ops::Range;

pub use build::{Planned, plan};
pub use client::from_client;
pub use motion::{Claim, Measure, MotionQuestion, Mover};

use super::reading::{Form, Handled, Placing, Tense};
use crate::Direction;
use crate::message::{Role, Subject};

/// How a thing is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum What {
    Named(String),
    /// Someone's name.
    Person(String),
    Purpose(Purpose),
    /// The most prominent thing that meets the demands.
    #[default]
    Anything,
    /// The first object of the conversation's last answer.
    Earlier,
    /// Another of that object's kind, or of this name.
    Another(Option<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Purpose {
    pub text: String,
    /// Names in the query, which are therefore not what it needs.
    pub besides: Vec<String>,
    /// It is the tool for a named target, which can be answered without it.
    pub implied: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Quantity {
    #[default]
    One,
    Several(usize),
    All,
}

/// Which of a thing's sightings is wanted, if not the clearest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sighting {
    First,
    Last,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Landmark {
    pub placing: Placing,
    pub thing: Thing,
    /// Without it there is no answer. Any other only narrows the search.
    pub required: bool,
}

/// Something to look for, with all that is demanded of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thing {
    pub what: What,
    pub role: Role,
    /// The user calls it theirs.
    pub own: bool,
    pub quantity: Quantity,
    pub attributes: Vec<String>,
    pub landmarks: Vec<Landmark>,
    pub excluded: Vec<Thing>,
    pub times: Vec<Time>,
    pub sighting: Option<Sighting>,
}

impl Thing {
    pub fn new(what: What) -> Self {
        Self { what, ..Self::default() }
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self { what: What::Named(name.into()), ..self.clone() }
    }

    pub fn name(&self) -> Option<&str> {
        match &self.what {
            What::Named(name) | What::Person(name) | What::Another(Some(name)) => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Time {
    Span([f64; 2]),
    /// In seconds.
    Recent(f64),
    Seen(Box<Thing>),
    /// Words that can follow "Does the picture show".
    Action(String),
    Movement(Subject, Option<Direction>),
    Before(Box<Time>),
    After(Box<Time>),
    Between(Box<Time>, Box<Time>),
}

/// A question for the Video-LLM.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Question {
    /// Without its clause about time.
    pub text: String,
    pub yes_or_no: bool,
    /// It asks what its subject holds.
    pub is_of_contents: bool,
    pub tense: Option<Tense>,
    /// What it is about. That must have been seen.
    pub subject: Option<Thing>,
    /// The bytes of `text` that refer to the last answer.
    pub pronoun: Option<Range<usize>>,
    /// Every name in it, by which its keyframe is chosen.
    pub names: Vec<String>,
    pub time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Alerting {
    Set {
        query: String,
        things: Vec<Thing>,
    },
    List,
    /// Those that the words give by name or number, or all.
    Cancel {
        words: Vec<String>,
        is_for_all: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Targets, then tools, then destinations.
    Find(Vec<Thing>),
    /// What a thing seen at some time was. It is a question, though an object answers it.
    QueryEngine(Thing),
    Count(Thing),
    /// The things that meet its demands. If the detector can name none, the question is asked.
    List(Thing, Box<Question>),
    /// Whether each was seen.
    Presence(Vec<Thing>, Box<Question>),
    Question(Box<Question>),
    /// Whether a thing is in the first state, and not in its opposite.
    State(Thing, [&'static str; 2], Box<Question>),
    /// Whether it lies so to a landmark.
    Placed(Thing, Box<Landmark>, Box<Question>),
    /// The things that were handled so, and meet its demands.
    Handled(Handled, Thing, Box<Question>),
    Alerting(Alerting),
    When(Time),
    Motion(MotionQuestion),
    /// Nothing is searched.
    Talk(Form),
}

impl Plan {
    /// Whether it is answered from what was seen.
    pub fn is_search(&self) -> bool {
        !matches!(self, Self::Talk(_) | Self::Alerting(_))
    }
}
