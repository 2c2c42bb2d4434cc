//! Speech to text with Whisper: greedy decoding, and the checks that reject silence, noise and repetition loops.

use half::f16;
use serde::Deserialize;
use tokenizers::Tokenizer;

use super::mel::{LogMel, MelConfig};
use crate::Result;
use crate::compute::{Buffer, ComputeStream, Network, Transfer};
use crate::nets::kv_cache::KvCache;
use crate::nets::logits::LogitReader;
use crate::nets::whisper::{self, Config, MAX_TOKENS};
use crate::nets::{EmbeddingTable, Model, tokenizer_error};

const PROMPT: [&str; 4] = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"];
// Whisper hallucinates words from noise. These are OpenAI's two thresholds against that, and failing either one is
// enough to reject a transcript here.
const MAX_NO_SPEECH_PROB: f32 = 0.6;
const MIN_MEAN_LOG_PROB: f32 = -1.0;
const SAMPLE_RATE: usize = 16_000;
/// The encoder has 50 positions a second.
const SAMPLES_PER_POSITION: usize = 320;
// Whisper was trained on windows of 30 s. A shorter window needs silence after the speech, and a minimum length, or
// the words repeat.
const TRAILING_SILENCE_POSITIONS: usize = 100;
const MIN_WINDOW_POSITIONS: usize = 400;
/// A short window's transcript is accepted from this mean log-probability up. Below it, the full window is decoded.
const MIN_SHORT_WINDOW_LOG_PROB: f32 = -0.5;
/// Nobody says more tokens than this in a second, so a decoder that does is in a repetition loop.
const MAX_TOKENS_PER_SECOND: usize = 8;

/// From `generation_config.json`.
#[derive(Deserialize)]
struct GenerationConfig {
    eos_token_id: u32,
    /// Brackets, musical notes and the like, with which subtitles describe sounds.
    suppress_tokens: Vec<u32>,
    begin_suppress_tokens: Vec<u32>,
}

/// Transcribes English speech with Whisper.
pub struct Transcriber {
    stream: Box<dyn ComputeStream>,
    config: Config,
    log_mel: LogMel,
    end_token: u32,
    tokenizer: Tokenizer,
    prompt: Vec<u32>,
    token_embeddings: EmbeddingTable,
    position_embeddings: EmbeddingTable,
    encoder: Network,
    decoder: Network,
    logit_reader: LogitReader,
    /// The mask of the tokens that may not begin a transcript.
    banned_at_start: Buffer<u8>,
    /// The mask of the tokens that may not come later.
    banned_later: Buffer<u8>,
    mel: Buffer<f32>,
    /// The encoder's position IDs: 0, 1, 2 and so on.
    position_ids: Buffer<i32>,
    /// The cross-attention KV cache, which holds the encoded audio.
    cross_kv_cache: KvCache,
    /// The self-attention KV cache, which holds the decoded tokens.
    self_kv_cache: KvCache,
    embedded: Buffer<f32>,
    new_kv: Buffer<f16>,
    log_probs: Buffer<f32>,
}

/// The result of decoding one window.
struct Hypothesis {
    tokens: Vec<u32>,
    /// Whether the end token came. If it never does, the decoder is in a repetition loop, which noise can also cause.
    has_ended: bool,
    mean_log_prob: f32,
    no_speech_prob: f32,
}

impl Hypothesis {
    /// Whether a short window's result can be accepted without decoding the full window.
    fn is_confident(&self) -> bool {
        self.has_ended && self.mean_log_prob >= MIN_SHORT_WINDOW_LOG_PROB && !repeats(&self.tokens)
    }
}

