//! From a box to a point in metres: the depth picture and the camera's pose that belong to a frame.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use crate::Rect;
use crate::frame::Mount;
use crate::message::ros::{self, CameraInfo, Image, Pose, PoseStamped};

/// A depth picture or a lone pose belongs to a frame within this time of it: one and a half frames at 30 a second.
const SAME_MOMENT_NS: u64 = 50_000_000;
/// Poses on either side of a frame are blended if they are no further apart than this.
const BLENDED_NS: u64 = 500_000_000;
/// Depth is read on a grid of this side, over the middle half of a box.
const GRID: usize = 15;
/// The share of those samples that must be within [`AGREEMENT`] of their median. Less means holes, or that the box's
/// middle shows as much of what is behind the object as of the object.
const QUORUM: f32 = 0.5;
const AGREEMENT: f32 = 0.15;
/// A box takes the position of a measured one that overlaps it this much.
const SAME_BOX: f32 = 0.6;
/// 16-bit depth saturates at 65.535 m.
const RANGE_M: std::ops::Range<f32> = 0.01..65.0;

/// A depth picture, as it came.
pub struct Depth {
    pub stamp_ns: u64,
    message: Vec<u8>,
}

impl Depth {
    /// Takes a `sensor_msgs/Image`.
    pub fn new(message: Vec<u8>) -> Result<Self, String> {
        let image: Image = ros::decode(&message).ok_or("it is not a sensor_msgs/Image")?;
        let bytes = pixel_bytes(&image).ok_or(format!("its encoding is {:?}, not 16UC1 or 32FC1", image.encoding))?;
        let stamp_ns = image.header.stamp_ns().ok_or("its header has no stamp")?;
        if image.is_whole(bytes) { Ok(Self { stamp_ns, message }) } else { Err("it is cut short".into()) }
    }
}

fn pixel_bytes(image: &Image) -> Option<usize> {
    match image.encoding.as_str() {
        "16UC1" | "mono16" => Some(2),
        "32FC1" => Some(4),
        _ => None,
    }
}

fn metres(image: &Image, [x, y]: [f32; 2]) -> Option<f32> {
    let [x, y] =
        [(x, image.width), (y, image.height)].map(|(at, side)| ((at * side as f32) as u32).min(side - 1) as usize);
    let size = pixel_bytes(image)?;
    let metres = match (&image.data[y * image.step as usize + x * size..][..size], image.is_bigendian != 0) {
        (&[a, b], false) | (&[b, a], true) => f32::from(u16::from_le_bytes([a, b])) / 1000.0,
        (&[a, b, c, d], false) | (&[d, c, b, a], true) => f32::from_le_bytes([a, b, c, d]),
        _ => return None,
    };
    RANGE_M.contains(&metres).then_some(metres)
}

/// A pinhole, in fractions of the picture.
#[derive(Clone, Copy)]
pub struct Pinhole {
    focal: [f32; 2],
    centre: [f32; 2],
}

impl Pinhole {
    /// There is none for a camera that is not calibrated.
    pub fn new(CameraInfo { width, height, k, .. }: &CameraInfo) -> Option<Self> {
        let [width, height] = [*width, *height].map(f64::from);
        // ROS counts from the middle of the first pixel.
        let all @ [fx, fy, cx, cy] =
            [k[0] / width, k[4] / height, (k[2] + 0.5) / width, (k[5] + 0.5) / height].map(|value| value as f32);
        (all.iter().all(|value| value.is_finite()) && fx.min(fy) > 0.0)
            .then_some(Self { focal: [fx, fy], centre: [cx, cy] })
    }

    fn point(self, depth: &Image, Rect(rect): Rect) -> Option<[f32; 3]> {
        let along = |axis: usize, share: f32| rect[axis] + share * (rect[axis + 2] - rect[axis]);
        let share = |index: usize| 0.25 + 0.5 * index as f32 / (GRID - 1) as f32;
        let mut found: Vec<f32> = (0..GRID * GRID)
            .filter_map(|at| metres(depth, [along(0, share(at % GRID)), along(1, share(at / GRID))]))
            .collect();
        found.sort_by(f32::total_cmp);
        let z = *found.get(found.len() / 2)?;
        let agreeing = found.iter().filter(|other| (*other - z).abs() <= AGREEMENT * z).count();
        let [x, y] = [0, 1].map(|axis| (along(axis, 0.5) - self.centre[axis]) / self.focal[axis] * z);
        (agreeing as f32 > QUORUM * (GRID * GRID) as f32)
            .then_some([x, y, z])
            .filter(|_| x.is_finite() && y.is_finite())
    }
}

