//! Evaluates egosense on labelled data sets. docs/evaluation.md gives the file formats and the metrics.

pub mod baselines;
pub mod conversation;
mod dataset;
pub mod draft;
pub mod fit;
pub mod generate;
pub mod grounded;
pub mod motion;
pub mod questions;
pub mod tasks;
mod temporal;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::message::{AnswerStatus, Message};
use crate::{Ablation, Answer, Error, Observer, Query, Result};

/// How many rows were right, out of how many.
#[derive(Default, Serialize)]
pub struct Count {
    pub right: usize,
    pub of: usize,
}

/// The mean of a metric from 0 to 1, and the number of values in it.
#[derive(Default, Serialize)]
pub struct Mean {
    pub mean: f64,
    pub of: usize,
}

/// The results on one data set, by the name of each metric.
#[derive(Default, Serialize)]
pub struct Scores {
    pub scores: BTreeMap<String, Count>,
    pub means: BTreeMap<String, Mean>,
}

impl Scores {
    /// Counts one right or wrong result towards an accuracy.
    fn add(&mut self, metric: &str, right: bool) {
        let count = self.scores.entry(metric.into()).or_default();
        count.right += usize::from(right);
        count.of += 1;
    }

    /// Adds one value to a running mean.
    fn add_to_mean(&mut self, metric: &str, value: f64) {
        let running = self.means.entry(metric.into()).or_default();
        running.of += 1;
        running.mean += (value - running.mean) / running.of as f64;
    }
}

impl Message for Scores {
    const TYPE: &str = "scores";
}

/// The result for one row of a data set.
#[derive(Serialize)]
pub struct ScoredRow<T> {
    /// The row's line number in its file.
    pub line: usize,
    /// Whether the result matches the label. It is null for a row with no label.
    pub right: Option<bool>,
    pub result: T,
}

impl<T: Serialize> Message for ScoredRow<T> {
    const TYPE: &str = "judged";
}

/// Whether to run ablations, in which each query is asked again with one part of the reasoning switched off.
#[derive(Clone, Copy)]
pub struct RunAblations(pub bool);

impl RunAblations {
    /// Calls `score` with each ablation's answer, and the prefix for its metrics' names.
    ///
    /// If a part played no role in `full_answer`, that answer is reused instead of asking again.
    fn for_each(
        self,
        observer: &mut Observer,
        query: &Query,
        full_answer: &Answer,
        mut score: impl FnMut(&str, &Answer) -> bool,
    ) -> Result<()> {
        if !self.0 {
            return Ok(());
        }
        let plan = &full_answer.plan;
        let plans_tried = plan.get("tried").and_then(|tried| tried.as_array()).map_or(0, Vec::len);
        let is_plain_search =
            plans_tried == 1 && matches!(plan["tried"][0]["outline"].as_str(), Some("task" | "locate"));
        let ablations = [
            ("parser", Ablation::Parser, !is_plain_search),
            ("check", Ablation::Check, plan.contains_key("checks") || plans_tried > 1),
            ("reflection", Ablation::Reflection, plans_tried > 1),
        ];
        for (name, ablation, played_a_role) in ablations {
            let strategy = observer.engine.answerer.strategy;
            observer.engine.answerer.strategy = ablation.apply(strategy);
            let answer = if played_a_role { Some(ask(observer, query)?) } else { None };
            observer.engine.answerer.strategy = strategy;
            score(&format!("without the {name}: "), answer.as_ref().unwrap_or(full_answer));
        }
        Ok(())
    }
}

/// Asks a query. A refusal becomes an answer with the status `error`, so that it counts as wrong and the run goes on.
fn ask(observer: &mut Observer, query: &Query) -> Result<Answer> {
    match observer.ask(query) {
        Err(Error::Query(reason)) => Ok(Answer::new(query, AnswerStatus::Error, reason)),
        result => result,
    }
}

/// Lower-cases `text` and keeps only its words, with a space on both sides of each so that substrings match whole words.
fn normalise_text(text: &str) -> String {
    let lower = text.to_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    format!(" {} ", words.join(" "))
}
