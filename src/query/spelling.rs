//! Corrects typos. The reader is robust to them, but the detector and the decoder need the word that was meant.
//!
//! A rare word is often one letter from a common one, as "trowel" is from "towel", so a dictionary would not do.
//! Instead the decoder scores the query with each word at edit distance 1, and only a large gain in likelihood counts.

use std::collections::BTreeSet;
use std::ops::Range;

use super::models::Models;
use super::outcome::Warning;
use super::reading::{Reading, Reference};
use crate::Result;
use crate::compute::ComputeStream;

/// The gain in log-probability that a correction needs. docs/plans.md says how it was chosen.
const MIN_GAIN: f32 = 9.0;
/// The lengths of the words that are checked. Shorter words have too many neighbours, and longer ones are not words.
const LENGTHS: Range<usize> = 3..20;
/// The most unknown words that are checked in one query.
const MAX_SUSPECTS: usize = 3;
/// The most neighbours that are scored for each.
const MAX_NEIGHBOURS: usize = 8;

fn words(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let all = text.split(|c: char| !c.is_alphanumeric() && !"'’".contains(c)).filter(|word| !word.is_empty());
    all.map(|word| {
        let start = word.as_ptr() as usize - text.as_ptr() as usize;
        (start..start + word.len(), word)
    })
}

/// Every string that is one deletion, transposition, substitution or insertion from `word`, which is in ASCII.
fn single_edits(word: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for (head, tail) in (0..=word.len()).map(|at| word.split_at(at)) {
        let rest = tail.get(1..);
        all.extend(rest.map(|rest| format!("{head}{rest}")));
        all.extend(tail.get(2..).map(|rest| format!("{head}{}{}{rest}", &tail[1..2], &tail[..1])));
        all.extend(
            ('a'..='z')
                .flat_map(|letter| rest.into_iter().chain([tail]).map(move |rest| format!("{head}{letter}{rest}"))),
        );
    }
    all
}

impl Models {
    /// Whether the tokenizer or the listed names have `word`, which is in lower case.
    fn knows(&self, word: &str) -> bool {
        self.video_llm.decoder.vocabulary.word(word).is_some() || self.lexicon.has_word(word)
    }

    /// The correction for the word at `bytes` in `text`, if one is likely enough.
    fn correct_word(
        &mut self,
        stream: &mut dyn ComputeStream,
        text: &str,
        bytes: Range<usize>,
    ) -> Result<Option<String>> {
        let word = text[bytes.clone()].to_lowercase();
        let vocabulary = &self.video_llm.decoder.vocabulary;
        let mut neighbours: Vec<String> =
            single_edits(&word).into_iter().filter(|other| other.len() > 1 && self.knows(other)).collect();
        // A tokenizer learns the commonest words first.
        neighbours.sort_by_key(|other| (!self.lexicon.has_word(other), vocabulary.word(other)));
        neighbours.truncate(MAX_NEIGHBOURS);
        if neighbours.is_empty() {
            return Ok(None);
        }
        let before = text[..bytes.start].to_lowercase();
        let after = text[bytes.end..].to_lowercase();
        let next: String = after
            .split_whitespace()
            .next()
            .filter(|_| after.starts_with(' '))
            .map_or(".".into(), |next| format!(" {next:.20}"));
        let endings: Vec<String> = neighbours.iter().chain([&word]).map(|word| format!(" {word}{next}")).collect();
        let mut log_probs =
            self.video_llm.continuations(stream, format!("She told the robot: {before}").trim_end(), &endings)?;
        let as_typed = log_probs.pop().unwrap_or_default();
        let best = neighbours.into_iter().zip(log_probs).max_by(|a, b| a.1.total_cmp(&b.1));
        tracing::debug!("{word:?} may be {:?}", best.as_ref().map(|(other, log_prob)| (other, log_prob - as_typed)));
        Ok(best.filter(|(_, log_prob)| log_prob - as_typed >= MIN_GAIN).map(|(other, _)| other))
    }
}

/// A search's text with its typos corrected, and a warning for each change. People's names are left alone.
pub fn correct(
    models: &mut Models,
    stream: &mut dyn ComputeStream,
    reading: &Reading,
) -> Result<(String, Vec<Warning>)> {
    if !reading.form.is_search() {
        return Ok((reading.text.clone(), Vec::new()));
    }
    let people = reading.spans.iter().filter(|span| span.values.reference == Some(Reference::Person));
    let is_suspect = |(bytes, word): &(Range<usize>, &str)| {
        let is_checkable = LENGTHS.contains(&word.len()) && word.bytes().all(|letter| letter.is_ascii_alphabetic());
        let lower = word.to_lowercase();
        // A plural, or "whats".
        let is_known = models.knows(&lower) || lower.strip_suffix('s').is_some_and(|stem| models.knows(stem));
        is_checkable && !is_known && !people.clone().any(|span| span.bytes.contains(&bytes.start))
    };
    let suspects: Vec<_> = words(&reading.text).filter(is_suspect).take(MAX_SUSPECTS).collect();
    let mut text = reading.text.clone();
    let mut typos = Vec::new();
    for (bytes, typed) in suspects {
        let start = bytes.start + text.len() - reading.text.len();
        if let Some(meant) = models.correct_word(stream, &text, start..start + typed.len())? {
            text.replace_range(start..start + typed.len(), &meant);
            typos.push(Warning::Misspelt { typed: typed.into(), meant });
        }
    }
    Ok((text, typos))
}
