//! Times the Video-LLM's decoder alone: prefill, and then token generation.

use std::time::{Duration, Instant};

use crate::compute::{ComputeStream, Priority};
use crate::nets::Family;
use crate::nets::decoder::{Decoder, DecoderState, PromptToken};
use crate::{Result, Settings};

/// A prompt of three pictures is about this long.
pub const PROMPT_TOKENS: usize = 256;
const GENERATED_TOKENS: usize = 32;

/// Times prompts and replies of made-up tokens, as `llama-bench` does.
pub struct DecoderBench {
    stream: Box<dyn ComputeStream>,
    decoder: Decoder,
    state: DecoderState,
}

impl DecoderBench {
    /// Loads the decoder, and warms it up.
    pub fn load(settings: &Settings) -> Result<Self> {
        let stream = settings.compute()?.stream(Priority::Query)?;
        let decoder = Decoder::load(&*stream, &settings.open(Family::Smolvlm)?)?;
        let state = decoder.new_state(&*stream, PROMPT_TOKENS + GENERATED_TOKENS)?;
        let mut bench = Self { stream, decoder, state };
        bench.run()?;
        Ok(bench)
    }

    /// Returns the time to the first token (the prefill), followed by the time for each generated token.
    pub fn run(&mut self) -> Result<Vec<Duration>> {
        let prompt: Vec<PromptToken> = (1000..).map(PromptToken::Token).take(PROMPT_TOKENS).collect();
        self.state.rewind(0);
        let start = Instant::now();
        self.decoder.prefill(&mut *self.stream, &mut self.state, &prompt)?;
        let mut times = vec![start.elapsed()];
        for token in (2000..).take(GENERATED_TOKENS) {
            let start = Instant::now();
            self.decoder.decode_step(&mut *self.stream, &mut self.state, token)?;
            times.push(start.elapsed());
        }
        Ok(times)
    }
}
