//! Conversations about a video: what is absent, what is so now, how many, what is there, where, and what was done.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::grounded::words;
use super::{Judged, Scores, rows_by_video};
use crate::message::AnswerStatus;
use crate::query::same_name;
use crate::{Answer, Observer, Query, Result, Settings, Source};

/// What a right answer holds. Every part that is given must hold.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expected {
    /// It says that the thing was not seen.
    absent: bool,
    yes: Option<bool>,
    /// The least and the most objects.
    count: Option<[usize; 2]>,
    /// Its words hold one of each list.
    says: Vec<Vec<String>>,
    /// A span that holds the first object's `best`.
    at: Option<[f64; 2]>,
    /// Words of which the first object's `where` holds one.
    #[serde(rename = "where")]
    location: Vec<String>,
    /// Names that no object has.
    never: Vec<String>,
}

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    query: String,
    kind: String,
    expect: Expected,
}

/// Whether `text` holds one of the phrases, or its plural.
fn holds(text: &str, phrases: &[String]) -> bool {
    let text = words(text);
    let all: Vec<&str> = text.split_whitespace().collect();
    phrases.iter().map(|phrase| words(phrase)).any(|phrase| {
        let length = phrase.split_whitespace().count().max(1);
        all.windows(length).any(|window| same_name(&window.join(" "), phrase.trim()))
    })
}

impl Expected {
    fn is_met(&self, answer: &Answer) -> bool {
        let first = answer.objects.first();
        let said = answer.text.split('.').next().and_then(|word| ["No", "Yes"].iter().position(|one| *one == word));
        let is_absent = answer.status == AnswerStatus::NotFound || said == Some(0) || answer.count == Some(0);
        let is_refusal = answer.status == AnswerStatus::Error || answer.text.starts_with("I cannot tell");
        !is_refusal
            && (self.absent == is_absent || self.yes.is_some())
            && self.yes.is_none_or(|yes| said == Some(usize::from(yes)))
            && self.count.is_none_or(|[least, most]| (least..=most).contains(&answer.objects.len()))
            && self.says.iter().all(|phrases| holds(&answer.text, phrases))
            && self.at.is_none_or(|[start, end]| first.is_some_and(|object| (start..=end).contains(&object.best.t)))
            && (self.location.is_empty()
                || first.and_then(|one| one.location.as_ref()).is_some_and(|at| holds(at, &self.location)))
            && answer.objects.iter().all(|object| !holds(&object.label, &self.never))
    }
}

/// Scores `folder/conversation.jsonl`. The rows of one video are asked in their order, as one conversation.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows = rows_by_video(folder, "conversation.jsonl", |row: &Row| (&row.query, &row.video))?;
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let result = super::ask(&mut observer, &Query::new(&row.query)?.in_conversation("eval"))?;
            let right = row.expect.is_met(&result);
            scores.add(&row.kind, right);
            scores.add("all", right);
            each(&Judged { line: *line, right: Some(right), result }, rows.len())?;
        }
    }
    Ok(scores)
}
