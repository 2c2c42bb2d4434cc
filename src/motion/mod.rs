//! From the projector's deltas to the motion of the camera and of the dominant object.

mod camera;
mod movers;
mod naming;
mod net;

use camera::Background;
use movers::{Movers, length};
pub use naming::components;
pub use net::Net;

use crate::compute::{Buffer, CHANNELS, Lane, Transfer};
use crate::frame::Layout;
use crate::message::{CameraMotion, Direction, Motion, ObjectMotion};
use crate::nets::Model;
use crate::nets::motion::{Grid, MotionNet};
use crate::{Frame, Result};

/// A cell's flow is half trusted when its expected error is this many tokens, plus a tenth of the flow.
const HALF_TRUST: f32 = 0.08;
/// With a smaller share of the picture trusted and agreeing, motion is `unknown`: a cut, a blur, a blank wall.
const LEAST_EVIDENCE: f32 = 0.06;
/// A mover with less confidence than this is not reported.
const LEAST_CONFIDENCE: f32 = 0.4;
/// A token has changed when its squared delta is this share of its energy. Unrelated tokens have about 1.
const CHANGED: f32 = 0.4;

/// One cell of the flow field. Flows are in tokens, places in fractions of the picture from its centre.
#[derive(Clone, Copy, Default)]
struct Cell {
    place: [f32; 2],
    flow: [f32; 2],
    speed: f32,
    error: f32,
    trust: f32,
}

/// Turns a flow field into messages.
struct Reader {
    grid: Grid,
    still_speed: f32,
    cells: Vec<Cell>,
    background: Background,
    movers: Movers,
}

impl Reader {
    fn read(&mut self, flow: &[f32], aspect: f32, dt: f32) -> Option<(CameraMotion, ObjectMotion)> {
        let (side, count) = (self.grid.cells(), self.cells.len());
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let (flow, error) = ([flow[index], flow[count + index]], flow[2 * count + index].exp());
            let (place, speed) = ([index % side, index / side].map(|at| self.grid.centre(at) - 0.5), length(flow));
            if !(speed + error).is_finite() {
                return None;
            }
            *cell =
                Cell { place, flow, speed, error, trust: 1.0 / (1.0 + (error / (HALF_TRUST + 0.1 * speed)).powi(2)) };
        }
        self.background = Background::fit(&self.cells, aspect, self.background);
        let trusted = self.cells.iter().map(|cell| cell.trust).sum::<f32>() / count as f32;
        let evidence = trusted * self.background.support(&self.cells);
        if evidence < LEAST_EVIDENCE {
            return None;
        }
        let quality = 1.0 - LEAST_EVIDENCE.powi(2) / (LEAST_EVIDENCE.powi(2) + evidence.powi(2));
        let to_speed = self.grid.step() / dt;

        // The camera goes the other way from the scene, except that the scene grows as it advances.
        let [x, y, zoom, turn] = self.background.parts(aspect).map(|part| part * to_speed);
        let mut camera = CameraMotion { velocity: [-x, -y], zoom, roll: -turn, ..CameraMotion::default() };
        let (direction, clarity) = naming::strongest(components(&camera, aspect), self.still_speed);
        (camera.direction, camera.confidence) = (direction, clarity * quality);

        let mut object = ObjectMotion { direction: Direction::Still, confidence: quality, ..ObjectMotion::default() };
        if let Some(mover) = self.movers.dominant(&self.cells, &self.background, self.still_speed / to_speed) {
            let velocity = [mover.flow[0] * to_speed, mover.flow[1] * to_speed * aspect];
            let (direction, clarity) = naming::strongest([velocity[0], velocity[1], 0.0, 0.0], self.still_speed);
            if direction == Direction::Still || mover.confidence < LEAST_CONFIDENCE {
                object.confidence *= 1.0 - mover.confidence / 2.0;
            } else {
                // Flow is measured on the frame before, and the box is wanted on this one.
                let [x0, y0, x1, y1] = mover.rect.0;
                let carried = self.background.at([(x0 + x1 - 1.0) / 2.0, (y0 + y1 - 1.0) / 2.0]);
                let rect = mover.rect.shifted([0, 1].map(|axis| (carried[axis] + mover.flow[axis]) * self.grid.step()));
                object = ObjectMotion {
                    direction,
                    confidence: quality * clarity * mover.confidence,
                    velocity,
                    rect: Some(rect),
                };
            }
        }
        Some((camera, object))
    }
}

/// Follows one stream, frame by frame. Once warm it allocates nothing.
pub struct Estimator {
    lane: Box<dyn Lane>,
    net: MotionNet,
    reader: Reader,
    /// The tokens of the frame before, of this frame, and of the last marked frame.
    before: Buffer,
    now: Buffer,
    marked: Buffer,
    change: Buffer,
    scratch: Vec<f32>,
    last: Option<(f64, Layout)>,
}

impl Estimator {
    /// Anything slower than `still_speed`, in picture widths per second, is `still`.
    pub fn new(lane: Box<dyn Lane>, model: &Model, still_speed: f32) -> Result<Self> {
        let net = MotionNet::load(&*lane, model)?;
        let (grid, tokens) = (net.grid, net.grid.tokens().pow(2));
        let cells = vec![Cell::default(); grid.cells().pow(2)];
        Ok(Self {
            reader: Reader { grid, still_speed, cells, background: Background::default(), movers: Movers::default() },
            before: net.tokens(&*lane)?,
            now: net.tokens(&*lane)?,
            marked: net.tokens(&*lane)?,
            change: lane.alloc(4 * tokens)?,
            scratch: vec![0.0; tokens],
            last: None,
            lane,
            net,
        })
    }

    /// The motion since the frame last given.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        let last = self.last.take();
        std::mem::swap(&mut self.before, &mut self.now);
        self.net.project(&mut *self.lane, frame, &mut self.now)?;
        self.last = Some((frame.t, frame.layout));

        let mut motion = Motion { t: frame.t, stamp_ns: frame.stamp_ns, frame: frame.index, ..Motion::default() };
        let aspect = frame.layout.aspect();
        // A new size with the same shape is the same view; a new shape is not.
        let follows = |(t, layout): &(f64, Layout)| {
            !frame.discontinuous && frame.t > *t && (layout.aspect() / aspect - 1.0).abs() < 0.01
        };
        if let Some((t, _)) = last.filter(follows) {
            let flow = &mut self.scratch[..3 * self.reader.cells.len()];
            self.net.flow(&mut *self.lane, &self.before, &self.now, flow)?;
            let read =
                tracing::debug_span!("readout").in_scope(|| self.reader.read(flow, aspect, (frame.t - t) as f32));
            (motion.camera, motion.object) = read.unwrap_or_default();
        } else {
            self.reader.background = Background::default();
        }
        motion.latency_ms = frame.captured.elapsed().as_secs_f32() * 1e3;
        Ok(motion)
    }

    /// Remembers the present frame, for [`Self::changed_share`].
    pub fn mark(&mut self) -> Result<()> {
        self.lane.copy(&self.now, 0..self.now.len(), &mut self.marked, 0)
    }

    /// The share of tokens that differ between the marked frame and the present one.
    pub fn changed_share(&mut self) -> Result<f32> {
        self.lane.token_change([self.scratch.len(), CHANNELS], &self.marked, &self.now, &mut self.change)?;
        self.lane.read(&self.change, &mut self.scratch)?;
        Ok(self.scratch.iter().filter(|&&change| change > CHANGED).count() as f32 / self.scratch.len() as f32)
    }
}
