//! The camera as ROS knows it: its own pixels, and its own clock.

use std::collections::VecDeque;

use crate::Frame;
use crate::frame::Mount;
use crate::message::FollowedBox;
use crate::message::ros::{Detection, Header, Hypothesis, Pose};

/// Changes of a camera's clock against ours that are remembered: over two hours' worth, at 30 frames a second.
const MAX_OFFSETS: usize = 1 << 18;

#[derive(Default)]
pub struct Sensor {
    sides: [usize; 2],
    pub mount: Mount,
    /// Offsets from our clock to the camera's, each with the stamp from which it holds. A simulator's clock drifts.
    offsets: VecDeque<(u64, i64)>,
}

impl Sensor {
    pub fn take_frame(&mut self, frame: &Frame) {
        self.sides = frame.mount.sides([frame.layout.width, frame.layout.height]);
        self.mount = frame.mount;
        let offset_ns = frame.sender_ns.map_or(0, |theirs| theirs.wrapping_sub(frame.stamp_ns) as i64);
        if self.offsets.back().map_or(0, |(_, offset)| *offset) != offset_ns {
            self.offsets.push_back((frame.stamp_ns, offset_ns));
        }
        if self.offsets.len() >= MAX_OFFSETS {
            self.offsets.pop_front();
        }
    }

    pub fn header(&self, stamp_ns: u64, frame_id: &str) -> Header {
        let known = self.offsets.partition_point(|(from, _)| *from <= stamp_ns).checked_sub(1);
        Header::new(stamp_ns.saturating_add_signed(known.map_or(0, |index| self.offsets[index].1)), frame_id)
    }

    pub fn detection(&self, FollowedBox { id, label, score, rect }: FollowedBox, header: Header) -> Detection {
        let rect = self.mount.to_stored_rect(rect).0;
        let pixels = |edge: usize| f64::from(rect[edge]) * self.sides[edge % 2] as f64;
        Detection {
            header,
            results: vec![Hypothesis {
                class_id: label,
                score: score.into(),
                pose: Pose::at([0.0; 3]),
                covariance: Default::default(),
            }],
            centre: [0, 1].map(|axis| (pixels(axis) + pixels(axis + 2)) / 2.0),
            theta: 0.0,
            size: [0, 1].map(|axis| pixels(axis + 2) - pixels(axis)),
            id,
        }
    }
}
