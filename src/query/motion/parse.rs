//! What a question about motion asks.

use super::vocabulary::{self as say, CAMERA, ORDINALS};
use crate::Direction;
use crate::query::wording::{Wording, among, is_function_word};

const AUXILIARIES: &str = "is are am was were do does did has have had isn't aren't doesn't didn't wasn't if whether";
const TOWARDS: &str = "to toward towards at";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Speed,
    Distance,
}

/// A movement by its place among a thing's movements: first, second, third, or last.
pub type Ordinal = usize;
pub const LAST: Ordinal = 3;

/// What a clause says, and of what. It is a question's stem, or one of its choices.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clause {
    pub directions: Vec<Direction>,
    pub still: bool,
    pub negated: bool,
    /// A measure, and whether more of it is meant.
    pub comparison: Option<(Measure, bool)>,
    pub same: bool,
    pub ordinals: Vec<Ordinal>,
    pub camera: bool,
    pub spin: bool,
    /// Directions of which any one will do, for "sideways" and the like.
    pub either: Option<[Direction; 2]>,
    /// Whether it speaks of some object without naming it.
    pub any_object: bool,
    pub both: bool,
    pub neither: bool,
}

/// A choice of a multiple-choice question.
#[derive(Debug)]
pub struct Choice {
    pub letter: char,
    pub text: String,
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
        Choice { letter, text: words.trim_end_matches(" or").trim_end_matches(',').into() }
    };
    (&text[..marks[0].1], marks.iter().zip(ends).map(choice).collect())
}

/// A question's words, with its verbs in their dictionary forms.
pub struct Words {
    pub wording: Wording,
    bases: Vec<String>,
}

impl Words {
    pub fn new(text: &str) -> Self {
        let mut text = text.to_lowercase().replace('-', " ");
        for (phrase, plain) in [
            ("counter clockwise", "anticlockwise"),
            ("anti clockwise", "anticlockwise"),
            ("right now", "now"),
            ("right hand", "hand"),
            ("left hand", "hand"),
            ("at all", ""),
            ("or not", ""),
            ("yes or no", ""),
        ] {
            text = text.replace(&format!(" {phrase}"), &format!(" {plain}"));
        }
        let wording = Wording::new(&text);
        Self { bases: wording.words().iter().map(|word| say::base(word).into()).collect(), wording }
    }

    fn at(&self, index: usize) -> &str {
        self.bases.get(index).map_or("", String::as_str)
    }

    /// The word before this one, not counting "the" and the like.
    fn before(&self, index: usize) -> &str {
        self.bases[..index]
            .iter()
            .rev()
            .find(|word| !among(word, "the a its their his her my our your"))
            .map_or("", String::as_str)
    }

    pub fn has(&self, list: &str) -> bool {
        self.bases.iter().any(|word| among(word, list))
    }

    fn has_pair(&self, first: &str, second: &str) -> bool {
        (1..self.bases.len()).any(|index| among(self.before(index), first) && among(self.at(index), second))
    }

    /// The first word of each clause, after any padding.
    fn openings(&self) -> impl Iterator<Item = &str> {
        let padding = |word: &&String| {
            among(word, "please hey hi ok okay so and robot well now in to can could would will you tell me")
        };
        self.bases
            .split(String::is_empty)
            .filter_map(move |clause| clause.iter().find(|word| !padding(word)).map(String::as_str))
    }

    pub fn is_yes_or_no(&self) -> bool {
        self.openings().any(|word| among(word, AUXILIARIES)) && !self.has("or which what how")
    }

    pub fn is_present(&self) -> bool {
        self.has("now currently") || (self.has("is are am what's") && !self.has("did was were"))
    }

    /// Whether this is a question about motion, and not an order to move something or a question about a place.
    pub fn is_about_motion(&self, choices: &[Choice]) -> bool {
        let opens = |word: &str| among(word, AUXILIARIES) || among(word, "what what's which who how describe");
        let advice = self.has("should must need shall") || self.has_pair("can could do", "i we");
        if advice || (choices.is_empty() && !self.openings().any(opens)) {
            return false;
        }
        let (clause, goes) = (self.clause(), self.bases.iter().any(|word| say::is_verb(word)));
        let offered = choices.iter().any(|choice| Words::new(&choice.text).clause().directions.len() == 1);
        // "The pan" is a thing, and "turned up" or "got up" need not be a movement.
        let moves = (0..self.bases.len()).any(|index| {
            say::is_moving(self.at(index))
                && (self.at(index) != "pan" || (clause.camera && !among(self.at(index.wrapping_sub(1)), "a the my")))
        });
        let which_way = self.has_pair("which what", "way direction") || self.has("direction");
        let paced = clause.comparison.is_some_and(|(measure, _)| measure == Measure::Speed);
        // Any verb may take a thing "to the left", but "is it to the left?" has none.
        let acts = self.has("do does did") || self.wording.words().iter().any(|word| word.ends_with("ing"));
        let sideways = self.has_pair("to toward towards", "left right") && !self.has_pair("left right", "of");
        let posed = self.has("face point look facing pointing looking sitting standing lying anything something");
        moves
            || self
                .has("clockwise anticlockwise counterclockwise stationary motionless faster slower leftward rightward")
            || self.has_pair("stay remain stand keep camera", "still")
            || (goes && (which_way || offered || paced || clause.comparison.is_some() || !clause.directions.is_empty()))
            || (which_way && offered)
            || (acts && sideways && !posed)
    }

