//! A box tracker's correction on its way from the query lane to the motion lane.

use crate::scene::TrackCorrection;

/// A correction, with the frame for which its position is valid.
#[derive(Clone, Copy)]
pub(super) struct StampedCorrection {
    pub correction: TrackCorrection,
    /// How many frames the motion lane had processed at that frame. The camera's motion up to there has been applied.
    pub frame_count: u64,
}
