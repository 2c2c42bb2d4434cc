//! The motion networks: a projector on the vision encoder's patch embedding, and a head that turns the deltas between
//! two frames' tokens into optical flow.
//!
//! models/training/motion_net.py has the same networks in PyTorch, for training.

use half::f16;

use super::weights::ANY;
use super::{Model, probe, smolvlm};
use crate::compute::graph::Attribute::{Int, Ints};
use crate::compute::graph::{Dim::Fixed, Element, Fused, Graph, Precision, Value, Weight};
use crate::compute::{
    Buffer, CHANNELS, ComputeStream, DAMPING, Device, EVIDENCE, Filter, NEIGHBOURS, Network, Preprocess, Preprocessor,
    STRIDE, TIMESTAMPS, Transfer,
};
use crate::{Frame, Result};

/// The head's output channels for each cell. [`head_graph`] lists them.
pub const FIELDS: usize = 5;
/// Added before a logarithm, to keep it finite.
const LOG_EPSILON: f32 = 1e-4;

/// The layout of the tokens, and of the cells of 2×2 tokens, over the square input picture.
#[derive(Clone, Copy)]
pub struct Grid {
    pixels: usize,
    patch: usize,
}

impl Grid {
    fn of(model: &Model) -> Result<Self> {
        let patch = model.config::<smolvlm::Config>()?.vision_config.patch_size.get();
        Ok(Self { pixels: model.motion_size()?.max(patch + STRIDE), patch })
    }

    /// The number of tokens along each axis.
    pub fn tokens(self) -> usize {
        (self.pixels - self.patch) / STRIDE + 1
    }

    /// The number of cells along each axis.
    pub fn cells(self) -> usize {
        self.tokens() / 2
    }

    /// The stride between tokens, as a fraction of the picture.
    pub fn step(self) -> f32 {
        STRIDE as f32 / self.pixels as f32
    }

    /// The centre of the cell with this index along an axis, as a fraction of the picture.
    pub fn centre(self, cell: usize) -> f32 {
        (2 * STRIDE * cell + (self.patch + STRIDE) / 2) as f32 / self.pixels as f32
    }
}

/// Builds the projector's graph, from pixels `[1, 3, size, size]` to f16 tokens `[grid, grid, CHANNELS]`.
pub fn projector_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let weights = model.weights()?;
    let motion_weights = model.motion_weights()?;
    let grid = Grid::of(model)?;
    let embedding = weights.scoped("model.vision_model.embeddings.patch_embedding");
    let embed = embedding.get("weight", &[ANY, 3, grid.patch, grid.patch])?;
    let width = embed.dims[0];
    let embed_bias = embedding.get("bias", &[width])?;
    let project = motion_weights.get("projector.weight", &[CHANNELS, width])?;

    // The patch embedding and the projector are both linear, so they fold into one small convolution. `fold` computes
    // `projector · right + add`.
    let fold = move |right: Weight, add: Option<Weight>| {
        let left = project.clone();
        let columns = right.dims[1..].iter().product::<usize>();
        Weight::new(&[&[CHANNELS], &right.dims[1..]].concat(), move || {
            let left = left.values();
            let right = right.values();
            let mut out = add.as_ref().map_or_else(|| vec![0.0; CHANNELS * columns], Weight::values);
            for (index, out) in out.iter_mut().enumerate() {
                let terms = left[index / columns * width..][..width]
                    .iter()
                    .zip(right[index % columns..].iter().step_by(columns));
                *out += terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32;
            }
            out
        })
    };
    let weight = fold(embed, None);
    let bias = fold(embed_bias, Some(motion_weights.get("projector.bias", &[CHANNELS])?));

    let mut g = Graph::new("motion-projector", &format!("{}{}", weights.hash, motion_weights.hash), precision);
    let pixels = g.input(Element::F32, &[1, 3, grid.pixels, grid.pixels].map(Fixed), probe::picture(grid.pixels));
    g.tokens = grid.tokens().pow(2);
    let x = if precision == Precision::Int8 && grid.patch.is_multiple_of(STRIDE) {
        let Preprocess { mean, std, .. } = model.manifest.preprocess;
        let bound = mean.iter().zip(std).map(|(mean, std)| mean.max(1.0 - mean) / std.abs()).fold(0.0, f32::max);
        let packed = g.packed(&weight, Some(&bias));
        g.fused(Fused::Projector, &[pixels, packed], &[grid.patch as f32, bound])
    } else {
        let x = g.conv(pixels, &weight, Some(&bias), [STRIDE as i64, 0, 1]);
        let x = g.transpose(x, &[0, 2, 3, 1]);
        g.l2_normalise(x, 1.0)
    };
    g.output(x, Element::F16, &[1, grid.tokens(), grid.tokens(), CHANNELS].map(Fixed));
    Ok(g)
}

