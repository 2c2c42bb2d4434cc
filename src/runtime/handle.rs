//! What the lanes share, and the way in from outside.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Sink;
use super::commands::Commander;
use super::mailbox;
use super::motion_lane::Ports;
use super::report::Report;
use super::voice_input::Utterance;
use crate::capture::Feed;
use crate::compute::Fallbacks;
use crate::message::{Alerts, AnswerStatus, Forget, Forgotten, Object, SourceState, Status};
use crate::scene::{KeyframeCandidate, Movements, Outage, PendingKeyframes, Pictures};
use crate::{Answer, Error, Query, Result};

/// Queries that may wait. One more is told `busy` at once.
const MOST_WAITING: usize = 16;

/// A query that waits for the query lane.
pub(super) struct Request {
    pub query: Query,
    pub arrived: Instant,
    pub requester: Requester,
}

/// Who waits for an answer.
pub(crate) struct Requester {
    pub(super) reply: Box<dyn FnOnce(Answer) + Send>,
    has_left: Box<dyn Fn() -> bool + Send>,
    /// Wants the keyframes with the answer, however the query is put.
    pub pictures: bool,
    conversation: Option<String>,
    id: Option<String>,
}

impl Requester {
    pub fn new(reply: impl FnOnce(Answer) + Send + 'static) -> Self {
        Self { reply: Box::new(reply), has_left: Box::new(|| false), pictures: false, conversation: None, id: None }
    }

    /// For a recording, which cannot name its conversation itself.
    pub fn in_conversation(self, id: Option<&str>) -> Self {
        Self { conversation: id.map(String::from), ..self }
    }

    /// Gives its query this `id`, which a recording cannot have itself either.
    pub fn with_id(self, id: String) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Once `has_left` holds, a query that still waits is dropped with no answer.
    pub fn unless(self, has_left: impl Fn() -> bool + Send + 'static) -> Self {
        Self { has_left: Box::new(has_left), ..self }
    }
}

pub(super) type Forgetting = (Forget, Box<dyn FnOnce(Result<Forgotten>) + Send>);

/// A request for the objects in memory.
pub(crate) struct Listing {
    /// What to search for, if not for everything.
    pub name: Option<String>,
    pub reply: ListingReply,
}

/// Gets the objects, and how long the query lane worked for them.
type ListingReply = Box<dyn FnOnce(Result<Vec<Object>>, Duration) + Send>;

/// What the query lane and the clients share. The motion lane keeps out of it while frames come.
pub(super) struct State {
    pub commander: Commander,
    reports: mailbox::Receiver<Report>,
    /// The frames that the reports have covered.
    pub collected_frames: u64,
    pub requests: VecDeque<Request>,
    pub pending: PendingKeyframes,
    /// What has moved since the query lane last looked.
    pub movements: Movements,
    pub utterances: VecDeque<Utterance>,
    pub forgettings: VecDeque<Forgetting>,
    pub listings: VecDeque<Listing>,
    /// Memory's, as of the query lane's last job.
    pub pictures: Pictures,
    /// The keyframes that the query lane has taken from `pending`, and has yet to examine.
    pub backlog: usize,
    /// The `stamp_ns` of the oldest of those.
    pub backlog_since_ns: Option<u64>,
    /// What is wrong with the frames that come, and the `t` since which it is.
    pub outage: Option<(Outage, f64)>,
    /// A frame for the fresh queries, captured after they all arrived.
    pub snapshot: Option<KeyframeCandidate>,
    /// See [`crate::scene::KeyframeSelector::unchanged_until`].
    pub unchanged_until: f64,
    /// The motion lane has handed over its last keyframe.
    pub source_ended: bool,
    pub stopped: bool,
    pub failure: Option<Error>,
    pub status: Status,
    /// The jobs that the query lane has begun, and whether it is at one.
    pub jobs: u64,
    pub working: bool,
}

impl State {
    fn new(status: Status, commander: Commander, reports: mailbox::Receiver<Report>) -> Self {
        Self {
            commander,
            reports,
            collected_frames: 0,
            requests: VecDeque::new(),
            pending: PendingKeyframes::default(),
            movements: Movements::default(),
            utterances: VecDeque::new(),
            forgettings: VecDeque::new(),
            listings: VecDeque::new(),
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
            jobs: 0,
            working: false,
        }
    }

