//! Drafts task labels for a video, for a person to correct. Each target has a tube, which is its box over time.

use std::path::Path;

use super::tasks::{Row, Target, TimedBox};
use crate::message::Object;
use crate::{Observer, Rect, Result, Settings, Source};

/// The minimum time between a tube's boxes, so that they are few enough to correct by hand.
const BOX_INTERVAL_S: f64 = 1.0;

fn target(object: &Object) -> Target {
    let mut appearances: Vec<_> = object.appearances().collect();
    appearances.sort_by(|([a, _], _), ([b, _], _)| a.total_cmp(b));
    let mut tube = Vec::<TimedBox>::new();
    let round = |coordinate: f32| (coordinate * 1e3).round() / 1e3;
    for sighting in appearances.iter().flat_map(|(_, track)| *track) {
        if tube.last().is_none_or(|last| sighting.t >= last.t + BOX_INTERVAL_S) {
            tube.push(TimedBox { t: sighting.t, rect: Rect(sighting.rect.0.map(round)) });
        }
    }
    Target::Spans {
        labels: vec![object.label.clone()],
        visible: appearances.iter().map(|(span, _)| *span).collect(),
        tube,
    }
}

/// Drafts two tasks for each of up to `max_objects` objects: an explicit one that names it, and an implicit one that gives
/// its use. `each` is called for every frame that is read.
pub fn draft(video: &Path, max_objects: usize, settings: &Settings, mut each: impl FnMut()) -> Result<Vec<Row>> {
    let mut observer = Observer::new(settings)?;
    observer.watch(&Source::Path(video.into()), |_| each())?;
    let (answerer, mut scene) = observer.engine.split(&mut observer.memory);
    let mut rows = Vec::<Row>::new();
    for found in answerer.things_seen(&mut scene, max_objects)? {
        let object = found.object(scene.memory);
        let purpose = answerer.models.video_llm.generate_purpose(scene.stream, &found.name.text)?;
        let mut add = |kind: &str, query| {
            // Two objects with the same use would make two rows that contradict each other.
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
