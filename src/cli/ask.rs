//! `egosense ask`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::output::{Output, progress};
use crate::message::AnswerStatus;
use crate::{Answer, Client, Endpoints, Error, Listener, Observer, Query, Result, Settings, Source};

#[derive(clap::Args)]
pub struct Args {
    /// A task, such as "Get what I need to cut the bread", or a question.
    #[arg(required_unless_present = "audio")]
    task: Vec<String>,
    /// A recording of the task, in place of its text.
    #[arg(long, value_name = "FILE", conflicts_with = "task")]
    audio: Option<PathBuf>,
    /// Look through this video, photo or folder of frames, instead of asking a running runtime.
    #[arg(long, conflicts_with_all = ["name", "connect"])]
    source: Option<OsString>,
    /// The runtime to ask [default: the only one alive]
    #[arg(long)]
    name: Option<String>,
    /// Where the runtime or a router listens [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
    /// How long to wait for a runtime's answer.
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = super::seconds)]
    timeout: Duration,
}

pub fn run(args: Args, settings: &Settings, output: Output) -> Result<()> {
    let typed = args.audio.is_none().then(|| Query::new(&args.task.join(" "))).transpose()?;
    let source = args.source.map(Source::parse).transpose()?;
    source.iter().try_for_each(|source| super::check_source(source, settings))?;
    let samples = args.audio.as_deref().map(Listener::read).transpose()?;
    let transcript = samples.map(|samples| Listener::new(settings)?.transcribe(&samples)).transpose()?.flatten();
    let Some(query) = typed.or(transcript.as_deref().map(Query::new).transpose()?) else {
        let (status, text, transcript) = (AnswerStatus::NoSpeech, "I heard no words.".into(), Some(String::new()));
        return output.print(&Answer { status, text, transcript, ..Answer::default() });
    };

    let Some(source) = source else {
        let client = Client::connect(&Endpoints { connect: args.connect, ..Endpoints::default() })?;
        let answer = Answer { transcript, ..client.ask(args.name.as_deref(), &query, args.timeout)? };
        if matches!(answer.status, AnswerStatus::Busy | AnswerStatus::Error) {
            output.print_json(&answer)?;
            return Err(Error::Bus(answer.text));
        }
        return output.print(&answer);
    };
    let mut observer = Observer::new(settings)?;
    let bar = progress("{spinner} looked through {pos} frames");
    let watched = observer.watch(&source, |_| bar.inc(1));
    drop(bar);
    // What a cut file holds is still answered from.
    if matches!(watched, Ok(()) | Err(Error::Source(_))) && observer.keyframes() > 0 {
        output.print(&Answer { transcript, ..observer.ask(&query)? })?;
    }
    watched
}
