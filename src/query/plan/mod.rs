//! The typed plan, which says what to search for and how to answer.
//!
//! `build.rs` makes one from a reading, `client.rs` makes one from a client's JSON tree, and `tree.rs` converts one
//! back. The only English in a plan is object names, a purpose for the decoder, and a question for the Video-LLM.

mod build;
mod client;
mod motion;
mod things;
mod tree;

use std::ops::Range;

pub use build::{Planned, plan};
pub use client::from_client;

use super::reading::{Choice, Form, Handled, Ordinal, Placement, Tense};
use crate::Direction;
use crate::message::{Role, Subject};

/// How the query specifies a thing.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ThingSpec {
    Named(String),
    /// Someone's name.
    Person(String),
    Purpose(Purpose),
    /// The most prominent thing that meets the constraints.
    #[default]
    Anything,
    /// The first object of the conversation's last answer.
    Earlier,
    /// Another instance of that object's name, or of this name.
    Another(Option<String>),
}

/// A thing that is specified by what it is needed for, as in "something to cut with".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Purpose {
    pub text: String,
    /// The names that the query mentions, which are therefore not what it needs.
    pub mentioned_names: Vec<String>,
    /// It is the unrequested tool for a named target, so the query can be answered without it.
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

/// A thing that locates another, as the table does in "the cup on the table".
#[derive(Clone, Debug, PartialEq)]
pub struct Landmark {
    pub placement: Placement,
    pub thing: Thing,
    /// Whether the relation must hold. Otherwise it is a hint, which only narrows the search.
    pub required: bool,
}

/// Something to search for, with all its constraints.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Thing {
    pub spec: ThingSpec,
    pub role: Role,
    /// The user called it theirs, as in "my keys".
    pub own: bool,
    pub quantity: Quantity,
    pub attributes: Vec<String>,
    pub landmarks: Vec<Landmark>,
    pub excluded: Vec<Thing>,
    pub times: Vec<Time>,
    pub sighting: Option<Sighting>,
}

impl Thing {
    pub fn new(spec: ThingSpec) -> Self {
        Self { spec, ..Self::default() }
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self { spec: ThingSpec::Named(name.into()), ..self.clone() }
    }

    pub fn name(&self) -> Option<&str> {
        match &self.spec {
            ThingSpec::Named(name) | ThingSpec::Person(name) | ThingSpec::Another(Some(name)) => Some(name),
            _ => None,
        }
    }
}

/// A span of time, given directly or by what happened in it.
#[derive(Clone, Debug, PartialEq)]
pub enum Time {
    Span([f64; 2]),
    /// This many of the latest seconds.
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
    /// The question, without its clause about time.
    pub text: String,
    pub yes_or_no: bool,
    /// It asks what its subject contains.
    pub is_of_contents: bool,
    pub tense: Option<Tense>,
    /// What it is about, which must have been seen.
    pub subject: Option<Thing>,
    /// The bytes of `text` that refer to the last answer.
    pub pronoun: Option<Range<usize>>,
    /// Every object name in it. They are used to choose its keyframe.
    pub names: Vec<String>,
    pub time: Option<Time>,
}

/// The quantity that a motion question compares or asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Speed,
    Distance,
}

/// What a question says may have moved.
#[derive(Clone, Debug, PartialEq)]
pub enum Mover {
    Camera,
    Named(String),
    /// One instance, picked out by its appearance or its position.
    Described(Box<Thing>),
    /// "It": the last answer's object, or else whatever moved most.
    Earlier,
    /// "The object".
    Object,
    /// "What" or "anything", so the reply should name it.
    Unknown,
}

/// What a question's stem, or one of its options, says about motion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MotionClaim {
    /// In the order in which they are compared.
    pub movers: Vec<Mover>,
    /// In the order of time.
    pub directions: Vec<Direction>,
    /// Directions of which any one will do, for "sideways" and the like.
    pub either: Option<[Direction; 2]>,
    pub still: bool,
    pub spin: bool,
    pub negated: bool,
    /// A measure, and whether more of it is meant.
    pub comparison: Option<(Measure, bool)>,
    /// The two are said to have the same speed or distance.
    pub same: bool,
    /// It compares one mover with another, and not with itself.
    pub between_movers: bool,
    /// It asks how much, and compares nothing.
    pub amount: bool,
    /// The movement in question, and then the one that it is compared with.
    pub ordinals: Vec<Ordinal>,
    pub choice: Option<Choice>,
    /// It depends on something that is not measured, such as a ratio or a location.
    pub unmeasured: bool,
}

/// An option of a multiple-choice question.
#[derive(Clone, Debug, PartialEq)]
pub struct AnswerOption {
    pub letter: char,
    pub text: String,
    pub claim: MotionClaim,
}

/// A question about how the camera or some things moved.
#[derive(Clone, Debug, PartialEq)]
pub struct MotionQuestion {
    /// The whole question, which the baseline gives to the Video-LLM.
    pub text: String,
    /// What the question says, apart from its options.
    pub stem: MotionClaim,
    pub options: Vec<AnswerOption>,
    /// The movers whose records are needed to answer it. There is at least one.
    pub movers: Vec<Mover>,
    pub yes_or_no: bool,
    /// It asks about what is going on now.
    pub present: bool,
}

/// A request about alerts.
#[derive(Clone, Debug, PartialEq)]
pub enum AlertCommand {
    Set {
        query: String,
        things: Vec<Thing>,
    },
    List,
    /// Cancels the alerts that the words give by name or by id, or all of them.
    Cancel {
        words: Vec<String>,
        is_for_all: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Targets, then tools, then destinations.
    Find(Vec<Thing>),
    /// What was seen at some time. It counts as a question, though an object answers it.
    Recall(Thing),
    Count(Thing),
    /// The things that meet its constraints. If the detector can name none, the Video-LLM is asked the question.
    List(Thing, Box<Question>),
    /// Whether each was seen.
    Presence(Vec<Thing>, Box<Question>),
    Question(Box<Question>),
    /// Whether a thing is in the first state, and not in its opposite.
    State(Thing, [&'static str; 2], Box<Question>),
    /// Whether a thing is at a landmark.
    Placed(Thing, Box<Landmark>, Box<Question>),
    /// The things that were picked up, were put down or are held, and that meet its constraints.
    Handled(Handled, Thing, Box<Question>),
    Alerts(AlertCommand),
    When(Time),
    Motion(MotionQuestion),
    /// A fixed reply, with no search.
    Talk(Form),
}

impl Plan {
    /// Whether it is answered from what was seen.
    pub fn is_search(&self) -> bool {
        !matches!(self, Self::Talk(_) | Self::Alerts(_))
    }
}
