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

pub use appearance::{DownsampledFrame, IntegralImage};
pub use box_tracker::{BoxTracker, TrackCorrection};
pub use camera_path::PathStep;
pub use keyframe::{BoxRef, KeyframeCandidate};
pub use memory::{IdleTask, Instance, MAX_COLOUR_DISTANCE, Memory, Pictures, SAME_PLACE_M, Zoom, propagate_box};
pub use movements::Movements;
pub use observation::MAX_BOXES;
pub use outage::{Outage, OutageMonitor};
pub use pending::PendingKeyframes;
pub use sampling::sample_evenly;
pub use selector::KeyframeSelector;
pub use store::NetworkDigests;
pub use tube::Tube;