/// The same pose with a unit quaternion. There is none if it is not a pose at all.
pub fn normalised(Pose { position, orientation }: Pose) -> Option<Pose> {
    let length = orientation.iter().map(|part| part * part).sum::<f64>().sqrt();
    (length.is_finite() && length > 0.5 && position.iter().all(|at| at.is_finite()))
        .then(|| Pose { position, orientation: orientation.map(|part| part / length) })
}

fn blend(from: Pose, to: Pose, share: f64) -> Option<Pose> {
    // A quaternion and its negative are the same turn.
    let sign = from.orientation.iter().zip(to.orientation).map(|(a, b)| a * b).sum::<f64>().signum();
    normalised(Pose {
        position: std::array::from_fn(|i| from.position[i] + share * (to.position[i] - from.position[i])),
        orientation: std::array::from_fn(|i| (1.0 - share) * from.orientation[i] + share * sign * to.orientation[i]),
    })
}

/// Takes a point of the optical frame (right, down, forward) to the map. `pose` has ROS's body axes (forward, left, up).
pub fn to_map(pose: Pose, [right, down, forward]: [f32; 3]) -> [f64; 3] {
    let cross =
        |a: [f64; 3], b: [f64; 3]| [0, 1, 2].map(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
    let (point, [x, y, z, w]) = ([forward, -right, -down].map(f64::from), pose.orientation);
    let once = cross([x, y, z], point);
    let twice = cross([x, y, z], once);
    [0, 1, 2].map(|i| pose.position[i] + point[i] + 2.0 * (w * once[i] + twice[i]))
}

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

#[derive(Default)]
struct Nearest {
    depth: Option<(Arc<Depth>, Pinhole)>,
    /// The last pose up to the frame, and the first after it.
    poses: [Option<(u64, Arc<PoseStamped>)>; 2],
}

/// The depth and the poses nearest to one frame. They may come after it, so they are filled in as they do.
pub struct Surround {
    stamp_ns: u64,
    frame: String,
    /// The standard library's, which keeps [`crate::Frame`] unwind-safe.
    nearest: Mutex<Nearest>,
}

impl std::fmt::Debug for Surround {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Surround({})", self.stamp_ns)
    }
}

impl Surround {
    pub fn new(stamp_ns: u64, frame: String) -> Self {
        Self { stamp_ns, frame, nearest: Mutex::default() }
    }

    fn nearest(&self) -> MutexGuard<'_, Nearest> {
        self.nearest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn offer_depth(&self, depth: &Arc<Depth>, lens: Pinhole) {
        let (slot, gap) = (&mut self.nearest().depth, |depth: &Depth| depth.stamp_ns.abs_diff(self.stamp_ns));
        if gap(depth) <= slot.as_ref().map_or(SAME_MOMENT_NS, |(held, _)| gap(held)) {
            *slot = Some((depth.clone(), lens));
        }
    }

    pub fn offer_pose(&self, stamp_ns: u64, pose: &Arc<PoseStamped>) {
        let slot = &mut self.nearest().poses[usize::from(stamp_ns > self.stamp_ns)];
        if stamp_ns.abs_diff(self.stamp_ns)
            <= slot.as_ref().map_or(BLENDED_NS, |(held, _)| held.abs_diff(self.stamp_ns))
        {
            *slot = Some((stamp_ns, pose.clone()));
        }
    }

