//! What standing queries publish.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Object;
use crate::Rect;

/// A thing that an alert waits for has appeared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Alert {
    /// The number that the answer gave as its `alert`.
    pub alert: u64,
    /// The query that set it.
    pub query: String,
    /// What was seen, in words.
    pub text: String,
    /// When it was seen, in seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// Every instance in that frame.
    pub objects: Vec<Object>,
}

/// An alert that is set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StandingAlert {
    /// Its number, by which it is cancelled.
    pub alert: u64,
    /// The query that set it.
    pub query: String,
    /// The things that it waits for.
    pub names: Vec<String>,
    /// How often it has fired.
    pub fired: u64,
}

/// The alerts that are set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Alerts {
    /// Oldest first.
    pub alerts: Vec<StandingAlert>,
}

/// One object of [`Tracks`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Track {
    /// It stays the same for as long as the object is followed.
    pub track_id: u64,
    /// The name that it was detected as.
    pub label: String,
    /// The estimated probability that the label is right.
    pub score: f32,
    /// Where it is in the picture.
    #[serde(rename = "box")]
    pub rect: Rect,
    /// From 0 to 1: how much the box looks like the object.
    pub confidence: f32,
}

/// The things that `--detect` names, in one frame.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tracks {
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The objects that are in view.
    pub tracks: Vec<Track>,
}
