//! Merges the layers of configuration: flags override environment variables, which override the configuration file,
//! which overrides the device's profile.
//!
//! Every setting, and every flag of `run` and `stream`, has a configuration key and a variable that are derived from
//! its name. A key's value becomes its flag's default, so all the layers are checked by the same parser.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};

use super::args::{self, Cli};
use super::config_file::{CAMERA_KEY, ConfigFile, Defaults, KeyParser};
use super::profile::Profile;
use super::{help, output};
use crate::scene::Memory;
use crate::{Error, Result, Settings, text};

/// The commands whose own flags also have configuration keys and variables.
const CONFIGURABLE_COMMANDS: [&str; 2] = ["run", "stream"];
/// These apply to one invocation, so they have no configuration key.
const FLAGS_WITHOUT_KEY: [&str; 2] = ["json", "config"];

/// The configuration key of an argument.
fn key_of(arg: &Arg) -> String {
    arg.get_long().unwrap_or(arg.get_id().as_str()).replace('-', "_")
}

/// Gives an argument its environment variable and its value from `defaults`. `command` is the command being run.
fn with_lower_layers(mut arg: Arg, command: Option<&str>, defaults: &Defaults) -> Arg {
    let key = key_of(&arg);
    match key.as_str() {
        "json" => return arg,
        // This machine's EGOSENSE_CONFIG must not replace the robot's configuration.
        "config" if command == Some("deploy") => return arg.env(None),
        // A configured folder would make `ask` and `forget` bypass the running runtime.
        "memory" if command != Some("run") => return arg,
        _ => {}
    }
    let variable = match arg.get_env() {
        Some(name) => name.display().to_string(),
        None => format!("EGOSENSE_{}", key.to_uppercase()),
    };
    // An empty variable counts as unset.
    arg = if crate::cache::env_var(&variable).is_some() { arg.env(variable) } else { arg.env(None) };
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        // A switch takes `=false`, so that a flag can turn off what a file has turned on.
        arg = arg
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .required(false)
            .value_parser(BoolishValueParser::new())
            .default_missing_value("true")
            .default_value("false")
            .hide_possible_values(true)
            .hide_default_value(true);
    }
    // Help must not show a token, or a password in a URL.
    match defaults.get(&key) {
        Some(values) => arg.default_values(values).hide_default_value(true).hide_env(true),
        None => arg.hide_env(true),
    }
}

/// The parser of the command line, with the environment and `defaults` beneath the flags.
fn layered_parser(command: Option<&str>, defaults: &Defaults) -> Command {
    let add_layers = |arg| with_lower_layers(arg, command, defaults);
    let mut parser = Cli::command().mut_args(add_layers);
    // `doctor` shares some flags with `run`, to look for ROS where `run` would.
    for name in CONFIGURABLE_COMMANDS.into_iter().chain(["doctor"]) {
        parser = parser.mut_subcommand(name, |subcommand| subcommand.mut_args(add_layers));
    }
    parser
}

/// The parser of every configuration key.
fn key_parser() -> KeyParser {
    let parser = layered_parser(None, &Defaults::new());
    let commands = CONFIGURABLE_COMMANDS.into_iter().filter_map(|name| parser.find_subcommand(name));
    let flags = commands
        .flat_map(Command::get_arguments)
        .chain(parser.get_arguments())
        .map(|arg| (key_of(arg), arg.clone().env(None)))
        .filter(|(key, _)| !FLAGS_WITHOUT_KEY.contains(&key.as_str()));
    KeyParser::new(flags.collect())
}

/// The environment variable of the flag that clap refused, if that variable is set.
fn variable_behind(error: &clap::Error) -> Option<String> {
    let usage = error.get(ContextKind::InvalidArg)?.to_string();
    let flag = usage.strip_prefix("--")?.split([' ', '[', '=']).next()?;
    let variable = format!("EGOSENSE_{}", flag.to_uppercase().replace('-', "_"));
    crate::cache::env_var(&variable).is_some().then_some(variable)
}

/// Prints the help, the version or a usage error, and exits. Unlike clap's own `exit`, it fails if the help cannot be
/// written, and it keeps passwords out of an error.
fn print_and_exit(error: &clap::Error) -> ! {
    if !error.use_stderr() {
        let written = error.print().and_then(|()| std::io::stdout().flush());
        std::process::exit(output::exit_code(written.map_err(Error::at("standard output"))).into());
    }
    let original = error.to_string();
    let mut message = text::redact_passwords(&original);
    if let Some(variable) = variable_behind(error) {
        message += &format!("The variable {variable} sets it too.\n");
    }
    if message == original {
        // This keeps clap's colours.
        error.exit();
    }
    let _ = std::io::stderr().write_all(message.as_bytes());
    std::process::exit(error.exit_code())
}

fn parse_or_exit(parser: Command, arguments: &[OsString]) -> ArgMatches {
    parser.try_get_matches_from(arguments).unwrap_or_else(|error| print_and_exit(&error))
}

