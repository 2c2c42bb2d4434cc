//! Answers, and the objects in them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, Event, Intent, Query, Role};
use crate::Rect;

/// How a query ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AnswerStatus {
    /// `objects` holds what the task needs.
    Found,
    /// No named target was seen, or nothing that serves the purpose.
    NotFound,
    /// It was a question or no search, and `text` is the reply.
    Answered,
    /// The recording held no words.
    NoSpeech,
    /// Too many queries are waiting; try again.
    Busy,
    /// It failed, and `text` says why.
    #[default]
    Error,
}

/// An object's box at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

/// A stretch of time for which an object stayed in view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Appearance {
    /// When it came into view.
    pub start: f64,
    /// When it left.
    pub end: f64,
    /// Its box from frame to frame.
    pub track: Vec<Sighting>,
}

/// Which way the camera must turn to face an object.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Turn {
    /// `left`, `right`, `up` or `down`.
    pub direction: Direction,
    /// From the middle of the picture to the object's, in fractions of the picture.
    pub offset: [f32; 2],
}

impl Turn {
    /// The turn towards a box that may lie outside the picture.
    pub(crate) fn towards(rect: Rect) -> Self {
        let offset @ [x, y] = rect.centre().map(|at| at - 0.5);
        let (ways, along) = match x.abs() >= y.abs() {
            true => ([Direction::Left, Direction::Right], x),
            false => ([Direction::Up, Direction::Down], y),
        };
        Self { direction: ways[usize::from(along > 0.0)], offset }
    }
}

/// Where a watched object is in one frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Watch {
    /// The number that the answer gave as its `watch`.
    pub watch: u64,
    /// The object's `track_id` in that answer. It is 0 while the watch waits for a thing that has not been seen.
    pub track_id: u64,
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// Null while it is out of view.
    #[serde(rename = "box")]
    pub rect: Option<Rect>,
    /// Which way to turn, while it is out of view and the direction is known.
    pub turn: Option<Turn>,
    /// From 0 to 1: how much the box looks like the object. It is 0 while there is no box.
    #[serde(default)]
    pub confidence: f32,
    /// Whether the camera has looked at where it was, and not found it.
    pub gone: bool,
    /// This is the watch's last message.
    pub ended: bool,
}

/// A keyframe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Picture {
    /// Seconds from the first frame.
    pub t: f64,
    /// A JPEG file, in base64.
    pub jpeg: String,
}

/// Where an object's surface is, in metres.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Position {
    /// When it was measured, in seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The ROS frame that `point` is in.
    pub frame: String,
    /// x, y and z.
    pub point: [f64; 3],
}

/// One runtime's part in an answer that was merged from several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Robot {
    /// The runtime's name.
    pub name: String,
    /// The status of its own answer, or `error` if it gave none.
    pub status: AnswerStatus,
    /// The text of its own answer, or why it gave none.
    pub text: String,
}

/// An object that a task needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Object {
    /// Its name.
    pub label: String,
    /// The estimated probability that this is the right object.
    pub score: f32,
    /// Its part in the task: `target`, `tool` or `destination`.
    #[serde(default)]
    pub role: Option<Role>,
    /// Where it is, such as "on the sofa": by a landmark of the query, or else by its support or a neighbour.
    #[serde(default, rename = "where")]
    pub location: Option<String>,
    /// Names the object: it is the same in every appearance, for as long as memory holds the first.
    pub track_id: u64,
    /// When the appearance that holds `best` begins.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// The clearest view; or the latest good one, if the query asks about now or last.
    pub best: Sighting,
    /// Its box from frame to frame, in that appearance.
    pub track: Vec<Sighting>,
    /// Its other appearances, oldest first.
    #[serde(default)]
    pub other_appearances: Vec<Appearance>,
    /// The end of its latest appearance.
    #[serde(default)]
    pub last_seen: Option<Sighting>,
    /// On a live source, whether it is in view now.
    #[serde(default)]
    pub in_view: Option<bool>,
    /// On a live source: which way to turn, while it is out of view and the direction is known.
    #[serde(default)]
    pub turn: Option<Turn>,
    /// Whether the camera has since looked at where it was, and not found it.
    #[serde(default)]
    pub gone: bool,
    /// When it was last taken up by a hand or a gripper, if it was seen to be carried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picked_up: Option<f64>,
    /// When it was first seen let go after that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub put_down: Option<f64>,
    /// With depth: where it was last measured, in the camera's optical frame of that moment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// With poses too: where it is in the map.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Position>,
    /// In a merged answer: the runtime that saw it. Its times, boxes and `track_id` are that one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub robot: Option<String>,
}

