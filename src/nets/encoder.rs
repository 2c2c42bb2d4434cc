//! SigLIP and the Video-LLM's projector: a picture to the tokens that the decoder reads.

use super::block::{Style, linear, patches};
use super::{Model, smolvlm};
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision};
use crate::compute::{Buffer, Lane, Network, Preprocessor};
use crate::{Frame, Result};

/// Tokens for each picture, and their width.
fn token_shape(model: &Model, config: &smolvlm::Config) -> [usize; 2] {
    let side = model.manifest.preprocess.size / config.vision_config.patch_size / config.scale_factor;
    [side * side, config.text_config.tower.width]
}

/// Pixels `[1, 3, size, size]` to f16 `[tokens, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let (config, weights) = (model.config::<smolvlm::Config>()?, model.weights()?);
    let (tower, patch, size) =
        (config.vision_config.tower, config.vision_config.patch_size.get(), model.manifest.preprocess.size);
    let vision = weights.at("model.vision_model");
    let mut g = Graph::new("encoder", &weights.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), super::probe_picture(size));
    let x = patches(&mut g, &vision, pixels, tower.width, patch)?;
    let positions =
        g.weight(&vision.get("embeddings.position_embedding.weight", &[(size / patch).pow(2), tower.width])?);
    let x = g.op("Add", &[x, positions]);
    let x = tower.blocks(&mut g, &vision.at("encoder"), Style::Clip, x, None, |_, _, parts| parts)?;
    let x = tower.norm(&mut g, &vision, "post_layernorm", x)?;

    // The pixel shuffle: each square of patches becomes one long token.
    let (factor, [tokens, width]) = (config.scale_factor.get(), token_shape(model, &config));
    let side = tokens.isqrt();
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
    /// f16, of this `shape`.
    pub buffer: Buffer,
    /// Tokens, and their width.
    pub shape: [usize; 2],
}

/// The whole encoder, at the size that the model was trained for.
pub struct Encoder {
    preprocessor: Preprocessor,
    network: Network,
    shape: [usize; 2],
}

impl Encoder {
    /// Loads it on `lane`.
    pub fn load(lane: &dyn Lane, model: &Model) -> Result<Self> {
        Ok(Self {
            preprocessor: Preprocessor::new(lane, model.manifest.preprocess)?,
            network: lane.load(&|precision| graph(model, precision))?,
            shape: token_shape(model, &model.config()?),
        })
    }

    /// Encodes one picture.
    #[tracing::instrument(name = "encode", level = "debug", skip_all)]
    pub fn encode(&mut self, lane: &mut dyn Lane, frame: &Frame) -> Result<Tokens> {
        let mut buffer = lane.alloc(2 * self.shape[0] * self.shape[1])?;
        self.network.run(&[], &[self.preprocessor.run(lane, frame)?], &mut [&mut buffer])?;
        lane.finish()?;
        Ok(Tokens { buffer, shape: self.shape })
    }
}
