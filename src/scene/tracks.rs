//! Follows an object from one keyframe to its neighbours.

use half::f16;

use super::{Memory, Place};
use crate::compute::cpu::dot;

/// An object is still in view while its logit is within this of its best view's.
const FADE: f32 = 2.0;
/// The least overlap with where the camera's motion puts it, for a box to be the same object.
const LEAST_OVERLAP: f32 = 0.1;
/// With no overlap, the least likeness of the two boxes' embeddings.
const LEAST_LIKENESS: f32 = 0.9;

/// The boxes, in order of time, of the unbroken appearance that holds `best`. `name` is the
/// embedding of what the object was found as.
pub fn appearance(memory: &Memory, best: Place, name: &[f16]) -> Vec<Place> {
    let (keyframes, bar) = (memory.keyframes(), memory.detection(best).logit(name) - FADE);
    let follow = |from: &Place, step: isize| {
        let keyframe = from.keyframe.checked_add_signed(step).filter(|next| *next < keyframes.len())?;
        let (known, here, there) =
            (memory.detection(*from), keyframes[from.keyframe].heading, keyframes[keyframe].heading);
        let expected = known.rect.shifted([here[0] - there[0], here[1] - there[1]]);
        let matches = keyframes[keyframe].boxes.iter().enumerate().filter_map(|(index, other)| {
            let (overlap, likeness, logit) =
                (expected.iou(other.rect), dot(&known.embedding, &other.embedding), other.logit(name));
            let same = logit > bar && (overlap > LEAST_OVERLAP || likeness > LEAST_LIKENESS);
            same.then_some((index, overlap + (logit - bar) / FADE / 2.0))
        });
        matches.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| Place { keyframe, index })
    };
    let mut track: Vec<Place> = std::iter::successors(Some(best), |from| follow(from, -1)).collect();
    track.reverse();
    track.extend(std::iter::successors(follow(&best, 1), |from| follow(from, 1)));
    track
}
