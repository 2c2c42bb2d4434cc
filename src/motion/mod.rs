//! From the projector's deltas to the motion of the camera and of what it sees.
//!
//! ```text
//! flow field ─► repeats ─► camera ─► candidates ─► judge ─► movers ─► motion ─► events
//! thumbnails ─► changes ─► spots ──────────────────────────────┘
//! ```

mod accumulator;
mod camera;
mod candidates;
mod changes;
mod course;
mod events;
mod field;
mod judge;
mod movers;
mod naming;
mod reader;
mod repeats;
mod rig;
mod spots;

pub use accumulator::MotionAccumulator;
pub use events::{EventSegmenter, SUBJECTS};
use half::f16;
pub use naming::{components, strongest};
use reader::Reader;
pub use rig::CameraRig;

use crate::compute::{Buffer, CHANNELS, ComputeStream, Transfer};
use crate::nets::Model;
use crate::nets::motion::{FIELDS, MotionNet};
use crate::{Frame, Motion, Result};

/// A token has changed when its squared delta is this share of its energy. Unrelated tokens have about 1.
const CHANGED: f32 = 0.4;
/// Frames that are closer in time differ too little to be measured, so an earlier one is used.
const LEAST_SPAN_S: f64 = 0.025;

/// Another way to read motion than from the flow field.
pub trait Readout: Send {
    /// Fills in `motion`. `span` is the time since the previous frame, if this one follows it.
    fn step(
        &mut self,
        stream: &mut dyn ComputeStream,
        frame: &Frame,
        span: Option<f64>,
        motion: &mut Motion,
    ) -> Result<()>;
}

/// A frame's tokens, and its time.
struct Seen {
    tokens: Buffer<f16>,
    t: f64,
}

/// Follows one stream, frame by frame. Once warm it allocates nothing.
pub struct Estimator {
    stream: Box<dyn ComputeStream>,
    net: MotionNet,
    reader: Reader,
    /// Takes the place of `reader`, if there is one.
    readout: Option<Box<dyn Readout>>,
    /// The movements so far.
    pub events: EventSegmenter,
    now: Seen,
    /// The frame that the present one is compared with, and the one that will take its place.
    before: Seen,
    next: Seen,
    /// Whether the present frame is to become `next`.
    next_is_spent: bool,
    marked: Buffer<f16>,
    change: Buffer<f32>,
    changes: Vec<f32>,
    flow: Vec<f32>,
    /// The last thumbnail, and its time.
    thumbnail: Vec<f32>,
    thumbnail_t: f64,
    aspect: Option<f32>,
}

impl Estimator {
    /// Anything slower than `still_speed`, in picture widths per second, is `still`.
    pub fn new(
        stream: Box<dyn ComputeStream>,
        model: &Model,
        readout: Option<Box<dyn Readout>>,
        rig: CameraRig,
        still_speed: f32,
    ) -> Result<Self> {
        let net = MotionNet::load(&*stream, model)?;
        let grid = net.grid;
        let tokens = net.grid.tokens().pow(2);
        let seen = || net.tokens(&*stream).map(|tokens| Seen { tokens, t: 0.0 });
        Ok(Self {
            reader: Reader::new(grid, rig, still_speed)?,
            readout,
            events: EventSegmenter::new(still_speed),
            now: seen()?,
            before: seen()?,
            next: seen()?,
            next_is_spent: true,
            marked: net.tokens(&*stream)?,
            change: stream.alloc_shared(tokens)?,
            changes: vec![0.0; tokens],
            flow: vec![0.0; FIELDS * grid.cells().pow(2)],
            thumbnail: vec![0.0; changes::SIDE.pow(2)],
            thumbnail_t: 0.0,
            aspect: None,
            stream,
            net,
        })
    }

