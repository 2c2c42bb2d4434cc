//! The Video-LLM's text decoder: prefill, greedy decoding with a KV cache, and batched scoring of continuations.

mod llama;
mod prompt;

use half::f16;
pub use llama::graph;
use llama::{MAX_CACHED_TOKENS, MAX_LOGIT_ROWS, MAX_NEW_TOKENS};
pub use prompt::{ChatTokenizer, PromptToken};

use super::kv_cache::KvCache;
use super::logits::LogitReader;
use super::prefix_tree::{self, PrefixTree};
use super::weights::EmbeddingTable;
use super::{Model, smolvlm};
use crate::compute::{Buffer, ComputeStream, Device, Input, KvCacheShape, Network, Transfer};
use crate::{Error, Result};

/// The state of one sequence: its KV cache, and the distribution of its next token.
pub struct DecoderState {
    kv_cache: KvCache,
    next_log_probs: Buffer<f32>,
    /// The most tokens that the sequence may hold.
    capacity: usize,
}

impl DecoderState {
    /// How many tokens the KV cache holds.
    pub fn position(&self) -> usize {
        self.kv_cache.tokens()
    }

    /// Truncates the KV cache to its first `tokens`, so that a fixed prefix is prefilled only once.
    pub fn rewind(&mut self, tokens: usize) {
        self.kv_cache.set_tokens(self.position().min(tokens));
    }
}

/// A new token of one run.
struct InputToken<'a> {
    piece: PromptToken<'a>,
    /// The index in the run of the token before it. With none, it comes straight after the KV cache.
    parent: Option<usize>,
}

impl InputToken<'_> {
    /// Whether `next` is the following visual token of the same picture, so that one copy can move both.
    fn is_contiguous_with(&self, next: &Self) -> bool {
        match (self.piece, next.piece) {
            (PromptToken::Picture(picture, row), PromptToken::Picture(next_picture, next_row)) => {
                picture.serial == next_picture.serial && row + 1 == next_row
            }
            _ => false,
        }
    }
}

/// The buffers for the inputs of [`graph`], apart from the KV cache.
struct DecoderInputs {
    embeddings: Buffer<f16>,
    /// Each token's position in its sequence, for RoPE.
    positions: Buffer<f32>,
    attention_mask: Buffer<f32>,
    /// The tokens whose logits are needed.
    logit_indices: Buffer<i32>,
}

impl DecoderInputs {
    fn new(device: &dyn Device, width: usize) -> Result<Self> {
        Ok(Self {
            embeddings: device.alloc_shared(MAX_NEW_TOKENS * width)?,
            positions: device.alloc_shared(MAX_NEW_TOKENS)?,
            attention_mask: device.alloc_shared(MAX_NEW_TOKENS * MAX_NEW_TOKENS)?,
            logit_indices: device.alloc_shared(MAX_LOGIT_ROWS)?,
        })
    }

    /// All the graph's inputs, in the order in which it declares them.
    fn bindings<'a>(&'a self, kv_cache: &'a KvCache) -> Vec<Input<'a>> {
        let own =
            [self.embeddings.input(), self.positions.input(), self.attention_mask.input(), self.logit_indices.input()];
        own.into_iter().chain(kv_cache.inputs()).collect()
    }
}

/// The compiled graph, with the buffers that all sequences share.
struct Runner {
    network: Network,
    token_embeddings: EmbeddingTable,
    inputs: DecoderInputs,
    /// The keys and values of the last run's tokens, to be appended to a KV cache.
    new_kv: Buffer<f16>,
    hidden_states: Buffer<f32>,
}

impl Runner {
    /// Writes the graph's inputs for `tokens`, of which those at `logit_indices` are to give log-probabilities.
    fn write_inputs(
        &mut self,
        device: &dyn Device,
        kv_cache: &mut KvCache,
        tokens: &[InputToken],
        logit_indices: &[i32],
    ) -> Result<()> {
        let width = self.token_embeddings.width;
        let mut positions: Vec<f32> = Vec::new();
        for (index, token) in tokens.iter().enumerate() {
            positions.push(token.parent.map_or(kv_cache.tokens() as f32, |parent| positions[parent] + 1.0));
            if let PromptToken::Token(id) = token.piece {
                let row: Vec<f16> = self.token_embeddings.row(id as usize)?.into_iter().map(f16::from_f32).collect();
                device.write_at(&row, &mut self.inputs.embeddings, index * width)?;
            }
        }
        kv_cache.upload_len(device)?;
        device.write(&positions, &mut self.inputs.positions)?;
        let mask = prefix_tree::attention_mask(tokens.iter().map(|token| token.parent));
        device.write(&mask, &mut self.inputs.attention_mask)?;
        device.write(logit_indices, &mut self.inputs.logit_indices)?;
        // Visual tokens are copied last, since the host would have to wait for those copies before it could write.
        let mut index = 0;
        for chunk in tokens.chunk_by(InputToken::is_contiguous_with) {
            if let PromptToken::Picture(picture, row) = chunk[0].piece {
                let source = row * width..(row + chunk.len()) * width;
                device.copy(&picture.buffer, source, &mut self.inputs.embeddings, index * width)?;
            }
            index += chunk.len();
        }
        Ok(())
    }

