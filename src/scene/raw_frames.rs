//! A cache of the newest keyframes' frames as they were captured. A GPU reads them in place, with no JPEG to decode.

use std::collections::VecDeque;

use crate::Frame;

/// Enough for the keyframes that one question about the present looks at, and for a short backlog.
const MAX_FRAMES: usize = 4;
/// It holds four 4K frames in NV12, or a 16-megapixel photo.
const MAX_BYTES: usize = 50_000_000;

/// Each frame with its keyframe's number, oldest first.
#[derive(Default)]
pub(super) struct RawFrameCache(VecDeque<(u64, Frame)>);

impl RawFrameCache {
    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, frame)| frame.layout.bytes()).sum()
    }

    /// Adds a frame, and evicts the oldest to make room. A frame that is larger than the whole cache is not kept.
    pub fn push(&mut self, number: u64, frame: &Frame) {
        let Some(room) = MAX_BYTES.checked_sub(frame.layout.bytes()) else { return };
        while self.0.len() == MAX_FRAMES || self.bytes() > room {
            self.0.pop_front();
        }
        let mut frame = frame.retained();
        // The keyframe keeps its depth, and only for as long as it needs it.
        frame.spatial = None;
        self.0.push_back((number, frame));
    }

    pub fn get(&self, number: u64) -> Option<&Frame> {
        self.0.iter().find(|(own, _)| *own == number).map(|(_, frame)| frame)
    }

    pub fn remove(&mut self, number: u64) {
        self.0.retain(|(own, _)| *own != number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Format, Layout};

    #[test]
    fn it_is_bounded_in_frames_and_in_bytes() {
        let mut raw_frames = RawFrameCache::default();
        let mut push = |number: u64, side: usize| {
            let layout = Layout::packed(Format::Rgb, side, side);
            raw_frames.push(number, &Frame::new(layout, vec![0; layout.bytes()], 0.0));
            Vec::from_iter((0..=number).filter(|&number| raw_frames.get(number).is_some()))
        };
        assert_eq!([0, 1, 2, 3, 4].map(|number| push(number, 8))[4], [1, 2, 3, 4]);
        assert_eq!(push(5, 5000), [1, 2, 3, 4]);
        assert_eq!(push(6, 3000), [2, 3, 4, 6]);
        assert_eq!(push(7, 3000), [7]);
    }
}
