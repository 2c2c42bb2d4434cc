//! Reads the JSON Lines files that hold a data set's labels.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Query, Result};

/// A row that asks one query about one video.
pub(super) trait QueryRow: DeserializeOwned {
    fn query(&self) -> &str;
    /// The path, relative to the data set's folder.
    fn video(&self) -> &Path;
}

/// Reads the rows of a JSON Lines file, each with its line number. A file with no rows is an error.
pub(super) fn read_rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<(usize, T)>> {
    let invalid = |reason: String| Error::Source(format!("{} {reason}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| invalid(format!("cannot be read: {error}")))?;
    let mut rows = Vec::new();
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if line.trim().is_empty() {
            continue;
        }
        let row = serde_json::from_str(line).map_err(|error| {
            // The parser sees one line at a time, so its own line number would mislead.
            let cause = error.to_string().replace("at line 1 column", "at column");
            invalid(format!("cannot be read at line {number}: {cause}"))
        })?;
        rows.push((number, row));
    }
    if rows.is_empty() {
        return Err(invalid("has no rows".into()));
    }
    Ok(rows)
}

/// Reads the rows of `folder/name`, sorted by video. The rows of one video keep their order.
///
/// It checks every query and video path, so that a bad row is found before any model is loaded.
pub(super) fn read_rows_by_video<T: QueryRow>(folder: &Path, name: &str) -> Result<Vec<(usize, T)>> {
    let file = folder.join(name);
    let mut rows: Vec<(usize, T)> = read_rows(&file)?;
    for (line, row) in &rows {
        let invalid =
            |reason: String| Error::Source(format!("{} cannot be used at line {line}: {reason}", file.display()));
        Query::new(row.query()).map_err(|error| invalid(error.to_string()))?;
        let video = folder.join(row.video());
        if !video.exists() {
            return Err(invalid(format!("{} does not exist", video.display())));
        }
    }
    rows.sort_by(|(_, a), (_, b)| a.video().cmp(b.video()));
    Ok(rows)
}
