//! Publishes the status, and stops a runtime whose lane has hung, so that it can be started again.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Handle;
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);
/// Intervals without progress after which the motion lane has hung, and the query lane. They are counted rather than
/// timed, so a process that was suspended has not hung. The slowest job measured, a question on two cores, takes 20 s.
const LIMITS: [u32; 2] = [30, 600];

#[derive(Default)]
struct Pulse {
    done: u64,
    idle: u32,
}

impl Pulse {
    /// How long it has had work and finished none.
    fn feel(&mut self, done: u64, has_work: bool) -> u32 {
        self.idle = if has_work && done == self.done { self.idle + 1 } else { 0 };
        self.done = done;
        self.idle
    }
}

pub(super) fn run(handle: &Handle) -> Result<()> {
    let shared = &handle.0;
    let mut pulses = <[Pulse; 2]>::default();
    loop {
        shared.sink.status(&handle.status());
        let mut state = shared.state.lock();
        if !shared.changed.wait_while_for(&mut state, |state| !state.stopped, INTERVAL).timed_out() {
            return Ok(());
        }
        let frames = shared.frames.load(Ordering::Relaxed);
        let lanes = [("motion", frames, shared.feed.has_frame()), ("query", state.jobs, state.working)];
        for (((name, done, has_work), pulse), limit) in lanes.into_iter().zip(&mut pulses).zip(LIMITS) {
            if pulse.feel(done, has_work) >= limit {
                return Err(Error::Backend(format!("the {name} lane has finished nothing for {limit} s")));
            }
        }
    }
}
