//! The Video-LLM's vision encoder (SigLIP) and projector, which turn a picture into visual tokens for the decoder.

use std::sync::atomic::{AtomicU64, Ordering};

use half::f16;

use super::block::{BlockStyle, linear, patch_embedding};
use super::{Model, probe, smolvlm};
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision, Weight};
use crate::compute::{Buffer, ComputeStream, Network, Preprocess, Preprocessor, Transfer};
use crate::{Error, Frame, Result};

/// GPU memory for this many encoded pictures is reserved at start-up: those that the default budget keeps, and those of
/// one query.
const RESERVED_PICTURES: usize = 264;
/// The most frames of a clip that an adapter may ask for. The frame sampler always keeps this many of a long file.
const MAX_CLIP_FRAMES: usize = 16;

/// How a clip is sampled for the Video-LLM.
#[derive(Clone, Copy)]
pub struct ClipSampling {
    /// The number of frames.
    pub frames: usize,
    /// The side of each frame, in pixels.
    pub size: usize,
}

impl ClipSampling {
    /// The DeltaDirect paper's eight frames, at a size at which they fit the decoder's KV cache.
    pub const PAPER: Self = Self { frames: 8, size: 256 };

    /// The sampling that the model's adapter was tuned with. What its metadata leaves out is taken from
    /// [`Self::PAPER`].
    pub fn of(model: &Model) -> Result<Self> {
        let Some((path, adapter)) = model.adapter.as_ref().zip(model.read_adapter()?) else { return Ok(Self::PAPER) };
        let config = model.config::<smolvlm::Config>()?;
        let pixels_per_token = config.vision_config.patch_size.get() * config.scale_factor.get();
        let number = |key: &str, default: usize, step: usize, max: usize| {
            let text = adapter.metadata(key);
            match text.parse() {
                _ if text == "none" => Ok(default),
                Ok(value) if (1..=max).contains(&value) && value % step == 0 => Ok(value),
                _ => {
                    let why = format!("its {key} is {text}, and not one of {step}, {} and so on to {max}", 2 * step);
                    Err(Error::Model(format!("the adapter {} cannot be used: {why}", path.display())))
                }
            }
        };
        Ok(Self {
            frames: number("clip_frames", Self::PAPER.frames, 1, MAX_CLIP_FRAMES)?,
            size: number("clip_size", Self::PAPER.size, pixels_per_token, model.manifest.preprocess.size)?,
        })
    }
}

/// The number of tokens for each picture, and their width.
fn token_shape(config: &smolvlm::Config, size: usize) -> [usize; 2] {
    let side = size / config.vision_config.patch_size / config.scale_factor;
    [side * side, config.text_config.transformer.width]
}

/// Builds the graph from pixels `[1, 3, size, size]` to f16 visual tokens `[tokens, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    graph_for_size(model, precision, model.manifest.preprocess.size)
}

fn graph_for_size(model: &Model, precision: Precision, size: usize) -> Result<Graph> {
    let config = model.config::<smolvlm::Config>()?;
    let weights = model.weights()?;
    let transformer = config.vision_config.transformer;
    let patch = config.vision_config.patch_size.get();
    let vision = weights.scoped("model.vision_model");
    let mut g = Graph::new("encoder", &weights.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), probe::picture(size));
    let x = patch_embedding(&mut g, &vision, pixels, transformer.width, size, patch)?;
    // A picture below the training size takes an evenly spaced subset of the position embeddings, as in `transformers`.
    let full_side = model.manifest.preprocess.size / patch;
    let side = size / patch;
    let width = transformer.width;
    let table = vision.get("embeddings.position_embedding.weight", &[full_side * full_side, width])?;
    let positions = g.weight(&Weight::new(&[side * side, width], move || {
        let table = table.values();
        let rescale = |coordinate: usize| coordinate * full_side / side;
        let row = |index: usize| rescale(index / side) * full_side + rescale(index % side);
        (0..side * side).flat_map(|index| &table[row(index) * width..][..width]).copied().collect()
    }));
    let x = g.op("Add", &[x, positions]);
    let x = transformer.encode(&mut g, &vision.scoped("encoder"), BlockStyle::Clip, x, None)?;
    let x = transformer.norm(&mut g, &vision, "post_layernorm", x)?;

    // Pixel shuffle (space to depth): each square of `factor` × `factor` patches is concatenated into one token.
    let factor = config.scale_factor.get();
    let [tokens, width] = token_shape(&config, size);
    let side = tokens.isqrt();
    g.tokens = tokens;
    let x = g.reshape(x, &[side, factor, side, factor * transformer.width].map(|dim| dim as i64));
    let x = g.transpose(x, &[0, 2, 1, 3]);
    let x = g.reshape(x, &[tokens as i64, -1]);
    let x = linear(
        &mut g,
        &weights,
        "model.connector.modality_projection.proj",
        x,
        [width, factor * factor * transformer.width],
    )?;
    g.output(x, Element::F16, &[tokens, width].map(Fixed));
    Ok(g)
}

/// The visual tokens of one picture. They stay on the device that computed them.
pub struct Tokens {
    /// The embeddings, in row-major order.
    pub buffer: Buffer<f16>,
    /// The number of tokens, and their width.
    pub shape: [usize; 2],
    /// An ID that is unique within this process.
    pub serial: u64,
}

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

/// The full vision encoder with its projector. (The motion network uses only its patch embedding.)
pub struct Encoder {
    preprocessor: Preprocessor,
    network: Network,
    /// The number of tokens for each picture, and their width.
    pub shape: [usize; 2],
}

impl Encoder {
    /// Loads the encoder on `stream`, at the picture size that the model was trained for.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let encoder = Self::with_preprocess(stream, model, model.manifest.preprocess)?;
        if stream.is_gpu() {
            // The stream pools freed buffers, and reuses them for allocations of the same size.
            drop((0..RESERVED_PICTURES).map(|_| encoder.alloc_tokens(stream)).collect::<Result<Vec<_>>>()?);
        }
        Ok(encoder)
    }

    fn alloc_tokens(&self, stream: &dyn ComputeStream) -> Result<Buffer<f16>> {
        stream.alloc(self.shape[0] * self.shape[1])
    }

    /// Loads the encoder at a smaller picture size, for the many frames of a clip.
    pub fn for_clips(stream: &dyn ComputeStream, model: &Model, size: usize) -> Result<Self> {
        Self::with_preprocess(stream, model, Preprocess { size, via_longest_side: None, ..model.manifest.preprocess })
    }

    fn with_preprocess(stream: &dyn ComputeStream, model: &Model, preprocess: Preprocess) -> Result<Self> {
        Ok(Self {
            preprocessor: Preprocessor::new(stream, preprocess)?,
            network: stream.load(&|precision| graph_for_size(model, precision, preprocess.size))?,
            shape: token_shape(&model.config()?, preprocess.size),
        })
    }

    /// Encodes one picture.
    #[tracing::instrument(name = "encode", level = "debug", skip_all)]
    pub fn encode(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Tokens> {
        let mut buffer = self.alloc_tokens(stream)?;
        let pixels = self.preprocessor.run(stream, frame)?;
        self.network.run(&[], &[pixels.input()], &mut [buffer.output()])?;
        stream.finish()?;
        Ok(Tokens { buffer, shape: self.shape, serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed) })
    }
}
