//! What egosense says and is asked, as it travels in JSON. docs/messages.md is the reference.

mod answer;
#[cfg(feature = "runtime")]
mod followed;
mod motion;
mod plan;
mod query;
mod reading;
#[cfg(feature = "runtime")]
pub(crate) mod ros;
pub(crate) mod schema;
mod standing;

pub use answer::*;
#[cfg(feature = "runtime")]
pub(crate) use followed::{Followed, FollowedBox};
pub use motion::*;
pub use plan::*;
pub use query::*;
pub use reading::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use standing::*;

/// The `v` of every message.
pub const VERSION: u32 = 1;

/// A record for stdout or zenoh.
pub trait Message: Serialize + Sized {
    /// The record's `type` field.
    const TYPE: &str;

    /// Appends one line of JSON, with `v` and `type` and without its newline.
    fn write_json(&self, out: &mut Vec<u8>) {
        #[derive(Serialize)]
        struct Envelope<'a, T> {
            v: u32,
            r#type: &'static str,
            #[serde(flatten)]
            body: &'a T,
        }
        serde_json::to_writer(out, &Envelope { v: VERSION, r#type: Self::TYPE, body: self })
            .expect("messages have string keys, and a Vec takes any write");
    }

    /// The same line, on its own.
    fn to_json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        String::from_utf8_lossy(&out).into_owned()
    }
}

/// What the source is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SourceState {
    /// Frames are arriving.
    #[default]
    Running,
    /// A live source was lost, and is being opened again.
    Reconnecting,
    /// A file has ended. Queries are still served.
    Ended,
}

/// A runtime's health.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Status {
    /// The source, with any password taken out.
    pub source: String,
    /// What the source is doing.
    pub state: SourceState,
    /// Why it is reconnecting or ended early; or that its picture is frozen or black.
    pub fault: Option<String>,
    /// `cpu` or `tensorrt`.
    pub backend: String,
    /// With `tensorrt`: which networks run on the CPU instead, and why.
    #[serde(default)]
    pub backend_fault: Option<String>,
    /// Whether the query models have loaded. Queries sent earlier wait.
    pub ready: bool,
    /// Motion messages so far.
    pub frames: u64,
    /// Frames skipped to stay current.
    pub dropped: u64,
    /// How often the source has been lost. One that is back within a second may show only here.
    #[serde(default)]
    pub outages: u64,
    /// Keyframes in memory that the detector has processed.
    pub keyframes: usize,
    /// Keyframes waiting for the detector.
    pub pending: usize,
    /// How long ago the oldest of those was captured, in seconds.
    #[serde(default)]
    pub pending_s: f64,
    /// Queries waiting for their turn.
    #[serde(default)]
    pub waiting: usize,
    /// Queries that were dropped because their client had left.
    #[serde(default)]
    pub cancelled: u64,
    /// The bytes that memory holds, which count against its budget.
    #[serde(default)]
    pub memory_bytes: u64,
    /// Why memory's folder cannot be used just now, or that its file was found damaged.
    #[serde(default)]
    pub memory_fault: Option<String>,
    /// Why the recording has stopped, or did not begin.
    #[serde(default)]
    pub recording_fault: Option<String>,
    /// With ROS 2: why messages cannot pass, as when no peer is seen.
    #[serde(default)]
    pub ros_fault: Option<String>,
}

impl Status {
    /// Every fault that it has.
    pub(crate) fn faults(&self) -> impl Iterator<Item = &String> {
        [&self.fault, &self.memory_fault, &self.recording_fault, &self.backend_fault, &self.ros_fault]
            .into_iter()
            .flatten()
    }
}

impl Message for Motion {
    const TYPE: &str = "motion";
}
impl Message for Summary {
    const TYPE: &str = "summary";
}
impl Message for Answer {
    const TYPE: &str = "answer";
}
impl Message for Reading {
    const TYPE: &str = "reading";
}
impl Message for Status {
    const TYPE: &str = "status";
}
impl Message for Event {
    const TYPE: &str = "event";
}
impl Message for Watch {
    const TYPE: &str = "watch";
}
impl Message for Forgotten {
    const TYPE: &str = "forgotten";
}
impl Message for Alert {
    const TYPE: &str = "alert";
}
impl Message for Alerts {
    const TYPE: &str = "alerts";
}
impl Message for Tracks {
    const TYPE: &str = "tracks";
}
