//! The verifier: SigLIP's image and text towers, which score what the crop of a box shows.
//!
//! A crop's embedding does not depend on any text, so it can be stored.

use std::collections::HashMap;

use half::f16;
use tokenizers::Tokenizer;

use super::block::{BlockStyle, Transformer, VisionConfig, linear, linear_with_activation, patch_embedding};
use super::{ANY, EmbeddingTable, Model, names, probe, tokenizer_error};
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Linear, Precision, Weight};
use crate::compute::{Buffer, ComputeStream, Network, Preprocessor, Transfer};
use crate::{Frame, Result};

const POSITION_EMBEDDINGS: &str = "text_model.embeddings.position_embedding.weight";

#[derive(serde::Deserialize)]
struct Config {
    vision_config: VisionConfig,
    text_config: Transformer,
}

/// Splits a fused QKV weight or bias: part 0 is the query's, 1 the key's and 2 the value's.
fn qkv_part(packed: &Weight, part: usize) -> Weight {
    let mut dims = packed.dims.clone();
    dims[0] /= 3;
    let length = dims.iter().product();
    let packed = packed.clone();
    Weight::new(&dims, move || packed.values()[part * length..][..length].into())
}

/// Builds the image tower's graph, from pixels `[1, 3, size, size]` to an f16 L2-normalised embedding `[1, width]`.
pub fn image_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let VisionConfig { transformer, patch_size } = model.config::<Config>()?.vision_config;
    let vision = model.weights()?.scoped("vision_model");
    let size = model.manifest.preprocess.size;
    let width = transformer.width;
    let mut g = Graph::new("verifier-image", &vision.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), probe::picture(size));
    let x = patch_embedding(&mut g, &vision, pixels, width, size, patch_size.get())?;
    let positions =
        g.weight(&vision.get("embeddings.position_embedding.weight", &[(size / patch_size).pow(2), width])?);
    let x = g.op("Add", &[x, positions]);
    let x = transformer.encode(&mut g, &vision.scoped("encoder"), BlockStyle::Clip, x, None)?;
    let x = transformer.norm(&mut g, &vision, "post_layernorm", x)?;

    // Attention pooling: one learned query attends to every patch.
    let head = vision.scoped("head");
    let query = g.weight(&head.get("probe", &[1, 1, width])?);
    let query = g.reshape(query, &[1, -1]);
    let weight = head.get("attention.in_proj_weight", &[3 * width, width])?;
    let bias = head.get("attention.in_proj_bias", &[3 * width])?;
    let mut project = |part, x| g.linear(x, &Linear::new(qkv_part(&weight, part), Some(qkv_part(&bias, part))), None);
    let qkv = [project(0, query), project(1, x), project(2, x)];
    g.tokens = 1;
    let pooled = g.attention(transformer.head_shape(), qkv, None);
    let pooled = linear(&mut g, &head, "attention.out_proj", pooled, [width, width])?;
    let x = transformer.norm(&mut g, &head, "layernorm", pooled)?;
    let x = linear_with_activation(
        &mut g,
        &head,
        "mlp.fc1",
        x,
        [ANY, width],
        transformer.activation.unwrap_or(Activation::GeluPytorchTanh),
    )?;
    let x = linear(&mut g, &head, "mlp.fc2", x, [width, ANY])?;
    let x = g.op("Add", &[pooled, x]);
    let x = g.l2_normalise(x, 1e-12);
    g.output(x, Element::F16, &[1, width].map(Fixed));
    Ok(g)
}

/// Builds the text tower's graph, from embedded tokens `[positions, width]` to an f16 L2-normalised embedding. The
/// tokens are padded to the full length, as in training.
pub fn text_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let Config { vision_config, text_config: transformer } = model.config()?;
    let weights = model.weights()?;
    let text = weights.scoped("text_model");
    let positions = weights.get(POSITION_EMBEDDINGS, &[ANY, transformer.width])?;
    let length = positions.dims[0];
    let mut g = Graph::new("verifier-text", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;
    g.tokens = length;

    let x = g.input(Element::F32, &[length, transformer.width].map(Fixed), |_, noise| 0.02 * noise);
    let positions = g.weight(&positions);
    let x = g.op("Add", &[x, positions]);
    let x = transformer.encode(&mut g, &text.scoped("encoder"), BlockStyle::Clip, x, None)?;
    let x = g.slice(x, 0, length - 1..length);
    let x = transformer.norm(&mut g, &text, "final_layer_norm", x)?;
    let x = linear(&mut g, &text, "head", x, [vision_config.transformer.width, transformer.width])?;
    let x = g.l2_normalise(x, 1e-12);
    g.output(x, Element::F16, &[1, vision_config.transformer.width].map(Fixed));
    Ok(g)
}