    fn is_a_name(&self, index: usize) -> bool {
        let word = self.at(index);
        !word.is_empty() && !is_function_word(word) && !say::names_nothing(word)
    }

    fn is_followed_by_a_thing(&self, index: usize) -> bool {
        (index + 1..self.bases.len())
            .find(|&later| !among(self.at(later), "to from the a"))
            .is_some_and(|later| self.is_a_name(later))
    }

    /// Whether words after the verb say more about the movement than is measured, as "uphill" or "into the box" do.
    pub fn says_more(&self) -> bool {
        let Some(verb) = self.bases.iter().rposition(|word| say::is_verb(word)) else { return false };
        let object = (verb + 1..self.bases.len())
            .take_while(|&index| among(self.at(index), "the a my it") || self.is_a_name(index));
        let has_object = among(self.at(verb), say::CAUSING) && among(self.at(verb + 1), "the a my");
        (verb + 1 + if has_object { object.count() } else { 0 }..self.bases.len()).any(|index| self.is_a_name(index))
    }

    /// The direction that the word at `index` gives, if it is not that of a place or part of a set phrase.
    fn direction(&self, index: usize, compares: bool) -> Option<Direction> {
        let (word, before, next) = (self.at(index), self.before(index), self.at(index + 1));
        let direction = match word {
            "in" if before == "zoom" => Direction::Forward,
            "out" if before == "zoom" => Direction::Backward,
            "farther" | "further" if next == "from" => Direction::Farther,
            _ if among(word, CAMERA) && among(before, TOWARDS) && !self.has_pair("relative respect compared", "to") => {
                Direction::Nearer
            }
            _ if next == "direction" || word.ends_with("wise") => say::direction(word)?,
            _ if among(before, "on in at speed slow pick end") => return None,
            // Nearer to the door, or away from it, says nothing of the camera.
            "away" | "closer" | "nearer" | "approach" if self.is_followed_by_a_thing(index) => return None,
            _ if compares && (among(word, say::MORE) || among(word, say::LESS)) => return None,
            _ => say::direction(word)?,
        };
        // "From the left" means to the right, and "left to right" is one direction.
        let origin = before == "from"
            || (next == "to"
                && (2..4).any(|gap| say::direction(self.at(index + gap)) == Some(say::opposite(direction))));
        Some(if origin { say::opposite(direction) } else { direction })
    }

    pub fn clause(&self) -> Clause {
        let mut ordinals: Vec<Ordinal> =
            self.bases.iter().filter_map(|word| ORDINALS.iter().position(|list| among(word, list))).collect();
        ordinals.dedup();
        let less = self.has(say::LESS);
        let range = self.has_pair("farther further", "away from");
        let comparison = match () {
            () if self.has(say::SLOWER) => Some((Measure::Speed, less)),
            () if self.has(say::FASTER) => Some((Measure::Speed, !less)),
            () if self.has(say::SHORTER) => Some((Measure::Distance, false)),
            () if self.has(say::FARTHER) && (!range || !ordinals.is_empty()) => Some((Measure::Distance, !less)),
            () if (less || self.has(say::MORE)) && (!ordinals.is_empty() || self.has("than")) => {
                Some((Measure::Distance, !less))
            }
            () => None,
        };
        let changes_pace = self.has("accelerate decelerate")
            || self.has_pair("speed slow", "up down")
            || self.has_pair("get", "faster slower");
        if changes_pace && ordinals.is_empty() {
            ordinals.push(LAST);
        }
        let mut directions: Vec<Direction> =
            (0..self.bases.len()).filter_map(|index| self.direction(index, comparison.is_some())).collect();
        directions.dedup();
        // In "towards the camera" and "from the viewer's side" the camera is a landmark.
        let is_camera = |index: usize| {
            let (word, before) = (self.at(index), self.before(index));
            let asked = among(word, "you me i we us")
                && (among(before, "can could would will tell do") || self.at(index + 1) == "see");
            let place = among(before, "to toward towards at from of approach face by in on across through past within");
            let greeting = word == "robot"
                && (self.at(index + 1).is_empty() && index < 2 || among(self.at(index + 1), "arm vacuum"));
            among(word, CAMERA)
                && !asked
                && !place
                && !greeting
                && !among(self.at(index + 1), "view perspective point left right")
                || (word == "camera"
                    && before == "of"
                    && self.has("direction motion movement")
                    && !self.has("front left right view"))
        };
        Clause {
            still: self.has(say::STILL) && !self.has_pair("still", "move go spin rotate turn roll walk run"),
            negated: self.has("not never no") && !self.has("yes"),
            same: self.has("same equal equally"),
            camera: (0..self.bases.len()).any(is_camera),
            spin: self.has("spin rotate rotation revolve twirl twist stir swivel circle")
                || directions
                    .iter()
                    .any(|direction| matches!(direction, Direction::Clockwise | Direction::Anticlockwise)),
            any_object: self.has("object objects thing things item shape subject something anything"),
            either: match () {
                () if self.has("horizontally horizontal sideways") => Some([Direction::Left, Direction::Right]),
                () if self.has("vertically vertical") => Some([Direction::Up, Direction::Down]),
                () => None,
            },
            both: self.has("both"),
            neither: self.has("neither none"),
            directions,
            comparison,
            ordinals,
        }
    }

