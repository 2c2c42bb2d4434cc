//! A performance budget: the user's limits on a run's figures.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::report::{FIGURES, PERCENTILES, Report, STAGES};
use crate::message::Message;
use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or a stage's p50_ms, p95_ms or p99_ms")]
enum Entry {
    Figure(f64),
    Stage(BTreeMap<String, f64>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BudgetFile {
    version: Option<u32>,
    #[serde(default)]
    most: BTreeMap<String, Entry>,
    #[serde(default)]
    least: BTreeMap<String, Entry>,
}

/// One limit, and whether the run met it.
#[derive(Serialize)]
pub struct Verdict {
    pub figure: String,
    /// `most` or `least`.
    pub bound: &'static str,
    pub limit: f64,
    /// `None` if the figure was not measured, which fails the limit.
    pub measured: Option<f64>,
    pub ok: bool,
}

impl Message for Verdict {
    const TYPE: &str = "verdict";
}

#[derive(Clone, Copy)]
enum Bound {
    Upper,
    Lower,
}

impl Bound {
    /// The name of its table in the file.
    fn name(self) -> &'static str {
        match self {
            Self::Upper => "most",
            Self::Lower => "least",
        }
    }
}

struct Limit {
    figure: String,
    bound: Bound,
    value: f64,
}

impl Limit {
    fn is_met_by(&self, measured: f64) -> bool {
        match self.bound {
            Bound::Upper => measured <= self.value,
            Bound::Lower => measured >= self.value,
        }
    }
}

impl BudgetFile {
    /// Flattens the two tables. A stage's limits get names such as `task.p50_ms`.
    fn into_limits(self) -> Vec<Limit> {
        let mut limits = Vec::new();
        for (bound, table) in [(Bound::Upper, self.most), (Bound::Lower, self.least)] {
            for (name, entry) in table {
                match entry {
                    Entry::Figure(value) => limits.push(Limit { figure: name, bound, value }),
                    Entry::Stage(percentiles) => {
                        for (percentile, value) in percentiles {
                            limits.push(Limit { figure: format!("{name}.{percentile}"), bound, value });
                        }
                    }
                }
            }
        }
        limits
    }
}

/// Every name that a budget may use.
fn known_figures() -> Vec<String> {
    let percentiles = STAGES.iter().flat_map(|stage| PERCENTILES.map(|percentile| format!("{stage}.{percentile}")));
    FIGURES.into_iter().map(String::from).chain(percentiles).collect()
}

pub struct Budget(Vec<Limit>);

impl Budget {
    pub fn read(path: &Path) -> Result<Self> {
        let invalid =
            |reason: String| Error::Setting(format!("the budget {} cannot be used: {reason}", path.display()));
        let text = std::fs::read_to_string(path).map_err(|error| invalid(error.to_string()))?;
        let file: BudgetFile = crate::text::toml(&text).map_err(invalid)?;
        if let Some(version) = file.version.filter(|version| *version != 1) {
            return Err(invalid(format!("it is version {version}, and this release reads 1")));
        }
        let limits = file.into_limits();
        if limits.is_empty() {
            return Err(invalid("it has no limit under [most] or [least]".into()));
        }
        let known = known_figures();
        if let Some(Limit { figure, .. }) = limits.iter().find(|limit| !known.contains(&limit.figure)) {
            let nearest = known.iter().min_by_key(|other| strsim::levenshtein(figure, other)).unwrap_or(figure);
            return Err(invalid(format!("there is no figure {figure:?}; the nearest is {nearest:?}")));
        }
        Ok(Self(limits))
    }

    /// Checks `report` against each limit.
    pub fn check(&self, report: &Report) -> Vec<Verdict> {
        let figures: BTreeMap<String, f64> = report.figures().into_iter().collect();
        let verdict = |limit: &Limit| {
            let measured = figures.get(&limit.figure).copied();
            let ok = measured.is_some_and(|measured| limit.is_met_by(measured));
            Verdict { figure: limit.figure.clone(), bound: limit.bound.name(), limit: limit.value, measured, ok }
        };
        self.0.iter().map(verdict).collect()
    }
}
