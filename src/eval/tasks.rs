//! Tasks on photos, with boxes; or on videos, with names, times and tubes.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::baselines::detector_only;
use super::{Judged, Scores, Variants, rows_by_video, shared_time};
use crate::draw::box_at;
use crate::message::{AnswerStatus, Object};
use crate::{Answer, Observer, Query, Rect, Result, Settings, Source};

const LEAST_IOU: f32 = 0.5;
/// Spans are labelled from sampled frames, so their ends are this uncertain.
const SLACK_S: f64 = 0.5;

/// A box at one moment.
#[derive(Deserialize, Serialize)]
pub struct Mark {
    pub t: f64,
    #[serde(rename = "box")]
    pub rect: Rect,
}

/// The boxes of every acceptable instance in one frame.
#[derive(Deserialize, Serialize)]
pub struct Outlined {
    t: f64,
    boxes: Vec<Rect>,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, expecting = "a target with `boxes`, with `frames`, or with `labels`, `visible` and perhaps `tube`")]
pub enum Target {
    Boxed {
        boxes: Vec<Rect>,
    },
    Framed {
        frames: Vec<Outlined>,
    },
    Timed {
        labels: Vec<String>,
        visible: Vec<[f64; 2]>,
        #[serde(default)]
        tube: Vec<Mark>,
    },
}

impl Target {
    fn is_named(&self, name: &str) -> bool {
        matches!(self, Self::Timed { labels, .. } if labels.iter().any(|label| crate::query::same_name(&label.trim().to_lowercase(), name)))
    }

    pub fn is_met(&self, name: &str, t: f64, rect: Rect) -> bool {
        let is_among = |boxes: &[Rect]| boxes.iter().any(|other| other.iou(rect) >= LEAST_IOU);
        match self {
            Self::Boxed { boxes } => is_among(boxes),
            Self::Framed { frames } => {
                let nearest = frames.iter().min_by(|a, b| (a.t - t).abs().total_cmp(&(b.t - t).abs()));
                nearest.is_some_and(|frame| is_among(&frame.boxes))
            }
            Self::Timed { visible, .. } => {
                self.is_named(name) && visible.iter().any(|[start, end]| (start - SLACK_S..=end + SLACK_S).contains(&t))
            }
        }
    }

    fn is_met_by(&self, object: &Object) -> bool {
        self.is_met(&object.label, object.best.t, object.best.rect)
    }

    /// The temporal and the spatial IoU of the object with its name, where it has labels for them.
    fn overlaps(&self, objects: &[Object]) -> [Option<f64>; 2] {
        let Self::Timed { visible, tube, .. } = self else { return [None; 2] };
        let object = objects.iter().find(|object| self.is_named(&object.label));
        let spans: Vec<[f64; 2]> = object.into_iter().flat_map(Object::appearances).map(|(span, _)| span).collect();
        let iou = |mark: &Mark| {
            object.and_then(|object| box_at(object, mark.t)).map_or(0.0, |rect| f64::from(rect.iou(mark.rect)))
        };
        [
            Some(shared_time(&spans, visible).iou),
            (!tube.is_empty()).then(|| tube.iter().map(iou).sum::<f64>() / tube.len() as f64),
        ]
    }
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    #[serde(alias = "image")]
    pub video: PathBuf,
    pub query: String,
    pub kind: String,
    pub targets: Vec<Target>,
}

impl Row {
    fn is_right(&self, status: AnswerStatus, objects: &[Object]) -> bool {
        match &self.targets[..] {
            [] => status == AnswerStatus::NotFound,
            [only] => objects.first().is_some_and(|top| only.is_met_by(top)),
            targets => targets.iter().all(|target| objects.iter().any(|object| target.is_met_by(object))),
        }
    }

    /// Its kind; and, if it needs objects, one or many of them, and all such tasks.
    fn groups(&self) -> Vec<&str> {
        let count = [&[][..], &["one object", "served"], &["many objects", "served"]][self.targets.len().min(2)];
        [&[&self.kind[..]], count].concat()
    }