    fn pose(&self, poses: &[Option<(u64, Arc<PoseStamped>)>; 2]) -> Option<(Arc<PoseStamped>, Pose)> {
        match poses {
            [Some((early, from)), Some((late, to))]
                if late - early <= BLENDED_NS && from.header.frame_id == to.header.frame_id =>
            {
                Some((from.clone(), blend(from.pose, to.pose, (self.stamp_ns - early) as f64 / (late - early) as f64)?))
            }
            _ => (poses.iter().flatten().find(|(stamp_ns, _)| stamp_ns.abs_diff(self.stamp_ns) <= SAME_MOMENT_NS))
                .map(|(_, near)| (near.clone(), near.pose)),
        }
    }

    /// 0 with no depth, 1 with depth, and 2 with a pose as well.
    pub fn completeness(&self) -> u8 {
        let nearest = self.nearest();
        if nearest.depth.is_some() { 1 + u8::from(self.pose(&nearest.poses).is_some()) } else { 0 }
    }

    /// `boxes` are on the picture as `mount` turned it, whose height over its width is `aspect`.
    pub fn locate(&self, boxes: Vec<Rect>, mount: Mount, aspect: f32) -> Option<Located> {
        let nearest = self.nearest();
        let ((depth, lens), pose) = (nearest.depth.clone()?, self.pose(&nearest.poses));
        drop(nearest);
        let image: Image = ros::decode(&depth.message)?;
        let [width, height] = mount.sides([image.width as usize, image.height as usize]);
        if (height as f32 / width as f32 / aspect - 1.0).abs() > 0.02 {
            tracing::warn!(
                "depth of {}x{} has another shape than the frames, so it is not used",
                image.width,
                image.height
            );
            return None;
        }
        Some(Located {
            frame: self.frame.clone(),
            points: boxes.iter().map(|rect| lens.point(&image, mount.undo(*rect))).collect(),
            boxes,
            map: pose.map(|(near, pose)| (near.header.frame_id.clone(), pose)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::ros::Header;

    const WHOLE: Rect = Rect([0.0, 0.0, 1.0, 1.0]);

    fn point(millimetres: impl Fn(usize) -> u16, rect: Rect) -> Option<[f32; 3]> {
        let data: Vec<u8> = (0..100 * 100).flat_map(|at| millimetres(at % 100).to_be_bytes()).collect();
        let (header, encoding) = (Header::new(1, "eye"), "16UC1".into());
        let image = Image { header, height: 100, width: 100, encoding, is_bigendian: 1, step: 200, data: &data };
        Pinhole { focal: [0.5; 2], centre: [0.5; 2] }.point(&image, rect)
    }

    #[test]
    fn depth_that_is_missing_saturated_or_scattered_gives_no_point() {
        assert_eq!(point(|_| 2000, Rect([0.5, 0.0, 1.0, 0.5])), Some([1.0, -1.0, 2.0]));
        assert_eq!(point(|x| if x % 5 == 0 { 0 } else { 2000 }, WHOLE), Some([0.0, 0.0, 2.0]));
        assert_eq!(point(|x| if x < 60 { 0 } else { 2000 }, WHOLE), None);
        assert_eq!(point(|_| u16::MAX, WHOLE), None);
        assert_eq!(point(|x| [1000, 2000, 4000][(x / 17 + 1) % 3], WHOLE), None);
    }

    #[test]
    fn poses_are_blended_across_a_short_gap_only() {
        let turned = |x: f64, w: f64, z: f64| {
            let pose = Pose { position: [x, 0.0, 0.0], orientation: [0.0, 0.0, z, w] };
            Arc::new(PoseStamped { header: Header::default(), pose })
        };
        for (gap_ms, expected) in [(200, Some([1.0, 3.0, 0.0])), (400, None)] {
            let frame = Surround::new(1_000_000_000, String::new());
            frame.offer_pose((1000 - gap_ms) * 1_000_000, &turned(0.0, 1.0, 0.0));
            frame.offer_pose((1000 + gap_ms) * 1_000_000, &turned(2.0, 0.0, 1.0));
            let ahead = frame.pose(&frame.nearest().poses).map(|(_, pose)| to_map(pose, [0.0, 0.0, 3.0]));
            assert_eq!(ahead.map(|point| point.map(|at| (at * 1e6).round() / 1e6)), expected);
        }
    }
}
