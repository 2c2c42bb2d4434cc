//! Tasks on photos, with boxes; or on videos, with names and times.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Judged, Scores, rows};
use crate::message::{AnswerStatus, Object};
use crate::{Answer, Observer, Query, Rect, Result, Settings, Source};

const LEAST_IOU: f32 = 0.5;
/// Spans are labelled from sampled frames, so their ends are this uncertain.
const SLACK_S: f64 = 0.5;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a target with `boxes`, or with `labels` and `visible`")]
enum Target {
    Boxed { boxes: Vec<Rect> },
    Timed { labels: Vec<String>, visible: Vec<[f64; 2]> },
}

impl Target {
    fn is_met_by(&self, object: &Object) -> bool {
        match self {
            Self::Boxed { boxes } => boxes.iter().any(|rect| rect.iou(object.best.rect) >= LEAST_IOU),
            Self::Timed { labels, visible } => {
                labels.iter().any(|label| crate::query::same_name(&label.to_lowercase(), &object.label))
                    && visible.iter().any(|[start, end]| (start - SLACK_S..=end + SLACK_S).contains(&object.best.t))
            }
        }
    }
}

#[derive(Deserialize)]
struct Row {
    #[serde(alias = "video")]
    image: PathBuf,
    query: String,
    kind: String,
    targets: Vec<Target>,
}

fn is_right(targets: &[Target], answer: &Answer) -> bool {
    match targets {
        [] => answer.status == AnswerStatus::NotFound,
        [only] => answer.objects.first().is_some_and(|top| only.is_met_by(top)),
        _ => targets.iter().all(|target| answer.objects.iter().any(|object| target.is_met_by(object))),
    }
}

/// Scores `folder/queries.jsonl` or `folder/tasks.jsonl`. `each` gets every result, and the number of tasks.
pub fn score(
    folder: &Path,
    settings: &Settings,
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let file =
        Some(folder.join("tasks.jsonl")).filter(|path| path.exists()).unwrap_or_else(|| folder.join("queries.jsonl"));
    let mut rows: Vec<(usize, Row)> = rows(&file)?;
    rows.sort_by(|a, b| a.1.image.cmp(&b.1.image));
    let (mut observer, mut scores) = (Observer::new(settings)?, Scores::default());
    for group in rows.chunk_by(|a, b| a.1.image == b.1.image) {
        observer.watch(&Source::Path(folder.join(&group[0].1.image)), |_| {})?;
        for (line, row) in group {
            let result = observer.ask(&Query::new(&row.query)?)?;
            let right = is_right(&row.targets, &result);
            scores.add(&row.kind, right);
            each(&Judged { line: *line, right: Some(right), result }, rows.len())?;
        }
    }
    Ok(scores)
}
