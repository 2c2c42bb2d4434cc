//! The image tower and heads of OWL-ViT and OWLv2. A box's embedding does not depend on any text, so it can be
//! stored, and scored against whatever is asked later.

use half::f16;

use super::block::{Style, Tower, activated, linear, patches};
use super::{Model, names, smolvlm};
use crate::compute::cpu::dot;
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Precision};
use crate::compute::{Buffer, ComputeStream, Network, Preprocessor, Transfer};
use crate::{Frame, Rect, Result};

#[derive(serde::Deserialize)]
pub(super) struct Config {
    /// `owlvit` or `owlv2`. The towers' weights are named after it.
    pub model_type: String,
    pub vision_config: smolvlm::Vision,
    pub text_config: Tower,
}

/// Numbers for each box: centre and size, logit shift and scale, and the best logit of any name.
const FIELDS: usize = 7;

/// Pixels `[1, 3, size, size]` and the built-in names' embeddings, to each patch's f16 unit
/// embedding and its `FIELDS`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let tower = config.vision_config.tower;
    let patch = config.vision_config.patch_size.get();
    let size = model.manifest.preprocess.size;
    let width = tower.width;
    let text_width = config.text_config.width;
    let side = size / patch;
    let vision = weights.at(format!("{}.vision_model", config.model_type));
    let boxes = side * side;
    let mut g = Graph::new("detector", &weights.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), super::probe_picture(size));
    let names = g.input(Element::F16, &[names::built_in().count(), text_width].map(Fixed), |_, noise| 0.08 * noise);
    let x = patches(&mut g, &vision, pixels, width, [size, patch])?;
    let class = g.weight(&vision.get("embeddings.class_embedding", &[width])?);
    let class = g.reshape(class, &[1, -1]);
    let x = g.concat(&[class, x], 0);
    let positions = g.weight(&vision.get("embeddings.position_embedding.weight", &[boxes + 1, width])?);
    let x = g.op("Add", &[x, positions]);
    let x = tower.norm(&mut g, &vision, "pre_layernorm", x)?;
    let x = tower.encode(&mut g, &vision.at("encoder"), Style::Clip, x, None)?;
    let x = tower.norm(&mut g, &vision, "post_layernorm", x)?;
    let parts = [g.slice(x, 0, 0..1), g.slice(x, 0, 1..boxes + 1)];
    let x = g.op("Mul", &parts);
    let x = tower.norm(&mut g, &weights, "layer_norm", x)?;

    let mut rect = x;
    for layer in ["box_head.dense0", "box_head.dense1"] {
        rect = activated(&mut g, &weights, layer, rect, [width, width], Activation::Gelu)?;
    }
    let rect = linear(&mut g, &weights, "box_head.dense2", rect, [4, width])?;
    // Each box starts out as its own patch.
    let logit = |cells: usize| {
        let share = cells as f32 / side as f32;
        (share + 1e-4).ln() - (1e-4 - share).ln_1p()
    };
    let starts: Vec<f32> = (0..boxes).flat_map(|index| [index % side + 1, index / side + 1, 1, 1].map(logit)).collect();
    let starts = g.constant(&[boxes, 4], &starts);
    let rect = g.op("Add", &[rect, starts]);
    let rect = g.op("Sigmoid", &[rect]);

    let embedding = linear(&mut g, &weights, "class_head.dense0", x, [text_width, width])?;
    let embedding = g.unit_length(embedding, 1e-12);
    let shift = linear(&mut g, &weights, "class_head.logit_shift", x, [1, width])?;
    let scale = linear(&mut g, &weights, "class_head.logit_scale", x, [1, width])?;
    let scale = g.op("Elu", &[scale]);
    let scale = g.scalar("Add", scale, 1.0);

    let names = g.transpose(names, &[1, 0]);
    let likeness = g.matmul(embedding, names);
    let best = g.reduce("ReduceMax", likeness, 1);
    let best = g.op("Add", &[best, shift]);
    let best = g.op("Mul", &[best, scale]);
    let fields = g.concat(&[rect, shift, scale, best], 1);
    g.output(embedding, Element::F16, &[boxes, text_width].map(Fixed));
    g.output(fields, Element::F32, &[boxes, FIELDS].map(Fixed));
    Ok(g)
}

