//! Parses the words of a number, an ordinal or a duration.

const ZERO_TO_NINETEEN: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
    sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
const VAGUE: [(&str, f64); 6] =
    [("half", 0.5), ("quarter", 0.25), ("both", 2.0), ("couple", 2.0), ("few", 5.0), ("several", 5.0)];
const FACTORS: [(&str, f64); 3] = [("dozen", 12.0), ("hundred", 100.0), ("thousand", 1000.0)];
const ORDINALS: &str = "first second third fourth fifth sixth seventh eighth ninth tenth";
const UNITS: [(&str, f64); 9] = [
    ("", 1.0),
    ("second", 1.0),
    ("sec", 1.0),
    ("minute", 60.0),
    ("min", 60.0),
    ("hour", 3600.0),
    ("hr", 3600.0),
    ("day", 86400.0),
    ("week", 604800.0),
];

fn index_in(list: &str, word: &str) -> Option<usize> {
    list.split(' ').position(|known| known == word)
}

/// The number that some lower-case words make up.
pub fn number(words: &str) -> Option<f64> {
    let value = |word: &str| {
        let spelt = index_in(ZERO_TO_NINETEEN, word).or(index_in(TENS, word).map(|tens| 20 + 10 * tens));
        let vague = VAGUE.iter().find(|(known, _)| *known == word).map(|(_, value)| *value);
        let digits = word.trim_end_matches(char::is_alphabetic).replace(',', "").parse().ok();
        spelt.map(|value| value as f64).or(vague).or(digits)
    };
    words.split([' ', '-']).fold(None, |sum, word| match FACTORS.iter().find(|(known, _)| *known == word) {
        Some((_, factor)) => Some(sum.unwrap_or(1.0) * factor),
        None => value(word).map(|value| value + sum.unwrap_or(0.0)).or(sum),
    })
}

/// The zero-based index that an ordinal such as "second" or "3rd" gives.
pub fn ordinal(word: &str) -> Option<usize> {
    let digits = ["st", "nd", "rd", "th"].into_iter().find_map(|end| word.strip_suffix(end)?.parse::<usize>().ok());
    index_in(ORDINALS, word).or(digits.and_then(|number| number.checked_sub(1)))
}

/// The duration, in seconds, that some lower-case words give.
pub fn seconds(words: &str) -> Option<f64> {
    let unit = |word: &str| {
        let letters = word.trim_start_matches(|letter: char| !letter.is_alphabetic());
        UNITS.iter().find(|(unit, _)| !letters.is_empty() && *unit == letters.trim_end_matches('s'))
    };
    let words: Vec<&str> = words.split(' ').collect();
    let mut total = None;
    let mut last_unit = 0.0;
    for part in words.split_inclusive(|word| unit(word).is_some()) {
        let count = number(&part.join(" "));
        if let Some(&(_, size)) = part.last().and_then(|word| unit(word)) {
            total = Some(total.unwrap_or(0.0) + count.unwrap_or(1.0) * size);
            last_unit = size;
        } else {
            // "A minute and a half".
            total = total.map(|total| total + count.filter(|count| *count < 1.0).unwrap_or(0.0) * last_unit);
        }
    }
    total
}

#[cfg(test)]
mod tests {
    #[test]
    fn lengths_of_time_in_digits_and_in_words() {
        let all = ["twenty-five minutes", "1.5 seconds", "half an hour", "minute", "30s", "1,000 secs", "nan while"];
        let wanted = [Some(1500.0), Some(1.5), Some(1800.0), Some(60.0), Some(30.0), Some(1000.0), None];
        assert_eq!(all.map(super::seconds), wanted);
        let compounds = ["minute and a half", "1 minute 30 seconds", "two hundred seconds", "half a dozen secs"];
        assert_eq!(compounds.map(super::seconds), [90.0, 90.0, 200.0, 6.0].map(Some));
        assert_eq!(["second", "3rd", "0th", "red"].map(super::ordinal), [Some(1), Some(2), None, None]);
    }
}
