//! Turns an outcome into English. A reply is kept short enough to be spoken.

mod grammar;
mod motion;
mod objects;
mod standing;

use grammar::{list, location_phrase, sentence};
use objects::{Clock, Group, duration};
pub use standing::alert;

use super::nouns::{is_plural, plural};
use super::outcome::{Finding, Missing, Outcome, Restriction, Warning};
use super::reading::{Form, Handled, Placement};
use super::score::LIKELY;
use crate::message::Object;
use crate::scene::{Memory, Outage};

/// Says what was not seen, as a clause with no full stop.
pub fn missing(missing: &Missing) -> String {
    let qualifier = |restriction: &Restriction| match restriction {
        Restriction::Nothing => "",
        Restriction::Constraints => " like that",
        Restriction::Time => " in that time",
    };
    match missing {
        Missing::Thing { name, own, restriction: Restriction::Nothing } => {
            let determiner = if *own {
                "your"
            } else if is_plural(name) {
                "any"
            } else {
                "the"
            };
            format!("I have not seen {determiner} {name}")
        }
        Missing::Thing { name, restriction, .. } => format!("I saw no {name}{}", qualifier(restriction)),
        Missing::Another(name) => format!("I saw no other {name}"),
        Missing::Person(name) => format!("I cannot tell people apart, so I cannot find {name}"),
        Missing::Purpose(Some(name), restriction) => {
            format!("I saw no {name}{}, or anything else for that", qualifier(restriction))
        }
        Missing::Purpose(None, Restriction::Nothing) => "I have not seen anything for that".into(),
        Missing::Purpose(None, restriction) | Missing::Anything(restriction) => {
            format!("I saw nothing{}", qualifier(restriction))
        }
        Missing::Referent => "I do not know which thing you mean".into(),
        Missing::Action => "I did not see that happen".into(),
        Missing::Movement => "I measured no such movement".into(),
        Missing::Time => "I saw nothing in that time".into(),
        Missing::Everything => "I have not seen anything yet".into(),
    }
}

pub fn warning(warning: &Warning) -> String {
    match warning {
        Warning::Unconfirmed { placement, landmark, seen: true } => {
            format!("I could not confirm the place, {}.", location_phrase(*placement, landmark))
        }
        Warning::Unconfirmed { landmark, .. } => {
            format!("I have not seen the {landmark}, so I could not confirm the place.")
        }
        Warning::Unchecked(word) => format!("I took the best match for \"{word}\", but could not confirm it."),
        Warning::NotExcluded => "I could not tell which one to leave out.".into(),
        Warning::Fewer { wanted, found } => format!("I saw only {found} of the {wanted}."),
        Warning::Dropped(words) => format!("I ignored \"{words}\"."),
        Warning::Misspelt { typed, meant } => format!("I read \"{typed}\" as \"{meant}\"."),
        Warning::NoReferent => "I do not know which earlier thing you mean, so I left it out.".into(),
        Warning::NoAlerts => "No alert was set.".into(),
        Warning::Outage(outage, seconds) => {
            let cause = match outage {
                Outage::Down => "The camera is down",
                Outage::Frozen => "The camera's picture is frozen",
                Outage::Black => "The camera's picture is black",
            };
            format!("{cause}, so I know nothing of the last {}.", duration(seconds.max(1.0)))
        }
        Warning::Stale(seconds) => format!("My newest view is from {} ago.", duration(*seconds)),
        Warning::NoReasoner(why) => format!("I answered without the reasoner, since {why}."),
        Warning::Backlog(1) => "I have 1 more view to look at.".into(),
        Warning::Backlog(keyframes) => format!("I have {keyframes} more views to look at."),
    }
}

/// Whether a warning goes in the reply's text. The others would only lengthen it, and are still in the answer's
/// `warnings`.
fn is_spoken(warning: &Warning) -> bool {
    !matches!(
        warning,
        Warning::Unchecked(_)
            | Warning::NoAlerts
            | Warning::NoReasoner(_)
            | Warning::Unconfirmed { placement: Placement::At, .. }
    )
}

/// The fixed reply to a query that is not a search.
pub fn talk(form: Form) -> &'static str {
    match form {
        Form::Alert => "I cannot set that alert. I can only tell you when I see a thing that you name.",
        Form::Stop => "Stopped.",
        Form::Forget => {
            "I have erased nothing. To erase what I saw, run egosense forget --all, or give it a time span."
        }
        Form::Setting => "I cannot do that on request. I can find things, and say what I saw.",
        Form::Greeting => "Hello.",
        Form::Thanks => "You are welcome.",
        Form::Help => {
            "I can find things, count them, watch for them, say what I saw, and tell which way something moved."
        }
        Form::Offtopic => "I only know what the camera has seen.",
        Form::Move => "That names nothing for me to find.",
        Form::Foreign => "the query does not look like English, which is the only language understood",
        _ => "All right.",
    }
}

