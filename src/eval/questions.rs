//! Yes-or-no questions about pairs of clips, in MotionBlind's file format.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::dataset::read_rows;
use super::{ScoredRow, Scores};
use crate::message::Subject;
use crate::{Error, Observer, Query, Result, Settings, Source};

pub const FILE: &str = "data/motionblind.jsonl";

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    #[serde(alias = "Yes", alias = "YES")]
    Yes,
    #[serde(alias = "No", alias = "NO")]
    No,
    #[serde(skip_deserializing)]
    Unsure,
}

#[derive(Clone, Deserialize, Serialize)]
struct Row {
    instance_id: Value,
    category: String,
    video: PathBuf,
    question_idx: u32,
    question: String,
    /// The label, which MotionBlind's public file leaves out.
    #[serde(skip_serializing_if = "Option::is_none")]
    answer: Option<Reply>,
    /// How many times an object moves in the video, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    movements: Option<usize>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

/// A row, with egosense's answer to it.
#[derive(Serialize)]
pub struct Prediction {
    #[serde(flatten)]
    row: Row,
    prediction: Reply,
    text: String,
    /// How many object movements were measured in its video.
    events: usize,
}

/// Computes MotionBlind's metrics, in which a group of rows is right only if all of them are.
///
/// An instance is two videos and two questions. `Acc` counts rows, `Q_Acc` one question on both videos, `V_Acc` both
/// questions on one video, and `I_Acc` all four rows.
fn tally(predictions: &[Prediction]) -> Scores {
    let mut groups = BTreeMap::<(String, String), bool>::new();
    for (index, Prediction { row, prediction, .. }) in predictions.iter().enumerate() {
        let Some(answer) = row.answer else { continue };
        let instance = format!("{} {}", row.category, row.instance_id);
        for (metric, group) in [
            ("Acc".into(), index.to_string()),
            ("Q_Acc".into(), format!("{instance} {}", row.question_idx)),
            ("V_Acc".into(), format!("{instance} {}", row.video.display())),
            ("I_Acc".into(), instance.clone()),
            (format!("I_Acc, {}", row.category), instance),
        ] {
            *groups.entry((metric, group)).or_insert(true) &= answer == *prediction;
        }
    }
    let mut scores = Scores::default();
    for ((metric, _), right) in groups {
        scores.add(&metric, right);
    }
    for Prediction { row, prediction, .. } in predictions {
        scores.add("answered yes or no", *prediction != Reply::Unsure);
        if let Some(answer) = row.answer {
            scores.add("right, or unsure", [answer, Reply::Unsure].contains(prediction));
        }
    }
    for video in predictions.chunk_by(|a, b| a.row.video == b.row.video) {
        if let Some(movements) = video[0].row.movements {
            scores.add(&format!("an event for each movement, of {movements}"), video[0].events == movements);
        }
    }
    scores
}

/// Asks every question in `folder/data/motionblind.jsonl`. `each` is called with every result and the number of questions.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&ScoredRow<&Prediction>, usize) -> Result<()>,
) -> Result<Scores> {
    let mut rows: Vec<(usize, Row)> = read_rows(&folder.join(FILE))?;
    rows.sort_by(|a, b| a.1.video.cmp(&b.1.video));
    let mut observer = Observer::new(settings)?;
    let mut predictions = Vec::new();
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        let video = &group[0].1.video;
        let in_videos_folder = folder.join("videos").join(video);
        let path = if in_videos_folder.exists() { in_videos_folder } else { folder.join(video) };
        observer.watch(&Source::Path(path), |_| {})?;
        let events = observer.memory.movements.of(Subject::Object).count();
        for (line, row) in group {
            let query = Query::new(&row.question).map_err(|error| Error::Query(format!("line {line}: {error}")))?;
            let text = super::ask(&mut observer, &query)?.text;
            let prediction = match text.split('.').next() {
                Some("Yes") => Reply::Yes,
                Some("No") => Reply::No,
                _ => Reply::Unsure,
            };
            let result = Prediction { row: row.clone(), prediction, text, events };
            let right = row.answer.map(|answer| answer == prediction);
            each(&ScoredRow { line: *line, right, result: &result }, rows.len())?;
            predictions.push(result);
        }
    }
    Ok(tally(&predictions))
}
