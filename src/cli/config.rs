//! Reads the command line over the environment, the configuration file and the device's profile.
//!
//! Every setting and every flag of `run` and `stream` has a key and a variable, which are made from its name. A key's
//! value becomes its flag's default, so all three ways are checked by the same parser.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command, CommandFactory, FromArgMatches};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::Cli;
use super::profile::Profile;
use crate::scene::Memory;
use crate::{Error, Result, text};

const FORMAT_VERSION: i64 = 1;
/// The commands whose own flags can be set.
const SERVICES: [&str; 2] = ["run", "stream"];
/// These say how one invocation goes.
const FLAGS_ONLY: [&str; 2] = ["json", "config"];
/// Only for `run`: to `ask`, it would mean not to ask the runtime.
const MEMORY: &str = "memory";
/// Their values are paths if such a file or folder lies beside the configuration.
const MAY_BE_PATHS: [&str; 4] = ["source", "model", "detector", "verifier"];
const CAMERA: &str = "camera";
const CAMERA_KEYS: [&str; 8] =
    ["source", "topic", "resolution", "camera_format", "rotate", "mirror", "calibration", "mask"];

type Table = BTreeMap<Spanned<String>, Value>;
/// Each key's values, as a flag would give them.
type Defaults = BTreeMap<String, Vec<OsString>>;

fn key(arg: &Arg) -> String {
    arg.get_long().unwrap_or(arg.get_id().as_str()).replace('-', "_")
}

/// Gives the arguments that `command` takes their variables and `defaults`.
fn prepared(command: Option<&str>, defaults: &Defaults) -> Command {
    let prepare = |mut arg: Arg| {
        let key = key(&arg);
        if key == "config" && command == Some("deploy") {
            // It would take the place of the robot's own.
            return arg.env(None);
        }
        let variable =
            arg.get_env().map_or(format!("EGOSENSE_{}", key.to_uppercase()), |name| name.display().to_string());
        let is_set = crate::cache::variable(&variable).is_some();
        if key == "json" || (key == MEMORY && command != Some("run")) {
            return arg;
        }
        arg = if is_set { arg.env(variable) } else { arg.env(None) };
        if matches!(arg.get_action(), ArgAction::SetTrue) {
            // So that a flag can also switch off what a file has switched on.
            arg = arg.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL").required(false);
            arg = arg.value_parser(BoolishValueParser::new()).default_missing_value("true").default_value("false");
            arg = arg.hide_possible_values(true).hide_default_value(true);
        }
        // Help must not show a token, or a password in a URL.
        match defaults.get(&key) {
            Some(values) => arg.default_values(values).hide_default_value(true).hide_env(true),
            None => arg.hide_env(true),
        }
    };
    // `doctor` has some of their flags, to look for ROS where `run` would.
    SERVICES
        .into_iter()
        .chain(["doctor"])
        .fold(Cli::command().mut_args(prepare), |cli, name| cli.mut_subcommand(name, |sub| sub.mut_args(prepare)))
}

/// Reads keys by way of their flags.
struct Reader {
    known: BTreeMap<String, Arg>,
    /// Paths in the file start from its folder.
    folder: PathBuf,
}

impl Reader {
    fn new(folder: &Path) -> Self {
        let cli = prepared(None, &Defaults::new());
        let own = SERVICES.into_iter().filter_map(|name| cli.find_subcommand(name)).flat_map(Command::get_arguments);
        let all = own.chain(cli.get_arguments()).map(|arg| (key(arg), arg.clone().env(None)));
        let known = all.filter(|(key, _)| !FLAGS_ONLY.contains(&&**key)).collect();
        Self { known, folder: folder.into() }
    }

