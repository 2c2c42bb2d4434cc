//! `egosense eval`.

use std::io::Write;
use std::path::PathBuf;

use super::output::{Output, progress};
use crate::eval::generate::{Order, Style, generate};
use crate::eval::{Judged, Variants, conversation, draft, fit, grounded, motion, questions, tasks};
use crate::{Error, Result, Settings, Source};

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
        /// Also score with the parser, the check and the reflection switched off in turn.
        #[arg(long)]
        ablate: bool,
    },
    /// Score conversations about videos.
    Conversation {
        /// A folder with conversation.jsonl.
        folder: PathBuf,
    },
    /// Fit the scores to labelled tasks, for another detector or your own site. Use the result with --scores.
    Fit {
        /// A folder with queries.jsonl or tasks.jsonl.
        folder: PathBuf,
        /// The TOML file to make.
        out: PathBuf,
    },
    /// Score questions, and the time that each answer rests on.
    Grounded {
        /// A folder with questions.jsonl.
        folder: PathBuf,
        /// Also score with the parser, the check and the reflection switched off in turn.
        #[arg(long)]
        ablate: bool,
        /// Run every reading of each question, for the self-reflection tool to compare.
        #[arg(long, conflicts_with = "ablate")]
        every_plan: bool,
    },
    /// Propose tasks with tubes for a video, as the rows of a tasks.jsonl for you to correct.
    Draft {
        /// A video, or a folder of frames.
        video: PathBuf,
        /// The most objects to propose tasks for.
        #[arg(long, default_value = "12")]
        count: usize,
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
        /// A folder with images/, outlines/ and classes.json; or, for pairs, a folder of real clips.
        folder: PathBuf,
        /// The folder to make.
        out: PathBuf,
        /// Clips or pairs in each group [default: 48 clips, 9 pairs, or a pair for every real clip]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        count: Option<u16>,
        /// Another seed gives another set.
        #[arg(long, default_value = "0")]
        seed: u64,
    },
}

pub fn run(command: Command, settings: &Settings, output: Output) -> Result<()> {
    if settings.memory.is_some() {
        return Err(Error::Setting("eval scores each video by itself, so it takes no --memory".into()));
    }
    let bar = progress(match command {
        Command::Generate { .. } => "{spinner} {pos} clips",
        Command::Draft { .. } => "{spinner} looked through {pos} frames",
        _ => "{wide_bar} {pos} of {len}",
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
        Command::Tasks { folder, ablate } => {
            tasks::score(&folder, settings, Variants(ablate), |one, count| show(output, &bar, one, count))
        }
        Command::Conversation { folder } => {
            conversation::score(&folder, settings, |one, count| show(output, &bar, one, count))
        }
        Command::Fit { folder, out } => {
            // A place that cannot be written is refused before the long work.
            if out.exists() {
                return Err(Error::Setting(format!("{} exists already; name a new file", out.display())));
            }
            let beside = std::path::absolute(&out).map_err(Error::at(&out))?.with_file_name("");
            tempfile::tempfile_in(&beside).map_err(Error::at(&out))?;
            let text = fit::fit(&folder, settings, |one, count| show(output, &bar, one, count))?;
            return std::fs::write(&out, text).map_err(Error::at(&out));
        }
        Command::Grounded { folder, ablate, every_plan } => {
            grounded::score(&folder, settings, (Variants(ablate), every_plan), |one, count| {
                show(output, &bar, one, count)
            })
        }
        Command::Draft { video, count } => {
            super::check_source(&Source::Path(video.clone()), settings)?;
            let rows = draft::draft(&video, count, settings, || bar.inc(1))?;
            bar.finish_and_clear();
            let line = |row| {
                serde_json::to_string(row).map_err(|error| Error::Source(format!("{}: {error}", video.display())))
            };
            return rows.iter().try_for_each(|row| output.line(&line(row)?));
        }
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
        Command::Generate { style, folder, out, count, seed } => {
            let order = Order { style, count: count.map(usize::from), seed };
            return generate(&order, &folder, &out, settings, || bar.inc(1));
        }
    }?;
    bar.finish_and_clear();
    output.print(&scores)
}