    fn judge(&self, answer: &Answer, scores: &mut Scores, variant: &str) -> bool {
        let right = self.is_right(answer.status, &answer.objects);
        for group in self.groups() {
            scores.add(&format!("{variant}{group}"), right);
            for overlaps in
                self.targets.iter().filter(|_| variant.is_empty()).map(|target| target.overlaps(&answer.objects))
            {
                let named = ["temporal IoU", "spatial IoU"].into_iter().zip(overlaps);
                named
                    .filter_map(|(name, value)| Some((name, value?)))
                    .for_each(|(name, value)| scores.measure(&format!("{name}, {group}"), value));
            }
        }
        if let Some(top) = answer.objects.first().filter(|_| variant.is_empty()) {
            let band = ["below 0.5", "0.5 to 0.75", "0.75 to 1"]
                [usize::from(top.score >= 0.5) + usize::from(top.score >= 0.75)];
            scores.add(
                &format!("top object, at a score of {band}"),
                self.targets.iter().any(|target| target.is_met_by(top)),
            );
        }
        right
    }
}

/// Asks every task of `folder/queries.jsonl` or `folder/tasks.jsonl`. `each` gets its line, its row, its answer and
/// the number of tasks.
pub(super) fn each_answer(
    folder: &Path,
    settings: &Settings,
    prepare: impl FnOnce(&mut Observer),
    mut each: impl FnMut(&mut Observer, usize, &Row, Answer, usize) -> Result<()>,
) -> Result<()> {
    let name = if folder.join("tasks.jsonl").exists() { "tasks.jsonl" } else { "queries.jsonl" };
    let rows = rows_by_video(folder, name, |row: &Row| (&row.query, &row.video))?;
    let mut observer = Observer::new(settings)?;
    prepare(&mut observer);
    for group in rows.chunk_by(|a, b| a.1.video == b.1.video) {
        observer.watch(&Source::Path(folder.join(&group[0].1.video)), |_| {})?;
        for (line, row) in group {
            let answer = super::ask(&mut observer, &Query::new(&row.query)?)?;
            each(&mut observer, *line, row, answer, rows.len())?;
        }
    }
    Ok(())
}

/// `each` gets every result, and the number of tasks.
pub fn score(
    folder: &Path,
    settings: &Settings,
    variants: Variants,
    mut each: impl FnMut(&Judged<Answer>, usize) -> Result<()>,
) -> Result<Scores> {
    let mut scores = Scores::default();
    each_answer(
        folder,
        settings,
        |_| {},
        |observer, line, row, result, count| {
            let right = row.judge(&result, &mut scores, "");
            let query = Query::new(&row.query)?;
            variants.each(observer, &query, &result, |variant, answer| row.judge(answer, &mut scores, variant))?;
            if row.targets.len() == 1 {
                if let Some(is_listed) = sought_a_listed_name(observer, &result) {
                    scores.add(if is_listed { "by a listed name" } else { "by another name" }, right);
                }
                let (answerer, mut scene) = observer.engine.split(&mut observer.memory);
                let detected = detector_only(&mut answerer.models, &mut scene, &row.query)?;
                scores.add(
                    &format!("detector alone: {}", row.kind),
                    row.is_right(AnswerStatus::Found, detected.as_slice()),
                );
            }
            each(&Judged { line, right: Some(right), result }, count)
        },
    )?;
    Ok(scores)
}

/// Whether the first thing that an answer sought by name is among the listed names. `None` if it sought none.
fn sought_a_listed_name(observer: &Observer, answer: &Answer) -> Option<bool> {
    let first = answer.plan.get("steps")?.get(0).filter(|step| step["module"] == "locate")?;
    Some(observer.engine.answerer.models.lexicon.listed(first["text"].as_str()?).is_some())
}
