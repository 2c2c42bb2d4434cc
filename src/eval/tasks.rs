//! Task grounding: finding the objects that a task needs. Photos are labelled with boxes, and videos with names, time
//! spans and tubes (an object's box over time).

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::baselines::detector_only;
use super::dataset::{QueryRow, read_rows_by_video};
use super::temporal::temporal_overlap;
use super::{RunAblations, ScoredRow, Scores};
use crate::draw::box_at;
use crate::message::{AnswerStatus, Object};
use crate::query::same_name;
use crate::{Answer, Observer, Query, Rect, Result, Settings, Source};

/// A predicted box matches a labelled one at this IoU or more.
const MIN_IOU: f32 = 0.5;
/// Spans are labelled from sampled frames, so their ends are this uncertain.
const SPAN_TOLERANCE_S: f64 = 0.5;

/// One box of a tube.
#[derive(Deserialize, Serialize)]
pub struct TimedBox {
    pub t: f64,
    #[serde(rename = "box")]
    pub rect: Rect,
}

/// The boxes of every acceptable instance in one frame.
#[derive(Deserialize, Serialize)]
pub struct LabelledFrame {
    t: f64,
    boxes: Vec<Rect>,
}

/// The ground truth for one object that a task needs.
#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "a target with `boxes`, with `frames`, or with `labels`, `visible` and perhaps `tube`")]
pub enum Target {
    /// The prediction's box must match one of these.
    Boxes { boxes: Vec<Rect> },
    /// The prediction's box must match one in the labelled frame that is nearest in time.
    Frames { frames: Vec<LabelledFrame> },
    /// The prediction must have one of the `labels`, at a time when the object is `visible`.
    Spans {
        labels: Vec<String>,
        visible: Vec<[f64; 2]>,
        #[serde(default)]
        tube: Vec<TimedBox>,
    },
}

/// How well a predicted object overlaps a target. Each is `None` if the target has no labels to measure it by.
#[derive(Default)]
struct TargetIou {
    temporal: Option<f64>,
    /// The mean IoU over the boxes of the target's tube.
    spatial: Option<f64>,
}

impl Target {
    fn has_label(&self, name: &str) -> bool {
        let Self::Spans { labels, .. } = self else { return false };
        labels.iter().any(|label| same_name(&label.trim().to_lowercase(), name))
    }

    /// Whether a prediction with this name, time and box is right.
    pub fn matches(&self, name: &str, t: f64, rect: Rect) -> bool {
        let matches_any = |boxes: &[Rect]| boxes.iter().any(|other| other.iou(rect) >= MIN_IOU);
        match self {
            Self::Boxes { boxes } => matches_any(boxes),
            Self::Frames { frames } => {
                let nearest = frames.iter().min_by(|a, b| (a.t - t).abs().total_cmp(&(b.t - t).abs()));
                nearest.is_some_and(|frame| matches_any(&frame.boxes))
            }
            Self::Spans { visible, .. } => {
                let contains_t =
                    |[start, end]: &[f64; 2]| (start - SPAN_TOLERANCE_S..=end + SPAN_TOLERANCE_S).contains(&t);
                self.has_label(name) && visible.iter().any(contains_t)
            }
        }
    }

    fn matches_object(&self, object: &Object) -> bool {
        self.matches(&object.label, object.best.t, object.best.rect)
    }

    /// Measures the first object that has one of this target's labels. With no such object, the IoUs are 0.
    fn iou(&self, objects: &[Object]) -> TargetIou {
        let Self::Spans { visible, tube, .. } = self else { return TargetIou::default() };
        let object = objects.iter().find(|object| self.has_label(&object.label));
        let spans: Vec<[f64; 2]> = object.into_iter().flat_map(Object::appearances).map(|(span, _)| span).collect();
        let box_iou = |labelled: &TimedBox| {
            let predicted = object.and_then(|object| box_at(object, labelled.t));
            predicted.map_or(0.0, |rect| f64::from(rect.iou(labelled.rect)))
        };
        TargetIou {
            temporal: Some(temporal_overlap(&spans, visible).iou),
            spatial: (!tube.is_empty()).then(|| tube.iter().map(box_iou).sum::<f64>() / tube.len() as f64),
        }
    }
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    #[serde(alias = "image")]
    pub video: PathBuf,
    pub query: String,
    pub kind: String,
    /// It is empty if nothing in the video serves the task.
    pub targets: Vec<Target>,
}

impl QueryRow for Row {
    fn query(&self) -> &str {
        &self.query
    }

    fn video(&self) -> &Path {
        &self.video
    }
}

impl Row {
    fn is_right(&self, status: AnswerStatus, objects: &[Object]) -> bool {
        match &self.targets[..] {
            [] => status == AnswerStatus::NotFound,
            [only] => objects.first().is_some_and(|top| only.matches_object(top)),
            targets => targets.iter().all(|target| objects.iter().any(|object| target.matches_object(object))),
        }
    }

