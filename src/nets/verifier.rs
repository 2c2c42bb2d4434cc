//! SigLIP's two towers, which say what the crop of a box shows. A crop's embedding depends on no text, so it is stored.

use std::collections::HashMap;

use half::f16;
use tokenizers::Tokenizer;

use super::block::{Style, Tower, activated, linear, patches};
use super::{ANY, Model, Table, smolvlm};
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Linear, Precision, Weight};
use crate::compute::{Buffer, ComputeStream, Network, Preprocessor, Transfer};
use crate::{Error, Frame, Result};

const POSITIONS: &str = "text_model.embeddings.position_embedding.weight";

#[derive(serde::Deserialize)]
struct Config {
    vision_config: smolvlm::Vision,
    text_config: Tower,
}

/// One of the three equal parts of a packed projection's weight or bias.
fn third(packed: &Weight, part: usize) -> Weight {
    let mut dims = packed.dims.clone();
    dims[0] /= 3;
    let length = dims.iter().product();
    let packed = packed.clone();
    Weight::new(&dims, move || packed.values()[part * length..][..length].into())
}

/// Pixels `[1, 3, size, size]` to an f16 unit embedding `[1, width]`.
pub fn image_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let smolvlm::Vision { tower, patch_size } = model.config::<Config>()?.vision_config;
    let vision = model.weights()?.at("vision_model");
    let size = model.manifest.preprocess.size;
    let width = tower.width;
    let mut g = Graph::new("verifier-image", &vision.hash, precision);

    let pixels = g.input(Element::F32, &[1, 3, size, size].map(Fixed), super::probe_picture(size));
    let x = patches(&mut g, &vision, pixels, width, [size, patch_size.get()])?;
    let positions =
        g.weight(&vision.get("embeddings.position_embedding.weight", &[(size / patch_size).pow(2), width])?);
    let x = g.op("Add", &[x, positions]);
    let x = tower.encode(&mut g, &vision.at("encoder"), Style::Clip, x, None)?;
    let x = tower.norm(&mut g, &vision, "post_layernorm", x)?;

    // Attention pooling: one learned query attends to every patch.
    let head = vision.at("head");
    let probe = g.weight(&head.get("probe", &[1, 1, width])?);
    let probe = g.reshape(probe, &[1, -1]);
    let weight = head.get("attention.in_proj_weight", &[3 * width, width])?;
    let bias = head.get("attention.in_proj_bias", &[3 * width])?;
    let parts = [(0, probe), (1, x), (2, x)]
        .map(|(part, x)| g.linear(x, &Linear::new(third(&weight, part), Some(third(&bias, part))), None));
    g.tokens = 1;
    let pooled = g.attention(tower.head_shape(), parts, None);
    let pooled = linear(&mut g, &head, "attention.out_proj", pooled, [width, width])?;
    let x = tower.norm(&mut g, &head, "layernorm", pooled)?;
    let x =
        activated(&mut g, &head, "mlp.fc1", x, [ANY, width], tower.activation.unwrap_or(Activation::GeluPytorchTanh))?;
    let x = linear(&mut g, &head, "mlp.fc2", x, [width, ANY])?;
    let x = g.op("Add", &[pooled, x]);
    let x = g.unit_length(x, 1e-12);
    g.output(x, Element::F16, &[1, width].map(Fixed));
    Ok(g)
}

/// Embedded tokens `[positions, width]`, padded to the full length as in training, to an f16 unit embedding.
pub fn text_graph(model: &Model, precision: Precision) -> Result<Graph> {
    let Config { vision_config, text_config: tower } = model.config()?;
    let weights = model.weights()?;
    let text = weights.at("text_model");
    let positions = weights.get(POSITIONS, &[ANY, tower.width])?;
    let length = positions.dims[0];
    let mut g = Graph::new("verifier-text", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;
    g.tokens = length;

    let x = g.input(Element::F32, &[length, tower.width].map(Fixed), |_, noise| 0.02 * noise);
    let positions = g.weight(&positions);
    let x = g.op("Add", &[x, positions]);
    let x = tower.encode(&mut g, &text.at("encoder"), Style::Clip, x, None)?;
    let x = g.slice(x, 0, length - 1..length);
    let x = tower.norm(&mut g, &text, "final_layer_norm", x)?;
    let x = linear(&mut g, &text, "head", x, [vision_config.tower.width, tower.width])?;
    let x = g.unit_length(x, 1e-12);
    g.output(x, Element::F16, &[1, vision_config.tower.width].map(Fixed));
    Ok(g)
}

struct TextTower {
    network: Network,
    tokenizer: Tokenizer,
    tokens: Table,
    length: usize,
    input: Buffer<f32>,
}

impl TextTower {
    fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Config>()?.text_config.width;
        let weights = model.weights()?;
        let length = weights.table(POSITIONS, width)?.rows;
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
            tokens: weights.table("text_model.embeddings.token_embedding.weight", width)?,
            length,
            input: stream.alloc_shared(length * width)?,
        })
    }
}

