//! `egosense ask`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::config::Layers;
use super::output::{Output, explain, progress};
use super::{Remote, voice};
use crate::capture::CaptureConfig;
use crate::message::AnswerStatus;
use crate::{Answer, Error, Observer, Plan, Query, Result, Settings, Source, SpeechToText, TextToSpeech, draw};

/// The settings of the models that this command runs itself, to hear a query or say an answer.
const FOR_SOUND: [&str; 6] = ["speech-model", "voice", "wake", "model-dir", "backend", "exact"];

#[derive(clap::Args)]
pub struct Args {
    /// A task, such as "Get what I need to cut the bread", or a question.
    #[arg(required_unless_present_any = ["audio", "microphone", "plan"])]
    task: Vec<String>,
    /// A recording of the task, in place of its text.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "microphone", "plan"])]
    audio: Option<PathBuf>,
    /// Listen for the task, on the default microphone or --microphone=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default", conflicts_with_all = ["task", "plan"])]
    microphone: Option<String>,
    /// Run the plan in this JSON file, in place of the parser's.
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Look through this video, photo or folder of frames, instead of asking a running runtime.
    #[arg(long, conflicts_with_all = ["name", "connect"])]
    source: Option<OsString>,
    /// Answer from a frame captured after the request, and from nothing older.
    #[arg(long, conflicts_with_all = ["source", "watch"])]
    fresh: bool,
    /// Keep giving the best object's box, until Ctrl-C.
    #[arg(long, conflicts_with = "source")]
    watch: bool,
    /// With --watch: if the thing has not been seen, wait for it.
    #[arg(long, requires = "watch")]
    wait: bool,
    /// Leave out objects that score less, from 0 to 1, in place of the built-in threshold.
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    min_score: Option<f32>,
    /// Let "it" and "the other one" refer to a running runtime's last answer with this id.
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Print the plan, with each step's result.
    #[arg(long)]
    explain: bool,
    /// Draw the answer on its frames, in a .jpg, .png or .mp4 file.
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Say the answer aloud, on the default speaker or --speak=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    speak: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

fn read_plan(path: &Path) -> Result<Plan> {
    let refuse =
        |why: &dyn std::fmt::Display| Error::Query(format!("the plan {} cannot be read: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| refuse(&error))?;
    let mut json: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| refuse(&error))?;
    // A whole answer will do.
    Plan::from_json(json.get_mut("plan").map(serde_json::Value::take).unwrap_or(json))
}

impl Args {
    /// The query, if it is given in writing.
    fn typed(&self) -> Result<Option<Query>> {
        match self.plan.as_deref().map(read_plan).transpose()? {
            _ if self.audio.is_some() || self.microphone.is_some() => Ok(None),
            Some(plan) if self.task.is_empty() => Query::planned(plan).map(Some),
            plan => Query::new(&self.task.join(" ")).map(|mut query| {
                query.plan = plan;
                Some(query)
            }),
        }
    }

    /// The query, if any words were spoken.
    fn spoken(&self, settings: &Settings, patience: Duration) -> Result<Option<Query>> {
        let words = match (&self.audio, &self.microphone) {
            (Some(file), _) => {
                SpeechToText::read(file).and_then(|samples| SpeechToText::new(settings)?.transcribe(&samples))?
            }
            (None, device) => voice::listen_once(device.as_deref().unwrap_or_default(), settings, patience)?,
        };
        words.as_deref().map(Query::heard).transpose()
    }

    /// `watched` is as for [`draw::save`].
    fn show(
        &self,
        answer: &Answer,
        watched: Option<(&Source, f64, CaptureConfig)>,
        settings: &Settings,
        output: Output,
    ) -> Result<()> {
        let printed = Answer { pictures: Vec::new(), ..answer.clone() };
        if matches!(answer.status, AnswerStatus::Busy | AnswerStatus::Error) {
            return output.print_json(&printed).and(Err(Error::Bus(printed.text)));
        }
        output.print(&printed)?;
        if self.explain && !output.json {
            output.line(&explain(answer))?;
        }
        self.save.iter().try_for_each(|path| draw::save(path, answer, watched.clone()))?;
        self.speak.iter().try_for_each(|device| TextToSpeech::new(settings, device)?.say(&voice::wording(answer)))
    }

    /// Says which settings have no effect, since a running runtime has its own.
    fn ignored_settings(&self, layers: &Layers) -> Vec<String> {
        let runs_a_model = self.audio.is_some() || self.microphone.is_some() || self.speak.is_some();
        let is_used_here = |flag: &str| flag == "zenoh-config" || (runs_a_model && FOR_SOUND.contains(&flag));
        let ignored = layers.given_settings().into_iter().filter(|flag| !is_used_here(flag));
        ignored
            .map(|flag| {
                format!("--{flag} was ignored, since a running runtime keeps the settings that it started with.")
            })
            .collect()
    }

    fn ask_runtime(&self, query: &Query, settings: &Settings, layers: &Layers, output: Output) -> Result<()> {
        let client = self.remote.connect(settings)?;
        let name = self.remote.name.as_deref();
        let timeout = self.remote.timeout;
        let show = |answer: &Answer| {
            let mut answer = answer.clone();
            answer.warnings.extend(self.ignored_settings(layers));
            self.show(&answer, None, settings, output)
        };
        if name == Some("*") {
            return show(&client.ask_all(query, timeout)?);
        }
        if !self.watch {
            return show(&client.ask(name, query, timeout)?);
        }
        let stopped = Arc::<AtomicBool>::default();
        let answered = |answer: &Answer| {
            let stopped = stopped.clone();
            super::on_interrupt(move || stopped.store(true, Ordering::Relaxed))?;
            if answer.watch.is_none() {
                tracing::warn!("there is nothing to watch: no object was found, or the source has ended");
            }
            show(answer)
        };
        client.watch(name, query, timeout, answered, |watch| {
            watch.map_or(Ok(()), |watch| output.print(watch)).map(|()| !stopped.load(Ordering::Relaxed))
        })
    }
}

pub fn run(args: Args, settings: &Settings, layers: &Layers, output: Output) -> Result<()> {
    let typed = args.typed()?;
    let source = args.source.as_ref().map(Source::parse).transpose()?;
    source.iter().try_for_each(|source| super::check_source(source, settings))?;
    if let Some(path) = &args.save {
        draw::Kind::of(path)?;
        let watched = args.source.as_ref().and_then(|source| std::fs::canonicalize(source).ok());
        if watched.is_some() && watched == std::fs::canonicalize(path).ok() {
            return Err(Error::Setting(format!("{} is the source; save to another file", path.display())));
        }
    }
    let stored = if source.is_none() { args.remote.folders(settings)? } else { None };
    if let Some(folders) = stored.as_ref().filter(|folders| folders.first() != settings.memory.as_ref()) {
        let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        return Err(Error::Setting(format!("each camera has its own memory; choose one of {}", names.join(", "))));
    }
    let Some(mut query) = typed.map_or_else(|| args.spoken(settings, args.remote.timeout), |query| Ok(Some(query)))?
    else {
        return output.print(&Answer::no_speech());
    };
    query.fresh = args.fresh;
    query.watch = args.watch;
    query.wait = args.wait;
    query.pictures = args.save.is_some();
    query.conversation = args.conversation.clone();
    if let Some(score) = args.min_score {
        query = query.with_min_score(score)?;
    }
    if source.is_none() && stored.is_none() {
        return args.ask_runtime(&query, settings, layers, output);
    }
    if args.conversation.is_some() {
        query.warnings.push("--conversation was ignored, since only a running runtime keeps one.".into());
    }

    let mut observer = Observer::new(settings)?;
    let bar = progress("{spinner} looked through {pos} frames");
    let mut origin = None;
    let watched = source.as_ref().map_or(Ok(()), |source| {
        observer.watch(source, |motion| {
            origin.get_or_insert(motion.t);
            bar.inc(1);
        })
    });
    drop(bar);
    // What a cut file holds is still answered from.
    if watched.is_ok() || (matches!(watched, Err(Error::Source(_))) && origin.is_some()) {
        let video_writer = source.as_ref().zip(origin).map(|(source, origin)| (source, origin, settings.capture()));
        args.show(&observer.ask(&query)?, video_writer, settings, output)?;
    }
    watched
}
