//! What the reader can say of a query and its words. models/training/reader/queries/README.md defines each label.

use serde::{Deserialize, Serialize};

use crate::message::Intent;

/// A finer [`Intent`].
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tense {
    Now,
    Past,
    First,
    Last,
}

/// What a span of words is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Target,
    Tool,
    Destination,
    Landmark,
    Excluded,
    /// What an unnamed thing is needed for.
    Purpose,
    Attribute,
    Quantity,
    Recent,
    /// A thing whose sighting marks a time.
    Sighting,
    Action,
    Movement,
    Camera,
    Way,
    Comparison,
    Ordinal,
    Negation,
    Unmeasured,
    Choice,
}

impl Kind {
    pub fn is_thing(self) -> bool {
        use Kind::*;
        matches!(self, Target | Tool | Destination | Landmark | Excluded | Purpose | Sighting)
    }
}

/// How a thing is given, where that is not by a common noun.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reference {
    Any,
    It,
    Other,
    Person,
    What,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    After,
    Before,
    During,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placing {
    /// In a room, or anywhere at a landmark.
    At,
    #[serde(untagged)]
    By(crate::message::Relation),
}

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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Yes,
    No,
    Both,
    Neither,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Not,
    All,
    Than,
    Prior,
    Camera,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clause {
    Need,
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    Begins,
    Continues,
}

/// A span's values. Those that its kind cannot have are `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub relation: Option<Placing>,
    pub reference: Option<Reference>,
    pub order: Option<Order>,
    pub way: Option<Way>,
    pub comparison: Option<Comparison>,
    pub ordinal: Option<Ordinal>,
    pub choice: Option<Choice>,
    pub mark: Option<Mark>,
}
