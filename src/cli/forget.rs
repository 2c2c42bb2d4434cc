//! `egosense forget`.

use std::time::{Duration, UNIX_EPOCH};

use super::Remote;
use super::output::Output;
use crate::message::{Forget, Forgotten};
use crate::scene::Memory;
use crate::{Result, Settings};

/// A `t`, or a `stamp_ns`.
type Moment = (Option<f64>, Option<u64>);

fn moment(text: &str) -> Result<Moment, &'static str> {
    let stamp = || {
        Some(
            humantime::parse_rfc3339(text)
                .ok()?
                .duration_since(UNIX_EPOCH)
                .ok()?
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
        )
    };
    match (text.parse::<f64>().ok().filter(|t| t.is_finite()), stamp()) {
        (None, None) => Err("give seconds as answers do, or a time in UTC such as 2026-03-01T14:30:00Z"),
        either => Ok(either),
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Args {
    /// Forget everything.
    #[arg(long, group = "what", conflicts_with_all = ["from", "to", "last"])]
    all: bool,
    /// Forget from this time on: seconds as answers give them, or UTC such as 2026-03-01T14:30:00Z.
    #[arg(long, group = "what", value_name = "TIME", value_parser = moment)]
    from: Option<Moment>,
    /// Forget up to this time.
    #[arg(long, group = "what", value_name = "TIME", value_parser = moment)]
    to: Option<Moment>,
    /// Forget the time just past, such as 90s or 10min.
    #[arg(long, group = "what", value_name = "DURATION", value_parser = humantime::parse_duration, conflicts_with_all = ["from", "to"])]
    last: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
}

pub fn run(args: Args, settings: &Settings, output: Output) -> Result<()> {
    let (from, from_ns) = args.from.unwrap_or_default();
    let (to, to_ns) = args.to.unwrap_or_default();
    let since = args.last.map(|last| u128::from(crate::frame::unix_ns()).saturating_sub(last.as_nanos()) as u64);
    let forget = Forget { all: args.all, from, to, from_ns: from_ns.or(since), to_ns };
    forget.check()?;
    let Remote { name, timeout, .. } = &args.remote;
    let done: Vec<Forgotten> = match args.remote.folders(settings)? {
        Some(folders) => folders.iter().map(|folder| Memory::open(folder, None, None)?.forget(&forget)).collect(),
        None if name.as_deref() == Some("*") => args.remote.connect(settings)?.forget_all(&forget, *timeout),
        None => args.remote.connect(settings)?.forget(name.as_deref(), &forget, *timeout).map(|done| vec![done]),
    }?;
    let total = |count: fn(&Forgotten) -> usize| done.iter().map(count).sum();
    output.print(&Forgotten { keyframes: total(|one| one.keyframes), kept: total(|one| one.kept) })
}
