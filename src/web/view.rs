//! What the page shows of one runtime: its messages, its newest frame, its conversation and its counts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use super::catalogue::Catalogue;
use super::conversation::{Content, Conversation};
use super::metrics::Metrics;
use super::video::Video;
use crate::message::{Alert, Message, Status, Tracks, Watch};
use crate::{Answer, Frame, Handle, Motion, Result, Sink};

/// Messages that a client may fall behind by, before it loses some.
const BACKLOG: usize = 256;
/// Frames whose latencies are plotted.
const PLOTTED: usize = 300;

/// How fast the motion lane has been of late.
#[derive(Default)]
pub(super) struct Pace {
    /// In milliseconds, oldest first.
    pub latencies: VecDeque<f32>,
    /// Between the last two statuses.
    pub fps: f64,
    /// When the last came, and its count of frames.
    counted: Option<(Instant, u64)>,
}

pub(super) struct Inner {
    pub name: String,
    pub runtime: OnceLock<Handle>,
    pub messages: broadcast::Sender<Arc<str>>,
    pub metrics: Mutex<Metrics>,
    pub pace: Mutex<Pace>,
    pub video: Video,
    pub conversation: Mutex<Conversation>,
    pub catalogue: Catalogue,
    /// What each watch follows, by its number.
    pub watch_labels: Mutex<BTreeMap<u64, String>>,
    /// Is told of each new frame, and of each change in the conversation.
    changes: watch::Sender<()>,
}

impl Inner {
    pub fn change_conversation<T>(&self, change: impl FnOnce(&mut Conversation) -> T) -> T {
        let changed = change(&mut self.conversation.lock());
        self.changes.send_replace(());
        changed
    }

    /// Waits up to `patience` for a frame, or a change in the conversation, after which `is_news` holds.
    pub async fn wait_for(&self, patience: Duration, mut is_news: impl FnMut() -> bool) {
        let mut changes = self.changes.subscribe();
        let _ = tokio::time::timeout(patience, changes.wait_for(|()| is_news())).await;
    }
}

/// Give a clone to the runtime as a sink, then call [`LivePage::serve`].
#[derive(Clone)]
pub struct LivePage(pub(super) Arc<Inner>);

impl LivePage {
    pub fn new(name: &str) -> Result<Self> {
        let changes = watch::Sender::default();
        Ok(Self(Arc::new(Inner {
            name: name.into(),
            runtime: OnceLock::new(),
            messages: broadcast::Sender::new(BACKLOG),
            metrics: Mutex::default(),
            pace: Pace { latencies: VecDeque::with_capacity(PLOTTED), ..Pace::default() }.into(),
            video: Video::new(changes.clone())?,
            conversation: Mutex::default(),
            catalogue: Catalogue::default(),
            watch_labels: Mutex::default(),
            changes,
        })))
    }

    /// Takes queries for `runtime`.
    pub fn serve(&self, runtime: Handle) {
        self.0.runtime.get_or_init(|| runtime);
    }

    fn send(&self, message: &impl Message) {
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
        self.0.metrics.lock().motion.add(motion.latency_ms);
        let mut pace = self.0.pace.lock();
        if pace.latencies.len() == PLOTTED {
            pace.latencies.pop_front();
        }
        pace.latencies.push_back(motion.latency_ms);
        drop(pace);
        self.send(motion);
    }

    fn frame(&self, frame: &Frame) {
        self.0.video.begin_frame(frame);
    }

    fn watch(&self, watch: &Watch) {
        self.0.video.annotate(|overlay| overlay.watches.push(*watch));
        self.send(watch);
    }

    fn tracks(&self, tracks: &Tracks) {
        self.0.video.annotate(|overlay| overlay.tracks.clone_from(&tracks.tracks));
    }

    fn end_frame(&self, motion: &Motion) {
        self.0.video.end_frame(motion);
    }

    fn answer(&self, answer: &Answer) {
        let mut metrics = self.0.metrics.lock();
        metrics.queries.add(answer.latency_ms);
        *metrics.answers.entry(serde_json::json!(answer.status).to_string()).or_default() += 1;
        drop(metrics);
        if let Some(watch) = answer.watch {
            let running = self.0.runtime.get().map(Handle::watches).unwrap_or_default();
            let mut labels = self.0.watch_labels.lock();
            labels.retain(|number, _| running.contains(number));
            labels.insert(watch, answer.watched_label().into());
        }
        self.0.change_conversation(|conversation| conversation.overhear(answer));
        self.send(answer);
    }

    fn alert(&self, alert: &Alert) {
        self.0.change_conversation(|conversation| conversation.push(None, Content::Alert(alert.clone())));
    }

    fn forgotten(&self) {
        self.0.video.clear();
        self.0.catalogue.clear();
        self.0.change_conversation(Conversation::erase);
    }

    fn status(&self, status: &Status) {
        self.0.metrics.lock().status = status.clone();
        let mut pace = self.0.pace.lock();
        if let Some((at, frames)) = pace.counted.replace((Instant::now(), status.frames)) {
            pace.fps = status.frames.saturating_sub(frames) as f64 / at.elapsed().as_secs_f64();
        }
        drop(pace);
        self.send(status);
    }
}