/// Refuses `--mirror false` and `ask --speak gst:…`, where the value would be taken for a source or a word of the query.
fn check_optional_values(arguments: &[OsString]) -> Result<()> {
    let is_ask = arguments.iter().any(|argument| argument == "ask");
    for [flag, value] in arguments.array_windows() {
        let flag = flag.to_string_lossy();
        let value = value.to_string_lossy();
        let lacks_equals = match &*flag {
            "--speak" | "--microphone" => is_ask && value.starts_with("gst:"),
            "--mirror" | "--hardware-decoding" => value == "true" || value == "false",
            _ => false,
        };
        if lacks_equals {
            return Err(Error::Setting(format!("write {flag}={}, with no space", text::redact_passwords(&value))));
        }
    }
    Ok(())
}

/// The command line, and the configuration file and the profile that it selects.
pub struct ConfigLayers {
    arguments: Vec<OsString>,
    /// The name of the command being run.
    command: Option<String>,
    pub profile: Profile,
    file: ConfigFile,
}

impl ConfigLayers {
    /// Reads the file and the profile. It exits on a usage error, and after printing the help or the version.
    pub fn read(arguments: Vec<OsString>) -> Result<Self> {
        check_optional_values(&arguments)?;
        let no_defaults = Defaults::new();
        // The first pass serves `--help` and finds the command, which decides the variables that the second pass reads.
        let matches = parse_or_exit(help::arrange(layered_parser(None, &no_defaults)), &arguments);
        let command = matches.subcommand_name().map(String::from);
        let matches = parse_or_exit(layered_parser(command.as_deref(), &no_defaults), &arguments);
        let file = match matches.get_one::<PathBuf>("config") {
            Some(path) => ConfigFile::read(path, &key_parser())?,
            None => ConfigFile::default(),
        };
        let profile_in_file = file.defaults.get("profile").and_then(|names| names.first()?.to_str());
        let profile = Profile::find(matches.get_one::<String>("profile").map(String::as_str).or(profile_in_file))?;
        Ok(Self { arguments, command, profile, file })
    }

    /// The long names of the settings that are given on the command line itself.
    pub fn settings_given_as_flags(&self) -> Vec<String> {
        let parser = layered_parser(self.command.as_deref(), &Defaults::new());
        let Ok(matches) = parser.try_get_matches_from(&self.arguments) else { return Vec::new() };
        <Settings as clap::Args>::augment_args(Command::new("settings"))
            .get_arguments()
            .filter(|arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine))
            .filter_map(|arg| arg.get_long().map(String::from))
            .collect()
    }

    /// Merges all the layers. With `camera`, that camera's table in the file applies too.
    pub fn resolve(&self, camera: Option<&str>) -> Result<Cli> {
        let mut profile = self.profile.settings.clone();
        let profile_budget = profile.remove("memory_budget").and_then(|budget| budget.try_into().ok());
        let key_parser = key_parser();
        let mut defaults = Defaults::new();
        for (key, value) in profile {
            let values = key_parser.parse(&key, &value, Path::new(""));
            defaults.insert(key, values.map_err(|error| Error::Setting(error.to_string()))?);
        }
        defaults.extend(self.file.defaults.clone());
        if let Some(table) = camera.and_then(|camera| self.file.cameras.get(camera)) {
            defaults.extend(table.clone());
        }

        let matches = parse_or_exit(layered_parser(self.command.as_deref(), &defaults), &self.arguments);
        let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| print_and_exit(&error));
        if let (args::Command::Run(args), Some(run)) = (&mut cli.command, matches.subcommand_matches("run")) {
            args.choose_source_or_cameras(run.value_source("source").cmp(&run.value_source(CAMERA_KEY)));
        }
        let settings = &mut cli.settings;
        if let (Some(folder), Some(camera)) = (&mut settings.memory, camera) {
            *folder = Memory::folder_for(folder, camera);
        }
        // A stored memory keeps its own budget, since a smaller one would drop what it holds.
        if !settings.memory.as_deref().is_some_and(Memory::exists) {
            settings.memory_budget = settings.memory_budget.or(profile_budget);
        }
        Ok(cli)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_commands_are_well_formed_under_every_profile() {
        layered_parser(Some("run"), &Defaults::new()).debug_assert();
        for name in crate::cli::profile::NAMES {
            let arguments = ["egosense", "doctor", "--profile", name].map(OsString::from);
            let layers = ConfigLayers::read(arguments.into()).unwrap();
            assert_eq!(layers.resolve(None).unwrap().settings.hardware_decoding, name != "cpu");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_file_is_read_or_refused_by_its_line(
            lines in prop::collection::vec(
                r#"(\[camera(\.[a-c])?\]|(web|rotate|mirror|source|listen|camera|ros|[a-z_-]{1,9}) = (true|false|-?[0-9]{1,22}|"[ -~]{0,9}"|\[("a",)?\]|\{\}))"#,
                0..4,
            ),
        ) {
            if let Err(error) = ConfigFile::parse(&lines.join("\n"), Path::new(""), &key_parser()) {
                let why = error.to_string();
                prop_assert!((why.starts_with("line ") || why.ends_with("has no source")) && !why.contains('\n'), "{why}");
            }
        }
    }
}
