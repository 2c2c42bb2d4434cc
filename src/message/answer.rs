//! Queries and their answers.

use serde::{Deserialize, Serialize};

use super::Event;
use crate::{Error, Rect, Result};

/// The longest query, in characters.
pub const MAX_QUERY_CHARS: usize = 500;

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
    /// The recording held no words.
    NoSpeech,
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
    /// What was heard, if the query was spoken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
    /// How it ended.
    pub status: AnswerStatus,
    /// The answer, or the cause of the failure, in words.
    pub text: String,
    /// Best first.
    pub objects: Vec<Object>,
    /// The measured movements that an answer about motion rests on.
    #[serde(default)]
    pub events: Vec<Event>,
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
