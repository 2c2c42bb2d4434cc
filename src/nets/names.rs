//! The listed names, and the detector's text tower, which gives the embeddings that boxes are scored against.

use std::path::Path;

use half::f16;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{Lowercase, NFC, Sequence};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{SplitDelimiterBehavior, Tokenizer, pre_tokenizers};

use super::Model;
use super::block::{Style, linear};
use super::detector::Config;
use super::tree::{self, Tree};
use super::weights::Table;
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision};
use crate::compute::{Buffer, ComputeStream, Network, Transfer};
use crate::{Error, Result, cache};

const NAMES: &str = include_str!("../../models/names.txt");
/// Tokens in one run.
const MAX_TOKENS: usize = 256;
/// Each of a user's names costs time at every keyframe.
const MOST_OWN: usize = 5000;

fn names_in(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).filter(|line| !line.trim().starts_with('#'));
    let names = lines.flat_map(|line| line.split([',', ';', '\t']));
    names.map(|name| name.trim().trim_matches('"').trim()).filter(|name| !name.is_empty())
}

/// The built-in names of things.
pub fn built_in() -> impl Iterator<Item = &'static str> {
    names_in(NAMES)
}

/// The names in a user's file that are not built in.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let refuse = |why: String| Error::Setting(format!("the names in {} cannot be used: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| refuse(error.to_string()))?;
    let tidy = |name: &str| name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let mut names: std::collections::BTreeSet<String> = names_in(&text).map(tidy).collect();
    match names.len() {
        _ if text.contains('\0') => return Err(refuse("it is not UTF-8 text".into())),
        0 => return Err(refuse("it lists none".into())),
        count if count > MOST_OWN => return Err(refuse(format!("it lists {count}, and the limit is {MOST_OWN}"))),
        _ => built_in().for_each(|known| drop(names.take(known))),
    }
    Ok(names.into_iter().collect())
}

/// What `embed` gives for these names, kept in the cache. `network` identifies what it runs.
pub(super) fn cached(network: &str, names: &[String], embed: impl FnOnce() -> Result<Vec<f16>>) -> Result<Vec<f16>> {
    let key = cache::key(&[network.as_bytes(), names.join("\n").as_bytes()]);
    let file = |folder: &Path| folder.join("embeddings.f16");
    let folder = cache::entry(&format!("names/embeddings-{key}"), |folder| {
        tracing::info!("embedding {} names, once", names.len());
        std::fs::write(file(folder), bytemuck::cast_slice(&embed()?)).map_err(Error::at(folder))
    })?;
    Ok(bytemuck::pod_collect_to_vec(&std::fs::read(file(&folder)).map_err(Error::at(&folder))?))
}

/// What the detector and the verifier are asked, for a name.
pub fn caption(name: &str) -> String {
    format!("a photo of a {name}")
}

/// A tree of embedded tokens `[tokens, width]`, its mask and the numbers of its end tokens,
/// to f16 unit embeddings `[ends, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let Config { model_type, text_config: tower, .. } = model.config()?;
    let weights = model.weights()?.at(model_type);
    let text = weights.at("text_model");
    let mut g = Graph::new("names", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;
    g.tokens = 8;

    let tokens = g.variable(32, MAX_TOKENS);
    let ends = g.variable(8, MAX_TOKENS);
    let x = g.input(Element::F32, &[tokens, Fixed(tower.width)], |_, noise| 0.02 * noise);
    let mask = g.input(Element::F32, &[tokens, tokens], |_, noise| noise);
    let wanted = g.input(Element::I32, &[ends], |index, _| 3.0 * index as f32);
    let x = tower.encode(&mut g, &text.at("encoder"), Style::Clip, x, Some(mask))?;
    let x = g.op("Gather", &[x, wanted]);
    let x = tower.norm(&mut g, &text, "final_layer_norm", x)?;
    let x = linear(&mut g, &weights, "text_projection", x, [tower.width; 2])?;
    let x = g.unit_length(x, 1e-12);
    g.output(x, Element::F16, &[ends, Fixed(tower.width)]);
    Ok(g)
}

/// CLIP's tokenizer, which OWL-ViT publishes only as its vocabulary and merges.
fn tokenizer(vocabulary: &Path, merges: &Path) -> tokenizers::Result<Tokenizer> {
    let model = BPE::from_file(&vocabulary.to_string_lossy(), &merges.to_string_lossy());
    let mut tokenizer = Tokenizer::new(model.end_of_word_suffix("</w>".into()).build()?);
    let words = SplitPattern::Regex(r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+".into());
    let steps = vec![
        Split::new(words, SplitDelimiterBehavior::Removed, true)?.into(),
        ByteLevel::new(false, false, false).into(),
    ];
    tokenizer.with_normalizer(Some(Sequence::new(vec![NFC.into(), Lowercase.into()])));
    tokenizer.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps)));
    Ok(tokenizer)
}

