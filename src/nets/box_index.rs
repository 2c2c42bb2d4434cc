//! A copy of memory's box embeddings on the GPU, so that one kernel scores them all against a query's names.
//! The CPU scores them where they lie.

use std::collections::HashMap;

use half::f16;
use xxhash_rust::xxh3::Xxh3;

use super::detector::Detection;
use crate::Result;
use crate::compute::{Buffer, Device, Embeddings, Transfer};

/// Boxes that it holds: those of 256 keyframes, in 17 MB. Older ones are left to the CPU.
const CAPACITY: usize = 16_384;
const MOST_NAMES: usize = 64;

/// Each box's highest logit over some names.
#[derive(Default)]
pub struct Scores {
    /// Where each keyframe's boxes begin among the values, if they were scored.
    starts: Vec<Option<usize>>,
    values: Vec<f32>,
}

impl Scores {
    /// That of one box of one keyframe.
    pub fn get(&self, keyframe: usize, index: usize) -> Option<f32> {
        self.values.get((*self.starts.get(keyframe)?)? + index).copied()
    }
}

/// The boxes, and the buffers for one query.
pub struct BoxIndex {
    width: usize,
    /// Where each keyframe's boxes begin, by their fingerprint.
    starts: HashMap<u64, usize>,
    count: usize,
    embeddings: Buffer<f16>,
    lines: Buffer<f32>,
    names: Buffer<f16>,
    offsets: Buffer<f32>,
    scores: Buffer<f32>,
}

/// Tells one keyframe's boxes from any other's, whichever memory they are in, and from what they were before a zoom.
fn fingerprint(boxes: &[Detection]) -> u64 {
    let mut hash = Xxh3::new();
    for seen in boxes {
        hash.update(bytemuck::cast_slice(&[seen.shift, seen.scale, seen.best_logit]));
    }
    hash.digest()
}

impl BoxIndex {
    /// There is none for a device that is no GPU.
    pub fn new(device: &dyn Device, width: usize) -> Result<Option<Self>> {
        device.is_gpu().then(|| Self::with_capacity(device, width, CAPACITY)).transpose()
    }

    fn with_capacity(device: &dyn Device, width: usize, capacity: usize) -> Result<Self> {
        Ok(Self {
            width,
            starts: HashMap::new(),
            count: 0,
            embeddings: device.alloc(capacity * width)?,
            lines: device.alloc(2 * capacity)?,
            names: device.alloc(MOST_NAMES * width)?,
            offsets: device.alloc(MOST_NAMES)?,
            scores: device.alloc_shared(capacity)?,
        })
    }

    /// Where these boxes begin. They are uploaded if they are new and there is room.
    fn place(&mut self, device: &dyn Device, key: u64, boxes: &[Detection]) -> Result<Option<usize>> {
        let fits = self.count + boxes.len() <= self.scores.count()
            && boxes.iter().all(|seen| seen.embedding.len() == self.width);
        if !self.starts.contains_key(&key) && fits && !boxes.is_empty() {
            let embeddings = Vec::from_iter(boxes.iter().flat_map(|seen| seen.embedding.iter().copied()));
            let lines = Vec::from_iter(boxes.iter().flat_map(|seen| [seen.shift, seen.scale]));
            device.write_at(&embeddings, &mut self.embeddings, self.count * self.width)?;
            device.write_at(&lines, &mut self.lines, 2 * self.count)?;
            self.starts.insert(key, self.count);
            self.count += boxes.len();
        }
        Ok(self.starts.get(&key).copied())
    }

    /// Scores the boxes of `keyframes`, which are oldest first. Each name comes with what is added to its logits.
    pub fn score(
        &mut self,
        device: &mut dyn Device,
        keyframes: &[&[Detection]],
        names: &[(&[f16], f32)],
    ) -> Result<Scores> {
        let keys = Vec::from_iter(keyframes.iter().map(|boxes| fingerprint(boxes)));
        // It starts afresh when the newest quarter of what it could hold no longer fits.
        let mut wanted = self.scores.count() / 4;
        let mut missing = 0;
        for (boxes, key) in keyframes.iter().zip(&keys).rev() {
            let Some(left) = wanted.checked_sub(boxes.len()) else { break };
            wanted = left;
            missing += if self.starts.contains_key(key) { 0 } else { boxes.len() };
        }
        if self.count + missing > self.scores.count() {
            self.starts.clear();
            self.count = 0;
        }
        let mut starts = vec![None; keyframes.len()];
        for keyframe in (0..keyframes.len()).rev() {
            starts[keyframe] = self.place(device, keys[keyframe], keyframes[keyframe])?;
        }
        if self.count == 0 || !(1..=MOST_NAMES).contains(&names.len()) {
            return Ok(Scores::default());
        }
        device.write(&Vec::from_iter(names.iter().flat_map(|(name, _)| name.iter().copied())), &mut self.names)?;
        device.write(&Vec::from_iter(names.iter().map(|(_, offset)| *offset)), &mut self.offsets)?;
        let boxes = Embeddings { count: self.count, vectors: &self.embeddings, terms: &self.lines };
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
            let seen = |embedding: Box<[f16]>| {
                let shift = embedding[0].into();
                Detection { rect: Rect([0.0; 4]), embedding, best_logit: 0.0, shift, scale: 2.0 }
            };
            memory.push((0..3).map(|_| seen(vector())).collect());
            memory[round / 2].push(seen(vector()));
            let keyframes = Vec::from_iter(memory.iter().map(Vec::as_slice));
            let scores = index.score(&mut device, &keyframes, &[(&names[0], 0.0), (&names[1], -0.3)]).unwrap();
            assert!(scores.get(round, 0).is_some());
            for (keyframe, boxes) in memory.iter().enumerate() {
                for (at, seen) in boxes.iter().enumerate() {
                    let expected = seen.logit(&names[0]).max(seen.logit(&names[1]) - 0.3);
                    assert!(scores.get(keyframe, at).is_none_or(|score| score == expected));
                }
            }
        }
    }
}
