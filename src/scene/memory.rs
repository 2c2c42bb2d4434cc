//! The keyframes that have been looked at. They live in memory only.

use super::View;
use crate::compute::Lane;
use crate::nets::detector::Detection;
use crate::nets::encoder::{Encoder, Tokens};
use crate::{Frame, Result};

/// At about 170 kB each once encoded.
const MOST_KEYFRAMES: usize = 1024;
/// Boxes kept of each keyframe's 576.
const MOST_BOXES: usize = 64;
/// Of two boxes that overlap this much, the weaker goes.
const SAME_BOX: f32 = 0.7;
/// Pictures wait for the encoder until they take this many bytes.
const PICTURE_BUDGET: usize = 256 << 20;

enum Picture {
    Waiting(Frame),
    Encoded(Tokens),
}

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
    /// The boxes that look most like things.
    pub boxes: Vec<Detection>,
    until: f64,
    picture: Picture,
}

impl Keyframe {
    /// The Video-LLM's tokens, once it has been encoded.
    pub fn tokens(&self) -> Option<&Tokens> {
        match &self.picture {
            Picture::Encoded(tokens) => Some(tokens),
            Picture::Waiting(_) => None,
        }
    }

    fn waiting_bytes(&self) -> usize {
        match &self.picture {
            Picture::Waiting(frame) => frame.data.len(),
            Picture::Encoded(_) => 0,
        }
    }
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
    pub fn add(&mut self, View { frame, heading, unchanged_until }: View, mut detections: Vec<Detection>) {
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
            boxes,
            until: t,
            picture: Picture::Waiting(frame),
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
        self.keyframes.iter().rposition(|keyframe| keyframe.tokens().is_none())
    }

    /// Whether so many pictures wait for the encoder that one must be encoded now.
    pub fn is_over_budget(&self) -> bool {
        self.keyframes.iter().map(Keyframe::waiting_bytes).sum::<usize>() > PICTURE_BUDGET
    }

    /// Swaps a keyframe's picture for its tokens, unless that is done already.
    pub fn encode(&mut self, index: usize, encoder: &mut Encoder, lane: &mut dyn Lane) -> Result<()> {
        let picture = &mut self.keyframes[index].picture;
        if let Picture::Waiting(frame) = picture {
            *picture = Picture::Encoded(encoder.encode(lane, frame)?);
        }
        Ok(())
    }
}
