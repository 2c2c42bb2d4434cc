//! Fits the weights of the object scores to a labelled set of tasks.

mod grounding;
mod regression;

use std::path::Path;

use grounding::{LabelledBox, LabelledSearch};

use super::ScoredRow;
use super::tasks::{AnsweredTask, Row, answer_tasks};
use crate::query::score::{Grounding, ScoredBox};
use crate::{Answer, Error, Observer, Result, Settings};

/// With fewer searches than this, the weights would barely move from their initial values.
const MIN_SEARCHES: usize = 10;

/// Labels the boxes that an answer's search considered.
///
/// Returns `None` unless the query made a single plain search, since landmarks and attributes have no fitted weights.
fn label_search(row: &Row, answer: &Answer) -> Option<LabelledSearch> {
    if answer.plan.get("steps")?.as_array()?.len() != 1 || row.targets.len() > 1 {
        return None;
    }
    let candidates: Vec<ScoredBox> = serde_json::from_value(answer.plan.get("weighed")?.clone()).ok()?;
    let label = |candidate: ScoredBox| LabelledBox {
        is_right: row.targets.iter().any(|target| target.matches(&candidate.name, candidate.t, candidate.rect)),
        claims: candidate.claims,
    };
    Some(LabelledSearch { boxes: candidates.into_iter().map(label).collect(), has_target: !row.targets.is_empty() })
}

/// Fits the weights, starting from those in `settings`, and returns the text of a file for `--scores`.
pub fn fit(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&ScoredRow<Answer>, usize) -> Result<()>,
) -> Result<String> {
    let mut searches = Vec::new();
    let configure = |observer: &mut Observer| observer.engine.answerer.strategy.records_evidence = true;
    answer_tasks(folder, settings, configure, |_, AnsweredTask { line, row, answer, task_count }| {
        searches.extend(label_search(row, &answer));
        each(&ScoredRow { line, right: None, result: answer }, task_count)
    })?;
    if searches.len() < MIN_SEARCHES {
        return Err(Error::Source(format!(
            "{} has {} tasks that seek one thing with no landmark, and fitting needs {MIN_SEARCHES}",
            folder.display(),
            searches.len()
        )));
    }
    let fitted = grounding::fit(Grounding::load(settings.scores.as_deref())?, &searches);
    let text =
        toml::to_string(&fitted).map_err(|error| Error::Setting(format!("the scores cannot be written: {error}")))?;
    Ok(format!(
        "# Fitted to {} searches by `egosense eval fit`. src/query/score.rs explains each weight.\n{text}",
        searches.len()
    ))
}
