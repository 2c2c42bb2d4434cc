//! How up to date an answer is, and the warnings that say so.

use super::outcome::Warning;
use super::plan::{Plan, Sighting, Thing};
use super::reading::{Handled, Tense};
use crate::scene::Memory;

/// A live answer whose newest frame is this old carries a warning, if it found nothing or is about the present.
const STALE_S: f64 = 3.0;

impl Plan {
    /// Whether it is a question that cannot be answered without a current view.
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
            Self::Handled(how, ..) => *how == Handled::Held,
            _ => false,
        }
    }

    /// Whether the newest keyframe matters more to its answer than any other, and so should be examined first.
    pub fn wants_the_latest(&self) -> bool {
        let is_last = |thing: &Thing| thing.sighting == Some(Sighting::Last);
        match self {
            Self::Motion(_) => false,
            Self::Find(things) => things.iter().any(is_last),
            Self::Recall(thing) => is_last(thing),
            Self::State(..) | Self::Placed(..) | Self::Handled(..) => true,
            _ => self.needs_the_present(),
        }
    }
}

/// The newest frame that an answer takes into account.
#[derive(Clone, Copy)]
pub struct AsOf {
    /// Its time, in seconds from the first frame.
    pub t: f64,
    /// How long ago that was.
    pub age_s: f64,
}

/// How recent the answer to `plan` is, or `None` if no keyframe has been examined.
pub fn as_of(plan: &Plan, memory: &Memory) -> Option<AsOf> {
    let movements = &memory.movements;
    let seen = memory.keyframes()[memory.examined().next_back()?].until;
    let known = if let Plan::Motion(_) = plan { movements.t } else { seen };
    let known = movements.outage.map_or(known, |(_, since)| known.min(since));
    Some(AsOf { t: known, age_s: (movements.now() - known).max(0.0) })
}

/// The warnings about an outage, a stale view or a backlog that the answer to `plan` needs.
pub fn warnings(plan: &Plan, memory: &Memory, found_nothing: bool) -> Vec<Warning> {
    let Some(AsOf { age_s, .. }) = as_of(plan, memory).filter(|_| plan.is_search()) else { return Vec::new() };
    let matters = found_nothing || plan.wants_the_latest();
    let backlog = Some(memory.backlog()).filter(|count| *count > 0 && matters);
    let stale = match memory.movements.outage {
        Some((outage, _)) => Some(Warning::Outage(outage, age_s)),
        None => (memory.movements.live && matters && age_s >= STALE_S).then_some(Warning::Stale(age_s)),
    };
    stale.into_iter().chain(backlog.map(Warning::Backlog)).collect()
}
