//! Keyword rules for what the reader has no label for: a state, picking up or putting down, what an alert waits for,
//! and a clause that only gives the reason for the next.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{Reading, SpanKind};

/// A state and its opposite, with the pattern that asks about each.
struct StatePair {
    states: [&'static str; 2],
    patterns: [&'static str; 2],
}

const STATES: [StatePair; 6] = [
    StatePair {
        states: ["open", "closed"],
        patterns: [r"\b(open|ajar)\W*(now|yet|still)?\W*$|been opened", r"\b(closed?|shut)\b"],
    },
    StatePair {
        states: ["on", "off"],
        patterns: [
            r"\b(on|running|lit)\W*(now|yet|still)?\W*$|(turn|switch)(ed)? on",
            r"\boff\W*(now|yet)?\W*$|(turn|switch)(ed)? off",
        ],
    },
    StatePair { states: ["full", "empty"], patterns: [r"\bfull\W*(now|yet)?\W*$", r"\bempty\W*(now|yet)?\W*$"] },
    StatePair { states: ["clean", "dirty"], patterns: [r"\bclean\W*(now|yet)?\W*$", r"\bdirty\b"] },
    StatePair {
        states: ["occupied", "empty"],
        patterns: [r"\b(occupied|taken)\W*(now)?\W*$", r"\b(free|vacant|unoccupied)\W*(now)?\W*$"],
    },
    StatePair { states: ["wet", "dry"], patterns: [r"\bwet\W*(now)?\W*$", r"\bdry\W*(now|yet)?\W*$"] },
];
/// Stop words, which add nothing to a thing and its location.
const STOP_WORDS: &str = "a an the my our your any some this that these those is are s it they there here still now right \
    currently please ok okay hey and or of on in inside into onto at under above behind by near next to beside top";
/// The other words that a question such as "did I put it back?" may have.
const LOCATION_WORDS: &str = "did do i we have has put leave left place placed back sitting lying standing";
/// The other words that an alert such as "tell me when you see it" may have.
const APPEARANCE_WORDS: &str = "tell let me us know alert warn notify ping shout say call give heads up when whenever if once as soon \
    you i we can could would will want like d ll be told see sees spot notice find detect catch sight appear appears \
    show shows turn turns come comes arrive arrives enter enters walk walks view frame room watch look looking keep \
    eye out for set every each time again ever visible moment someone somebody anyone anybody new";
/// The other words of a request such as "what alerts do I have?".
const LIST_WORDS: &str =
    "what which list show tell me do i you we have got set active running all alert alerts watching looking out for";
/// The other words of a request such as "cancel all my alerts".
const CANCEL_WORDS: &str =
    "cancel stop clear delete remove drop forget end turn switch off all every alert alerts can could you";

/// The action in a question such as "what did I pick up?".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handled {
    PickedUp,
    PutDown,
    Held,
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are valid")
}

/// Whether every word of `text` is a stop word, or one of `words`.
fn has_only(text: &str, words: &str) -> bool {
    let mut said = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    said.all(|word| {
        STOP_WORDS.split_whitespace().chain(words.split_whitespace()).any(|known| known.eq_ignore_ascii_case(word))
    })
}

impl Reading {
    /// The text in lower case, with the time clauses and the spans that are `is_left_out` blanked out.
    fn masked_text(&self, is_left_out: fn(SpanKind) -> bool) -> String {
        let spans = self.spans.iter().filter(|span| is_left_out(span.kind)).map(|span| &span.bytes);
        let gaps: Vec<_> = spans.chain(&self.times).collect();
        let letters = self
            .text
            .char_indices()
            .map(|(at, letter)| if gaps.iter().any(|gap| gap.contains(&at)) { ' ' } else { letter });
        letters.collect::<String>().to_lowercase()
    }

    /// Whether the text has only stop words and `words`, apart from its things, their modifiers and its time clauses.
    fn says_only(&self, words: &str) -> bool {
        has_only(
            &self.masked_text(|kind| kind.is_thing() || matches!(kind, SpanKind::Attribute | SpanKind::Quantity)),
            words,
        )
    }

