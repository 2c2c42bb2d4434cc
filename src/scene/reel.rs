//! A few frames from all through a file, for a Video-LLM to look at.

use crate::Frame;

/// As many as DeltaDirect tunes on.
const SHOWN: usize = 8;

/// Every so-manyth frame. When it fills up, every other one goes.
#[derive(Default)]
pub struct Reel {
    frames: Vec<Frame>,
    halvings: u32,
}

impl Reel {
    pub fn offer(&mut self, frame: &Frame) {
        if frame.index.is_multiple_of(1 << self.halvings) {
            self.frames.push(frame.clone());
        }
        if self.frames.len() == 4 * SHOWN {
            self.halvings += 1;
            self.frames.retain(|frame| frame.index.is_multiple_of(1 << self.halvings));
        }
    }

    /// Evenly spread, oldest first.
    pub fn spread(&self) -> impl Iterator<Item = &Frame> {
        let count = self.frames.len().min(SHOWN);
        (0..count).map(move |part| &self.frames[part * (self.frames.len() - 1) / (count - 1).max(1)])
    }
}