/// The flow that was measured for each cell, and its 2×2 information matrix.
struct MeasuredFlow {
    u: Value,
    v: Value,
    xx: Value,
    xy: Value,
    yy: Value,
}

impl MeasuredFlow {
    /// Slices the first five channels of the output of [`Device::token_deltas`].
    fn slice(g: &mut Graph, cells: Value) -> Self {
        let mut channel = |index: usize| g.slice(cells, 1, index..index + 1);
        Self { u: channel(0), v: channel(1), xx: channel(2), xy: channel(3), yy: channel(4) }
    }
}

/// `a * b` and `c * d`, joined by `op`.
fn products(g: &mut Graph, [a, b]: [Value; 2], op: &str, [c, d]: [Value; 2]) -> Value {
    let terms = [g.op("Mul", &[a, b]), g.op("Mul", &[c, d])];
    g.op(op, &terms)
}

/// Solves each cell's flow by weighted least squares over its neighbours' flows. The weights are the softmax of
/// `neighbour_logits`.
fn blend(g: &mut Graph, cells: Value, neighbour_logits: Value, side: usize) -> Value {
    if g.precision() == Precision::Int8 {
        return g.fused(Fused::Blend, &[cells, neighbour_logits], &[side as f32]);
    }
    let MeasuredFlow { u, v, xx, xy, yy } = MeasuredFlow::slice(g, cells);
    let neighbour_weights = g.op_with("Softmax", &[neighbour_logits], &[Int("axis", 1)]);

    // Each neighbour is also weighted by its information matrix, so an edge constrains only the flow across itself (the
    // aperture problem).
    let xx = g.scalar("Add", xx, DAMPING);
    let yy = g.scalar("Add", yy, DAMPING);
    let bx = products(g, [xx, u], "Add", [xy, v]);
    let by = products(g, [xy, u], "Add", [yy, v]);
    let terms = g.concat(&[xx, xy, yy, bx, by], 0);
    let radius = NEIGHBOURS as i64 / 2;
    let border = g.ints(&[0, 0, radius, radius, 0, 0, radius, radius]);
    let terms = g.op("Pad", &[terms, border]);
    let rows: Vec<Value> = (0..NEIGHBOURS).map(|y| g.slice(terms, 2, y..y + side)).collect();
    let neighbour_terms: Vec<Value> = (0..NEIGHBOURS * NEIGHBOURS)
        .map(|k| g.slice(rows[k / NEIGHBOURS], 3, k % NEIGHBOURS..k % NEIGHBOURS + side))
        .collect();
    let neighbour_terms = g.concat(&neighbour_terms, 1);
    let weighted = g.op("Mul", &[neighbour_terms, neighbour_weights]);
    let weighted = g.reduce("ReduceSum", weighted, 1);

    // Cramer's rule solves the summed normal equations, [xx xy; xy yy] · flow = [bx; by].
    let mut sum = |index: usize| g.slice(weighted, 0, index..index + 1);
    let xx = sum(0);
    let xy = sum(1);
    let yy = sum(2);
    let bx = sum(3);
    let by = sum(4);
    let flow_x = products(g, [yy, bx], "Sub", [xy, by]);
    let flow_y = products(g, [xx, by], "Sub", [xy, bx]);
    let flow = g.concat(&[flow_x, flow_y], 1);
    let determinant = products(g, [xx, yy], "Sub", [xy, xy]);
    let determinant = g.scalar("Add", determinant, 1e-12);
    g.op("Div", &[flow, determinant])
}

