//! What the lanes share, and the way in from outside.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::Sink;
use crate::capture::Feed;
use crate::message::{AnswerStatus, Status};
use crate::scene::{Movements, Pending};
use crate::{Answer, Error, Query, Result};

/// Queries that may wait. One more is told `busy` at once.
const MOST_WAITING: usize = 16;

/// A query that waits for the query lane.
pub(super) struct Request {
    pub query: Query,
    arrived: Instant,
    reply: Box<dyn FnOnce(Answer) + Send>,
}

#[derive(Default)]
pub(super) struct State {
    pub requests: VecDeque<Request>,
    pub pending: Pending,
    pub movements: Movements,
    /// See [`crate::scene::Selector::unchanged_until`].
    pub unchanged_until: f64,
    /// The motion lane has handed over its last keyframe.
    pub source_ended: bool,
    pub stopped: bool,
    pub failure: Option<Error>,
    pub status: Status,
}

pub(super) struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
    pub feed: Feed,
    pub sink: Box<dyn Sink>,
}

impl Shared {
    /// Changes the state, and wakes whoever waits on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    pub fn deliver(&self, request: Request, answer: Answer) {
        let answer = Answer { latency_ms: request.arrived.elapsed().as_secs_f32() * 1e3, ..answer };
        self.sink.answer(&answer);
        (request.reply)(answer);
    }

    fn refuse(&self, request: Request, status: AnswerStatus, why: &str) {
        let answer = Answer::new(&request.query, status, why);
        self.deliver(request, answer);
    }

    /// The first failure is the one that is reported. Every waiting query gets an answer.
    pub fn stop(&self, failure: Option<Error>) {
        let why = failure.as_ref().unwrap_or(&Error::Stopped).to_string();
        let waiting = self.update(|state| {
            if !std::mem::replace(&mut state.stopped, true) {
                state.failure = failure;
            }
            std::mem::take(&mut state.requests)
        });
        self.feed.stop();
        waiting.into_iter().for_each(|request| self.refuse(request, AnswerStatus::Error, &why));
    }
}

/// Asks, watches and stops a [`super::Runtime`] from any thread.
#[derive(Clone)]
pub struct Handle(pub(super) Arc<Shared>);

impl Handle {
    /// Queues a query, and returns at once. `reply` is called once, perhaps from another thread.
    pub fn submit(&self, query: Query, reply: impl FnOnce(Answer) + Send + 'static) {
        let request = Request { query, arrived: Instant::now(), reply: Box::new(reply) };
        let refused = self.0.update(|state| match () {
            () if state.stopped => Some((request, AnswerStatus::Error, Error::Stopped.to_string())),
            () if state.requests.len() >= MOST_WAITING => {
                Some((request, AnswerStatus::Busy, format!("{MOST_WAITING} queries are waiting already; try again")))
            }
            () => {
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

    /// How the runtime is doing.
    pub fn status(&self) -> Status {
        let (health, state) = (self.0.feed.health(), self.0.state.lock());
        Status {
            state: health.state,
            fault: health.fault,
            dropped: health.dropped,
            pending: state.pending.count(),
            ..state.status.clone()
        }
    }

    /// Tells the runtime to stop, and returns at once.
    pub fn stop(&self) {
        self.0.stop(None);
    }
}
