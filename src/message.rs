//! What egosense says and is asked, as it travels in JSON. docs/messages.md is the reference.

use serde::{Deserialize, Serialize};

use crate::{Error, Rect, Result};

/// The `v` of every message.
pub const VERSION: u32 = 1;
/// The longest query, in characters.
pub const MAX_QUERY_CHARS: usize = 500;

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

/// Which way something goes, as seen in the upright picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Direction {
    /// Towards smaller x.
    Left,
    /// Towards larger x.
    Right,
    /// Towards smaller y.
    Up,
    /// Towards larger y.
    Down,
    /// The camera advances: the scene expands.
    Forward,
    /// The camera retreats: the scene shrinks.
    Backward,
    /// The camera rolls clockwise, seen from behind it.
    Clockwise,
    /// The camera rolls anticlockwise, seen from behind it.
    Anticlockwise,
    /// Slower than the still speed.
    Still,
    /// Not measurable: a first frame, a photo, a cut, a blank view.
    #[default]
    Unknown,
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Where the camera turns or goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CameraMotion {
    /// The strongest component.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
    /// Pan and tilt, in picture widths per second on both axes.
    pub velocity: [f32; 2],
    /// The rate at which the scene expands, per second; positive is forward.
    pub zoom: f32,
    /// Radians per second; positive is clockwise.
    pub roll: f32,
}

/// The dominant independent mover, with the camera's share taken out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ObjectMotion {
    /// The strongest component.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
    /// Picture widths per second on both axes.
    pub velocity: [f32; 2],
    /// Where it is, if anything moves.
    #[serde(rename = "box")]
    pub rect: Option<Rect>,
}

/// What moved between a frame and the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Motion {
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The frame's number; a gap means dropped frames.
    pub frame: u64,
    /// From capture to this message.
    pub latency_ms: f32,
    /// The camera's own motion.
    pub camera: CameraMotion,
    /// The motion of what it sees.
    pub object: ObjectMotion,
}

/// A direction over a whole file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetMotion {
    /// The strongest component of the net displacement.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
}

/// The net motion of a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The source, as it was named.
    pub source: String,
    /// Frames read.
    pub frames: u64,
    /// Stored pixels across, after rotation.
    pub width: usize,
    /// Stored pixels down, after rotation.
    pub height: usize,
    /// The camera's own motion.
    pub camera: NetMotion,
    /// The dominant mover's.
    pub object: NetMotion,
}

/// A task or a question.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Query {
    text: String,
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    id: serde_json::Value,
}

impl Query {
    /// Refuses text that has no words, or is longer than [`MAX_QUERY_CHARS`].
    pub fn new(text: &str) -> Result<Self> {
        let length = text.chars().count();
        if length > MAX_QUERY_CHARS {
            let limit = MAX_QUERY_CHARS;
            return Err(Error::Query(format!("the query has {length} characters; the limit is {limit}")));
        }
        if !text.chars().any(char::is_alphanumeric) {
            return Err(Error::Query("the query is empty; give a task or a question in words".into()));
        }
        Ok(Self { text: text.trim().into(), id: serde_json::Value::Null })
    }

    /// Sets the value that the answer's `id` echoes.
    pub fn with_id(mut self, id: impl Into<serde_json::Value>) -> Self {
        self.id = id.into();
        self
    }

    /// The words, as they were given.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Reads plain text or `{"text": …, "id": …}`. What it cannot read becomes an `error` answer.
    pub(crate) fn from_payload(payload: &[u8]) -> Result<Self, Box<Answer>> {
        #[derive(Deserialize)]
        struct Fields {
            #[serde(default)]
            text: String,
            #[serde(default)]
            id: serde_json::Value,
        }
        let refuse = |id, text: String| Box::new(Answer { id, text, ..Answer::default() });
        let unreadable = |text| refuse(serde_json::Value::Null, text);
        let text = std::str::from_utf8(payload)
            .map_err(|_| unreadable("the query is not UTF-8 text".into()))?
            .trim_start_matches('\u{feff}');
        let Fields { text, id } = if text.trim_start().starts_with('{') {
            serde_json::from_str(text)
                .map_err(|error| unreadable(format!("the query's JSON cannot be read: {error}")))?
        } else {
            Fields { text: text.into(), id: serde_json::Value::Null }
        };
        match Self::new(&text) {
            Ok(query) => Ok(query.with_id(id)),
            Err(error) => Err(refuse(id, error.to_string())),
        }
    }
}

/// How a query ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AnswerStatus {
    /// `objects` holds what the task needs.
    Found,
    /// Nothing that was seen serves the task.
    NotFound,
    /// It was a question, and `text` is the reply.
    Answered,
    /// Too many queries are waiting; try again.
    Busy,
    /// It failed, and `text` says why.
    #[default]
    Error,
}

/// An object's box at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sighting {
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// Where it was in the picture.
    #[serde(rename = "box")]
    pub rect: Rect,
}

/// An object that a task needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// Its name.
    pub label: String,
    /// From 0 to 1.
    pub score: f32,
    /// Names this appearance; it is the same in every answer that holds it.
    pub track_id: u64,
    /// When the appearance that holds `best` begins.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// The clearest view.
    pub best: Sighting,
    /// Its box in each keyframe of the appearance.
    pub track: Vec<Sighting>,
}

/// The reply to a [`Query`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Answer {
    /// The client's own id, or null.
    pub id: serde_json::Value,
    /// The query's text.
    pub query: String,
    /// How it ended.
    pub status: AnswerStatus,
    /// The answer, or the cause of the failure, in words.
    pub text: String,
    /// Best first.
    pub objects: Vec<Object>,
    /// How the answer was reached. It is for people to read, and its fields may change.
    pub plan: serde_json::Map<String, serde_json::Value>,
    /// Keyframes that were still waiting to be looked at, and so are not in this answer.
    pub pending: usize,
    /// From the query's arrival to this answer.
    pub latency_ms: f32,
}

impl Answer {
    /// An answer to `query` with no objects.
    pub(crate) fn new(query: &Query, status: AnswerStatus, text: impl Into<String>) -> Self {
        Self { id: query.id.clone(), query: query.text.clone(), status, text: text.into(), ..Self::default() }
    }
}

/// What the source is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The source, with any password taken out.
    pub source: String,
    /// What the source is doing.
    pub state: SourceState,
    /// Why it is reconnecting, or why it ended early.
    pub fault: Option<String>,
    /// `cpu` or `tensorrt`.
    pub backend: String,
    /// Whether the query models have loaded. Queries sent earlier wait.
    pub ready: bool,
    /// Motion messages so far.
    pub frames: u64,
    /// Frames skipped to stay current.
    pub dropped: u64,
    /// Keyframes in memory.
    pub keyframes: usize,
    /// Keyframes waiting to be looked at.
    pub pending: usize,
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
impl Message for Status {
    const TYPE: &str = "status";
}
