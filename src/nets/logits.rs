//! Reads a decoder's log-probabilities on the device. Only the argmax, or the entries asked for, are copied to the
//! host.

use crate::Result;
use crate::compute::{Buffer, Device, Transfer};

/// The most entries that one kernel launch gathers.
const MAX_SCORES: usize = 8192;

/// The small host-visible buffers that carry the results.
pub struct LogitReader {
    picked: Buffer<f32>,
    indices: Buffer<i32>,
    scores: Buffer<f32>,
}

impl LogitReader {
    pub fn new(device: &dyn Device) -> Result<Self> {
        Ok(Self {
            picked: device.alloc_shared(2)?,
            indices: device.alloc_shared(MAX_SCORES)?,
            scores: device.alloc_shared(MAX_SCORES)?,
        })
    }

    /// Queues an argmax over the first `banned.count()` tokens, skipping those whose byte in `banned` is set.
    pub fn pick(&mut self, device: &mut dyn Device, log_probs: &Buffer<f32>, banned: &Buffer<u8>) -> Result<()> {
        device.pick_token(banned.count(), log_probs, banned, &mut self.picked)
    }

    /// Waits for [`Self::pick`], and returns the token with its log-probability, or `None` if no token has a finite
    /// one.
    pub fn picked(&self, device: &dyn Device) -> Result<Option<(u32, f32)>> {
        let mut picked = [0.0; 2];
        device.read(&self.picked, &mut picked)?;
        let [token, log_prob] = picked;
        Ok((token >= 0.0).then_some((token as u32, log_prob)))
    }

    /// Gathers the entries of `log_probs` at `indices`.
    pub fn scores(&mut self, device: &mut dyn Device, log_probs: &Buffer<f32>, indices: &[u32]) -> Result<Vec<f32>> {
        let mut scores = vec![0.0; indices.len()];
        for (indices, scores) in indices.chunks(MAX_SCORES).zip(scores.chunks_mut(MAX_SCORES)) {
            device.write(bytemuck::cast_slice(indices), &mut self.indices)?;
            device.score_tokens(indices.len(), log_probs, &self.indices, &mut self.scores)?;
            device.read(&self.scores, scores)?;
        }
        Ok(scores)
    }
}