    /// Takes in all that the motion lane has reported so far.
    pub fn collect(&mut self) {
        self.reports.receive(|report| {
            if report.frames > 0 {
                self.collected_frames += take(&mut report.frames);
                self.movements.take_from(&mut report.movements);
                self.movements.path.bound(f64::MIN);
                self.outage = report.outage;
            }
            while let Some(view) = report.keyframes.pop() {
                self.pending.push(view);
            }
            self.unchanged_until = report.unchanged_until.take().unwrap_or(self.unchanged_until);
            if let Some(view) = report.snapshot.take() {
                // Its queries may have left, or been answered from the one before.
                self.snapshot = self.requests.iter().any(|request| request.query.fresh).then_some(view);
            }
        });
    }

    pub fn drop_abandoned(&mut self) {
        let before = self.requests.len();
        self.requests.retain(|request| !(request.requester.has_left)());
        self.status.cancelled += (before - self.requests.len()) as u64;
    }
}

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    /// For the motion lane to take as it starts.
    pub ports: AtomicCell<Option<Box<Ports>>>,
    /// The frames that the motion lane has finished.
    pub frames: AtomicU64,
    pub feed: Feed,
    pub alerts: crate::query::Alerts,
    /// The names whose tracks are published.
    pub detect: Vec<String>,
    pub sink: Box<dyn Sink>,
    /// The networks that run on the CPU for want of an engine.
    pub fallbacks: Fallbacks,
}

impl Shared {
    /// The source's first frame is at `origin`.
    pub fn new(status: Status, origin: f64, feed: Feed, detect: Vec<String>, sink: Box<dyn Sink>) -> Self {
        let (command_sender, commands) = mailbox::channel();
        let (reports, report_receiver) = mailbox::channel();
        let mut state = State::new(status, Commander::new(command_sender), report_receiver);
        state.movements.t = origin;
        Self {
            state: state.into(),
            changed: Condvar::new(),
            ports: AtomicCell::new(Some(Box::new(Ports { commands, reports }))),
            frames: AtomicU64::new(0),
            feed,
            alerts: Default::default(),
            detect,
            sink,
            fallbacks: Fallbacks::default(),
        }
    }

    /// Locks the state, and brings it up to the motion lane's last frame.
    pub fn current(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.collect();
        state
    }

    /// Changes the state, and wakes whoever waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub fn deliver(&self, request: Request, answer: Answer) {
        let mut answer = Answer { latency_ms: request.arrived.elapsed().as_secs_f32() * 1e3, ..answer };
        // Pictures go only to the one who asked for them.
        let pictures = std::mem::take(&mut answer.pictures);
        self.sink.answer(&answer);
        (request.requester.reply)(Answer { pictures, ..answer });
    }

    pub fn refuse(&self, request: Request, status: AnswerStatus, why: &str) {
        let answer = Answer::new(&request.query, status, why);
        self.deliver(request, answer);
    }

    /// The first failure is the one that is reported. Every waiting query gets an answer.
    pub fn stop(&self, failure: Option<Error>) {
        let why = failure.as_ref().unwrap_or(&Error::Stopped).to_string();
        let (waiting, utterances, forgettings) = self.update(|state| {
            if !std::mem::replace(&mut state.stopped, true) {
                state.failure = failure;
            }
            (take(&mut state.requests), take(&mut state.utterances), take(&mut state.forgettings))
        });
        self.feed.stop();
        waiting.into_iter().for_each(|request| self.refuse(request, AnswerStatus::Error, &why));
        utterances
            .into_iter()
            .filter_map(|utterance| utterance.requester)
            .for_each(|requester| (requester.reply)(Answer::refusal(&why)));
        forgettings.into_iter().for_each(|(_, reply)| reply(Err(Error::Stopped)));
    }
}

