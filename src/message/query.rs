//! What a client asks for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, Event, Plan, Sighting};
use crate::{Error, Result};

/// The longest query, in characters.
pub const MAX_QUERY_CHARS: usize = 500;

/// A task or a question.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Query {
    text: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub(crate) id: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) plan: Option<Plan>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) fresh: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) watch: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) wait: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) pictures: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) spoken: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) min_score: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) conversation: Option<String>,
    #[serde(skip)]
    pub(crate) audience: Audience,
    /// The object that the user picked, which overrides the text.
    #[serde(skip)]
    pub(crate) chosen: Option<Box<Chosen>>,
    /// What was ignored on the way in. The answer repeats it.
    #[serde(skip)]
    pub(crate) warnings: Vec<String>,
}

/// An object that was picked from a list or an answer, by the fields that it had there.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(crate) struct Chosen {
    pub label: String,
    pub score: f32,
    pub best: Sighting,
}

/// How sure it is that some words were meant for the runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Audience {
    #[default]
    Addressed,
    /// An open microphone with no wake phrase heard them, so talk that asks for nothing gets no reply.
    Overheard,
    /// They were heard while the runtime spoke, and may be its own voice. Only "Stop" counts.
    OverSpeech,
}

/// A query in JSON, for options that plain text cannot give.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Query")]
pub(super) struct Fields {
    /// A task or a question. It may be left out if there is a plan.
    #[schemars(length(max = MAX_QUERY_CHARS))]
    text: String,
    /// Anything; the answer echoes it.
    id: Value,
    /// A plan to run in place of the parser's.
    #[schemars(with = "Option<Plan>")]
    plan: Value,
    /// Answer from a frame captured after the request.
    fresh: bool,
    /// Keep publishing the best object's box.
    watch: bool,
    /// As `watch`; and if the thing has not been seen, the watch waits for it.
    wait: bool,
    /// Send the keyframes that the answer rests on.
    pictures: bool,
    /// The text is a transcript.
    spoken: bool,
    /// Objects that score less are left out. It takes the place of the built-in threshold.
    #[schemars(range(min = 0, max = 1))]
    min_score: Option<f32>,
    /// Queries with the same string or number may refer to each other's answers.
    conversation: Value,
    #[serde(flatten)]
    #[schemars(skip)]
    unknown: BTreeMap<String, Value>,
}

/// The most bytes in a query: more than any within the length limit, with its id and a plan.
pub(crate) const MAX_QUERY_BYTES: usize = 16 << 10;
/// The most bytes in a spoken query's file: 30 s of uncompressed stereo at 48 kHz, in 32 bits.
pub(crate) const MAX_RECORDING_BYTES: usize = 16 << 20;

pub(super) fn check_text(text: &str, what: &str) -> Result<()> {
    let length = text.chars().count();
    if length > MAX_QUERY_CHARS {
        return Err(Error::Query(format!("{what} has {length} characters; the limit is {MAX_QUERY_CHARS}")));
    }
    if !text.chars().any(char::is_alphanumeric) {
        return Err(Error::Query(format!("{what} is empty; give a task or a question in words")));
    }
    Ok(())
}

impl Query {
    /// Refuses text that has no words, or is longer than [`MAX_QUERY_CHARS`].
    pub fn new(text: &str) -> Result<Self> {
        check_text(text, "the query")?;
        Ok(Self {
            text: text.trim().into(),
            id: Value::Null,
            plan: None,
            fresh: false,
            watch: false,
            wait: false,
            pictures: false,
            spoken: false,
            min_score: None,
            conversation: None,
            audience: Audience::Addressed,
            chosen: None,
            warnings: Vec::new(),
        })
    }

    /// A query from a transcript, so that the answer has a `transcript`.
    pub(crate) fn heard(words: &str) -> Result<Self> {
        Ok(Self { spoken: true, ..Self::new(words)? })
    }

    /// A watch on that very object, and on no other of its name.
    pub(crate) fn watching(chosen: Chosen) -> Result<Self> {
        check_text(&chosen.label, "the object's label")?;
        let query = Self::new(&format!("Watch this {}", chosen.label))?.watch();
        Ok(Self { chosen: Some(chosen.into()), ..query })
    }

    /// A query that runs `plan`, in place of the parser's. Refuses a plan that is not valid.
    pub fn planned(plan: Plan) -> Result<Self> {
        plan.check()?;
        Ok(Self { plan: Some(plan.clone()), ..Self::new(&plan.outline())? })
    }

    /// Sets the value that the answer's `id` echoes.
    pub fn with_id(mut self, id: impl Into<Value>) -> Self {
        self.id = id.into();
        self
    }

    /// Has a runtime answer from a frame that it captures after the request, and from nothing older.
    pub fn fresh(self) -> Self {
        Self { fresh: true, ..self }
    }

    /// Has a runtime publish where the best object is in every frame, until the watch is cancelled.
    pub fn watch(self) -> Self {
        Self { watch: true, ..self }
    }

    /// Sets a watch as [`Self::watch`] does. If the thing has not been seen, the watch waits for it.
    pub fn watch_or_wait(self) -> Self {
        Self { wait: true, ..self.watch() }
    }

    /// Asks for the keyframes that the answer rests on.
    pub fn with_pictures(self) -> Self {
        Self { pictures: true, ..self }
    }

