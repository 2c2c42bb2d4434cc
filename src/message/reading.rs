//! What a query was taken to mean.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What sort of thing was said.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Intent {
    /// A task, a purpose, a bare name, or where something is.
    Find,
    /// How many.
    Count,
    /// What there is.
    List,
    /// Yes or no.
    Verify,
    /// Any other question about what was seen or done.
    Question,
    /// About direction, speed, distance or turn.
    Motion,
    /// "Tell me when…"
    Alert,
    /// To the runtime itself: stop, cancel, forget.
    Command,
    /// Not a query: a greeting, thanks, a remark.
    None,
}

/// A thing's part in a query. An answer's objects come in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// What is acted on or sought.
    #[default]
    Target,
    /// What the task is done with.
    Tool,
    /// Where the target is to go.
    Destination,
    /// It only says where another thing is.
    Landmark,
    /// It is not wanted.
    Excluded,
}

/// A thing that a query speaks of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Mention {
    /// In the user's words, in lower case.
    pub name: String,
    /// Its part in the query.
    pub role: Role,
    /// Its colours, sizes, sides and the like.
    pub attributes: Vec<String>,
}

/// What `egosense parse` makes of a text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Reading {
    /// The text, as it was given.
    pub text: String,
    /// What sort of thing was said.
    pub intent: Intent,
    /// In the order of the text.
    pub things: Vec<Mention>,
    /// From 0 to 1: the reader's probability for this reading.
    pub confidence: f32,
    /// What an answer would ignore, in words.
    pub warnings: Vec<String>,
    /// `tree` is a [`Plan`](super::Plan); the rest is for people, and may change.
    pub plan: serde_json::Map<String, serde_json::Value>,
    /// How long the reading took.
    pub latency_ms: f32,
}
