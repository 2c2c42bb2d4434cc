//! The labels that the reader gives a query and its words. models/training/reader/queries/README.md defines each.
//!
//! The variants' names are the label names in the trained model, so they must not change.

use serde::{Deserialize, Serialize};

use crate::message::Intent;

/// The kind of query, which is a finer [`Intent`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    Find,
    Identify,
    Count,
    List,
    Exists,
    Verify,
    Question,
    When,
    MotionCheck,
    MotionAsk,
    Alert,
    Stop,
    Forget,
    Setting,
    Greeting,
    Thanks,
    Remark,
    Help,
    Offtopic,
    Move,
    Foreign,
}

impl Form {
    pub fn intent(self) -> Intent {
        use Form::*;
        match self {
            Find => Intent::Find,
            Count => Intent::Count,
            List => Intent::List,
            Exists | Verify => Intent::Verify,
            Identify | Question | When => Intent::Question,
            MotionCheck | MotionAsk => Intent::Motion,
            Alert => Intent::Alert,
            Stop | Forget | Setting => Intent::Command,
            Greeting | Thanks | Remark | Help | Offtopic | Move | Foreign => Intent::None,
        }
    }

    /// Whether it is answered from what was seen.
    pub fn is_search(self) -> bool {
        !matches!(self.intent(), Intent::Alert | Intent::Command | Intent::None)
    }
}

/// Which time, or which sighting, a query asks about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tense {
    Now,
    Past,
    First,
    Last,
}

/// The slot that a span of words fills.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SpanKind {
    Target,
    Tool,
    Destination,
    Landmark,
    Excluded,
    /// What an unnamed thing is needed for.
    Purpose,
    Attribute,
    Quantity,
    /// A length of time that has just passed, as in "the last two minutes".
    Recent,
    /// A thing whose sighting marks a time.
    Sighting,
    Action,
    Movement,
    Camera,
    /// A direction or a manner of movement.
    Way,
    Comparison,
    Ordinal,
    Negation,
    Unmeasured,
    Choice,
}

impl SpanKind {
    pub fn is_thing(self) -> bool {
        use SpanKind::*;
        matches!(self, Target | Tool | Destination | Landmark | Excluded | Purpose | Sighting)
    }
}

/// How a thing is referred to, when that is not by a common noun.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    Any,
    It,
    Other,
    Person,
    What,
}

/// How the time in question relates to the event that a span marks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    After,
    Before,
    During,
}

/// A direction or a manner of movement.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Horizontal,
    Vertical,
    Zoom,
    Spin,
    Still,
    #[serde(untagged)]
    Towards(crate::Direction),
}

/// A thing's spatial relation to a landmark.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// In a room, or anywhere at a landmark.
    At,
    #[serde(untagged)]
    By(crate::message::Relation),
}

/// What a motion question compares. `Speed` and `Distance` ask for an amount instead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Faster,
    Slower,
    More,
    Less,
    SameSpeed,
    SameDistance,
    Speed,
    Distance,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ordinal {
    First,
    Second,
    Third,
    Last,
}

/// A stock option of a multiple-choice question.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Yes,
    No,
    Both,
    Neither,
}

/// A flag that modifies a span.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    /// The attribute is negated.
    Not,
    /// The quantity is "all".
    All,
    /// The span is what something else is compared with.
    Than,
    /// The direction comes first in time, though it may be said later.
    Prior,
    /// The movement is the camera's.
    Camera,
}

/// What a clause is: a step that needs an unnamed thing, or a restriction on time.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clause {
    Need,
    Time,
}

/// Whether a word starts a new span or step, as the B and I of BIO tagging do.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    Begins,
    Continues,
}

/// A span's secondary labels. Those that its kind cannot have are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SpanValues {
    pub relation: Option<Placement>,
    pub reference: Option<Reference>,
    pub order: Option<Order>,
    pub way: Option<Way>,
    pub comparison: Option<Comparison>,
    pub ordinal: Option<Ordinal>,
    pub choice: Option<Choice>,
    pub mark: Option<Mark>,
}
