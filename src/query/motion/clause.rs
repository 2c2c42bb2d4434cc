//! What a question, or one of its choices, claims about motion.

use super::vocabulary::{self as say, CAMERA, ORDINALS};
use super::words::Words;
use crate::Direction;
use crate::query::wording::among;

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

impl Words {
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
            _ if among(before, "top bottom upper lower# far") && self.has_pair("on in at", before) => return None,
            // "The left cup" and "the bigger box" say which thing is meant.
            _ if among(self.at(index.wrapping_sub(1)), "the a") && self.is_a_name(index + 1) => return None,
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
        // In "compared to the first, was the second faster?" the second is the one in question.
        let place = |list: &str| self.bases.iter().position(|word| among(word, list));
        if place("compared").is_some_and(|at| ordinals.first().is_some_and(|&first| Some(at) < place(ORDINALS[first])))
        {
            ordinals.reverse();
        }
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
        if self.has("after") {
            directions.reverse();
        }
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
            // "Is it still rolling?" and "does it stay in motion?" ask the opposite.
            still: (0..self.bases.len()).any(|index| {
                let goes_on = say::is_verb(self.at(index + 1)) || self.at(index + 2) == "motion";
                among(self.at(index), say::STILL) && (self.at(index) == "nothing" || !goes_on)
            }),
            negated: self.has("not never no") && !self.has("yes"),
            same: self.has("same equal equally"),
            camera: (0..self.bases.len()).any(is_camera),
            spin: self.has("spin rotate rotation revolve twirl twist stir swivel circle")
                || directions
                    .iter()
                    .any(|direction| matches!(direction, Direction::Clockwise | Direction::Anticlockwise)),
            any_object: self.has("object objects thing things item shape subject something anything"),
            either: match () {
                () if self.has("horizontally horizontal sideways pan") => Some([Direction::Left, Direction::Right]),
                () if self.has("vertically vertical tilt") => Some([Direction::Up, Direction::Down]),
                () if self.has("zoom") => Some([Direction::Forward, Direction::Backward]),
                () => None,
            },
            both: self.has("both"),
            neither: self.has("neither none"),
            directions,
            comparison,
            ordinals,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Direction::*;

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
            ("Does the bigger boat sink?", vec![Down], false),
            ("Counter-clockwise", vec![Anticlockwise], false),
            ("From the camera's view, did it go left after going up?", vec![Up, Left], false),
            ("Is the cup in the bottom right corner moving?", vec![], false),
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
            ("Compared to the first push, was the second faster?", (Measure::Speed, true), vec![1, 0]),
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
}
