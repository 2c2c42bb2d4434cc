//! The depth picture, lens and camera pose that belong to one frame. `space` fills them in and reads them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Depth, Lens};
use crate::message::ros::Pose;

/// A depth picture or a lone pose is matched to a frame whose stamp is this close: one and a half frames at 30 fps.
pub const SYNC_TOLERANCE_NS: u64 = 50_000_000;

/// The pose of the camera in a map.
#[derive(Clone)]
pub struct CameraPose {
    /// The name of the map's coordinate frame.
    pub map: String,
    /// The pose of the camera's body axes (forward, left, up).
    pub body: Pose,
}

/// The sensor readings whose stamps are nearest to a frame's, of those that have arrived so far.
#[derive(Clone, Default)]
pub struct Readings {
    pub depth: Option<Arc<Depth>>,
    pub lens: Option<Lens>,
    pub pose: Option<CameraPose>,
}

/// One frame's depth, lens and pose. They may arrive after the frame does, so they are shared and filled in later.
pub struct SpatialContext {
    pub stamp_ns: u64,
    /// The name of the camera's optical frame.
    pub frame_id: String,
    /// The standard library's mutex, unlike `parking_lot`'s, keeps [`super::Frame`] unwind-safe.
    readings: Mutex<Readings>,
}

impl std::fmt::Debug for SpatialContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SpatialContext({})", self.stamp_ns)
    }
}

impl SpatialContext {
    pub fn new(stamp_ns: u64, frame_id: String) -> Self {
        Self { stamp_ns, frame_id, readings: Mutex::default() }
    }

    pub fn readings(&self) -> MutexGuard<'_, Readings> {
        self.readings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps `depth` if it is within the tolerance, and at least as near in time as the one that is held.
    pub fn offer_depth(&self, depth: &Arc<Depth>) {
        let slot = &mut self.readings().depth;
        let gap = |depth: &Depth| depth.header.time_ns().abs_diff(self.stamp_ns);
        if gap(depth) <= slot.as_deref().map_or(SYNC_TOLERANCE_NS, gap) {
            *slot = Some(depth.clone());
        }
    }

    /// Returns 0 if the depth or the lens is missing, 1 if it has both, and 2 if it has a pose as well.
    pub fn completeness(&self) -> u8 {
        let readings = self.readings();
        if readings.depth.is_some() && readings.lens.is_some() { 1 + u8::from(readings.pose.is_some()) } else { 0 }
    }
}
