//! The reader: a BERT encoder with low-rank updates, and one linear layer that labels the query and each word.

use std::ops::Range;

use tokenizers::{Tokenizer, TruncationParams};

use super::Model;
use super::block::{Tower, activated, linear};
use super::weights::{ANY, READER_HEAD, Table, Weights};
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Precision, Value};
use crate::compute::{Buffer, ComputeStream, Network, Transfer};
use crate::{Error, Result};

/// BERT's positions. The longest query fits, unless its script takes several tokens a letter.
const MAX_TOKENS: usize = 512;

/// The output layer's columns: each classifier's name, and its labels.
pub type Labels = Vec<(String, Vec<String>)>;

fn labels(model: &Model) -> Result<Labels> {
    serde_json::from_str(model.reader_head()?.about("labels"))
        .map_err(|error| model.fault(format!("its reader_head lists no labels ({error})")))
}

fn columns(labels: &Labels) -> usize {
    labels.iter().map(|(_, names)| names.len()).sum()
}

/// The file with the output layer: a self-reflection adapter, if that was tuned from this reader.
fn output_layer(model: &Model) -> Result<Weights> {
    let own = model.reader_head()?;
    match model.read_adapter()? {
        Some(adapter) if adapter.about("reader") == own.about("reader") => Ok(adapter),
        Some(adapter) if adapter.about("reader") != "none" => {
            tracing::warn!("the adapter was tuned with another reader, so only its Video-LLM part is used");
            Ok(own)
        }
        _ => Ok(own),
    }
}

/// One post-norm transformer block.
fn block(g: &mut Graph, tower: &Tower, weights: &Weights, x: Value) -> Result<Value> {
    let width = tower.width;
    let mut project = |name| linear(g, &weights.at("attention.self"), name, x, [width, width]);
    let parts = [project("query")?, project("key")?, project("value")?];
    let mixed = g.attention(tower.head_shape(), parts, None);
    let mixed = linear(g, weights, "attention.output.dense", mixed, [width, width])?;
    let x = g.op("Add", &[x, mixed]);
    let x = tower.norm(g, weights, "attention.output.LayerNorm", x)?;

    let hidden =
        activated(g, weights, "intermediate.dense", x, [ANY, width], tower.activation.unwrap_or(Activation::Gelu))?;
    let fed = linear(g, weights, "output.dense", hidden, [width, ANY])?;
    let x = g.op("Add", &[x, fed]);
    tower.norm(g, weights, "output.LayerNorm", x)
}

/// Embedded tokens `[tokens, width]` to logits `[tokens, columns]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let tower = model.config::<Tower>()?;
    let weights = model.weights_with(Some(model.reader_head()?))?;
    let head = output_layer(model)?;
    let columns = columns(&labels(model)?);
    let mut g = Graph::new("reader", &format!("{}{}", weights.hash, head.hash), precision);
    g.tokens = 16;

    let tokens = g.variable(16, MAX_TOKENS);
    let x = g.input(Element::F32, &[tokens, Fixed(tower.width)], |_, noise| 0.05 * noise);
    let mut x = tower.norm(&mut g, &weights, "embeddings.LayerNorm", x)?;
    for layer in 0..tower.layers {
        x = block(&mut g, &tower, &weights.at(format!("encoder.layer.{layer}")), x)?;
    }
    let logits = linear(&mut g, &head, READER_HEAD, x, [columns, tower.width])?;
    g.output(logits, Element::F32, &[tokens, Fixed(columns)]);
    Ok(g)
}

/// A word or a punctuation mark.
pub struct Word {
    /// Its bytes in the text.
    pub bytes: Range<usize>,
    /// Those of its first token.
    pub logits: Vec<f32>,
}

/// What the network makes of a text.
pub struct Logits {
    /// The mean over all tokens.
    pub query: Vec<f32>,
    /// In the order of the text.
    pub words: Vec<Word>,
}

/// The network, with its tokenizer.
pub struct Reader {
    /// What each logit stands for.
    pub labels: Labels,
    network: Network,
    tokenizer: Tokenizer,
    tokens: Table,
    positions: Table,
    segment: Vec<f32>,
    input: Buffer<f32>,
    output: Buffer<f32>,
}

fn tokenizer(path: &std::path::Path) -> tokenizers::Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(path)?;
    tokenizer.with_padding(None);
    tokenizer.with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
    // A "[SEP]" that the user types is text.
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

impl Reader {
    /// Loads it on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Tower>()?.width;
        let embeddings = model.weights_with(None)?.at("embeddings");
        let labels = labels(model)?;
        Ok(Self {
            network: stream.load(&|precision| graph(model, precision))?,
            tokenizer: tokenizer(model.path("tokenizer.json")?).map_err(|error| model.fault(error))?,
            tokens: embeddings.table("word_embeddings.weight", width)?,
            positions: embeddings.table("position_embeddings.weight", width)?,
            segment: embeddings.table("token_type_embeddings.weight", width)?.row(0)?,
            input: stream.alloc_shared(MAX_TOKENS * width)?,
            output: stream.alloc_shared(MAX_TOKENS * columns(&labels))?,
            labels,
        })
    }

    /// Runs the network once.
    pub fn read(&mut self, stream: &dyn ComputeStream, text: &str) -> Result<Logits> {
        let encoding = self
            .tokenizer
            .encode(text, true)
            .map_err(|error| Error::Model(format!("the tokenizer failed: {error}")))?;
        let mut embedded = Vec::new();
        for (position, &token) in encoding.get_ids().iter().enumerate() {
            let parts = self.tokens.row(token as usize)?.into_iter().zip(self.positions.row(position)?);
            embedded.extend(parts.zip(&self.segment).map(|((token, position), segment)| token + position + segment));
        }
        stream.write(&embedded, &mut self.input)?;
        self.network.run(&[encoding.len()], &[self.input.input()], &mut [self.output.output()])?;
        let columns = columns(&self.labels);
        let rows = stream.download(&self.output, encoding.len() * columns)?;

        let mut logits = Logits { query: vec![0.0; columns], words: Vec::new() };
        let mut previous = None;
        for ((row, &word), &(start, end)) in
            rows.chunks(columns).zip(encoding.get_word_ids()).zip(encoding.get_offsets())
        {
            logits.query.iter_mut().zip(row).for_each(|(mean, logit)| *mean += logit / encoding.len() as f32);
            match logits.words.last_mut() {
                _ if word.is_none() => {}
                // One letter can become several words when it is normalised.
                Some(last) if word == previous || start < last.bytes.end => last.bytes.end = end.max(last.bytes.end),
                _ => logits.words.push(Word { bytes: start..end, logits: row.into() }),
            }
            previous = word;
        }
        Ok(logits)
    }
}
