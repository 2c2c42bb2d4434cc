//! Synchronises a camera's frames with its depth, intrinsics and poses by their stamps, from live topics or a bag.

use std::collections::VecDeque;
use std::sync::Arc;

use super::poses::PoseBuffer;
use crate::frame::{Depth, Frame, Layout, Lens, SpatialContext};
use crate::message::ros::{self, CameraInfo, Header};

/// The topics and TF frames that the user has named, for a bag or a live camera.
#[derive(Clone, Default)]
pub struct Topics {
    /// The image topic. It is used only for a bag.
    pub frames: Option<String>,
    pub depth: Option<String>,
    pub camera_info: Option<String>,
    pub pose: Option<String>,
    /// The TF frame whose poses are published on `pose`.
    pub pose_child_frame: Option<String>,
    /// Overrides the images' `frame_id`.
    pub optical_frame: Option<String>,
}

impl Topics {
    /// The `pose` topic, if it is a TF topic.
    pub fn tf(&self) -> Option<&str> {
        self.pose.as_deref().filter(|topic| topic.rsplit('/').next() == Some("tf"))
    }

    /// The `pose` topic, if it is not a TF topic.
    pub fn poses(&self) -> Option<&str> {
        self.pose.as_deref().filter(|_| self.tf().is_none())
    }
}

/// An approximate-time synchroniser. It fills in each recent frame's [`SpatialContext`] as the other messages arrive.
#[derive(Default)]
pub struct SensorSynchroniser {
    named: Topics,
    frames: VecDeque<Arc<SpatialContext>>,
    depths: VecDeque<Arc<Depth>>,
    lens: Option<Lens>,
    poses: PoseBuffer,
    is_rectified: bool,
    /// The size of the frames, once one has been decoded.
    layout: Option<Layout>,
    /// Counts the frames that have left the window, indexed by their [`SpatialContext::completeness`].
    retired: [usize; 3],
}

fn push_bounded<T>(ring: &mut VecDeque<T>, newest: T) {
    ring.push_back(newest);
    ring.drain(..ring.len().saturating_sub(SensorSynchroniser::WINDOW));
}

impl SensorSynchroniser {
    /// The frames, and the depth images, that are held for matching: half a second at 30 fps.
    pub const WINDOW: usize = 16;

    /// `topic` is the image topic. `image_proc` and the drivers have "rect" in the name of a rectified one.
    pub fn new(topic: &str, named: &Topics) -> Self {
        let is_rectified = topic.split(['/', '_']).any(|word| ["rect", "rectified"].contains(&word));
        let poses = PoseBuffer::new(named.poses().is_some(), named.pose_child_frame.clone());
        Self { named: named.clone(), poses, is_rectified, ..Self::default() }
    }

    /// The `CameraInfo` topic that goes with an image topic, by `image_transport`'s convention.
    pub fn camera_info_beside(topic: &str) -> String {
        let transports = ["/compressed", "/h264", "/h265", "/foxglove", "/ffmpeg"];
        let base = transports.iter().find_map(|transport| topic.strip_suffix(transport)).unwrap_or(topic);
        format!("{}/camera_info", base.rsplit_once('/').unwrap_or_default().0)
    }

    pub fn add_frame(&mut self, header: &Header) -> Arc<SpatialContext> {
        if let Some(oldest) = self.frames.front().filter(|_| self.frames.len() == Self::WINDOW) {
            self.retired[usize::from(oldest.completeness())] += 1;
        }
        let frame_id = self.named.optical_frame.as_ref().unwrap_or(&header.frame_id);
        let frame = Arc::new(SpatialContext::new(header.time_ns(), frame_id.clone()));
        self.depths.iter().for_each(|depth| frame.offer_depth(depth));
        frame.readings().lens = self.lens;
        self.update_pose(&frame);
        push_bounded(&mut self.frames, frame.clone());
        frame
    }

    /// Attaches the lens to a decoded frame. A lens with another aspect ratio, as after a crop, is discarded.
    pub fn calibrate(&mut self, frame: &mut Frame) {
        self.layout = Some(frame.layout);
        if let Some(error) = self.lens.and_then(|lens| lens.check(&frame.layout).err()) {
            tracing::warn!("the CameraInfo is not used: {error}");
            self.set_lens(None);
        }
        frame.lens = self.lens;
    }

    pub fn add_depth(&mut self, depth: Depth) {
        let depth = Arc::new(depth);
        self.frames.iter().for_each(|frame| frame.offer_depth(&depth));
        push_bounded(&mut self.depths, depth);
    }

    fn set_lens(&mut self, lens: Option<Lens>) {
        self.lens = lens;
        self.frames.iter().for_each(|frame| frame.readings().lens = lens);
    }

    pub fn add_camera_info(&mut self, message: &[u8]) -> Result<(), String> {
        let info: CameraInfo = ros::decode(message).ok_or("it is not a CameraInfo")?;
        let lens = Lens::from_camera_info(&info, self.is_rectified)?;
        if let Some(layout) = &self.layout {
            lens.check(layout).map_err(|error| error.to_string())?;
        }
        self.set_lens(Some(lens));
        Ok(())
    }

    fn update_pose(&self, frame: &SpatialContext) {
        if let Ok(pose) = self.poses.camera(&frame.frame_id, frame.stamp_ns) {
            frame.readings().pose = Some(pose);
        }
    }

    pub fn add_transforms(&mut self, message: &[u8], is_static: bool) -> Result<(), String> {
        let added = self.poses.add_transforms(message, is_static);
        self.frames.iter().for_each(|frame| self.update_pose(frame));
        added
    }

    pub fn add_pose(&mut self, message: &[u8]) -> Result<(), String> {
        self.poses.add_pose(message)?;
        self.frames.iter().for_each(|frame| self.update_pose(frame));
        Ok(())
    }

    /// Explains why the oldest frame in the window gives objects no position or no place, if the user may expect one.
    pub fn missing_input(&self) -> Option<String> {
        let frame = self.frames.front().filter(|_| !self.depths.is_empty() || self.named.depth.is_some())?;
        let no_position = |why: &str| Some(format!("objects get no position: {why}"));
        match frame.completeness() {
            0 if self.depths.is_empty() => no_position("nothing has come on --ros-depth"),
            0 if self.lens.is_none() => no_position("no CameraInfo has come; see --ros-camera-info"),
            0 => no_position("no depth is stamped within 50 ms of the frames"),
            1 if self.poses.has_dynamic_source() || self.named.pose.is_some() => self
                .poses
                .camera(&frame.frame_id, frame.stamp_ns)
                .err()
                .map(|why| format!("objects get no place: {why}")),
            _ => None,
        }
    }

    /// Whether most frames so far were less complete than the best one in the window.
    pub fn were_most_incomplete(&self) -> bool {
        let best = self.frames.iter().map(|frame| frame.completeness()).max().unwrap_or(0);
        let (lacking, whole) = self.retired.split_at(best.into());
        lacking.iter().sum::<usize>() > whole.iter().sum::<usize>() + self.frames.len()
    }
}
