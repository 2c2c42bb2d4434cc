//! Checks of arguments that several commands share.

use std::time::Duration;

use crate::capture::Stream;
use crate::{Frame, Result, Settings, Source};

const MAX_SECONDS: f64 = 1e7;

/// Parses the value of a flag that takes a positive number of seconds.
pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 && seconds <= MAX_SECONDS => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("give a number of seconds from above 0 to 10000000"),
    }
}

/// Reads a file's first frame, so that a bad file is refused before any model loads or any port is bound.
pub fn check_source(source: &Source, settings: &Settings) -> Result<()> {
    settings.check()?;
    if settings.topic.is_some() && settings.calibration.is_none() && !source.is_bag() {
        tracing::warn!("--topic chooses among a bag's topics, and {source} is no bag");
    }
    if let Source::Path(_) = source {
        Stream::open(source, settings.capture())?.next(&mut Frame::default())?;
    }
    Ok(())
}
