//! The newest frame as a JPEG, with the messages about that very frame.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use crate::capture::jpeg::Encoder;
use crate::message::{Track, Watch};
use crate::{Error, Frame, Motion, Result};

const QUALITY: u8 = 70;
/// Fifteen pictures a second are enough to watch, at half the cost of thirty.
const LEAST_INTERVAL: Duration = Duration::from_millis(60);

/// What is drawn over a frame.
#[derive(Default, Serialize)]
pub struct Overlay {
    motion: Motion,
    pub watches: Vec<Watch>,
    pub tracks: Vec<Track>,
}

pub struct EncodedFrame {
    /// It counts from 1.
    pub number: u64,
    pub captured: Instant,
    pub jpeg: Bytes,
    pub overlay: Overlay,
}

#[derive(Default)]
struct Sampler {
    taken_at: Option<Instant>,
    /// The frame whose messages are being gathered.
    current: Option<(Frame, Overlay)>,
}

pub struct Video {
    newest: Arc<Mutex<Option<Arc<EncodedFrame>>>>,
    /// A browser waits for a picture. With none, no frame is copied.
    is_wanted: AtomicBool,
    /// Only the motion lane locks it.
    sampler: Mutex<Sampler>,
    encoder: SyncSender<(Frame, Overlay)>,
}

impl Video {
    /// `changes` is told of each new frame.
    pub fn new(changes: watch::Sender<()>) -> Result<Self> {
        let mut encoder = Encoder::new(QUALITY)?;
        let (sender, waiting) = sync_channel::<(Frame, Overlay)>(1);
        let newest = Arc::<Mutex<_>>::default();
        let theirs = newest.clone();
        let encode = move || {
            for (number, (frame, overlay)) in (1..).zip(waiting) {
                let captured = frame.captured;
                match encoder.encode(frame) {
                    Ok(jpeg) => {
                        *theirs.lock() = Some(Arc::new(EncodedFrame { number, captured, jpeg: jpeg.into(), overlay }))
                    }
                    Err(error) => tracing::warn!("{error}"),
                }
                changes.send_replace(());
            }
        };
        std::thread::Builder::new().name("picture".into()).spawn(encode).map_err(Error::at("a new thread"))?;
        Ok(Self { newest, is_wanted: true.into(), sampler: Mutex::default(), encoder: sender })
    }

    pub fn newest(&self) -> Option<Arc<EncodedFrame>> {
        self.newest.lock().clone()
    }

    /// Has one more frame encoded.
    pub fn request(&self) {
        self.is_wanted.store(true, Ordering::Relaxed);
    }

    pub fn clear(&self) {
        self.newest.lock().take();
    }

    pub fn begin_frame(&self, frame: &Frame) {
        let mut sampler = self.sampler.lock();
        let is_due = sampler.taken_at.is_none_or(|taken_at| taken_at.elapsed() >= LEAST_INTERVAL);
        if is_due && self.is_wanted.swap(false, Ordering::Relaxed) {
            *sampler =
                Sampler { taken_at: Some(Instant::now()), current: Some((frame.retained(), Overlay::default())) };
        }
    }

    /// Adds to the overlay of the frame that has begun, if that is to be shown.
    pub fn annotate(&self, add: impl FnOnce(&mut Overlay)) {
        if let Some((_, overlay)) = &mut self.sampler.lock().current {
            add(overlay);
        }
    }

    pub fn end_frame(&self, motion: &Motion) {
        if let Some((frame, overlay)) = self.sampler.lock().current.take() {
            let _ = self.encoder.try_send((frame, Overlay { motion: *motion, ..overlay }));
        }
    }
}