impl Transcriber {
    /// Loads Whisper on a compute stream of its own.
    pub fn load(stream: Box<dyn ComputeStream>, model: &Model) -> Result<Self> {
        let config = model.config::<Config>()?;
        let mel_config = model.json::<MelConfig>("preprocessor_config.json")?;
        if mel_config.mel_filters.len() != config.num_mel_bins.max(1) {
            return Err(model.fault("its mel filters and its encoder differ in size"));
        }
        let tokenizer = Tokenizer::from_file(model.path("tokenizer.json")?).map_err(|error| model.fault(error))?;
        let special =
            |name| tokenizer.token_to_id(name).ok_or_else(|| model.fault(format!("its tokenizer lacks {name}")));
        let weights = model.weights()?.scoped("model.decoder");
        let generation: GenerationConfig = model.json("generation_config.json")?;
        let end_token = generation.eos_token_id;
        // The tokens after the end token are all special, so the masks stop there and none of them is ever picked.
        let banned_mask = |also_banned: &[u32]| {
            let is_banned = |token| generation.suppress_tokens.contains(&token) || also_banned.contains(&token);
            stream.upload(&Vec::from_iter((0..=end_token).map(|token| u8::from(is_banned(token)))))
        };
        let positions = config.max_source_positions;
        Ok(Self {
            end_token,
            banned_at_start: banned_mask(&generation.begin_suppress_tokens)?,
            banned_later: banned_mask(&[])?,
            prompt: PROMPT.into_iter().map(special).collect::<Result<_>>()?,
            token_embeddings: weights.table("embed_tokens.weight", config.d_model)?,
            position_embeddings: weights.table("embed_positions.weight", config.d_model)?,
            encoder: stream.load(&|precision| whisper::encoder_graph(model, precision))?,
            decoder: stream.load(&|precision| whisper::decoder_graph(model, precision))?,
            logit_reader: LogitReader::new(&*stream)?,
            mel: stream.alloc_shared(2 * positions * config.num_mel_bins)?,
            position_ids: stream.upload(&Vec::from_iter(0..positions as i32))?,
            cross_kv_cache: KvCache::new(&*stream, config.cross_cache())?,
            self_kv_cache: KvCache::new(&*stream, config.self_cache())?,
            embedded: stream.alloc_shared(config.d_model)?,
            new_kv: stream.alloc(positions * config.cross_cache().per_token())?,
            log_probs: stream.alloc(config.vocab_size)?,
            stream,
            config,
            log_mel: LogMel::new(mel_config),
            tokenizer,
        })
    }

    /// Encodes the first `window` positions of 16 kHz samples, padded with silence, into the cross-attention KV cache.
    /// It also clears the self-attention KV cache.
    fn encode(&mut self, samples: &[f32], window: usize) -> Result<()> {
        let stream = &mut *self.stream;
        stream.write(&self.log_mel.spectrogram(samples, 2 * window), &mut self.mel)?;
        self.cross_kv_cache.set_tokens(0);
        self.cross_kv_cache.upload_len(stream)?;
        self.encoder.run(&[window], &[self.mel.input(), self.position_ids.input()], &mut [self.new_kv.output()])?;
        self.cross_kv_cache.append(stream, window, &self.new_kv)?;
        self.cross_kv_cache.set_tokens(window);
        self.self_kv_cache.set_tokens(0);
        self.cross_kv_cache.upload_len(stream)
    }

    /// One decode step: appends `token`, and returns the likeliest next token with its log-probability. On a GPU this
    /// is one CUDA graph launch and one synchronisation.
    fn decode_step(&mut self, token: u32) -> Result<Option<(u32, f32)>> {
        let position = self.self_kv_cache.tokens();
        let token_embedding = self.token_embeddings.row(token as usize)?;
        let position_embedding = self.position_embeddings.row(position)?;
        let embedded = Vec::from_iter(token_embedding.iter().zip(position_embedding).map(|(a, b)| a + b));
        self.stream.write(&embedded, &mut self.embedded)?;
        self.self_kv_cache.upload_len(&*self.stream)?;
        let banned = if position < self.prompt.len() { &self.banned_at_start } else { &self.banned_later };
        self.stream.replay(&mut |device| {
            let inputs = Vec::from_iter(
                [self.embedded.input()]
                    .into_iter()
                    .chain(self.self_kv_cache.inputs())
                    .chain(self.cross_kv_cache.inputs()),
            );
            self.decoder.run(&[], &inputs, &mut [self.log_probs.output(), self.new_kv.output()])?;
            self.self_kv_cache.append(device, 1, &self.new_kv)?;
            self.logit_reader.pick(device, &self.log_probs, banned)
        })?;
        self.self_kv_cache.set_tokens(position + 1);
        self.logit_reader.picked(&*self.stream)
    }

