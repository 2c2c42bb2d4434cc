//! For those who write clients: `egosense echo`, `alerts`, `schema` and `completions`.

use clap::CommandFactory;
use clap::builder::PossibleValuesParser;
use serde::de::DeserializeOwned;

use super::output::{Output, Words, health};
use crate::message::{Alert, Status, Tracks, Watch, schema};
use crate::{Answer, Event, Motion, Result, Settings};

const TOPICS: [&str; 7] = ["motion", "event", "answer", "watch", "tracks", "alert", "status"];

#[derive(clap::Args)]
pub struct Echo {
    /// What to print [default: all]
    #[arg(value_parser = TOPICS)]
    topics: Vec<String>,
    /// Stop after so many messages.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The runtime [default: all]
    #[arg(long)]
    name: Option<String>,
    /// Where a runtime or a router listens [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
}

fn in_words(message: serde_json::Value) -> Option<String> {
    fn read<T: DeserializeOwned>(message: serde_json::Value, words: fn(&T) -> String) -> Option<String> {
        serde_json::from_value(message).ok().as_ref().map(words)
    }
    match message["type"].as_str()? {
        "motion" => read(message, Motion::words),
        "event" => read(message, Event::words),
        "answer" => read(message, Answer::words),
        "watch" => read(message, Watch::words),
        "tracks" => read(message, Tracks::words),
        "alert" => read(message, Alert::words),
        _ => read::<Status>(message, health),
    }
}

pub fn echo(Echo { topics, mut count, name, connect }: Echo, settings: &Settings, output: Output) -> Result<()> {
    let topics: Vec<&str> =
        TOPICS.into_iter().filter(|topic| topics.is_empty() || topics.iter().any(|one| one == topic)).collect();
    super::connect(connect, settings)?.echo(name.as_deref().filter(|name| *name != "*"), &topics, |name, json| {
        let line = serde_json::from_slice(json).ok().and_then(|mut message: serde_json::Map<_, _>| {
            message.insert("name".into(), name.into());
            let message = serde_json::Value::from(message);
            if output.json { Some(message.to_string()) } else { Some(format!("{name}: {}", in_words(message)?)) }
        });
        let Some(line) = line else {
            tracing::warn!("a message from {name} cannot be read");
            return Ok(true);
        };
        count = count.map(|left| left - 1);
        output.line(&line).map(|()| count != Some(0))
    })
}

#[derive(clap::Args)]
pub struct Alerts {
    /// First end the alert with this number.
    #[arg(long, value_name = "NUMBER")]
    cancel: Option<u64>,
    #[command(flatten)]
    remote: super::Remote,
}

pub fn alerts(Alerts { cancel, remote }: &Alerts, settings: &Settings, output: Output) -> Result<()> {
    let client = remote.connect(settings)?;
    let name = remote.name.as_deref();
    match cancel {
        Some(number) if !client.cancel(name, *number, remote.timeout)? => {
            Err(crate::Error::Setting(format!("no alert has the number {number}")))
        }
        _ => output.print(&client.alerts(name, remote.timeout)?),
    }
}

#[derive(clap::Args)]
pub struct Schema {
    /// The message.
    #[arg(value_parser = PossibleValuesParser::new(schema::ALL.map(|(name, _)| name)))]
    message: String,
}

pub fn schema(Schema { message }: &Schema, output: Output) -> Result<()> {
    let mut wanted = schema::ALL.iter().filter(|(name, _)| name == message).map(|(_, make)| make());
    wanted.try_for_each(|schema| output.line(&if output.json { schema.to_string() } else { format!("{schema:#}") }))
}

pub fn completions(shell: clap_complete::Shell, output: Output) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Cli::command(), "egosense", &mut script);
    output.line(&String::from_utf8_lossy(&script))
}
