//! Data association: groups the boxes of different pictures that show one object into an *instance*. Each box gets its
//! instance when its picture is examined.

use std::collections::HashSet;

use super::Memory;
use super::propagation::{FULLY_IN_VIEW, propagate_box};
use crate::Rect;
use crate::compute::cpu::dot;
use crate::scene::align::align;
use crate::scene::colour;
use crate::scene::keyframe::{BoxRef, Keyframe};

/// A box continues an instance if it has this IoU with the instance's predicted box, and their detector embeddings have
/// this cosine similarity.
const GOOD_IOU: f32 = 0.4;
const MIN_COSINE: f32 = 0.7;
/// A lower IoU is enough with a higher similarity.
const MIN_IOU: f32 = 0.1;
const GOOD_COSINE: f32 = 0.85;
/// An object that has moved is re-identified by its appearance alone, which needs this cosine similarity.
const MIN_MOVED_COSINE: f32 = 0.85;
/// The largest [`colour::distance`] between two boxes of one object.
pub const MAX_COLOUR_DISTANCE: f32 = 0.45;
/// An object that the camera's wearer carries moves by less than this fraction of the picture.
const MAX_CARRIED_SHIFT: f32 = 0.3;
/// Two 3D positions are the same place within the first distance, and different places beyond the second, in metres.
pub const SAME_PLACE_M: [f64; 2] = [0.15, 0.6];
/// A new picture is compared with its neighbours in time, with this many more that are near in time, and with this
/// many that look most like it.
const REFERENCES: usize = 6;
/// A box from a zoom is a known box again at this IoU.
const SAME_BOX_IOU: f32 = 0.55;
/// The most sightings that an [`Instance`] lists.
const MAX_SIGHTINGS: usize = 24;

/// A possible match between a new box and a known instance.
struct Match {
    score: f32,
    box_index: usize,
    instance: u64,
}

/// One physical object, across all of memory.
pub struct Instance {
    /// Oldest first. A picture that several keyframes share counts once.
    pub sightings: Vec<BoxRef>,
    /// The number of pictures that showed its position in full, and had no box there.
    pub misses: usize,
}

/// A picture that a new one is compared with.
struct Reference {
    keyframe: usize,
    /// The shift that aligns their boxes, if there is one.
    shift: Option<[f32; 2]>,
    is_neighbour: bool,
}

impl Memory {
    /// The id of the instance that a box belongs to.
    pub fn instance_id(&self, place: BoxRef) -> u64 {
        self.keyframes[place.keyframe].instances[place.index]
    }

    /// The instance that a box belongs to. Of a long history it has the sightings nearest to that box.
    pub fn instance(&self, place: BoxRef) -> Instance {
        let id = self.instance_id(place);
        let mut instance = Instance { sightings: Vec::new(), misses: 0 };
        let mut pictures = HashSet::new();
        for (keyframe, stored) in self.keyframes.iter().enumerate() {
            if stored.instances.contains(&id) && pictures.insert(stored.id) {
                instance.sightings.extend(self.box_refs_in(keyframe).filter(|place| self.instance_id(*place) == id));
            } else if stored.missed.contains(&id) && pictures.insert(stored.id) {
                instance.misses += 1;
            }
        }
        instance.sightings.sort_by_key(|other| other.keyframe.abs_diff(place.keyframe));
        instance.sightings.truncate(MAX_SIGHTINGS);
        instance.sightings.sort_by_key(|other| other.keyframe);
        instance
    }

    /// The cosine of two boxes' embeddings, and the distance between their colours.
    pub fn likeness(&self, a: BoxRef, b: BoxRef) -> (f32, f32) {
        let palette = |place: BoxRef| &self.keyframes[place.keyframe].palettes[place.index];
        (dot(&self.detection(a).embedding, &self.detection(b).embedding), colour::distance(palette(a), palette(b)))
    }

    /// The distance between two boxes in metres, if both were measured in the same map.
    pub fn distance(&self, a: BoxRef, b: BoxRef) -> Option<f64> {
        let in_map =
            |place: BoxRef| self.keyframes[place.keyframe].located.as_ref()?.in_map(self.detection(place).rect);
        let (map, a) = in_map(a)?;
        let (other_map, b) = in_map(b)?;
        (map == other_map).then(|| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt())
    }

    /// The keyframes to compare `keyframe` with, the nearest in time first.
    fn references(&self, keyframe: usize) -> Vec<Reference> {
        let own = &self.keyframes[keyframe];
        let is_linked = |other: &Keyframe| other.id != own.id && !other.instances.is_empty();
        let mut others: Vec<usize> = (0..self.keyframes.len()).filter(|&at| is_linked(&self.keyframes[at])).collect();
        let after = others.partition_point(|&other| other < keyframe);
        let neighbours = others[after.saturating_sub(1)..others.len().min(after + 1)].to_vec();
        others.sort_by_key(|other| (!neighbours.contains(other), other.abs_diff(keyframe)));
        let recent = others.len().min(neighbours.len() + REFERENCES);
        others[recent..].sort_by_cached_key(|&other| self.keyframes[other].distance(own));
        others.truncate(recent + REFERENCES);
        let reference = |other: usize| Reference {
            keyframe: other,
            shift: align(&self.keyframes[other], own).map(|found| found.shift),
            is_neighbour: neighbours.contains(&other),
        };
        others.into_iter().map(reference).collect()
    }

