//! The open-vocabulary detector: the vision tower and the box and class heads of OWL-ViT and OWLv2.
//!
//! A box's embedding does not depend on any text, so it can be stored, and scored against any later query.

use half::f16;

use super::block::{BlockStyle, linear, linear_with_activation, patch_embedding};
use super::owlvit::Config;
use super::{Model, names, probe};
use crate::compute::cpu::dot;
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Precision};
use crate::compute::{Buffer, ComputeStream, Network, Preprocessor, Transfer};
use crate::{Frame, Rect, Result};

/// One row of the graph's second output.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct BoxOutput {
    centre_x: f32,
    centre_y: f32,
    width: f32,
    height: f32,
    logit_shift: f32,
    logit_scale: f32,
    /// The highest logit of any built-in name.
    best_logit: f32,
}

const FIELDS: usize = size_of::<BoxOutput>() / size_of::<f32>();

/// Builds the graph. Its inputs are pixels `[1, 3, size, size]` and the text embeddings of the built-in names. It
/// predicts one box for each patch, and outputs the boxes' f16 L2-normalised embeddings and a `BoxOutput` for each.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let config = model.config::<Config>()?;
    let weights = model.weights()?;
    let transformer = config.vision_config.transformer;
    let patch = config.vision_config.patch_size.get();
    let size = model.manifest.preprocess.size;
    let width = transformer.width;
    let text_width = config.text_config.width;
    let side = size / patch;
    let vision = weights.scoped(format!("{}.vision_model", config.model_type));
    let boxes = side * side;
    let mut g = Graph::new("detector", &weights.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), probe::picture(size));
    let names = g.input(Element::F16, &[names::built_in().count(), text_width].map(Fixed), |_, noise| 0.08 * noise);
    let x = patch_embedding(&mut g, &vision, pixels, width, size, patch)?;
    let class = g.weight(&vision.get("embeddings.class_embedding", &[width])?);
    let class = g.reshape(class, &[1, -1]);
    let x = g.concat(&[class, x], 0);
    let positions = g.weight(&vision.get("embeddings.position_embedding.weight", &[boxes + 1, width])?);
    let x = g.op("Add", &[x, positions]);
    let x = transformer.norm(&mut g, &vision, "pre_layernorm", x)?;
    let x = transformer.encode(&mut g, &vision.scoped("encoder"), BlockStyle::Clip, x, None)?;
    let x = transformer.norm(&mut g, &vision, "post_layernorm", x)?;
    let class_token = g.slice(x, 0, 0..1);
    let patch_tokens = g.slice(x, 0, 1..boxes + 1);
    let x = g.op("Mul", &[class_token, patch_tokens]);
    let x = transformer.norm(&mut g, &weights, "layer_norm", x)?;

    let mut rect = x;
    for layer in ["box_head.dense0", "box_head.dense1"] {
        rect = linear_with_activation(&mut g, &weights, layer, rect, [width, width], Activation::Gelu)?;
    }
    let rect = linear(&mut g, &weights, "box_head.dense2", rect, [4, width])?;
    // The box bias: the head predicts an offset, in logit space, from a box the size of the patch on the patch grid.
    let logit = |cells: usize| {
        let fraction = cells as f32 / side as f32;
        (fraction + 1e-4).ln() - (1e-4 - fraction).ln_1p()
    };
    let box_bias: Vec<f32> =
        (0..boxes).flat_map(|index| [index % side + 1, index / side + 1, 1, 1].map(logit)).collect();
    let box_bias = g.constant(&[boxes, 4], &box_bias);
    let rect = g.op("Add", &[rect, box_bias]);
    let rect = g.op("Sigmoid", &[rect]);

    let embedding = linear(&mut g, &weights, "class_head.dense0", x, [text_width, width])?;
    let embedding = g.l2_normalise(embedding, 1e-12);
    let shift = linear(&mut g, &weights, "class_head.logit_shift", x, [1, width])?;
    let scale = linear(&mut g, &weights, "class_head.logit_scale", x, [1, width])?;
    let scale = g.op("Elu", &[scale]);
    let scale = g.scalar("Add", scale, 1.0);

    let names = g.transpose(names, &[1, 0]);
    let similarity = g.matmul(embedding, names);
    let best = g.reduce("ReduceMax", similarity, 1);
    let best = g.op("Add", &[best, shift]);
    let best = g.op("Mul", &[best, scale]);
    let fields = g.concat(&[rect, shift, scale, best], 1);
    g.output(embedding, Element::F16, &[boxes, text_width].map(Fixed));
    g.output(fields, Element::F32, &[boxes, FIELDS].map(Fixed));
    Ok(g)
}

