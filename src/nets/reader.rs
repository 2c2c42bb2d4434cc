//! The reader of queries: a BERT encoder with LoRA, and one linear layer that classifies the whole query and tags each
//! word.

use std::ops::Range;

use tokenizers::{Tokenizer, TruncationParams};

use super::block::{Transformer, linear, linear_with_activation};
use super::weights::{ANY, EmbeddingTable, READER_HEAD, Weights};
use super::{Model, tokenizer_error};
use crate::Result;
use crate::compute::graph::{Activation, Dim::Fixed, Element, Graph, Precision, Value};
use crate::compute::{Buffer, ComputeStream, Network, Transfer};

/// BERT's maximum sequence length. The longest query fits, unless its script takes several tokens for each letter.
const MAX_TOKENS: usize = 512;

/// The output layer's columns: each classifier's name, and its labels.
pub type Labels = Vec<(String, Vec<String>)>;

fn labels(model: &Model) -> Result<Labels> {
    serde_json::from_str(model.reader_head()?.metadata("labels"))
        .map_err(|error| model.fault(format!("its reader_head lists no labels ({error})")))
}

fn columns(labels: &Labels) -> usize {
    labels.iter().map(|(_, names)| names.len()).sum()
}

/// The weights that hold the output layer: the self-reflection adapter if it was tuned from this reader, and otherwise
/// the reader's own head.
fn output_layer(model: &Model) -> Result<Weights> {
    let own = model.reader_head()?;
    match model.read_adapter()? {
        Some(adapter) if adapter.metadata("reader") == own.metadata("reader") => Ok(adapter),
        Some(adapter) if adapter.metadata("reader") != "none" => {
            tracing::warn!("the adapter was tuned with another reader, so only its Video-LLM part is used");
            Ok(own)
        }
        _ => Ok(own),
    }
}

/// One post-norm transformer block.
fn block(g: &mut Graph, transformer: &Transformer, weights: &Weights, x: Value) -> Result<Value> {
    let width = transformer.width;
    let mut project = |name| linear(g, &weights.scoped("attention.self"), name, x, [width, width]);
    let qkv = [project("query")?, project("key")?, project("value")?];
    let attended = g.attention(transformer.head_shape(), qkv, None);
    let attended = linear(g, weights, "attention.output.dense", attended, [width, width])?;
    let x = g.op("Add", &[x, attended]);
    let x = transformer.norm(g, weights, "attention.output.LayerNorm", x)?;

    let hidden = linear_with_activation(
        g,
        weights,
        "intermediate.dense",
        x,
        [ANY, width],
        transformer.activation.unwrap_or(Activation::Gelu),
    )?;
    let mlp_output = linear(g, weights, "output.dense", hidden, [width, ANY])?;
    let x = g.op("Add", &[x, mlp_output]);
    transformer.norm(g, weights, "output.LayerNorm", x)
}

/// Builds the graph from embedded tokens `[tokens, width]` to logits `[tokens, columns]`.
pub fn graph(model: &Model, precision: Precision) -> Result<Graph> {
    let transformer = model.config::<Transformer>()?;
    let weights = model.weights_with(Some(model.reader_head()?))?;
    let head = output_layer(model)?;
    let columns = columns(&labels(model)?);
    let mut g = Graph::new("reader", &format!("{}{}", weights.hash, head.hash), precision);
    g.tokens = 16;

    let tokens = g.variable(16, MAX_TOKENS);
    let x = g.input(Element::F32, &[tokens, Fixed(transformer.width)], |_, noise| 0.05 * noise);
    let mut x = transformer.norm(&mut g, &weights, "embeddings.LayerNorm", x)?;
    for layer in 0..transformer.layers {
        x = block(&mut g, &transformer, &weights.scoped(format!("encoder.layer.{layer}")), x)?;
    }
    let logits = linear(&mut g, &head, READER_HEAD, x, [columns, transformer.width])?;
    g.output(logits, Element::F32, &[tokens, Fixed(columns)]);
    Ok(g)
}

/// A word or a punctuation mark.
pub struct Word {
    /// The word's byte range in the text.
    pub bytes: Range<usize>,
    /// The logits of the word's first token.
    pub logits: Vec<f32>,
}

/// The reader's output for one text.
pub struct Logits {
    /// The logits of the whole query, which are the mean over all tokens.
    pub query: Vec<f32>,
    /// The words, in the order of the text.
    pub words: Vec<Word>,
}

/// The reader's compiled graph, with its tokenizer.
pub struct Reader {
    /// What each logit stands for.
    pub labels: Labels,
    network: Network,
    tokenizer: Tokenizer,
    token_embeddings: EmbeddingTable,
    position_embeddings: EmbeddingTable,
    segment_embedding: Vec<f32>,
    input: Buffer<f32>,
    output: Buffer<f32>,
}

fn tokenizer(path: &std::path::Path) -> tokenizers::Result<Tokenizer> {
    let mut tokenizer = Tokenizer::from_file(path)?;
    tokenizer.with_padding(None);
    tokenizer.with_truncation(Some(TruncationParams { max_length: MAX_TOKENS, ..Default::default() }))?;
    // A "[SEP]" that the user types is plain text, and not the special token.
    tokenizer.set_encode_special_tokens(true);
    Ok(tokenizer)
}

impl Reader {
    /// Loads the reader on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let width = model.config::<Transformer>()?.width;
        let embeddings = model.weights_with(None)?.scoped("embeddings");
        let labels = labels(model)?;
        Ok(Self {
            network: stream.load(&|precision| graph(model, precision))?,
            tokenizer: tokenizer(model.path("tokenizer.json")?).map_err(|error| model.fault(error))?,
            token_embeddings: embeddings.table("word_embeddings.weight", width)?,
            position_embeddings: embeddings.table("position_embeddings.weight", width)?,
            segment_embedding: embeddings.table("token_type_embeddings.weight", width)?.row(0)?,
            input: stream.alloc_shared(MAX_TOKENS * width)?,
            output: stream.alloc_shared(MAX_TOKENS * columns(&labels))?,
            labels,
        })
    }

    /// Runs the network on `text`.
    pub fn read(&mut self, stream: &dyn ComputeStream, text: &str) -> Result<Logits> {
        let encoding = self.tokenizer.encode(text, true).map_err(tokenizer_error)?;
        let mut embedded = Vec::new();
        for (position, &token) in encoding.get_ids().iter().enumerate() {
            let parts =
                self.token_embeddings.row(token as usize)?.into_iter().zip(self.position_embeddings.row(position)?);
            embedded.extend(
                parts.zip(&self.segment_embedding).map(|((token, position), segment)| token + position + segment),
            );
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
                // A special token belongs to no word.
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
