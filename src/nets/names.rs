//! The vocabulary of object names, and the detector's text tower, which computes the embeddings that boxes are scored
//! against.

use std::path::Path;

use half::f16;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{Lowercase, NFC, Sequence};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::{SplitDelimiterBehavior, Tokenizer, pre_tokenizers};

use super::block::{BlockStyle, linear};
use super::owlvit::Config;
use super::prefix_tree::{self, PrefixTree};
use super::weights::EmbeddingTable;
use super::{Model, tokenizer_error};
use crate::compute::graph::{Dim::Fixed, Element, Graph, Precision};
use crate::compute::{Buffer, ComputeStream, Network, Transfer};
use crate::{Error, Result, cache};

const NAMES: &str = include_str!("../../models/names.txt");
/// The most tokens in one run of the text tower.
const MAX_TOKENS: usize = 256;
/// The most names that a user may add, since each costs time at every keyframe.
const MAX_USER_NAMES: usize = 5000;

fn parse_names(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).filter(|line| !line.trim().starts_with('#'));
    let names = lines.flat_map(|line| line.split([',', ';', '\t']));
    names.map(|name| name.trim().trim_matches('"').trim()).filter(|name| !name.is_empty())
}

/// The built-in object names.
pub fn built_in() -> impl Iterator<Item = &'static str> {
    parse_names(NAMES)
}

/// Reads a user's file of names, and returns those that are not built in.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let refuse = |why: String| Error::Setting(format!("the names in {} cannot be used: {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| refuse(error.to_string()))?;
    let normalise = |name: &str| name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let mut names: std::collections::BTreeSet<String> = parse_names(&text).map(normalise).collect();
    if text.contains('\0') {
        return Err(refuse("it is not UTF-8 text".into()));
    }
    if names.is_empty() {
        return Err(refuse("it lists none".into()));
    }
    if names.len() > MAX_USER_NAMES {
        return Err(refuse(format!("it lists {}, and the limit is {MAX_USER_NAMES}", names.len())));
    }
    for known in built_in() {
        names.remove(known);
    }
    Ok(names.into_iter().collect())
}

/// Returns the embeddings of `names` from the cache folder, calling `embed` if they are not there yet. `network` is the
/// key of the network that `embed` runs.
pub(super) fn cached_embeddings(
    network: &str,
    names: &[String],
    embed: impl FnOnce() -> Result<Vec<f16>>,
) -> Result<Vec<f16>> {
    let key = cache::key(&[network.as_bytes(), names.join("\n").as_bytes()]);
    let file = |folder: &Path| folder.join("embeddings.f16");
    let folder = cache::entry(&format!("names/embeddings-{key}"), |folder| {
        tracing::info!("embedding {} names, once", names.len());
        std::fs::write(file(folder), bytemuck::cast_slice(&embed()?)).map_err(Error::at(folder))
    })?;
    Ok(bytemuck::pod_collect_to_vec(&std::fs::read(file(&folder)).map_err(Error::at(&folder))?))
}

/// The prompt template that the detector and the verifier embed a name with.
pub fn caption(name: &str) -> String {
    format!("a photo of a {name}")
}

/// Builds the text tower's graph. Its inputs are a prefix tree of embedded tokens `[tokens, width]`, the tree's
/// attention mask, and the indices of the end-of-text tokens. It outputs f16 L2-normalised embeddings `[ends, width]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let Config { model_type, text_config: transformer, .. } = model.config()?;
    let weights = model.weights()?.scoped(model_type);
    let text = weights.scoped("text_model");
    let mut g = Graph::new("names", &weights.hash, precision);
    g.is_bound_by_bandwidth = true;
    g.tokens = 8;

    let tokens = g.variable(32, MAX_TOKENS);
    let ends = g.variable(8, MAX_TOKENS);
    let x = g.input(Element::F32, &[tokens, Fixed(transformer.width)], |_, noise| 0.02 * noise);
    let mask = g.input(Element::F32, &[tokens, tokens], |_, noise| noise);
    let end_indices = g.input(Element::I32, &[ends], |index, _| 3.0 * index as f32);
    let x = transformer.encode(&mut g, &text.scoped("encoder"), BlockStyle::Clip, x, Some(mask))?;
    let x = g.op("Gather", &[x, end_indices]);
    let x = transformer.norm(&mut g, &text, "final_layer_norm", x)?;
    let x = linear(&mut g, &weights, "text_projection", x, [transformer.width; 2])?;
    let x = g.l2_normalise(x, 1e-12);
    g.output(x, Element::F16, &[ends, Fixed(transformer.width)]);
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
    start_token: u32,
    end_token: u32,
    token_embeddings: EmbeddingTable,
    position_embeddings: EmbeddingTable,
    embedded: Buffer<f32>,
    mask: Buffer<f32>,
    ends: Buffer<i32>,
    out: Buffer<f16>,
}

