//! The mutable state that the query lane, the other slow threads and the clients share behind one mutex.

use std::collections::VecDeque;
use std::mem::take;

use super::commands::CommandSender;
use super::mailbox;
use super::report::Report;
use super::request::{ForgetRequest, ListRequest, Request};
use super::utterance::Utterance;
use crate::Error;
use crate::message::Status;
use crate::scene::{KeyframeCandidate, Movements, Outage, PendingKeyframes, Pictures};

/// The request queues, and all that the motion lane has reported. That lane does not lock it while frames arrive.
pub(super) struct State {
    pub commands: CommandSender,
    reports: mailbox::Receiver<Report>,
    /// How many frames the reports that were received so far cover.
    pub reported_frames: u64,
    pub requests: VecDeque<Request>,
    /// The keyframes that have yet to be added to memory.
    pub pending: PendingKeyframes,
    /// The movements that have yet to be added to memory.
    pub movements: Movements,
    pub utterances: VecDeque<Utterance>,
    pub forget_requests: VecDeque<ForgetRequest>,
    pub list_requests: VecDeque<ListRequest>,
    /// The pictures of memory's keyframes, as of the query lane's last job.
    pub pictures: Pictures,
    /// How many keyframes the query lane has taken from `pending`, but has not yet run the detector on.
    pub backlog: usize,
    /// The `stamp_ns` of the oldest keyframe in the backlog.
    pub backlog_since_ns: Option<u64>,
    /// What is wrong with the incoming frames, and the `t` at which that began.
    pub outage: Option<(Outage, f64)>,
    /// The frame to answer fresh queries from. Each uses it only if it was captured after that query arrived.
    pub snapshot: Option<KeyframeCandidate>,
    /// See [`crate::scene::KeyframeSelector::unchanged_until`].
    pub unchanged_until: f64,
    /// Whether the motion lane has reported its last keyframe.
    pub source_ended: bool,
    pub stopped: bool,
    /// The error that stopped the runtime.
    pub failure: Option<Error>,
    pub status: Status,
    /// How many jobs the query lane has started. The watchdog reads this and `job_running`.
    pub jobs_started: u64,
    pub job_running: bool,
}

impl State {
    pub fn new(status: Status, commands: CommandSender, reports: mailbox::Receiver<Report>) -> Self {
        Self {
            commands,
            reports,
            reported_frames: 0,
            requests: VecDeque::new(),
            pending: PendingKeyframes::default(),
            movements: Movements::default(),
            utterances: VecDeque::new(),
            forget_requests: VecDeque::new(),
            list_requests: VecDeque::new(),
            pictures: Pictures::default(),
            backlog: 0,
            backlog_since_ns: None,
            outage: None,
            snapshot: None,
            unchanged_until: 0.0,
            source_ended: false,
            stopped: false,
            failure: None,
            status,
            jobs_started: 0,
            job_running: false,
        }
    }

    /// Merges in everything that the motion lane has reported so far.
    pub fn receive_reports(&mut self) {
        self.reports.receive(|report| {
            if report.frames > 0 {
                self.reported_frames += take(&mut report.frames);
                self.movements.take_from(&mut report.movements);
                self.movements.path.bound(f64::MIN);
                self.outage = report.outage;
            }
            while let Some(keyframe) = report.keyframes.pop() {
                self.pending.push(keyframe);
            }
            if let Some(t) = report.unchanged_until.take() {
                self.unchanged_until = t;
            }
            if let Some(snapshot) = report.snapshot.take() {
                // The queries that asked for it may have been abandoned, or answered from the previous snapshot.
                let is_wanted = self.requests.iter().any(|request| request.query.fresh);
                self.snapshot = is_wanted.then_some(snapshot);
            }
        });
    }

    /// Removes and returns the pending keyframes, oldest first.
    pub fn drain_pending(&mut self) -> Vec<KeyframeCandidate> {
        std::iter::from_fn(|| self.pending.pop()).collect()
    }

    /// Drops the queued queries whose clients have disconnected.
    pub fn drop_abandoned(&mut self) {
        let before = self.requests.len();
        self.requests.retain(|request| !(request.requester.is_disconnected)());
        self.status.cancelled += (before - self.requests.len()) as u64;
    }
}
