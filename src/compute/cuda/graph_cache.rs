//! Captures repeated work as CUDA graphs, and replays them.
//!
//! The cache key is a hash of the work's launches and their arguments, so a graph is replayed only for exactly the work
//! that it was captured from.

use std::hash::DefaultHasher;
use std::sync::Arc;

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::stream::{Mode, Stream};
use crate::{Error, Result};

/// The capacity of the cache. A frame's token buffers rotate through a few arrangements, and each needs its own graph.
const MAX_GRAPHS: usize = 16;

/// Enqueues the same operations on the stream each time that it is called.
type Enqueue<'a> = &'a mut dyn FnMut() -> Result<()>;

struct CapturedGraph {
    graph: CudaGraph,
    stream: Arc<Stream>,
}

// SAFETY: CUDA lets a graph move between threads, provided that only one uses it at a time. It is not `Sync`.
unsafe impl Send for CapturedGraph {}

impl CapturedGraph {
    fn capture(stream: &Arc<Stream>, work: Enqueue<'_>) -> Result<Self> {
        // The thread-local mode lets other threads allocate and synchronise during the capture.
        stream.cuda.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let enqueued = stream.in_mode(Mode::Capture, work);
        // The capture must be ended even if the work failed.
        let graph = stream.cuda.end_capture(CUgraphInstantiate_flags(0))?;
        enqueued?;
        let graph = graph.ok_or_else(|| Error::Backend("the capture gave no graph".into()))?;
        Ok(Self { graph, stream: stream.clone() })
    }
}

impl Drop for CapturedGraph {
    fn drop(&mut self) {
        // `CudaGraph` destroys its handles without making the context current.
        let _ = self.stream.bind();
    }
}

struct Entry {
    hash: u64,
    /// `None` for work that has run only once.
    graph: Option<CapturedGraph>,
}

/// One stream's CUDA graphs, with least-recently-used eviction. The default value allocates nothing.
#[derive(Default)]
pub(crate) struct GraphCache {
    /// The most recently used entry is last.
    entries: Vec<Entry>,
    /// After one failure, no further capture is attempted.
    capture_failed: bool,
}

impl GraphCache {
    /// A cache with all its capacity reserved, so that it does not grow between frames.
    pub fn preallocated() -> Self {
        Self { entries: Vec::with_capacity(MAX_GRAPHS), capture_failed: false }
    }

    /// Enqueues `work`. The first time it runs directly, because TensorRT sets an engine up on its first run. The
    /// second time it is captured, and from then on its graph is launched.
    pub fn replay_or_run(&mut self, stream: &Arc<Stream>, work: Enqueue<'_>) -> Result<()> {
        let hasher = (!self.capture_failed).then(DefaultHasher::new);
        let Some(hash) = stream.in_mode(Mode::DryRun(hasher), &mut *work)? else { return work() };
        let graph = match self.entries.iter().position(|entry| entry.hash == hash) {
            Some(index) => self.entries.remove(index).graph.or_else(|| self.try_capture(stream, work)),
            None => None,
        };
        match &graph {
            // The dry run made the same launches, so `work` borrows all the memory that the graph refers to.
            Some(captured) => captured.graph.launch()?,
            None => work()?,
        }
        if self.entries.len() == MAX_GRAPHS {
            self.entries.remove(0);
        }
        self.entries.push(Entry { hash, graph });
        Ok(())
    }

    fn try_capture(&mut self, stream: &Arc<Stream>, work: Enqueue<'_>) -> Option<CapturedGraph> {
        match CapturedGraph::capture(stream, work) {
            Ok(graph) => Some(graph),
            Err(error) => {
                tracing::warn!("no CUDA graph can be captured, so kernels are launched one by one: {error}");
                self.capture_failed = true;
                None
            }
        }
    }
}
