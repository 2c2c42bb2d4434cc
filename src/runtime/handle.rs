//! [`Handle`], through which clients queue requests for a runtime and read its status.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::request::{ForgetRequest, ListRequest, Request, Requester};
use super::shared::Shared;
use super::utterance::{Audio, Utterance};
use crate::message::{Alerts, AnswerStatus, Forget, Forgotten, SourceState, Status};
use crate::{Answer, Error, Query, Result};

/// The capacity of the queues of queries, of erasures and of list requests. A request beyond it is refused at once.
const MAX_QUEUED_REQUESTS: usize = 16;
/// The capacity of the queue of utterances that wait for Whisper.
const MAX_QUEUED_UTTERANCES: usize = 4;

/// A handle for querying, monitoring and stopping a [`Runtime`](crate::Runtime) from any thread.
///
/// It is cheap to clone. Dropping a handle does not stop the runtime.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
}

impl Handle {
    /// Queues a query, and returns at once.
    ///
    /// `reply` is called once with the answer, usually from the query lane's thread. If the queue is full or the runtime
    /// has stopped, it is called before this returns, with an answer whose status is `busy` or `error`.
    pub fn submit(&self, query: Query, reply: impl FnOnce(Answer) + Send + 'static) {
        self.submit_for(query, Requester::new(reply));
    }

    /// Like [`Self::submit`], with the options of a [`Requester`].
    pub(crate) fn submit_for(&self, query: Query, requester: Requester) {
        self.enqueue(Request { query, arrived: Instant::now(), requester });
    }

    pub(super) fn enqueue(&self, mut request: Request) {
        request.requester.apply_options(&mut request.query);
        self.shared.state.lock().drop_abandoned();
        let refused = self.shared.update(|state| {
            if state.stopped {
                return Some((request, AnswerStatus::Error, Error::Stopped.to_string()));
            }
            if request.query.fresh && request.query.watch {
                return Some((request, AnswerStatus::Error, "a watch needs memory, so it cannot be fresh".into()));
            }
            if state.requests.len() >= MAX_QUEUED_REQUESTS {
                let reason = format!("{MAX_QUEUED_REQUESTS} queries are waiting already; try again");
                return Some((request, AnswerStatus::Busy, reason));
            }
            if request.query.fresh {
                state.commands.request_snapshot(request.arrived);
            }
            state.requests.push_back(request);
            None
        });
        // Callbacks run only after the lock has been released.
        if let Some((request, status, reason)) = refused {
            self.shared.refuse(request, status, &reason);
        }
    }

    /// Like [`Self::submit_for`], for a spoken query in the bytes of a sound file of up to 30 s.
    pub(crate) fn submit_recording(&self, file: Vec<u8>, requester: Requester) {
        self.enqueue_utterance(Audio::File(file), Some(requester));
    }

    pub(super) fn enqueue_utterance(&self, audio: Audio, requester: Option<Requester>) {
        let refused = self.shared.update(|state| {
            if state.stopped || state.utterances.len() >= MAX_QUEUED_UTTERANCES {
                return Some((requester, state.stopped));
            }
            state.utterances.push_back(Utterance { audio, ended: Instant::now(), requester });
            None
        });
        let Some((requester, is_stopped)) = refused else { return };
        let reason = "too many recordings are waiting; try again";
        match requester {
            Some(requester) if is_stopped => (requester.reply)(Answer::refusal(Error::Stopped)),
            Some(requester) => (requester.reply)(Answer { status: AnswerStatus::Busy, ..Answer::refusal(reason) }),
            None => tracing::warn!("an utterance was dropped: {reason}"),
        }
    }

