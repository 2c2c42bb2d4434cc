//! The commands. They join the other parts, and own stdout and the exit code.

mod ask;
mod bench;
mod clients;
mod config;
mod eval;
mod forget;
mod mcp;
mod output;
mod parse;
mod printer;
mod profile;
mod run;
mod service;
mod setup;
mod stream;
mod voice;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use config::Layers;
use output::{Output, progress};
use tracing_subscriber::prelude::*;

use crate::bench::Timings;
use crate::scene::Memory;
use crate::{Backend, Client, Endpoints, Error, Event, Result, Settings, Source, Summary, Tracker};

/// Motion and task answers from an egocentric camera.
#[derive(Parser)]
#[command(version, about = "Motion and task answers from an egocentric camera")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON Lines on stdout, and nothing else.
    #[arg(long, global = true)]
    json: bool,
    /// A TOML file of settings. Variables and flags override it.
    #[arg(long, global = true, env = "EGOSENSE_CONFIG", value_name = "FILE", help_heading = "Settings")]
    config: Option<PathBuf>,
    /// The device whose defaults to take [default: the one that is detected]
    #[arg(long, global = true, value_parser = profile::NAMES, help_heading = "Settings")]
    profile: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Publish motion and serve queries on zenoh, until stopped.
    Run(Box<run::Args>),
    /// Send a camera and a microphone to a runtime on another machine. It needs no models.
    Stream(stream::Args),
    /// Ask a running runtime, or ask about a file.
    Ask(ask::Args),
    /// Show how queries are read. It needs no video, and loads only the reader.
    Parse(parse::Args),
    /// List a running runtime's alerts, or cancel one. `ask "Tell me when you see a person"` sets one.
    Alerts(clients::Alerts),
    /// Offer a running runtime to a planner, as tools of the Model Context Protocol on stdio.
    Mcp(Remote),
    /// Erase a time span, or all, from a running runtime's memory or from --memory DIR.
    Forget(forget::Args),
    /// Read the motion of files, as fast as possible.
    Motion {
        /// Videos, photos, folders of frames or ROS bags.
        #[arg(required = true)]
        files: Vec<OsString>,
        /// Also print each movement.
        #[arg(long)]
        events: bool,
    },
    /// Measure latency on this device.
    Bench(bench::Args),
    /// Say what is missing, and how to get it.
    Doctor(setup::Doctor),
    /// Download ONNX Runtime and the models, and compile them for this device.
    Models,
    /// Score a labelled folder, or generate one.
    #[command(subcommand)]
    Eval(eval::Command),
    /// List the cameras that are attached.
    Cameras,
    /// Install this release and its models on a robot, as a service. --config FILE becomes its configuration.
    Deploy(crate::deploy::Options),
    /// Print what running runtimes publish.
    Echo(clients::Echo),
    /// Print a message's JSON Schema.
    Schema(clients::Schema),
    /// Print a shell's completions.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

/// Which runtime a command is for.
#[derive(clap::Args)]
struct Remote {
    /// The runtime, or '*' for all [default: the only one alive]
    #[arg(long)]
    name: Option<String>,
    /// Where the runtime or a router listens [default: tcp/127.0.0.1:7447]
    #[arg(long, value_name = "ENDPOINT")]
    connect: Vec<String>,
    /// How long to wait for its answer.
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    timeout: Duration,
}

fn connect(connect: Vec<String>, settings: &Settings) -> Result<Client> {
    Client::connect(&Endpoints { listen: Vec::new(), connect, config: settings.zenoh_config.clone() })
}

impl Remote {
    fn connect(&self, settings: &Settings) -> Result<Client> {
        connect(self.connect.clone(), settings)
    }

    /// The stored memories that stand in for a runtime, if a folder is named: its own, and those of several cameras.
    fn folders(&self, settings: &Settings) -> Result<Option<Vec<PathBuf>>> {
        let Some(folder) = &settings.memory else { return Ok(None) };
        if self.name.is_some() || !self.connect.is_empty() {
            return Err(Error::Setting("give either --memory, or a runtime's --name or --connect".into()));
        }
        let mut found: Vec<PathBuf> =
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        found.retain(|inner| Memory::is_a_cameras(inner));
        found.extend(Memory::exists(folder).then(|| folder.clone()));
        found.sort();
        match found.is_empty() {
            true => Err(Error::Setting(format!("{} holds no memory", folder.display()))),
            false => Ok(Some(found)),
        }
    }
}

fn on_interrupt(handler: impl FnMut() + Send + 'static) -> Result<()> {
    ctrlc::set_handler(handler).map_err(|error| Error::Backend(format!("cannot watch for Ctrl-C: {error}")))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.parse::<f64>().ok().filter(|number| *number > 0.0 && *number <= 1e7);
    number.map(Duration::from_secs_f64).ok_or("give a number of seconds from above 0 to 10000000")
}

