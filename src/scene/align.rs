//! Place recognition from boxes alone: finds the shift between two keyframes that the most matched boxes agree on. It
//! needs no camera path, so it works across cuts and restarts.

use super::observation::Observation;
use crate::compute::cpu::dot;
use crate::nets::detector::Detection;

/// The most boxes of each keyframe that are compared. One that fills half the picture says nothing about a shift.
const MAX_ALIGNED_BOXES: usize = 32;
const MAX_AREA: f32 = 0.5;
/// Two boxes are matched at this cosine similarity of their embeddings, and are an inlier at this IoU after the shift.
const MIN_COSINE: f32 = 0.8;
const INLIER_IOU: f32 = 0.6;
/// A shift needs this many inliers, and this fraction of the boxes that are in view in both keyframes.
const MIN_INLIERS: usize = 5;
const MIN_INLIER_SHARE: f32 = 0.3;

pub struct Alignment {
    /// Takes a box of the first keyframe to the second.
    pub shift: [f32; 2],
    /// The share of the first one's boxes that the second has too.
    pub share: f32,
}

fn comparable_boxes(observation: &Observation) -> Vec<&Detection> {
    observation.boxes[..observation.whole_picture_boxes]
        .iter()
        .filter(|detection| detection.rect.area() < MAX_AREA)
        .take(MAX_ALIGNED_BOXES)
        .collect()
}

/// Returns `None` unless the two observations show the same place.
pub fn align(first: &Observation, second: &Observation) -> Option<Alignment> {
    let ours = comparable_boxes(first);
    let theirs = comparable_boxes(second);
    let best_match = |detection: &&Detection| {
        let similarities = theirs.iter().map(|other| (dot(&detection.embedding, &other.embedding), other.rect));
        similarities
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|best| best.0 >= MIN_COSINE)
            .map(|best| (detection.rect, best.1))
    };
    let pairs: Vec<_> = ours.iter().filter_map(best_match).collect();
    let shifts = pairs.iter().map(|(from, to)| [0, 1].map(|axis| to.centre()[axis] - from.centre()[axis]));
    let inliers = |shift| pairs.iter().filter(|(from, to)| from.shifted(shift).iou(*to) >= INLIER_IOU).count();
    let (count, shift) = shifts.map(|shift| (inliers(shift), shift)).max_by_key(|(count, _)| *count)?;
    let in_both = ours.iter().filter(|detection| detection.rect.moved(shift).showing() > 0.9).count();
    (count >= MIN_INLIERS && count as f32 >= MIN_INLIER_SHARE * in_both as f32)
        .then(|| Alignment { shift, share: count as f32 / ours.len() as f32 })
}
