//! Matches a wake phrase at the start of a transcript.

use std::time::{Duration, Instant};

/// The minimum normalised Levenshtein similarity to the phrase. It is loose because Whisper's spelling of names varies.
const MIN_SIMILARITY: f64 = 0.75;
/// After the phrase alone, the next utterance is a query if it ends within this time.
const WAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct WakePhrase {
    phrase: Option<String>,
    /// When the phrase was last said on its own.
    woken_at: Option<Instant>,
}

fn letters(text: &str) -> String {
    text.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect()
}

impl WakePhrase {
    /// With no phrase, everything is admitted.
    pub fn new(phrase: Option<&str>) -> Self {
        Self { phrase: phrase.map(letters), woken_at: None }
    }

    /// Returns the query in `words` without the wake phrase, if they are addressed to the robot. `at` is when the
    /// utterance ended.
    pub fn admit(&mut self, words: &str, at: Instant) -> Option<String> {
        let Some(phrase) = &self.phrase else { return Some(words.into()) };
        let words: Vec<&str> = words.split_whitespace().collect();
        let is_awake = self.woken_at.take().is_some_and(|woken_at| at < woken_at + WAKE_TIMEOUT);
        let similarity = |count: usize| strsim::normalized_levenshtein(&letters(&words[..count].concat()), phrase);
        let best_prefix = (1..=words.len()).rev().max_by(|&a, &b| similarity(a).total_cmp(&similarity(b)));
        let rest = match best_prefix.filter(|&count| similarity(count) >= MIN_SIMILARITY) {
            Some(count) => words[count..].join(" "),
            None => return is_awake.then(|| words.join(" ")),
        };
        if letters(&rest).is_empty() {
            self.woken_at = Some(at);
            return None;
        }
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_follows_the_phrase_at_once_or_soon() {
        let mut wake = WakePhrase::new(Some("hey robot"));
        let now = Instant::now();
        assert_eq!(wake.admit("Hay, Robot! Find the cup.", now).as_deref(), Some("Find the cup."));
        assert_eq!(wake.admit("They wrote to find the cup.", now), None);
        assert_eq!(wake.admit("Hey robot.", now), None);
        assert_eq!(wake.admit("Find the cup.", now + WAKE_TIMEOUT / 2).as_deref(), Some("Find the cup."));
        assert_eq!(wake.admit("Hey robot.", now).or(wake.admit("Find the cup.", now + 2 * WAKE_TIMEOUT)), None);
    }
}