impl NameEncoder {
    /// Loads the text tower on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let config = model.config::<Config>()?;
        let width = config.text_config.width;
        let embeddings = model.weights()?.scoped(config.model_type).scoped("text_model.embeddings");
        let tokenizer =
            tokenizer(model.path("vocab.json")?, model.path("merges.txt")?).map_err(|error| model.fault(error))?;
        let special =
            |name| tokenizer.token_to_id(name).ok_or_else(|| model.fault(format!("its vocabulary lacks {name}")));
        Ok(Self {
            network: stream.load(&|precision| graph(model, precision))?,
            start_token: special("<|startoftext|>")?,
            end_token: special("<|endoftext|>")?,
            tokenizer,
            token_embeddings: embeddings.table("token_embedding.weight", width)?,
            position_embeddings: embeddings.table("position_embedding.weight", width)?,
            embedded: stream.alloc_shared(MAX_TOKENS * width)?,
            mask: stream.alloc_shared(MAX_TOKENS * MAX_TOKENS)?,
            ends: stream.alloc_shared(MAX_TOKENS)?,
            out: stream.alloc_shared(MAX_TOKENS * width)?,
        })
    }

    /// The width of an embedding.
    pub fn width(&self) -> usize {
        self.token_embeddings.width
    }

    /// Tokenises `text` between the start and end tokens, truncating it to the tower's few positions.
    fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.tokenizer.encode_fast(text, false).map_err(tokenizer_error)?;
        let mut tokens = vec![self.start_token];
        tokens.extend(encoding.get_ids().iter().take(self.position_embeddings.rows.saturating_sub(2)));
        tokens.push(self.end_token);
        Ok(tokens)
    }

    /// The embeddings of `texts`, concatenated. As many texts as fit are batched into each run.
    #[tracing::instrument(name = "embed", level = "debug", skip_all, fields(texts = texts.len()))]
    pub fn embed(&mut self, stream: &dyn ComputeStream, texts: &[String]) -> Result<Vec<f16>> {
        let mut out = Vec::new();
        let mut rest = texts.iter().peekable();
        while rest.peek().is_some() {
            let mut tree = PrefixTree::default();
            let mut ends = Vec::new();
            for text in rest.by_ref() {
                let path = tree.insert(&self.tokenize(text)?);
                ends.extend(path.last().map(|&end| end as i32));
                let has_room_for_another =
                    tree.nodes.len().max(ends.len()) + self.position_embeddings.rows <= MAX_TOKENS;
                if !has_room_for_another {
                    break;
                }
            }
            let mut embedded = Vec::new();
            for node in &tree.nodes {
                let token = self.token_embeddings.row(node.token as usize)?;
                let position = self.position_embeddings.row(node.depth)?;
                embedded.extend(token.iter().zip(position).map(|(token, position)| token + position));
            }
            stream.write(&embedded, &mut self.embedded)?;
            stream.write(&prefix_tree::attention_mask(tree.nodes.iter().map(|node| node.parent)), &mut self.mask)?;
            stream.write(&ends, &mut self.ends)?;
            let inputs = [self.embedded.input(), self.mask.input(), self.ends.input()];
            self.network.run(&[tree.nodes.len(), ends.len()], &inputs, &mut [self.out.output()])?;
            out.extend(stream.download(&self.out, ends.len() * self.width())?);
        }
        Ok(out)
    }

    /// The embeddings of the captions of `names`, concatenated. They are kept in the cache folder.
    pub fn embed_names(&mut self, stream: &dyn ComputeStream, names: &[String]) -> Result<Vec<f16>> {
        let captions: Vec<String> = names.iter().map(|name| caption(name)).collect();
        let key = self.network.key().to_owned();
        cached_embeddings(&key, &captions, || self.embed(stream, &captions))
    }

    /// The embeddings of the [`built_in`] names.
    pub fn embed_built_in(&mut self, stream: &dyn ComputeStream) -> Result<Vec<f16>> {
        self.embed_names(stream, &Vec::from_iter(built_in().map(String::from)))
    }
}
