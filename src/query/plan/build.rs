//! Builds the typed plan for a reading.

use std::ops::Range;

use super::things::{ThingNode, ThingNodes};
use super::{AlertCommand, MotionQuestion, Plan, Question, Sighting, Thing, ThingSpec, Time};
use crate::message::{Mention, Relation, Role, Subject};
use crate::query::reading::{Form, Mark, Order, Placement, Reading, Reference, Span, SpanKind, Tense, Way, numbers};

/// A plan, with the things that the query mentions and the words that the plan ignores.
pub struct Planned {
    pub plan: Plan,
    pub mentions: Vec<Mention>,
    pub dropped: Vec<String>,
}

/// The time that one span marks, and whether the query asks about before, during or after it.
fn marked_time(reading: &Reading, span: &Span, sightings: &[ThingNode]) -> Option<(Order, Time)> {
    let words = reading.words(&span.bytes);
    let time = match span.kind {
        SpanKind::Recent => Time::Recent(numbers::seconds(&words)?),
        SpanKind::Sighting => Time::Seen(sightings.iter().find(|node| node.span == *span)?.thing.clone().into()),
        SpanKind::Movement => Time::Movement(
            if span.values.mark == Some(Mark::Camera) { Subject::Camera } else { Subject::Object },
            if let Some(Way::Towards(direction)) = span.values.way { Some(direction) } else { None },
        ),
        // The Video-LLM sees the wearer's hands as someone else's.
        _ => {
            let reworded =
                words.split(' ').map(|word| if matches!(word, "i" | "we" | "you") { "someone" } else { word });
            Time::Action(reworded.collect::<Vec<_>>().join(" "))
        }
    };
    Some((span.values.order.unwrap_or(Order::During), time))
}

/// The time that a reading is restricted to: that of one clause, or the gap between two. Any other clause is `dropped`.
fn time(reading: &Reading, sightings: &[ThingNode], dropped: &mut Vec<Range<usize>>) -> Option<Time> {
    let is_time = |span: &&Span| {
        matches!(span.kind, SpanKind::Recent | SpanKind::Sighting | SpanKind::Action | SpanKind::Movement)
    };
    let mut time = None;
    for span in reading.spans.iter().filter(is_time) {
        time = match (time, marked_time(reading, span, sightings)) {
            (None, Some((Order::During, marked))) => Some(marked),
            (None, Some((Order::After, marked))) => Some(Time::After(marked.into())),
            (None, Some((Order::Before, marked))) => Some(Time::Before(marked.into())),
            (Some(Time::After(from)), Some((Order::Before, to))) => Some(Time::Between(from, to.into())),
            (Some(Time::Before(to)), Some((Order::After, from))) => Some(Time::Between(from.into(), to)),
            (time, _) => {
                dropped.push(span.bytes.clone());
                time
            }
        };
    }
    time
}

fn question(reading: &Reading, subject: Option<Thing>, time: Option<Time>) -> Question {
    let is_kept = |at: &usize| time.is_none() || reading.times.iter().all(|clause| !clause.contains(at));
    let kept = |end: usize| reading.text[..end].char_indices().filter(|(at, _)| is_kept(at)).map(|(_, letter)| letter);
    let it =
        reading.spans.iter().find(|span| span.values.reference == Some(Reference::It) && is_kept(&span.bytes.start));
    let length = |end: usize| kept(end).map(char::len_utf8).sum();
    let named = reading.spans.iter().filter(|span| span.kind.is_thing() && span.values.reference.is_none());
    Question {
        text: kept(reading.text.len()).collect(),
        yes_or_no: matches!(reading.form, Form::Verify | Form::Exists),
        is_of_contents: reading.form == Form::List,
        tense: reading.tense,
        subject,
        pronoun: it.map(|span| length(span.bytes.start)..length(span.bytes.end)),
        names: named.filter(|span| is_kept(&span.bytes.start)).map(|span| reading.words(&span.bytes)).collect(),
        time,
    }
}

/// Makes a thing's landmarks hard constraints. A room is seldom detected as one thing, so "at" stays a hint.
fn require_landmarks(thing: &mut Thing) {
    thing.landmarks.iter_mut().for_each(|landmark| landmark.required = landmark.placement != Placement::At);
}

