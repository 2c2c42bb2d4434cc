//! Grounded question answering: an answer must be right, and must rest on the right segment of the video.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::dataset::{QueryRow, read_rows_by_video};
use super::temporal::temporal_overlap;
use super::{RunAblations, ScoredRow, Scores, normalise_text};
use crate::message::AnswerStatus;
use crate::{Answer, Observer, Query, Result, Settings, Source};

/// An answer is grounded when at least this fraction of its segment lies in a labelled span.
const MIN_GROUNDED_FRACTION: f64 = 0.5;

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    question: String,
    /// A right answer contains one of these.
    answers: Vec<String>,
    spans: Vec<[f64; 2]>,
}

impl QueryRow for Row {
    fn query(&self) -> &str {
        &self.question
    }

    fn video(&self) -> &Path {
        &self.video
    }
}

impl Row {
    /// Adds an answer to the metrics whose names start with `prefix`, and returns whether it is right.
    fn score(&self, answer: &Answer, scores: &mut Scores, prefix: &str) -> bool {
        let text = normalise_text(&answer.text);
        let abstained = text.starts_with(" i cannot tell") || answer.status == AnswerStatus::NotFound;
        let right = !abstained && self.answers.iter().any(|expected| text.contains(&normalise_text(expected)));
        let segment = answer.segment.or(answer.objects.first().map(|object| [object.start, object.end]));
        let overlap = temporal_overlap(segment.as_slice(), &self.spans);
        scores.add(&format!("{prefix}accuracy"), right);
        scores.add(&format!("{prefix}grounded accuracy"), right && overlap.precision >= MIN_GROUNDED_FRACTION);
        scores.add_to_mean(&format!("{prefix}temporal IoU"), overlap.iou);
        right
    }
}

/// Scores `folder/questions.jsonl`. `each` is called with every result and the number of rows.
///
/// With `every_plan`, every candidate plan of a question is run, and its result lists what each gave.
pub fn score(
    folder: &Path,
    settings: &Settings,
    variants: RunAblations,
    every_plan: bool,
    mut each: impl FnMut(&ScoredRow<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows = read_rows_by_video::<Row>(folder, "questions.jsonl")?;
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    observer.engine.answerer.strategy.exhaustive = every_plan;
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let query = Query::new(&row.question)?;
            let result = super::ask(&mut observer, &query)?;
            let right = row.score(&result, &mut scores, "");
            variants
                .for_each(&mut observer, &query, &result, |prefix, answer| row.score(answer, &mut scores, prefix))?;
            each(&ScoredRow { line: *line, right: Some(right), result }, rows.len())?;
        }
    }
    Ok(scores)
}
