//! The thread that publishes the status, and stops a runtime whose lane has hung so that a supervisor can restart it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::handle::Handle;
use crate::{Error, Result};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The motion lane has hung after this many checks without progress. Checks are counted rather than timed, so that a
/// process that was suspended is not taken to have hung.
const MAX_MOTION_STALL: u32 = 30;
/// The same limit for the query lane. The slowest job measured, a question on two cores, takes 20 s.
const MAX_QUERY_STALL: u32 = 600;

/// Detects a lane that has work to do but makes no progress.
struct Watchdog {
    lane: &'static str,
    max_stalled_checks: u32,
    last_progress: u64,
    stalled_checks: u32,
}

impl Watchdog {
    fn new(lane: &'static str, max_stalled_checks: u32) -> Self {
        Self { lane, max_stalled_checks, last_progress: 0, stalled_checks: 0 }
    }

    /// Fails if the lane has hung. `progress` is a counter that rises as the lane works.
    fn check(&mut self, progress: u64, has_work: bool) -> Result<()> {
        let is_stalled = has_work && progress == self.last_progress;
        self.stalled_checks = if is_stalled { self.stalled_checks + 1 } else { 0 };
        self.last_progress = progress;
        if self.stalled_checks >= self.max_stalled_checks {
            let message = format!("the {} lane has finished nothing for {} s", self.lane, self.max_stalled_checks);
            return Err(Error::Backend(message));
        }
        Ok(())
    }
}

pub(super) fn run(handle: &Handle) -> Result<()> {
    let shared = &handle.shared;
    let mut motion_lane = Watchdog::new("motion", MAX_MOTION_STALL);
    let mut query_lane = Watchdog::new("query", MAX_QUERY_STALL);
    loop {
        shared.sink.status(&handle.status());
        let mut state = shared.state.lock();
        let wait = shared.state_changed.wait_while_for(&mut state, |state| !state.stopped, CHECK_INTERVAL);
        if !wait.timed_out() {
            return Ok(());
        }
        motion_lane.check(shared.frames.load(Ordering::Relaxed), shared.feed.has_frame())?;
        query_lane.check(state.jobs_started, state.job_running)?;
    }
}
