//! The configuration file. Each key is parsed by the flag that it is named after, so both accept the same values.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::{Error, Result, text};

const FORMAT_VERSION: i64 = 1;
/// The value of one of these keys is a path if such a file or folder exists beside the configuration file.
const KEYS_THAT_MAY_BE_PATHS: [&str; 4] = ["source", "model", "detector", "verifier"];
/// The key of `run --camera`, and the name of the `[camera.LABEL]` tables.
pub const CAMERA_KEY: &str = "camera";
/// The keys that a `[camera.LABEL]` table may have.
const PER_CAMERA_KEYS: [&str; 8] =
    ["source", "topic", "resolution", "camera_format", "rotate", "mirror", "calibration", "mask"];

type Table = BTreeMap<Spanned<String>, Value>;
/// The values of each key, as they would be written on the command line.
pub type Defaults = BTreeMap<String, Vec<OsString>>;

/// Why a key or its value is refused.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("`{0}` is given twice")]
    Duplicate(String),
    #[error("there is no key `{key}`; the nearest is `{nearest}`")]
    Unknown { key: String, nearest: String },
    #[error("`{key}` cannot be this {found}")]
    WrongType { key: String, found: &'static str },
    #[error("{}", first_paragraph(.0))]
    InvalidValue(#[from] clap::Error),
}

/// Why a configuration file is refused.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("{0}")]
    Syntax(String),
    #[error("it is version {0}, and this release reads {FORMAT_VERSION}")]
    Version(Value),
    #[error("line {line}: {source}")]
    Key { line: usize, source: KeyError },
    #[error("[camera.{0}] has no source")]
    CameraWithoutSource(String),
}

/// clap's message on one line, without its usage and its tips.
fn first_paragraph(error: &clap::Error) -> String {
    let message = error.to_string();
    let lines: Vec<&str> = message.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

/// Parses the value of each key with its flag's parser.
pub struct KeyParser {
    /// The flag of each key.
    flags: BTreeMap<String, Arg>,
}

impl KeyParser {
    pub fn new(flags: BTreeMap<String, Arg>) -> Self {
        Self { flags }
    }

    /// Validates `value`, and returns it as the flag's raw values. Relative paths are resolved against `folder`.
    pub fn parse(&self, key: &str, value: &Value, folder: &Path) -> Result<Vec<OsString>, KeyError> {
        let arg = &self.flags[key];
        let value_type = arg.get_value_parser().type_id();
        let is_bool = value_type == TypeId::of::<bool>();
        // Such as `--web [ADDRESS]`: `true` gives the flag without a value, and `false` leaves it out.
        let has_optional_value = !is_bool && arg.get_num_args().is_some_and(|count| count.min_values() == 0);
        let is_path = |text: &str| {
            let may_be_path = KEYS_THAT_MAY_BE_PATHS.contains(&key) || text.ends_with(".toml");
            value_type == TypeId::of::<PathBuf>() || (may_be_path && folder.join(text).exists())
        };
        let flag = arg.get_long().map(|long| format!("--{long}"));
        let to_argument = |value: &Value| -> Result<OsString, KeyError> {
            let text: OsString = match value {
                Value::Boolean(true) if has_optional_value => return Ok(flag.clone().unwrap_or_default().into()),
                Value::String(text) if is_path(text) => folder.join(text).into(),
                Value::String(text) => text.into(),
                Value::Integer(_) | Value::Float(_) => value.to_string().into(),
                Value::Boolean(_) if is_bool => value.to_string().into(),
                _ => return Err(KeyError::WrongType { key: key.into(), found: value.type_str() }),
            };
            Ok(match &flag {
                Some(flag) => assignment(flag, text),
                None => text,
            })
        };
        let arguments = match value {
            Value::Boolean(false) if has_optional_value => Vec::new(),
            Value::Array(items) if matches!(arg.get_action(), ArgAction::Append) => {
                items.iter().map(to_argument).collect::<Result<_, _>>()?
            }
            _ => vec![to_argument(value)?],
        };
        let matches = Command::new("egosense").no_binary_name(true).arg(arg.clone()).try_get_matches_from(arguments)?;
        Ok(matches.get_raw(arg.get_id().as_str()).into_iter().flatten().map(OsString::from).collect())
    }

    /// Parses a table whose keys must be in `allowed`. `text` is the whole file, for the line numbers of errors.
    fn parse_table(&self, table: &Table, allowed: &[&str], text: &str, folder: &Path) -> Result<Defaults, FileError> {
        let mut defaults = Defaults::new();
        for (written, value) in table {
            let key = written.get_ref().replace('-', "_");
            let values = if defaults.contains_key(&key) {
                Err(KeyError::Duplicate(key.clone()))
            } else if allowed.contains(&key.as_str()) {
                self.parse(&key, value, folder)
            } else {
                Err(KeyError::Unknown { key: written.to_string(), nearest: nearest_key(&key, allowed).into() })
            };
            let at_line = |source| FileError::Key { line: text::line_at(text, written.span().start), source };
            defaults.insert(key, values.map_err(at_line)?);
        }
        Ok(defaults)
    }
}

/// `NAME=VALUE`.
fn assignment(name: &str, value: OsString) -> OsString {
    let mut joined = OsString::from(format!("{name}="));
    joined.push(value);
    joined
}

/// The allowed key with the smallest edit distance.
fn nearest_key<'a>(key: &str, allowed: &[&'a str]) -> &'a str {
    let key = key.to_lowercase();
    allowed.iter().copied().min_by_key(|known| strsim::damerau_levenshtein(known, &key)).unwrap_or_default()
}

