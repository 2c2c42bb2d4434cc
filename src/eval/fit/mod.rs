//! Fits the weights of the scores to a labelled set of tasks.

mod regression;

use std::path::Path;

use regression::Trial;

use super::Judged;
use super::tasks::{Row, each_answer};
use crate::query::score::{Grounding, Weighed};
use crate::{Answer, Error, Observer, Result, Settings};

/// With fewer searches the weights would be little but those that it started from.
const LEAST_TRIALS: usize = 10;

/// There is none unless the query made one plain search, since landmarks and attributes have no fitted weights.
fn trial(row: &Row, answer: &Answer) -> Option<Trial> {
    let is_plain = answer.plan.get("steps")?.as_array()?.len() == 1 && row.targets.len() <= 1;
    let weighed: Vec<Weighed> =
        serde_json::from_value(answer.plan.get("weighed").filter(|_| is_plain)?.clone()).ok()?;
    let label = |one: Weighed| {
        let is_right = row.targets.iter().any(|target| target.is_met(&one.name, one.t, one.rect));
        (one, is_right)
    };
    Some(Trial { boxes: weighed.into_iter().map(label).collect(), is_served: !row.targets.is_empty() })
}

/// The text of a file for `--scores`. It starts from the weights that `settings` give.
pub fn fit(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<String> {
    let mut trials = Vec::new();
    let prepare = |observer: &mut Observer| observer.engine.answerer.strategy.records_evidence = true;
    each_answer(folder, settings, prepare, |_, line, row, result, count| {
        trials.extend(trial(row, &result));
        each(&Judged { line, right: None, result }, count)
    })?;
    if trials.len() < LEAST_TRIALS {
        return Err(Error::Source(format!(
            "{} has {} tasks that seek one thing with no landmark, and fitting needs {LEAST_TRIALS}",
            folder.display(),
            trials.len()
        )));
    }
    let fitted = regression::fitted(Grounding::load(settings.scores.as_deref())?, &trials);
    let text =
        toml::to_string(&fitted).map_err(|error| Error::Setting(format!("the scores cannot be written: {error}")))?;
    Ok(format!(
        "# Fitted to {} searches by `egosense eval fit`. src/query/score.rs explains each weight.\n{text}",
        trials.len()
    ))
}
