//! Clips with one motion label each.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Judged, Scores, rows};
use crate::{Answer, Direction, Observer, Query, Result, Settings, Source, Summary, Tracker};

pub const FILE: &str = "labels.jsonl";
/// Rows are also scored by the confidence that they were given, which shows whether it is calibrated.
const BANDS: [(f32, &str); 3] =
    [(0.9, "confidence 0.9 to 1"), (0.7, "confidence 0.7 to 0.9"), (0.5, "confidence 0.5 to 0.7")];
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
    /// Rows that share one are also scored together.
    group: Option<String>,
}

/// Scores `folder/labels.jsonl`. `each` gets every clip's result, and the number of clips.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Summary>, usize) -> Result<()>,
) -> Result<Scores> {
    let rows: Vec<(usize, Row)> = rows(&folder.join(FILE))?;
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
        row.group.iter().for_each(|group| scores.add(group, right));
        let confidence = if row.subject == Subject::Object { result.object } else { result.camera }.confidence;
        let band = BANDS.iter().find(|(least, _)| confidence >= *least).map_or("confidence below 0.5", |band| band.1);
        scores.add(band, right);
        if row.subject == Subject::Camera && row.label != Direction::Still {
            scores.add("no mover with the camera", object == Direction::Still);
        }
        each(&Judged { line: *line, right: Some(right), result }, rows.len())?;
    }
    Ok(scores)
}

/// Scores the rows that go left, right, up or down, by asking which. The first of those words in the answer counts.
pub fn ask(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let mut rows: Vec<(usize, Row)> = rows(&folder.join(FILE))?;
    rows.retain(|(_, row)| CHOICES.contains(&row.label));
    let mut observer = Observer::new(settings)?;
    let mut scores = Scores::default();
    for (line, row) in &rows {
        let subject = if row.subject == Subject::Camera { "camera" } else { "object" };
        observer.watch(&Source::Path(folder.join(&row.video)), |_| {})?;
        let result =
            observer.ask(&Query::new(&format!("Which way does the {subject} move? Say left, right, up or down."))?)?;
        let text = result.text.to_lowercase();
        let said = CHOICES
            .into_iter()
            .filter_map(|choice| Some((text.find(&choice.to_string())?, choice)))
            .min_by_key(|said| said.0);
        let right = said.is_some_and(|(_, said)| said == row.label);
        scores.add(&format!("{subject} direction"), right);
        row.group.iter().for_each(|group| scores.add(group, right));
        each(&Judged { line: *line, right: Some(right), result }, rows.len())?;
    }
    Ok(scores)
}