    /// Queues a forward pass on the inputs that were last written.
    fn run(
        &mut self,
        new_tokens: usize,
        logit_rows: usize,
        kv_cache: &KvCache,
        log_probs: &mut Buffer<f32>,
    ) -> Result<()> {
        let outputs = &mut [log_probs.output(), self.new_kv.output(), self.hidden_states.output()];
        self.network.run(&[new_tokens, logit_rows], &self.inputs.bindings(kv_cache), outputs)
    }
}

/// The decoder. It can serve several sequences, each with a [`DecoderState`] of its own.
pub struct Decoder {
    /// Turns text and pictures into prompts.
    pub vocabulary: ChatTokenizer,
    runner: Runner,
    cache_shape: KvCacheShape,
    logit_reader: LogitReader,
    /// The mask of banned tokens. It is all zeros, so any token may be picked.
    banned: Buffer<u8>,
    /// The next-token log-probabilities at each node of a prefix tree of continuations.
    tree_log_probs: Buffer<f32>,
}

impl Decoder {
    /// Compiles the graph if need be, and allocates its buffers on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let config = model.config::<smolvlm::Config>()?.text_config;
        let width = config.transformer.width;
        let cache_shape = llama::cache_shape(&config.transformer);
        let network = stream.load(&|precision| graph(model, precision))?;
        let token_embeddings = model.weights()?.table("model.text_model.embed_tokens.weight", width)?;
        if token_embeddings.rows != config.vocab_size {
            return Err(model.fault("its embeddings and its vocabulary differ in size"));
        }
        Ok(Self {
            vocabulary: ChatTokenizer::load(model)?,
            cache_shape,
            logit_reader: LogitReader::new(stream)?,
            banned: stream.alloc(token_embeddings.rows)?,
            tree_log_probs: stream.alloc(MAX_LOGIT_ROWS * token_embeddings.rows)?,
            runner: Runner {
                network,
                token_embeddings,
                inputs: DecoderInputs::new(stream, width)?,
                new_kv: stream.alloc(MAX_NEW_TOKENS * cache_shape.per_token())?,
                hidden_states: stream.alloc_shared(MAX_LOGIT_ROWS * width)?,
            },
        })
    }

    /// An empty sequence whose KV cache has room for `capacity` tokens, or as many as the graph allows.
    pub fn new_state(&self, stream: &dyn ComputeStream, capacity: usize) -> Result<DecoderState> {
        Ok(DecoderState {
            kv_cache: KvCache::new(stream, self.cache_shape)?,
            next_log_probs: stream.alloc(self.vocab_size())?,
            capacity: capacity.min(MAX_CACHED_TOKENS),
        })
    }

    /// The size of the vocabulary.
    pub fn vocab_size(&self) -> usize {
        self.runner.token_embeddings.rows
    }

    /// Prefill: appends `prompt` to the sequence, and waits for the device to finish.
    #[tracing::instrument(name = "decode", level = "debug", skip_all, fields(tokens = prompt.len()))]
    pub fn prefill(
        &mut self,
        stream: &mut dyn ComputeStream,
        state: &mut DecoderState,
        prompt: &[PromptToken],
    ) -> Result<()> {
        let needed = state.position() + prompt.len();
        if needed > state.capacity {
            let capacity = state.capacity;
            return Err(Error::Query(format!(
                "the query is too long: it needs {needed} tokens, and there is room for {capacity}"
            )));
        }
        let DecoderState { kv_cache, next_log_probs, .. } = state;
        for chunk in prompt.chunks(MAX_NEW_TOKENS) {
            let tokens = chunk.iter().enumerate();
            let tokens =
                Vec::from_iter(tokens.map(|(index, &piece)| InputToken { piece, parent: index.checked_sub(1) }));
            self.runner.write_inputs(stream, kv_cache, &tokens, &[chunk.len() as i32 - 1])?;
            self.runner.run(chunk.len(), 1, kv_cache, next_log_probs)?;
            kv_cache.append(stream, chunk.len(), &self.runner.new_kv)?;
            kv_cache.set_tokens(kv_cache.tokens() + chunk.len());
        }
        stream.finish()
    }

    /// One decode step: appends `token` to a sequence that has room for it, and returns the likeliest next token with
    /// its log-probability. On a GPU this is one CUDA graph launch and one synchronisation.
    pub fn decode_step(
        &mut self,
        stream: &mut dyn ComputeStream,
        state: &mut DecoderState,
        token: u32,
    ) -> Result<Option<(u32, f32)>> {
        let DecoderState { kv_cache, next_log_probs, .. } = state;
        self.runner.write_inputs(
            stream,
            kv_cache,
            &[InputToken { piece: PromptToken::Token(token), parent: None }],
            &[0],
        )?;
        stream.replay(&mut |device| {
            self.runner.run(1, 1, kv_cache, next_log_probs)?;
            kv_cache.append(device, 1, &self.runner.new_kv)?;
            self.logit_reader.pick(device, next_log_probs, &self.banned)
        })?;
        kv_cache.set_tokens(kv_cache.tokens() + 1);
        self.logit_reader.picked(stream)
    }

    /// The last layer's hidden state at the final token that [`Self::prefill`] has just prefilled.
    pub fn last_hidden_state(&self, stream: &dyn ComputeStream) -> Result<Vec<f32>> {
        stream.download(&self.runner.hidden_states, self.runner.token_embeddings.width)
    }

    /// The log-probability that each of `tokens` comes next.
    pub fn log_probs(
        &mut self,
        stream: &mut dyn ComputeStream,
        state: &DecoderState,
        tokens: &[u32],
    ) -> Result<Vec<f32>> {
        self.logit_reader.scores(stream, &state.next_log_probs, tokens)
    }

    /// The total log-probability of each continuation of the sequence. The continuations are batched as prefix trees,
    /// and are not appended to the KV cache.
    #[tracing::instrument(name = "score", level = "debug", skip_all, fields(candidates = continuations.len()))]
    pub fn score(
        &mut self,
        stream: &mut dyn ComputeStream,
        state: &mut DecoderState,
        continuations: &[&[u32]],
    ) -> Result<Vec<f32>> {
        let first_tokens = Vec::from_iter(continuations.iter().filter_map(|tokens| tokens.first().copied()));
        let mut first_log_probs = self.log_probs(stream, state, &first_tokens)?.into_iter();
        let mut scores = vec![0.0; continuations.len()];
        for (score, tokens) in scores.iter_mut().zip(continuations) {
            if !tokens.is_empty() {
                *score = first_log_probs.next().unwrap_or(0.0);
            }
        }
        let mut done = 0;
        while done < continuations.len() {
            let mut tree = PrefixTree::default();
            // For each predicted token: its continuation, and its index in `tree_log_probs`.
            let mut owners = Vec::new();
            let mut indices = Vec::new();
            for tokens in &continuations[done..] {
                if !tree.nodes.is_empty() && tree.nodes.len() + tokens.len() > MAX_LOGIT_ROWS {
                    break;
                }
                // A continuation's last token is only predicted, so it needs no node.
                let path = tree.insert(&tokens[..tokens.len().saturating_sub(1)]);
                for (node, next_token) in path.into_iter().zip(tokens.iter().skip(1)) {
                    owners.push(done);
                    indices.push((node * self.vocab_size()) as u32 + next_token);
                }
                done += 1;
            }
            if tree.nodes.is_empty() {
                continue;
            }
            let tokens = Vec::from_iter(
                tree.nodes.iter().map(|node| InputToken { piece: PromptToken::Token(node.token), parent: node.parent }),
            );
            let every_index = Vec::from_iter(0..tokens.len() as i32);
            self.runner.write_inputs(stream, &mut state.kv_cache, &tokens, &every_index)?;
            self.runner.run(tokens.len(), tokens.len(), &state.kv_cache, &mut self.tree_log_probs)?;
            let log_probs = self.logit_reader.scores(stream, &self.tree_log_probs, &indices)?;
            for (owner, log_prob) in owners.into_iter().zip(log_probs) {
                scores[owner] += log_prob;
            }
        }
        Ok(scores)
    }

    /// Greedy decoding of up to `max_tokens`, until the turn ends or the KV cache is full. Returns each token with its
    /// log-probability.
    pub fn generate(
        &mut self,
        stream: &mut dyn ComputeStream,
        state: &mut DecoderState,
        max_tokens: usize,
    ) -> Result<Vec<(u32, f32)>> {
        let mut tokens = Vec::new();
        self.logit_reader.pick(stream, &state.next_log_probs, &self.banned)?;
        let mut picked = self.logit_reader.picked(stream)?;
        while let Some((token, log_prob)) = picked.filter(|(token, _)| *token != self.vocabulary.end) {
            tokens.push((token, log_prob));
            if tokens.len() >= max_tokens || state.position() >= state.capacity {
                break;
            }
            picked = self.decode_step(stream, state, token)?;
        }
        Ok(tokens)
    }
}