struct TextTower {
    network: Network,
    tokenizer: Tokenizer,
    token_embeddings: EmbeddingTable,
    length: usize,
    input: Buffer<f32>,
}

impl TextTower {
    fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Config>()?.text_config.width;
        let weights = model.weights()?;
        let length = weights.table(POSITION_EMBEDDINGS, width)?.rows;
        let mut tokenizer = Tokenizer::from_file(model.path("tokenizer.json")?).map_err(|error| model.fault(error))?;
        tokenizer.set_encode_special_tokens(true);
        let pad_id = tokenizer.get_padding().map_or(0, |padding| padding.pad_id);
        let strategy = tokenizers::PaddingStrategy::Fixed(length);
        tokenizer.with_padding(Some(tokenizers::PaddingParams { strategy, pad_id, ..Default::default() }));
        let truncation = tokenizers::TruncationParams { max_length: length, ..Default::default() };
        tokenizer.with_truncation(Some(truncation)).map_err(|error| model.fault(error))?;
        Ok(Self {
            network: stream.load(&|precision| text_graph(model, precision))?,
            tokenizer,
            token_embeddings: weights.table("text_model.embeddings.token_embedding.weight", width)?,
            length,
            input: stream.alloc_shared(length * width)?,
        })
    }
}

/// Both towers. The text tower is loaded lazily, for the first text that has no precomputed embedding.
pub struct Verifier {
    model: Model,
    preprocessor: Preprocessor,
    network: Network,
    text: Option<TextTower>,
    /// The text embeddings from the manifest's `names_head`, by name.
    precomputed: HashMap<String, Box<[f16]>>,
    width: usize,
    out: Buffer<f16>,
    /// SigLIP's logit scale, which multiplies the dot product of two embeddings.
    pub scale: f32,
    /// SigLIP's logit bias, which is then added.
    pub bias: f32,
}

impl Verifier {
    /// Loads the image tower on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Config>()?.vision_config.transformer.width;
        let weights = model.weights()?;
        let mut precomputed = HashMap::new();
        if let Some(head) = model.names_head()? {
            let table = head.table("embeddings", width)?;
            for (row, name) in head.metadata("names").split(',').enumerate() {
                precomputed.insert(name.to_owned(), table.row(row)?.into_iter().map(f16::from_f32).collect());
            }
        }
        Ok(Self {
            model: model.clone(),
            preprocessor: Preprocessor::new(stream, model.manifest.preprocess)?,
            network: stream.load(&|precision| image_graph(model, precision))?,
            text: None,
            precomputed,
            width,
            out: stream.alloc_shared(width)?,
            scale: weights.get("logit_scale", &[1])?.values()[0].exp(),
            bias: weights.get("logit_bias", &[1])?.values()[0],
        })
    }

    /// The embedding of a picture.
    #[tracing::instrument(name = "verify", level = "debug", skip_all)]
    pub fn embed_picture(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Box<[f16]>> {
        let pixels = self.preprocessor.run(stream, frame)?;
        self.network.run(&[], &[pixels.input()], &mut [self.out.output()])?;
        Ok(stream.download(&self.out, self.width)?.into())
    }

    /// The embedding of any text.
    pub fn embed_text(&mut self, stream: &dyn ComputeStream, text: &str) -> Result<Box<[f16]>> {
        let tower = match &mut self.text {
            Some(tower) => tower,
            none => none.insert(TextTower::load(stream, &self.model)?),
        };
        let encoded = tower.tokenizer.encode_fast(text.to_lowercase(), true).map_err(tokenizer_error)?;
        let rows = encoded.get_ids().iter().take(tower.length).map(|&token| tower.token_embeddings.row(token as usize));
        stream.write(&rows.collect::<Result<Vec<_>>>()?.concat(), &mut tower.input)?;
        tower.network.run(&[], &[tower.input.input()], &mut [self.out.output()])?;
        Ok(stream.download(&self.out, self.width)?.into())
    }

    /// The embedding of the caption of an object's name.
    pub fn embed_name(&mut self, stream: &dyn ComputeStream, name: &str) -> Result<Box<[f16]>> {
        match self.precomputed.get(name) {
            Some(embedding) => Ok(embedding.clone()),
            None => self.embed_text(stream, &names::caption(name)),
        }
    }

    /// The embeddings of `names`, concatenated. If any has to be computed, they are all kept in the cache folder.
    pub fn embed_names(&mut self, stream: &dyn ComputeStream, names: &[String]) -> Result<Vec<f16>> {
        let needs_text_tower = names.iter().any(|name| !self.precomputed.contains_key(name));
        let key = self.network.key().to_owned();
        let mut embed =
            || Ok(names.iter().map(|name| self.embed_name(stream, name)).collect::<Result<Vec<_>>>()?.concat());
        if needs_text_tower { names::cached_embeddings(&key, names, embed) } else { embed() }
    }
}
