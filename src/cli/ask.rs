//! `egosense ask`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::output::{Output, explain, progress};
use super::remote::RemoteArgs;
use super::validate::check_source;
use super::{service, voice};
use crate::capture::CaptureConfig;
use crate::message::AnswerStatus;
use crate::{Answer, Error, Observer, Plan, Query, Result, Settings, Source, SpeechToText, TextToSpeech, draw};

/// The settings of the speech models, which this command runs itself even when it asks a running runtime.
const SPEECH_SETTINGS: [&str; 6] = ["speech-model", "voice", "wake", "model-dir", "backend", "exact"];

#[derive(clap::Args)]
pub struct Args {
    /// A task, such as "Get what I need to cut the bread", or a question.
    #[arg(required_unless_present_any = ["audio", "microphone", "plan"])]
    task: Vec<String>,
    /// Take the task from this audio file, instead of from text.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "microphone", "plan"])]
    audio: Option<PathBuf>,
    /// Listen for the task on the default microphone, or on --microphone=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default", conflicts_with_all = ["task", "plan"])]
    microphone: Option<String>,
    /// Run the query plan in this JSON file, instead of parsing the text into one.
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Answer about this video, photo, folder of frames or ROS bag, instead of asking a running runtime.
    #[arg(long, conflicts_with_all = ["name", "connect"])]
    source: Option<OsString>,
    /// Answer only from a frame captured after the request, and not from memory.
    #[arg(long, conflicts_with_all = ["source", "watch"])]
    fresh: bool,
    /// Track the best object and keep printing its box, until Ctrl-C.
    #[arg(long, conflicts_with = "source")]
    watch: bool,
    /// With --watch, wait for the object if it has not been seen yet.
    #[arg(long, requires = "watch")]
    wait: bool,
    /// Leave out objects that score below this, from 0 to 1 [default: the built-in threshold]
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true)]
    min_score: Option<f32>,
    /// Continue the conversation with this ID, so that "it" can refer to the runtime's last answer.
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Also print the query plan, with the result of each step.
    #[arg(long)]
    explain: bool,
    /// Draw the answer on its frames, and save them to this .jpg, .png or .mp4 file.
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Speak the answer on the default speaker, or on --speak=gst:PIPELINE.
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, require_equals = true, default_missing_value = "default")]
    speak: Option<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

