//! `egosense motion`.

use std::ffi::{OsStr, OsString};

use super::output::{Output, print_error, progress};
use super::service;
use super::validate::check_source;
use crate::{Error, Event, Result, Settings, Source, Summary, Tracker};

#[derive(clap::Args)]
pub struct Args {
    /// Videos, photos, folders of frames or ROS bags.
    #[arg(required = true)]
    files: Vec<OsString>,
    /// Also print each movement, with its start, end, direction and distance.
    #[arg(long)]
    events: bool,
}

impl Args {
    /// Measures one file. `tracker` is loaded for the first file that opens, and is reused for the rest.
    fn measure(
        &self,
        file: &OsStr,
        tracker: &mut Option<Tracker>,
        summary: &mut Summary,
        settings: &Settings,
        output: Output,
    ) -> Result<()> {
        let source = Source::parse(file)?;
        let tracker = match tracker {
            Some(tracker) => tracker,
            None => {
                check_source(&source, settings)?;
                tracker.insert(Tracker::new(settings)?)
            }
        };
        let bar = progress("{spinner} read {pos} frames");
        let print_events = |events: &[Event]| -> Result<()> {
            if self.events {
                for event in events {
                    bar.suspend(|| output.print(event))?;
                }
            }
            Ok(())
        };
        let result = tracker.summarise_into(&source, summary, |motion, ended| {
            if !output.json {
                bar.inc(1);
            }
            output.print_json(motion)?;
            print_events(ended)
        });
        print_events(tracker.finish())?;
        result
    }
}

/// One bad file does not keep the others from being read. The last error is returned, and earlier ones are printed.
pub fn run(args: &Args, settings: &Settings, output: Output) -> Result<()> {
    if args.files.iter().flat_map(Source::parse).any(|source| source.uses_argus()) {
        service::exit_on_interrupt()?;
    }
    let mut tracker = None;
    let mut last_error = None;
    for file in &args.files {
        let mut summary = Summary::default();
        let result = args.measure(file, &mut tracker, &mut summary, settings, output);
        if summary.frames > 0 {
            output.print(&summary)?;
        }
        match result {
            Err(error @ Error::Source(_)) => {
                if let Some(earlier) = last_error.replace(error) {
                    print_error(&earlier);
                }
            }
            other => other?,
        }
    }
    last_error.map_or(Ok(()), Err)
}
