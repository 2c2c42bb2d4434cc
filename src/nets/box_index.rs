//! A GPU copy of the box embeddings in memory, so that one kernel scores them all against a query's names.
//!
//! The CPU back end needs no copy, and scores them in place.

use std::collections::HashMap;

use half::f16;
use xxhash_rust::xxh3::Xxh3;

use super::detector::Detection;
use crate::Result;
use crate::compute::{Buffer, Device, Embeddings, Transfer};

/// The most boxes in the index: those of 256 keyframes, in 17 MB. Older ones are scored on the CPU.
const CAPACITY: usize = 16_384;
const MAX_NAMES: usize = 64;

/// Each box's highest logit over some names.
#[derive(Default)]
pub struct Scores {
    /// The offset in `values` of each keyframe's boxes, if they were scored.
    starts: Vec<Option<usize>>,
    values: Vec<f32>,
}

impl Scores {
    /// The score of box `index` of a keyframe, if it was scored.
    pub fn get(&self, keyframe: usize, index: usize) -> Option<f32> {
        let start = self.starts.get(keyframe).copied().flatten()?;
        self.values.get(start + index).copied()
    }
}

/// The uploaded boxes, and the buffers for scoring one query.
pub struct BoxIndex {
    width: usize,
    /// The offset of each keyframe's boxes, by their fingerprint.
    starts: HashMap<u64, usize>,
    count: usize,
    embeddings: Buffer<f16>,
    /// Each box's logit shift and scale.
    shifts_and_scales: Buffer<f32>,
    names: Buffer<f16>,
    offsets: Buffer<f32>,
    scores: Buffer<f32>,
}

/// A hash of a keyframe's boxes. It differs between keyframes, even of different memories, and changes when a zoom
/// changes the boxes.
fn fingerprint(boxes: &[Detection]) -> u64 {
    let mut hash = Xxh3::new();
    for detection in boxes {
        hash.update(bytemuck::cast_slice(&[detection.shift, detection.scale, detection.best_logit]));
    }
    hash.digest()
}

impl BoxIndex {
    /// Allocates an empty index, or returns `None` if the device is not a GPU.
    pub fn new(device: &dyn Device, width: usize) -> Result<Option<Self>> {
        device.is_gpu().then(|| Self::with_capacity(device, width, CAPACITY)).transpose()
    }

    fn with_capacity(device: &dyn Device, width: usize, capacity: usize) -> Result<Self> {
        Ok(Self {
            width,
            starts: HashMap::new(),
            count: 0,
            embeddings: device.alloc(capacity * width)?,
            shifts_and_scales: device.alloc(2 * capacity)?,
            names: device.alloc(MAX_NAMES * width)?,
            offsets: device.alloc(MAX_NAMES)?,
            scores: device.alloc_shared(capacity)?,
        })
    }

    /// Uploads these boxes if they are new and there is room, and returns their offset if they are in the index.
    fn insert(&mut self, device: &dyn Device, key: u64, boxes: &[Detection]) -> Result<Option<usize>> {
        let fits = self.count + boxes.len() <= self.scores.count()
            && boxes.iter().all(|detection| detection.embedding.len() == self.width);
        if !self.starts.contains_key(&key) && fits && !boxes.is_empty() {
            let embeddings = Vec::from_iter(boxes.iter().flat_map(|detection| detection.embedding.iter().copied()));
            let shifts_and_scales =
                Vec::from_iter(boxes.iter().flat_map(|detection| [detection.shift, detection.scale]));
            device.write_at(&embeddings, &mut self.embeddings, self.count * self.width)?;
            device.write_at(&shifts_and_scales, &mut self.shifts_and_scales, 2 * self.count)?;
            self.starts.insert(key, self.count);
            self.count += boxes.len();
        }
        Ok(self.starts.get(&key).copied())
    }

    /// Scores the boxes of `keyframes`, which are ordered oldest first. Each name is an embedding with an offset that
    /// is added to its logits.
    pub fn score(
        &mut self,
        device: &mut dyn Device,
        keyframes: &[&[Detection]],
        names: &[(&[f16], f32)],
    ) -> Result<Scores> {
        let keys = Vec::from_iter(keyframes.iter().map(|boxes| fingerprint(boxes)));
        // The index is cleared when the newest boxes, up to a quarter of its capacity, no longer fit in it.
        let mut budget = self.scores.count() / 4;
        let mut missing = 0;
        for (boxes, key) in keyframes.iter().zip(&keys).rev() {
            let Some(left) = budget.checked_sub(boxes.len()) else { break };
            budget = left;
            missing += if self.starts.contains_key(key) { 0 } else { boxes.len() };
        }
        if self.count + missing > self.scores.count() {
            self.starts.clear();
            self.count = 0;
        }
        let mut starts = vec![None; keyframes.len()];
        for keyframe in (0..keyframes.len()).rev() {
            starts[keyframe] = self.insert(device, keys[keyframe], keyframes[keyframe])?;
        }
        if self.count == 0 || !(1..=MAX_NAMES).contains(&names.len()) {
            return Ok(Scores::default());
        }
        device.write(&Vec::from_iter(names.iter().flat_map(|(name, _)| name.iter().copied())), &mut self.names)?;
        device.write(&Vec::from_iter(names.iter().map(|(_, offset)| *offset)), &mut self.offsets)?;
        let boxes = Embeddings { count: self.count, vectors: &self.embeddings, terms: &self.shifts_and_scales };
        let names = Embeddings { count: names.len(), vectors: &self.names, terms: &self.offsets };
        device.score_boxes(self.width, boxes, names, &mut self.scores)?;
        Ok(Scores { starts, values: device.download(&self.scores, self.count)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rect;
    use crate::compute::Priority;
    use crate::compute::cpu::CpuStream;
    use crate::compute::graph::Precision;

    #[test]
    fn scores_stay_right_and_cover_the_newest_keyframe_as_memory_outgrows_it() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut vector = || Box::from_iter((0..24).map(|_| f16::from_f32(random.f32() - 0.5)));
        let names = [vector(), vector()];
        let mut device = CpuStream::new(Priority::Query, Precision::F32);
        let mut index = BoxIndex::with_capacity(&device, 24, 20).unwrap();
        let mut memory: Vec<Vec<Detection>> = Vec::new();
        for round in 0..30 {
            let detection = |embedding: Box<[f16]>| {
                let shift = embedding[0].into();
                Detection { rect: Rect([0.0; 4]), embedding, best_logit: 0.0, shift, scale: 2.0 }
            };
            memory.push((0..3).map(|_| detection(vector())).collect());
            memory[round / 2].push(detection(vector()));
            let keyframes = Vec::from_iter(memory.iter().map(Vec::as_slice));
            let scores = index.score(&mut device, &keyframes, &[(&names[0], 0.0), (&names[1], -0.3)]).unwrap();
            assert!(scores.get(round, 0).is_some());
            for (keyframe, boxes) in memory.iter().enumerate() {
                for (box_number, detection) in boxes.iter().enumerate() {
                    let expected = detection.logit(&names[0]).max(detection.logit(&names[1]) - 0.3);
                    assert!(scores.get(keyframe, box_number).is_none_or(|score| score == expected));
                }
            }
        }
    }
}
