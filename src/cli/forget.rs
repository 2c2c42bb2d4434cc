//! `egosense forget`.

use std::time::{Duration, UNIX_EPOCH};

use super::output::Output;
use super::remote::RemoteArgs;
use crate::message::{Forget, Forgotten};
use crate::scene::Memory;
use crate::{Result, Settings};

/// One end of a time span, on one of two clocks. The default is an open end.
#[derive(Clone, Copy, Default)]
struct TimeBound {
    /// Seconds on the stream's clock, as in an answer.
    t: Option<f64>,
    /// Nanoseconds since the Unix epoch.
    stamp_ns: Option<u64>,
}

fn parse_rfc3339_ns(text: &str) -> Option<u64> {
    let time = humantime::parse_rfc3339(text).ok()?;
    let since_epoch = time.duration_since(UNIX_EPOCH).ok()?;
    Some(since_epoch.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn parse_time_bound(text: &str) -> Result<TimeBound, &'static str> {
    let t = text.parse::<f64>().ok().filter(|t| t.is_finite());
    let stamp_ns = parse_rfc3339_ns(text);
    if t.is_none() && stamp_ns.is_none() {
        return Err("give seconds as answers do, or a time in UTC such as 2026-03-01T14:30:00Z");
    }
    Ok(TimeBound { t, stamp_ns })
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Erase everything.
    #[arg(long, group = "what", conflicts_with_all = ["from", "to", "last"])]
    all: bool,
    /// Erase from this time on: seconds, as given in answers, or a UTC time such as 2026-03-01T14:30:00Z.
    #[arg(long, group = "what", value_name = "TIME", value_parser = parse_time_bound)]
    from: Option<TimeBound>,
    /// Erase up to this time.
    #[arg(long, group = "what", value_name = "TIME", value_parser = parse_time_bound)]
    to: Option<TimeBound>,
    /// Erase the most recent period, such as 90s or 10min.
    #[arg(long, group = "what", value_name = "DURATION", value_parser = humantime::parse_duration, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    #[command(flatten)]
    remote: RemoteArgs,
}

pub fn run(args: Args, settings: &Settings, output: Output) -> Result<()> {
    let from = args.from.unwrap_or_default();
    let to = args.to.unwrap_or_default();
    let since_ns = args.last.map(|last| u128::from(crate::frame::unix_ns()).saturating_sub(last.as_nanos()) as u64);
    let request =
        Forget { all: args.all, from: from.t, to: to.t, from_ns: from.stamp_ns.or(since_ns), to_ns: to.stamp_ns };
    request.check()?;
    let remote = &args.remote;
    let name = remote.name.as_deref();
    let results: Vec<Forgotten> = match remote.memory_folders(settings)? {
        Some(folders) => {
            folders.iter().map(|folder| Memory::open(folder, None, None)?.forget(&request)).collect::<Result<_>>()?
        }
        None if name == Some("*") => remote.connect(settings)?.forget_all(&request, remote.timeout)?,
        None => vec![remote.connect(settings)?.forget(name, &request, remote.timeout)?],
    };
    output.print(&Forgotten {
        keyframes: results.iter().map(|result| result.keyframes).sum(),
        kept: results.iter().map(|result| result.kept).sum(),
    })
}