    /// All of a frame's work on the device: its tokens, their change since the marked frame and, if wanted, their
    /// flow. On a GPU this is one CUDA graph and one wait.
    fn compare(&mut self, frame: &Frame, wants_flow: bool) -> Result<()> {
        self.net.upload(&*self.stream, frame)?;
        self.stream.replay(&mut |device| {
            self.net.queue(device, frame, wants_flow.then_some(&self.before.tokens), &mut self.now.tokens)?;
            device.token_change([self.changes.len(), CHANNELS], &self.marked, &self.now.tokens, &mut self.change)
        })?;
        self.stream.read(&self.change, &mut self.changes)?;
        self.net.log_stages(&*self.stream)
    }

    fn take_thumbnail(&mut self, frame: &Frame) {
        changes::reduce(frame.sampled([2 * changes::SIDE; 2]), &mut self.thumbnail);
        self.thumbnail_t = frame.t;
    }

    /// Fills in `motion` from the flow. It gives `false` for a frame that only repeats the last.
    fn read(&mut self, frame: &Frame, motion: &mut Motion) -> Result<bool> {
        self.net.read_flow(&*self.stream, &mut self.flow)?;
        let _span = tracing::debug_span!("readout").entered();
        self.reader.field.aspect = frame.layout.aspect();
        self.reader.field.span = (frame.t - self.before.t) as f32;
        let is_due = frame.t - self.thumbnail_t >= spots::SPAN_S && self.reader.wants_thumbnails();
        if is_due {
            self.take_thumbnail(frame);
        }
        let is_new = self.reader.read(&self.flow, is_due.then_some(&self.thumbnail), motion);
        self.reader.joins().for_each(|join| self.events.join(join));
        tracing::trace!("read frame {}", frame.index);
        Ok(is_new)
    }

    /// The motion since the frame last given.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        let aspect = frame.layout.aspect();
        let last_aspect = self.aspect.take();
        let last_t = self.now.t;
        // A new size with the same shape is the same view; a new shape is not.
        let same_shape = last_aspect.is_some_and(|last| (last / aspect - 1.0).abs() < 0.01);
        let follows = same_shape && !frame.discontinuous && frame.t > last_t;
        let first_pair = self.before.t > last_t;
        if self.next_is_spent {
            std::mem::swap(&mut self.next, &mut self.now);
        }
        self.next_is_spent = !follows || first_pair || frame.t - self.next.t >= LEAST_SPAN_S;
        if self.next_is_spent {
            std::mem::swap(&mut self.before, &mut self.next);
        }
        self.compare(frame, follows && self.readout.is_none())?;
        self.now.t = frame.t;

        let mut motion = Motion {
            t: frame.t,
            stamp_ns: frame.stamp_ns,
            sender_ns: frame.sender_ns,
            frame: frame.index,
            ..Motion::default()
        };
        self.reader.rig().take_frame(frame)?;
        if !follows {
            self.before.t = f64::INFINITY;
            self.take_thumbnail(frame);
            self.reader.begin(&self.thumbnail, frame.t);
        }
        let mut is_new = true;
        if let Some(readout) = &mut self.readout {
            readout.step(&mut *self.stream, frame, follows.then_some(frame.t - last_t), &mut motion)?;
        } else if follows {
            is_new = self.read(frame, &mut motion)?;
        }
        self.aspect = Some(aspect);
        if is_new {
            self.events.add(&motion, aspect, follows);
        } else {
            self.events.skip();
        }
        motion.latency_ms = frame.captured.elapsed().as_secs_f32() * 1e3;
        Ok(motion)
    }

    /// Remembers the present frame, for [`Self::changed_share`].
    pub fn mark(&mut self) -> Result<()> {
        self.changes.fill(0.0);
        self.stream.copy(&self.now.tokens, 0..self.marked.count(), &mut self.marked, 0)
    }

    /// The share of tokens that differ between the marked frame and the present one.
    pub fn changed_share(&mut self) -> Result<f32> {
        Ok(self.changes.iter().filter(|&&change| change > CHANGED).count() as f32 / self.changes.len() as f32)
    }
}
