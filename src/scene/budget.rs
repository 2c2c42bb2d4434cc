//! Keeps memory within its budget, by dropping what is least useful.

use std::collections::HashSet;

use super::align::align;
use super::memory::{Keyframe, Memory};

const DEFAULT_MEGABYTES: u32 = 256;
/// Of the budget, this part is for keyframes and the path. The rest is for tokens and events, and on disk for
/// the database's own pages and its journal.
const KEYFRAME_SHARE: f64 = 0.75;
/// The bytes of budget for which one keyframe's tokens (120 kB) are kept.
const BYTES_PER_ENCODED: usize = 1_000_000;
/// One question may need this many.
const LEAST_ENCODED: usize = 8;
/// The positions of a keyframe's boxes, as text.
const LOCATED_BYTES: usize = 5500;
/// The steps that are kept across a dropped keyframe.
const BRIDGE_STEPS: usize = 32;
/// Older keyframes that a new one is aligned with, to see whether it repeats them.
const LOOKALIKES: usize = 4;

pub(super) fn bytes(megabytes: Option<u32>) -> usize {
    megabytes.unwrap_or(DEFAULT_MEGABYTES) as usize * 1_000_000
}

/// The least budget within which keyframes of so many bytes all stay.
pub(super) fn to_hold(bytes: usize) -> usize {
    (bytes as f64 / KEYFRAME_SHARE).ceil() as usize
}

impl Memory {
    /// What its keyframes and the path take.
    pub fn bytes(&self) -> usize {
        let mut counted = HashSet::new();
        let observations = self.keyframes.iter().filter(|keyframe| counted.insert(keyframe.id));
        observations.map(|keyframe| keyframe.bytes()).sum::<usize>()
            // A stored keyframe's movers are text, and about twice as large.
            + 2 * size_of_val(&self.keyframes[..])
            + LOCATED_BYTES * self.keyframes.iter().filter(|keyframe| keyframe.located.is_some()).count()
            + size_of_val(&self.movements.path.0[..])
    }

    pub(super) fn most_encoded(&self) -> usize {
        (self.budget / BYTES_PER_ENCODED).max(LEAST_ENCODED)
    }

    /// Notes how much of its nearest lookalikes among the older keyframes this one shows again.
    pub(super) fn note_repeats(&mut self, keyframe: usize) {
        let (older, rest) = self.keyframes.split_at_mut(keyframe);
        let newer = &*rest[0].observation;
        let mut others: Vec<&mut Keyframe> = older.iter_mut().filter(|seen| seen.repeated < 1.0).collect();
        others.sort_by_cached_key(|seen| seen.distance(newer));
        for seen in others.into_iter().take(LOOKALIKES) {
            let share = if seen.id == newer.id { 1.0 } else { align(seen, newer).map_or(0.0, |found| found.share) };
            if share > seen.repeated {
                seen.repeated = share;
                self.unsaved.insert(seen.number);
            }
        }
    }

    /// A keyframe is worth the gap that it would leave, and less the older it is and the more of it was seen again.
    fn worth(&self, index: usize) -> f64 {
        let all = &self.keyframes;
        let keyframe = &self.keyframes[index];
        let gap = all[index + 1].t - all[index.saturating_sub(1)].t;
        let age = all[all.len() - 1].t - keyframe.t;
        gap * (1.01 - f64::from(keyframe.repeated)).powi(2) / (age + 1.0).sqrt()
    }

    /// Drops keyframes until it is within its budget. The newest always stays.
    pub fn fit(&mut self) {
        while self.keyframes.len() > 1 && self.bytes() as f64 > KEYFRAME_SHARE * self.budget as f64 {
            let least = (0..self.keyframes.len() - 1).min_by(|&a, &b| self.worth(a).total_cmp(&self.worth(b)));
            let index = least.unwrap_or(0);
            let dropped = self.keyframes.remove(index);
            let next = &self.keyframes[index];
            self.originals.remove(dropped.number);
            self.unsaved.remove(&dropped.number);
            self.unsaved.insert(next.number);
            let from = self.time_before(index);
            let to = next.t;
            self.movements.path.thin(from, to, BRIDGE_STEPS);
        }
    }
}