    /// Predicts where a box of `reference` is in `keyframe`: once by aligning their boxes, and once by the camera's path.
    fn expected(&self, reference: &Reference, place: BoxRef, keyframe: usize) -> Vec<Rect> {
        let aligned = reference.shift.map(|shift| self.detection(place).rect.moved(shift));
        let is_near = reference.is_neighbour || reference.keyframe.abs_diff(keyframe) <= REFERENCES / 2;
        aligned.into_iter().chain(is_near.then(|| propagate_box(self, place, keyframe)).flatten()).collect()
    }

    /// The score of `new` as a continuation of `old`, or `None` if it cannot be one. `expected` has the predictions for `old`.
    fn match_score(&self, old: BoxRef, new: BoxRef, expected: &[Rect], is_neighbour: bool) -> Option<f32> {
        let before = self.detection(old).rect;
        let rect = self.detection(new).rect;
        let (cosine, colours) = self.likeness(old, new);
        if cosine < MIN_COSINE {
            return None;
        }
        let overlap = expected.iter().map(|guess| guess.clipped().iou(rect)).fold(0.0, f32::max);
        let metres = self.distance(old, new);
        let is_in_place = match metres {
            Some(metres) if metres < SAME_PLACE_M[0] && cosine >= GOOD_COSINE => true,
            Some(metres) if metres > SAME_PLACE_M[1] => false,
            _ => (overlap >= GOOD_IOU && cosine >= MIN_COSINE) || (overlap >= MIN_IOU && cosine >= GOOD_COSINE),
        };
        if is_in_place {
            return Some(1.0 + overlap + 2.0 * cosine - colours);
        }
        let [across, down] = [0, 1].map(|axis| rect.centre()[axis] - before.centre()[axis]);
        let may_have_moved =
            across.hypot(down) < MAX_CARRIED_SHIFT || expected.iter().all(|guess| guess.showing() >= FULLY_IN_VIEW);
        let is_like = cosine >= MIN_MOVED_COSINE && colours <= MAX_COLOUR_DISTANCE;
        let growth = (rect.area() / before.area()).ln().abs();
        (is_neighbour && may_have_moved && is_like && growth < 1.4).then_some(2.0 * cosine - colours - 0.1 * growth)
    }

    /// Gives each box of a keyframe its instance by greedy matching, and notes the instances that should have shown in it.
    pub(super) fn assign_instances(&mut self, keyframe: usize) {
        let whole = self.keyframes[keyframe].whole_picture_boxes;
        let mut instances: Vec<Option<u64>> = vec![None; whole];
        let mut missed = Vec::new();
        let mut pairs = Vec::new();
        for (rank, reference) in self.references(keyframe).iter().enumerate() {
            for old in self.box_refs_in(reference.keyframe) {
                let expected = self.expected(reference, old, keyframe);
                let is_measured = self.keyframes[keyframe].located.is_some();
                if expected.is_empty() && !reference.is_neighbour && !is_measured {
                    continue;
                }
                let is_whole = old.index < self.keyframes[old.keyframe].whole_picture_boxes;
                if is_whole && expected.first().is_some_and(|rect| rect.showing() >= FULLY_IN_VIEW) {
                    missed.push(self.instance_id(old));
                }
                for new in self.box_refs_in(keyframe).take(whole) {
                    if let Some(score) = self.match_score(old, new, &expected, reference.is_neighbour) {
                        let score = score - 0.01 * rank as f32;
                        pairs.push(Match { score, box_index: new.index, instance: self.instance_id(old) });
                    }
                }
            }
        }
        pairs.sort_by(|a, b| b.score.total_cmp(&a.score));
        for Match { box_index, instance, .. } in pairs {
            if instances[box_index].is_none() && !instances.contains(&Some(instance)) {
                instances[box_index] = Some(instance);
            }
        }
        // An unmatched box starts an instance, whose id is the box's own.
        let own = |(index, id): (usize, Option<u64>)| id.unwrap_or(self.id(BoxRef { keyframe, index }));
        let instances: Vec<u64> = instances.into_iter().enumerate().map(own).collect();
        missed.retain(|id| !instances.contains(id));
        missed.sort_unstable();
        missed.dedup();
        self.update_observation(keyframe, |observation| {
            observation.instances = instances;
            observation.missed = missed;
        });
    }

    /// Gives the boxes of a zoom their instances: those of the boxes that they repeat, or new ones.
    pub(super) fn assign_zoomed_instances(&mut self, keyframe: usize) {
        let mut instances = self.keyframes[keyframe].instances.clone();
        for new in self.box_refs_in(keyframe).skip(instances.len()) {
            let iou = |old: &BoxRef| self.detection(*old).rect.iou(self.detection(new).rect);
            let known = self.box_refs_in(keyframe).take(new.index).max_by(|a, b| iou(a).total_cmp(&iou(b)));
            let known = known.filter(|old| iou(old) >= SAME_BOX_IOU);
            instances.push(known.map_or(self.id(new), |old| instances[old.index]));
        }
        self.update_observation(keyframe, |observation| observation.instances = instances);
    }
}
