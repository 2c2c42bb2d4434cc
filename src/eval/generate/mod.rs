//! Generates sets to score, in the style of MoDirect and of MotionBlind. A clip is a folder of frames.

mod directions;
mod library;
mod pairs;
mod stage;

use std::path::Path;

use fastrand::Rng;
use library::Library;

use crate::{Error, Result};

/// What to generate.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Style {
    /// One thing goes one way, in four domains; also with a moving camera and with a poor one. For `eval motion`.
    Directions,
    /// Pairs of clips that differ only in motion, with opposite questions. For `eval questions`.
    Pairs,
}

fn between(random: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * random.f32()
}

fn pick<'a, T>(random: &mut Rng, all: &'a [T]) -> &'a T {
    &all[random.usize(..all.len())]
}

/// Fills the new folder `out`, with `count` clips or pairs in each group. `each` is called for every clip.
pub fn generate(style: Style, photos: &Path, out: &Path, count: usize, seed: u64, each: impl Fn()) -> Result<()> {
    if out.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Setting(format!("{} is not empty; name a new folder", out.display())));
    }
    let (library, random) = (Library::load(photos)?, &mut Rng::with_seed(seed));
    let (file, rows) = match style {
        Style::Directions => (super::motion::FILE, directions::make(&library, out, count, random, &each)?),
        Style::Pairs => (super::questions::FILE, pairs::make(&library, out, count, random, &each)?),
    };
    let (path, text): (_, String) = (out.join(file), rows.iter().map(|row| format!("{row}\n")).collect());
    std::fs::create_dir_all(path.parent().unwrap_or(out))
        .and_then(|()| std::fs::write(&path, text))
        .map_err(Error::at(&path))
}
