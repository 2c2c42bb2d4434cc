//! `egosense bench`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::output::{HumanReadable, Output};
use super::service;
use super::validate::{check_source, parse_seconds};
use crate::bench::budget::{Budget, Verdict};
use crate::bench::report::{Change, Report, compare};
use crate::bench::{self, Harness, Timings, cold, files};
use crate::{Error, Result, Settings, Source};

#[derive(clap::Args)]
pub struct Args {
    /// The video or camera to measure on [default: the built-in 720p demo scene]
    source: Option<OsString>,
    /// How long to measure after the warm-up. Run for several minutes to see the device heat up.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = parse_seconds)]
    duration: Duration,
    /// Write report.json, report.html and trace.json to this folder.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Fail unless the results are within the limits in this TOML file.
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Compare two saved runs instead of measuring. --budget then applies to the second.
    #[arg(long, num_args = 2, action = clap::ArgAction::Set, value_names = ["BEFORE", "AFTER"], conflicts_with_all = ["source", "duration", "out"])]
    compare: Vec<PathBuf>,
}

impl HumanReadable for Report {
    fn to_text(&self) -> String {
        let mut lines: Vec<String> =
            self.setting().iter().map(|(name, value)| format!("{:<12}{value}", format!("{name}:"))).collect();
        lines.push(format!("\n{:<36}{:>9}{:>10}{:>10}{:>10}", "milliseconds", "samples", "p50", "p95", "p99"));
        lines.extend(self.stages.iter().map(|row| {
            format!("{:<36}{:>9}{:>10.2}{:>10.2}{:>10.2}", row.stage, row.samples, row.p50_ms, row.p95_ms, row.p99_ms)
        }));
        lines.push(String::new());
        lines.extend(self.totals().iter().map(|(name, value)| format!("{name:<36}{value:>9.2}")));
        lines.join("\n")
    }
}

impl HumanReadable for Change {
    fn to_text(&self) -> String {
        let Self { figure, before, after } = self;
        let change = if *before > 0.0 { format!("{:+.0}%", 100.0 * (after / before - 1.0)) } else { String::new() };
        format!("{figure:<44}{before:>10.2}{after:>10.2}{change:>8}")
    }
}

impl HumanReadable for Verdict {
    fn to_text(&self) -> String {
        let measured = self.measured.map_or("not measured".into(), |value| format!("{value:.2}"));
        format!(
            "{:<6}{}: {measured}, and the {} is {}",
            if self.ok { "ok" } else { "FAIL" },
            self.figure,
            self.bound,
            self.limit
        )
    }
}

/// Measures, prints the report, and saves it if `--out` is given.
fn measure(args: &Args, settings: &Settings, timings: &Timings, output: Output) -> Result<Report> {
    let source = args.source.as_ref().map_or(Ok(Source::Demo), Source::parse)?;
    check_source(&source, settings)?;
    if source.uses_argus() {
        service::exit_on_interrupt()?;
    }
    if settings.memory.is_some() {
        return Err(Error::Setting(
            "bench would fill a stored memory with its own scene, so it takes no --memory".into(),
        ));
    }
    // To time a cold start, the benchmark runs this command again in a child process, which only prints its start-up times.
    if std::env::var_os(cold::CHILD_ENV_VAR).is_some() {
        let rig = Harness::start(&source, settings, timings)?;
        output.line(&format!("{:?}", rig.start))?;
        service::exit_immediately(0);
    }
    if let Some(folder) = &args.out {
        files::prepare(folder)?;
    }
    let report = bench::run(&source, args.duration, settings, timings)?;
    // The report is printed even if it cannot be saved, and saved even if it cannot be printed.
    let saved = args.out.as_ref().map_or(Ok(()), |folder| files::write(folder, &report, timings));
    output.print(&report)?;
    saved?;
    Ok(report)
}

fn check_budget(budget: &Budget, report: &Report, output: Output) -> Result<()> {
    let mut missed = Vec::new();
    for verdict in budget.check(report) {
        output.print(&verdict)?;
        if !verdict.ok {
            missed.push(verdict.figure);
        }
    }
    if missed.is_empty() {
        Ok(())
    } else {
        Err(Error::Backend(format!("the budget was missed: {}", missed.join("; "))))
    }
}

pub fn run(args: Args, settings: &Settings, timings: &Timings, output: Output) -> Result<()> {
    let budget = args.budget.as_deref().map(Budget::read).transpose()?;
    let report = if let [before, after] = &args.compare[..] {
        let before = Report::read(before)?;
        let after = Report::read(after)?;
        for change in compare(&before, &after)? {
            output.print(&change)?;
        }
        after
    } else {
        measure(&args, settings, timings, output)?
    };
    match budget {
        Some(budget) => check_budget(&budget, &report, output),
        None => Ok(()),
    }
}
