//! `egosense bench`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::output::{Output, Words};
use crate::bench::budget::{Budget, Verdict};
use crate::bench::report::{Change, Report, compare};
use crate::bench::{self, Rig, Timings, cold, files};
use crate::{Error, Result, Settings, Source};

#[derive(clap::Args)]
pub struct Args {
    /// What to play [default: the built-in 720p scene]
    source: Option<OsString>,
    /// How long to measure for, after warming up. Give minutes' worth to see the device heat up.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = super::seconds)]
    duration: Duration,
    /// Write report.json, report.html and trace.json to this folder.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Fail unless the run keeps within the limits in this TOML file.
    #[arg(long, value_name = "FILE")]
    budget: Option<PathBuf>,
    /// Measure nothing, and compare two saved runs. A budget then judges the second.
    #[arg(long, num_args = 2, action = clap::ArgAction::Set, value_names = ["BEFORE", "AFTER"], conflicts_with_all = ["source", "duration", "out"])]
    compare: Vec<PathBuf>,
}

impl Words for Report {
    fn words(&self) -> String {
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

impl Words for Change {
    fn words(&self) -> String {
        let Self { figure, before, after } = self;
        let change = if *before > 0.0 { format!("{:+.0}%", 100.0 * (after / before - 1.0)) } else { String::new() };
        format!("{figure:<44}{before:>10.2}{after:>10.2}{change:>8}")
    }
}

impl Words for Verdict {
    fn words(&self) -> String {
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

pub fn run(args: Args, settings: &Settings, timings: &Timings, output: Output) -> Result<()> {
    let budget = args.budget.as_deref().map(Budget::read).transpose()?;
    let report = if let [before, after] = &args.compare[..] {
        let before = Report::read(before)?;
        let after = Report::read(after)?;
        compare(&before, &after)?.iter().try_for_each(|change| output.print(change))?;
        after
    } else {
        let source = args.source.map_or(Ok(Source::Demo), Source::parse)?;
        super::check_source(&source, settings)?;
        if source.uses_argus() {
            super::service::leave_on_interrupt()?;
        }
        if settings.memory.is_some() {
            return Err(Error::Setting(
                "bench would fill a stored memory with its own scene, so it takes no --memory".into(),
            ));
        }
        if std::env::var_os(cold::VARIABLE).is_some() {
            let rig = Rig::start(&source, settings, timings)?;
            output.line(&format!("{:?}", rig.start))?;
            super::service::leave(0);
        }
        args.out.as_deref().map_or(Ok(()), files::prepare)?;
        let report = bench::run(&source, args.duration, settings, timings)?;
        let written = args.out.map_or(Ok(()), |folder| files::write(&folder, &report, timings));
        output.print(&report).and(written).map(|()| report)?
    };
    let verdicts = budget.map(|budget| budget.judge(&report)).unwrap_or_default();
    verdicts.iter().try_for_each(|verdict| output.print(verdict))?;
    let missed: Vec<&str> = verdicts.iter().filter(|verdict| !verdict.ok).map(|verdict| &verdict.figure[..]).collect();
    if missed.is_empty() {
        Ok(())
    } else {
        Err(Error::Backend(format!("the budget was missed: {}", missed.join("; "))))
    }
}
