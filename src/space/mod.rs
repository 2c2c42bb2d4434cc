//! Locates boxes in 3D, from the depth image and the camera pose that are synchronised with their frame.

mod poses;
mod sensors;

use poses::to_map;
pub use sensors::{SensorSynchroniser, Topics};
use serde::{Deserialize, Serialize};

use crate::Rect;
use crate::frame::Mount;
use crate::frame::spatial::Readings;
pub(crate) use crate::frame::{Depth, SpatialContext};
use crate::message::ros::Pose;

/// A box takes the position of a measured box with which it has at least this IoU.
const MIN_IOU: f32 = 0.6;

/// The 3D positions of a keyframe's boxes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Located {
    /// The name of the camera's optical frame.
    pub frame: String,
    /// Each box's point in that frame, in metres, if it could be measured.
    pub points: Vec<Option<[f32; 3]>>,
    /// The boxes that were measured. They are kept across a change of detector, because the depth image is not stored.
    #[serde(default)]
    pub boxes: Vec<Rect>,
    /// The name of the map's frame, and the camera's pose in it.
    pub map: Option<(String, Pose)>,
}

impl Located {
    /// The point of the measured box that has the highest IoU with `rect`.
    pub fn point(&self, rect: Rect) -> Option<[f32; 3]> {
        let (nearest, point) =
            self.boxes.iter().zip(&self.points).max_by(|a, b| a.0.iou(rect).total_cmp(&b.0.iou(rect)))?;
        point.filter(|_| nearest.iou(rect) >= MIN_IOU)
    }

    /// The name of the map's frame, and [`Self::point`] in that frame.
    pub fn in_map(&self, rect: Rect) -> Option<(&String, [f64; 3])> {
        let (map, pose) = self.map.as_ref()?;
        Some((map, to_map(*pose, self.point(rect)?)))
    }
}

impl SpatialContext {
    /// Measures `boxes`, which are on the picture after `mount` made it upright. `aspect` is its height over its width.
    pub fn locate(&self, boxes: Vec<Rect>, mount: Mount, aspect: f32) -> Option<Located> {
        let Readings { depth, lens, pose } = self.readings().clone();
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
            frame: self.frame_id.clone(),
            points: boxes.iter().map(|rect| map.point(&lens, mount.to_stored_rect(*rect))).collect(),
            boxes,
            map: pose.map(|camera| (camera.map, camera.body)),
        })
    }
}
