//! The `egosense` command line: it parses the arguments, runs one command, and owns stdout and the exit code.
//!
//! `args` lists the commands, `config` merges their flags with the environment and the configuration file, and `help`
//! decides what each `--help` shows. Most other files implement the command that they are named after.

mod args;
mod ask;
mod bench;
mod clients;
mod completions;
mod config;
mod config_file;
mod eval;
mod forget;
mod help;
mod mcp;
mod motion;
mod output;
mod parse;
mod printer;
mod profile;
mod remote;
mod run;
mod service;
mod setup;
mod stream;
mod validate;
mod voice;

use std::io::IsTerminal;
use std::process::ExitCode;

use args::{Cli, Command};
use config::ConfigLayers;
use output::Output;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::bench::Timings;
use crate::compute::Compute;
use crate::{Backend, Result};

/// Sends logs to stderr, where `EGOSENSE_LOG=egosense=debug` adds each stage's time. `timings` collects those times for
/// `bench`, whatever the log level.
fn install_logging(timings: Option<Timings>) {
    let directives = crate::cache::env_var("EGOSENSE_LOG").unwrap_or("egosense=info".into());
    let log = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_span_events(FmtSpan::CLOSE)
        .log_internal_errors(false)
        .with_target(false)
        .with_filter(EnvFilter::new(directives.to_string_lossy()));
    let timings =
        timings.map(|timings| timings.with_filter(Targets::new().with_target("egosense", tracing::Level::DEBUG)));
    tracing_subscriber::registry().with(log).with(timings).init();
}

fn dispatch(Cli { command, json, config, settings, .. }: Cli, layers: &ConfigLayers) -> Result<()> {
    // The MCP transport writes to stdout itself, and that command loads no library that prints.
    let output = if matches!(command, Command::Mcp(_)) { Output { json } } else { Output::reserve(json)? };
    let timings = Timings::default();
    let settings = &settings;
    install_logging(matches!(command, Command::Bench(_)).then(|| timings.clone()));
    // The configuration that is deployed names files on the robot, which need not exist here.
    if !matches!(command, Command::Deploy(_)) {
        settings.check()?;
    }
    let expects_gpu = layers.profile.name != "cpu" && settings.backend == Backend::Auto;
    if expects_gpu
        && matches!(command, Command::Run(_))
        && let Err(error) = Compute::select(Backend::Tensorrt, false)
    {
        tracing::warn!("this Jetson will run on its CPU: {error}");
    }
    match command {
        Command::Run(args) => run::run(*args, settings, |camera| Ok(layers.resolve(Some(camera))?.settings), output),
        Command::Stream(args) => stream::run(args, settings, output),
        Command::Ask(args) => ask::run(args, settings, &layers.settings_given_as_flags(), output),
        Command::Parse(args) => parse::run(&args, settings, output),
        Command::Alerts(args) => clients::alerts(&args, settings, output),
        Command::Mcp(remote) => mcp::run(remote, settings),
        Command::Forget(args) => forget::run(args, settings, output),
        Command::Motion(args) => motion::run(&args, settings, output),
        Command::Bench(args) => bench::run(args, settings, &timings, output),
        Command::Doctor(args) => setup::doctor(args, settings, layers.profile.name, output),
        Command::Models => setup::models(settings),
        Command::Eval(command) => eval::run(command, settings, output),
        Command::Cameras => setup::cameras(output),
        Command::Deploy(options) => setup::deploy(&options, settings, config.as_deref(), output),
        Command::Echo(args) => clients::echo(args, settings, output),
        Command::Schema(args) => clients::schema(&args, output),
        Command::Completions { shell } => completions::run(shell, output),
    }
}

/// Runs the command line.
pub fn main() -> ExitCode {
    let mut has_background_threads = false;
    let result = ConfigLayers::read(std::env::args_os().collect()).and_then(|layers| {
        let cli = layers.resolve(None)?;
        has_background_threads = matches!(cli.command, Command::Run(_) | Command::Stream(_));
        dispatch(cli, &layers)
    });
    let code = output::exit_code(result);
    if has_background_threads { service::exit_immediately(code) } else { code.into() }
}
