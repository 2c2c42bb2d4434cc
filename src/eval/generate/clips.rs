//! Finds the real clips in a folder in which one object moves in one direction in front of a static camera.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Direction::{self, Down, Left, Right, Still, Up};
use crate::eval::dataset::read_rows;
use crate::eval::motion;
use crate::{Error, Result, Settings, Source, Tracker};

/// A clip without a label is used if its net direction is measured with at least this confidence.
const MIN_CONFIDENCE: f32 = 0.7;
/// What questions call an object whose name is not known.
const DEFAULT_NAME: &str = "object";

pub struct Clip {
    pub path: PathBuf,
    pub object_name: String,
    pub direction: Direction,
    /// Whether the direction is egosense's own measurement, rather than a label.
    pub is_measured: bool,
}

#[derive(Deserialize)]
struct Row {
    video: PathBuf,
    subject: String,
    label: Direction,
    thing: Option<String>,
    /// `static` or `moving`.
    camera: Option<String>,
}

fn labelled_clips(folder: &Path) -> Result<Vec<Clip>> {
    let rows = read_rows::<Row>(&folder.join(motion::FILE))?.into_iter().map(|(_, row)| row);
    let usable = rows.filter(|row| row.subject == "object" && row.camera.as_deref() != Some("moving"));
    let clip = |row: Row| Clip {
        path: folder.join(row.video),
        object_name: row.thing.filter(|name| !name.trim().is_empty()).unwrap_or(DEFAULT_NAME.into()),
        direction: row.label,
        is_measured: false,
    };
    Ok(usable.map(clip).collect())
}

/// Measures every entry of the folder. One that cannot be read, or has no suitable motion, is logged and skipped.
fn measured_clips(folder: &Path, settings: &Settings) -> Result<Vec<Clip>> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).map_err(Error::at(folder))?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let mut tracker = Tracker::new(settings)?;
    let mut clips = Vec::new();
    for path in paths {
        let summary = match tracker.summarise(&Source::Path(path.clone()), |_| {}) {
            Ok(summary) => summary,
            Err(error) => {
                tracing::warn!("{error}; it is left out");
                continue;
            }
        };
        let direction = summary.object.direction;
        if summary.camera.direction == Still && direction != Still && summary.object.confidence >= MIN_CONFIDENCE {
            clips.push(Clip { path, object_name: DEFAULT_NAME.into(), direction, is_measured: true });
        } else {
            tracing::info!("{} is left out: no thing plainly goes one way before a still camera", path.display());
        }
    }
    Ok(clips)
}

/// Selects the clips by the folder's labels if it has any, and otherwise by measuring their motion.
pub fn find(folder: &Path, settings: &Settings) -> Result<Vec<Clip>> {
    let has_labels = folder.join(motion::FILE).exists();
    let mut clips = if has_labels { labelled_clips(folder)? } else { measured_clips(folder, settings)? };
    clips.retain(|clip| [Left, Right, Up, Down].contains(&clip.direction));
    if clips.is_empty() {
        return Err(Error::Source(format!(
            "{} has neither images/ and classes.json, nor a clip in which a thing goes one way before a still camera",
            folder.display()
        )));
    }
    Ok(clips)
}
