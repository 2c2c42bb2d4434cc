//! Finds the depth, the `CameraInfo` and the poses that belong to a bag's frames, as their topics appear.

use std::collections::BTreeSet;

use super::log_once::{inform_once, warn_once};
use super::storage::{Message, Topic};
use super::survey::ImageTopic;
use crate::capture::ros_image::{Content, Picture};
use crate::message::ros::{self, Header};
use crate::space::{Depth, SensorSynchroniser, Topics};

/// Topics with these words in their names use depth's encodings, but are not depth.
const NOT_DEPTH: [&str; 6] = ["confidence", "disparity", "label", "segment", "mask", "infra"];

pub struct Companions {
    pub sensors: SensorSynchroniser,
    /// The topics that the user named. The rest are filled in as they are found.
    topics: Topics,
    frames_topic: String,
    frame_id: String,
    /// Topics that the user named, and that have not appeared.
    awaited: BTreeSet<String>,
    /// The image topics that were rejected as the frames' depth, and whether each holds depth at all.
    rejected: Vec<(String, bool)>,
}

impl Companions {
    pub fn new(image_topic: &ImageTopic, topics: &Topics) -> Self {
        Self {
            sensors: SensorSynchroniser::new(&image_topic.topic, topics),
            topics: topics.clone(),
            frames_topic: image_topic.topic.clone(),
            frame_id: image_topic.frame_id.clone(),
            awaited: [&topics.depth, &topics.camera_info, &topics.pose].into_iter().flatten().cloned().collect(),
            rejected: Vec::new(),
        }
    }

    pub fn wants(&self, topic: &Topic) -> bool {
        let is = |chosen: &Option<String>| chosen.as_deref().map(|name| topic.is_named(name));
        if topic.is_any(&ros::PICTURES) {
            is(&self.topics.depth).unwrap_or_else(|| self.rejected.iter().all(|(name, _)| *name != topic.name))
        } else if topic.is_any(&[ros::CAMERA_INFO]) {
            is(&self.topics.camera_info).unwrap_or(true)
        } else if topic.is_any(&[ros::TRANSFORMS]) {
            self.is_our_tf(topic.name.trim_start_matches('/').trim_end_matches("_static"))
        } else {
            topic.is_any(&ros::POSES) && is(&self.topics.pose) == Some(true)
        }
    }

    /// Several robots in one bag use the same TF frame names, each on the TF topic of its own namespace.
    fn is_our_tf(&self, topic: &str) -> bool {
        let is_over_the_frames = |namespace: &str| self.frames_topic.trim_start_matches('/').starts_with(namespace);
        let named = self.topics.tf().map(|named| named.trim_start_matches('/') == topic);
        named.unwrap_or_else(|| topic.strip_suffix("tf").is_some_and(is_over_the_frames))
    }

    fn is_of_the_camera(&self, message: &[u8]) -> bool {
        !self.frame_id.is_empty()
            && ros::decode::<Header>(message).is_some_and(|header| header.frame_id == self.frame_id)
    }

    /// Depth that is aligned with the frames has their `frame_id`.
    fn add_depth(&mut self, topic: &Topic, data: Vec<u8>) -> Result<(), String> {
        if self.topics.depth.is_none() {
            let is_depth = Picture::parse(&data)
                .is_ok_and(|(_, picture)| picture.content(&topic.name) == Content::Depth)
                && !NOT_DEPTH.iter().any(|word| topic.name.contains(word));
            if !(is_depth && self.is_of_the_camera(&data)) {
                self.rejected.push((topic.name.clone(), is_depth));
                return Ok(());
            }
            inform_once(&format!("the depth is from {}", topic.name));
            self.topics.depth = Some(topic.name.clone());
        }
        Depth::new(data).map(|depth| self.sensors.add_depth(depth))
    }

    /// The `camera_info` beside the image topic is preferred. Until it appears, any with its `frame_id` is used.
    fn add_camera_info(&mut self, topic: &Topic, data: &[u8]) -> Result<(), String> {
        if topic.is_named(&SensorSynchroniser::camera_info_beside(&self.frames_topic)) {
            self.topics.camera_info = Some(topic.name.clone());
        }
        let is_theirs = self.topics.camera_info.is_some() || self.is_of_the_camera(data);
        if is_theirs { self.sensors.add_camera_info(data) } else { Ok(()) }
    }

    pub fn add(&mut self, Message { topic, data, .. }: Message) {
        self.awaited.retain(|name| !topic.is_named(name));
        let added = if topic.is_any(&ros::PICTURES) {
            self.add_depth(&topic, data)
        } else if topic.is_any(&[ros::CAMERA_INFO]) {
            self.add_camera_info(&topic, &data)
        } else if topic.is_any(&[ros::TRANSFORMS]) {
            self.sensors.add_transforms(&data, topic.name.ends_with("_static"))
        } else {
            self.sensors.add_pose(&data)
        };
        if let Err(why) = added {
            warn_once(&format!("a message on {} is not used: {why}", topic.name));
        }
    }

    /// Warnings about depth and poses that the user may have expected of the bag, and did not get.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        let absent = self.awaited.iter().map(|name| format!("the bag has nothing of the right type on {name}"));
        let unaligned = self.rejected.iter().filter(|(_, is_depth)| *is_depth && self.topics.depth.is_none());
        let unaligned = unaligned.map(|(name, _)| {
            format!("the depth on {name} has another frame_id than the frames; if it is aligned with them, name it with --ros-depth")
        });
        let late = self.sensors.were_most_incomplete().then(|| {
            "most frames got no depth or pose, which start late or are logged far from them; `ros2 bag convert` sorts a bag by time".into()
        });
        absent.chain(unaligned).chain(self.sensors.missing_input()).chain(late)
    }
}
