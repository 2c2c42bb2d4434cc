//! Direction classification, on clips that have one motion label each.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::dataset::read_rows;
use super::{ScoredRow, Scores};
use crate::{Answer, Direction, Observer, Query, Result, Settings, Source, Summary, Tracker};

pub const FILE: &str = "labels.jsonl";
/// The directions that [`ask`] offers.
const CHOICES: [Direction; 4] = [Direction::Left, Direction::Right, Direction::Up, Direction::Down];

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Subject {
    Camera,
    Object,
}

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    subject: Subject,
    label: Direction,
    /// The rows of a group are also scored together, under its name.
    group: Option<String>,
}

/// Rows are also scored in bins of their predicted confidence, which shows whether it is calibrated.
fn confidence_bin(confidence: f32) -> &'static str {
    match confidence {
        0.9.. => "confidence 0.9 to 1",
        0.7.. => "confidence 0.7 to 0.9",
        0.5.. => "confidence 0.5 to 0.7",
        _ => "confidence below 0.5",
    }
}

/// Scores `folder/labels.jsonl`. `each` is called with every clip's result and the number of clips.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&ScoredRow<Summary>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows: Vec<(usize, Row)> = read_rows(&folder.join(FILE))?;
    let mut tracker = Tracker::new(settings)?;
    let mut scores = Scores::default();
    for (line, row) in &rows {
        let result = tracker.summarise(&Source::Path(folder.join(&row.video)), |_| {})?;
        let camera = result.camera.direction;
        let object = result.object.direction;
        let (kind, right) = match (&row.subject, row.label) {
            (Subject::Object, label) => ("object direction", object == label),
            (_, Direction::Still) => ("still", camera == Direction::Still && object == Direction::Still),
            (_, label @ (Direction::Clockwise | Direction::Anticlockwise)) => ("camera roll", camera == label),
            (_, label) => ("camera direction", camera == label),
        };
        scores.add(kind, right);
        if let Some(group) = &row.group {
            scores.add(group, right);
        }
        let confidence = if row.subject == Subject::Object { result.object } else { result.camera }.confidence;
        scores.add(confidence_bin(confidence), right);
        if row.subject == Subject::Camera && row.label != Direction::Still {
            scores.add("no mover with the camera", object == Direction::Still);
        }
        each(&ScoredRow { line: *line, right: Some(right), result }, rows.len())?;
    }
    Ok(scores)
}

/// Scores the rows that go left, right, up or down, by asking for the direction in words.
///
/// The prediction is whichever of those four words comes first in the answer.
pub fn ask(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&ScoredRow<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let mut rows: Vec<(usize, Row)> = read_rows(&folder.join(FILE))?;
    rows.retain(|(_, row)| CHOICES.contains(&row.label));
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    for (line, row) in &rows {
        let subject = if row.subject == Subject::Camera { "camera" } else { "object" };
        observer.watch(&Source::Path(folder.join(&row.video)), |_| {})?;
        let result =
            observer.ask(&Query::new(&format!("Which way does the {subject} move? Say left, right, up or down."))?)?;
        let text = result.text.to_lowercase();
        let first_named = CHOICES
            .into_iter()
            .filter_map(|choice| Some((text.find(&choice.to_string())?, choice)))
            .min_by_key(|(position, _)| *position);
        let right = first_named.is_some_and(|(_, direction)| direction == row.label);
        scores.add(&format!("{subject} direction"), right);
        if let Some(group) = &row.group {
            scores.add(group, right);
        }
        each(&ScoredRow { line: *line, right: Some(right), result }, rows.len())?;
    }
    Ok(scores)
}
