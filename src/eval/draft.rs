//! Proposes tasks with tubes for a video, for a person to correct.

use std::path::Path;

use super::tasks::{Mark, Row, Target};
use crate::message::Object;
use crate::{Observer, Rect, Result, Settings, Source};

/// Few enough boxes to correct by hand.
const MARK_INTERVAL_S: f64 = 1.0;

fn target(object: &Object) -> Target {
    let mut appearances: Vec<_> = object.appearances().collect();
    appearances.sort_by(|a, b| a.0[0].total_cmp(&b.0[0]));
    let mut tube = Vec::<Mark>::new();
    let round = |at: f32| (at * 1e3).round() / 1e3;
    for seen in appearances.iter().flat_map(|(_, track)| *track) {
        if tube.last().is_none_or(|last| seen.t >= last.t + MARK_INTERVAL_S) {
            tube.push(Mark { t: seen.t, rect: Rect(seen.rect.0.map(round)) });
        }
    }
    Target::Timed {
        labels: vec![object.label.clone()],
        visible: appearances.iter().map(|(span, _)| *span).collect(),
        tube,
    }
}

/// For up to `most` things: a task that names it, and one that gives its use.
pub fn draft(video: &Path, most: usize, settings: &Settings, mut each: impl FnMut()) -> Result<Vec<Row>> {
    let mut observer = Observer::new(settings)?;
    observer.watch(&Source::Path(video.into()), |_| each())?;
    let (answerer, mut scene) = observer.engine.split(&mut observer.memory);
    let mut rows = Vec::<Row>::new();
    for thing in answerer.things_seen(&mut scene, most)? {
        let object = thing.object(scene.memory);
        let purpose = answerer.models.video_llm.use_of(scene.stream, &thing.name.text)?;
        let mut add = |kind: &str, query| {
            // Two things with one use would make two rows that contradict each other.
            if rows.iter().all(|row| row.query != query) {
                rows.push(Row { video: video.into(), query, kind: kind.into(), targets: vec![target(&object)] });
            }
        };
        add("explicit", format!("Go to the {}", object.label));
        if !purpose.is_empty() && !purpose.contains(&object.label) {
            add("implicit", format!("I need something to {purpose}"));
        }
    }
    Ok(rows)
}
