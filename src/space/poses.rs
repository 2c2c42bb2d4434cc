//! Looks up the camera's pose in the map, from TF or from a pose topic.

use std::collections::{HashMap, VecDeque};

use crate::frame::spatial::{CameraPose, SYNC_TOLERANCE_NS};
use crate::message::ros::{self, Odometry, Pose, PoseStamped, PoseWithCovarianceStamped, TransformStamped};

/// Poses on either side of a frame are interpolated if they are no further apart than this.
const MAX_INTERPOLATION_GAP_NS: u64 = 500_000_000;
/// A localiser corrects `odom` seldom and by little, so its last correction holds for as long as tf2 would keep it.
const ODOM_CORRECTION_NS: u64 = 10_000_000_000;
/// A pose that is this much older than the newest means that the clock has started again.
const RESTART_NS: u64 = 2_000_000_000;
/// The poses that are buffered for each TF frame: four seconds at 500 Hz.
const MAX_POSES: usize = 2048;
const MAX_FRAMES: usize = 1024;
/// A longer path to the root is taken for a cycle.
const MAX_LINKS: usize = 64;
/// The body's axes (forward, left, up) in the optical frame (right, down, forward).
const BODY_IN_OPTICAL: Pose = Pose { position: [0.0; 3], orientation: [0.5, -0.5, 0.5, 0.5] };

fn cross(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    [0, 1, 2].map(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])
}

/// Rotates and translates `point` by `pose`.
fn apply(pose: Pose, point: [f64; 3]) -> [f64; 3] {
    let [x, y, z, w] = pose.orientation;
    let once = cross([x, y, z], point);
    let twice = cross([x, y, z], once);
    [0, 1, 2].map(|i| pose.position[i] + point[i] + 2.0 * (w * once[i] + twice[i]))
}

/// The product of two rigid transforms: given B's pose in A (`outer`) and C's in B (`inner`), returns C's in A.
fn compose(outer: Pose, inner: Pose) -> Pose {
    let [a @ .., a_w] = outer.orientation;
    let [b @ .., b_w] = inner.orientation;
    let [x, y, z] = [0, 1, 2].map(|i| a_w * b[i] + b_w * a[i] + cross(a, b)[i]);
    let w = a_w * b_w - (0..3).map(|i| a[i] * b[i]).sum::<f64>();
    Pose { position: apply(outer, inner.position), orientation: [x, y, z, w] }
}

fn inverse(Pose { position, orientation: [x, y, z, w] }: Pose) -> Pose {
    compose(Pose { position: [0.0; 3], orientation: [-x, -y, -z, w] }, Pose::at(position.map(|at| -at)))
}

/// The same pose with a unit quaternion. Returns `None` if it is not finite, or its quaternion is far too short.
fn normalised(Pose { position, orientation }: Pose) -> Option<Pose> {
    let length = orientation.iter().map(|part| part * part).sum::<f64>().sqrt();
    (length.is_finite() && length > 0.5 && position.iter().all(|at| at.is_finite()))
        .then(|| Pose { position, orientation: orientation.map(|part| part / length) })
}

/// Interpolates the position linearly, and the orientation by normalised linear interpolation (nlerp).
fn interpolate(from: Pose, to: Pose, share: f64) -> Option<Pose> {
    // A quaternion and its negative are the same rotation.
    let sign = from.orientation.iter().zip(to.orientation).map(|(a, b)| a * b).sum::<f64>().signum();
    normalised(Pose {
        position: std::array::from_fn(|i| from.position[i] + share * (to.position[i] - from.position[i])),
        orientation: std::array::from_fn(|i| (1.0 - share) * from.orientation[i] + share * sign * to.orientation[i]),
    })
}

/// Takes a point of the optical frame (right, down, forward) to the map. `body` has ROS's body axes (forward, left, up).
pub fn to_map(body: Pose, [right, down, forward]: [f32; 3]) -> [f64; 3] {
    apply(body, [forward, -right, -down].map(f64::from))
}

