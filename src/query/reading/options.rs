//! Splits the options off a multiple-choice question.

use std::ops::Range;

/// The letter and the byte range of each option in "… A. left B. right". A letter may also be written `(a)`, `A)` or
/// `A:`.
pub fn options(text: &str) -> Vec<(char, Range<usize>)> {
    let mut marks: Vec<(char, Range<usize>)> = Vec::new();
    for word in text.split_whitespace() {
        let at = word.as_ptr() as usize - text.as_ptr() as usize;
        let wanted = char::from(b'A' + marks.len().min(25) as u8);
        let mut rest = word.trim_start_matches(['(', '[']).chars();
        if rest.next().is_some_and(|letter| letter.eq_ignore_ascii_case(&wanted))
            && rest.next().is_some_and(|end| ".):]".contains(end))
        {
            marks.push((wanted, at..at + word.len() - rest.as_str().len()));
        }
    }
    if marks.len() < 2 {
        return Vec::new();
    }
    let ends = marks.iter().skip(1).map(|(_, mark)| mark.start).chain([text.len()]);
    let option = |((letter, mark), end): (&(char, Range<usize>), usize)| {
        let rest = text[mark.end..end].trim_start();
        // An instruction may follow the last option, on a line or in a sentence of its own.
        let words = rest.split(['\n', '?']).next().and_then(|line| line.split(". ").next()).unwrap_or_default();
        let words = words.trim_end_matches([' ', ',', ';', '.', '\r']).trim_end_matches(" or").trim_end_matches(',');
        (*letter, end - rest.len()..end - rest.len() + words.len())
    };
    marks.iter().zip(ends).map(option).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_are_split_off_in_any_usual_form() {
        for text in ["Which way? A. left B. the right\nAnswer with a letter.", "Which way? (a) left, or (b) the right?"]
        {
            let found: Vec<_> =
                super::options(text).into_iter().map(|(letter, bytes)| (letter, &text[bytes])).collect();
            assert_eq!(found, [('A', "left"), ('B', "the right")]);
        }
    }
}
