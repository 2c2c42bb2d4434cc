//! Generates evaluation sets in the style of the MoDirect and MotionBlind benchmarks. Each clip is a folder of frames.

mod clips;
mod directions;
mod library;
mod pairs;
mod random;
mod retimed;
mod stage;
mod template;

use std::path::Path;

use fastrand::Rng;
use library::Library;

use crate::{Error, Result, Settings};

/// The default numbers of clips and of pairs in each group of a set that is made from photos.
const DEFAULT_CLIP_COUNT: usize = 48;
const DEFAULT_PAIR_COUNT: usize = 9;

/// The kind of set to generate.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Style {
    /// One object moves in one direction, in four domains; also with a moving camera and with a poor one. For `eval motion`.
    Directions,
    /// Pairs of clips that differ only in motion, with opposite questions, from outlined photos or from real clips. For `eval questions`.
    Pairs,
}

/// The options of [`generate`].
pub struct GenerateOptions {
    pub style: Style,
    /// The maximum number of clips or pairs in each group.
    pub count: Option<usize>,
    pub seed: u64,
}

/// Fills the new folder `out` from the photos or the clips in `folder`. `each` is called for every clip that is made.
pub fn generate(
    order: &GenerateOptions,
    folder: &Path,
    out: &Path,
    settings: &Settings,
    each: impl Fn(),
) -> Result<()> {
    if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Setting(format!("{} is not empty; name a new folder", out.display())));
    }
    let random = &mut Rng::with_seed(order.seed);
    let has_photos = ["classes.json", "images"].iter().any(|name| folder.join(name).exists());
    let (file, rows) = match order.style {
        Style::Directions => {
            let count = order.count.unwrap_or(DEFAULT_CLIP_COUNT);
            (super::motion::FILE, directions::make(&Library::load(folder)?, out, count, random, &each)?)
        }
        Style::Pairs if has_photos => {
            let count = order.count.unwrap_or(DEFAULT_PAIR_COUNT);
            (super::questions::FILE, pairs::make(&Library::load(folder)?, out, count, random, &each)?)
        }
        Style::Pairs => {
            let mut clips = clips::find(folder, settings)?;
            clips.truncate(order.count.unwrap_or(usize::MAX));
            (super::questions::FILE, retimed::make(&clips, out, settings, random, &each)?)
        }
    };
    let path = out.join(file);
    let text: String = rows.iter().map(|row| format!("{row}\n")).collect();
    std::fs::create_dir_all(path.parent().unwrap_or(out)).map_err(Error::at(&path))?;
    std::fs::write(&path, text).map_err(Error::at(&path))
}