/// ROS 1 lets a frame's name start with a slash.
fn without_slash(frame: &str) -> &str {
    frame.trim_start_matches('/')
}

fn is_named(frame: &str, name: &str) -> bool {
    frame.rsplit('/').next() == Some(name)
}

/// An edge of the TF tree: the poses of one frame in its parent, sorted by stamp.
#[derive(Default)]
struct Link {
    parent: String,
    is_static: bool,
    poses: VecDeque<(u64, Pose)>,
}

impl Link {
    fn add(&mut self, PoseStamped { header, pose }: PoseStamped, is_static: bool) -> Result<(), String> {
        let pose = normalised(pose).ok_or("it is not a position and a rotation")?;
        let stamp_ns = header.time_ns();
        let has_restarted = self.poses.back().is_some_and(|(newest, _)| stamp_ns + RESTART_NS < *newest);
        if is_static || has_restarted || self.parent != without_slash(&header.frame_id) {
            *self = Self { parent: without_slash(&header.frame_id).into(), is_static, poses: VecDeque::new() };
        }
        self.poses.insert(self.poses.partition_point(|(known, _)| *known <= stamp_ns), (stamp_ns, pose));
        self.poses.drain(..self.poses.len().saturating_sub(MAX_POSES));
        Ok(())
    }

    /// The pose at `stamp_ns`: interpolated, or else a neighbour that is near enough. `child` is the frame's name.
    fn at(&self, stamp_ns: u64, child: &str) -> Result<Pose, String> {
        let (max_gap_ns, tolerance_ns) = if self.is_static {
            (0, u64::MAX)
        } else if is_named(child, "odom") {
            (ODOM_CORRECTION_NS, ODOM_CORRECTION_NS)
        } else {
            (MAX_INTERPOLATION_GAP_NS, SYNC_TOLERANCE_NS)
        };
        let next = self.poses.partition_point(|(known, _)| *known <= stamp_ns);
        let pose = match [next.checked_sub(1), Some(next)].map(|index| self.poses.get(index?)) {
            [Some(&(early, from)), Some(&(late, to))] if late - early <= max_gap_ns => {
                interpolate(from, to, (stamp_ns - early) as f64 / (late - early) as f64)
            }
            both => both
                .into_iter()
                .flatten()
                .find(|(known, _)| known.abs_diff(stamp_ns) <= tolerance_ns)
                .map(|near| near.1),
        };
        pose.ok_or_else(|| format!("no pose of {child} in {} is stamped near the frames", self.parent))
    }
}

#[derive(Default)]
pub struct PoseBuffer {
    /// The TF tree, keyed by each link's child frame.
    tree: HashMap<String, Link>,
    /// The poses from a pose topic, and the child frame that its messages name.
    topic: Option<(Link, String)>,
    /// The frame whose poses that topic gives, if the user has named it.
    pose_child_frame: Option<String>,
}

impl PoseBuffer {
    /// With `has_topic`, the pose must come from the pose topic, and never from TF alone.
    pub fn new(has_topic: bool, pose_child_frame: Option<String>) -> Self {
        Self { topic: has_topic.then(Default::default), pose_child_frame, ..Self::default() }
    }

    /// Whether there is a pose topic or a dynamic transform, from which a camera pose may be expected.
    pub fn has_dynamic_source(&self) -> bool {
        self.topic.is_some() || self.tree.values().any(|link| !link.is_static)
    }

    /// Takes a `tf2_msgs/TFMessage`. A bad transform does not keep the others out.
    pub fn add_transforms(&mut self, message: &[u8], is_static: bool) -> Result<(), String> {
        let transforms: Vec<TransformStamped> = ros::decode_whole(message).ok_or("it is not a TFMessage")?;
        let mut result = Ok(());
        for TransformStamped { header, child_frame_id, pose } in transforms {
            let child = without_slash(&child_frame_id);
            if self.tree.len() < MAX_FRAMES || self.tree.contains_key(child) {
                let added = self.tree.entry(child.into()).or_default().add(PoseStamped { header, pose }, is_static);
                if added.is_err() {
                    result = added;
                }
            }
        }
        result
    }