    /// Merges a situation and the request that follows it into one step, as in "I spilled tea. What can I use on it?".
    /// Otherwise each would get an object of its own, and the request would not say what it is for.
    pub(super) fn join_reasons(&mut self) {
        static SITUATION: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(i|im|ive|we|he|she|they|it|its|there|the|this|these|my|our|his|her)\b"));
        static REQUEST: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b(some|any)(thing|where)\b"));
        static ADDITION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W*(and|then|also|plus)\b"));
        let is_situation =
            |need: &Range<usize>| SITUATION.is_match(&self.words(need)) && !REQUEST.is_match(&self.words(need));
        let mut joined: Vec<Range<usize>> = Vec::new();
        for (index, need) in self.needs.iter().enumerate() {
            let is_reason = |earlier: &Range<usize>| {
                let names_a_target = self
                    .spans
                    .iter()
                    .any(|span| span.kind == SpanKind::Target && (earlier.start..need.end).contains(&span.bytes.start));
                is_situation(earlier)
                    && !is_situation(need)
                    && !names_a_target
                    && !ADDITION.is_match(&self.words(&(earlier.end..need.end)))
            };
            match joined.last_mut().filter(|_| is_reason(&self.needs[index - 1])) {
                Some(step) => step.end = need.end,
                None => joined.push(need.clone()),
            }
        }
        self.needs = joined;
    }

    /// The state that a yes-or-no question asks about, and its opposite.
    pub fn state(&self) -> Option<[&'static str; 2]> {
        static PATTERNS: LazyLock<Vec<[Regex; 2]>> =
            LazyLock::new(|| STATES.iter().map(|pair| pair.patterns.map(pattern)).collect());
        static NEGATION: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\b(not|never|or|and)\b|n['’]t\b|\bclose (to|by)\b"));
        // With its landmark blanked out, "on the table" can end in "on", which is then a relation and not a state.
        let rest = self.masked_text(SpanKind::is_thing).split_whitespace().collect::<Vec<_>>().join(" ");
        let is_placed = self.spans.last().is_some_and(|last| last.kind == SpanKind::Landmark)
            && rest.trim_end_matches(['?', ' ']).ends_with(" on");
        let mut asked = STATES.iter().zip(&*PATTERNS).filter(|_| !NEGATION.is_match(&rest) && !is_placed);
        asked.find_map(|(&StatePair { states: [one, other], .. }, asks)| {
            match asks.each_ref().map(|asks| asks.is_match(&rest)) {
                [true, false] => Some([one, other]),
                [false, true] => Some([other, one]),
                _ => None,
            }
        })
    }

    /// Whether the thing that is named from byte `start` goes along with another, as in "the hand holding a cup".
    pub fn is_taken_along(&self, start: usize) -> bool {
        static BEFORE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"\b(holding|carrying|gripping|pushing|pulling|riding|wearing)( \w+){0,2}$"));
        let before = self.words(&(0..start));
        BEFORE.find(&before).is_some_and(|found| !found.as_str().contains(" than"))
    }

    /// Whether a yes-or-no question asks only where a thing is.
    pub fn is_about_place(&self) -> bool {
        self.says_only(LOCATION_WORDS)
    }

