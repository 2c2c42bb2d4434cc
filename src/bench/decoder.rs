//! The decoder alone.

use std::time::{Duration, Instant};

use crate::compute::{ComputeStream, Priority};
use crate::nets::Family;
use crate::nets::decoder::{Decoder, DecoderState, Piece};
use crate::{Result, Settings};

/// A prompt of three pictures is about this long. Then so many tokens are written, one at a time.
pub const PROMPT: usize = 256;
const WRITTEN: usize = 32;

/// Times prompts and replies of made-up tokens, as `llama-bench` does.
pub struct DecoderBench {
    stream: Box<dyn ComputeStream>,
    decoder: Decoder,
    context: DecoderState,
}

impl DecoderBench {
    /// Loads the decoder, and warms it up.
    pub fn load(settings: &Settings) -> Result<Self> {
        let stream = settings.compute()?.stream(Priority::Query)?;
        let decoder = Decoder::load(&*stream, &settings.open(Family::Smolvlm)?)?;
        let mut this = Self { context: decoder.context(&*stream, PROMPT + WRITTEN)?, decoder, stream };
        this.run().map(|_| this)
    }

    /// The time to the first token after the prompt, and then the time for each token of the reply.
    pub fn run(&mut self) -> Result<Vec<Duration>> {
        let prompt: Vec<Piece> = (1000..).map(Piece::Token).take(PROMPT).collect();
        self.context.rewind(0);
        let start = Instant::now();
        self.decoder.feed(&mut *self.stream, &mut self.context, &prompt)?;
        let mut times = vec![start.elapsed()];
        for token in (2000..).take(WRITTEN) {
            let start = Instant::now();
            self.decoder.step(&mut *self.stream, &mut self.context, token)?;
            times.push(start.elapsed());
        }
        Ok(times)
    }
}
