//! The motion projector on the encoder's first layer, and the head that reads its deltas.
//!
//! models/training/motion_net.py is the same in PyTorch, and trains both.

use half::f16;

use super::weights::ANY;
use super::{Model, smolvlm};
use crate::compute::graph::Attribute::{Int, Ints};
use crate::compute::graph::{Dim::Fixed, Element, Fused, Graph, Precision, Value, Weight};
use crate::compute::{
    Buffer, CHANNELS, ComputeStream, DAMPING, Device, EVIDENCE, Filter, NEIGHBOURS, Network, Preprocess, Preprocessor,
    STRIDE, TIMESTAMPS, Transfer,
};
use crate::{Frame, Result};

/// Numbers that the head gives for each cell.
pub const FIELDS: usize = 5;
/// Added before a logarithm.
const FLOOR: f32 = 1e-4;

/// How tokens and cells lie on the picture.
#[derive(Clone, Copy)]
pub struct Grid {
    pixels: usize,
    patch: usize,
}

impl Grid {
    fn of(model: &Model) -> Result<Self> {
        let patch = model.config::<smolvlm::Config>()?.vision_config.patch_size.get();
        Ok(Self { pixels: model.motion()?.1.max(patch + STRIDE), patch })
    }

    /// Tokens each way.
    pub fn tokens(self) -> usize {
        (self.pixels - self.patch) / STRIDE + 1
    }

    /// Cells of 2×2 tokens each way.
    pub fn cells(self) -> usize {
        self.tokens() / 2
    }

    /// From one token to the next, as a fraction of the picture.
    pub fn step(self) -> f32 {
        STRIDE as f32 / self.pixels as f32
    }

    /// The middle of the cell with this number along an axis, as a fraction of the picture.
    pub fn centre(self, cell: usize) -> f32 {
        (2 * STRIDE * cell + (self.patch + STRIDE) / 2) as f32 / self.pixels as f32
    }
}

/// Pixels `[1, 3, size, size]` to f16 tokens `[grid, grid, CHANNELS]`.
pub fn projector_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let weights = model.weights()?;
    let (own, _) = model.motion()?;
    let grid = Grid::of(model)?;
    let embedding = weights.at("model.vision_model.embeddings.patch_embedding");
    let embed = embedding.get("weight", &[ANY, 3, grid.patch, grid.patch])?;
    let width = embed.dims[0];
    let embed_bias = embedding.get("bias", &[width])?;
    let project = own.get("projector.weight", &[CHANNELS, width])?;

    // Both layers are linear, so they fold into one small convolution.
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
    let bias = fold(embed_bias, Some(own.get("projector.bias", &[CHANNELS])?));

    let mut g = Graph::new("motion-projector", &format!("{}{}", weights.hash, own.hash), precision);
    let pixels = g.input(Element::F32, &[1, 3, grid.pixels, grid.pixels].map(Fixed), super::probe_picture(grid.pixels));
    g.tokens = grid.tokens().pow(2);
    let x = if precision == Precision::Int8 && grid.patch.is_multiple_of(STRIDE) {
        let Preprocess { mean, std, .. } = model.manifest.preprocess;
        let bound = mean.iter().zip(std).map(|(mean, std)| mean.max(1.0 - mean) / std.abs()).fold(0.0, f32::max);
        let packed = g.packed(&weight, Some(&bias));
        g.fused(Fused::Projector, &[pixels, packed], &[grid.patch as f32, bound])
    } else {
        let x = g.conv(pixels, &weight, Some(&bias), [STRIDE as i64, 0, 1]);
        let x = g.transpose(x, &[0, 2, 3, 1]);
        g.unit_length(x, 1.0)
    };
    g.output(x, Element::F16, &[1, grid.tokens(), grid.tokens(), CHANNELS].map(Fixed));
    Ok(g)
}

/// `a * b` and `c * d`, joined by `op`.
fn products(g: &mut Graph, [a, b]: [Value; 2], op: &str, [c, d]: [Value; 2]) -> Value {
    let terms = [g.op("Mul", &[a, b]), g.op("Mul", &[c, d])];
    g.op(op, &terms)
}

