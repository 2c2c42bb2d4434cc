//! Prompts the Video-LLM, with or without pictures.

use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::decoder::{Decoder, DecoderState, PromptToken};
use crate::nets::encoder::{Encoder, Tokens};
use crate::{Frame, Result};

/// The size of the KV cache, in tokens. It holds a question's pictures, its text and the reply.
const KV_CACHE_TOKENS: usize = 1000;
const MAX_REPLY_TOKENS: usize = 40;

/// Few-shot examples for [`VideoLlm::generate_purpose`].
const USE_EXAMPLES: &str = "Object: kettle\nTask: I need something to boil water in\n\n\
    Object: ladder\nTask: I need something to climb up on\n\nObject: towel\nTask: I need something to dry myself with\n\n";

/// The Video-LLM's decoder, with prefix caching: the last prompt stays in the KV cache, so that a second question about
/// the same picture does not prefill it again.
pub struct VideoLlm {
    pub decoder: Decoder,
    state: DecoderState,
    /// A key for each position of the cached prompt: 0 and a token, or a picture's serial number and a row.
    cached: Vec<(u64, usize)>,
}

pub fn for_yes_or_no(question: &str) -> String {
    format!("{question}\nAnswer yes or no.")
}

pub fn is_there(name: &str) -> String {
    format!("Is there a {name} in the picture?")
}

impl VideoLlm {
    pub fn load(stream: &dyn ComputeStream, model: &Model) -> Result<Self> {
        let decoder = Decoder::load(stream, model)?;
        Ok(Self { state: decoder.new_state(stream, KV_CACHE_TOKENS)?, decoder, cached: Vec::new() })
    }

    /// Feeds a chat prompt to the decoder, reusing any prefix that is already in the KV cache.
    fn prefill_chat(&mut self, stream: &mut dyn ComputeStream, pictures: &[&Tokens], text: &str) -> Result<()> {
        let prompt = self.decoder.vocabulary.chat(pictures, text)?;
        let key = |piece: &PromptToken| match *piece {
            PromptToken::Token(token) => (0, token as usize),
            PromptToken::Picture(tokens, row) => (tokens.serial, row),
        };
        let keys: Vec<_> = prompt.iter().map(key).collect();
        let cached = std::mem::take(&mut self.cached);
        let kept = keys[..keys.len() - 1].iter().zip(&cached).take_while(|(new, old)| new == old).count();
        self.state.rewind(kept);
        self.decoder.prefill(stream, &mut self.state, &prompt[kept..])?;
        self.cached = keys;
        Ok(())
    }

    /// The probability that the reply begins with each of `words`, which are given in lower case.
    pub fn begins_with(
        &mut self,
        stream: &mut dyn ComputeStream,
        pictures: &[&Tokens],
        text: &str,
        words: [&str; 2],
    ) -> Result<[f32; 2]> {
        self.prefill_chat(stream, pictures, text)?;
        let mut probability = |word: &str| -> Result<f32> {
            let forms = [format!(" {word}"), format!(" {}{}", word[..1].to_uppercase(), &word[1..])];
            let tokens = forms.iter().map(|form| self.decoder.vocabulary.encode(form)).collect::<Result<Vec<_>>>()?;
            let firsts = Vec::from_iter(tokens.iter().filter_map(|tokens| tokens.first().copied()));
            Ok(self.decoder.log_probs(stream, &self.state, &firsts)?.into_iter().map(f32::exp).sum())
        };
        Ok([probability(words[0])?, probability(words[1])?])
    }

    /// The probabilities of "yes" and of "no".
    pub fn yes_or_no(
        &mut self,
        stream: &mut dyn ComputeStream,
        pictures: &[&Tokens],
        question: &str,
    ) -> Result<[f32; 2]> {
        self.begins_with(stream, pictures, &for_yes_or_no(question), ["yes", "no"])
    }

    /// Generates a reply, and returns it with the geometric mean of its tokens' probabilities.
    pub fn generate(
        &mut self,
        stream: &mut dyn ComputeStream,
        pictures: &[&Tokens],
        text: &str,
    ) -> Result<(String, f32)> {
        self.prefill_chat(stream, pictures, text)?;
        let generated = self.decoder.generate(stream, &mut self.state, MAX_REPLY_TOKENS)?;
        let (tokens, log_probs): (Vec<u32>, Vec<f32>) = generated.into_iter().unzip();
        let ellipsis = if tokens.len() == MAX_REPLY_TOKENS { "…" } else { "" };
        let confidence = (log_probs.iter().sum::<f32>() / log_probs.len().max(1) as f32).exp();
        Ok((format!("{}{ellipsis}", self.decoder.vocabulary.decode(&tokens)?.trim()), confidence))
    }

    /// Clears the KV cache, and feeds `text` without the chat template.
    fn prefill_text(&mut self, stream: &mut dyn ComputeStream, text: &str) -> Result<()> {
        let prompt = self.decoder.vocabulary.text(text)?;
        self.cached.clear();
        self.state.rewind(0);
        self.decoder.prefill(stream, &mut self.state, &prompt)
    }

    /// The log-probability of each of `endings` after `text`.
    pub fn continuations(
        &mut self,
        stream: &mut dyn ComputeStream,
        text: &str,
        endings: &[String],
    ) -> Result<Vec<f32>> {
        self.prefill_text(stream, text)?;
        let tokens = endings.iter().map(|ending| self.decoder.vocabulary.encode(ending)).collect::<Result<Vec<_>>>()?;
        self.decoder.score(stream, &mut self.state, &tokens.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// Generates a purpose for the thing with this name, as words that can follow "I need something to".
    pub fn generate_purpose(&mut self, stream: &mut dyn ComputeStream, name: &str) -> Result<String> {
        self.prefill_text(stream, &format!("{USE_EXAMPLES}Object: {name}\nTask: I need something to"))?;
        let tokens: Vec<u32> =
            self.decoder.generate(stream, &mut self.state, 10)?.iter().map(|generated| generated.0).collect();
        Ok(self.decoder.vocabulary.decode(&tokens)?.split(['\n', '.']).next().unwrap_or_default().trim().into())
    }

    /// The probability that `picture` shows the thing with this name.
    pub fn sees(&mut self, stream: &mut dyn ComputeStream, picture: &[&Tokens], name: &str) -> Result<f32> {
        let [yes, no] = self.yes_or_no(stream, picture, &is_there(name))?;
        Ok(yes / (yes + no).max(f32::MIN_POSITIVE))
    }

    /// The same for a crop, which is encoded first.
    #[tracing::instrument(name = "check", level = "debug", skip_all)]
    pub fn look_closely(
        &mut self,
        stream: &mut dyn ComputeStream,
        encoder: &mut Encoder,
        crop: &Frame,
        name: &str,
    ) -> Result<f32> {
        let tokens = encoder.encode(stream, crop)?;
        self.sees(stream, &[&tokens], name)
    }
}
