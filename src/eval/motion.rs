//! Clips with one motion label each.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Judged, Scores, rows};
use crate::{Direction, Result, Settings, Source, Summary, Tracker};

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
}

/// Scores `folder/labels.jsonl`. `each` gets every clip's result, and the number of clips.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Summary>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows: Vec<(usize, Row)> = rows(&folder.join("labels.jsonl"))?;
    let (mut tracker, mut scores) = (Tracker::new(settings)?, Scores::default());
    for (line, row) in &rows {
        let result = tracker.summarise(&Source::Path(folder.join(&row.video)), |_| {})?;
        let (camera, object) = (result.camera.direction, result.object.direction);
        let (kind, right) = match (&row.subject, row.label) {
            (Subject::Object, label) => ("object direction", object == label),
            (_, Direction::Still) => ("still", camera == Direction::Still && object == Direction::Still),
            (_, label @ (Direction::Clockwise | Direction::Anticlockwise)) => ("camera roll", camera == label),
            (_, label) => ("camera direction", camera == label),
        };
        scores.add(kind, right);
        if row.subject == Subject::Camera && row.label != Direction::Still {
            scores.add("no mover with the camera", object == Direction::Still);
        }
        each(&Judged { line: *line, right, result }, rows.len())?;
    }
    Ok(scores)
}