/// Each cell's flow, from its neighbours', weighted by the softmax of `trust`.
fn blend(g: &mut Graph, cells: Value, trust: Value, side: usize) -> Value {
    if g.precision() == Precision::Int8 {
        return g.fused(Fused::Blend, &[cells, trust], &[side as f32]);
    }
    let [u, v, xx, xy, yy] = std::array::from_fn(|index| g.slice(cells, 1, index..index + 1));
    let trust = g.op_with("Softmax", &[trust], &[Int("axis", 1)]);

    // Each neighbour votes with its information matrix, so an edge speaks only across itself.
    let xx = g.scalar("Add", xx, DAMPING);
    let yy = g.scalar("Add", yy, DAMPING);
    let terms = [xx, xy, yy, products(g, [xx, u], "Add", [xy, v]), products(g, [xy, u], "Add", [yy, v])];
    let terms = g.concat(&terms, 0);
    let reach = NEIGHBOURS as i64 / 2;
    let border = g.ints(&[0, 0, reach, reach, 0, 0, reach, reach]);
    let terms = g.op("Pad", &[terms, border]);
    let rows: Vec<Value> = (0..NEIGHBOURS).map(|y| g.slice(terms, 2, y..y + side)).collect();
    let around: Vec<Value> = (0..NEIGHBOURS * NEIGHBOURS)
        .map(|k| g.slice(rows[k / NEIGHBOURS], 3, k % NEIGHBOURS..k % NEIGHBOURS + side))
        .collect();
    let around = g.concat(&around, 1);
    let votes = g.op("Mul", &[around, trust]);
    let votes = g.reduce("ReduceSum", votes, 1);
    let [xx, xy, yy, bx, by] = std::array::from_fn(|index| g.slice(votes, 0, index..index + 1));
    let flow = [products(g, [yy, bx], "Sub", [xy, by]), products(g, [xx, by], "Sub", [xy, bx])];
    let flow = g.concat(&flow, 1);
    let determinant = products(g, [xx, yy], "Sub", [xy, xy]);
    let determinant = g.scalar("Add", determinant, 1e-12);
    g.op("Div", &[flow, determinant])
}

/// The kernels' evidence to `[1, FIELDS, cells, cells]`: flow in tokens, the log of its expected error,
/// the cell's texture, and how far its best match stands out from the rest.
///
/// The head only chooses which neighbours each cell believes, so it cannot make motion out of none.
pub fn head_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let weights = model.motion()?.0.at("head");
    let side = Grid::of(model)?.cells();
    let mut g = Graph::new("motion-head", &weights.hash, precision);
    let cells =
        g.input(Element::F32, &[1, EVIDENCE, side, side].map(Fixed), move |index, noise| match index / (side * side) {
            0 | 1 => (index as f32 / 97.0).sin() + 0.3 * noise,
            3 => 0.02 * noise,
            _ => 0.2 + 0.15 * noise,
        });
    let [u, v, xx, xy, yy] = std::array::from_fn(|index| g.slice(cells, 1, index..index + 1));

    let [best, mean] = [7, 8].map(|index| g.slice(cells, 1, index..index + 1));
    let texture = g.op("Add", &[xx, yy]);
    let distinctness = g.op("Sub", &[mean, best]);

    let flow = g.slice(cells, 1, 0..2);
    let usual = g.op_with("AveragePool", &[flow], &[Ints("kernel_shape", &[3, 3]), Ints("pads", &[1; 4])]);
    let odd = g.op("Sub", &[flow, usual]);
    let odd_squared = g.op("Mul", &[odd, odd]);
    let speed = products(&mut g, [u, u], "Add", [v, v]);
    let determinant = products(&mut g, [xx, yy], "Sub", [xy, xy]);
    let sizes = [speed, xx, yy, determinant, g.slice(cells, 1, 5..EVIDENCE), g.reduce("ReduceSum", odd_squared, 1)];
    let sizes = g.concat(&sizes, 1);
    let sizes = g.op("Relu", &[sizes]);
    let sizes = g.scalar("Add", sizes, FLOOR);
    let logs = g.op("Log", &[sizes]);
    let odd = g.scalar("Mul", odd, 2.0);
    let features = [g.scalar("Mul", logs, 0.25), g.op("Tanh", &[odd])];
    let mut hidden = g.concat(&features, 1);
    g.tokens = side * side;
    for (layer, dilation) in [1, 2, 1, 1].into_iter().enumerate() {
        let (weight, bias) = weights.layer(&format!("conv{layer}"), &[ANY, ANY, 3, 3])?;
        let found = g.conv(hidden, &weight, bias.as_ref(), [1, dilation, dilation]);
        let found = g.op("Relu", &[found]);
        hidden = if layer == 0 { found } else { g.op("Add", &[hidden, found]) };
    }
    let choices = NEIGHBOURS * NEIGHBOURS;
    let (weight, bias) = weights.layer("out", &[choices + 1, ANY, 1, 1])?;
    let out = g.conv(hidden, &weight, bias.as_ref(), [1, 0, 1]);
    let trust = g.slice(out, 1, 0..choices);
    let log_error = g.slice(out, 1, choices..choices + 1);
    let flow = blend(&mut g, cells, trust, side);
    let out = g.concat(&[flow, log_error, texture, distinctness], 1);
    g.output(out, Element::F32, &[1, FIELDS, side, side].map(Fixed));
    Ok(g)
}