    /// Submits a query, and blocks until it is answered.
    ///
    /// A query that is refused or fails still gives `Ok`, so check the answer's `status`.
    pub fn ask(&self, query: Query) -> Result<Answer> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.submit(query, move |answer| drop(sender.send(answer)));
        receiver.recv().map_err(|_| Error::Stopped)
    }

    /// Cancels the watch or the alert with this number, and returns whether there was one.
    pub fn cancel(&self, watch: u64) -> bool {
        self.shared.alerts.cancel(watch) || self.shared.state.lock().commands.cancel_watch(watch)
    }

    /// Returns the alerts that are set.
    pub fn alerts(&self) -> Alerts {
        Alerts { alerts: self.shared.alerts.list() }
    }

    /// Queues a request to erase part or all of memory, which runs ahead of any queued query.
    ///
    /// `reply` is called once the erasure is on disk, or with the error that prevented it.
    pub fn forget(&self, forget: Forget, reply: impl FnOnce(Result<Forgotten>) + Send + 'static) {
        let refused = self.shared.update(|state| {
            if let Err(error) = forget.check() {
                return Some((error, reply));
            }
            if state.stopped {
                return Some((Error::Stopped, reply));
            }
            if state.forget_requests.len() >= MAX_QUEUED_REQUESTS {
                return Some((Error::Bus("too many erasures are waiting; try again".into()), reply));
            }
            state.forget_requests.push_back(ForgetRequest { forget, reply: Box::new(reply) });
            None
        });
        if let Some((error, reply)) = refused {
            reply(Err(error));
        }
    }

    /// Returns the numbers of the running watches.
    pub(crate) fn watches(&self) -> Vec<u64> {
        self.shared.state.lock().commands.running_watches().into()
    }

    /// Queues a request to list objects. Queries take priority over it, and its result is not published to the sink.
    pub(crate) fn list(&self, request: ListRequest) {
        let refused = self.shared.update(|state| {
            if state.list_requests.len() >= MAX_QUEUED_REQUESTS {
                return Some(request);
            }
            state.list_requests.push_back(request);
            None
        });
        if let Some(request) = refused {
            (request.reply)(Err(Error::Bus("too many searches are waiting; try again".into())), Duration::ZERO);
        }
    }

    /// Returns the JPEG of the keyframe at exactly this `t`, if memory still holds it.
    pub(crate) fn keyframe_jpeg(&self, t: f64) -> Option<Vec<u8>> {
        self.shared.state.lock().pictures.jpeg(t).map(Vec::from)
    }

    /// Returns the runtime's current status: the state of its source, its counters and any faults.
    pub fn status(&self) -> Status {
        let health = self.shared.feed.health();
        let frames = self.shared.frames.load(Ordering::Acquire);
        let state = self.shared.lock_latest();
        let outage = state.outage.filter(|_| health.state == SourceState::Running);
        let oldest_pending_ns = state.backlog_since_ns.into_iter().chain(state.pending.oldest_ns()).min();
        let seconds_since = |stamp_ns| crate::frame::unix_ns().saturating_sub(stamp_ns) as f64 / 1e9;
        let mut status = Status {
            frames,
            state: health.state,
            fault: health.fault.or(outage.map(|(outage, _)| format!("{} {outage}", state.status.source))),
            backend_fault: self.shared.fallbacks.describe(),
            dropped: health.dropped,
            outages: health.outages,
            pending: state.pending.count() + state.backlog,
            pending_s: oldest_pending_ns.map_or(0.0, seconds_since),
            waiting: state.requests.len(),
            ..state.status.clone()
        };
        drop(state);
        self.shared.sink.add_faults(&mut status);
        status
    }

    pub(crate) fn set_ros_fault(&self, fault: Option<String>) {
        self.shared.state.lock().status.ros_fault = fault;
    }

    /// After [`Self::stop`], waits up to `timeout` for the query lane's final save of memory.
    pub(crate) fn wait_for_final_save(&self, timeout: Duration) {
        let mut state = self.shared.state.lock();
        self.shared.state_changed.wait_while_for(&mut state, |state| state.status.ready, timeout);
    }

    /// Tells the runtime to stop, and returns at once. Queries that are still queued are answered with an error.
    pub fn stop(&self) {
        self.shared.stop(None);
    }
}
