//! The page's video: the newest frame as a JPEG, with the motion, watches and tracks of that same frame.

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

const JPEG_QUALITY: u8 = 70;
/// Fifteen pictures a second are enough to watch, at half the cost of thirty.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(60);

/// What is drawn over a frame.
#[derive(Default, Serialize)]
pub struct Overlay {
    motion: Motion,
    pub watches: Vec<Watch>,
    pub tracks: Vec<Track>,
}

pub struct EncodedFrame {
    /// Counts the encoded frames, from 1.
    pub number: u64,
    pub captured: Instant,
    pub jpeg: Bytes,
    pub overlay: Overlay,
}

#[derive(Default)]
struct Sampler {
    sampled_at: Option<Instant>,
    /// The sampled frame whose overlay is being collected, between `begin_frame` and `end_frame`.
    current: Option<(Frame, Overlay)>,
}

pub struct Video {
    newest: Arc<Mutex<Option<Arc<EncodedFrame>>>>,
    /// Whether a client is waiting for a picture. Otherwise no frame is copied.
    is_wanted: AtomicBool,
    /// Only the motion lane locks it.
    sampler: Mutex<Sampler>,
    /// Feeds the encoder thread. A frame is dropped if another is still queued.
    encoder: SyncSender<(Frame, Overlay)>,
}

impl Video {
    /// Starts the encoder thread, which notifies `changes` after each frame.
    pub fn new(changes: watch::Sender<()>) -> Result<Self> {
        let mut encoder = Encoder::new(JPEG_QUALITY)?;
        let (sender, receiver) = sync_channel::<(Frame, Overlay)>(1);
        let newest = Arc::<Mutex<_>>::default();
        let encoder_output = newest.clone();
        let encode = move || {
            for (number, (frame, overlay)) in (1..).zip(receiver) {
                let captured = frame.captured;
                match encoder.encode(frame) {
                    Ok(jpeg) => {
                        *encoder_output.lock() =
                            Some(Arc::new(EncodedFrame { number, captured, jpeg: jpeg.into(), overlay }))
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

    /// Asks for one more frame to be encoded.
    pub fn request(&self) {
        self.is_wanted.store(true, Ordering::Relaxed);
    }

    pub fn clear(&self) {
        self.newest.lock().take();
    }

    pub fn begin_frame(&self, frame: &Frame) {
        let mut sampler = self.sampler.lock();
        let is_due = sampler.sampled_at.is_none_or(|sampled_at| sampled_at.elapsed() >= MIN_FRAME_INTERVAL);
        if is_due && self.is_wanted.swap(false, Ordering::Relaxed) {
            sampler.sampled_at = Some(Instant::now());
            sampler.current = Some((frame.retained(), Overlay::default()));
        }
    }

    /// Adds to the current frame's overlay, if that frame was sampled.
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
