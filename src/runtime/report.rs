//! What the motion lane reports to the query lane.

use crate::scene::{KeyframeCandidate, Movements, Outage, PendingKeyframes};

/// Everything since the last report was read, merged into one message. Each field is bounded, however long that takes.
#[derive(Default)]
pub(super) struct Report {
    /// How many frames it covers. If none, `movements` and `outage` are stale.
    pub frames: u64,
    pub movements: Movements,
    /// See [`crate::scene::OutageMonitor::check`].
    pub outage: Option<(Outage, f64)>,
    pub keyframes: PendingKeyframes,
    /// A frame that was captured for the fresh queries.
    pub snapshot: Option<KeyframeCandidate>,
    /// See [`crate::scene::KeyframeSelector::unchanged_until`].
    pub unchanged_until: Option<f64>,
}
