//! The two lanes and their life cycle, and the library's entry points.
//!
//! A [`Runtime`] splits its work between two threads. The *motion lane* processes frames in real time. The *query lane*
//! runs the large networks at a lower priority, and owns the memory of what has been seen.
//!
//! ```text
//! capture ─► motion lane ─► motion, events, watches, tracks ─► Sink
//!              │     ▲
//!       Report │     │ Commands                 a wait-free mailbox each way
//!              ▼     │
//! Handle ────► shared State ◄─► speech thread   behind one mutex
//!              │     ▲
//!          Job │     │ corrections
//!              ▼     │
//!            query lane ─► answers, alerts ─► Sink
//!                 ▲▼
//!               memory
//! ```
//!
//! 1. [`motion_lane`] estimates each frame's motion, and publishes it to the [`Sink`]. It sends the movements, and the
//!    keyframes that it selects, in a [`report`] to the shared [`state`].
//! 2. A [`Handle`] queues each client's [`request`] in that state. Speech is queued as an [`utterance`], which
//!    [`speech_thread`] transcribes into a query.
//! 3. [`query_lane`] takes the most urgent job from the state. With the [`query_engine`] it adds a keyframe to memory,
//!    or answers a query from memory.
//! 4. After a keyframe, [`standing`] fires alerts and sends [`commands`] back, which correct the boxes that the motion
//!    lane follows in [`watches`] and [`tracks`].
//!
//! A [`watchdog`] thread publishes the status, and stops the runtime if a lane hangs. The runtimes of several cameras
//! share the large networks through one [`pool`].
//!
//! [`Tracker`] and [`Observer`] run the same stages on the caller's thread: the first only estimates motion, and the
//! second also answers queries about a file.

mod commands;
mod handle;
mod history;
mod mailbox;
mod motion_lane;
mod observer;
mod pool;
mod query_engine;
mod query_lane;
mod ram_check;
mod report;
mod request;
mod settings;
mod shared;
mod sink;
mod speech_thread;
mod speech_to_text;
mod stamped_correction;
mod standing;
mod state;
mod text_to_speech;
mod tracker;
mod tracks;
mod utterance;
mod voice_input;
mod watchdog;
mod watches;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

pub use handle::Handle;
pub use observer::Observer;
use pool::ModelPool;
pub(crate) use request::{ListRequest, Requester};
pub use settings::Settings;
use shared::Shared;
pub use sink::Sink;
pub use speech_to_text::SpeechToText;
pub use text_to_speech::TextToSpeech;
pub use tracker::Tracker;
pub use voice_input::VoiceInput;

use crate::capture::{Feed, Source, Stream};
use crate::message::Status;
use crate::{Error, Result};

/// Added to the nice value of the slow threads, so that the motion lane gets a core whenever it wants one.
const NICENESS: i32 = 8;

fn lower_thread_priority() {
    // On Linux the nice value belongs to the calling thread alone, and the threads that it starts inherit it.
    // SAFETY: it takes a number and touches no memory.
    unsafe { libc::nice(NICENESS) };
}

/// Publishes motion from a live source, remembers what it sees, and answers queries, all on background threads.
///
/// Messages go to the [`Sink`] that it is started with, and queries come in through its [`Handle`].
///
/// Dropping the runtime stops it, and blocks until any network that is loading or running has finished.
pub struct Runtime {
    handle: Handle,
    threads: Vec<JoinHandle<()>>,
    pool: Arc<ModelPool>,
}

impl Runtime {
    /// Starts a runtime on `source`.
    ///
    /// This returns once the motion lane has started. The query models go on loading in the background, and queries
    /// wait for them. A file plays in real time, and loops if `repeat` is set. Queries are still answered after it ends.
    pub fn start(source: &Source, repeat: bool, settings: &Settings, sink: impl Sink) -> Result<Self> {
        Self::start_with(source, repeat, settings, sink::boxed(sink), None)
    }

    /// Starts another runtime that shares this one's large networks, for a second camera.
    ///
    /// The new runtime has its own source and memory, and the two take turns at the networks. `settings` must name the
    /// same models and back end as this runtime's did.
    pub fn beside(&self, source: &Source, repeat: bool, settings: &Settings, sink: impl Sink) -> Result<Self> {
        Self::start_with(source, repeat, settings, sink::boxed(sink), Some(self.pool.clone()))
    }

    fn start_with(
        source: &Source,
        repeat: bool,
        settings: &Settings,
        sink: Box<dyn Sink>,
        pool: Option<Arc<ModelPool>>,
    ) -> Result<Self> {
        settings.check()?;
        if settings.unmeasured {
            return Err(Error::Setting(
                "--unmeasured is for `ask --source` and `eval`, which read a whole file".into(),
            ));
        }
        // A bad source is reported before any model is touched. It is opened again afterwards, because a camera's first
        // frames would have gone stale meanwhile. Opening alone does not start Argus, the Jetson's camera service.
        Stream::check(source, settings.capture(), settings.wait_for_source)?;
        let pool = match pool {
            Some(pool) => pool,
            None => Arc::new(ModelPool::new(settings)?),
        };
        let memory = settings.open_memory(&pool.files.checkpoints)?;
        let tracker = Tracker::on(&pool.compute, settings)?;
        let memory_fault = memory.fault().inspect(|fault| tracing::warn!("{fault}"));
        let backend = pool.compute.name().into();
        let status = Status { source: source.to_string(), backend, memory_fault, ..Status::default() };
        let origin = memory.resumes_at();

        let stream = Stream::for_feed(source, settings.capture(), Some(&pool.compute), settings.wait_for_source)?;
        let feed = Feed::start(stream, repeat)?;
        let mut shared = Shared::new(status, origin, feed, settings.detect_names(), sink);
        shared.fallbacks = pool.compute.fallbacks();
        let handle = Handle { shared: Arc::new(shared) };

        let mut runtime = Self { handle, threads: Vec::new(), pool: pool.clone() };
        let speech_pool = pool.clone();
        let wake_phrase = settings.wake.clone();
        runtime.spawn("motion", move |handle| motion_lane::run(&handle.shared, tracker.estimator, origin))?;
        runtime.spawn("query", move |handle| {
            lower_thread_priority();
            // This lane loads its own models, so motion starts without waiting for them.
            query_lane::run(&handle.shared, &pool, memory)
        })?;
        runtime.spawn("speech", move |handle| {
            lower_thread_priority();
            speech_thread::run(handle, &speech_pool, wake_phrase.as_deref())
        })?;
        runtime.spawn("status", watchdog::run)?;
        Ok(runtime)
    }

    /// Starts a thread whose error or panic stops the whole runtime, so that a broken runtime never looks alive.
    fn spawn(&mut self, name: &'static str, work: impl FnOnce(&Handle) -> Result<()> + Send + 'static) -> Result<()> {
        let handle = self.handle();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            // The panic hook has printed the panic's own message.
            let on_panic = |_| Err(Error::Backend(format!("the {name} thread panicked")));
            if let Err(error) = catch_unwind(AssertUnwindSafe(|| work(&handle))).unwrap_or_else(on_panic) {
                handle.shared.stop(Some(error));
            }
        });
        self.threads.push(thread.map_err(Error::at("a new thread"))?);
        Ok(())
    }

    /// Returns a handle for querying, monitoring and stopping this runtime from any thread.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Blocks until the runtime is stopped or fails. If it failed, the first call returns the error.
    pub fn wait(&self) -> Result<()> {
        let shared = &self.handle.shared;
        let mut state = shared.state.lock();
        shared.state_changed.wait_while(&mut state, |state| !state.stopped);
        state.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.handle.stop();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
