//! The Video-LLM's decoder: it continues a prompt, or scores many continuations at once.

mod llama;
mod prompt;

use half::f16;
pub use llama::graph;
use llama::{CAPACITY, MAX_NEW, MAX_ROWS};
pub use prompt::{Piece, Vocabulary};

use super::kv_cache::KvCache;
use super::logits::LogitReader;
use super::tree::{self, Tree};
use super::weights::Table;
use super::{Model, smolvlm};
use crate::compute::{Buffer, CacheShape, ComputeStream, Device, Network, Transfer};
use crate::{Error, Result};

/// What the decoder has read so far.
pub struct DecoderState {
    cache: KvCache,
    /// Each token's log-probability of coming after what was last fed.
    next: Buffer<f32>,
    capacity: usize,
}

impl DecoderState {
    /// Tokens read.
    pub fn position(&self) -> usize {
        self.cache.tokens()
    }

    /// Forgets all but the first `tokens`, so that a fixed prompt is computed once.
    pub fn rewind(&mut self, tokens: usize) {
        self.cache.set_tokens(self.position().min(tokens));
    }
}

/// The decoder's graph, with the buffers of [`graph`]'s inputs and outputs that no context owns.
struct Runner {
    network: Network,
    table: Table,
    embeddings: Buffer<f16>,
    positions: Buffer<f32>,
    mask: Buffer<f32>,
    wanted: Buffer<i32>,
    new_kv: Buffer<f16>,
    states: Buffer<f32>,
}

/// A piece, and the one before it in its run, if any.
type Placed<'a> = (Piece<'a>, Option<usize>);

impl Runner {
    /// Writes the inputs for `pieces`, of which the `rows` are to give log-probabilities.
    fn stage(&mut self, device: &dyn Device, cache: &mut KvCache, pieces: &[Placed], rows: &[i32]) -> Result<()> {
        let width = self.table.width;
        let mut positions: Vec<f32> = Vec::new();
        for (index, (piece, parent)) in pieces.iter().enumerate() {
            positions.push(parent.map_or(cache.tokens() as f32, |parent| positions[parent] + 1.0));
            if let Piece::Token(token) = *piece {
                let row: Vec<f16> = self.table.row(token as usize)?.into_iter().map(f16::from_f32).collect();
                device.write_at(&row, &mut self.embeddings, index * width)?;
            }
        }
        cache.publish(device)?;
        device.write(&positions, &mut self.positions)?;
        device.write(&tree::mask(pieces.iter().map(|(_, parent)| *parent)), &mut self.mask)?;
        device.write(rows, &mut self.wanted)?;
        // Pictures come last, since the host would have to wait for their copies before it could write.
        let follows = |a: &Placed, b: &Placed| match (a.0, b.0) {
            (Piece::Picture(a, row), Piece::Picture(b, next)) => a.serial == b.serial && row + 1 == next,
            _ => false,
        };
        let mut index = 0;
        for run in pieces.chunk_by(follows) {
            if let Piece::Picture(tokens, row) = run[0].0 {
                device.copy(
                    &tokens.buffer,
                    row * width..(row + run.len()) * width,
                    &mut self.embeddings,
                    index * width,
                )?;
            }
            index += run.len();
        }
        Ok(())
    }

    /// Queues the graph on what was staged: so many tokens, and so many rows.
    fn run(&mut self, sizes: [usize; 2], cache: &KvCache, log_probs: &mut Buffer<f32>) -> Result<()> {
        let own = [self.embeddings.input(), self.positions.input(), self.mask.input(), self.wanted.input()];
        let inputs = Vec::from_iter(own.into_iter().chain(cache.inputs()));
        self.network.run(&sizes, &inputs, &mut [log_probs.output(), self.new_kv.output(), self.states.output()])
    }
}

/// The decoder, with its buffers.
pub struct Decoder {
    /// Turns text and pictures into prompts.
    pub vocabulary: Vocabulary,
    runner: Runner,
    shape: CacheShape,
    reader: LogitReader,
    /// All zeros: any token may be picked.
    banned: Buffer<u8>,
    /// The log-probabilities after each node of a tree of continuations.
    branches: Buffer<f32>,
}

