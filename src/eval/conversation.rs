//! Conversations about a video, with questions about absence, current state, counts, lists, locations and actions.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::dataset::{QueryRow, read_rows_by_video};
use super::{ScoredRow, Scores, normalise_text};
use crate::message::AnswerStatus;
use crate::query::same_name;
use crate::{Answer, Observer, Query, Result, Settings, Source};

/// The conditions on a right answer. It must meet every one that is given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    /// Whether the answer must say that the object was not seen. This is ignored if `yes` is given.
    absent: bool,
    /// Whether the answer must be "Yes" or "No".
    yes: Option<bool>,
    /// The minimum and the maximum number of objects.
    count: Option<[usize; 2]>,
    /// The answer's text must contain a phrase from each list.
    says: Vec<Vec<String>>,
    /// The time of the first object's `best` view must lie in this span.
    at: Option<[f64; 2]>,
    /// The first object's `where` must contain one of these phrases.
    #[serde(rename = "where")]
    location: Vec<String>,
    /// No object's label may contain one of these names.
    never: Vec<String>,
}

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    query: String,
    kind: String,
    expect: Expected,
}

impl QueryRow for Row {
    fn query(&self) -> &str {
        &self.query
    }

    fn video(&self) -> &Path {
        &self.video
    }
}

/// Whether `text` contains one of the phrases, or its plural.
fn contains_any(text: &str, phrases: &[String]) -> bool {
    let text = normalise_text(text);
    let words: Vec<&str> = text.split_whitespace().collect();
    phrases.iter().map(|phrase| normalise_text(phrase)).any(|phrase| {
        let length = phrase.split_whitespace().count().max(1);
        words.windows(length).any(|window| same_name(&window.join(" "), phrase.trim()))
    })
}

impl Expected {
    fn is_met(&self, answer: &Answer) -> bool {
        let first = answer.objects.first();
        let location = first.and_then(|object| object.location.as_ref());
        let said_yes = match answer.text.split('.').next() {
            Some("Yes") => Some(true),
            Some("No") => Some(false),
            _ => None,
        };
        let is_absent = answer.status == AnswerStatus::NotFound || said_yes == Some(false) || answer.count == Some(0);
        let is_refusal = answer.status == AnswerStatus::Error || answer.text.starts_with("I cannot tell");
        !is_refusal
            && (self.absent == is_absent || self.yes.is_some())
            && self.yes.is_none_or(|yes| said_yes == Some(yes))
            && self.count.is_none_or(|[min, max]| (min..=max).contains(&answer.objects.len()))
            && self.says.iter().all(|phrases| contains_any(&answer.text, phrases))
            && self.at.is_none_or(|[start, end]| first.is_some_and(|object| (start..=end).contains(&object.best.t)))
            && (self.location.is_empty() || location.is_some_and(|location| contains_any(location, &self.location)))
            && answer.objects.iter().all(|object| !contains_any(&object.label, &self.never))
    }
}

/// Scores `folder/conversation.jsonl`. The rows of one video are asked in their order, as one conversation.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&ScoredRow<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows = read_rows_by_video::<Row>(folder, "conversation.jsonl")?;
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let result = super::ask(&mut observer, &Query::new(&row.query)?.in_conversation("eval"))?;
            let right = row.expect.is_met(&result);
            scores.add(&row.kind, right);
            scores.add("all", right);
            each(&ScoredRow { line: *line, right: Some(right), result }, rows.len())?;
        }
    }
    Ok(scores)
}