/// Reads a file's first frame, so that a bad one is refused before any model loads or any port is taken.
fn check_source(source: &Source, settings: &Settings) -> Result<()> {
    settings.check()?;
    if settings.topic.is_some() && settings.calibration.is_none() && !source.is_bag() {
        tracing::warn!("--topic chooses among a bag's topics, and {source} is no bag");
    }
    if let Source::Path(_) = source {
        crate::capture::Stream::open(source, settings.capture())?.next(&mut crate::Frame::default())?;
    }
    Ok(())
}

fn report(error: &Error) {
    let _ = writeln!(std::io::stderr(), "egosense: {error}");
}

/// One bad file does not keep the others from being read.
fn motion(files: &[OsString], events: bool, settings: &Settings, output: Output) -> Result<()> {
    if files.iter().flat_map(Source::parse).any(|source| source.uses_argus()) {
        service::leave_on_interrupt()?;
    }
    let mut tracker = None;
    let mut failure = None;
    for file in files {
        let mut summary = Summary::default();
        let read = Source::parse(file).and_then(|source| {
            let tracker = match &mut tracker {
                Some(tracker) => tracker,
                None => check_source(&source, settings)
                    .and_then(|()| Tracker::new(settings))
                    .map(|new| tracker.insert(new))?,
            };
            let bar = progress("{spinner} read {pos} frames");
            let print = |ended: &[Event]| {
                ended.iter().filter(|_| events).try_for_each(|event| bar.suspend(|| output.print(event)))
            };
            let read = tracker.summarise_into(&source, &mut summary, |motion, ended| {
                bar.inc(u64::from(!output.json));
                output.print_json(motion).and_then(|()| print(ended))
            });
            print(tracker.finish()).and(read)
        });
        if summary.frames > 0 {
            output.print(&summary)?;
        }
        match read {
            Err(error @ Error::Source(_)) => failure.replace(error).iter().for_each(report),
            other => other?,
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Logs go to stderr. `EGOSENSE_LOG=egosense=debug` adds each stage's time.
fn install_logging(timings: Option<Timings>) {
    use tracing_subscriber::filter::{EnvFilter, Targets};
    let filter =
        EnvFilter::new(crate::cache::variable("EGOSENSE_LOG").unwrap_or("egosense=info".into()).to_string_lossy());
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    let log = log
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::CLOSE)
        .log_internal_errors(false)
        .with_target(false);
    let timings =
        timings.map(|timings| timings.with_filter(Targets::new().with_target("egosense", tracing::Level::DEBUG)));
    tracing_subscriber::registry().with(log.with_filter(filter)).with(timings).init();
}

fn dispatch(Cli { command, json, config, settings, .. }: Cli, layers: &Layers) -> Result<()> {
    // The protocol has stdout to itself, and loads no library that prints.
    let output = if matches!(command, Command::Mcp(_)) { Output { json } } else { Output::reserve(json)? };
    let timings = Timings::default();
    let settings = &settings;
    install_logging(matches!(command, Command::Bench(_)).then(|| timings.clone()));
    // A robot's configuration names its own files.
    if !matches!(command, Command::Deploy(_)) {
        settings.check()?;
    }
    if layers.profile.name != "cpu" && settings.backend == Backend::Auto && matches!(command, Command::Run(_)) {
        let fault = crate::compute::Compute::select(Backend::Tensorrt, false).err();
        fault.inspect(|fault| tracing::warn!("this Jetson will run on its CPU: {fault}"));
    }
    match command {
        Command::Run(args) => run::run(*args, settings, layers, output),
        Command::Stream(args) => stream::run(args, settings, output),
        Command::Ask(args) => ask::run(args, settings, layers, output),
        Command::Parse(args) => parse::run(&args, settings, output),
        Command::Alerts(args) => clients::alerts(&args, settings, output),
        Command::Mcp(remote) => mcp::run(remote, settings),
        Command::Forget(args) => forget::run(args, settings, output),
        Command::Motion { files, events } => motion(&files, events, settings, output),
        Command::Bench(args) => bench::run(args, settings, &timings, output),
        Command::Doctor(args) => setup::doctor(args, settings, layers.profile.name, output),
        Command::Models => setup::models(settings),
        Command::Eval(command) => eval::run(command, settings, output),
        Command::Cameras => setup::cameras(output),
        Command::Deploy(options) => setup::deploy(&options, settings, config.as_deref(), output),
        Command::Echo(args) => clients::echo(args, settings, output),
        Command::Schema(args) => clients::schema(&args, output),
        Command::Completions { shell } => clients::completions(shell, output),
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let mut leaves_threads = false;
    let result = Layers::read(std::env::args_os().collect()).and_then(|layers| {
        let cli = layers.cli(None)?;
        leaves_threads = matches!(cli.command, Command::Run(_) | Command::Stream(_));
        dispatch(cli, &layers)
    });
    let code = match result.or_else(output::unless_reader_left) {
        Ok(()) => 0,
        Err(error) => {
            report(&error);
            error.exit_code()
        }
    };
    if leaves_threads { service::leave(code) } else { code.into() }
}