    fn values(&self, key: &str, value: &Value) -> Result<Vec<OsString>, String> {
        let arg = &self.known[key];
        let parses = arg.get_value_parser().type_id();
        let flag = arg.get_long().map(|long| format!("--{long}"));
        let is_switch =
            parses != TypeId::of::<bool>() && arg.get_num_args().is_some_and(|count| count.min_values() == 0);
        let word = |value: &Value| {
            let text: OsString = match value {
                Value::Boolean(true) if is_switch => return Ok(flag.clone().unwrap_or_default().into()),
                Value::String(text) if parses == TypeId::of::<PathBuf>() => self.folder.join(text).into(),
                Value::String(text)
                    if (MAY_BE_PATHS.contains(&key) || text.ends_with(".toml")) && self.folder.join(text).exists() =>
                {
                    self.folder.join(text).into()
                }
                Value::String(text) => text.into(),
                Value::Integer(_) | Value::Float(_) => value.to_string().into(),
                Value::Boolean(_) if parses == TypeId::of::<bool>() => value.to_string().into(),
                _ => return Err(format!("`{key}` cannot be this {}", value.type_str())),
            };
            Ok(OsString::from_iter([flag.as_ref().map_or(String::new(), |flag| format!("{flag}=")).into(), text]))
        };
        let words = match value {
            Value::Boolean(false) if is_switch => Vec::new(),
            Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => {
                items.iter().map(word).collect::<Result<_, _>>()?
            }
            _ => vec![word(value)?],
        };
        let alone = Command::new("egosense").no_binary_name(true).arg(arg.clone());
        let found = alone.try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            let lines: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
            lines.join(" ").trim_start_matches("error: ").to_owned()
        })?;
        Ok(found.get_raw(arg.get_id().as_str()).into_iter().flatten().map(OsString::from).collect())
    }

    fn table<'a>(
        &self,
        text: &str,
        table: &Table,
        allowed: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Defaults, String> {
        let mut defaults = Defaults::new();
        for (written, value) in table {
            let key = written.get_ref().replace('-', "_");
            let values =
                match allowed.clone().min_by_key(|known| strsim::damerau_levenshtein(known, &key.to_lowercase())) {
                    _ if defaults.contains_key(&key) => Err(format!("`{key}` is given twice")),
                    Some(nearest) if nearest == key => self.values(&key, value),
                    nearest => {
                        Err(format!("there is no key `{written}`; the nearest is `{}`", nearest.unwrap_or_default()))
                    }
                };
            defaults.insert(
                key,
                values.map_err(|why| format!("line {}: {why}", text::line_at(text, written.span().start)))?,
            );
        }
        Ok(defaults)
    }
}

/// What a configuration file sets.
#[derive(Default)]
struct File {
    defaults: Defaults,
    cameras: BTreeMap<String, Defaults>,
}

impl File {
    fn read(path: &Path) -> Result<Self> {
        let read = std::fs::read_to_string(path).map_err(|error| error.to_string());
        (read.and_then(|text| Self::parse(&text, path.parent().unwrap_or(path)))).map_err(|why| {
            Error::Setting(format!(
                "the configuration {} cannot be used: {}",
                path.display(),
                text::without_passwords(&why)
            ))
        })
    }

    fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Cameras {
            camera: BTreeMap<String, Table>,
        }
        let mut table = text::toml::<Table>(text)?;
        let reader = Reader::new(folder);
        let mut cameras = BTreeMap::new();
        if let Some(version) = table.remove("version").filter(|version| version.as_integer() != Some(FORMAT_VERSION)) {
            return Err(format!("it is version {version}, and this release reads {FORMAT_VERSION}"));
        }
        if table.get(CAMERA).is_some_and(Value::is_table) {
            table.remove(CAMERA);
            for (name, own) in text::toml::<Cameras>(text)?.camera {
                cameras.insert(name, reader.table(text, &own, CAMERA_KEYS.into_iter())?);
            }
        }
        let mut defaults = reader.table(text, &table, reader.known.keys().map(String::as_str).chain(["version"]))?;
        for (name, own) in &mut cameras {
            let source = own
                .remove("source")
                .and_then(|mut values| values.pop())
                .ok_or(format!("[camera.{name}] has no source"))?;
            defaults.entry(CAMERA.into()).or_default().push(OsString::from_iter([format!("{name}=").into(), source]));
        }
        Ok(Self { defaults, cameras })
    }
}

/// The command line, with all that lies under it.
pub struct Layers {
    words: Vec<OsString>,
    command: Option<String>,
    pub profile: Profile,
    file: File,
}

/// Ends the process for a mistake or a request for help, as clap does.
fn leave(error: &clap::Error) -> ! {
    let plain = error.to_string();
    let flag = error.get(clap::error::ContextKind::InvalidArg).map(ToString::to_string);
    let name = flag.and_then(|flag| {
        Some(flag.strip_prefix("--")?.split([' ', '[', '=']).next()?.to_uppercase().replace('-', "_"))
    });
    let variable = name.map(|name| format!("EGOSENSE_{name}")).filter(|name| crate::cache::variable(name).is_some());
    let text = text::without_passwords(&plain)
        + &variable.map_or(String::new(), |name| format!("The variable {name} sets it too.\n"));
    if error.use_stderr() && text != plain {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
        std::process::exit(error.exit_code());
    }
    error.exit()
}

