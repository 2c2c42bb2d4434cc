//! `egosense eval`.

use std::io::Write;
use std::path::PathBuf;

use super::output::{Output, progress};
use crate::eval::generate::{Style, generate};
use crate::eval::{Judged, motion, questions, tasks};
use crate::{Error, Result, Settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Score the directions of clips.
    Motion {
        /// A folder with labels.jsonl.
        folder: PathBuf,
        /// Ask for each direction in words, instead of reading the summary.
        #[arg(long)]
        ask: bool,
    },
    /// Score tasks on photos or videos.
    Tasks {
        /// A folder with queries.jsonl or tasks.jsonl.
        folder: PathBuf,
    },
    /// Answer yes-or-no questions in MotionBlind's format, and score those that have answers.
    Questions {
        /// A folder with data/motionblind.jsonl and videos/.
        folder: PathBuf,
        /// Write each row with its prediction to this new file.
        #[arg(long, value_name = "FILE")]
        predictions: Option<PathBuf>,
    },
    /// Generate a set to score.
    Generate {
        /// The kind of set.
        style: Style,
        /// A folder with images/, outlines/ and classes.json.
        photos: PathBuf,
        /// The folder to make.
        out: PathBuf,
        /// Clips or pairs in each group [default: 48 clips, or 9 pairs]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        count: Option<u16>,
        /// Another seed gives another set.
        #[arg(long, default_value = "0")]
        seed: u64,
    },
}

pub fn run(command: Command, settings: &Settings, output: Output) -> Result<()> {
    let bar = progress(if let Command::Generate { .. } = command {
        "{spinner} {pos} clips"
    } else {
        "{wide_bar} {pos} of {len}"
    });
    fn show(
        output: Output,
        bar: &indicatif::ProgressBar,
        judged: &Judged<impl serde::Serialize>,
        count: usize,
    ) -> Result<()> {
        bar.set_length(count as u64);
        bar.inc(1);
        output.print_json(judged)
    }
    let scores = match command {
        Command::Motion { folder, ask: false } => {
            motion::score(&folder, settings, |one, count| show(output, &bar, one, count))
        }
        Command::Motion { folder, ask: true } => {
            motion::ask(&folder, settings, |one, count| show(output, &bar, one, count))
        }
        Command::Tasks { folder } => tasks::score(&folder, settings, |one, count| show(output, &bar, one, count)),
        Command::Questions { folder, predictions } => {
            let create = |path| std::fs::File::create_new(&path).map_err(Error::at(&path)).map(|file| (file, path));
            let mut file = None;
            questions::score(&folder, settings, |one, count| {
                if file.is_none() {
                    file = predictions.clone().map(create).transpose()?;
                }
                if let Some((file, path)) = &mut file {
                    writeln!(file, "{}", serde_json::json!(one.result)).map_err(Error::at(path))?;
                }
                show(output, &bar, one, count)
            })
        }
        Command::Generate { style, photos, out, count, seed } => {
            let count = count.map_or(if let Style::Pairs = style { 9 } else { 48 }, usize::from);
            return generate(style, &photos, &out, count, seed, || bar.inc(1));
        }
    }?;
    bar.finish_and_clear();
    output.print(&scores)
}
