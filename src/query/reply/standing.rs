//! Puts the results of alert commands, and fired alerts, into words.

use super::grammar::list;
use super::objects::{Clock, Group};
use crate::message::{Object, StandingAlert};
use crate::query::alerts::MAX_ALERTS;
use crate::query::found::Found;
use crate::query::outcome::AlertOutcome;
use crate::scene::Memory;

fn any_of(names: &[String]) -> String {
    format!("the {}", names.join(" or the "))
}

fn names(alerts: &[StandingAlert]) -> String {
    list(alerts.iter().map(|alert| any_of(&alert.names)).collect())
}

pub fn text(result: &AlertOutcome) -> String {
    match result {
        AlertOutcome::Set(_, names) => format!("I will tell you when I see {}.", any_of(names)),
        AlertOutcome::Full => format!("I have {MAX_ALERTS} alerts already. Cancel one first."),
        AlertOutcome::NoRuntime => "Only a running runtime keeps alerts.".into(),
        AlertOutcome::Listed(alerts) if alerts.is_empty() => "No alert is set.".into(),
        AlertOutcome::Listed(alerts) => format!("I am watching for {}.", names(alerts)),
        AlertOutcome::Cancelled(alerts) if alerts.is_empty() => "No such alert is set.".into(),
        AlertOutcome::Cancelled(alerts) => format!("I have stopped watching for {}.", names(alerts)),
    }
}

/// What an alert says when it fires. `objects` correspond to `found`.
pub fn alert(found: &[Found], objects: &[Object], memory: &Memory) -> String {
    let things = list(Group::all(found, objects).iter().map(Group::phrase).collect());
    let when = objects.first().map_or(String::new(), |object| Clock::of(memory).at(object.best.t));
    format!("I saw {things}{when}.")
}
