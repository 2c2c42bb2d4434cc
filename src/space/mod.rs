//! From a box to a point in metres: the depth picture and the camera's pose that belong to a frame.

mod depth;
mod poses;
mod sensors;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use depth::Depth;
use poses::{CameraPose, to_map};
pub use sensors::{Sensors, Topics};
use serde::{Deserialize, Serialize};

use crate::Rect;
use crate::frame::{Lens, Mount};
use crate::message::ros::Pose;

/// A depth picture or a lone pose belongs to a frame within this time of it: one and a half frames at 30 a second.
const SAME_MOMENT_NS: u64 = 50_000_000;
/// A box takes the position of a measured one that overlaps it this much.
const SAME_BOX: f32 = 0.6;

/// Where a keyframe's boxes were.
#[derive(Clone, Serialize, Deserialize)]
pub struct Located {
    /// The camera's optical frame.
    pub frame: String,
    /// One for each box.
    pub points: Vec<Option<[f32; 3]>>,
    /// Those boxes. They outlast a change of detector, since the depth picture is not kept.
    #[serde(default)]
    pub boxes: Vec<Rect>,
    /// The map's frame, and the camera in it.
    pub map: Option<(String, Pose)>,
}

impl Located {
    /// The point of the measured box that is most nearly `rect`.
    pub fn point(&self, rect: Rect) -> Option<[f32; 3]> {
        let (nearest, point) =
            self.boxes.iter().zip(&self.points).max_by(|a, b| a.0.iou(rect).total_cmp(&b.0.iou(rect)))?;
        point.filter(|_| nearest.iou(rect) >= SAME_BOX)
    }

    /// The map's frame, and that point in it.
    pub fn in_map(&self, rect: Rect) -> Option<(&String, [f64; 3])> {
        let (map, pose) = self.map.as_ref()?;
        Some((map, to_map(*pose, self.point(rect)?)))
    }
}

#[derive(Clone, Default)]
struct Nearest {
    depth: Option<Arc<Depth>>,
    lens: Option<Lens>,
    pose: Option<CameraPose>,
}

/// The depth and the pose nearest to one frame. They may come after it, so they are filled in as they do.
pub struct SpatialContext {
    stamp_ns: u64,
    frame: String,
    /// The standard library's, which keeps [`crate::Frame`] unwind-safe.
    nearest: Mutex<Nearest>,
}

impl std::fmt::Debug for SpatialContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Surround({})", self.stamp_ns)
    }
}

impl SpatialContext {
    fn new(stamp_ns: u64, frame: String) -> Self {
        Self { stamp_ns, frame, nearest: Mutex::default() }
    }

    fn nearest(&self) -> MutexGuard<'_, Nearest> {
        self.nearest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn offer_depth(&self, depth: &Arc<Depth>) {
        let slot = &mut self.nearest().depth;
        let gap = |depth: &Depth| depth.header.time_ns().abs_diff(self.stamp_ns);
        if gap(depth) <= slot.as_deref().map_or(SAME_MOMENT_NS, gap) {
            *slot = Some(depth.clone());
        }
    }

    /// 0 with no depth, 1 with depth and a lens, and 2 with a pose as well.
    pub fn completeness(&self) -> u8 {
        let nearest = self.nearest();
        if nearest.depth.is_some() && nearest.lens.is_some() { 1 + u8::from(nearest.pose.is_some()) } else { 0 }
    }

    /// `boxes` are on the picture as `mount` turned it, whose height over its width is `aspect`.
    pub fn locate(&self, boxes: Vec<Rect>, mount: Mount, aspect: f32) -> Option<Located> {
        let Nearest { depth, lens, pose } = self.nearest().clone();
        let (depth, lens) = depth.zip(lens)?;
        let map = depth.decode().inspect_err(|why| tracing::warn!("a depth picture is not used: {why}")).ok()?;
        let [width, height] = mount.sides([map.width, map.height]);
        if (height as f32 / width as f32 / aspect - 1.0).abs() > 0.02 {
            tracing::warn!(
                "depth of {}x{} has another shape than the frames, so it is not used",
                map.width,
                map.height
            );
            return None;
        }
        Some(Located {
            frame: self.frame.clone(),
            points: boxes.iter().map(|rect| map.point(&lens, mount.undo(*rect))).collect(),
            boxes,
            map: pose.map(|camera| (camera.map, camera.body)),
        })
    }
}
