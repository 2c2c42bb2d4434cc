//! SigLIP and the Video-LLM's projector: a picture to the tokens that the decoder reads.

use std::sync::atomic::{AtomicU64, Ordering};

use half::f16;

use super::block::{Style, linear, patches};
use super::{Model, smolvlm};
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision, Weight};
use crate::compute::{Buffer, ComputeStream, Network, Preprocess, Preprocessor, Transfer};
use crate::{Error, Frame, Result};

/// GPU memory for this many encoded pictures is set aside at the start: what the default budget keeps, and a query's.
const RESERVED: usize = 264;
/// As many as a reel always holds of a long file.
const MOST_CLIP_FRAMES: usize = 16;

/// How a clip is shown to the Video-LLM.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// How many of its frames.
    pub frames: usize,
    /// Their side in pixels.
    pub size: usize,
}

impl Sampling {
    /// The paper's eight frames, at a size at which they fit the decoder's context.
    pub const PAPER: Self = Self { frames: 8, size: 256 };

    /// As the model's adapter was tuned, if that says.
    pub fn of(model: &Model) -> Result<Self> {
        let Some((path, adapter)) = model.adapter.as_ref().zip(model.read_adapter()?) else { return Ok(Self::PAPER) };
        let config = model.config::<smolvlm::Config>()?;
        let token = config.vision_config.patch_size.get() * config.scale_factor.get();
        let number = |key: &str, usual: usize, step: usize, most: usize| match adapter.about(key) {
            "none" => Ok(usual),
            text => {
                text.parse().ok().filter(|value| (1..=most).contains(value) && value % step == 0).ok_or_else(|| {
                    let why = format!("its {key} is {text}, and not one of {step}, {} and so on to {most}", 2 * step);
                    Error::Model(format!("the adapter {} cannot be used: {why}", path.display()))
                })
            }
        };
        Ok(Self {
            frames: number("clip_frames", Self::PAPER.frames, 1, MOST_CLIP_FRAMES)?,
            size: number("clip_size", Self::PAPER.size, token, model.manifest.preprocess.size)?,
        })
    }
}

/// Tokens for each picture, and their width.
fn token_shape(config: &smolvlm::Config, size: usize) -> [usize; 2] {
    let side = size / config.vision_config.patch_size / config.scale_factor;
    [side * side, config.text_config.tower.width]
}

/// Pixels `[1, 3, size, size]` to f16 `[tokens, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    graph_at(model, precision, model.manifest.preprocess.size)
}

fn graph_at(model: &Model, precision: Precision, size: usize) -> Result<Graph> {
    let config = model.config::<smolvlm::Config>()?;
    let weights = model.weights()?;
    let tower = config.vision_config.tower;
    let patch = config.vision_config.patch_size.get();
    let vision = weights.at("model.vision_model");
    let mut g = Graph::new("encoder", &weights.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), super::probe_picture(size));
    let x = patches(&mut g, &vision, pixels, tower.width, [size, patch])?;
    // A smaller picture takes every so-manyth position, as `transformers` has it.
    let full = model.manifest.preprocess.size / patch;
    let side = size / patch;
    let width = tower.width;
    let all = vision.get("embeddings.position_embedding.weight", &[full * full, width])?;
    let positions = g.weight(&Weight::new(&[side * side, width], move || {
        let all = all.values();
        let row = |index: usize| index / side * full / side * full + index % side * full / side;
        (0..side * side).flat_map(|index| &all[row(index) * width..][..width]).copied().collect()
    }));
    let x = g.op("Add", &[x, positions]);
    let x = tower.encode(&mut g, &vision.at("encoder"), Style::Clip, x, None)?;
    let x = tower.norm(&mut g, &vision, "post_layernorm", x)?;

    // The pixel shuffle: each square of patches becomes one long token.
    let factor = config.scale_factor.get();
    let [tokens, width] = token_shape(&config, size);
    let side = tokens.isqrt();
    g.tokens = tokens;
    let x = g.reshape(x, &[side, factor, side, factor * tower.width].map(|dim| dim as i64));
    let x = g.transpose(x, &[0, 2, 1, 3]);
    let x = g.reshape(x, &[tokens as i64, -1]);
    let x = linear(
        &mut g,
        &weights,
        "model.connector.modality_projection.proj",
        x,
        [width, factor * factor * tower.width],
    )?;
    g.output(x, Element::F16, &[tokens, width].map(Fixed));
    Ok(g)
}

/// A picture as the decoder reads it. It stays on the device that made it.
pub struct Tokens {
    /// Of this `shape`.
    pub buffer: Buffer<f16>,
    /// Tokens, and their width.
    pub shape: [usize; 2],
    /// No other picture in this process has it.
    pub serial: u64,
}

static SERIAL: AtomicU64 = AtomicU64::new(1);

/// The whole encoder.
pub struct Encoder {
    preprocessor: Preprocessor,
    network: Network,
    /// Tokens for each picture, and their width.
    pub shape: [usize; 2],
}

impl Encoder {
    /// Loads it on `stream`, at the size that the model was trained for.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let encoder = Self::with(stream, model, model.manifest.preprocess)?;
        if stream.is_gpu() {
            // The lane keeps what is dropped, for the next buffer of that size.
            drop((0..RESERVED).map(|_| encoder.buffer(stream)).collect::<Result<Vec<_>>>()?);
        }
        Ok(encoder)
    }

    fn buffer(&self, stream: &dyn ComputeStream) -> Result<Buffer<f16>> {
        stream.alloc(self.shape[0] * self.shape[1])
    }

    /// The same at a smaller size, for the many frames of a clip.
    pub fn for_clips(stream: &dyn ComputeStream, model: &Model, size: usize) -> Result<Self> {
        Self::with(stream, model, Preprocess { size, via_longest_side: None, ..model.manifest.preprocess })
    }

    fn with(stream: &dyn ComputeStream, model: &Model, preprocess: Preprocess) -> Result<Self> {
        Ok(Self {
            preprocessor: Preprocessor::new(stream, preprocess)?,
            network: stream.load(&|precision| graph_at(model, precision, preprocess.size))?,
            shape: token_shape(&model.config()?, preprocess.size),
        })
    }

    /// Encodes one picture.
    #[tracing::instrument(name = "encode", level = "debug", skip_all)]
    pub fn encode(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Tokens> {
        let mut buffer = self.buffer(stream)?;
        self.network.run(&[], &[self.preprocessor.run(stream, frame)?.input()], &mut [buffer.output()])?;
        stream.finish()?;
        Ok(Tokens { buffer, shape: self.shape, serial: SERIAL.fetch_add(1, Ordering::Relaxed) })
    }
}
