//! Scores egosense on a labelled folder. docs/evaluation.md gives the formats and the rules.

pub mod baselines;
pub mod conversation;
pub mod draft;
pub mod fit;
pub mod generate;
pub mod grounded;
pub mod motion;
pub mod questions;
pub mod tasks;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::Message;
use crate::{Ablation, Answer, Error, Observer, Query, Result};

/// How many of a kind were right.
#[derive(Default, Serialize)]
pub struct Count {
    pub right: usize,
    pub of: usize,
}

/// The mean of a measure from 0 to 1.
#[derive(Default, Serialize)]
pub struct Mean {
    pub mean: f64,
    pub of: usize,
}

/// A set's result, by kind.
#[derive(Default, Serialize)]
pub struct Scores {
    pub scores: BTreeMap<String, Count>,
    pub means: BTreeMap<String, Mean>,
}

impl Scores {
    fn add(&mut self, kind: &str, right: bool) {
        let count = self.scores.entry(kind.into()).or_default();
        (count.right, count.of) = (count.right + usize::from(right), count.of + 1);
    }

    fn measure(&mut self, kind: &str, value: f64) {
        let so_far = self.means.entry(kind.into()).or_default();
        so_far.of += 1;
        so_far.mean += (value - so_far.mean) / so_far.of as f64;
    }
}

/// Whether each query is asked again with each part of the reasoning switched off.
#[derive(Clone, Copy)]
pub struct Variants(pub bool);

impl Variants {
    /// Gives `judge` each variant's name and answer. `usual` stands in where the part had no hand in it.
    fn each(
        self,
        observer: &mut Observer,
        query: &Query,
        usual: &Answer,
        mut judge: impl FnMut(&str, &Answer) -> bool,
    ) -> Result<()> {
        let tried = usual.plan.get("tried").and_then(|tried| tried.as_array()).map_or(0, Vec::len);
        let is_plain =
            tried == 1 && ["task", "locate"].contains(&usual.plan["tried"][0]["outline"].as_str().unwrap_or_default());
        let checked = usual.plan.contains_key("checks") || tried > 1;
        let parts = [
            ("parser", Ablation::Parser, !is_plain),
            ("check", Ablation::Check, checked),
            ("reflection", Ablation::Reflection, tried > 1),
        ];
        for (name, part, mattered) in parts.into_iter().filter(|_| self.0) {
            let strategy = observer.engine.answerer.strategy;
            observer.engine.answerer.strategy = part.apply(strategy);
            let answer = mattered.then(|| ask(observer, query)).transpose()?;
            observer.engine.answerer.strategy = strategy;
            judge(&format!("without the {name}: "), answer.as_ref().unwrap_or(usual));
        }
        Ok(())
    }
}

/// A query that is refused counts as wrong, and does not end the run.
fn ask(observer: &mut Observer, query: &Query) -> Result<Answer> {
    match observer.ask(query) {
        Err(Error::Query(why)) => Ok(Answer::new(query, crate::message::AnswerStatus::Error, why)),
        answered => answered,
    }
}

/// How the time in some spans agrees with the time in labelled ones.
struct SharedTime {
    iou: f64,
    /// The share of ours that lies in theirs.
    within: f64,
}

/// An instant counts as this long, so that a photo or a single keyframe can agree with something.
const INSTANT_S: f64 = 0.01;

fn shared_time(ours: &[[f64; 2]], theirs: &[[f64; 2]]) -> SharedTime {
    let length = |spans: &[[f64; 2]]| {
        let mut spans = spans.to_vec();
        spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let add = |(sum, reached): (f64, f64), &[start, end]: &[f64; 2]| {
            let end = end.max(start + INSTANT_S).max(reached);
            (sum + end - start.max(reached), end)
        };
        spans.iter().fold((0.0, f64::MIN), add).0
    };
    let either = length(&[ours, theirs].concat());
    let both = length(ours) + length(theirs) - either;
    SharedTime { iou: both / either.max(INSTANT_S), within: both / length(ours).max(INSTANT_S) }
}

/// The rows of `folder/name`, those of one video together and in their order. `parts` gives a row's query and its video,
/// so that a bad one is found before any model is loaded.
fn rows_by_video<T: DeserializeOwned>(
    folder: &Path,
    name: &str,
    parts: fn(&T) -> (&str, &Path),
) -> Result<Vec<(usize, T)>> {
    let file = folder.join(name);
    let mut rows: Vec<(usize, T)> = rows(&file)?;
    for (line, row) in &rows {
        let query = parts(row).0;
        let video = folder.join(parts(row).1);
        let why = Query::new(query).err().map(|error| error.to_string());
        if let Some(why) = why.or_else(|| (!video.exists()).then(|| format!("{} does not exist", video.display()))) {
            return Err(Error::Source(format!("{} cannot be used at line {line}: {why}", file.display())));
        }
    }
    rows.sort_by(|a, b| parts(&a.1).1.cmp(parts(&b.1).1));
    Ok(rows)
}

/// One row of a set, as it was judged.
#[derive(Serialize)]
pub struct Judged<T> {
    /// The row's line in its file.
    pub line: usize,
    /// Null for a row with no label.
    pub right: Option<bool>,
    pub result: T,
}

impl Message for Scores {
    const TYPE: &str = "scores";
}
impl<T: Serialize> Message for Judged<T> {
    const TYPE: &str = "judged";
}

/// The rows of a JSON Lines file, each with its line's number.
fn rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<(usize, T)>> {
    let refuse = |why: String| Error::Source(format!("{} {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| {
        let row =
            serde_json::from_str(line).map_err(|error| error.to_string().replace("at line 1 column", "at column"));
        row.map(|row| (number, row)).map_err(|error| refuse(format!("cannot be read at line {number}: {error}")))
    };
    let rows: Vec<_> = lines.map(parse).collect::<Result<_>>()?;
    if rows.is_empty() { Err(refuse("has no rows".into())) } else { Ok(rows) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlapping_spans_are_counted_once() {
        let shared = super::shared_time(&[[2.0, 6.0]], &[[0.0, 3.0], [1.0, 4.0], [10.0, 12.0]]);
        assert_eq!((shared.iou, shared.within), (2.0 / 8.0, 2.0 / 4.0));
    }
}