/// Both towers. The text tower is loaded when a text that is not among the `known` ones first needs it.
pub struct Verifier {
    model: Model,
    preprocessor: Preprocessor,
    network: Network,
    text: Option<TextTower>,
    /// The names whose embeddings come with the manifest.
    known: HashMap<String, Box<[f16]>>,
    width: usize,
    out: Buffer<f16>,
    /// Takes a product of two embeddings to a logit.
    pub scale: f32,
    /// Added to that.
    pub bias: f32,
}

impl Verifier {
    /// Loads it on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Config>()?.vision_config.tower.width;
        let weights = model.weights()?;
        let mut known = HashMap::new();
        if let Some(head) = model.names_head()? {
            let table = head.table("embeddings", width)?;
            for (row, name) in head.about("names").split(',').enumerate() {
                known.insert(name.to_owned(), table.row(row)?.into_iter().map(f16::from_f32).collect());
            }
        }
        Ok(Self {
            model: model.clone(),
            preprocessor: Preprocessor::new(stream, model.manifest.preprocess)?,
            network: stream.load(&|precision| image_graph(model, precision))?,
            text: None,
            known,
            width,
            out: stream.alloc_shared(width)?,
            scale: weights.get("logit_scale", &[1])?.values()[0].exp(),
            bias: weights.get("logit_bias", &[1])?.values()[0],
        })
    }

    /// The embedding of a picture.
    #[tracing::instrument(name = "verify", level = "debug", skip_all)]
    pub fn embed_picture(&mut self, stream: &mut dyn ComputeStream, frame: &Frame) -> Result<Box<[f16]>> {
        self.network.run(&[], &[self.preprocessor.run(stream, frame)?.input()], &mut [self.out.output()])?;
        Ok(stream.download(&self.out, self.width)?.into())
    }

    /// The embedding of any text.
    pub fn embed_text(&mut self, stream: &dyn ComputeStream, text: &str) -> Result<Box<[f16]>> {
        let tower = match &mut self.text {
            Some(tower) => tower,
            none => none.insert(TextTower::load(stream, &self.model)?),
        };
        let encoded = tower.tokenizer.encode_fast(text.to_lowercase(), true);
        let encoded = encoded.map_err(|error| Error::Model(format!("the tokenizer failed: {error}")))?;
        let rows = encoded.get_ids().iter().take(tower.length).map(|&token| tower.tokens.row(token as usize));
        stream.write(&rows.collect::<Result<Vec<_>>>()?.concat(), &mut tower.input)?;
        tower.network.run(&[], &[tower.input.input()], &mut [self.out.output()])?;
        Ok(stream.download(&self.out, self.width)?.into())
    }

    /// The embedding of a thing's name.
    pub fn embed_name(&mut self, stream: &dyn ComputeStream, name: &str) -> Result<Box<[f16]>> {
        match self.known.get(name) {
            Some(embedding) => Ok(embedding.clone()),
            None => self.embed_text(stream, &super::names::caption(name)),
        }
    }

    /// The embeddings of many names, one after another. Those that have to be computed go by way of the cache.
    pub fn embed_names(&mut self, stream: &dyn ComputeStream, names: &[String]) -> Result<Vec<f16>> {
        let is_new = names.iter().any(|name| !self.known.contains_key(name));
        let key = self.network.key().to_owned();
        let mut embed =
            || Ok(names.iter().map(|name| self.embed_name(stream, name)).collect::<Result<Vec<_>>>()?.concat());
        if is_new { super::names::cached(&key, names, embed) } else { embed() }
    }
}