impl Decoder {
    /// Loads it on `stream`.
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let config = model.config::<smolvlm::Config>()?.text_config;
        let width = config.tower.width;
        let shape = llama::cache_shape(&config.tower);
        let network = stream.load(&|precision| graph(model, precision))?;
        let table = model.weights()?.table("model.text_model.embed_tokens.weight", width)?;
        if table.rows != config.vocab_size {
            return Err(model.fault("its embeddings and its vocabulary differ in size"));
        }
        Ok(Self {
            vocabulary: Vocabulary::load(model)?,
            shape,
            reader: LogitReader::new(stream)?,
            banned: stream.alloc(table.rows)?,
            branches: stream.alloc(MAX_ROWS * table.rows)?,
            runner: Runner {
                network,
                table,
                embeddings: stream.alloc_shared(MAX_NEW * width)?,
                positions: stream.alloc_shared(MAX_NEW)?,
                mask: stream.alloc_shared(MAX_NEW * MAX_NEW)?,
                wanted: stream.alloc_shared(MAX_ROWS)?,
                new_kv: stream.alloc(MAX_NEW * shape.per_token())?,
                states: stream.alloc_shared(MAX_ROWS * width)?,
            },
        })
    }

    /// An empty context with room for `capacity` tokens, or as many as the graph allows.
    pub fn context(&self, stream: &dyn ComputeStream, capacity: usize) -> Result<DecoderState> {
        Ok(DecoderState {
            cache: KvCache::new(stream, self.shape)?,
            next: stream.alloc(self.tokens())?,
            capacity: capacity.min(CAPACITY),
        })
    }

    /// How many tokens its vocabulary has.
    pub fn tokens(&self) -> usize {
        self.runner.table.rows
    }

    /// Adds `prompt` to the context, and waits for that.
    #[tracing::instrument(name = "decode", level = "debug", skip_all, fields(tokens = prompt.len()))]
    pub fn feed(&mut self, stream: &mut dyn ComputeStream, context: &mut DecoderState, prompt: &[Piece]) -> Result<()> {
        let needed = context.position() + prompt.len();
        if needed > context.capacity {
            let room = context.capacity;
            return Err(Error::Query(format!(
                "the query is too long: it needs {needed} tokens, and there is room for {room}"
            )));
        }
        let DecoderState { cache, next, .. } = context;
        for part in prompt.chunks(MAX_NEW) {
            let chain: Vec<_> = part.iter().enumerate().map(|(index, piece)| (*piece, index.checked_sub(1))).collect();
            self.runner.stage(stream, cache, &chain, &[part.len() as i32 - 1])?;
            self.runner.run([part.len(), 1], cache, next)?;
            cache.append(stream, part.len(), &self.runner.new_kv)?;
            cache.set_tokens(cache.tokens() + part.len());
        }
        stream.finish()
    }

    /// Adds one token to a context that has room for it, and gives the likeliest to come next, with its
    /// log-probability. On a GPU this is one CUDA graph and one wait.
    pub fn step(
        &mut self,
        stream: &mut dyn ComputeStream,
        context: &mut DecoderState,
        token: u32,
    ) -> Result<Option<(u32, f32)>> {
        let DecoderState { cache, next, .. } = context;
        self.runner.stage(stream, cache, &[(Piece::Token(token), None)], &[0])?;
        stream.replay(&mut |device| {
            self.runner.run([1, 1], cache, next)?;
            cache.append(device, 1, &self.runner.new_kv)?;
            self.reader.pick(device, next, &self.banned)
        })?;
        cache.set_tokens(cache.tokens() + 1);
        self.reader.picked(stream)
    }

    /// The last layer's state after what [`Self::feed`] has just read.
    pub fn state(&self, stream: &dyn ComputeStream) -> Result<Vec<f32>> {
        stream.download(&self.runner.states, self.runner.table.width)
    }

    /// Each of these tokens' log-probability of coming next.
    pub fn log_probs(
        &mut self,
        stream: &mut dyn ComputeStream,
        context: &DecoderState,
        tokens: &[u32],
    ) -> Result<Vec<f32>> {
        self.reader.scores(stream, &context.next, tokens)
    }

    /// The log-probability of each continuation of what was last fed.
    #[tracing::instrument(name = "score", level = "debug", skip_all, fields(candidates = continuations.len()))]
    pub fn score(
        &mut self,
        stream: &mut dyn ComputeStream,
        context: &mut DecoderState,
        continuations: &[&[u32]],
    ) -> Result<Vec<f32>> {
        let firsts = Vec::from_iter(continuations.iter().filter_map(|tokens| tokens.first().copied()));
        let mut firsts = self.log_probs(stream, context, &firsts)?.into_iter();
        let mut scores = Vec::from_iter(
            continuations.iter().map(|tokens| tokens.first().and_then(|_| firsts.next()).unwrap_or(0.0)),
        );
        let mut done = 0;
        while done < continuations.len() {
            // A continuation's last token is only predicted, so it needs no node.
            let mut tree = Tree::default();
            let mut owners = Vec::new();
            let mut places = Vec::new();
            for tokens in &continuations[done..] {
                if !tree.nodes.is_empty() && tree.nodes.len() + tokens.len() > MAX_ROWS {
                    break;
                }
                for (node, token) in
                    tree.insert(&tokens[..tokens.len().saturating_sub(1)]).into_iter().zip(tokens.iter().skip(1))
                {
                    owners.push(done);
                    places.push((node * self.tokens()) as u32 + token);
                }
                done += 1;
            }
            if tree.nodes.is_empty() {
                continue;
            }
            let pieces: Vec<_> = tree.nodes.iter().map(|node| (Piece::Token(node.token), node.parent)).collect();
            self.runner.stage(stream, &mut context.cache, &pieces, &Vec::from_iter(0..pieces.len() as i32))?;
            self.runner.run([pieces.len(); 2], &context.cache, &mut self.branches)?;
            for (owner, score) in owners.into_iter().zip(self.reader.scores(stream, &self.branches, &places)?) {
                scores[owner] += score;
            }
        }
        Ok(scores)
    }

    /// Takes the likeliest token up to `most` times, until the turn ends or the context is full.
    /// It gives each with its log-probability.
    pub fn generate(
        &mut self,
        stream: &mut dyn ComputeStream,
        context: &mut DecoderState,
        most: usize,
    ) -> Result<Vec<(u32, f32)>> {
        let mut tokens = Vec::new();
        self.reader.pick(stream, &context.next, &self.banned)?;
        let mut picked = self.reader.picked(stream)?;
        while let Some((token, log_prob)) = picked.filter(|(token, _)| *token != self.vocabulary.end) {
            tokens.push((token, log_prob));
            if tokens.len() >= most || context.position() >= context.capacity {
                break;
            }
            picked = self.step(stream, context, token)?;
        }
        Ok(tokens)
    }
}
