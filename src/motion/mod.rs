//! Estimates the motion of the camera, and of the movers that it sees, from the motion network's optical flow.
//!
//! A *mover* is a region of the picture that moves independently of the camera.
//!
//! ```text
//! flow ─► repeats ─► planar_flow ─► segmentation ─► classifier ─► mover_tracker ─► Motion ─► events
//! thumbnails ─► differencing ─► blob_tracker ──────────────────────────┘
//! ```
//!
//! [`Estimator`] runs the network, and `analyser` runs the stages between the flow and the [`Motion`] message.

mod accumulator;
mod analyser;
mod blob_tracker;
mod candidate;
mod classifier;
mod differencing;
mod direction;
mod events;
mod features;
mod flow;
mod movement;
mod mover_tracker;
mod planar_flow;
mod repeats;
mod rig;
mod segmentation;
mod vector;

pub use accumulator::MotionAccumulator;
use analyser::FlowAnalyser;
use differencing::{THUMBNAIL_SIDE, fill_thumbnail};
pub use direction::{Components, components, dominant_direction};
pub use events::{EventSegmenter, MAX_ONGOING_EVENTS};
use half::f16;
pub use rig::CameraRig;

use crate::compute::{Buffer, CHANNELS, ComputeStream, Transfer};
use crate::nets::Model;
use crate::nets::motion::{FIELDS, MotionNet};
use crate::{Frame, Motion, Result};

/// A token has changed when its squared delta exceeds this fraction of its energy. Unrelated tokens give about 1.
const CHANGE_THRESHOLD: f32 = 0.4;
/// Frames that are closer in time than this differ too little to measure, so an earlier frame is the reference.
const MIN_SPAN_S: f64 = 0.025;

/// An alternative to the optical flow as the source of motion messages. The evaluation's baselines implement it.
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
struct TokenFrame {
    tokens: Buffer<f16>,
    t: f64,
}

