//! Puts what was found, and where and when, into words.

use super::grammar::{list, location_phrase, sentence};
use crate::message::Object;
use crate::query::found::Found;
use crate::query::nouns::{is_plural, plural};
use crate::query::reading::Placement;
use crate::query::score::LIKELY;
use crate::scene::Memory;

impl Found {
    /// The object as an answer gives it, with its location in English.
    pub fn object(&self, memory: &Memory) -> Object {
        Object {
            role: Some(self.role),
            location: self.location.as_ref().map(|(relation, name)| location_phrase(Placement::By(*relation), name)),
            picked_up: self.handling.as_ref().map(|handling| handling.picked_up),
            put_down: self.handling.as_ref().and_then(|handling| handling.put_down),
            ..self.tube(memory).object(memory, self.name.text.clone(), self.score)
        }
    }
}

/// How a reply gives times: relative to now, from the start of a video, or not at all.
#[derive(Clone, Copy)]
pub enum Clock {
    /// The source is live, and this is its current time.
    Live(f64),
    Video,
    Photo,
}

impl Clock {
    pub fn of(memory: &Memory) -> Self {
        match memory.keyframes().len() {
            _ if memory.movements.outage.is_some() => Self::Live(memory.movements.now()),
            _ if memory.movements.live => Self::Live(memory.movements.t),
            1 if memory.movements.watched_s == 0.0 => Self::Photo,
            _ => Self::Video,
        }
    }

    /// The time `t` in words with a leading space, such as " 20 seconds ago".
    pub fn at(self, t: f64) -> String {
        match self {
            Self::Live(now) if now - t < 1.5 => " just now".into(),
            Self::Live(now) => format!(" {} ago", duration(now - t)),
            Self::Video if t < 0.5 => " at the start".into(),
            Self::Video if t < 90.0 => format!(" at {}", duration(t)),
            Self::Video => format!(" at {} seconds", t.round()),
            Self::Photo => String::new(),
        }
    }
}

/// A duration in words, such as "3 minutes".
pub fn duration(seconds: f64) -> String {
    let units = [("day", 86400.0), ("hour", 3600.0), ("minute", 60.0)];
    let (unit, size) = units.into_iter().find(|(_, size)| seconds >= 1.5 * size).unwrap_or(("second", 1.0));
    let count = (seconds / size).round();
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

/// The instances that share a label.
pub struct Group<'a> {
    pub first: &'a Object,
    count: usize,
    own: bool,
}

impl<'a> Group<'a> {
    /// Groups consecutive objects by label. `objects` correspond to `found`.
    pub fn all(found: &[Found], objects: &'a [Object]) -> Vec<Self> {
        let pairs: Vec<_> = found.iter().zip(objects).collect();
        let groups = pairs.chunk_by(|a, b| a.1.label == b.1.label);
        groups.map(|group| Self { first: group[0].1, count: group.len(), own: group[0].0.own }).collect()
    }

    /// Such as "your keys" or "3 cups".
    pub fn phrase(&self) -> String {
        match self.count {
            1 => format!("{} {}", if self.own { "your" } else { "the" }, self.first.label),
            count => format!("{count} {}", plural(&self.first.label)),
        }
    }

    /// Chooses the singular or the plural word, to agree with the group.
    pub fn agree(&self, singular: &'static str, plural: &'static str) -> &'static str {
        if self.count > 1 || is_plural(&self.first.label) { plural } else { singular }
    }

    pub fn is_sure(&self) -> bool {
        self.first.score >= LIKELY
    }

    fn sighting(&self, clock: Clock) -> Option<String> {
        let object = self.first;
        let last = object.last_seen.map_or(object.end, |seen| seen.t);
        let it = self.agree("It", "They");
        let them = self.agree("it", "them");
        Some(match (clock, object.in_view, object.turn) {
            _ if object.gone => {
                format!("I saw {them}{}. {it} {} gone from there.", clock.at(last), self.agree("has", "have"))
            }
            (Clock::Photo, ..) => return None,
            (Clock::Video, ..) => format!("I saw {them}{}.", clock.at(object.best.t)),
            (_, Some(true), _) => format!("{it} {} in view.", self.agree("is", "are")),
            (.., Some(turn)) => format!("I saw {them}{}. Turn {}.", clock.at(last), turn.direction),
            _ => format!("I saw {them}{}.", clock.at(last)),
        })
    }

    /// The sentences for a reply in which this is the only group.
    fn alone(&self, clock: Clock) -> Vec<String> {
        let is = if self.first.gone { self.agree("was", "were") } else { self.agree("is", "are") };
        let phrase = self.phrase();
        let opening = match &self.first.location {
            Some(location) if !self.is_sure() => format!("I think {phrase} {is} {location}, but I am not sure."),
            None if !self.is_sure() => {
                format!("I think {} {is} {phrase}, but I am not sure.", self.agree("that", "those"))
            }
            Some(location) => sentence(&format!("{phrase} {is} {location}")),
            None => format!("I found {phrase}."),
        };
        std::iter::once(opening).chain(self.sighting(clock)).collect()
    }
}

/// The sentences that report `groups`. A single group is given with its time, and several only by their names and
/// locations.
pub fn found(groups: &[Group], clock: Clock) -> Vec<String> {
    if let [only] = groups {
        return only.alone(clock);
    }
    let names = |wanted: fn(&Group) -> bool| {
        let placed = |group: &Group| {
            [group.phrase()].into_iter().chain(group.first.location.clone()).collect::<Vec<_>>().join(" ")
        };
        Some(list(groups.iter().filter(|group| wanted(group)).map(placed).collect())).filter(|names| !names.is_empty())
    };
    let sure = names(|group| group.is_sure()).map(|names| format!("I found {names}."));
    let unsure = names(|group| !group.is_sure()).map(|names| format!("I think I found {names}, but I am not sure."));
    let gone = groups.iter().filter(|group| group.first.gone);
    let gone =
        gone.map(|group| sentence(&format!("{} {} gone from there", group.phrase(), group.agree("has", "have"))));
    sure.into_iter().chain(unsure).chain(gone).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply(label: &str, score: f32, location: Option<&str>, clock: Clock) -> String {
        let best = json!({"t": 10.0, "stamp_ns": 0, "box": [0, 0, 1, 1]});
        let object = json!({
            "label": label, "score": score, "where": location, "track_id": 0, "start": 8, "end": 12, "best": best, "track": [],
        });
        let group = Group { first: &serde_json::from_value(object).unwrap(), count: 1, own: label == "keys" };
        found(&[group], clock).join(" ")
    }

    #[test]
    fn a_reply_gives_place_time_and_doubt_and_its_plurals_agree() {
        let on_sofa = Some("on the sofa");
        assert_eq!(
            reply("backpack", 0.9, on_sofa, Clock::Live(32.0)),
            "The backpack is on the sofa. I saw it 20 seconds ago."
        );
        assert_eq!(
            reply("keys", 0.9, on_sofa, Clock::Live(200.0)),
            "Your keys are on the sofa. I saw them 3 minutes ago."
        );
        assert_eq!(reply("mop", 0.3, None, Clock::Photo), "I think that is the mop, but I am not sure.");
        assert_eq!(
            reply("boots", 0.3, None, Clock::Video),
            "I think those are the boots, but I am not sure. I saw them at 10 seconds."
        );
    }
}
