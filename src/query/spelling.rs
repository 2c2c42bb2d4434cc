//! Mends typos. The reader sees through them, but the detector and the decoder need the word that was meant.
//!
//! A rare word is often one letter from a common one, as "trowel" is from "towel". So there is no dictionary here: the
//! decoder says how much likelier the query is with each neighbour, and only a large lead counts.

use std::collections::BTreeSet;
use std::ops::Range;

use super::Models;
use super::outcome::Warning;
use super::reading::{Reading, Reference};
use crate::Result;
use crate::compute::ComputeStream;

/// The lead, in log-probability, that a neighbour needs. docs/plans.md says how it was chosen.
const LEAD: f32 = 9.0;
/// Shorter words have too many neighbours, and longer ones are no words.
const LENGTHS: Range<usize> = 3..20;
/// Words that are looked at in one query, and neighbours that are scored for each.
const MOST_SUSPECTS: usize = 3;
const MOST_NEIGHBOURS: usize = 8;

fn words(text: &str) -> impl Iterator<Item = (Range<usize>, &str)> {
    let all = text.split(|c: char| !c.is_alphanumeric() && !"'’".contains(c)).filter(|word| !word.is_empty());
    all.map(|word| {
        let start = word.as_ptr() as usize - text.as_ptr() as usize;
        (start..start + word.len(), word)
    })
}

/// What one slip of the finger makes of `word`, which is in ASCII.
fn slips(word: &str) -> BTreeSet<String> {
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
    /// `word` is in lower case.
    fn knows(&self, word: &str) -> bool {
        self.video_llm.decoder.vocabulary.word(word).is_some() || self.lexicon.has_word(word)
    }

    fn mend_word(&mut self, stream: &mut dyn ComputeStream, text: &str, place: Range<usize>) -> Result<Option<String>> {
        let word = text[place.clone()].to_lowercase();
        let vocabulary = &self.video_llm.decoder.vocabulary;
        let mut neighbours: Vec<String> =
            slips(&word).into_iter().filter(|other| other.len() > 1 && self.knows(other)).collect();
        // A tokenizer learns the commonest words first.
        neighbours.sort_by_key(|other| (!self.lexicon.has_word(other), vocabulary.word(other)));
        neighbours.truncate(MOST_NEIGHBOURS);
        if neighbours.is_empty() {
            return Ok(None);
        }
        let before = text[..place.start].to_lowercase();
        let after = text[place.end..].to_lowercase();
        let next: String = after
            .split_whitespace()
            .next()
            .filter(|_| after.starts_with(' '))
            .map_or(".".into(), |next| format!(" {next:.20}"));
        let endings: Vec<String> = neighbours.iter().chain([&word]).map(|word| format!(" {word}{next}")).collect();
        let mut logs =
            self.video_llm.continuations(stream, format!("She told the robot: {before}").trim_end(), &endings)?;
        let own = logs.pop().unwrap_or_default();
        let best = neighbours.into_iter().zip(logs).max_by(|a, b| a.1.total_cmp(&b.1));
        tracing::debug!("{word:?} may be {:?}", best.as_ref().map(|(other, log)| (other, log - own)));
        Ok(best.filter(|(_, log)| log - own >= LEAD).map(|(other, _)| other))
    }
}

/// A search's text as it was meant, and what was changed. People's names are left alone.
pub fn mend(models: &mut Models, stream: &mut dyn ComputeStream, reading: &Reading) -> Result<(String, Vec<Warning>)> {
    let people = reading.spans.iter().filter(|span| span.values.reference == Some(Reference::Person));
    let is_suspect = |(place, word): &(Range<usize>, &str)| {
        let is_plain = LENGTHS.contains(&word.len()) && word.bytes().all(|letter| letter.is_ascii_alphabetic());
        let lower = word.to_lowercase();
        // A plural, or "whats".
        let is_known = models.knows(&lower) || lower.strip_suffix('s').is_some_and(|stem| models.knows(stem));
        is_plain && !is_known && !people.clone().any(|span| span.bytes.contains(&place.start))
    };
    let suspects: Vec<_> = words(&reading.text).filter(is_suspect).take(MOST_SUSPECTS).collect();
    let mut text = reading.text.clone();
    let mut typos = Vec::new();
    for (place, typed) in suspects.into_iter().filter(|_| reading.form.is_search()) {
        let start = place.start + text.len() - reading.text.len();
        if let Some(meant) = models.mend_word(stream, &text, start..start + typed.len())? {
            text.replace_range(start..start + typed.len(), &meant);
            typos.push(Warning::Misspelt { typed: typed.into(), meant });
        }
    }
    Ok((text, typos))
}