/// What a configuration file sets.
#[derive(Default)]
pub struct ConfigFile {
    /// The top-level keys.
    pub defaults: Defaults,
    /// The keys of each `[camera.LABEL]` table, by label.
    pub cameras: BTreeMap<String, Defaults>,
}

impl ConfigFile {
    pub fn read(path: &Path, parser: &KeyParser) -> Result<Self> {
        let read = || Self::parse(&std::fs::read_to_string(path)?, path.parent().unwrap_or(path), parser);
        read().map_err(|error| {
            let cause = text::redact_passwords(&error.to_string());
            Error::Setting(format!("the configuration {} cannot be used: {cause}", path.display()))
        })
    }

    pub fn parse(text: &str, folder: &Path, parser: &KeyParser) -> Result<Self, FileError> {
        /// The file is parsed a second time into this, to get the positions of the cameras' keys.
        #[derive(Deserialize)]
        struct Cameras {
            camera: BTreeMap<String, Table>,
        }
        let mut table = text::toml::<Table>(text).map_err(FileError::Syntax)?;
        if let Some(version) = table.remove("version")
            && version.as_integer() != Some(FORMAT_VERSION)
        {
            return Err(FileError::Version(version));
        }
        let mut cameras = BTreeMap::new();
        if table.get(CAMERA_KEY).is_some_and(Value::is_table) {
            table.remove(CAMERA_KEY);
            for (label, camera) in text::toml::<Cameras>(text).map_err(FileError::Syntax)?.camera {
                cameras.insert(label, parser.parse_table(&camera, &PER_CAMERA_KEYS, text, folder)?);
            }
        }
        let allowed: Vec<&str> = parser.flags.keys().map(String::as_str).chain(["version"]).collect();
        let mut defaults = parser.parse_table(&table, &allowed, text, folder)?;
        // Each table's source becomes a `--camera LABEL=SOURCE`.
        for (label, camera) in &mut cameras {
            let Some(source) = camera.remove("source").and_then(|mut values| values.pop()) else {
                return Err(FileError::CameraWithoutSource(label.clone()));
            };
            defaults.entry(CAMERA_KEY.into()).or_default().push(assignment(label, source));
        }
        Ok(Self { defaults, cameras })
    }
}