fn yes_or_no(truth: Option<bool>) -> String {
    truth.map_or("I cannot tell.", |truth| if truth { "Yes." } else { "No." }).into()
}

fn handled(how: Handled, group: &Group, clock: Clock) -> String {
    let thing = group.phrase();
    let object = group.first;
    let at = |t: Option<f64>| t.map_or(String::new(), |t| clock.at(t));
    let location = object.location.as_ref().map_or(String::new(), |location| format!(" {location}"));
    let clause = match how {
        Handled::PickedUp => format!("{thing} {} picked up{}", group.agree("was", "were"), at(object.picked_up)),
        Handled::PutDown => format!("{thing} {} put down{location}{}", group.agree("was", "were"), at(object.put_down)),
        Handled::Held => format!("{thing} {} being held", group.agree("is", "are")),
    };
    if group.is_sure() { sentence(&clause) } else { format!("I think {clause}, but I am not sure.") }
}

/// The reply for an outcome. `objects` correspond to the outcome's `found`.
pub fn text(outcome: &Outcome, objects: &[Object], memory: &Memory) -> String {
    let clock = Clock::of(memory);
    let groups = Group::all(&outcome.found, objects);
    let unseen = || outcome.missing.iter().map(|why| sentence(&missing(why)));
    let things = || objects::found(&groups, clock).into_iter().chain(unseen());
    let mut sentences: Vec<String> = match &outcome.finding {
        Finding::Things => things().collect(),
        Finding::Recalled => Vec::from_iter(groups.iter().map(|group| {
            let doubt = if group.is_sure() { "" } else { ", but I am not sure" };
            format!("I saw {}{}{doubt}.", group.phrase(), clock.at(group.first.best.t))
        })),
        Finding::Count => match (objects, clock) {
            ([], _) => unseen().collect(),
            ([_], _) => vec!["I count only one.".into()],
            ([first, ..], Clock::Photo) => vec![format!("I count {} {}.", objects.len(), plural(&first.label))],
            ([first, ..], _) => {
                vec![format!("I count {} {}. There may be more.", objects.len(), plural(&first.label))]
            }
        },
        Finding::List => vec![format!("I saw {}.", list(groups.iter().map(Group::phrase).collect()))],
        Finding::Presence { seen, definite } => {
            std::iter::once(yes_or_no(*seen)).chain(things().filter(|_| *definite)).collect()
        }
        Finding::YesOrNo(truth) => vec![yes_or_no(*truth)],
        Finding::State { holds, state } => {
            let clause = outcome.subject.iter().map(|found| {
                let was = if is_plural(&found.name.text) { "were" } else { "was" };
                format!(
                    "The {} {was} {state}{}.",
                    found.name.text,
                    clock.at(memory.keyframes()[found.box_ref.keyframe].until)
                )
            });
            std::iter::once(yes_or_no(Some(*holds))).chain(clause).collect()
        }
        Finding::Handled(how) => Vec::from_iter(groups.iter().map(|group| handled(*how, group, clock))),
        Finding::Alerts(result) => vec![standing::text(result)],
        Finding::Words(words) if outcome.confidence < LIKELY => vec![sentence(words), "I am not sure.".into()],
        Finding::Words(words) => vec![sentence(words)],
        Finding::Time => Vec::from_iter(outcome.segment.map(|[start, end]| match clock {
            Clock::Live(_) => sentence(clock.at(end).trim()),
            _ => format!("From {start:.1} to {end:.1} s."),
        })),
        Finding::Motion(verdict) => vec![motion::verdict(verdict)],
        Finding::Talk(form) => vec![talk(*form).into()],
        Finding::CannotTell => outcome.missing.iter().map(|why| format!("I cannot tell: {}.", missing(why))).collect(),
        Finding::NotFound => unseen().chain(objects::found(&groups, clock)).collect(),
    };
    // If nothing was found, a warning about its location is pointless.
    let matters = |warning: &&Warning| !objects.is_empty() || !matches!(warning, Warning::Unconfirmed { .. });
    sentences.extend(outcome.warnings.iter().filter(|warning| is_spoken(warning)).filter(matters).map(warning));
    sentences.join(" ")
}
