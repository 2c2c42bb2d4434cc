//! The memory budget: how keyframes count against it, and which one is evicted when it is exceeded.

use std::collections::{BTreeSet, HashSet};

use super::align::align;
use super::camera_path::CameraPath;
use super::keyframe::Keyframe;

const DEFAULT_MEGABYTES: u32 = 256;
/// The fraction of the budget that is for keyframes and the camera's path. The rest is for cached tokens and events,
/// and on disk for the database's own pages and its journal.
const KEYFRAME_SHARE: f64 = 0.75;
/// The token cache holds one keyframe's tokens (120 kB) for each so many bytes of budget.
const BYTES_PER_ENCODED: usize = 1_000_000;
/// It always holds this many, because one question may need them all.
const MIN_ENCODED: usize = 8;
/// The size of the 3D positions of a keyframe's boxes, as JSON.
const LOCATED_BYTES: usize = 5500;
/// A new keyframe is aligned with this many of the most similar older ones, to see whether it repeats them.
const MAX_LOOKALIKES: usize = 4;

/// The budget in bytes, or the default for `None`.
pub fn in_bytes(megabytes: Option<u32>) -> usize {
    megabytes.unwrap_or(DEFAULT_MEGABYTES) as usize * 1_000_000
}

/// The smallest budget that evicts nothing when [`used_bytes`] is `bytes`.
pub fn to_hold(bytes: usize) -> usize {
    (bytes as f64 / KEYFRAME_SHARE).ceil() as usize
}

/// The size of the keyframes and the camera's path. An observation that several keyframes share counts once.
pub fn used_bytes(keyframes: &[Keyframe], path: &CameraPath) -> usize {
    let mut counted = HashSet::new();
    let distinct = keyframes.iter().filter(|keyframe| counted.insert(keyframe.id));
    let observations: usize = distinct.map(|keyframe| keyframe.bytes()).sum();
    // A keyframe's movers are stored as JSON, which is about twice as large.
    let records = 2 * size_of_val(keyframes);
    let positions = LOCATED_BYTES * keyframes.iter().filter(|keyframe| keyframe.located.is_some()).count();
    observations + records + positions + size_of_val(&path.steps[..])
}

/// The number of keyframes whose Video-LLM tokens are cached.
pub fn max_encoded(budget: usize) -> usize {
    (budget / BYTES_PER_ENCODED).max(MIN_ENCODED)
}

/// Raises `repeated` for the older keyframes that the one at `index` shows again, and adds their numbers to `changed`.
pub fn mark_repeats(keyframes: &mut [Keyframe], index: usize, changed: &mut BTreeSet<u64>) {
    let (older, rest) = keyframes.split_at_mut(index);
    let newer = &*rest[0].observation;
    let mut lookalikes: Vec<&mut Keyframe> = older.iter_mut().filter(|old| old.repeated < 1.0).collect();
    lookalikes.sort_by_cached_key(|old| old.distance(newer));
    for old in lookalikes.into_iter().take(MAX_LOOKALIKES) {
        let share = if old.id == newer.id { 1.0 } else { align(old, newer).map_or(0.0, |found| found.share) };
        if share > old.repeated {
            old.repeated = share;
            changed.insert(old.number);
        }
    }
}

/// A keyframe's utility is the gap in time that evicting it would leave, discounted by its age and by how much of it
/// was seen again.
fn utility(keyframes: &[Keyframe], index: usize) -> f64 {
    let keyframe = &keyframes[index];
    let gap = keyframes[index + 1].t - keyframes[index.saturating_sub(1)].t;
    let age = keyframes[keyframes.len() - 1].t - keyframe.t;
    gap * (1.01 - f64::from(keyframe.repeated)).powi(2) / (age + 1.0).sqrt()
}

/// The index of the keyframe to evict, if the budget is exceeded. It is never the newest.
pub fn next_to_evict(keyframes: &[Keyframe], path: &CameraPath, budget: usize) -> Option<usize> {
    if used_bytes(keyframes, path) as f64 <= KEYFRAME_SHARE * budget as f64 {
        return None;
    }
    let evictable = 0..keyframes.len().saturating_sub(1);
    evictable.min_by(|&a, &b| utility(keyframes, a).total_cmp(&utility(keyframes, b)))
}
