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
mod originals;
mod outage;
mod path;
mod pending;
mod pictures;
mod reel;
mod selector;
mod sight;
mod store;
mod track;
mod tube;

pub use appearance::{Integral, Reduced};
pub use closer::{Chore, Zoom};
pub use follower::{Fix, Follower};
pub use instance::{Instance, SAME_COLOURS, SAME_PLACE_M};
pub use memory::{Memory, Networks, Place};
pub use movements::Movements;
pub use outage::{Monitor, Outage};
pub use path::Step;
pub use pending::Pending;
pub use pictures::Pictures;
pub use reel::{Reel, spread};
pub use selector::Selector;
pub use sight::MOST_BOXES;
pub use track::carried_to;
pub use tube::{Bearing, Tube};

use crate::Frame;
use crate::message::Movers;

/// A frame that was chosen as a keyframe, and has yet to be looked at.
#[derive(Clone)]
pub struct View {
    /// The picture.
    pub frame: Frame,
    /// What was moving in it.
    pub movers: Movers,
    /// The last moment at which the view was still that of the keyframe before.
    pub unchanged_until: f64,
}
