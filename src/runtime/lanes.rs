//! The runtime's three loops. Data moves one way: capture, motion lane, query lane, sink.

use std::time::{Duration, Instant};

use super::handle::{Handle, Request, Shared};
use super::recall::{Models, Recall};
use crate::capture::Next;
use crate::compute::Compute;
use crate::message::AnswerStatus;
use crate::motion::Estimator;
use crate::scene::{Selector, View};
use crate::{Answer, Error, Frame, Result};

/// Added to the query lane's nice value, so that the scheduler gives the motion lane a core whenever it wants one.
const QUERY_NICENESS: i32 = 8;
/// The encoder cannot be interrupted, so it waits this long after a query in case another follows.
const QUIET: Duration = Duration::from_secs(2);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

/// Every frame: motion out, and keyframes on to the query lane.
pub(super) fn motion(shared: &Shared, mut estimator: Estimator) -> Result<()> {
    let (mut frame, mut selector) = (Frame::default(), Selector::default());
    let hand_over = |view: Option<View>, selector: &Selector, frames: u64| {
        let mut state = shared.state.lock();
        (state.unchanged_until, state.status.frames) = (selector.unchanged_until(), state.status.frames + frames);
        if let Some(view) = view {
            state.pending.push(view);
            shared.changed.notify_all();
        }
    };
    while shared.feed.next(&mut frame)? == Next::Frame {
        let motion = estimator.step(&frame)?;
        tracing::debug_span!("publish").in_scope(|| shared.sink.motion(&motion));
        estimator.events.ended().iter().for_each(|event| shared.sink.event(event));
        shared.state.lock().movements.record(&motion, &estimator.events);
        let view = tracing::debug_span!("select").in_scope(|| selector.consider(&mut estimator, &frame, &motion))?;
        hand_over(view, &selector, 1);
    }
    estimator.events.finish();
    estimator.events.ended().iter().for_each(|event| shared.sink.event(event));
    hand_over(selector.finish(&mut estimator, &frame)?, &selector, 0);
    shared.update(|state| state.source_ended = true);
    Ok(())
}

enum Job {
    Answer(Request),
    Digest(Box<View>),
    Encode,
}

/// Waits for the most urgent job. There is none once the runtime has stopped.
fn next_job(shared: &Shared, recall: &mut Recall, quiet_at: Instant, answered_last: bool) -> Option<Job> {
    let mut state = shared.state.lock();
    loop {
        state.status.keyframes = recall.memory.keyframes().len();
        if state.stopped {
            return None;
        }
        if state.pending.count() == 0 {
            recall.memory.extend(state.unchanged_until);
        }
        // Queries go first, unless there is nothing to answer from, or the end of a file is within
        // reach. A backlog of queries takes turns with keyframes, so that memory does not go stale.
        let look_first =
            state.status.keyframes == 0 || state.source_ended || (answered_last && state.requests.len() > 1);
        if (look_first || state.requests.is_empty())
            && let Some(view) = state.pending.pop()
        {
            return Some(Job::Digest(view.into()));
        }
        if state.status.keyframes > 0
            && let Some(request) = state.requests.pop_front()
        {
            recall.memory.movements.clone_from(&state.movements);
            recall.memory.movements.live = !state.source_ended;
            return Some(Job::Answer(request));
        }
        match recall.memory.unencoded() {
            Some(_) if Instant::now() >= quiet_at => return Some(Job::Encode),
            Some(_) => drop(shared.changed.wait_until(&mut state, quiet_at)),
            None => shared.changed.wait(&mut state),
        }
    }
}

/// Keyframes and queries, at low priority. It loads its own models, so motion starts without them.
pub(super) fn query(shared: &Shared, compute: &Compute, models: &Models) -> Result<()> {
    // On Linux this is the calling thread's alone, and the threads that it starts inherit it.
    // SAFETY: it takes a number and touches no memory.
    unsafe { libc::nice(QUERY_NICENESS) };
    let mut recall = Recall::load(compute, models)?;
    shared.update(|state| state.status.ready = true);
    tracing::info!("ready for queries");
    let (mut quiet_at, mut answered_last) = (Instant::now() + QUIET, false);
    while let Some(job) = next_job(shared, &mut recall, quiet_at, answered_last) {
        answered_last = matches!(job, Job::Answer(_));
        match job {
            Job::Digest(view) => recall.digest(*view)?,
            Job::Encode => recall.encode_one()?,
            Job::Answer(request) => {
                let answered = recall.answer(&request.query);
                let failed = |error: &Error| Answer::new(&request.query, AnswerStatus::Error, error.to_string());
                let mut answer = answered.as_ref().map_or_else(failed, Answer::clone);
                answer.pending = shared.state.lock().pending.count();
                if answer.status == AnswerStatus::NotFound && answer.pending > 0 {
                    answer.text += &format!(" Keyframes not yet looked at: {}.", answer.pending);
                }
                shared.deliver(request, answer);
                quiet_at = Instant::now() + QUIET;
                // A bad query is the client's fault. After any other error the lane cannot be trusted.
                if !matches!(answered, Err(Error::Query(_))) {
                    answered?;
                }
            }
        }
    }
    Ok(())
}

/// Publishes the status every second.
pub(super) fn status(handle: &Handle) {
    let shared = &handle.0;
    loop {
        shared.sink.status(&handle.status());
        let mut state = shared.state.lock();
        if !shared.changed.wait_while_for(&mut state, |state| !state.stopped, STATUS_INTERVAL).timed_out() {
            return;
        }
    }
}