impl Object {
    /// The start, the end and the track of each appearance. The one that holds `best` comes last.
    pub(crate) fn appearances(&self) -> impl Iterator<Item = ([f64; 2], &[Sighting])> {
        let others = self.other_appearances.iter().map(|other| ([other.start, other.end], &other.track[..]));
        others.chain([([self.start, self.end], &self.track[..])])
    }
}

/// The reply to a [`Query`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// The client's own id, or null.
    pub id: serde_json::Value,
    /// The query's text.
    pub query: String,
    /// What was heard, if the query was spoken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
    /// How it ended.
    pub status: AnswerStatus,
    /// The answer, or the cause of the failure, in words.
    pub text: String,
    /// The kind of query that it was read as. Null if it was not read.
    #[serde(default)]
    pub intent: Option<Intent>,
    /// The estimated probability that the answer as a whole is right. Null if the query was not read.
    #[serde(default)]
    pub confidence: Option<f32>,
    /// Targets, then tools, then destinations.
    pub objects: Vec<Object>,
    /// The names of needed things that were not seen.
    #[serde(default)]
    pub missing: Vec<String>,
    /// The answer to a counting question. Each instance is in `objects`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// The `t` of the newest frame that the answer knows of. Null if it knows of none.
    #[serde(default)]
    pub as_of: Option<f64>,
    /// How long ago that was, in seconds.
    #[serde(default)]
    pub age_s: Option<f64>,
    /// What was ignored, could not be confirmed or is stale, in words.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The reasoner's model, if it named what the task needs or answered the question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoner: Option<String>,
    /// The measured movements that an answer about motion rests on.
    #[serde(default)]
    pub events: Vec<Event>,
    /// The start and end of the time that the answer to a question rests on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segment: Option<[f64; 2]>,
    /// The number of the watch that the query began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<u64>,
    /// The number of the alert that the query set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alert: Option<u64>,
    /// The keyframes that the answer rests on, if the query asked for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<Picture>,
    /// In a merged answer: what each runtime said.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub robots: Vec<Robot>,
    /// How the answer was reached. `tree` is a [`Plan`](super::Plan); the rest is for people, and may change.
    pub plan: serde_json::Map<String, serde_json::Value>,
    /// Keyframes that were still waiting for the detector, and so are not in this answer.
    pub pending: usize,
    /// From the query's arrival to this answer.
    pub latency_ms: f32,
}

impl Answer {
    /// An answer to `query` with no objects.
    pub(crate) fn new(query: &Query, status: AnswerStatus, text: impl Into<String>) -> Self {
        let id = query.id.clone();
        let transcript = query.spoken.then(|| query.text().into());
        let warnings = query.warnings.clone();
        Self { id, query: query.text().into(), transcript, status, text: text.into(), warnings, ..Self::default() }
    }

    /// The label that its watch follows. A watch that waits follows the missing thing, whatever else was found.
    pub(crate) fn watched_label(&self) -> &str {
        let waited_for = self.missing.first().filter(|_| self.status == AnswerStatus::NotFound);
        waited_for.or(self.objects.first().map(|best| &best.label)).unwrap_or(&self.query)
    }

    /// Whether it answers "Stop".
    pub(crate) fn is_stop(&self) -> bool {
        self.plan.get("form").is_some_and(|form| form == "stop")
    }

    /// The answer to a recording that holds no words.
    pub(crate) fn no_speech() -> Self {
        let status = AnswerStatus::NoSpeech;
        let text = "I heard no words.".into();
        let transcript = Some(String::new());
        Self { status, text, transcript, ..Self::default() }
    }

    /// The answer to something that could not be read as a query.
    pub(crate) fn refusal(why: impl ToString) -> Self {
        Self { text: why.to_string(), ..Self::default() }
    }
}
