//! What has been seen: which frames are worth keeping, and what is kept of them.

mod align;
mod appearance;
mod budget;
mod closer;
pub mod colour;
mod files;
mod follower;
mod forget;
mod instance;
mod intake;
mod memory;
mod movements;
mod observation;
mod originals;
mod outage;
mod path;
mod pending;
mod pictures;
mod sampling;
mod selector;
mod store;
mod track;
mod tube;

pub use appearance::{Integral, Reduced};
pub use closer::{IdleTask, Zoom};
pub use follower::{BoxTracker, TrackCorrection};
pub use instance::{Instance, SAME_COLOURS, SAME_PLACE_M};
pub use memory::{BoxRef, Memory, Networks};
pub use movements::Movements;
pub use observation::MOST_BOXES;
pub use outage::{Outage, OutageMonitor};
pub use path::Step;
pub use pending::PendingKeyframes;
pub use pictures::Pictures;
pub use sampling::spread;
pub use selector::KeyframeSelector;
pub use track::carried_to;
pub use tube::{Bearing, Tube};

use crate::Frame;
use crate::message::Movers;

/// A frame that was chosen as a keyframe, and has yet to be looked at.
#[derive(Clone)]
pub struct KeyframeCandidate {
    /// The picture.
    pub frame: Frame,
    /// What was moving in it.
    pub movers: Movers,
    /// The last moment at which the view was still that of the keyframe before.
    pub unchanged_until: f64,
}
