//! The real clips in a folder in which one thing goes one way before a still camera.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Direction::{self, Down, Left, Right, Still, Up};
use crate::eval::{motion, rows};
use crate::{Error, Result, Settings, Source, Tracker};

/// With no labels, a clip is used if its net direction is measured with this confidence.
const SURE: f32 = 0.7;
const UNNAMED: &str = "object";

pub struct Clip {
    pub path: PathBuf,
    pub thing: String,
    pub direction: Direction,
    /// The direction is egosense's own reading, and no label.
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

fn labelled(folder: &Path) -> Result<Vec<Clip>> {
    let rows = rows::<Row>(&folder.join(motion::FILE))?.into_iter().map(|(_, row)| row);
    let fitting = rows.filter(|row| row.subject == "object" && row.camera.as_deref() != Some("moving"));
    let clip = |row: Row| Clip {
        path: folder.join(row.video),
        thing: row.thing.filter(|thing| !thing.trim().is_empty()).unwrap_or(UNNAMED.into()),
        direction: row.label,
        is_measured: false,
    };
    Ok(fitting.map(clip).collect())
}

/// What is no clip, or no such clip, is passed over with a word.
fn measured(folder: &Path, settings: &Settings) -> Result<Vec<Clip>> {
    let mut paths: Vec<PathBuf> =
        std::fs::read_dir(folder).map_err(Error::at(folder))?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let mut tracker = Tracker::new(settings)?;
    let mut clips = Vec::new();
    for path in paths {
        match tracker.summarise(&Source::Path(path.clone()), |_| {}) {
            Ok(net)
                if net.camera.direction == Still && net.object.direction != Still && net.object.confidence >= SURE =>
            {
                clips.push(Clip { path, thing: UNNAMED.into(), direction: net.object.direction, is_measured: true });
            }
            Ok(_) => {
                tracing::info!("{} is left out: no thing plainly goes one way before a still camera", path.display())
            }
            Err(error) => tracing::warn!("{error}; it is left out"),
        }
    }
    Ok(clips)
}

/// By the folder's labels if it has them, and else by measuring.
pub fn find(folder: &Path, settings: &Settings) -> Result<Vec<Clip>> {
    let mut clips = if folder.join(motion::FILE).exists() { labelled(folder)? } else { measured(folder, settings)? };
    clips.retain(|clip| [Left, Right, Up, Down].contains(&clip.direction));
    if clips.is_empty() {
        return Err(Error::Source(format!(
            "{} has neither images/ and classes.json, nor a clip in which a thing goes one way before a still camera",
            folder.display()
        )));
    }
    Ok(clips)
}
