//! Puts the verdict on a motion question into words.

use super::grammar::sentence;
use crate::Direction::{self, Anticlockwise, Clockwise};
use crate::query::motion::record::{MotionRecord, RecordSubject};
use crate::query::motion::verdict::{Conclusion, MotionFact, Verdict};
use crate::query::nouns::is_plural;
use crate::query::plan::Measure;

/// Names a record's subject, as in "the second time, the ball".
fn subject(record: &MotionRecord) -> String {
    let noun = match &record.subject {
        RecordSubject::Camera => "the camera".into(),
        RecordSubject::Named(name) => format!("the {name}"),
        RecordSubject::Object => "the object".into(),
        RecordSubject::Something => "something".into(),
    };
    match record.bout {
        Some(ordinal) => format!("the {} time, {noun}", ["first", "second", "third", "last"][ordinal as usize]),
        None => noun,
    }
}

/// Describes a record, as in "the ball moved left, from 0.2 to 1.4 s". With `spin`, any spinning comes first.
fn movement(record: &MotionRecord, spin: bool) -> String {
    let (Some(first), Some(last)) = (record.events.first(), record.events.last()) else {
        let is_of_nobody = record.subject == RecordSubject::Something;
        return if is_of_nobody { "nothing moved".into() } else { format!("{} did not move", subject(record)) };
    };
    let is_rotation = |way: &Direction| matches!(way, Clockwise | Anticlockwise);
    let directions = record.directions();
    let straight: Vec<String> = directions.iter().filter(|way| !is_rotation(way)).map(ToString::to_string).collect();
    let action = match record.rotation() {
        Some(rotation) if spin || straight.len() != 1 || directions.iter().any(is_rotation) => {
            format!("turned {rotation}")
        }
        _ if straight.is_empty() => "moved about".into(),
        None if spin => format!("did not spin, but moved {}", straight.join(", then ")),
        _ => format!("moved {}", straight.join(", then ")),
    };
    format!("{} {action}, from {:.1} to {:.1} s", subject(record), first.start, last.end)
}

fn amount(record: &MotionRecord, measure: Measure) -> String {
    let unit = if measure == Measure::Speed { " a second" } else { "" };
    format!("{:.2} picture widths{unit}", record.measure(measure))
}

fn fact(fact: &MotionFact) -> String {
    match fact {
        MotionFact::Moved { records, spin } => {
            records.iter().map(|record| movement(record, *spin)).collect::<Vec<_>>().join("; ")
        }
        MotionFact::Amount(record, measure) => format!("{}: {}", movement(record, false), amount(record, *measure)),
        MotionFact::Exceeds { pair: [winner, other], measure, more } => {
            let was =
                if matches!(&winner.subject, RecordSubject::Named(name) if is_plural(name)) { "were" } else { "was" };
            let how = match (measure, more) {
                (Measure::Speed, true) => format!("{was} faster"),
                (Measure::Speed, false) => format!("{was} slower"),
                (Measure::Distance, true) => "went farther".into(),
                (Measure::Distance, false) => "went less far".into(),
            };
            format!("{} {how}: {} against {:.2}", subject(winner), amount(winner, *measure), other.measure(*measure))
        }
        MotionFact::Alike([first, second], measure) => {
            format!("the two were about the same, at {} and {:.2}", amount(first, *measure), second.measure(*measure))
        }
        MotionFact::TooFewBouts(record) => format!("{} did not move that many times", subject(record)),
        MotionFact::NoPair(record) => {
            format!("there are not just two movements to compare; {}", movement(record, false))
        }
        MotionFact::OnePicture => "one picture shows no motion".into(),
        MotionFact::Unmeasurable => "the view was too blank, dark or blurred to measure".into(),
        MotionFact::Unseen(name) => format!("I saw no {name}"),
        MotionFact::Unclear(name) => format!("something moved at the {name}, but I could not make out what"),
        MotionFact::Several(name) => format!("more than one {name} moved, and not the same way"),
        MotionFact::Confused(records) => {
            format!("I could not tell {} apart", records.iter().map(subject).collect::<Vec<_>>().join(" and "))
        }
        MotionFact::Unfollowed(t) => {
            format!("something changed at {t:.1} s that was too small, slow or fast to follow")
        }
    }
}

pub fn verdict(verdict: &Verdict) -> String {
    let fact = fact(&verdict.fact);
    match &verdict.conclusion {
        Conclusion::Statement => sentence(&fact),
        Conclusion::Yes => format!("Yes. {}", sentence(&fact)),
        Conclusion::No => format!("No. {}", sentence(&fact)),
        Conclusion::Unsure => format!("I cannot tell: {fact}."),
        Conclusion::Option(letter, text) => format!("{letter}. {} {}", sentence(text), sentence(&fact)),
        Conclusion::NoOption => format!("I cannot choose: {fact}."),
    }
}