/// The text tower, with its tokenizer.
pub struct NameEncoder {
    network: Network,
    tokenizer: Tokenizer,
    start_and_end: [u32; 2],
    tokens: Table,
    positions: Table,
    embedded: Buffer<f32>,
    mask: Buffer<f32>,
    ends: Buffer<i32>,
    out: Buffer<f16>,
}

impl NameEncoder {
    /// Loads it on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let config = model.config::<Config>()?;
        let width = config.text_config.width;
        let embeddings = model.weights()?.at(config.model_type).at("text_model.embeddings");
        let tokenizer =
            tokenizer(model.path("vocab.json")?, model.path("merges.txt")?).map_err(|error| model.fault(error))?;
        let special =
            |name| tokenizer.token_to_id(name).ok_or_else(|| model.fault(format!("its vocabulary lacks {name}")));
        Ok(Self {
            network: stream.load(&|precision| graph(model, precision))?,
            start_and_end: [special("<|startoftext|>")?, special("<|endoftext|>")?],
            tokenizer,
            tokens: embeddings.table("token_embedding.weight", width)?,
            positions: embeddings.table("position_embedding.weight", width)?,
            embedded: stream.alloc_shared(MAX_TOKENS * width)?,
            mask: stream.alloc_shared(MAX_TOKENS * MAX_TOKENS)?,
            ends: stream.alloc_shared(MAX_TOKENS)?,
            out: stream.alloc_shared(MAX_TOKENS * width)?,
        })
    }

    /// The width of an embedding.
    pub fn width(&self) -> usize {
        self.tokens.width
    }

    /// Words beyond the tower's few positions are left out.
    fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let words = self
            .tokenizer
            .encode_fast(text, false)
            .map_err(|error| Error::Model(format!("the tokenizer failed: {error}")))?;
        let words = words.get_ids().iter().take(self.positions.rows.saturating_sub(2));
        Ok([&self.start_and_end[0]].into_iter().chain(words).chain([&self.start_and_end[1]]).copied().collect())
    }

    /// The embedding of each text, one after another.
    #[tracing::instrument(name = "embed", level = "debug", skip_all, fields(texts = texts.len()))]
    pub fn embed(&mut self, stream: &dyn ComputeStream, texts: &[String]) -> Result<Vec<f16>> {
        let mut out = Vec::new();
        let mut rest = texts.iter().peekable();
        while rest.peek().is_some() {
            let mut tree = Tree::default();
            let mut ends = Vec::new();
            while let Some(text) = rest
                .next_if(|_| ends.is_empty() || tree.nodes.len().max(ends.len()) + self.positions.rows <= MAX_TOKENS)
            {
                ends.extend(tree.insert(&self.tokenize(text)?).last().map(|&end| end as i32));
            }
            let mut embedded = Vec::new();
            for node in &tree.nodes {
                let token = self.tokens.row(node.token as usize)?;
                let position = self.positions.row(node.depth)?;
                embedded.extend(token.iter().zip(position).map(|(token, position)| token + position));
            }
            stream.write(&embedded, &mut self.embedded)?;
            stream.write(&tree::mask(tree.nodes.iter().map(|node| node.parent)), &mut self.mask)?;
            stream.write(&ends, &mut self.ends)?;
            let inputs = [self.embedded.input(), self.mask.input(), self.ends.input()];
            self.network.run(&[tree.nodes.len(), ends.len()], &inputs, &mut [self.out.output()])?;
            out.extend(stream.download(&self.out, ends.len() * self.width())?);
        }
        Ok(out)
    }

    /// The embeddings of many names, one after another, by way of the cache.
    pub fn embed_names(&mut self, stream: &dyn ComputeStream, names: &[String]) -> Result<Vec<f16>> {
        let captions: Vec<String> = names.iter().map(|name| caption(name)).collect();
        let key = self.network.key().to_owned();
        cached(&key, &captions, || self.embed(stream, &captions))
    }

    /// Those of the [`built_in`] names.
    pub fn embed_built_in(&mut self, stream: &dyn ComputeStream) -> Result<Vec<f16>> {
        self.embed_names(stream, &Vec::from_iter(built_in().map(String::from)))
    }
}
