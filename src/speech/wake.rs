//! The wake phrase.

use std::time::{Duration, Instant};

/// Whisper spells a name as it pleases, so this share of the letters is enough.
const ALIKE: f64 = 0.75;
/// After the phrase alone, the next utterance is a query if it ends within this.
const AWAKE: Duration = Duration::from_secs(10);

pub struct WakePhrase {
    phrase: Option<String>,
    woken: Option<Instant>,
}

fn letters(text: &str) -> String {
    text.to_lowercase().chars().filter(|letter| letter.is_alphanumeric()).collect()
}

impl WakePhrase {
    /// With no phrase, everything is admitted.
    pub fn new(phrase: Option<&str>) -> Self {
        Self { phrase: phrase.map(letters), woken: None }
    }

    /// The query in `words`, which ended `at`, if they are meant for us.
    pub fn admit(&mut self, words: &str, at: Instant) -> Option<String> {
        let Some(phrase) = &self.phrase else { return Some(words.into()) };
        let (words, awake): (Vec<&str>, _) =
            (words.split_whitespace().collect(), self.woken.take().is_some_and(|woken| at < woken + AWAKE));
        let likeness = |count: usize| strsim::normalized_levenshtein(&letters(&words[..count].concat()), phrase);
        let opening = (1..=words.len()).rev().max_by(|&a, &b| likeness(a).total_cmp(&likeness(b)));
        let rest = match opening.filter(|&count| likeness(count) >= ALIKE) {
            Some(count) => words[count..].join(" "),
            None => return awake.then(|| words.join(" ")),
        };
        self.woken = letters(&rest).is_empty().then_some(at);
        self.woken.is_none().then_some(rest)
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
        assert_eq!(wake.admit("Find the cup.", now + AWAKE / 2).as_deref(), Some("Find the cup."));
        assert_eq!(wake.admit("Hey robot.", now).or(wake.admit("Find the cup.", now + 2 * AWAKE)), None);
    }
}