/// A detected box, with what is needed to score it against any text.
#[derive(Clone)]
pub struct Detection {
    /// The box, in fractions of the picture.
    pub rect: Rect,
    /// The class embedding, L2-normalised.
    pub embedding: Box<[f16]>,
    /// The highest logit over the built-in and the user's names, which serves as an objectness score.
    pub best_logit: f32,
    /// The logit shift, which is added to the dot product with a text embedding.
    pub shift: f32,
    /// The logit scale, which multiplies that sum.
    pub scale: f32,
}

impl Detection {
    /// The detector's logit that this box shows the text with this embedding.
    pub fn logit(&self, text: &[f16]) -> f32 {
        (dot(&self.embedding, text) + self.shift) * self.scale
    }
}

/// Shrinks a frame to at most `size` a side, and pads it to a square with black on the right or at the bottom.
fn pad_to_square(frame: &Frame, size: usize) -> Frame {
    let picture = frame.to_rgb(size);
    let side = picture.width().max(picture.height());
    let mut square = image::RgbImage::new(side, side);
    image::imageops::replace(&mut square, &picture, 0, 0);
    Frame::from_rgb(square, frame.t)
}

/// The detector's compiled graph, with its buffers.
pub struct Detector {
    preprocessor: Preprocessor,
    /// OWLv2 was trained on pictures that are padded to a square, whereas OWL-ViT's are resized without padding.
    padded_size: Option<usize>,
    network: Network,
    names: Buffer<f16>,
    /// The embeddings of the user's names. They are scored on the host, so that no compiled engine depends on them.
    user_names: Vec<f16>,
    boxes: usize,
    width: usize,
    embeddings: Buffer<f16>,
    fields: Buffer<f32>,
}

impl Detector {
    /// Loads the detector on `stream`. `names` holds the embeddings of the built-in names, followed by the user's.
    pub fn load(stream: &dyn ComputeStream, model: &Model, names: &[f16]) -> Result<Self> {
        let config = model.config::<Config>()?;
        let boxes = (model.manifest.preprocess.size / config.vision_config.patch_size).pow(2);
        let width = config.text_config.width;
        let (names, user_names) = names.split_at(names::built_in().count() * width);
        Ok(Self {
            preprocessor: Preprocessor::new(stream, model.manifest.preprocess)?,
            padded_size: (config.model_type == "owlv2").then_some(model.manifest.preprocess.size),
            user_names: user_names.into(),
            network: stream.load(&|precision| graph(model, precision))?,
            names: stream.upload(names)?,
            boxes,
            width,
            embeddings: stream.alloc_shared(boxes * width)?,
            fields: stream.alloc_shared(boxes * FIELDS)?,
        })
    }

    /// Returns one box for each patch, in the patches' order, with no thresholding or NMS.
    #[tracing::instrument(name = "detect", level = "debug", skip_all)]
    pub fn detect(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Vec<Detection>> {
        let padded = self.padded_size.map(|size| pad_to_square(frame, size));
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
        let outputs: &[BoxOutput] = bytemuck::cast_slice(&fields);
        let mut detections = Vec::with_capacity(self.boxes);
        for (output, embedding) in outputs.iter().zip(embeddings.chunks(self.width)) {
            let BoxOutput { centre_x: x, centre_y: y, width, height, .. } = *output;
            let corners = [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0];
            let mut detection = Detection {
                rect: Rect(std::array::from_fn(|i| corners[i] * stretch[i % 2])).clipped(),
                embedding: embedding.into(),
                best_logit: output.best_logit,
                shift: output.logit_shift,
                scale: output.logit_scale,
            };
            for name in self.user_names.chunks(self.width) {
                detection.best_logit = detection.best_logit.max(detection.logit(name));
            }
            detections.push(detection);
        }
        Ok(detections)
    }
}
