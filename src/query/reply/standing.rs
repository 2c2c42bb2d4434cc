//! Alerts, in words.

use super::list;
use super::objects::{Clock, Group};
use crate::message::{Object, StandingAlert};
use crate::query::alerts::MOST_ALERTS;
use crate::query::outcome::{Found, Standing};
use crate::scene::Memory;

fn any_of(names: &[String]) -> String {
    format!("the {}", names.join(" or the "))
}

fn names(alerts: &[StandingAlert]) -> String {
    list(alerts.iter().map(|alert| any_of(&alert.names)).collect())
}

pub fn text(standing: &Standing) -> String {
    match standing {
        Standing::Set(_, names) => format!("I will tell you when I see {}.", any_of(names)),
        Standing::Full => format!("I have {MOST_ALERTS} alerts already. Cancel one first."),
        Standing::NoRuntime => "Only a running runtime keeps alerts.".into(),
        Standing::Listed(alerts) if alerts.is_empty() => "No alert is set.".into(),
        Standing::Listed(alerts) => format!("I am watching for {}.", names(alerts)),
        Standing::Cancelled(alerts) if alerts.is_empty() => "No such alert is set.".into(),
        Standing::Cancelled(alerts) => format!("I have stopped watching for {}.", names(alerts)),
    }
}

/// What an alert says when it fires. `objects` are those of `found`.
pub fn alert(found: &[Found], objects: &[Object], memory: &Memory) -> String {
    let things = list(Group::all(found, objects).iter().map(Group::phrase).collect());
    let when = objects.first().map_or(String::new(), |object| Clock::of(memory).at(object.best.t));
    format!("I saw {things}{when}.")
}
