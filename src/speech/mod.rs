//! From sound to words, and back.

pub(crate) mod activity;
mod mel;
pub(crate) mod piper;
pub(crate) mod wake;

use half::f16;
use mel::Filters;
use serde::Deserialize;
use tokenizers::Tokenizer;

use crate::compute::{Buffer, ComputeStream, Network, Transfer};
use crate::nets::kv_cache::KvCache;
use crate::nets::logits::LogitReader;
use crate::nets::whisper::{self, Config, MAX_TOKENS};
use crate::nets::{Model, Table};
use crate::{Error, Result};

const PROMPT: [&str; 4] = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"];
/// Whisper invents words from noise. These are OpenAI's two limits against that, and either is enough here:
/// the probability that it gives to "no speech", and the mean log-probability of its words.
const NO_SPEECH: f32 = 0.6;
const UNSURE: f32 = -1.0;
/// Samples in one position of the encoder, of which there are 50 a second.
const POSITION: usize = 320;
/// Whisper was trained on windows of 30 s. A shorter one needs silence after the speech, and a least length,
/// or the words repeat. These are in positions.
const SILENCE: usize = 100;
const LEAST_WINDOW: usize = 400;
/// Words from a short window are kept from this mean log-probability on. Others are heard again in a whole one.
const SURE: f32 = -0.5;
/// Nobody says more tokens than this in a second, so a decoder that does is in a loop.
const TOKENS_PER_SECOND: usize = 8;

/// From `generation_config.json`.
#[derive(Deserialize)]
struct Generation {
    eos_token_id: u32,
    /// Brackets, notes and the like, with which subtitles describe sounds.
    suppress_tokens: Vec<u32>,
    begin_suppress_tokens: Vec<u32>,
}

/// Whisper, for English.
pub struct Transcriber {
    stream: Box<dyn ComputeStream>,
    config: Config,
    filters: Filters,
    end: u32,
    tokenizer: Tokenizer,
    prompt: Vec<u32>,
    tokens: Table,
    positions: Table,
    encoder: Network,
    decoder: Network,
    reader: LogitReader,
    /// The tokens that may not begin the words, and those that may not come later.
    banned: [Buffer<u8>; 2],
    mel: Buffer<f32>,
    /// The encoder's positions, counted up.
    numbers: Buffer<i32>,
    heard: KvCache,
    said: KvCache,
    embedded: Buffer<f32>,
    new_kv: Buffer<f16>,
    log_probs: Buffer<f32>,
}

/// What was made of one window.
struct Reading {
    tokens: Vec<u32>,
    /// Words that never end are a loop, which noise also brings on.
    has_ended: bool,
    mean_log_prob: f32,
    no_speech: f32,
}

impl Transcriber {
    /// Loads it on a lane of its own.
    pub fn load(stream: Box<dyn ComputeStream>, model: &Model) -> Result<Self> {
        let config = model.config::<Config>()?;
        let filters = model.json::<Filters>("preprocessor_config.json")?;
        if filters.mel_filters.len() != config.num_mel_bins.max(1) {
            return Err(model.fault("its mel filters and its encoder differ in size"));
        }
        let tokenizer = Tokenizer::from_file(model.path("tokenizer.json")?).map_err(|error| model.fault(error))?;
        let special =
            |name| tokenizer.token_to_id(name).ok_or_else(|| model.fault(format!("its tokenizer lacks {name}")));
        let weights = model.weights()?.at("model.decoder");
        let generation: Generation = model.json("generation_config.json")?;
        let end = generation.eos_token_id;
        // All after the end's token are special.
        let ban = |more: &[u32]| {
            let is_banned = |token| generation.suppress_tokens.contains(&token) || more.contains(&token);
            stream.upload(&Vec::from_iter((0..=end).map(|token| u8::from(is_banned(token)))))
        };
        let positions = config.max_source_positions;
        Ok(Self {
            end,
            banned: [ban(&generation.begin_suppress_tokens)?, ban(&[])?],
            prompt: PROMPT.into_iter().map(special).collect::<Result<_>>()?,
            tokens: weights.table("embed_tokens.weight", config.d_model)?,
            positions: weights.table("embed_positions.weight", config.d_model)?,
            encoder: stream.load(&|precision| whisper::encoder_graph(model, precision))?,
            decoder: stream.load(&|precision| whisper::decoder_graph(model, precision))?,
            reader: LogitReader::new(&*stream)?,
            mel: stream.alloc_shared(2 * positions * config.num_mel_bins)?,
            numbers: stream.upload(&Vec::from_iter(0..positions as i32))?,
            heard: KvCache::new(&*stream, config.cross_cache())?,
            said: KvCache::new(&*stream, config.self_cache())?,
            embedded: stream.alloc_shared(config.d_model)?,
            new_kv: stream.alloc(positions * config.cross_cache().per_token())?,
            log_probs: stream.alloc(config.vocab_size)?,
            stream,
            config,
            filters,
            tokenizer,
        })
    }