    /// Leaves out objects that score less, in place of the built-in threshold. Refuses a score outside 0 to 1.
    pub fn with_min_score(self, score: f32) -> Result<Self> {
        match (0.0..=1.0).contains(&score) {
            true => Ok(Self { min_score: Some(score), ..self }),
            false => Err(Error::Query(format!("min_score must be from 0 to 1, not {score}"))),
        }
    }

    /// Lets "it", "there" and "the other one" refer to the last answer with the same id.
    pub fn in_conversation(self, id: impl Into<String>) -> Self {
        Self { conversation: Some(id.into()), ..self }
    }

    /// The words, as they were given.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Reads plain text or [`Fields`] in JSON. What it cannot read becomes an `error` answer.
    pub(crate) fn from_payload(payload: &[u8]) -> Result<Self, Box<Answer>> {
        if payload.len() > MAX_QUERY_BYTES {
            let why = format!("the query has {} bytes; the limit is {MAX_QUERY_BYTES}", payload.len());
            return Err(Answer::refusal(why).into());
        }
        let text = std::str::from_utf8(payload)
            .map_err(|_| Answer::refusal("the query is not UTF-8 text"))?
            .trim_start_matches('\u{feff}');
        let fields = if text.trim_start().starts_with('{') {
            serde_json::from_str(text)
                .map_err(|error| Answer::refusal(format!("the query's JSON cannot be read: {error}")))?
        } else {
            Fields { text: text.into(), ..Fields::default() }
        };
        let id = fields.id.clone();
        fields.into_query().map_err(|error| Answer { id, ..Answer::refusal(error) }.into())
    }
}

impl Fields {
    fn into_query(self) -> Result<Query> {
        let Self { text, id, plan, fresh, watch, wait, pictures, spoken, min_score, conversation, unknown } = self;
        let mut query = match (!plan.is_null()).then(|| Plan::from_json(plan)).transpose()? {
            Some(plan) if text.is_empty() => Query::planned(plan)?,
            plan => Query { plan, ..Query::new(&text)? },
        };
        if let Some(score) = min_score {
            query = query.with_min_score(score)?;
        }
        let conversation = match conversation {
            Value::Null => None,
            Value::String(name) => Some(name),
            other => Some(other.to_string()),
        };
        // A client may wrap a query as the runtime wraps its own messages.
        let ignored = unknown.keys().filter(|key| !["v", "type"].contains(&key.as_str()));
        let warnings = ignored.map(|key| format!("The key {key:?} is unknown, and was ignored.")).collect();
        Ok(Query { id, fresh, watch: watch || wait, wait, pictures, spoken, conversation, warnings, ..query })
    }
}

/// What to forget: all that lies within every bound that is given. Bounds are inclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Forget {
    /// Must be set if no bound is.
    pub all: bool,
    /// The earliest `t`.
    pub from: Option<f64>,
    /// The latest `t`.
    pub to: Option<f64>,
    /// The earliest `stamp_ns`.
    pub from_ns: Option<u64>,
    /// The latest `stamp_ns`.
    pub to_ns: Option<u64>,
}

impl Forget {
    pub(crate) fn check(&self) -> Result<()> {
        let bounded = self.from.or(self.to).is_some() || self.from_ns.or(self.to_ns).is_some();
        let backwards = self.from.zip(self.to).is_some_and(|(from, to)| from > to)
            || self.from_ns.zip(self.to_ns).is_some_and(|(from, to)| from > to);
        if self.all == bounded {
            return Err(Error::Query("forget takes either a time span or all".into()));
        }
        if backwards {
            return Err(Error::Query("the span to forget ends before it starts".into()));
        }
        Ok(())
    }

    /// Whether the span overlaps any of the `seconds` that end at `t`.
    pub(crate) fn reaches(&self, t: f64, stamp_ns: u64, seconds: f64) -> bool {
        self.from.is_none_or(|from| from <= t)
            && self.to.is_none_or(|to| t - seconds <= to)
            && self.from_ns.is_none_or(|from| from <= stamp_ns)
            && self.to_ns.is_none_or(|to| stamp_ns.saturating_sub((seconds * 1e9) as u64) <= to)
    }

    pub(crate) fn covers(&self, t: f64, stamp_ns: u64) -> bool {
        self.reaches(t, stamp_ns, 0.0)
    }

    pub(crate) fn touches(&self, event: &Event) -> bool {
        self.reaches(event.end, event.stamp_ns, event.end - event.start)
    }
}

/// The reply to a [`Forget`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Forgotten {
    /// Keyframes that were erased.
    pub keyframes: usize,
    /// Keyframes that are left.
    pub kept: usize,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_payload_is_refused_or_is_a_query_that_travels_unchanged(
            payload in r#"(?s).{0,20}|\{("(text|id|plan|fresh|watch|min_score|conversation)":(true|null|7|".{0,9}"|\{"module":"anything"\}),){0,3}"text":".{0,9}"\}"#,
        ) {
            match Query::from_payload(payload.as_bytes()) {
                Ok(query) => prop_assert_eq!(Query::from_payload(&serde_json::to_vec(&query)?), Ok(query)),
                Err(refusal) => prop_assert!(!refusal.text.is_empty()),
            }
        }
    }
}
