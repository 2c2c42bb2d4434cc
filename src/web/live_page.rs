//! The sink that collects what the server shows of one runtime: its messages, video, conversation and metrics.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::conversation::{Content, Conversation};
use super::metrics::Metrics;
use super::object_cache::ObjectCache;
use super::video::Video;
use crate::message::{Alert, Message, Status, Tracks, Watch};
use crate::{Answer, Error, Frame, Handle, Motion, Result, Sink};

/// How many messages a client of the event stream may fall behind by, before it loses some.
const MESSAGE_BUFFER: usize = 256;
/// How many recent frames the page's latency plot shows.
const PLOTTED_FRAMES: usize = 300;

/// The motion lane's recent latencies and frame rate.
#[derive(Default)]
pub(super) struct MotionStats {
    /// Oldest first.
    pub latencies_ms: VecDeque<f32>,
    /// Measured between the last two status messages.
    pub fps: f64,
    /// When the last status arrived, and its frame count.
    last_status: Option<(Instant, u64)>,
}

/// The state that the sink writes and the routes read.
pub(super) struct PageState {
    pub name: String,
    pub runtime: OnceLock<Handle>,
    /// JSON messages for the server-sent event stream.
    pub messages: broadcast::Sender<Arc<str>>,
    pub status: Mutex<Status>,
    pub metrics: Metrics,
    pub motion_stats: Mutex<MotionStats>,
    pub video: Video,
    pub conversation: Mutex<Conversation>,
    pub object_cache: ObjectCache,
    /// The label of each watched object, by the watch's number.
    pub watch_labels: Mutex<BTreeMap<u64, String>>,
    /// Wakes waiting requests at each new frame and each change in the conversation.
    changes: watch::Sender<()>,
}

impl PageState {
    pub fn update_conversation<T>(&self, change: impl FnOnce(&mut Conversation) -> T) -> T {
        let result = change(&mut self.conversation.lock());
        self.changes.send_replace(());
        result
    }

    /// Waits up to `timeout` for `condition`. It is checked at once, and after each new frame or change in the conversation.
    pub async fn wait_for(&self, timeout: Duration, mut condition: impl FnMut() -> bool) {
        let mut changes = self.changes.subscribe();
        let _ = tokio::time::timeout(timeout, changes.wait_for(|()| condition())).await;
    }
}

/// One camera's live page. Give a clone to the runtime as a sink, then call [`LivePage::serve`].
#[derive(Clone)]
pub struct LivePage(pub(super) Arc<PageState>);

impl LivePage {
    pub fn new(name: &str) -> Result<Self> {
        let changes = watch::Sender::default();
        let metrics = Metrics::new(name).map_err(|error| Error::Bus(format!("cannot set up the metrics: {error}")))?;
        Ok(Self(Arc::new(PageState {
            name: name.into(),
            runtime: OnceLock::new(),
            messages: broadcast::Sender::new(MESSAGE_BUFFER),
            status: Mutex::default(),
            metrics,
            motion_stats: MotionStats {
                latencies_ms: VecDeque::with_capacity(PLOTTED_FRAMES),
                ..MotionStats::default()
            }
            .into(),
            video: Video::new(changes.clone())?,
            conversation: Mutex::default(),
            object_cache: ObjectCache::default(),
            watch_labels: Mutex::default(),
            changes,
        })))
    }

    /// Starts passing queries to `runtime`. Until then the camera's routes answer `busy`.
    pub fn serve(&self, runtime: Handle) {
        self.0.runtime.get_or_init(|| runtime);
    }

    fn broadcast(&self, message: &impl Message) {
        if self.0.messages.receiver_count() > 0 {
            let _ = self.0.messages.send(message.to_json().into());
        }
    }
}

impl Sink for LivePage {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        self.0.metrics.record_motion(motion);
        let mut motion_stats = self.0.motion_stats.lock();
        if motion_stats.latencies_ms.len() == PLOTTED_FRAMES {
            motion_stats.latencies_ms.pop_front();
        }
        motion_stats.latencies_ms.push_back(motion.latency_ms);
        drop(motion_stats);
        self.broadcast(motion);
    }

    fn frame(&self, frame: &Frame) {
        self.0.video.begin_frame(frame);
    }

    fn watch(&self, watch: &Watch) {
        self.0.video.annotate(|overlay| overlay.watches.push(*watch));
        self.broadcast(watch);
    }

    fn tracks(&self, tracks: &Tracks) {
        self.0.video.annotate(|overlay| overlay.tracks.clone_from(&tracks.tracks));
    }

    fn end_frame(&self, motion: &Motion) {
        self.0.video.end_frame(motion);
    }

    fn answer(&self, answer: &Answer) {
        self.0.metrics.record_answer(answer);
        if let Some(watch) = answer.watch {
            let running = self.0.runtime.get().map(Handle::watches).unwrap_or_default();
            let mut labels = self.0.watch_labels.lock();
            labels.retain(|number, _| running.contains(number));
            labels.insert(watch, answer.watched_label().into());
        }
        self.0.update_conversation(|conversation| conversation.record_answer(answer));
        self.broadcast(answer);
    }

    fn alert(&self, alert: &Alert) {
        self.0.update_conversation(|conversation| conversation.push(None, Content::Alert(alert.clone())));
    }

    fn forgotten(&self) {
        self.0.video.clear();
        self.0.object_cache.clear();
        self.0.update_conversation(Conversation::erase);
    }

    fn status(&self, status: &Status) {
        *self.0.status.lock() = status.clone();
        let mut motion_stats = self.0.motion_stats.lock();
        if let Some((at, frames)) = motion_stats.last_status.replace((Instant::now(), status.frames)) {
            motion_stats.fps = status.frames.saturating_sub(frames) as f64 / at.elapsed().as_secs_f64();
        }
        drop(motion_stats);
        self.broadcast(status);
    }
}