/// The stages between the timestamps of one frame.
const STAGES: [&str; TIMESTAMPS - 1] = ["preprocess", "project", "deltas", "head"];

/// Frames to tokens, and pairs of tokens to flow. Only the flow leaves the device.
pub struct MotionNet {
    /// How its outputs lie on the picture.
    pub grid: Grid,
    preprocessor: Preprocessor,
    projector: Network,
    head: Network,
    /// The projector always writes here, since binding it to another buffer would void its CUDA graphs.
    projected: Buffer<f16>,
    evidence: Buffer<f32>,
    flow: Buffer<f32>,
    /// How many of the stages were timed for the last frame.
    timed: usize,
}

impl MotionNet {
    /// Loads both networks on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let grid = Grid::of(model)?;
        let wanted = Preprocess {
            size: grid.pixels,
            filter: Filter::Triangle,
            via_longest_side: None,
            round: false,
            ..model.manifest.preprocess
        };
        Ok(Self {
            grid,
            preprocessor: Preprocessor::new(stream, wanted)?,
            projector: stream.load(&|precision| projector_graph(model, precision))?,
            head: stream.load(&|precision| head_graph(model, precision))?,
            projected: stream.alloc(grid.tokens().pow(2) * CHANNELS)?,
            timed: 0,
            evidence: stream.alloc(EVIDENCE * grid.cells().pow(2))?,
            flow: stream.alloc_shared(FIELDS * grid.cells().pow(2))?,
        })
    }

    /// A buffer for one frame's tokens.
    pub fn tokens(&self, stream: &dyn ComputeStream) -> Result<Buffer<f16>> {
        stream.alloc(self.projected.count())
    }

    /// Hands over the frame for [`Self::queue`]. It must be kept until the device has been waited for.
    pub fn upload(&mut self, device: &dyn Device, frame: &Frame) -> Result<()> {
        self.preprocessor.upload(device, frame)
    }

    /// Queues the frame's `tokens`, and their flow since `before` if there is one. It suits [`Device::replay`].
    pub fn queue(
        &mut self,
        device: &mut dyn Device,
        frame: &Frame,
        before: Option<&Buffer<f16>>,
        tokens: &mut Buffer<f16>,
    ) -> Result<()> {
        let is_timed = tracing::enabled!(tracing::Level::DEBUG);
        let mut passed = 0;
        let mut timestamp = |device: &mut dyn Device| {
            passed += 1;
            if is_timed { device.timestamp(passed - 1) } else { Ok(()) }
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
        self.timed = if is_timed { passed - 1 } else { 0 };
        Ok(())
    }

    /// Waits for the flow that was queued, and fills `flow` as [`head_graph`] describes it.
    pub fn read_flow(&self, device: &dyn Device, flow: &mut [f32]) -> Result<()> {
        device.read(&self.flow, flow)
    }

    /// Logs each stage's time by the device's own clock, once it has been waited for. `bench` collects these.
    pub fn log_stages(&self, device: &dyn Device) -> Result<()> {
        for (index, stage) in STAGES.into_iter().enumerate().take(self.timed) {
            let seconds = device.elapsed(index, index + 1)?.as_secs_f64();
            tracing::debug!(stage, seconds, began_ago = device.elapsed(index, self.timed)?.as_secs_f64());
        }
        Ok(())
    }
}