    /// Encodes the first `window` positions of 16 kHz samples, with silence after them.
    fn hear(&mut self, samples: &[f32], window: usize) -> Result<()> {
        let stream = &mut *self.stream;
        stream.write(&self.filters.spectrogram(samples, 2 * window), &mut self.mel)?;
        self.heard.set_tokens(0);
        self.heard.publish(stream)?;
        self.encoder.run(&[window], &[self.mel.input(), self.numbers.input()], &mut [self.new_kv.output()])?;
        self.heard.append(stream, window, &self.new_kv)?;
        self.heard.set_tokens(window);
        self.said.set_tokens(0);
        self.heard.publish(stream)
    }

    /// Reads one more token, and gives the likeliest to follow it, with its log-probability.
    /// On a GPU this is one CUDA graph and one wait.
    fn step(&mut self, token: u32) -> Result<Option<(u32, f32)>> {
        let place = self.said.tokens();
        let embedded = self.tokens.row(token as usize)?.into_iter().zip(self.positions.row(place)?);
        self.stream.write(&Vec::from_iter(embedded.map(|(token, position)| token + position)), &mut self.embedded)?;
        self.said.publish(&*self.stream)?;
        let banned = &self.banned[usize::from(place >= self.prompt.len())];
        self.stream.replay(&mut |device| {
            let inputs = Vec::from_iter(
                [self.embedded.input()].into_iter().chain(self.said.inputs()).chain(self.heard.inputs()),
            );
            self.decoder.run(&[], &inputs, &mut [self.log_probs.output(), self.new_kv.output()])?;
            self.said.append(device, 1, &self.new_kv)?;
            self.reader.pick(device, &self.log_probs, banned)
        })?;
        self.said.set_tokens(place + 1);
        self.reader.picked(&*self.stream)
    }

    /// The log-probability of each token after `said`, on a whole window, as `transformers` computes it.
    pub fn log_probs_after(&mut self, samples: &[f32], said: &[u32]) -> Result<Vec<f32>> {
        self.hear(samples, self.config.max_source_positions)?;
        said.iter().take(MAX_TOKENS).try_for_each(|&token| self.step(token).map(drop))?;
        self.stream.download(&self.log_probs, self.config.vocab_size)
    }

    /// Decodes greedily, up to `most` tokens with the prompt.
    fn read(&mut self, samples: &[f32], window: usize, most: usize) -> Result<Reading> {
        self.hear(samples, window)?;
        let mut picked = self.step(self.prompt[0])?;
        // The token for "no speech" has had two names, and always stands just before the prompt's last.
        let token = self.prompt[PROMPT.len() - 1].saturating_sub(1);
        let no_speech = self.reader.scores(&mut *self.stream, &self.log_probs, &[token])?[0].exp();
        let mut reading = Reading { tokens: Vec::new(), has_ended: false, mean_log_prob: 0.0, no_speech };
        if no_speech > NO_SPEECH {
            return Ok(reading);
        }
        for place in 1..PROMPT.len() {
            picked = self.step(self.prompt[place])?;
        }
        while let Some((token, log_prob)) = picked {
            reading.tokens.push(token);
            reading.mean_log_prob += (log_prob - reading.mean_log_prob) / reading.tokens.len() as f32;
            reading.has_ended = token == self.end;
            if reading.has_ended || self.said.tokens() + 1 >= most {
                break;
            }
            picked = self.step(token)?;
        }
        Ok(reading)
    }

    /// The words in the first 30 s of 16 kHz samples, or `None` if they hold no speech.
    #[tracing::instrument(name = "transcribe", level = "debug", skip_all)]
    pub fn transcribe(&mut self, samples: &[f32]) -> Result<Option<String>> {
        let whole = self.config.max_source_positions;
        let window = (samples.len().div_ceil(POSITION) + SILENCE).max(LEAST_WINDOW);
        let most = (PROMPT.len() + TOKENS_PER_SECOND * (1 + samples.len() / 16_000)).min(MAX_TOKENS);
        let short = (window < whole).then(|| self.read(samples, window, most)).transpose()?;
        let reading =
            match short.filter(|short| short.has_ended && short.mean_log_prob >= SURE && !repeats(&short.tokens)) {
                Some(sure) => sure,
                None => self.read(samples, whole, MAX_TOKENS)?,
            };
        let Reading { tokens, has_ended, mean_log_prob, no_speech } = reading;
        let text = self
            .tokenizer
            .decode(&tokens, true)
            .map_err(|error| Error::Model(format!("the tokenizer failed: {error}")))?;
        tracing::debug!(
            window = self.heard.tokens(),
            "heard {text:?}, with a mean log-probability of {mean_log_prob:.2}; no speech: {no_speech:.2}"
        );
        let is_speech = has_ended && mean_log_prob >= UNSURE && text.chars().any(char::is_alphanumeric);
        Ok(is_speech.then(|| text.trim().into()))
    }
}

/// Whether the first tokens come again, as when a short window makes Whisper say a sentence twice.
fn repeats(tokens: &[u32]) -> bool {
    tokens.len() > 2 && tokens[1..].windows(2).any(|pair| *pair == tokens[..2])
}