/// Estimates the motion in one video stream, frame by frame. Once warm it allocates nothing.
pub struct Estimator {
    stream: Box<dyn ComputeStream>,
    net: MotionNet,
    analyser: FlowAnalyser,
    /// If it is set, it is used instead of `analyser`.
    readout: Option<Box<dyn Readout>>,
    /// The movements so far.
    pub events: EventSegmenter,
    current: TokenFrame,
    /// The frame that the current one is compared with.
    reference: TokenFrame,
    /// The frame that becomes the reference once it is [`MIN_SPAN_S`] old.
    next_reference: TokenFrame,
    /// Whether `next_reference` has been used, so that the current frame is to take its place.
    needs_next_reference: bool,
    /// The tokens of the last keyframe.
    keyframe_tokens: Buffer<f16>,
    /// Each token's relative change since the last keyframe, on the device and on the host.
    device_changes: Buffer<f32>,
    changes: Vec<f32>,
    /// The motion head's output, on the host.
    flow: Vec<f32>,
    /// The last thumbnail, and its time.
    thumbnail: Vec<f32>,
    thumbnail_t: f64,
    /// The last frame's height over its width. It is `None` before the first frame, and after a step that failed.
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
        let token_frame = || net.tokens(&*stream).map(|tokens| TokenFrame { tokens, t: 0.0 });
        Ok(Self {
            analyser: FlowAnalyser::new(grid, rig, still_speed)?,
            readout,
            events: EventSegmenter::new(still_speed),
            current: token_frame()?,
            reference: token_frame()?,
            next_reference: token_frame()?,
            needs_next_reference: true,
            keyframe_tokens: net.tokens(&*stream)?,
            device_changes: stream.alloc_shared(tokens)?,
            changes: vec![0.0; tokens],
            flow: vec![0.0; FIELDS * grid.cells().pow(2)],
            thumbnail: vec![0.0; THUMBNAIL_SIDE.pow(2)],
            thumbnail_t: 0.0,
            aspect: None,
            stream,
            net,
        })
    }

    /// Runs all of a frame's work on the device: its tokens, their change since the last keyframe and, if `wants_flow`,
    /// the optical flow. On a GPU this is one CUDA graph and one synchronisation.
    fn run_on_device(&mut self, frame: &Frame, wants_flow: bool) -> Result<()> {
        self.net.upload(&*self.stream, frame)?;
        self.stream.replay(&mut |device| {
            self.net.queue(device, frame, wants_flow.then_some(&self.reference.tokens), &mut self.current.tokens)?;
            device.token_change(
                [self.changes.len(), CHANNELS],
                &self.keyframe_tokens,
                &self.current.tokens,
                &mut self.device_changes,
            )
        })?;
        self.stream.read(&self.device_changes, &mut self.changes)?;
        self.net.log_stages(&*self.stream)
    }

    fn update_thumbnail(&mut self, frame: &Frame) {
        fill_thumbnail(frame.sampled([2 * THUMBNAIL_SIDE; 2]), &mut self.thumbnail);
        self.thumbnail_t = frame.t;
    }

    /// Fills in `motion` from the flow. Returns `false` for a frame that only repeats the last.
    fn analyse_flow(&mut self, frame: &Frame, motion: &mut Motion) -> Result<bool> {
        self.net.read_flow(&*self.stream, &mut self.flow)?;
        let _span = tracing::debug_span!("readout").entered();
        self.analyser.field.aspect = frame.layout.aspect();
        self.analyser.field.span = (frame.t - self.reference.t) as f32;
        let is_due = frame.t - self.thumbnail_t >= blob_tracker::SAMPLE_INTERVAL_S && self.analyser.wants_thumbnails();
        if is_due {
            self.update_thumbnail(frame);
        }
        let is_new = self.analyser.analyse(&self.flow, is_due.then_some(&self.thumbnail), motion);
        for merge in self.analyser.drain_merges() {
            self.events.merge(merge);
        }
        // models/training/train_movers.py counts frames by this line.
        tracing::trace!("read frame {}", frame.index);
        Ok(is_new)
    }

    /// Returns the motion between the last frame and this one.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        let aspect = frame.layout.aspect();
        let last_aspect = self.aspect.take();
        let last_t = self.current.t;
        // A change of resolution continues the stream, but a change of aspect ratio is a discontinuity.
        let same_shape = last_aspect.is_some_and(|last| (last / aspect - 1.0).abs() < 0.01);
        let follows = same_shape && !frame.discontinuous && frame.t > last_t;
        let first_pair = self.reference.t > last_t;
        if self.needs_next_reference {
            std::mem::swap(&mut self.next_reference, &mut self.current);
        }
        self.needs_next_reference = !follows || first_pair || frame.t - self.next_reference.t >= MIN_SPAN_S;
        if self.needs_next_reference {
            std::mem::swap(&mut self.reference, &mut self.next_reference);
        }
        self.run_on_device(frame, follows && self.readout.is_none())?;
        self.current.t = frame.t;

        let mut motion = Motion {
            t: frame.t,
            stamp_ns: frame.stamp_ns,
            sender_ns: frame.sender_ns,
            frame: frame.index,
            ..Motion::default()
        };
        self.analyser.rig.select_lens(frame)?;
        if !follows {
            // This marks the reference as invalid, so that the next frame takes this one as its reference.
            self.reference.t = f64::INFINITY;
            self.update_thumbnail(frame);
            self.analyser.restart(&self.thumbnail, frame.t);
        }
        let mut is_new = true;
        if let Some(readout) = &mut self.readout {
            readout.step(&mut *self.stream, frame, follows.then_some(frame.t - last_t), &mut motion)?;
        } else if follows {
            is_new = self.analyse_flow(frame, &mut motion)?;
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

    /// Makes the current frame the one that [`Self::changed_share`] compares with.
    pub fn mark_keyframe(&mut self) -> Result<()> {
        self.changes.fill(0.0);
        self.stream.copy(&self.current.tokens, 0..self.keyframe_tokens.count(), &mut self.keyframe_tokens, 0)
    }

    /// The fraction of tokens that differ between the last keyframe and the current frame.
    pub fn changed_share(&self) -> f32 {
        self.changes.iter().filter(|&&change| change > CHANGE_THRESHOLD).count() as f32 / self.changes.len() as f32
    }
}
