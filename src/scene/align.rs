//! Tells whether two keyframes show one place, from their boxes alone. It holds across cuts and restarts.

use super::observation::Observation;
use crate::compute::cpu::dot;
use crate::nets::detector::Detection;

/// Boxes of each keyframe that are compared. One that fills half the picture says nothing of a shift.
const COMPARED: usize = 32;
const LARGEST: f32 = 0.5;
/// Two boxes may be one thing when their embeddings are this alike, and are when they then overlap this much.
const ALIKE: f32 = 0.8;
const OVERLAP: f32 = 0.6;
/// The least number and share of the boxes that both views take in which must agree on one shift.
const AGREEING: usize = 5;
const AGREEING_SHARE: f32 = 0.3;

pub struct Alignment {
    /// Takes a box of the first keyframe to the second.
    pub shift: [f32; 2],
    /// The share of the first one's boxes that the second has too.
    pub share: f32,
}

fn compared(observation: &Observation) -> Vec<&Detection> {
    observation.boxes[..observation.whole].iter().filter(|seen| seen.rect.area() < LARGEST).take(COMPARED).collect()
}

pub fn align(first: &Observation, second: &Observation) -> Option<Alignment> {
    let ours = compared(first);
    let theirs = compared(second);
    let partner = |seen: &&Detection| {
        let alike = theirs.iter().map(|other| (dot(&seen.embedding, &other.embedding), other.rect));
        alike.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= ALIKE).map(|best| (seen.rect, best.1))
    };
    let pairs: Vec<_> = ours.iter().filter_map(partner).collect();
    let shifts = pairs.iter().map(|(from, to)| [0, 1].map(|axis| to.centre()[axis] - from.centre()[axis]));
    let agreeing = |shift| pairs.iter().filter(|(from, to)| from.shifted(shift).iou(*to) >= OVERLAP).count();
    let (count, shift) = shifts.map(|shift| (agreeing(shift), shift)).max_by_key(|(count, _)| *count)?;
    let in_both = ours.iter().filter(|seen| seen.rect.moved(shift).showing() > 0.9).count();
    (count >= AGREEING && count as f32 >= AGREEING_SHARE * in_both as f32)
        .then(|| Alignment { shift, share: count as f32 / ours.len() as f32 })
}