    /// The wording with only the words that may name things.
    pub fn things(&self) -> Wording {
        // "The fly" and "a pan" are things, though they could be verbs.
        let is_noun = |index: usize| {
            among(self.at(index.wrapping_sub(1)), "the a")
                && among(&self.wording.words()[index], "pan fly sink slide swing circle cross head top")
        };
        // In "the first pour", the pour is a movement.
        let is_counted = |index: usize| ORDINALS.iter().any(|list| among(self.at(index.wrapping_sub(1)), list));
        self.wording.without(|index| is_counted(index) || (say::names_nothing(self.at(index)) && !is_noun(index)))
    }

    /// Whether the camera is spoken of before the word with this number.
    pub fn is_camera_first(&self, other: Option<usize>) -> bool {
        self.bases.iter().take(other.unwrap_or(usize::MAX)).any(|word| among(word, "camera camera's i we robot view"))
    }

    /// Whether a verb such as "push" has the words from `start` on as its object.
    pub fn is_acted_on(&self, start: usize) -> bool {
        among(self.before(start), say::CAUSING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Direction::*;

    #[test]
    fn only_questions_about_motion_are_taken() {
        let taken = |text| {
            let (stem, choices) = choices(text);
            Words::new(stem).is_about_motion(&choices)
        };
        for text in [
            "Which way is the ball going?",
            "could you tell me if the cart rolled to the left",
            "From the viewer's side, in which direction does it go? (A) up (B) down",
            "Which push went farther?",
            "Did the camera pan?",
            "What moved?",
            "Does the cat scamper to the left?",
        ] {
            assert!(taken(text), "{text}");
        }
        for text in [
            "Move the chair to the left",
            "Can you move the chair?",
            "Is the cup on the left?",
            "Is the tap running?",
            "Can you see a pan?",
            "What can I use to lift the car?",
            "What is left in the fridge?",
        ] {
            assert!(!taken(text), "{text}");
        }
    }

    #[test]
    fn directions_are_read_in_their_phrases() {
        for (text, directions, camera) in [
            ("Does it slide from left to right?", vec![Right], false),
            ("Is it a right-to-left movement?", vec![Left], false),
            ("Does the man come from the left?", vec![Right], false),
            ("Is the cup on the left moving up right now?", vec![Up], false),
            ("Was the lid spun counter-clockwise?", vec![Anticlockwise], false),
            ("Is the dog running towards the camera?", vec![Nearer], false),
            ("Does it turn in a clockwise direction?", vec![Clockwise], false),
            ("Did the dog go away from the door?", vec![], false),
            ("Did the camera zoom out?", vec![Backward], true),
            ("Did I turn left?", vec![Left], true),
        ] {
            let clause = Words::new(text).clause();
            assert_eq!((clause.directions, clause.camera), (directions, camera), "{text}");
        }
    }

    #[test]
    fn comparisons_know_their_measure_and_their_order() {
        for (text, comparison, ordinals) in [
            ("Is the first stirring quicker than the second?", (Measure::Speed, true), vec![0, 1]),
            ("Does it go more slowly the second time?", (Measure::Speed, false), vec![1]),
            ("Does the second push move it less far?", (Measure::Distance, false), vec![1]),
            ("Did the toy slow down?", (Measure::Speed, false), vec![LAST]),
        ] {
            let clause = Words::new(text).clause();
            assert_eq!(
                (clause.comparison, clause.ordinals, clause.directions),
                (Some(comparison), ordinals, vec![]),
                "{text}"
            );
        }
    }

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
