//! Questions whose answers must be right, and must rest on the right stretch of the video.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Judged, Scores, Variants, rows_by_video, shared_time};
use crate::{Answer, Observer, Query, Result, Settings, Source};

/// An answer is grounded when this share of its segment lies in a labelled span.
const GROUNDED: f64 = 0.5;

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    question: String,
    answers: Vec<String>,
    spans: Vec<[f64; 2]>,
}

pub(super) fn words(text: &str) -> String {
    let lower = text.to_lowercase();
    format!(
        " {} ",
        lower
            .split(|letter: char| !letter.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    )
}

impl Row {
    fn judge(&self, answer: &Answer, scores: &mut Scores, variant: &str) -> bool {
        let said = words(&answer.text);
        let gave_up = said.starts_with(" i cannot tell") || answer.status == crate::message::AnswerStatus::NotFound;
        let right = !gave_up && self.answers.iter().any(|wanted| said.contains(&words(wanted)));
        let segment = answer.segment.or(answer.objects.first().map(|object| [object.start, object.end]));
        let shared = shared_time(segment.as_slice(), &self.spans);
        scores.add(&format!("{variant}accuracy"), right);
        scores.add(&format!("{variant}grounded accuracy"), right && shared.within >= GROUNDED);
        scores.measure(&format!("{variant}temporal IoU"), shared.iou);
        right
    }
}

/// Scores `folder/questions.jsonl`. With `every_plan`, each result lists what all of its readings gave.
pub fn score(
    folder: &Path,
    settings: &Settings,
    (variants, every_plan): (Variants, bool),
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows = rows_by_video(folder, "questions.jsonl", |row: &Row| (&row.question, &row.video))?;
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    observer.engine.answerer.strategy.exhaustive = every_plan;
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let query = Query::new(&row.question)?;
            let result = super::ask(&mut observer, &query)?;
            let right = row.judge(&result, &mut scores, "");
            variants.each(&mut observer, &query, &result, |variant, answer| row.judge(answer, &mut scores, variant))?;
            each(&Judged { line: *line, right: Some(right), result }, rows.len())?;
        }
    }
    Ok(scores)
}
