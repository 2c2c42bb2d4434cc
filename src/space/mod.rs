//! From a box to a point in metres: the depth picture and the camera's pose that belong to a frame.

mod poses;
mod sensors;

use poses::to_map;
pub use sensors::{Sensors, Topics};
use serde::{Deserialize, Serialize};

use crate::Rect;
use crate::frame::Mount;
use crate::frame::spatial::Readings;
pub(crate) use crate::frame::{Depth, SpatialContext};
use crate::message::ros::Pose;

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

impl SpatialContext {
    /// `boxes` are on the picture as `mount` turned it, whose height over its width is `aspect`.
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
            points: boxes.iter().map(|rect| map.point(&lens, mount.undo(*rect))).collect(),
            boxes,
            map: pose.map(|camera| (camera.map, camera.body)),
        })
    }
}