/// Reads a plan from a JSON file, which holds either the plan itself or a whole answer.
fn read_plan(path: &Path) -> Result<Plan> {
    let unreadable =
        |cause: &dyn std::fmt::Display| Error::Query(format!("the plan {} cannot be read: {cause}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    let mut json: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| unreadable(&error))?;
    Plan::from_json(json.get_mut("plan").map(serde_json::Value::take).unwrap_or(json))
}

impl Args {
    fn is_spoken(&self) -> bool {
        self.audio.is_some() || self.microphone.is_some()
    }

    /// The query, if it is given as text or as a plan.
    fn written_query(&self) -> Result<Option<Query>> {
        if self.is_spoken() {
            return Ok(None);
        }
        match self.plan.as_deref().map(read_plan).transpose()? {
            Some(plan) if self.task.is_empty() => Query::planned(plan).map(Some),
            plan => {
                let mut query = Query::new(&self.task.join(" "))?;
                query.plan = plan;
                Ok(Some(query))
            }
        }
    }

    /// The query in the audio file or from the microphone, if there is any speech.
    fn spoken_query(&self, settings: &Settings) -> Result<Option<Query>> {
        let transcript = match &self.audio {
            Some(file) => {
                let samples = SpeechToText::read(file)?;
                SpeechToText::new(settings)?.transcribe(&samples)?
            }
            None => voice::listen_once(self.microphone.as_deref().unwrap_or_default(), settings, self.remote.timeout)?,
        };
        transcript.as_deref().map(Query::heard).transpose()
    }

    fn apply_options(&self, mut query: Query) -> Result<Query> {
        query.fresh = self.fresh;
        query.watch = self.watch;
        query.wait = self.wait;
        query.pictures = self.save.is_some();
        query.conversation = self.conversation.clone();
        match self.min_score {
            Some(score) => query.with_min_score(score),
            None => Ok(query),
        }
    }

    /// Refuses a `--save` file of an unknown type, or one that would overwrite the source.
    fn check_save_path(&self) -> Result<()> {
        let Some(path) = &self.save else { return Ok(()) };
        draw::Kind::of(path)?;
        let source = self.source.as_ref().and_then(|source| std::fs::canonicalize(source).ok());
        if source.is_some() && source == std::fs::canonicalize(path).ok() {
            return Err(Error::Setting(format!("{} is the source; save to another file", path.display())));
        }
        Ok(())
    }

    /// Whether `--memory` names a stored memory to answer from. A folder of several cameras' memories is refused.
    fn has_stored_memory(&self, settings: &Settings) -> Result<bool> {
        let Some(folders) = self.remote.memory_folders(settings)? else { return Ok(false) };
        if folders.first() != settings.memory.as_ref() {
            let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
            return Err(Error::Setting(format!("each camera has its own memory; choose one of {}", names.join(", "))));
        }
        Ok(true)
    }

    /// Prints the answer, and draws or speaks it if that was asked for. `video` is the `source` of [`draw::save`].
    fn present(
        &self,
        answer: &Answer,
        video: Option<(&Source, f64, CaptureConfig)>,
        settings: &Settings,
        output: Output,
    ) -> Result<()> {
        let printed = Answer { pictures: Vec::new(), ..answer.clone() };
        if matches!(answer.status, AnswerStatus::Busy | AnswerStatus::Error) {
            output.print_json(&printed)?;
            return Err(Error::Bus(printed.text));
        }
        output.print(&printed)?;
        if self.explain && !output.json {
            output.line(&explain(answer))?;
        }
        if let Some(path) = &self.save {
            draw::save(path, answer, video)?;
        }
        if let Some(device) = &self.speak {
            TextToSpeech::new(settings, device)?.say(&voice::spoken_text(answer))?;
        }
        Ok(())
    }

    /// A warning for each setting in `given_flags` that has no effect, since a running runtime has its own settings.
    fn ignored_setting_warnings(&self, given_flags: &[String]) -> Vec<String> {
        let uses_speech = self.is_spoken() || self.speak.is_some();
        let is_used = |flag: &str| flag == "zenoh-config" || (uses_speech && SPEECH_SETTINGS.contains(&flag));
        let warning =
            |flag| format!("--{flag} was ignored, since a running runtime keeps the settings that it started with.");
        given_flags.iter().filter(|flag| !is_used(flag)).map(warning).collect()
    }

    fn ask_runtime(&self, query: &Query, settings: &Settings, given_flags: &[String], output: Output) -> Result<()> {
        let client = self.remote.connect(settings)?;
        let name = self.remote.name.as_deref();
        let timeout = self.remote.timeout;
        let present = |answer: &Answer| {
            let mut answer = answer.clone();
            answer.warnings.extend(self.ignored_setting_warnings(given_flags));
            self.present(&answer, None, settings, output)
        };
        if name == Some("*") {
            return present(&client.ask_all(query, timeout)?);
        }
        if !self.watch {
            return present(&client.ask(name, query, timeout)?);
        }
        let interrupted = Arc::<AtomicBool>::default();
        let on_answer = |answer: &Answer| {
            let interrupted = interrupted.clone();
            service::on_interrupt(move || interrupted.store(true, Ordering::Relaxed))?;
            if answer.watch.is_none() {
                tracing::warn!("there is nothing to watch: no object was found, or the source has ended");
            }
            present(answer)
        };
        client.watch(name, query, timeout, on_answer, |update| {
            if let Some(update) = update {
                output.print(update)?;
            }
            Ok(!interrupted.load(Ordering::Relaxed))
        })
    }

    /// Loads the models in this process, and answers from `source`, from a stored memory, or from both.
    fn ask_locally(&self, query: &Query, source: Option<&Source>, settings: &Settings, output: Output) -> Result<()> {
        let mut observer = Observer::new(settings)?;
        let bar = progress("{spinner} looked through {pos} frames");
        let mut first_frame_t = None;
        let read_result = match source {
            Some(source) => observer.watch(source, |motion| {
                first_frame_t.get_or_insert(motion.t);
                bar.inc(1);
            }),
            None => Ok(()),
        };
        drop(bar);
        // A truncated file is an error, but the frames that it does hold still give an answer.
        let is_truncated = matches!(read_result, Err(Error::Source(_))) && first_frame_t.is_some();
        if read_result.is_ok() || is_truncated {
            let video = source.zip(first_frame_t).map(|(source, t)| (source, t, settings.capture()));
            self.present(&observer.ask(query)?, video, settings, output)?;
        }
        read_result
    }
}

/// `given_flags` has the long names of the settings on the command line.
pub fn run(args: Args, settings: &Settings, given_flags: &[String], output: Output) -> Result<()> {
    // Everything that is quick to check is checked before a model loads or the microphone opens.
    let mut query = args.written_query()?;
    let source = args.source.as_ref().map(Source::parse).transpose()?;
    if let Some(source) = &source {
        check_source(source, settings)?;
    }
    args.check_save_path()?;
    let is_local = source.is_some() || args.has_stored_memory(settings)?;

    if query.is_none() {
        query = args.spoken_query(settings)?;
    }
    let Some(query) = query else { return output.print(&Answer::no_speech()) };
    let mut query = args.apply_options(query)?;
    if !is_local {
        return args.ask_runtime(&query, settings, given_flags, output);
    }
    if args.conversation.is_some() {
        query.warnings.push("--conversation was ignored, since only a running runtime keeps one.".into());
    }
    args.ask_locally(&query, source.as_ref(), settings, output)
}
