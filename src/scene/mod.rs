//! What has been seen: which frames are worth keeping, and what is kept of them.

mod memory;
mod movements;
mod pending;
mod reel;
mod selector;
mod tracks;

pub use memory::{Memory, Place};
pub use movements::Movements;
pub use pending::Pending;
pub use reel::Reel;
pub use selector::Selector;
pub use tracks::appearance;

use crate::Frame;
use crate::message::Movers;

/// A frame that was chosen as a keyframe, and has yet to be looked at.
pub struct View {
    /// The picture.
    pub frame: Frame,
    /// How far the camera had panned and tilted since the stream began, in fractions of the picture.
    pub heading: [f32; 2],
    /// What was moving in it.
    pub movers: Movers,
    /// The last moment at which the view was still that of the keyframe before.
    pub unchanged_until: f64,
}