    /// Takes a message of any of [`ros::POSES`].
    pub fn add_pose(&mut self, message: &[u8]) -> Result<(), String> {
        let with_covariance = || ros::decode_whole(message).map(|pose: PoseWithCovarianceStamped| pose.stamped);
        let (pose, child) = match ros::decode_whole::<Odometry>(message).map(|odometry| odometry.transform) {
            Some(TransformStamped { header, child_frame_id, pose }) => (PoseStamped { header, pose }, child_frame_id),
            None => {
                let pose = ros::decode_whole(message).or_else(with_covariance);
                (pose.ok_or("it is not a PoseStamped, a PoseWithCovarianceStamped or an Odometry")?, String::new())
            }
        };
        let (link, known_child) = self.topic.get_or_insert_default();
        *known_child = child;
        link.add(pose, false)
    }

    /// `frame`, its parent, and so on to the root.
    fn ancestors<'a>(&'a self, frame: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(frame), |frame| Some(&self.tree.get(*frame)?.parent[..])).take(MAX_LINKS)
    }

    /// The pose of `frame` in `ancestor`.
    fn in_ancestor(&self, frame: &str, ancestor: &str, stamp_ns: u64) -> Result<Pose, String> {
        let mut pose = Pose::at([0.0; 3]);
        for child in self.ancestors(frame).take_while(|name| *name != ancestor) {
            if let Some(link) = self.tree.get(child) {
                pose = compose(link.at(stamp_ns, child)?, pose);
            }
        }
        Ok(pose)
    }

    /// The name of the map's frame, and the pose of `camera` in it, from TF alone.
    fn by_tree(&self, camera: &str, stamp_ns: u64) -> Result<(&str, Pose), String> {
        let links = || self.ancestors(camera).filter_map(|frame| self.tree.get(frame));
        let map = links().find(|link| is_named(&link.parent, "map")).or(links().last()).map(|link| &link.parent[..]);
        // A robot's own fixed links say nothing of where it is.
        let is_world = |map: &&str| {
            links().any(|link| !link.is_static) || ["map", "odom", "world"].iter().any(|name| is_named(map, name))
        };
        let map = map.filter(is_world).ok_or_else(|| format!("TF does not lead from the frame {camera:?} to a map"))?;
        Ok((map, self.in_ancestor(camera, map, stamp_ns)?))
    }

    /// The camera's pose at `stamp_ns`, or why it is unknown. `camera` is the `frame_id` of its images.
    pub fn camera(&self, camera: &str, stamp_ns: u64) -> Result<CameraPose, String> {
        let camera = without_slash(camera);
        // Pictures should name an optical frame, but simulators often name this one, which has the body's axes.
        let has_body_axes = is_named(camera, "camera_link");
        let body = |pose: Pose| if has_body_axes { pose } else { compose(pose, BODY_IN_OPTICAL) };
        let Some((link, child)) = &self.topic else {
            return self.by_tree(camera, stamp_ns).map(|(map, pose)| CameraPose { map: map.into(), body: body(pose) });
        };
        if link.poses.is_empty() {
            return Err("nothing has come on --ros-pose".into());
        }
        let posed = without_slash(self.pose_child_frame.as_ref().unwrap_or(child));
        let pose = link.at(stamp_ns, if posed.is_empty() { "the camera" } else { posed })?;
        let common = self.ancestors(camera).find(|frame| self.ancestors(posed).any(|other| other == *frame));
        let body = match common.filter(|_| !posed.is_empty()) {
            Some(common) => {
                let common_in_posed = inverse(self.in_ancestor(posed, common, stamp_ns)?);
                body(compose(pose, compose(common_in_posed, self.in_ancestor(camera, common, stamp_ns)?)))
            }
            None if posed.is_empty() || is_named(posed, "camera_link") => pose,
            None => {
                return Err(format!(
                    "the poses are of {posed}, and TF does not lead from there to {camera}; \
                     if they are of the camera's body, give --ros-pose-frame camera_link"
                ));
            }
        };
        Ok(CameraPose { map: link.parent.clone(), body })
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::FRAC_1_SQRT_2;

    use super::*;
    use crate::message::ros::Header;

    const SECOND: u64 = 1_000_000_000;
    const LEFT: [f64; 4] = [0.0, 0.0, FRAC_1_SQRT_2, FRAC_1_SQRT_2];

    /// The map, and the place of a point that is 3 m ahead of the camera and 1 m to its right.
    fn ahead(poses: &PoseBuffer) -> Option<(String, [f64; 3])> {
        let CameraPose { map, body } = poses.camera("optical", 5 * SECOND).ok()?;
        Some((map, to_map(body, [1.0, 0.0, 3.0]).map(|at| (at * 1e4).round() / 1e4)))
    }

    fn link(poses: &mut PoseBuffer, [parent, child]: [&str; 2], stamp_ns: Option<u64>, pose: Pose) {
        let message = ros::encode(&vec![(Header::new(stamp_ns.unwrap_or(0), parent), child, pose)]);
        poses.add_transforms(&message, stamp_ns.is_none()).unwrap();
    }

    #[test]
    fn poses_are_interpolated_across_a_short_gap_only() {
        for (gap_ms, expected) in [(200, Some(("map".into(), [2.0, 3.0, 0.0]))), (400, None)] {
            let mut poses = PoseBuffer::default();
            let turned = Pose { position: [2.0, 0.0, 0.0], orientation: [0.0, 0.0, 1.0, 0.0] };
            for (ms, pose) in [(5000 - gap_ms, Pose::at([0.0; 3])), (5000 + gap_ms, turned)] {
                poses.add_pose(&ros::encode(&(Header::new(ms * 1_000_000, "map"), pose))).unwrap();
            }
            assert_eq!(ahead(&poses), expected);
        }
    }

    #[test]
    fn the_tree_places_the_camera_once_it_reaches_a_map_and_a_loop_ends() {
        let mut poses = PoseBuffer::default();
        link(&mut poses, ["base", "optical"], None, Pose { position: [0.5, 0.0, 1.0], ..inverse(BODY_IN_OPTICAL) });
        assert_eq!(ahead(&poses), None);
        link(&mut poses, ["/odom", "/base"], Some(5 * SECOND), Pose { position: [1.0, 0.0, 0.0], orientation: LEFT });
        assert_eq!(ahead(&poses), Some(("odom".into(), [2.0, 3.5, 1.0])));
        link(&mut poses, ["map", "odom"], Some(SECOND), Pose::at([10.0, 0.0, 0.0]));
        link(&mut poses, ["base", "map"], None, Pose::at([7.0; 3]));
        assert_eq!(ahead(&poses), Some(("map".into(), [12.0, 3.5, 1.0])));
    }

    #[test]
    fn odometry_of_the_base_is_not_taken_for_the_camera() {
        let mut poses = PoseBuffer::default();
        let pose = Pose { position: [1.0, 0.0, 0.0], orientation: LEFT };
        let odometry = (Header::new(5 * SECOND, "odom"), "wheels", pose, [[0.0f64; 6]; 13]);
        poses.add_pose(&ros::encode(&odometry)).unwrap();
        assert_eq!(ahead(&poses), None);
        link(&mut poses, ["base", "optical"], None, Pose { position: [0.5, 0.0, 1.0], ..inverse(BODY_IN_OPTICAL) });
        link(&mut poses, ["base", "wheels"], None, Pose::at([-0.5, 0.0, 0.0]));
        assert_eq!(ahead(&poses), Some(("odom".into(), [2.0, 4.0, 1.0])));
        assert!(poses.add_pose(&ros::encode(&(Header::new(SECOND, "map"), pose, [1.0f64; 6]))).is_err());
    }
}
