//! The scene memory: which frames become keyframes, what is stored of them, and how objects are followed through them.
//!
//! From the bottom up:
//!
//! - `observation`, `keyframe`, `movements` and `camera_path` are the plain data.
//! - `budget` is the eviction policy over that data, and `store` reads and writes it in SQLite.
//! - [`Memory`] owns the data and the store, and links detections into instances.
//! - `tube` and `interpolation` follow one object through memory, and `box_tracker` follows it in live frames.
//!
//! The motion lane runs `selector`, `outage`, `pending`, `movements` and `box_tracker`. The rest is the query lane's.

mod align;
mod appearance;
mod box_tracker;
mod budget;
mod camera_path;
pub mod colour;
mod interpolation;
mod keyframe;
mod memory;
mod movements;
mod observation;
mod outage;
mod pending;
mod raw_frames;
mod sampling;
mod selector;
mod store;
mod tube;

pub use appearance::{Integral, Reduced};
pub use box_tracker::{BoxTracker, TrackCorrection};
pub use camera_path::Step;
pub use keyframe::{BoxRef, KeyframeCandidate};
pub use memory::{IdleTask, Instance, Memory, Pictures, SAME_COLOURS, SAME_PLACE_M, Zoom, carried_to};
pub use movements::Movements;
pub use observation::MOST_BOXES;
pub use outage::{Outage, OutageMonitor};
pub use pending::PendingKeyframes;
pub use sampling::spread;
pub use selector::KeyframeSelector;
pub use store::Networks;
pub use tube::Tube;
