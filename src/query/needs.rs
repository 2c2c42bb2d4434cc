//! Asks the decoder what a task needs. It scores names, which a small model does better than writing them.

use std::sync::Arc;

use super::lexicon::Name;
use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::decoder::{Decoder, DecoderState};
use crate::nets::purpose::{Purpose, PurposeHead};

/// Worked examples, which teach the form of the answer: the thing to go to, and not what it acts on or uses up.
const EXAMPLES: &str = include_str!("../../models/prompts/needs.txt");
/// Tasks that say nothing. What the decoder answers to these is its habit, and is discounted.
const VAGUE: &str = include_str!("../../models/prompts/vague.txt");
const CAPACITY: usize = 768;

/// The examples, already read, and the task after them.
pub struct Needs {
    context: DecoderState,
    examples: usize,
    /// The first tokens of the listed names, sorted; and their log-probabilities of coming next, now and by habit.
    openings: Vec<u32>,
    next: Vec<f32>,
    prior: Vec<f32>,
    head: PurposeHead,
    /// What the head made of the task, and what came next at its end.
    purpose: (Purpose, Vec<f32>),
}

impl Needs {
    pub fn new(
        stream: &mut dyn ComputeStream,
        decoder: &mut Decoder,
        head: PurposeHead,
        names: &[Arc<Name>],
    ) -> Result<Self> {
        let mut context = decoder.context(stream, CAPACITY)?;
        decoder.feed(stream, &mut context, &decoder.vocabulary.text(EXAMPLES.trim_end())?)?;
        let mut openings = Vec::from_iter(names.iter().filter_map(|name| name.tokens.first().copied()));
        openings.sort_unstable();
        openings.dedup();
        let prior = vec![0.0; openings.len()];
        let examples = context.position();
        let mut needs =
            Self { examples, context, openings, next: Vec::new(), prior, head, purpose: Default::default() };
        let count = VAGUE.lines().count();
        for task in VAGUE.lines() {
            needs.read(stream, decoder, task)?;
            needs.prior.iter_mut().zip(&needs.next).for_each(|(prior, next)| *prior += next / count as f32);
        }
        Ok(needs)
    }

    /// Reads a new task. It goes on one line, so it cannot pass for more examples.
    pub fn read(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, task: &str) -> Result<()> {
        // In one letter case, so that the user's makes no difference.
        let cased = |word: &str| match word.to_lowercase() {
            lower if lower.split(['\'', '’']).next() == Some("i") => lower.replacen('i', "I", 1),
            lower => lower,
        };
        let task = task.split_whitespace().map(cased).collect::<Vec<_>>().join(" ");
        let mut letters = task.trim_end_matches(['.', '!']).chars();
        let task: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
        self.context.rewind(self.examples);
        self.say(stream, decoder, &format!(" {task}\nObject needed:"))?;
        self.purpose = (self.head.read(&decoder.state(stream)?), self.next.clone());
        Ok(())
    }

    /// Takes `name` as the answer so far, and turns to what else is needed.
    pub fn besides(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, name: &str) -> Result<()> {
        self.say(stream, decoder, &format!(" {name} and"))
    }

    fn say(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, text: &str) -> Result<()> {
        decoder.feed(stream, &mut self.context, &decoder.vocabulary.text(text)?)?;
        self.next = decoder.log_probs(stream, &self.context, &self.openings)?;
        Ok(())
    }

    /// Where a listed name's first token is among the openings.
    fn place(&self, tokens: &[u32]) -> Option<usize> {
        self.openings.binary_search(tokens.first()?).ok()
    }

    /// The log-probability of a listed name's first token now, and by habit. Neither costs a run.
    pub fn opening(&self, tokens: &[u32]) -> (f32, f32) {
        self.place(tokens).map_or((f32::MIN, 0.0), |place| (self.next[place], self.prior[place]))
    }

    /// The purpose head's logit that a listed name serves the task.
    pub fn suits(&self, name: &Name) -> f32 {
        let (purpose, next) = &self.purpose;
        self.place(&name.tokens)
            .map_or(f32::MIN, |place| purpose.logit(&name.embedding, [next[place], self.prior[place]]))
    }

    /// The probability that "and" follows `name` in the answer, and not its end.
    pub fn more(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, name: &Name) -> Result<f32> {
        let ended = |end| Ok([&name.tokens[..], &decoder.vocabulary.encode(end)?].concat());
        let (alone, joined): (Result<Vec<u32>>, Result<_>) = (ended("\n"), ended(" and"));
        let scores = decoder.score(stream, &mut self.context, &[&alone?, &joined?])?;
        Ok(1.0 / (1.0 + (scores[0] - scores[1]).exp()))
    }
}