/// Builds the head's graph, from the output of [`Device::token_deltas`] to `[1, FIELDS, cells, cells]`. The output
/// channels are the flow in tokens (x and y), the log of its expected error, the cell's texture, and how far its best
/// matching cost lies below the mean.
///
/// The head only chooses how each cell weights its neighbours' measured flows, so it cannot invent motion.
pub fn head_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let weights = model.motion_weights()?.scoped("head");
    let side = Grid::of(model)?.cells();
    let mut g = Graph::new("motion-head", &weights.hash, precision);
    let cells =
        g.input(Element::F32, &[1, EVIDENCE, side, side].map(Fixed), move |index, noise| match index / (side * side) {
            0 | 1 => (index as f32 / 97.0).sin() + 0.3 * noise,
            3 => 0.02 * noise,
            _ => 0.2 + 0.15 * noise,
        });
    let MeasuredFlow { u, v, xx, xy, yy } = MeasuredFlow::slice(&mut g, cells);

    let best_cost = g.slice(cells, 1, 7..8);
    let mean_cost = g.slice(cells, 1, 8..9);
    let texture = g.op("Add", &[xx, yy]);
    let distinctness = g.op("Sub", &[mean_cost, best_cost]);

    let flow = g.slice(cells, 1, 0..2);
    let local_mean = g.op_with("AveragePool", &[flow], &[Ints("kernel_shape", &[3, 3]), Ints("pads", &[1; 4])]);
    let deviation = g.op("Sub", &[flow, local_mean]);
    let deviation_squared = g.op("Mul", &[deviation, deviation]);
    let speed_squared = products(&mut g, [u, u], "Add", [v, v]);
    let determinant = products(&mut g, [xx, yy], "Sub", [xy, xy]);
    let matching_costs = g.slice(cells, 1, 5..EVIDENCE);
    let deviation_energy = g.reduce("ReduceSum", deviation_squared, 1);
    let magnitudes = g.concat(&[speed_squared, xx, yy, determinant, matching_costs, deviation_energy], 1);
    let magnitudes = g.op("Relu", &[magnitudes]);
    let magnitudes = g.scalar("Add", magnitudes, LOG_EPSILON);
    let logs = g.op("Log", &[magnitudes]);
    let deviation = g.scalar("Mul", deviation, 2.0);
    let log_features = g.scalar("Mul", logs, 0.25);
    let deviation_features = g.op("Tanh", &[deviation]);
    let mut hidden = g.concat(&[log_features, deviation_features], 1);
    g.tokens = side * side;
    for (layer, dilation) in [1, 2, 1, 1].into_iter().enumerate() {
        let (weight, bias) = weights.layer(&format!("conv{layer}"), &[ANY, ANY, 3, 3])?;
        let activations = g.conv(hidden, &weight, bias.as_ref(), [1, dilation, dilation]);
        let activations = g.op("Relu", &[activations]);
        hidden = if layer == 0 { activations } else { g.op("Add", &[hidden, activations]) };
    }
    let neighbours = NEIGHBOURS * NEIGHBOURS;
    let (weight, bias) = weights.layer("out", &[neighbours + 1, ANY, 1, 1])?;
    let out = g.conv(hidden, &weight, bias.as_ref(), [1, 0, 1]);
    let neighbour_logits = g.slice(out, 1, 0..neighbours);
    let log_error = g.slice(out, 1, neighbours..neighbours + 1);
    let flow = blend(&mut g, cells, neighbour_logits, side);
    let out = g.concat(&[flow, log_error, texture, distinctness], 1);
    g.output(out, Element::F32, &[1, FIELDS, side, side].map(Fixed));
    Ok(g)
}

