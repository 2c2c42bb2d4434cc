//! The two lanes, and their life cycle.
//!
//! ```text
//! capture ─► motion lane: preprocess ─► project ─► deltas ─► head ─► motion ─► sink
//!                                                     │ keyframes
//!            query lane:  detector, encoder ─► memory ◄┘
//!                         query ─► decoder, with memory ─► answer ─► sink
//! ```

mod commands;
mod handle;
mod health;
mod history;
mod mailbox;
mod motion_lane;
mod observer;
mod pool;
mod query_engine;
mod query_lane;
mod ram_check;
mod report;
mod settings;
mod sink;
mod speech_to_text;
mod standing;
mod text_to_speech;
mod tracker;
mod tracks;
mod voice_input;
mod watches;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

pub use handle::Handle;
use handle::Shared;
pub(crate) use handle::{Listing, Requester};
pub use observer::Observer;
use pool::ModelPool;
pub use settings::Settings;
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

fn yield_to_motion() {
    // On Linux this is the calling thread's alone, and the threads that it starts inherit it.
    // SAFETY: it takes a number and touches no memory.
    unsafe { libc::nice(NICENESS) };
}

/// Capture, motion, memory and queries, each on its own thread.
///
/// Dropping it stops it, and waits for the network that is loading or running to finish.
pub struct Runtime {
    handle: Handle,
    threads: Vec<JoinHandle<()>>,
    pool: Arc<ModelPool>,
}

impl Runtime {
    /// Starts on `source`. A file plays in real time, again and again with `repeat`; after it,
    /// queries are still served. It returns once motion is flowing, while the query models load.
    pub fn start(source: &Source, repeat: bool, settings: &Settings, sink: impl Sink) -> Result<Self> {
        Self::start_with(source, repeat, settings, sink::boxed(sink), None)
    }

    /// Starts another runtime, with a camera and a memory of its own, that takes turns at this one's models.
    /// Give it the same models and back end in `settings`.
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
        // A bad source is reported before any model is touched. It is opened afresh afterwards, or
        // a camera's first frames would have gone stale meanwhile. Opening alone does not start Argus.
        Stream::check(source, settings.capture(), settings.wait_for_source)?;
        let pool = pool.map_or_else(|| ModelPool::new(settings).map(Arc::new), Ok)?;
        let memory = settings.open_memory(&pool.models.files)?;
        let tracker = Tracker::on(&pool.compute, settings)?;
        let memory_fault = memory.fault().inspect(|fault| tracing::warn!("{fault}"));
        let backend = pool.compute.name().into();
        let status = Status { source: source.to_string(), backend, memory_fault, ..Status::default() };
        let origin = memory.resumes_at();
        let stream = Stream::for_feed(source, settings.capture(), Some(&pool.compute), settings.wait_for_source)?;
        let shared = Shared::new(status, origin, Feed::start(stream, repeat)?, settings.detected(), sink);
        let shared = Shared { fallbacks: pool.compute.fallbacks(), ..shared };
        let mut runtime = Self { handle: Handle(Arc::new(shared)), threads: Vec::new(), pool: pool.clone() };
        let ear_pool = pool.clone();
        let phrase = settings.wake.clone();
        runtime.spawn("motion", move |handle| motion_lane::run(&handle.0, tracker.estimator, origin))?;
        runtime.spawn("query", move |handle| {
            yield_to_motion();
            // It loads its own models, so motion starts without them.
            query_lane::run(&handle.0, &pool, memory)
        })?;
        runtime.spawn("speech", move |handle| {
            yield_to_motion();
            voice_input::run(handle, &ear_pool, phrase.as_deref())
        })?;
        runtime.spawn("status", health::run)?;
        Ok(runtime)
    }

    /// A thread that fails stops the whole runtime, so that it never goes quiet and looks alive.
    fn spawn(&mut self, name: &'static str, work: impl FnOnce(&Handle) -> Result<()> + Send + 'static) -> Result<()> {
        let handle = self.handle();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            let panicked = |_| Err(Error::Backend(format!("the {name} thread panicked")));
            if let Err(error) = catch_unwind(AssertUnwindSafe(|| work(&handle))).unwrap_or_else(panicked) {
                handle.0.stop(Some(error));
            }
        });
        self.threads.push(thread.map_err(Error::at("a new thread"))?);
        Ok(())
    }

    /// For asking, watching and stopping it.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Blocks until it is stopped, or fails.
    pub fn wait(&self) -> Result<()> {
        let mut state = self.handle.0.state.lock();
        self.handle.0.changed.wait_while(&mut state, |state| !state.stopped);
        state.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.handle.stop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