/// Makes sure that a search has something to look for.
fn ensure_target(things: &mut ThingNodes, form: Form) {
    if form == Form::Find {
        things.add_needs();
    }
    let is_at_landmark = |node: &&mut ThingNode| node.span.values.relation == Some(Placement::At);
    let has_landmark = things.nodes.iter().any(|node| node.span.kind == SpanKind::Landmark);
    match form {
        _ if things.has_sought() => {}
        // A place that is gone to, with nothing to get there, is itself the target.
        Form::Find if has_landmark => match things.nodes.iter_mut().find(is_at_landmark) {
            Some(node) => {
                node.span.kind = SpanKind::Target;
                node.thing.role = Role::Target;
            }
            None => things.add_anything(),
        },
        Form::Find => things.add_whole_as_purpose(),
        Form::Identify | Form::List => things.add_anything(),
        _ => {}
    }
}

/// Removes duplicates, so that a thing that is named twice is searched for once, in its first role.
fn without_repeats(mut things: Vec<Thing>) -> Vec<Thing> {
    let mut kept: Vec<Thing> = Vec::new();
    things.sort_by_key(|thing| thing.role);
    for thing in things {
        let repeats =
            |other: &Thing| other.spec == thing.spec && thing.attributes.is_empty() && thing.landmarks.is_empty();
        if !kept.iter().any(repeats) {
            kept.push(thing);
        }
    }
    kept
}

/// The plan for a reading that is answered from what was seen.
fn search_plan(reading: &Reading, mut things: Vec<Thing>, time: Option<Time>) -> Plan {
    for thing in &mut things {
        thing.sighting = match (reading.tense, &time, &thing.spec) {
            (Some(Tense::First), ..) | (_, Some(Time::After(_)), ThingSpec::Anything) => Some(Sighting::First),
            (Some(Tense::Last | Tense::Now), ..) | (_, Some(Time::Before(_)), ThingSpec::Anything) => {
                Some(Sighting::Last)
            }
            _ => None,
        };
        if thing.spec == ThingSpec::Anything || matches!(reading.form, Form::Count | Form::List | Form::Exists) {
            require_landmarks(thing);
        }
    }
    let first = things.first().cloned();
    let ask = |subject| Box::new(question(reading, subject, time.clone()));
    things.iter_mut().for_each(|thing| thing.times.extend(time.clone()));
    let has_names = !things.is_empty() && things.iter().all(|thing| thing.spec != ThingSpec::Anything);
    // What a question is about: its first thing, or else the landmark that places an unnamed one.
    let subject = first.and_then(|thing| match thing.spec {
        ThingSpec::Anything => {
            thing.landmarks.into_iter().find(|landmark| landmark.required).map(|landmark| landmark.thing)
        }
        _ => Some(thing),
    });
    let is_open = matches!(reading.form, Form::Question | Form::Identify | Form::List);
    if let Some(how) = reading.handled().filter(|_| is_open) {
        return Plan::Handled(how, Thing { times: time.iter().cloned().collect(), ..Thing::default() }, ask(None));
    }
    let is_about_one =
        reading.form == Form::Verify && has_names && things.len() == 1 && reading.tense != Some(Tense::First);
    if let Some(mut thing) = subject.clone().filter(|_| is_about_one) {
        if let Some(states) = reading.state() {
            thing.attributes.retain(|attribute| !states.contains(&attribute.as_str()));
            return Plan::State(thing, states, ask(subject));
        }
        let is_placed =
            thing.landmarks.last().is_some_and(|last| last.placement != Placement::At && last.thing.name().is_some());
        if let Some(landmark) = thing.landmarks.pop().filter(|_| is_placed && reading.is_about_place()) {
            return Plan::Placed(thing, landmark.into(), ask(subject));
        }
    }
    match reading.form {
        Form::Find => Plan::Find(things),
        Form::Identify if things[0].spec != ThingSpec::Anything => Plan::Question(ask(subject)),
        Form::Identify if time.is_some() || things[0].sighting.is_some() => Plan::Recall(things.swap_remove(0)),
        Form::Identify if things[0] != Thing::default() => Plan::Find(vec![things.swap_remove(0)]),
        Form::Count if has_names => Plan::Count(things.swap_remove(0)),
        Form::List => {
            let mut thing = things.swap_remove(0);
            thing.sighting = None;
            let location = thing.landmarks.iter().find(|landmark| landmark.required);
            let question = ask(location.map(|landmark| landmark.thing.clone()));
            // The detector knows no categories, such as "food", and cannot see into containers.
            match has_names || location.is_some_and(|landmark| landmark.placement == Placement::By(Relation::In)) {
                true => Plan::Question(question),
                false => Plan::List(thing, question),
            }
        }
        Form::Exists if has_names => Plan::Presence(things, ask(None)),
        Form::When if has_names => Plan::When(Time::Seen(things.swap_remove(0).into())),
        Form::When => time.clone().map_or_else(|| Plan::Question(ask(None)), Plan::When),
        _ => Plan::Question(ask(subject)),
    }
}