/// The stages between the timestamps of one frame.
const STAGES: [&str; TIMESTAMPS - 1] = ["preprocess", "project", "deltas", "head"];

/// Computes each frame's tokens, and the flow between two frames' tokens. Only the flow leaves the device.
pub struct MotionNet {
    /// The layout of the outputs over the picture.
    pub grid: Grid,
    preprocessor: Preprocessor,
    projector: Network,
    head: Network,
    /// The projector always writes here, since binding it to another buffer would invalidate its CUDA graphs.
    projected: Buffer<f16>,
    evidence: Buffer<f32>,
    flow: Buffer<f32>,
    /// How many of the stages were timed for the last frame.
    timed_stages: usize,
}

impl MotionNet {
    /// Loads both networks on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let grid = Grid::of(model)?;
        let preprocess = Preprocess {
            size: grid.pixels,
            filter: Filter::Triangle,
            via_longest_side: None,
            round: false,
            ..model.manifest.preprocess
        };
        Ok(Self {
            grid,
            preprocessor: Preprocessor::new(stream, preprocess)?,
            projector: stream.load(&|precision| projector_graph(model, precision))?,
            head: stream.load(&|precision| head_graph(model, precision))?,
            projected: stream.alloc(grid.tokens().pow(2) * CHANNELS)?,
            timed_stages: 0,
            evidence: stream.alloc(EVIDENCE * grid.cells().pow(2))?,
            flow: stream.alloc_shared(FIELDS * grid.cells().pow(2))?,
        })
    }

    /// Allocates a buffer for one frame's tokens.
    pub fn tokens(&self, stream: &dyn ComputeStream) -> Result<Buffer<f16>> {
        stream.alloc(self.projected.count())
    }

    /// Uploads the frame for [`Self::queue`]. The frame must stay alive until the device has been synchronised.
    pub fn upload(&mut self, device: &dyn Device, frame: &Frame) -> Result<()> {
        self.preprocessor.upload(device, frame)
    }

    /// Queues the computation of the frame's `tokens`, and of the flow since `before` if that is given. It can be
    /// captured by [`Device::replay`].
    pub fn queue(
        &mut self,
        device: &mut dyn Device,
        frame: &Frame,
        before: Option<&Buffer<f16>>,
        tokens: &mut Buffer<f16>,
    ) -> Result<()> {
        let is_timed = tracing::enabled!(tracing::Level::DEBUG);
        let mut timestamps = 0;
        let mut timestamp = |device: &mut dyn Device| {
            timestamps += 1;
            if is_timed { device.timestamp(timestamps - 1) } else { Ok(()) }
        };
        timestamp(device)?;
        let pixels = self.preprocessor.resize(device, frame)?;
        timestamp(device)?;
        self.projector.run(&[], &[pixels.input()], &mut [self.projected.output()])?;
        device.copy(&self.projected, 0..self.projected.count(), tokens, 0)?;
        timestamp(device)?;
        if let Some(before) = before {
            device.token_deltas(self.grid.tokens(), before, tokens, &mut self.evidence)?;
            timestamp(device)?;
            self.head.run(&[], &[self.evidence.input()], &mut [self.flow.output()])?;
            timestamp(device)?;
        }
        self.timed_stages = if is_timed { timestamps - 1 } else { 0 };
        Ok(())
    }

    /// Waits for the flow that was queued, and fills `flow` as [`head_graph`] describes it.
    pub fn read_flow(&self, device: &dyn Device, flow: &mut [f32]) -> Result<()> {
        device.read(&self.flow, flow)
    }

    /// Logs each stage's duration by the device's clock, for `bench` to collect. The device must have been
    /// synchronised.
    pub fn log_stages(&self, device: &dyn Device) -> Result<()> {
        for (index, stage) in STAGES.into_iter().enumerate().take(self.timed_stages) {
            let seconds = device.elapsed(index, index + 1)?.as_secs_f64();
            tracing::debug!(stage, seconds, began_ago = device.elapsed(index, self.timed_stages)?.as_secs_f64());
        }
        Ok(())
    }
}
