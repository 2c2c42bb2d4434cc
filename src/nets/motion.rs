//! The motion projector on the encoder's first layer, and the head that reads its deltas.
//!
//! models/training/motion_net.py is the same in PyTorch, and trains both.

use super::weights::ANY;
use super::{Model, smolvlm};
use crate::compute::graph::Attribute::{Int, Ints};
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision, Value, Weight};
use crate::compute::{Buffer, CHANNELS, DAMPING, EVIDENCE, Filter, Lane, Network, Preprocess, Preprocessor, Transfer};
use crate::{Frame, Result};

/// The patch embedding slides by a quarter of a patch, for a grid four times finer than the encoder's.
const STRIDE: usize = 4;
/// The head blends the flow of this many cells each way.
const NEIGHBOURS: usize = 5;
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
    let (weights, (own, _), grid) = (model.weights()?, model.motion()?, Grid::of(model)?);
    let embedding = weights.at("model.vision_model.embeddings.patch_embedding");
    let embed = embedding.get("weight", &[ANY, 3, grid.patch, grid.patch])?;
    let width = embed.dims[0];
    let (embed_bias, project) = (embedding.get("bias", &[width])?, own.get("projector.weight", &[CHANNELS, width])?);

    // Both layers are linear, so they fold into one small convolution.
    let fold = move |right: Weight, add: Option<Weight>| {
        let (left, columns) = (project.clone(), right.dims[1..].iter().product::<usize>());
        Weight::new(&[&[CHANNELS], &right.dims[1..]].concat(), move || {
            let (left, right) = (left.values(), right.values());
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
    let (weight, bias) = (fold(embed, None), fold(embed_bias, Some(own.get("projector.bias", &[CHANNELS])?)));

    let mut g = Graph::new("motion-projector", &format!("{}{}", weights.hash, own.hash), precision);
    let pixels = g.input(Element::F32, &[1, 3, grid.pixels, grid.pixels].map(Fixed), super::probe_picture(grid.pixels));
    let x = g.conv(pixels, &weight, Some(&bias), [STRIDE as i64, 0, 1]);
    let x = g.transpose(x, &[0, 2, 3, 1]);
    let x = g.unit_length(x, 1.0);
    g.output(x, Element::F16, &[1, grid.tokens(), grid.tokens(), CHANNELS].map(Fixed));
    Ok(g)
}

/// `a * b` and `c * d`, joined by `op`.
fn products(g: &mut Graph, [a, b]: [Value; 2], op: &str, [c, d]: [Value; 2]) -> Value {
    let terms = [g.op("Mul", &[a, b]), g.op("Mul", &[c, d])];
    g.op(op, &terms)
}

/// The kernels' evidence to `[1, FIELDS, cells, cells]`: flow in tokens, the log of its expected error,
/// the cell's texture, and how far its best match stands out from the rest.
///
/// The head only chooses which neighbours each cell believes, so it cannot make motion out of none.
pub fn head_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let (weights, side) = (model.motion()?.0.at("head"), Grid::of(model)?.cells());
    let mut g = Graph::new("motion-head", &weights.hash, precision);
    let cells =
        g.input(Element::F32, &[1, EVIDENCE, side, side].map(Fixed), move |index, noise| match index / (side * side) {
            0 | 1 => (index as f32 / 97.0).sin() + 0.3 * noise,
            3 => 0.02 * noise,
            _ => 0.2 + 0.15 * noise,
        });
    let [u, v, xx, xy, yy] = std::array::from_fn(|index| g.slice(cells, 1, index..index + 1));

    let [best, mean] = [7, 8].map(|index| g.slice(cells, 1, index..index + 1));
    let (texture, distinctness) = (g.op("Add", &[xx, yy]), g.op("Sub", &[mean, best]));

    let flow = g.slice(cells, 1, 0..2);
    let usual = g.op_with("AveragePool", &[flow], &[Ints("kernel_shape", &[3, 3]), Ints("pads", &[1; 4])]);
    let odd = g.op("Sub", &[flow, usual]);
    let odd_squared = g.op("Mul", &[odd, odd]);
    let (speed, determinant) = (products(&mut g, [u, u], "Add", [v, v]), products(&mut g, [xx, yy], "Sub", [xy, xy]));
    let sizes = [speed, xx, yy, determinant, g.slice(cells, 1, 5..EVIDENCE), g.sum(odd_squared, 1)];
    let sizes = g.concat(&sizes, 1);
    let sizes = g.op("Relu", &[sizes]);
    let sizes = g.scalar("Add", sizes, FLOOR);
    let logs = g.op("Log", &[sizes]);
    let odd = g.scalar("Mul", odd, 2.0);
    let features = [g.scalar("Mul", logs, 0.25), g.op("Tanh", &[odd])];
    let mut hidden = g.concat(&features, 1);
    for (layer, dilation) in [1, 2, 1, 1].into_iter().enumerate() {
        let (weight, bias) = weights.layer(&format!("conv{layer}"), &[ANY, ANY, 3, 3])?;
        let found = g.conv(hidden, &weight, bias.as_ref(), [1, dilation, dilation]);
        let found = g.op("Relu", &[found]);
        hidden = if layer == 0 { found } else { g.op("Add", &[hidden, found]) };
    }
    let choices = NEIGHBOURS * NEIGHBOURS;
    let (weight, bias) = weights.layer("out", &[choices + 1, ANY, 1, 1])?;
    let out = g.conv(hidden, &weight, bias.as_ref(), [1, 0, 1]);
    let (trust, log_error) = (g.slice(out, 1, 0..choices), g.slice(out, 1, choices..choices + 1));
    let trust = g.op_with("Softmax", &[trust], &[Int("axis", 1)]);

    // Each neighbour votes with its information matrix, so an edge speaks only across itself.
    let (xx, yy) = (g.scalar("Add", xx, DAMPING), g.scalar("Add", yy, DAMPING));
    let terms = [xx, xy, yy, products(&mut g, [xx, u], "Add", [xy, v]), products(&mut g, [xy, u], "Add", [yy, v])];
    let terms = g.concat(&terms, 0);
    let reach = NEIGHBOURS as i64 / 2;
    let border = g.ints(&[0, 0, reach, reach, 0, 0, reach, reach]);
    let terms = g.op("Pad", &[terms, border]);
    let rows: Vec<Value> = (0..NEIGHBOURS).map(|y| g.slice(terms, 2, y..y + side)).collect();
    let around: Vec<Value> =
        (0..choices).map(|k| g.slice(rows[k / NEIGHBOURS], 3, k % NEIGHBOURS..k % NEIGHBOURS + side)).collect();
    let around = g.concat(&around, 1);
    let votes = g.op("Mul", &[around, trust]);
    let votes = g.sum(votes, 1);
    let [xx, xy, yy, bx, by] = std::array::from_fn(|index| g.slice(votes, 0, index..index + 1));
    let flow = [products(&mut g, [yy, bx], "Sub", [xy, by]), products(&mut g, [xx, by], "Sub", [xy, bx])];
    let (flow, determinant) = (g.concat(&flow, 1), products(&mut g, [xx, yy], "Sub", [xy, xy]));
    let determinant = g.scalar("Add", determinant, 1e-12);
    let flow = g.op("Div", &[flow, determinant]);
    let out = g.concat(&[flow, log_error, texture, distinctness], 1);
    g.output(out, Element::F32, &[1, FIELDS, side, side].map(Fixed));
    Ok(g)
}

/// Frames to tokens, and pairs of tokens to flow. Only the flow leaves the device.
pub struct MotionNet {
    /// How its outputs lie on the picture.
    pub grid: Grid,
    preprocessor: Preprocessor,
    projector: Network,
    head: Network,
    evidence: Buffer,
    flow: Buffer,
}

impl MotionNet {
    /// Loads both networks on `lane`.
    pub fn load(lane: &dyn Lane, model: &Model) -> Result<Self> {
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
            preprocessor: Preprocessor::new(lane, wanted)?,
            projector: lane.load(&|precision| projector_graph(model, precision))?,
            head: lane.load(&|precision| head_graph(model, precision))?,
            evidence: lane.alloc(4 * EVIDENCE * grid.cells().pow(2))?,
            flow: lane.alloc(4 * FIELDS * grid.cells().pow(2))?,
        })
    }

    /// A buffer for one frame's tokens.
    pub fn tokens(&self, lane: &dyn Lane) -> Result<Buffer> {
        lane.alloc(2 * self.grid.tokens().pow(2) * CHANNELS)
    }

    /// Fills `tokens` from `frame`.
    pub fn project(&mut self, lane: &mut dyn Lane, frame: &Frame, tokens: &mut Buffer) -> Result<()> {
        let span = tracing::debug_span!("preprocess").entered();
        let pixels = self.preprocessor.run(lane, frame)?;
        end_stage(lane, span)?;
        let span = tracing::debug_span!("project").entered();
        self.projector.run(&[], &[pixels], &mut [tokens])?;
        end_stage(lane, span)
    }

    /// Fills `flow` as [`head_graph`] describes it.
    pub fn flow(&mut self, lane: &mut dyn Lane, before: &Buffer, after: &Buffer, flow: &mut [f32]) -> Result<()> {
        let span = tracing::debug_span!("deltas").entered();
        lane.token_deltas(self.grid.tokens(), before, after, &mut self.evidence)?;
        end_stage(lane, span)?;
        let _span = tracing::debug_span!("head").entered();
        self.head.run(&[], &[&self.evidence], &mut [&mut self.flow])?;
        lane.read(&self.flow, flow)
    }
}

/// A GPU only queues its work, so a stage that is being timed waits for it.
fn end_stage(lane: &dyn Lane, span: tracing::span::EnteredSpan) -> Result<()> {
    if span.is_disabled() { Ok(()) } else { lane.finish() }
}