/// Asks, watches and stops a [`super::Runtime`] from any thread.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    /// Queues a query, and returns at once. `reply` is called once, perhaps from another thread.
    pub fn submit(&self, query: Query, reply: impl FnOnce(Answer) + Send + 'static) {
        self.submit_for(query, Requester::new(reply));
    }

    pub(crate) fn submit_for(&self, query: Query, requester: Requester) {
        self.enqueue(Request { query, arrived: Instant::now(), requester });
    }

    pub(super) fn enqueue(&self, mut request: Request) {
        request.query.pictures |= request.requester.pictures;
        request.query.conversation = request.query.conversation.or(request.requester.conversation.take());
        if let Some(id) = request.requester.id.take() {
            request.query.id = id.into();
        }
        self.0.state.lock().drop_abandoned();
        let refused = self.0.update(|state| match () {
            () if state.stopped => Some((request, AnswerStatus::Error, Error::Stopped.to_string())),
            () if request.query.fresh && request.query.watch => {
                Some((request, AnswerStatus::Error, "a watch needs memory, so it cannot be fresh".into()))
            }
            () if state.requests.len() >= MOST_WAITING => {
                Some((request, AnswerStatus::Busy, format!("{MOST_WAITING} queries are waiting already; try again")))
            }
            () => {
                if request.query.fresh {
                    state.commander.request_snapshot(request.arrived);
                }
                state.requests.push_back(request);
                None
            }
        });
        if let Some((request, status, why)) = refused {
            self.0.refuse(request, status, &why);
        }
    }

    /// Waits for the answer to a query.
    pub fn ask(&self, query: Query) -> Result<Answer> {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.submit(query, move |answer| drop(sender.send(answer)));
        receiver.recv().map_err(|_| Error::Stopped)
    }

    /// Ends a watch or an alert, and says whether there was one with that number.
    pub fn cancel(&self, watch: u64) -> bool {
        self.0.alerts.cancel(watch) || self.0.state.lock().commander.cancel_watch(watch)
    }

    /// The alerts that are set.
    pub fn alerts(&self) -> Alerts {
        Alerts { alerts: self.0.alerts.list() }
    }

    /// Queues an erasure, ahead of any query. `reply` is called once it is on disk.
    pub fn forget(&self, forget: Forget, reply: impl FnOnce(Result<Forgotten>) + Send + 'static) {
        let refused = self.0.update(|state| match forget.check() {
            Err(error) => Some((error, reply)),
            _ if state.stopped => Some((Error::Stopped, reply)),
            _ if state.forgettings.len() >= MOST_WAITING => {
                Some((Error::Bus("too many erasures are waiting; try again".into()), reply))
            }
            Ok(()) => {
                state.forgettings.push_back((forget, Box::new(reply)));
                None
            }
        });
        refused.into_iter().for_each(|(error, reply)| reply(Err(error)));
    }

    /// The numbers of the watches that run.
    pub(crate) fn watches(&self) -> Vec<u64> {
        self.0.state.lock().commander.running().into()
    }

    /// Queues a listing. It waits for any query, and is not published.
    pub(crate) fn list(&self, listing: Listing) {
        let refused = self.0.update(|state| {
            if state.listings.len() >= MOST_WAITING {
                return Some(listing);
            }
            state.listings.push_back(listing);
            None
        });
        if let Some(Listing { reply, .. }) = refused {
            reply(Err(Error::Bus("too many searches are waiting; try again".into())), Duration::ZERO);
        }
    }

    /// The picture of the keyframe at exactly this `t`, while memory holds it.
    pub(crate) fn keyframe_jpeg(&self, t: f64) -> Option<Vec<u8>> {
        self.0.state.lock().pictures.jpeg(t).map(Vec::from)
    }

    /// How the runtime is doing.
    pub fn status(&self) -> Status {
        let health = self.0.feed.health();
        let frames = self.0.frames.load(Ordering::Acquire);
        let state = self.0.current();
        let outage = state.outage.filter(|_| health.state == SourceState::Running);
        let oldest_waiting = state.backlog_since_ns.into_iter().chain(state.pending.oldest_ns()).min();
        let mut status = Status {
            frames,
            state: health.state,
            fault: health.fault.or(outage.map(|(outage, _)| format!("{} {outage}", state.status.source))),
            backend_fault: self.0.fallbacks.describe(),
            dropped: health.dropped,
            outages: health.outages,
            pending: state.pending.count() + state.backlog,
            pending_s: oldest_waiting.map_or(0.0, |since| crate::frame::unix_ns().saturating_sub(since) as f64 / 1e9),
            waiting: state.requests.len(),
            ..state.status.clone()
        };
        drop(state);
        self.0.sink.add_faults(&mut status);
        status
    }

    pub(crate) fn set_ros_fault(&self, fault: Option<String>) {
        self.0.state.lock().status.ros_fault = fault;
    }

    /// After a stop, waits up to `patience` for memory's last save.
    pub(crate) fn settle(&self, patience: Duration) {
        self.0.changed.wait_while_for(&mut self.0.state.lock(), |state| state.status.ready, patience);
    }

    /// Tells the runtime to stop, and returns at once.
    pub fn stop(&self) {
        self.0.stop(None);
    }
}
