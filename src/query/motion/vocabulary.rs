//! The English for motion. It names no things: those are the detector's to find.

use crate::Direction::{self, *};
use crate::query::wording::among;

/// Verbs that are about motion in any question.
const MOVING: &str = "move motion movement spin rotate rotation revolve twirl approach recede retreat pan tilt zoom \
    accelerate decelerate travel rise ascend descend drift";
/// Verbs that are about motion when a direction, a pace or a count goes with them.
const GOING: &str = "go come get walk run jog drive ride fly swim crawl jump hop climb fall drop sink roll slide glide shift \
    turn twist swing wave stir shake push pull drag throw toss kick lift raise lower carry bring pass cross head proceed \
    advance sweep wipe nudge shove float bounce circle swivel step march skate displace cover stop slow speed grow shrink";
const IRREGULAR: &str = "went:go gone:go goes:go came:come got:get ran:run drove:drive driven:drive rode:ride flew:fly \
    flies:fly flown:fly swam:swim fell:fall fallen:fall sank:sink slid:slide swung:swing shook:shake shaken:shake \
    threw:throw thrown:throw carried:carry carries:carry brought:bring swept:sweep spun:spin rose:rise risen:rise grew:grow \
    shrank:shrink stood:stand";
/// Uninflected, these are verbs only after "does" or the like.
pub const ALSO_NOUNS: &str = "pan fly sink slide swing circle cross head rose lift lower drop cover step roll";
/// The verbs whose object is what moves.
pub const CAUSING: &str = "move push pull drag throw toss kick lift raise lower drop carry bring roll slide shift spin \
    rotate turn twist swing wave shake nudge shove";

const DIRECTIONS: [(Direction, &str); 10] = [
    (Left, "left leftward leftwards"),
    (Right, "right rightward rightwards"),
    (Up, "up upward upwards top higher rise ascend climb lift raise"),
    (Down, "down downward downwards bottom lower fall drop sink descend"),
    (Clockwise, "clockwise cw"),
    (Anticlockwise, "anticlockwise counterclockwise ccw"),
    (Nearer, "closer nearer approach bigger larger grow"),
    (Farther, "away recede retreat smaller shrink"),
    (Forward, "forward forwards ahead advance"),
    (Backward, "backward backwards back"),
];
pub const STILL: &str = "still stationary motionless static stay remain rest unmoving nothing";
pub const FASTER: &str = "faster quicker fastest quickest quickly rapidly fast quick rapid speed pace accelerate";
pub const SLOWER: &str = "slower slowest slowly slow decelerate";
pub const FARTHER: &str = "farther further farthest furthest far distance displacement longer ground";
pub const SHORTER: &str = "shorter shortest";
pub const MORE: &str = "more greater higher bigger larger greatest most";
pub const LESS: &str = "less lower smaller lesser least";
pub const ORDINALS: [&str; 4] = [
    "first 1st earlier initial initially beginning start former",
    "second 2nd",
    "third 3rd",
    "last later final end latter afterwards",
];
pub const CAMERA: &str =
    "camera camera's i we you your robot view viewpoint viewer wearer frame shot screen lens me us observer";
/// Words for a thing that say nothing of what it is, and others that only frame a question.
const FILLER: &str = "object objects thing things item shape subject something anything it its video clip footage scene picture \
    image sequence time times direction way side perspective point one ones case attempt compared relative same equal about \
    roughly mostly mainly primarily overall horizontally horizontal vertically vertical sideways ever actually really anywhere either neither none toward towards across along throughout seen shown \
    appear appears seem seems true correct say tell answer option options choose letter yes most best describes following \
    now currently moment itself background foreground";

/// A verb's dictionary form, if it is one of ours; otherwise the word.
pub fn base(word: &str) -> &str {
    if let Some((_, verb)) =
        IRREGULAR.split(' ').filter_map(|pair| pair.split_once(':')).find(|(form, _)| *form == word)
    {
        return verb;
    }
    let inflects = |verb: &&'static str| {
        let (last, stem) = (&verb[verb.len() - 1..], verb.trim_end_matches('e'));
        let plain = word.strip_prefix(*verb).is_some_and(|end| {
            among(end, "s es ing ed") || end.strip_prefix(last).is_some_and(|end| among(end, "ing ed"))
        });
        plain || word.strip_prefix(stem).is_some_and(|end| among(end, "ing ed"))
    };
    [MOVING, GOING, "stay remain rest stand"].iter().flat_map(|list| list.split(' ')).find(inflects).unwrap_or(word)
}

pub fn is_moving(word: &str) -> bool {
    among(word, MOVING)
}

pub fn is_verb(word: &str) -> bool {
    is_moving(word) || among(word, GOING)
}

pub fn direction(word: &str) -> Option<Direction> {
    DIRECTIONS.iter().find(|(_, words)| among(word, words)).map(|(direction, _)| *direction)
}

pub fn opposite(direction: Direction) -> Direction {
    let at = DIRECTIONS.iter().position(|(known, _)| *known == direction);
    at.map_or(direction, |at| DIRECTIONS[at ^ 1].0)
}

/// Whether a word cannot be part of a thing's name in a question about motion.
pub fn names_nothing(word: &str) -> bool {
    let lists = [STILL, FASTER, SLOWER, FARTHER, SHORTER, MORE, LESS, CAMERA, FILLER, "stand"];
    is_verb(word) || direction(word).is_some() || lists.iter().chain(&ORDINALS).any(|list| among(word, list))
}
