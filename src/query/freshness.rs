//! How much of the present an answer knows.

use super::outcome::Warning;
use super::plan::{Plan, Sighting, Thing};
use super::reading::Tense;
use crate::scene::Memory;

/// A live answer that knows nothing of this many seconds says so, if it found nothing or is about the present.
const STALE_S: f64 = 3.0;

impl Plan {
    /// Whether it is a question that cannot be answered without the present.
    pub fn needs_the_present(&self) -> bool {
        match self {
            Self::Motion(question) => question.present,
            Self::Question(question) | Self::Presence(_, question) | Self::List(_, question) => {
                question.tense == Some(Tense::Now)
            }
            Self::State(.., question) | Self::Placed(.., question) => {
                matches!(question.tense, None | Some(Tense::Now)) && question.time.is_none()
            }
            Self::Count(thing) => thing.sighting == Some(Sighting::Last),
            Self::Handled(how, ..) => *how == super::reading::Handled::Held,
            _ => false,
        }
    }

    /// Whether the newest keyframe may change its answer more than any other.
    pub fn wants_the_latest(&self) -> bool {
        let is_last = |thing: &Thing| thing.sighting == Some(Sighting::Last);
        match self {
            Self::Motion(_) => false,
            Self::Find(things) => things.iter().any(is_last),
            Self::QueryEngine(thing) => is_last(thing),
            Self::State(..) | Self::Placed(..) | Self::Handled(..) => true,
            _ => self.needs_the_present(),
        }
    }
}

/// The `t` of the newest frame that a plan's answer knows of, and how long ago that was.
pub fn as_of(plan: &Plan, memory: &Memory) -> Option<(f64, f64)> {
    let movements = &memory.movements;
    let seen = memory.keyframes()[memory.examined().next_back()?].until;
    let known = if let Plan::Motion(_) = plan { movements.t } else { seen };
    let known = movements.outage.map_or(known, |(_, since)| known.min(since));
    Some((known, (movements.now() - known).max(0.0)))
}

/// What the user must hear about the answer's age.
pub fn warnings(plan: &Plan, memory: &Memory, found_nothing: bool) -> Vec<Warning> {
    let Some((_, age_s)) = as_of(plan, memory).filter(|_| plan.is_search()) else { return Vec::new() };
    let matters = found_nothing || plan.wants_the_latest();
    let backlog = Some(memory.backlog()).filter(|count| *count > 0 && matters);
    let stale = match memory.movements.outage {
        Some((outage, _)) => Some(Warning::Outage(outage, age_s)),
        None => (memory.movements.live && matters && age_s >= STALE_S).then_some(Warning::Stale(age_s)),
    };
    stale.into_iter().chain(backlog.map(Warning::Backlog)).collect()
}
