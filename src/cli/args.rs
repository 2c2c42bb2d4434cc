//! The commands and the global options, as clap parses them. The doc comments here are `--help` text.

use std::path::PathBuf;

use super::remote::RemoteArgs;
use super::{ask, bench, clients, eval, forget, motion, parse, profile, run, setup, stream};
use crate::Settings;

/// Motion and task answers from an egocentric camera.
#[derive(clap::Parser)]
#[command(version, about = "Motion and task answers from an egocentric camera")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print only JSON Lines on stdout.
    #[arg(long, global = true)]
    pub json: bool,
    /// Read settings from this TOML file. Environment variables and flags override it.
    #[arg(long, global = true, env = "EGOSENSE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Use the default settings of this device [default: the detected device]
    #[arg(long, global = true, value_parser = profile::NAMES)]
    profile: Option<String>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a runtime, which publishes a camera's motion and answers queries over zenoh.
    Run(Box<run::Args>),
    /// Send a camera and a microphone to a runtime on another machine. Needs no models.
    Stream(stream::Args),
    /// Ask a question or give a task, to a running runtime or about a file.
    Ask(ask::Args),
    /// Show the intent and the objects that are parsed from a query. Needs no video.
    Parse(parse::Args),
    /// List a runtime's alerts, or cancel one. To set one: ask "Tell me when you see a person".
    Alerts(clients::AlertsArgs),
    /// Serve a running runtime's tools to an LLM planner, over the Model Context Protocol on stdio.
    Mcp(RemoteArgs),
    /// Erase a time span, or everything, from a runtime's memory or a stored one.
    Forget(forget::Args),
    /// Measure camera and object motion in files, as fast as possible.
    Motion(motion::Args),
    /// Measure latency on this device.
    Bench(bench::Args),
    /// Check the installation, and say how to get what is missing.
    Doctor(setup::DoctorArgs),
    /// Download ONNX Runtime and the models, and compile them for this device.
    Models,
    /// Measure accuracy on a labelled data set, or generate one.
    #[command(subcommand)]
    Eval(eval::Command),
    /// List the attached cameras and their formats.
    Cameras,
    /// Install this release and its models on a robot over SSH, as a systemd service.
    Deploy(crate::deploy::Options),
    /// Print the messages that running runtimes publish.
    Echo(clients::EchoArgs),
    /// Print the JSON Schema of a message type.
    Schema(clients::SchemaArgs),
    /// Print a shell completion script.
    Completions {
        /// The shell to write the script for.
        shell: clap_complete::Shell,
    },
}
