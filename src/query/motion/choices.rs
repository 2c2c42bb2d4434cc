//! The choices of a multiple-choice question.

use super::clause::Clause;
use super::words::Words;

/// A choice of a multiple-choice question.
pub struct Choice {
    pub letter: char,
    pub text: String,
    pub words: Words,
    pub clause: Clause,
}

/// Splits "… A. left B. right" into its stem and its choices. The letters may also stand as `(a)`, `A)` or `A:`.
pub fn choices(text: &str) -> (&str, Vec<Choice>) {
    let mut marks: Vec<(char, usize, usize)> = Vec::new();
    for word in text.split_whitespace() {
        let at = word.as_ptr() as usize - text.as_ptr() as usize;
        let (mut rest, wanted) =
            (word.trim_start_matches(['(', '[']).chars(), char::from(b'A' + marks.len().min(25) as u8));
        if rest.next().is_some_and(|letter| letter.eq_ignore_ascii_case(&wanted))
            && rest.next().is_some_and(|end| ".):]".contains(end))
        {
            marks.push((wanted, at, at + word.len() - rest.as_str().len()));
        }
    }
    if marks.len() < 2 {
        return (text, Vec::new());
    }
    let ends = marks.iter().skip(1).map(|mark| mark.1).chain([text.len()]);
    let choice = |(&(letter, _, start), end): (&(char, usize, usize), usize)| {
        // An instruction may follow the last choice, on a line or in a sentence of its own.
        let words = text[start..end].trim_start().split(['\n', '?']).next().unwrap_or("");
        let words = words.split(". ").next().unwrap_or("").trim_end_matches([' ', ',', ';', '.', '\r']);
        let text = words.trim_end_matches(" or").trim_end_matches(',');
        let words = Words::new(text);
        Choice { letter, text: text.into(), clause: words.clause(), words }
    };
    (&text[..marks[0].1], marks.iter().zip(ends).map(choice).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_are_split_off_in_any_usual_form() {
        for text in ["Which way? A. left B. the right\nAnswer with a letter.", "Which way? (a) left, or (b) the right?"]
        {
            let (stem, found) = choices(text);
            let found: Vec<_> = found.iter().map(|choice| (choice.letter, &choice.text[..])).collect();
            assert_eq!((stem, found), ("Which way? ", vec![('A', "left"), ('B', "the right")]));
        }
    }
}