    /// The next token's log-probabilities after `prefix`, on a full window, for comparison with `transformers`.
    pub fn log_probs_after(&mut self, samples: &[f32], prefix: &[u32]) -> Result<Vec<f32>> {
        self.encode(samples, self.config.max_source_positions)?;
        for &token in prefix.iter().take(MAX_TOKENS) {
            self.decode_step(token)?;
        }
        self.stream.download(&self.log_probs, self.config.vocab_size)
    }

    /// Decodes one window greedily. `max_tokens` includes the prompt.
    fn decode_window(&mut self, samples: &[f32], window: usize, max_tokens: usize) -> Result<Hypothesis> {
        self.encode(samples, window)?;
        let mut picked = self.decode_step(self.prompt[0])?;
        // The "no speech" token has had two names, but its ID is always one below that of `<|notimestamps|>`.
        let token = self.prompt[PROMPT.len() - 1].saturating_sub(1);
        let no_speech_prob = self.logit_reader.scores(&mut *self.stream, &self.log_probs, &[token])?[0].exp();
        let mut hypothesis = Hypothesis { tokens: Vec::new(), has_ended: false, mean_log_prob: 0.0, no_speech_prob };
        if no_speech_prob > MAX_NO_SPEECH_PROB {
            return Ok(hypothesis);
        }
        for position in 1..PROMPT.len() {
            picked = self.decode_step(self.prompt[position])?;
        }
        while let Some((token, log_prob)) = picked {
            hypothesis.tokens.push(token);
            hypothesis.mean_log_prob += (log_prob - hypothesis.mean_log_prob) / hypothesis.tokens.len() as f32;
            hypothesis.has_ended = token == self.end_token;
            if hypothesis.has_ended || self.self_kv_cache.tokens() + 1 >= max_tokens {
                break;
            }
            picked = self.decode_step(token)?;
        }
        Ok(hypothesis)
    }

    /// Transcribes the first 30 s of 16 kHz samples, or returns `None` if they hold no speech.
    #[tracing::instrument(name = "transcribe", level = "debug", skip_all)]
    pub fn transcribe(&mut self, samples: &[f32]) -> Result<Option<String>> {
        let full_window = self.config.max_source_positions;
        let window =
            (samples.len().div_ceil(SAMPLES_PER_POSITION) + TRAILING_SILENCE_POSITIONS).max(MIN_WINDOW_POSITIONS);
        let max_tokens = (PROMPT.len() + MAX_TOKENS_PER_SECOND * (1 + samples.len() / SAMPLE_RATE)).min(MAX_TOKENS);
        // A short window is faster, so it is tried first.
        let short = (window < full_window).then(|| self.decode_window(samples, window, max_tokens)).transpose()?;
        let hypothesis = match short {
            Some(short) if short.is_confident() => short,
            _ => self.decode_window(samples, full_window, MAX_TOKENS)?,
        };
        let Hypothesis { tokens, has_ended, mean_log_prob, no_speech_prob } = hypothesis;
        let text = self.tokenizer.decode(&tokens, true).map_err(tokenizer_error)?;
        tracing::debug!(
            window = self.cross_kv_cache.tokens(),
            "heard {text:?}, with a mean log-probability of {mean_log_prob:.2}; no speech: {no_speech_prob:.2}"
        );
        let is_speech = has_ended && mean_log_prob >= MIN_MEAN_LOG_PROB && text.chars().any(char::is_alphanumeric);
        Ok(is_speech.then(|| text.trim().into()))
    }
}

/// Whether the first two tokens occur again, as when a short window makes Whisper repeat a sentence.
fn repeats(tokens: &[u32]) -> bool {
    tokens.len() > 2 && tokens[1..].windows(2).any(|pair| *pair == tokens[..2])
}
