//! Uses the decoder to score which object a task needs. A small model is better at scoring names than at generating
//! them.

use std::sync::Arc;

use super::lexicon::Name;
use crate::Result;
use crate::compute::ComputeStream;
use crate::nets::decoder::{Decoder, DecoderState};
use crate::nets::purpose::{Purpose, PurposeHead};

/// Few-shot examples, which teach the form of the answer: the thing to go to, and not what it acts on or uses up.
const EXAMPLES: &str = include_str!("../../models/prompts/needs.txt");
/// Content-free tasks. The decoder's mean response to them is its prior for each name, which the scores correct for.
const CONTENT_FREE_TASKS: &str = include_str!("../../models/prompts/vague.txt");
/// The size of the KV cache, in tokens.
const KV_CACHE_TOKENS: usize = 768;

/// Scores names against a task. The few-shot examples stay in the KV cache, and each task is appended after them.
pub struct NeedScorer {
    state: DecoderState,
    /// The number of tokens that the examples take.
    prefix_length: usize,
    /// The distinct first tokens of the listed names, sorted.
    first_tokens: Vec<u32>,
    /// The log-probability that each of `first_tokens` comes next, after the text fed so far.
    next: Vec<f32>,
    /// The same after content-free tasks.
    prior: Vec<f32>,
    head: PurposeHead,
    /// The purpose head's output for the current task.
    purpose: Purpose,
    /// The value of `next` at the end of the current task.
    next_after_task: Vec<f32>,
}

/// The decoder's log-probabilities for a name's first token.
pub struct FirstToken {
    /// After the text fed so far.
    pub likelihood: f32,
    /// After content-free tasks.
    pub prior: f32,
}

impl NeedScorer {
    pub fn new(
        stream: &mut dyn ComputeStream,
        decoder: &mut Decoder,
        head: PurposeHead,
        names: &[Arc<Name>],
    ) -> Result<Self> {
        let mut state = decoder.new_state(stream, KV_CACHE_TOKENS)?;
        decoder.prefill(stream, &mut state, &decoder.vocabulary.text(EXAMPLES.trim_end())?)?;
        let mut first_tokens = Vec::from_iter(names.iter().filter_map(|name| name.tokens.first().copied()));
        first_tokens.sort_unstable();
        first_tokens.dedup();
        let prior = vec![0.0; first_tokens.len()];
        let prefix_length = state.position();
        let mut scorer = Self {
            state,
            prefix_length,
            first_tokens,
            next: Vec::new(),
            prior,
            head,
            purpose: Purpose::default(),
            next_after_task: Vec::new(),
        };
        let count = CONTENT_FREE_TASKS.lines().count();
        for task in CONTENT_FREE_TASKS.lines() {
            scorer.read(stream, decoder, task)?;
            scorer.prior.iter_mut().zip(&scorer.next).for_each(|(prior, next)| *prior += next / count as f32);
        }
        Ok(scorer)
    }

    /// Feeds a new task after the examples. The task is put on one line, so that it cannot pass for more examples.
    pub fn read(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, task: &str) -> Result<()> {
        // The letter case is normalised, so that the user's makes no difference.
        let cased = |word: &str| match word.to_lowercase() {
            lower if lower.split(['\'', '’']).next() == Some("i") => lower.replacen('i', "I", 1),
            lower => lower,
        };
        let task = task.split_whitespace().map(cased).collect::<Vec<_>>().join(" ");
        let mut letters = task.trim_end_matches(['.', '!']).chars();
        let task: String = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
        self.state.rewind(self.prefix_length);
        self.feed(stream, decoder, &format!(" {task}\nObject needed:"))?;
        self.purpose = self.head.read(&decoder.last_hidden_state(stream)?);
        self.next_after_task = self.next.clone();
        Ok(())
    }

    /// Appends `name` and "and" to the answer, so that the next scores are for a second object.
    pub fn continue_after(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, name: &str) -> Result<()> {
        self.feed(stream, decoder, &format!(" {name} and"))
    }

    fn feed(&mut self, stream: &mut dyn ComputeStream, decoder: &mut Decoder, text: &str) -> Result<()> {
        decoder.prefill(stream, &mut self.state, &decoder.vocabulary.text(text)?)?;
        self.next = decoder.log_probs(stream, &self.state, &self.first_tokens)?;
        Ok(())
    }

    /// The index in `first_tokens` of a listed name's first token.
    fn index_of(&self, tokens: &[u32]) -> Option<usize> {
        self.first_tokens.binary_search(tokens.first()?).ok()
    }

    /// Looks up a listed name's first token, without running the decoder.
    pub fn first_token(&self, tokens: &[u32]) -> FirstToken {
        match self.index_of(tokens) {
            Some(index) => FirstToken { likelihood: self.next[index], prior: self.prior[index] },
            None => FirstToken { likelihood: f32::MIN, prior: 0.0 },
        }
    }

    /// The purpose head's logit that a listed name serves the task.
    pub fn purpose_logit(&self, name: &Name) -> f32 {
        let Some(index) = self.index_of(&name.tokens) else { return f32::MIN };
        self.purpose.logit(&name.embedding, [self.next_after_task[index], self.prior[index]])
    }

    /// The probability that the answer continues with "and" after `name`, rather than ending there.
    pub fn second_object_probability(
        &mut self,
        stream: &mut dyn ComputeStream,
        decoder: &mut Decoder,
        name: &Name,
    ) -> Result<f32> {
        let ending_with =
            |end| -> Result<Vec<u32>> { Ok([&name.tokens[..], &decoder.vocabulary.encode(end)?].concat()) };
        let alone = ending_with("\n")?;
        let joined = ending_with(" and")?;
        let scores = decoder.score(stream, &mut self.state, &[&alone, &joined])?;
        Ok(1.0 / (1.0 + (scores[0] - scores[1]).exp()))
    }
}
