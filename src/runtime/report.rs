//! What the motion lane tells the query lane.

use crate::scene::{KeyframeCandidate, Movements, Outage, PendingKeyframes};

/// All that has happened since the last one was read. However long that takes, each part keeps within its own bound.
#[derive(Default)]
pub(super) struct Report {
    /// The frames that it covers. With none, `movements` and `outage` are stale.
    pub frames: u64,
    pub movements: Movements,
    /// See [`crate::scene::OutageMonitor::check`].
    pub outage: Option<(Outage, f64)>,
    pub keyframes: PendingKeyframes,
    /// For the fresh queries.
    pub snapshot: Option<KeyframeCandidate>,
    /// See [`crate::scene::KeyframeSelector::unchanged_until`].
    pub unchanged_until: Option<f64>,
}