    /// The groups that this row is scored in. `served` is every task that has a target.
    fn groups(&self) -> Vec<&str> {
        match self.targets.len() {
            0 => vec![&self.kind],
            1 => vec![&self.kind, "one object", "served"],
            _ => vec![&self.kind, "many objects", "served"],
        }
    }

    /// Adds an answer to the accuracies whose names start with `prefix`, and returns whether it is right.
    fn score_accuracy(&self, answer: &Answer, scores: &mut Scores, prefix: &str) -> bool {
        let right = self.is_right(answer.status, &answer.objects);
        for group in self.groups() {
            scores.add(&format!("{prefix}{group}"), right);
        }
        right
    }

    fn score_iou(&self, answer: &Answer, scores: &mut Scores) {
        for group in self.groups() {
            for target in &self.targets {
                let TargetIou { temporal, spatial } = target.iou(&answer.objects);
                if let Some(iou) = temporal {
                    scores.add_to_mean(&format!("temporal IoU, {group}"), iou);
                }
                if let Some(iou) = spatial {
                    scores.add_to_mean(&format!("spatial IoU, {group}"), iou);
                }
            }
        }
    }

    /// Counts the top object in the bin of its score, which shows whether scores are calibrated.
    fn score_calibration(&self, answer: &Answer, scores: &mut Scores) {
        let Some(top) = answer.objects.first() else { return };
        let bin = match top.score {
            0.75.. => "0.75 to 1",
            0.5.. => "0.5 to 0.75",
            _ => "below 0.5",
        };
        let right = self.targets.iter().any(|target| target.matches_object(top));
        scores.add(&format!("top object, at a score of {bin}"), right);
    }
}

/// One task of a data set, with its answer.
pub(super) struct AnsweredTask<'a> {
    pub line: usize,
    pub row: &'a Row,
    pub answer: Answer,
    /// The number of tasks in the data set.
    pub task_count: usize,
}

/// Asks every task of `folder/tasks.jsonl`, or else of `folder/queries.jsonl`, and calls `each` with its answer.
///
/// `configure` is called once, after the models have loaded.
pub(super) fn answer_tasks(
    folder: &Path,
    settings: &Settings,
    configure: impl FnOnce(&mut Observer),
    mut each: impl FnMut(&mut Observer, AnsweredTask) -> Result<()>,
) -> Result<()> {
    let name = if folder.join("tasks.jsonl").exists() { "tasks.jsonl" } else { "queries.jsonl" };
    let rows = read_rows_by_video::<Row>(folder, name)?;
    let mut observer = Observer::new(settings)?;
    configure(&mut observer);
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let answer = super::ask(&mut observer, &Query::new(&row.query)?)?;
            each(&mut observer, AnsweredTask { line: *line, row, answer, task_count: rows.len() })?;
        }
    }
    Ok(())
}

/// Scores the tasks in `folder`. `each` is called with every result and the number of tasks.
pub fn score(
    folder: &Path,
    settings: &Settings,
    variants: RunAblations,
    mut each: impl FnMut(&ScoredRow<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let mut scores = Scores::default();
    let score_task = |observer: &mut Observer, task: AnsweredTask| {
        let AnsweredTask { line, row, answer, task_count } = task;
        let right = row.score_accuracy(&answer, &mut scores, "");
        row.score_iou(&answer, &mut scores);
        row.score_calibration(&answer, &mut scores);
        let query = Query::new(&row.query)?;
        variants
            .for_each(observer, &query, &answer, |prefix, answer| row.score_accuracy(answer, &mut scores, prefix))?;
        if row.targets.len() == 1 {
            if let Some(is_listed) = searched_for_listed_name(observer, &answer) {
                scores.add(if is_listed { "by a listed name" } else { "by another name" }, right);
            }
            let (answerer, mut scene) = observer.engine.split(&mut observer.memory);
            let baseline = detector_only(&mut answerer.models, &mut scene, &row.query)?;
            let baseline_is_right = row.is_right(AnswerStatus::Found, baseline.as_slice());
            scores.add(&format!("detector alone: {}", row.kind), baseline_is_right);
        }
        each(&ScoredRow { line, right: Some(right), result: answer }, task_count)
    };
    answer_tasks(folder, settings, |_| {}, score_task)?;
    Ok(scores)
}

/// Whether the name that an answer's first step searched for is in the list of names. It is `None` if that step was no
/// search by name.
fn searched_for_listed_name(observer: &Observer, answer: &Answer) -> Option<bool> {
    let first = answer.plan.get("steps")?.get(0).filter(|step| step["module"] == "locate")?;
    Some(observer.engine.answerer.models.lexicon.listed(first["text"].as_str()?).is_some())
}
