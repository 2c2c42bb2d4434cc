//! Questions to the Video-LLM about pictures.

use crate::compute::ComputeStream;
use crate::nets::Model;
use crate::nets::decoder::{Decoder, DecoderState, Piece};
use crate::nets::encoder::{Encoder, Tokens};
use crate::{Frame, Result};

/// Tokens for a question's pictures, its words and the reply.
const CAPACITY: usize = 1000;
const MOST_TOKENS: usize = 40;

const USES: &str = "Object: kettle\nTask: I need something to boil water in\n\n\
    Object: ladder\nTask: I need something to climb up on\n\nObject: towel\nTask: I need something to dry myself with\n\n";

/// The last prompt stays in the cache, so that a second question about one picture does not read it again.
pub struct VideoLlm {
    pub decoder: Decoder,
    context: DecoderState,
    read: Vec<(u64, usize)>,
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
        Ok(Self { context: decoder.context(stream, CAPACITY)?, decoder, read: Vec::new() })
    }

    fn read(&mut self, stream: &mut dyn ComputeStream, pictures: &[&Tokens], text: &str) -> Result<()> {
        let prompt = self.decoder.vocabulary.chat(pictures, text)?;
        let mark = |piece: &Piece| match *piece {
            Piece::Token(token) => (0, token as usize),
            Piece::Picture(tokens, row) => (tokens.serial, row),
        };
        let (marks, read): (Vec<_>, _) = (prompt.iter().map(mark).collect(), std::mem::take(&mut self.read));
        let kept = marks[..marks.len() - 1].iter().zip(&read).take_while(|(new, old)| new == old).count();
        self.context.rewind(kept);
        self.decoder.feed(stream, &mut self.context, &prompt[kept..])?;
        self.read = marks;
        Ok(())
    }

    /// The probability that the reply begins with each word, which is in lower case.
    pub fn begins_with(
        &mut self,
        stream: &mut dyn ComputeStream,
        pictures: &[&Tokens],
        text: &str,
        words: [&str; 2],
    ) -> Result<[f32; 2]> {
        self.read(stream, pictures, text)?;
        let mut chance = |word: &str| -> Result<f32> {
            let forms = [format!(" {word}"), format!(" {}{}", word[..1].to_uppercase(), &word[1..])];
            let tokens = forms.iter().map(|form| self.decoder.vocabulary.encode(form)).collect::<Result<Vec<_>>>()?;
            let firsts = Vec::from_iter(tokens.iter().filter_map(|tokens| tokens.first().copied()));
            Ok(self.decoder.log_probs(stream, &self.context, &firsts)?.into_iter().map(f32::exp).sum())
        };
        Ok([chance(words[0])?, chance(words[1])?])
    }

    pub fn yes_or_no(
        &mut self,
        stream: &mut dyn ComputeStream,
        pictures: &[&Tokens],
        question: &str,
    ) -> Result<[f32; 2]> {
        self.begins_with(stream, pictures, &for_yes_or_no(question), ["yes", "no"])
    }

    /// The reply, and the geometric mean of its tokens' probabilities.
    pub fn say(&mut self, stream: &mut dyn ComputeStream, pictures: &[&Tokens], text: &str) -> Result<(String, f32)> {
        self.read(stream, pictures, text)?;
        let said = self.decoder.generate(stream, &mut self.context, MOST_TOKENS)?;
        let (tokens, logs): (Vec<u32>, Vec<f32>) = said.into_iter().unzip();
        let cut = if tokens.len() == MOST_TOKENS { "…" } else { "" };
        let sureness = (logs.iter().sum::<f32>() / logs.len().max(1) as f32).exp();
        Ok((format!("{}{cut}", self.decoder.vocabulary.decode(&tokens)?.trim()), sureness))
    }

    /// Reads `text` with no chat around it.
    fn begin(&mut self, stream: &mut dyn ComputeStream, text: &str) -> Result<()> {
        let prompt = self.decoder.vocabulary.text(text)?;
        self.read.clear();
        self.context.rewind(0);
        self.decoder.feed(stream, &mut self.context, &prompt)
    }

    /// The log-probability of each of `endings` after `text`.
    pub fn continuations(
        &mut self,
        stream: &mut dyn ComputeStream,
        text: &str,
        endings: &[String],
    ) -> Result<Vec<f32>> {
        self.begin(stream, text)?;
        let tokens = endings.iter().map(|ending| self.decoder.vocabulary.encode(ending)).collect::<Result<Vec<_>>>()?;
        self.decoder.score(stream, &mut self.context, &tokens.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    /// Words that follow "I need something to", for the thing with this name.
    pub fn use_of(&mut self, stream: &mut dyn ComputeStream, name: &str) -> Result<String> {
        self.begin(stream, &format!("{USES}Object: {name}\nTask: I need something to"))?;
        let tokens: Vec<u32> =
            self.decoder.generate(stream, &mut self.context, 10)?.iter().map(|said| said.0).collect();
        Ok(self.decoder.vocabulary.decode(&tokens)?.split(['\n', '.']).next().unwrap_or_default().trim().into())
    }

    /// The probability that `picture` shows the thing with this name.
    pub fn sees(&mut self, stream: &mut dyn ComputeStream, picture: &[&Tokens], name: &str) -> Result<f32> {
        let [yes, no] = self.yes_or_no(stream, picture, &is_there(name))?;
        Ok(yes / (yes + no).max(f32::MIN_POSITIVE))
    }

    /// The same for a crop.
    #[tracing::instrument(name = "check", level = "debug", skip_all)]
    pub fn look_closely(
        &mut self,
        stream: &mut dyn ComputeStream,
        encoder: &mut Encoder,
        crop: &Frame,
        name: &str,
    ) -> Result<f32> {
        let close = encoder.encode(stream, crop)?;
        self.sees(stream, &[&close], name)
    }
}