/// The command to cancel alerts. "Cancel the alert" cancels all of them, and "cancel the alert for the dog" only one.
fn cancellation(reading: &Reading) -> AlertCommand {
    let text = reading.words(&(0..reading.text.len()));
    let words: Vec<String> = text.split(|letter: char| !letter.is_alphanumeric()).map(String::from).collect();
    AlertCommand::Cancel { is_for_all: reading.is_about_all_alerts(), words }
}

/// Builds the plan for `reading`.
pub fn plan(reading: &Reading) -> Planned {
    let mut things = ThingNodes::of(reading);
    ensure_target(&mut things, reading.form);
    let mentions = things.mentions();
    let is_about_alerts = reading.mentions_alerts() && !things.has_sought();
    let (plan, dropped) = match reading.form {
        Form::Stop | Form::Forget if is_about_alerts => (Plan::Alerts(cancellation(reading)), Vec::new()),
        _ if reading.lists_alerts() => (Plan::Alerts(AlertCommand::List), Vec::new()),
        Form::Alert if reading.is_about_appearing() => {
            let mut wanted = without_repeats(things.join().into_iter().map(|node| node.thing).collect());
            wanted.iter_mut().for_each(require_landmarks);
            match !wanted.is_empty() && wanted.iter().all(|thing| matches!(thing.spec, ThingSpec::Named(_))) {
                true => {
                    (Plan::Alerts(AlertCommand::Set { query: reading.text.clone(), things: wanted }), things.dropped)
                }
                false => (Plan::Talk(Form::Alert), Vec::new()),
            }
        }
        Form::MotionAsk | Form::MotionCheck => {
            let (question, dropped) = MotionQuestion::of(reading, &things.join());
            (Plan::Motion(question), dropped)
        }
        form if form.is_search() => {
            let (sightings, sought): (Vec<ThingNode>, _) =
                things.join().into_iter().partition(|node| node.span.kind == SpanKind::Sighting);
            let mut dropped = Vec::new();
            let time = time(reading, &sightings, &mut dropped);
            if matches!(form, Form::Count | Form::When) {
                let targets = sought.iter().filter(|node| node.span.kind == SpanKind::Target);
                dropped.extend(targets.skip(1).map(|node| node.span.bytes.clone()));
            }
            let plan = search_plan(reading, without_repeats(sought.into_iter().map(|node| node.thing).collect()), time);
            // The Video-LLM is given every word of a question, so nothing is dropped from one.
            if !matches!(plan, Plan::Question(_) | Plan::State(..) | Plan::Handled(..)) {
                let is_unused =
                    |span: &&Span| matches!(span.kind, SpanKind::Way | SpanKind::Comparison | SpanKind::Unmeasured);
                dropped.extend(reading.spans.iter().filter(is_unused).map(|span| span.bytes.clone()));
                dropped.extend(things.dropped);
            }
            (plan, dropped)
        }
        form => (Plan::Talk(form), Vec::new()),
    };
    Planned { plan, mentions, dropped: dropped.iter().map(|bytes| reading.words(bytes)).collect() }
}

#[cfg(test)]
mod tests;
