//! The keyframes that have been looked at. They live in memory only.

use super::{Movements, View};
use crate::compute::Lane;
use crate::message::Movers;
use crate::nets::detector::Detection;
use crate::nets::encoder::{Encoder, Tokens};
use crate::{Frame, Result};

/// At about 170 kB each once encoded.
const MOST_KEYFRAMES: usize = 1024;
/// Boxes kept of each keyframe's 576.
const MOST_BOXES: usize = 64;
/// Of two boxes that overlap this much, the weaker goes.
const SAME_BOX: f32 = 0.7;
/// Pictures are kept, for a closer look, until they take this many bytes. Then the oldest leave only their tokens.
const PICTURE_BUDGET: usize = 256 << 20;

/// What is kept of one view.
pub struct Keyframe {
    /// Counts keyframes, and never repeats.
    pub number: u64,
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// See [`View::heading`].
    pub heading: [f32; 2],
    /// The picture's height over its width.
    pub aspect: f32,
    /// What was moving in it.
    pub movers: Movers,
    /// The boxes that look most like things.
    pub boxes: Vec<Detection>,
    until: f64,
    /// The picture, while there is room for it.
    pub picture: Option<Frame>,
    /// The Video-LLM's tokens, once it has been encoded.
    pub tokens: Option<Tokens>,
}

/// One box of one keyframe.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// Its index in [`Memory::keyframes`].
    pub keyframe: usize,
    /// Its index in that keyframe's boxes.
    pub index: usize,
}

/// Keyframes, oldest first.
#[derive(Default)]
pub struct Memory {
    keyframes: Vec<Keyframe>,
    added: u64,
    /// What moved, and when.
    pub movements: Movements,
    /// Frames of a file, if the Video-LLM is to answer questions about motion from them.
    pub reel: Option<Vec<Tokens>>,
}

impl Memory {
    /// Oldest first.
    pub fn keyframes(&self) -> &[Keyframe] {
        &self.keyframes
    }

    /// The box at `place`.
    pub fn detection(&self, place: Place) -> &Detection {
        &self.keyframes[place.keyframe].boxes[place.index]
    }

    /// A number that no other box has, or will have.
    pub fn id(&self, place: Place) -> u64 {
        self.keyframes[place.keyframe].number * MOST_BOXES as u64 + place.index as u64
    }

    /// The last moment at which the view was still this keyframe's.
    pub fn shown_until(&self, keyframe: usize) -> f64 {
        self.keyframes[keyframe].until
    }

    /// Notes that the newest keyframe's view had not changed by `t`.
    pub fn extend(&mut self, t: f64) {
        if let Some(newest) = self.keyframes.last_mut() {
            newest.until = newest.until.max(t);
        }
    }

    /// Every box.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        let all = self.keyframes.iter().enumerate();
        all.flat_map(|(keyframe, seen)| (0..seen.boxes.len()).map(move |index| Place { keyframe, index }))
    }

    /// Keeps a view with the best of its boxes. When memory is full, the past thins out, the distant past most.
    pub fn add(&mut self, View { frame, heading, movers, unchanged_until }: View, mut detections: Vec<Detection>) {
        self.extend(unchanged_until);
        detections.sort_by(|a, b| b.best_logit.total_cmp(&a.best_logit));
        let mut boxes: Vec<Detection> = Vec::with_capacity(MOST_BOXES);
        for detection in detections {
            let distinct = boxes.iter().all(|kept| kept.rect.iou(detection.rect) < SAME_BOX);
            if boxes.len() < MOST_BOXES && detection.rect.area() > 0.0 && distinct {
                boxes.push(detection);
            }
        }
        let (t, stamp_ns) = (frame.t, frame.stamp_ns);
        self.keyframes.push(Keyframe {
            number: self.added,
            t,
            stamp_ns,
            heading,
            aspect: frame.layout.aspect(),
            movers,
            boxes,
            until: t,
            picture: Some(frame),
            tokens: None,
        });
        self.added += 1;
        if self.keyframes.len() > MOST_KEYFRAMES {
            let all = &self.keyframes;
            let loss = |index: usize| (all[index + 1].t - all[index - 1].t) / (t - all[index].t + 1.0).sqrt();
            let least = (1..MOST_KEYFRAMES).min_by(|&a, &b| loss(a).total_cmp(&loss(b)));
            self.keyframes.remove(least.unwrap_or(0));
        }
    }

    /// The newest keyframe that has not been encoded.
    pub fn unencoded(&self) -> Option<usize> {
        self.keyframes.iter().rposition(|keyframe| keyframe.tokens.is_none())
    }

    /// Drops the oldest pictures that exceed the budget, once they are encoded.
    pub fn make_room(&mut self, encoder: &mut Encoder, lane: &mut dyn Lane) -> Result<()> {
        let mut bytes = 0;
        for index in (0..self.keyframes.len()).rev() {
            bytes += self.keyframes[index].picture.as_ref().map_or(0, |frame| frame.data.len());
            if bytes > PICTURE_BUDGET {
                self.encode(index, encoder, lane)?;
                self.keyframes[index].picture = None;
            }
        }
        Ok(())
    }

    /// Gives a keyframe its tokens, unless it has them.
    pub fn encode(&mut self, index: usize, encoder: &mut Encoder, lane: &mut dyn Lane) -> Result<()> {
        if let Keyframe { picture: Some(frame), tokens: tokens @ None, .. } = &mut self.keyframes[index] {
            *tokens = Some(encoder.encode(lane, frame)?);
        }
        Ok(())
    }
}
