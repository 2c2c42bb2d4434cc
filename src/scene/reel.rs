//! A few frames from all through a file, for a Video-LLM to look at.

use crate::Frame;

/// The most frames that are kept.
const MOST: usize = 32;

/// Every so-manyth frame. When it fills up, every other one goes.
#[derive(Default)]
pub struct FrameSampler {
    frames: Vec<Frame>,
    halvings: u32,
}

impl FrameSampler {
    pub fn offer(&mut self, frame: &Frame) {
        if frame.index.is_multiple_of(1 << self.halvings) {
            self.frames.push(frame.retained());
        }
        if self.frames.len() == MOST {
            self.halvings += 1;
            self.frames.retain(|frame| frame.index.is_multiple_of(1 << self.halvings));
        }
    }

    /// Up to `count`, evenly spread, oldest first.
    pub fn spread(&self, count: usize) -> impl Iterator<Item = &Frame> {
        spread(0..self.frames.len(), count).into_iter().map(|index| &self.frames[index])
    }
}

/// Up to `count` of `range`, evenly spread.
pub fn spread(range: std::ops::Range<usize>, count: usize) -> Vec<usize> {
    let count = count.min(range.len());
    (0..count).map(|part| range.start + part * (range.len() - 1) / (count - 1).max(1)).collect()
}