    pub fn asks_where(&self) -> bool {
        let text = self.text.to_lowercase();
        text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word.starts_with("where") || word == "place")
    }

    /// Whether an alert waits only for a thing to be seen.
    pub fn is_about_appearing(&self) -> bool {
        // In "if the door stays open" the attribute is a state to wait for, not a description.
        let last_thing = self.spans.iter().rposition(|span| span.kind.is_thing());
        self.says_only(APPEARANCE_WORDS) && last_thing.is_some_and(|last| last + 1 == self.spans.len())
    }

    /// The action that the text asks about, if it asks which thing was picked up, was put down or is held.
    pub fn handled(&self) -> Option<Handled> {
        static ASKS: LazyLock<[(Handled, Regex); 3]> = LazyLock::new(|| {
            let asks = |verbs: &str| {
                pattern(&format!(r"\b(what|which)\b.*\b(i|we|you|robot|gripper|my)\b (just |last |\w+ )?({verbs})\b"))
            };
            [
                (Handled::PutDown, asks(r"(put|set|lay|laid) (down|away|back|on|onto|in|into)|placed?|drop(ped)?")),
                (
                    Handled::PickedUp,
                    asks(
                        "pick(ed)? up|grab(bed)?|take|taken|took|lift(ed)?|carry|carried|hold|held|get out|fetch(ed)?",
                    ),
                ),
                (Handled::Held, asks("holding|carrying|hands?")),
            ]
        });
        let text = self.words(&(0..self.text.len()));
        let is_of_things =
            !self.spans.iter().any(|span| span.kind == SpanKind::Target && span.values.reference.is_none());
        let is_advice = text.split(' ').any(|word| ["should", "can", "could", "need", "shall", "must"].contains(&word));
        let how = ASKS.iter().find(|(_, asks)| is_of_things && !is_advice && asks.is_match(&text)).map(|(how, _)| *how);
        how.map(
            |how| if how == Handled::Held && self.tense == Some(super::Tense::Past) { Handled::PickedUp } else { how },
        )
    }

    /// Whether it speaks of the alerts that are set.
    pub fn mentions_alerts(&self) -> bool {
        static ASKS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?i)\balerts\b|\b(the|my|that) (\w+ )?alert\b|\balert (number )?\d|\b(watching|looking) (out )?for\b",
            )
        });
        ASKS.is_match(&self.text)
    }

    /// Whether it asks which alerts are set.
    pub fn lists_alerts(&self) -> bool {
        self.mentions_alerts() && has_only(&self.text, LIST_WORDS) && !has_only(&self.text, CANCEL_WORDS)
    }

    /// Whether a request to cancel applies to every alert.
    pub fn is_about_all_alerts(&self) -> bool {
        has_only(&self.text, CANCEL_WORDS)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Form, marked};
    use super::*;

    #[test]
    fn a_state_is_told_from_a_place_and_from_an_action() {
        for (markup, state) in [
            ("is the [fridge door=T] shut?", Some("closed")),
            ("did I leave the [tap=T] on", Some("on")),
            ("Did I turn off the [stove=T]?", Some("off")),
            ("is the [open book=T] red?", None),
            ("is the [cup=T] on the [table=L on]?", None),
            ("is the [cup=T] close to the [table=L next_to]?", None),
            ("did I open the [door=T]?", None),
            ("isn't the [door=T] open?", None),
        ] {
            assert_eq!(marked(Form::Verify, markup).state().map(|pair| pair[0]), state, "{markup}");
        }
        assert!(marked(Form::Verify, "Is the [milk=T] still in the [fridge=L in]?").is_about_place());
        assert!(!marked(Form::Verify, "did I pour [milk=T] into the [cup=L in]?").is_about_place());
    }

    #[test]
    fn a_situation_is_one_step_with_its_request() {
        for (markup, steps) in [
            ("{I spilled [tea=P]}. {What can I use on it}?", &["i spilled tea. what can i use on it"][..]),
            ("{It’s raining}, so {get me ready}, then {lock up}", &["it’s raining, so get me ready", "lock up"]),
            ("{I'm cold}, {I'm hungry}", &["i'm cold", "i'm hungry"]),
            ("{I'm cold}. Also {find a place to sit}", &["i'm cold", "find a place to sit"]),
            (
                "{I need something to cut with}. {Where can I sit}?",
                &["i need something to cut with", "where can i sit"],
            ),
            ("{I'm bored}, {tune the [guitar=T]}", &["i'm bored", "tune the guitar"]),
        ] {
            let mut reading = marked(Form::Find, markup);
            reading.join_reasons();
            assert_eq!(Vec::from_iter(reading.needs.iter().map(|need| reading.words(need))), steps);
        }
    }

    #[test]
    fn an_alert_for_anything_but_a_sighting_is_noticed() {
        let appears = |markup| marked(Form::Alert, markup).is_about_appearing();
        assert!(appears("Let me know if a [red=A] [car=T] shows up") && appears("tell me when you see a [person=T]"));
        assert!(!appears("tell me when the [door=T] opens") && !appears("alert me if the [door=T] is [open=A]"));
    }

    #[test]
    fn a_handling_is_asked_about_and_not_advised_on() {
        let handled = |markup| marked(Form::Question, markup).handled();
        assert_eq!(handled("What did I just take out of the [fridge=L in]?"), Some(Handled::PickedUp));
        assert_eq!(
            [handled("what did I put down"), handled("what's in my hand")],
            [Some(Handled::PutDown), Some(Handled::Held)]
        );
        assert_eq!([handled("what should I take?"), handled("which hand did I hold the [cup=T] in?")], [None; 2]);
    }
}
