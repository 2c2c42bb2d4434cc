//! Everything that the threads of one runtime share.

use std::mem::take;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::commands::{CommandSender, Commands};
use super::mailbox;
use super::report::Report;
use super::request::Request;
use super::sink::Sink;
use super::state::State;
use crate::capture::Feed;
use crate::compute::Fallbacks;
use crate::message::{AnswerStatus, Status};
use crate::query::Alerts;
use crate::{Answer, Error};

/// The motion lane's ends of its two channels. [`State`] holds the other ends.
pub(super) struct MotionChannels {
    pub commands: mailbox::Receiver<Commands>,
    pub reports: mailbox::Sender<Report>,
}

pub(super) struct Shared {
    pub state: Mutex<State>,
    /// Notified by [`Self::update`].
    pub state_changed: Condvar,
    /// The motion lane takes these when it starts.
    pub motion_channels: AtomicCell<Option<Box<MotionChannels>>>,
    /// How many frames the motion lane has finished.
    pub frames: AtomicU64,
    pub feed: Feed,
    pub alerts: Alerts,
    /// The names given to `--detect`, whose tracks are published.
    pub detect: Vec<String>,
    pub sink: Box<dyn Sink>,
    /// The networks that have fallen back to the CPU because they have no TensorRT engine.
    pub fallbacks: Fallbacks,
}

impl Shared {
    /// `origin` is the `t` of the source's first frame.
    pub fn new(status: Status, origin: f64, feed: Feed, detect: Vec<String>, sink: Box<dyn Sink>) -> Self {
        let (command_sender, command_receiver) = mailbox::channel();
        let (report_sender, report_receiver) = mailbox::channel();
        let mut state = State::new(status, CommandSender::new(command_sender), report_receiver);
        state.movements.t = origin;
        let motion_channels = MotionChannels { commands: command_receiver, reports: report_sender };
        Self {
            state: Mutex::new(state),
            state_changed: Condvar::new(),
            motion_channels: AtomicCell::new(Some(Box::new(motion_channels))),
            frames: AtomicU64::new(0),
            feed,
            alerts: Alerts::default(),
            detect,
            sink,
            fallbacks: Fallbacks::default(),
        }
    }

    /// Locks the state, and brings it up to date with the motion lane's last frame.
    pub fn lock_latest(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.receive_reports();
        state
    }

    /// Changes the state under its lock, and then wakes every thread that waits for a change.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.state_changed.notify_all();
        result
    }

    /// Publishes an answer to the sink, and sends it to its requester.
    pub fn deliver(&self, request: Request, mut answer: Answer) {
        answer.latency_ms = request.arrived.elapsed().as_secs_f32() * 1e3;
        // Pictures go only to the client that asked for them.
        let pictures = take(&mut answer.pictures);
        self.sink.answer(&answer);
        answer.pictures = pictures;
        (request.requester.reply)(answer);
    }

    pub fn refuse(&self, request: Request, status: AnswerStatus, reason: &str) {
        let answer = Answer::new(&request.query, status, reason);
        self.deliver(request, answer);
    }

    /// Stops the runtime, and replies with an error to every queued query, recording and erasure.
    ///
    /// Only the first call's `failure` is kept for [`Runtime::wait`](crate::Runtime::wait).
    pub fn stop(&self, failure: Option<Error>) {
        let reason = failure.as_ref().unwrap_or(&Error::Stopped).to_string();
        let (requests, utterances, forget_requests) = self.update(|state| {
            if !state.stopped {
                state.stopped = true;
                state.failure = failure;
            }
            (take(&mut state.requests), take(&mut state.utterances), take(&mut state.forget_requests))
        });
        self.feed.stop();
        for request in requests {
            self.refuse(request, AnswerStatus::Error, &reason);
        }
        for requester in utterances.into_iter().filter_map(|utterance| utterance.requester) {
            (requester.reply)(Answer::refusal(&reason));
        }
        for request in forget_requests {
            (request.reply)(Err(Error::Stopped));
        }
    }
}