impl Layers {
    pub fn read(words: Vec<OsString>) -> Result<Self> {
        // Either would become a source, or a word of the query.
        for [flag, value] in words.array_windows().map(|pair| pair.each_ref().map(|word| word.to_string_lossy())) {
            let is_device = ["--speak", "--microphone"].contains(&&*flag)
                && value.starts_with("gst:")
                && words.iter().any(|word| word == "ask");
            if is_device
                || (["--mirror", "--hardware-decoding"].contains(&&*flag) && ["true", "false"].contains(&&*value))
            {
                return Err(Error::Setting(format!("write {flag}={}, with no space", text::without_passwords(&value))));
            }
        }
        let read = |command| {
            prepared(command, &Defaults::new()).try_get_matches_from(&words).unwrap_or_else(|error| leave(&error))
        };
        let command = read(None).subcommand_name().map(String::from);
        let first = read(command.as_deref());
        let file = first.get_one::<PathBuf>("config").map_or(Ok(File::default()), |path| File::read(path))?;
        let named = file.defaults.get("profile").and_then(|names| names.first()?.to_str());
        let profile = Profile::find(first.get_one::<String>("profile").map(String::as_str).or(named))?;
        Ok(Self { words, command, profile, file })
    }

    /// The long names of the settings that the command line itself gives.
    pub(super) fn given_settings(&self) -> Vec<String> {
        let Ok(found) = prepared(self.command.as_deref(), &Defaults::new()).try_get_matches_from(&self.words) else {
            return Vec::new();
        };
        let settings = <crate::Settings as clap::Args>::augment_args(Command::new("settings"));
        let given = settings
            .get_arguments()
            .filter(|arg| found.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine));
        given.filter_map(|arg| arg.get_long().map(String::from)).collect()
    }

    /// As it is for one of several cameras, or for no particular one.
    pub(super) fn cli(&self, camera: Option<&str>) -> Result<Cli> {
        let reader = Reader::new(Path::new(""));
        let mut settings = self.profile.settings.clone();
        let budget = settings.remove("memory_budget").and_then(|budget| budget.try_into().ok());
        let of_profile = settings.iter().map(|(key, value)| Ok((key.clone(), reader.values(key, value)?)));
        let mut defaults = of_profile.collect::<Result<Defaults, String>>().map_err(Error::Setting)?;
        let own = camera.and_then(|camera| self.file.cameras.get(camera));
        defaults.extend(self.file.defaults.clone().into_iter().chain(own.cloned().unwrap_or_default()));

        let found = prepared(self.command.as_deref(), &defaults).try_get_matches_from(&self.words);
        let found = found.unwrap_or_else(|error| leave(&error));
        let mut cli = Cli::from_arg_matches(&found).unwrap_or_else(|error| leave(&error));
        if let (super::Command::Run(args), Some(run)) = (&mut cli.command, found.subcommand_matches("run")) {
            args.prefer(run.value_source("source").cmp(&run.value_source(CAMERA)));
        }
        let settings = &mut cli.settings;
        settings.memory = settings
            .memory
            .take()
            .map(|folder| camera.map_or(folder.clone(), |camera| Memory::folder_for(&folder, camera)));
        // A stored memory keeps its own budget, since a smaller one would drop what it holds.
        if !settings.memory.as_deref().is_some_and(Memory::exists) {
            settings.memory_budget = settings.memory_budget.or(budget);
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
        prepared(Some("run"), &Defaults::new()).debug_assert();
        for name in super::super::profile::NAMES {
            let layers = Layers::read(["egosense", "doctor", "--profile", name].map(OsString::from).into()).unwrap();
            assert_eq!(layers.cli(None).unwrap().settings.hardware_decoding, name != "cpu");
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
            if let Err(why) = File::parse(&lines.join("\n"), Path::new("")) {
                prop_assert!((why.starts_with("line ") || why.ends_with("has no source")) && !why.contains('\n'), "{why}");
            }
        }
    }
}
