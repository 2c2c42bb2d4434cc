//! `egosense eval`.

use std::io::Write;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use serde::Serialize;

use super::output::{Output, progress};
use super::validate::check_source;
use crate::eval::generate::{GenerateOptions, Style, generate};
use crate::eval::{RunAblations, ScoredRow, conversation, draft, fit, grounded, motion, questions, tasks};
use crate::{Error, Result, Settings, Source};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Score the measured direction of motion in labelled clips.
    Motion {
        /// A folder with labels.jsonl.
        folder: PathBuf,
        /// Ask for each direction as a question, instead of reading it from the motion summary.
        #[arg(long)]
        ask: bool,
    },
    /// Score the objects that are found for tasks, in photos or videos.
    Tasks {
        /// A folder with queries.jsonl or tasks.jsonl.
        folder: PathBuf,
        /// Also run an ablation, with each stage that --without names switched off in turn.
        #[arg(long)]
        ablate: bool,
    },
    /// Score multi-turn conversations about videos.
    Conversation {
        /// A folder with conversation.jsonl.
        folder: PathBuf,
    },
    /// Fit the score weights to labelled tasks, for another detector or your own site. Use the result with --scores.
    Fit {
        /// A folder with queries.jsonl or tasks.jsonl.
        folder: PathBuf,
        /// The TOML file to create.
        out: PathBuf,
    },
    /// Score the answers to questions about videos, and the time span that each is grounded in.
    Grounded {
        /// A folder with questions.jsonl.
        folder: PathBuf,
        /// Also run an ablation, with each stage that --without names switched off in turn.
        #[arg(long)]
        ablate: bool,
        /// Run every candidate plan for each question, for the self-reflection training tool to compare.
        #[arg(long, conflicts_with = "ablate")]
        every_plan: bool,
    },
    /// Propose tasks and box tracks (tubes) for a video, as a tasks.jsonl for you to correct.
    Draft {
        /// A video, or a folder of frames.
        video: PathBuf,
        /// The maximum number of objects to propose tasks for.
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
    /// Generate a labelled data set of motion clips.
    Generate {
        /// The kind of data set.
        style: Style,
        /// A folder with images/, outlines/ and classes.json; or, for pairs, a folder of real clips.
        folder: PathBuf,
        /// The folder to create.
        out: PathBuf,
        /// The number of clips or pairs in each group [default: 48 clips, 9 pairs, or a pair for every real clip]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        count: Option<u16>,
        /// The random seed.
        #[arg(long, default_value = "0")]
        seed: u64,
    },
}

/// Advances the progress bar by one of `total` rows, and prints the row's result as JSON.
fn report_row(output: Output, bar: &ProgressBar, row: &ScoredRow<impl Serialize>, total: usize) -> Result<()> {
    bar.set_length(total as u64);
    bar.inc(1);
    output.print_json(row)
}

/// Refuses a file that exists or cannot be created, so that no long run is wasted.
fn check_can_create(path: &Path) -> Result<()> {
    if path.exists() {
        return Err(Error::Setting(format!("{} exists already; name a new file", path.display())));
    }
    let folder = std::path::absolute(path).map_err(Error::at(path))?.with_file_name("");
    tempfile::tempfile_in(&folder).map_err(Error::at(path))?;
    Ok(())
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
    let scores = match command {
        Command::Motion { folder, ask: false } => {
            motion::score(&folder, settings, |row, total| report_row(output, &bar, row, total))
        }
        Command::Motion { folder, ask: true } => {
            motion::ask(&folder, settings, |row, total| report_row(output, &bar, row, total))
        }
        Command::Tasks { folder, ablate } => {
            tasks::score(&folder, settings, RunAblations(ablate), |row, total| report_row(output, &bar, row, total))
        }
        Command::Conversation { folder } => {
            conversation::score(&folder, settings, |row, total| report_row(output, &bar, row, total))
        }
        Command::Fit { folder, out } => {
            check_can_create(&out)?;
            let text = fit::fit(&folder, settings, |row, total| report_row(output, &bar, row, total))?;
            return std::fs::write(&out, text).map_err(Error::at(&out));
        }
        Command::Grounded { folder, ablate, every_plan } => {
            grounded::score(&folder, settings, RunAblations(ablate), every_plan, |row, total| {
                report_row(output, &bar, row, total)
            })
        }
        Command::Draft { video, count } => {
            check_source(&Source::Path(video.clone()), settings)?;
            let rows = draft::draft(&video, count, settings, || bar.inc(1))?;
            bar.finish_and_clear();
            for row in &rows {
                let line = serde_json::to_string(row);
                output.line(&line.map_err(|error| Error::Source(format!("{}: {error}", video.display())))?)?;
            }
            return Ok(());
        }
        Command::Questions { folder, predictions } => {
            // The file is created at the first result, so that a failure to start leaves no empty one.
            let mut created = None;
            questions::score(&folder, settings, |row, total| {
                if let Some(path) = &predictions {
                    let file = match &mut created {
                        Some(file) => file,
                        None => created.insert(std::fs::File::create_new(path).map_err(Error::at(path))?),
                    };
                    writeln!(file, "{}", serde_json::json!(row.result)).map_err(Error::at(path))?;
                }
                report_row(output, &bar, row, total)
            })
        }
        Command::Generate { style, folder, out, count, seed } => {
            let order = GenerateOptions { style, count: count.map(usize::from), seed };
            return generate(&order, &folder, &out, settings, || bar.inc(1));
        }
    }?;
    bar.finish_and_clear();
    output.print(&scores)
}
