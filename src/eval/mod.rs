//! Scores egosense on a labelled folder. docs/evaluation.md gives the formats and the rules.

pub mod generate;
pub mod motion;
pub mod questions;
pub mod tasks;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::Message;
use crate::{Error, Result};

/// How many of a kind were right.
#[derive(Default, Serialize)]
pub struct Count {
    pub right: usize,
    pub of: usize,
}

/// A set's result, by kind.
#[derive(Default, Serialize)]
pub struct Scores {
    pub scores: BTreeMap<String, Count>,
}

impl Scores {
    fn add(&mut self, kind: &str, right: bool) {
        let count = self.scores.entry(kind.into()).or_default();
        (count.right, count.of) = (count.right + usize::from(right), count.of + 1);
    }
}

/// One row of a set, as it was judged.
#[derive(Serialize)]
pub struct Judged<T> {
    /// The row's line in its file.
    pub line: usize,
    /// Null for a row with no label.
    pub right: Option<bool>,
    pub result: T,
}

impl Message for Scores {
    const TYPE: &str = "scores";
}
impl<T: Serialize> Message for Judged<T> {
    const TYPE: &str = "judged";
}

/// The rows of a JSON Lines file, each with its line's number.
fn rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<(usize, T)>> {
    let refuse = |why: String| Error::Source(format!("{} {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty());
    let parse = |(number, line)| {
        let row =
            serde_json::from_str(line).map_err(|error| error.to_string().replace("at line 1 column", "at column"));
        row.map(|row| (number, row)).map_err(|error| refuse(format!("cannot be read at line {number}: {error}")))
    };
    let rows: Vec<_> = lines.map(parse).collect::<Result<_>>()?;
    if rows.is_empty() { Err(refuse("has no rows".into())) } else { Ok(rows) }
}
