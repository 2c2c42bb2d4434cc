//! A verdict on motion, in words.

use super::sentence;
use crate::Direction::{self, Anticlockwise, Clockwise};
use crate::query::motion::{Fact, Record, Stance, Verdict, Who};
use crate::query::nouns::is_plural;
use crate::query::plan::Measure;

/// Such as "the second time, the ball".
fn subject(record: &Record) -> String {
    let who = match &record.who {
        Who::Camera => "the camera".into(),
        Who::Named(name) => format!("the {name}"),
        Who::Object => "the object".into(),
        Who::Something => "something".into(),
    };
    match record.bout {
        Some(ordinal) => format!("the {} time, {who}", ["first", "second", "third", "last"][ordinal as usize]),
        None => who,
    }
}

/// Such as "the ball moved left, from 0.2 to 1.4 s". With `spin`, it speaks of spinning first.
fn movement(record: &Record, spin: bool) -> String {
    let (Some(first), Some(last)) = (record.events.first(), record.events.last()) else {
        let is_of_nobody = record.who == Who::Something;
        return if is_of_nobody { "nothing moved".into() } else { format!("{} did not move", subject(record)) };
    };
    let is_round = |way: &Direction| matches!(way, Clockwise | Anticlockwise);
    let ways = record.ways();
    let straight: Vec<String> = ways.iter().filter(|way| !is_round(way)).map(ToString::to_string).collect();
    let what = match record.round() {
        Some(round) if spin || straight.len() != 1 || ways.iter().any(is_round) => format!("turned {round}"),
        _ if straight.is_empty() => "moved about".into(),
        None if spin => format!("did not spin, but moved {}", straight.join(", then ")),
        _ => format!("moved {}", straight.join(", then ")),
    };
    format!("{} {what}, from {:.1} to {:.1} s", subject(record), first.start, last.end)
}

fn amount(record: &Record, measure: Measure) -> String {
    let unit = if measure == Measure::Speed { " a second" } else { "" };
    format!("{:.2} picture widths{unit}", record.measure(measure))
}

fn fact(fact: &Fact) -> String {
    match fact {
        Fact::Moved { records, spin } => {
            records.iter().map(|record| movement(record, *spin)).collect::<Vec<_>>().join("; ")
        }
        Fact::Amount(record, measure) => format!("{}: {}", movement(record, false), amount(record, *measure)),
        Fact::Exceeds { pair: [winner, other], measure, more } => {
            let was = if matches!(&winner.who, Who::Named(name) if is_plural(name)) { "were" } else { "was" };
            let how = match (measure, more) {
                (Measure::Speed, true) => format!("{was} faster"),
                (Measure::Speed, false) => format!("{was} slower"),
                (Measure::Distance, true) => "went farther".into(),
                (Measure::Distance, false) => "went less far".into(),
            };
            format!("{} {how}: {} against {:.2}", subject(winner), amount(winner, *measure), other.measure(*measure))
        }
        Fact::Alike([first, second], measure) => {
            format!("the two were about the same, at {} and {:.2}", amount(first, *measure), second.measure(*measure))
        }
        Fact::TooFewBouts(record) => format!("{} did not move that many times", subject(record)),
        Fact::NoPair(record) => format!("there are not just two movements to compare; {}", movement(record, false)),
        Fact::OnePicture => "one picture shows no motion".into(),
        Fact::Unmeasurable => "the view was too blank, dark or blurred to measure".into(),
        Fact::Unseen(name) => format!("I saw no {name}"),
        Fact::Unclear(name) => format!("something moved at the {name}, but I could not make out what"),
        Fact::Several(name) => format!("more than one {name} moved, and not the same way"),
        Fact::Confused(records) => {
            format!("I could not tell {} apart", records.iter().map(subject).collect::<Vec<_>>().join(" and "))
        }
        Fact::Unfollowed(t) => format!("something changed at {t:.1} s that was too small, slow or fast to follow"),
    }
}

pub fn verdict(verdict: &Verdict) -> String {
    let fact = fact(&verdict.fact);
    match &verdict.stance {
        Stance::State => sentence(&fact),
        Stance::Yes => format!("Yes. {}", sentence(&fact)),
        Stance::No => format!("No. {}", sentence(&fact)),
        Stance::Unsure => format!("I cannot tell: {fact}."),
        Stance::Option(letter, text) => format!("{letter}. {} {}", sentence(text), sentence(&fact)),
        Stance::NoOption => format!("I cannot choose: {fact}."),
    }
}
