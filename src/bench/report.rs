//! A run's report: its figures, and the hardware and software behind them. docs/performance.md explains each figure.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::message::{Message, VERSION};
use crate::{Error, Result};

pub const REPORT_FILE: &str = "report.json";

/// The stages that a report can list, in the order in which data flows.
pub const STAGES: [&str; 23] = [
    "preprocess",
    "project",
    "deltas",
    "head",
    "readout",
    "publish",
    "select",
    PUBLISHED,
    PUBLISHED_WITH_QUERIES,
    RECEIVED,
    INTERVAL,
    "detect",
    "encode",
    "embed",
    "decode",
    "score",
    "check",
    "transcribe",
    "task",
    "question",
    VOICE,
    FIRST_TOKEN,
    NEXT_TOKEN,
];
// The stages that the benchmark times itself. The others are tracing spans or events of the runtime.
pub const PUBLISHED: &str = "capture to publish";
pub const PUBLISHED_WITH_QUERIES: &str = "capture to publish, during queries";
pub const RECEIVED: &str = "capture to subscriber";
pub const INTERVAL: &str = "between messages";
pub const VOICE: &str = "voice to answer";
pub const FIRST_TOKEN: &str = "first token";
pub const NEXT_TOKEN: &str = "next token";

/// One stage's latency distribution.
#[derive(Serialize, Deserialize)]
pub struct Stage {
    pub stage: String,
    pub samples: u64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    /// The standard deviation.
    #[serde(default)]
    pub deviation_ms: f64,
}

/// One second of a run. A reading is `None` if the device lacks that sensor.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TimelineSample {
    pub t: f64,
    pub querying: bool,
    /// The highest latency from capture to publish in that second.
    pub slowest_ms: f64,
    pub watts: Option<f64>,
    /// The hottest thermal zone.
    pub celsius: Option<f64>,
    pub cpu_mhz: Option<f64>,
    pub gpu_mhz: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub version: String,
    pub workload: u32,
    pub source: String,
    pub device: String,
    pub backend: String,
    pub model: String,
    pub settings: String,
    pub software: BTreeMap<String, String>,
    pub power_mode: Option<String>,
    pub first_motion_s: f64,
    pub first_answer_s: f64,
    pub cold_first_motion_s: Option<f64>,
    pub cold_first_answer_s: Option<f64>,
    pub seconds: f64,
    pub messages_per_second: f64,
    pub dropped: u64,
    pub jitter_ms: Option<f64>,
    pub prefill_tokens_per_second: Option<f64>,
    pub tokens_per_second: Option<f64>,
    pub peak_memory_mb: u64,
    pub watts: Option<f64>,
    pub joules_per_frame: Option<f64>,
    pub peak_celsius: Option<f64>,
    pub stages: Vec<Stage>,
    pub timeline: Vec<TimelineSample>,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
}

impl Message for Report {
    const TYPE: &str = "bench";
}

/// The figures that are not stages, by their names in JSON.
pub const FIGURES: [&str; 13] = [
    "messages_per_second",
    "dropped",
    "jitter_ms",
    "prefill_tokens_per_second",
    "tokens_per_second",
    "first_motion_s",
    "first_answer_s",
    "cold_first_motion_s",
    "cold_first_answer_s",
    "peak_memory_mb",
    "watts",
    "joules_per_frame",
    "peak_celsius",
];
pub const PERCENTILES: [&str; 3] = ["p50_ms", "p95_ms", "p99_ms"];

impl Report {
    /// Reads a file that `--out` or `--json` wrote, or the folder that holds one.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join(REPORT_FILE) } else { path.into() };
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::Setting(format!("{} is not a bench report: {cause}", path.display()))
        };
        let text = std::fs::read_to_string(&path).map_err(|error| invalid(&error))?;
        // With a budget, `--json` prints verdicts after the report.
        let mut values = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter();
        let json: serde_json::Value = values.next().transpose().map_err(|error| invalid(&error))?.unwrap_or_default();
        if json["type"] != Self::TYPE || json["v"] != VERSION {
            return Err(invalid(&format!("it needs the type {} and version {VERSION}", Self::TYPE)));
        }
        serde_json::from_value(json).map_err(|error| invalid(&error))
    }

    /// The [`FIGURES`] that were measured, with their values.
    pub fn totals(&self) -> Vec<(String, f64)> {
        let json = serde_json::json!(self);
        FIGURES.into_iter().filter_map(|name| Some((name.into(), json[name].as_f64()?))).collect()
    }

    /// The [totals](Self::totals), and each stage's percentiles under names such as `task.p50_ms`.
    pub fn figures(&self) -> Vec<(String, f64)> {
        let percentiles = self.stages.iter().flat_map(|row| {
            PERCENTILES
                .into_iter()
                .zip([row.p50_ms, row.p95_ms, row.p99_ms])
                .map(|(name, ms)| (format!("{}.{name}", row.stage), ms))
        });
        self.totals().into_iter().chain(percentiles).collect()
    }

    /// The conditions of the run, as names and values to print.
    pub fn setting(&self) -> Vec<(&str, String)> {
        let run = format!(
            "egosense {}, workload {}, {:.0} s of {} with {}",
            self.version, self.workload, self.seconds, self.source, self.model
        );
        let mut lines = vec![("run", run)];
        lines.extend(self.environment());
        lines.extend(self.power_mode.iter().map(|mode| ("power mode", mode.clone())));
        lines.extend(self.skipped.iter().map(|what| ("skipped", what.clone())));
        lines
    }

    /// The conditions that should match between two runs that are compared.
    fn environment(&self) -> [(&'static str, String); 4] {
        let software: Vec<String> = self.software.iter().map(|(name, version)| format!("{name} {version}")).collect();
        [
            ("device", self.device.clone()),
            ("back end", self.backend.clone()),
            ("settings", self.settings.clone()),
            ("software", software.join(", ")),
        ]
    }
}

/// One figure's value in two runs.
#[derive(Serialize)]
pub struct Change {
    pub figure: String,
    pub before: f64,
    pub after: f64,
}

impl Message for Change {
    const TYPE: &str = "change";
}

/// Pairs the figures that both runs measured. It fails if their workloads or sources differ.
pub fn compare(before: &Report, after: &Report) -> Result<Vec<Change>> {
    if (before.workload, &before.source) != (after.workload, &after.source) {
        return Err(Error::Setting(format!(
            "the runs cannot be compared: one is workload {} on {}, and the other workload {} on {}",
            before.workload, before.source, after.workload, after.source
        )));
    }
    for ((name, first), (_, second)) in before.environment().into_iter().zip(after.environment()) {
        if first != second {
            tracing::warn!("the runs differ in their {name}: {first}, against {second}");
        }
    }
    let later: BTreeMap<String, f64> = after.figures().into_iter().collect();
    let change = |(figure, before)| Some(Change { after: *later.get(&figure)?, figure, before });
    Ok(before.figures().into_iter().filter_map(change).collect())
}
