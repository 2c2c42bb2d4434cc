//! `egosense echo`, `alerts` and `schema`: tools for looking at a runtime's messages and for writing a client.

use clap::builder::PossibleValuesParser;
use serde::de::DeserializeOwned;

use super::output::{HumanReadable, Output, status_line};
use super::remote::{RemoteArgs, client_endpoints};
use crate::message::{Alert, Status, Tracks, Watch, schema};
use crate::{Answer, Client, Error, Event, Motion, Result, Settings};

const TOPICS: [&str; 7] = ["motion", "event", "answer", "watch", "tracks", "alert", "status"];

#[derive(clap::Args)]
pub struct EchoArgs {
    /// The message types to print [default: all]
    #[arg(value_parser = TOPICS)]
    topics: Vec<String>,
    /// Stop after this many messages.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The runtime's name [default: all runtimes]
    #[arg(long)]
    name: Option<String>,
    /// The zenoh endpoint of a runtime or of a router [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
}

/// The human-readable form of a message, if it can be parsed.
fn to_text(message: serde_json::Value) -> Option<String> {
    fn read<T: DeserializeOwned>(message: serde_json::Value, format: fn(&T) -> String) -> Option<String> {
        serde_json::from_value(message).ok().as_ref().map(format)
    }
    match message["type"].as_str()? {
        "motion" => read(message, Motion::to_text),
        "event" => read(message, Event::to_text),
        "answer" => read(message, Answer::to_text),
        "watch" => read(message, Watch::to_text),
        "tracks" => read(message, Tracks::to_text),
        "alert" => read(message, Alert::to_text),
        _ => read::<Status>(message, status_line),
    }
}

/// The line to print for a message from the runtime `name`, if it can be parsed.
fn format_message(name: &str, json: &[u8], output: Output) -> Option<String> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_slice(json).ok()?;
    fields.insert("name".into(), name.into());
    let message = serde_json::Value::from(fields);
    Some(if output.json { message.to_string() } else { format!("{name}: {}", to_text(message)?) })
}

pub fn echo(EchoArgs { topics, count, name, connect }: EchoArgs, settings: &Settings, output: Output) -> Result<()> {
    let topics: Vec<&str> =
        TOPICS.into_iter().filter(|topic| topics.is_empty() || topics.iter().any(|wanted| wanted == topic)).collect();
    let name = name.as_deref().filter(|name| *name != "*");
    let mut printed = 0;
    Client::connect(&client_endpoints(connect, settings))?.echo(name, &topics, |name, json| {
        let Some(line) = format_message(name, json, output) else {
            tracing::warn!("a message from {name} cannot be read");
            return Ok(true);
        };
        output.line(&line)?;
        printed += 1;
        Ok(count != Some(printed))
    })
}

#[derive(clap::Args)]
pub struct AlertsArgs {
    /// Cancel the alert with this number, and then list the rest.
    #[arg(long, value_name = "NUMBER")]
    cancel: Option<u64>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn alerts(AlertsArgs { cancel, remote }: &AlertsArgs, settings: &Settings, output: Output) -> Result<()> {
    let client = remote.connect(settings)?;
    let name = remote.name.as_deref();
    if let Some(number) = *cancel {
        let existed = client.cancel(name, number, remote.timeout)?;
        if !existed {
            return Err(Error::Setting(format!("no alert has the number {number}")));
        }
    }
    output.print(&client.alerts(name, remote.timeout)?)
}

#[derive(clap::Args)]
pub struct SchemaArgs {
    /// The message type.
    #[arg(value_parser = PossibleValuesParser::new(schema::ALL.map(|(name, _)| name)))]
    message: String,
}

pub fn schema(SchemaArgs { message }: &SchemaArgs, output: Output) -> Result<()> {
    for (name, generate) in schema::ALL {
        if name == message {
            let schema = generate();
            output.line(&if output.json { schema.to_string() } else { format!("{schema:#}") })?;
        }
    }
    Ok(())
}