/// A box, and what is needed to score it against any text.
#[derive(Clone)]
pub struct Detection {
    /// Where it is.
    pub rect: Rect,
    /// Of length 1.
    pub embedding: Box<[f16]>,
    /// Its highest logit over the listed names: how much it looks like anything.
    pub best_logit: f32,
    /// Added to the product with a text's embedding.
    pub shift: f32,
    /// What that is then multiplied by.
    pub scale: f32,
}

impl Detection {
    /// The detector's logit that this box shows the text with this embedding.
    pub fn logit(&self, text: &[f16]) -> f32 {
        (dot(&self.embedding, text) + self.shift) * self.scale
    }
}

/// At most `size` a side, with black to its right or below it.
fn padded(frame: &Frame, size: usize) -> Frame {
    let picture = frame.to_rgb(size);
    let side = picture.width().max(picture.height());
    let mut square = image::RgbImage::new(side, side);
    image::imageops::replace(&mut square, &picture, 0, 0);
    Frame::from_rgb(square, frame.t)
}

/// The image tower, with its buffers.
pub struct Detector {
    preprocessor: Preprocessor,
    /// OWLv2 was trained on pictures that are padded to a square, where OWL-ViT's are squeezed.
    pads_to: Option<usize>,
    network: Network,
    names: Buffer<f16>,
    /// The embeddings of the user's own names. They are no input of the graph, so that no engine depends on them.
    own_names: Vec<f16>,
    boxes: usize,
    width: usize,
    embeddings: Buffer<f16>,
    fields: Buffer<f32>,
}

impl Detector {
    /// Loads it on `stream`. `names` holds the embeddings of the built-in names, and then those of the user's.
    pub fn load(stream: &dyn ComputeStream, model: &Model, names: &[f16]) -> Result<Self> {
        let config = model.config::<Config>()?;
        let boxes = (model.manifest.preprocess.size / config.vision_config.patch_size).pow(2);
        let width = config.text_config.width;
        let (names, own_names) = names.split_at(names::built_in().count() * width);
        Ok(Self {
            preprocessor: Preprocessor::new(stream, model.manifest.preprocess)?,
            pads_to: (config.model_type == "owlv2").then_some(model.manifest.preprocess.size),
            own_names: own_names.into(),
            network: stream.load(&|precision| graph(model, precision))?,
            names: stream.upload(names)?,
            boxes,
            width,
            embeddings: stream.alloc_shared(boxes * width)?,
            fields: stream.alloc_shared(boxes * FIELDS)?,
        })
    }

    /// One box for each patch, in the patches' order.
    #[tracing::instrument(name = "detect", level = "debug", skip_all)]
    pub fn detect(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Vec<Detection>> {
        let padded = self.pads_to.map(|size| padded(frame, size));
        let aspect = frame.layout.aspect();
        let stretch = if padded.is_some() { [aspect.max(1.0), aspect.recip().max(1.0)] } else { [1.0; 2] };
        let pixels = self.preprocessor.run(stream, padded.as_ref().unwrap_or(frame))?;
        self.network.run(
            &[],
            &[pixels.input(), self.names.input()],
            &mut [self.embeddings.output(), self.fields.output()],
        )?;
        let embeddings = stream.download(&self.embeddings, self.boxes * self.width)?;
        let fields = stream.download(&self.fields, self.boxes * FIELDS)?;
        let one = |([x, y, width, height, shift, scale, best_logit], embedding): ([f32; FIELDS], &[f16])| {
            let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
            let rect = Rect(std::array::from_fn(|i| corners[i] * stretch[i % 2])).clipped();
            let found = Detection { rect, embedding: embedding.into(), best_logit, shift, scale };
            let own = self.own_names.chunks(self.width).map(|name| found.logit(name));
            Detection { best_logit: own.fold(best_logit, f32::max), ..found }
        };
        Ok(fields.as_chunks().0.iter().copied().zip(embeddings.chunks(self.width)).map(one).collect())
    }
}
