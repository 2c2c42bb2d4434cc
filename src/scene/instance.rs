//! Instances: the boxes of different pictures that are one thing. Each box is given its instance as its picture is examined.

use std::collections::HashSet;

use super::align::align;
use super::memory::Keyframe;
use super::track::{SHOWING, carried_to};
use super::{BoxRef, Memory, colour};
use crate::Rect;
use crate::compute::cpu::dot;

/// A box continues an instance when it overlaps the place where that should be, and is this alike. Less overlap needs
/// more likeness. A pair holds the IoU, and the cosine of the detector's embeddings.
const IN_PLACE: [[f32; 2]; 2] = [[0.4, 0.7], [0.1, 0.85]];
/// A thing that has left its place is known by its appearance alone: by this cosine, and by colours within this distance.
const MOVED_LIKENESS: f32 = 0.85;
pub const SAME_COLOURS: f32 = 0.45;
/// A thing that the wearer carries stays within this of its place in the picture.
const CARRIED_SHIFT: f32 = 0.3;
/// Two measured positions are one place within the first distance, in metres, and are not beyond the second.
pub const SAME_PLACE_M: [f64; 2] = [0.15, 0.6];
/// A new picture is compared with its neighbours in time, with this many others that are recent, and as many lookalikes.
const COMPARED: usize = 6;
/// A closer look shows a known box again at this IoU.
const SAME_BOX: f32 = 0.55;
/// The most sightings of an instance that are weighed.
const MOST_SIGHTINGS: usize = 24;

/// One thing, in all of memory.
pub struct Instance {
    /// Oldest first. A picture that several keyframes share counts once.
    pub sightings: Vec<BoxRef>,
    /// The pictures that showed its place in full, and had no box there.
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
        for (keyframe, seen) in self.keyframes.iter().enumerate() {
            if seen.instances.contains(&id) && pictures.insert(seen.id) {
                instance.sightings.extend(self.places_in(keyframe).filter(|place| self.instance_id(*place) == id));
            } else if seen.missed.contains(&id) && pictures.insert(seen.id) {
                instance.misses += 1;
            }
        }
        instance.sightings.sort_by_key(|other| other.keyframe.abs_diff(place.keyframe));
        instance.sightings.truncate(MOST_SIGHTINGS);
        instance.sightings.sort_by_key(|other| other.keyframe);
        instance
    }

    /// The cosine of two boxes' embeddings, and the distance between their colours.
    pub fn likeness(&self, a: BoxRef, b: BoxRef) -> (f32, f32) {
        let palette = |place: BoxRef| &self.keyframes[place.keyframe].palettes[place.index];
        (dot(&self.detection(a).embedding, &self.detection(b).embedding), colour::distance(palette(a), palette(b)))
    }

    /// Between two boxes, in metres, if both were measured in one map.
    pub fn distance(&self, a: BoxRef, b: BoxRef) -> Option<f64> {
        let in_map =
            |place: BoxRef| self.keyframes[place.keyframe].located.as_ref()?.in_map(self.detection(place).rect);
        let (map, a) = in_map(a)?;
        let (other_map, b) = in_map(b)?;
        (map == other_map).then(|| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt())
    }

    /// The nearest in time come first.
    fn references(&self, keyframe: usize) -> Vec<Reference> {
        let own = &self.keyframes[keyframe];
        let is_linked = |other: &Keyframe| other.id != own.id && !other.instances.is_empty();
        let mut others: Vec<usize> = (0..self.keyframes.len()).filter(|&at| is_linked(&self.keyframes[at])).collect();
        let after = others.partition_point(|&other| other < keyframe);
        let neighbours = others[after.saturating_sub(1)..others.len().min(after + 1)].to_vec();
        others.sort_by_key(|other| (!neighbours.contains(other), other.abs_diff(keyframe)));
        let recent = others.len().min(neighbours.len() + COMPARED);
        others[recent..].sort_by_cached_key(|&other| self.keyframes[other].distance(own));
        others.truncate(recent + COMPARED);
        let reference = |other: usize| Reference {
            keyframe: other,
            shift: align(&self.keyframes[other], own).map(|found| found.shift),
            is_neighbour: neighbours.contains(&other),
        };
        others.into_iter().map(reference).collect()
    }

    /// Where a box of `reference` should be in `keyframe`: by the boxes around it, and by the camera's path.
    fn expected(&self, reference: &Reference, place: BoxRef, keyframe: usize) -> Vec<Rect> {
        let aligned = reference.shift.map(|shift| self.detection(place).rect.moved(shift));
        let is_near = reference.is_neighbour || reference.keyframe.abs_diff(keyframe) <= COMPARED / 2;
        aligned.into_iter().chain(is_near.then(|| carried_to(self, place, keyframe)).flatten()).collect()
    }

    /// How well the box `new` continues `old`, if it can. `expected` is where that should be.
    fn continuity(&self, old: BoxRef, new: BoxRef, expected: &[Rect], is_neighbour: bool) -> Option<f32> {
        let before = self.detection(old).rect;
        let rect = self.detection(new).rect;
        let (cosine, colours) = self.likeness(old, new);
        if cosine < IN_PLACE[0][1] {
            return None;
        }
        let overlap = expected.iter().map(|guess| guess.clipped().iou(rect)).fold(0.0, f32::max);
        let metres = self.distance(old, new);
        let is_in_place = match metres {
            Some(metres) if metres < SAME_PLACE_M[0] && cosine >= IN_PLACE[1][1] => true,
            Some(metres) if metres > SAME_PLACE_M[1] => false,
            _ => IN_PLACE.iter().any(|[iou, least]| overlap >= *iou && cosine >= *least),
        };
        if is_in_place {
            return Some(1.0 + overlap + 2.0 * cosine - colours);
        }
        let [across, down] = [0, 1].map(|axis| rect.centre()[axis] - before.centre()[axis]);
        let may_have_moved =
            across.hypot(down) < CARRIED_SHIFT || expected.iter().all(|guess| guess.showing() >= SHOWING[1]);
        let is_like = cosine >= MOVED_LIKENESS && colours <= SAME_COLOURS;
        let growth = (rect.area() / before.area()).ln().abs();
        (is_neighbour && may_have_moved && is_like && growth < 1.4).then_some(2.0 * cosine - colours - 0.1 * growth)
    }

    /// Gives each box of a keyframe its instance, and notes the instances that should have shown in it.
    pub(super) fn link(&mut self, keyframe: usize) {
        let whole = self.keyframes[keyframe].whole;
        let mut instances: Vec<Option<u64>> = vec![None; whole];
        let mut due = Vec::new();
        let mut pairs = Vec::new();
        for (rank, reference) in self.references(keyframe).iter().enumerate() {
            for old in self.places_in(reference.keyframe) {
                let expected = self.expected(reference, old, keyframe);
                let is_measured = self.keyframes[keyframe].located.is_some();
                if expected.is_empty() && !reference.is_neighbour && !is_measured {
                    continue;
                }
                let is_whole = old.index < self.keyframes[old.keyframe].whole;
                if is_whole && expected.first().is_some_and(|rect| rect.showing() >= SHOWING[1]) {
                    due.push(self.instance_id(old));
                }
                for new in self.places_in(keyframe).take(whole) {
                    let fit = self.continuity(old, new, &expected, reference.is_neighbour);
                    pairs.extend(fit.map(|fit| (fit - 0.01 * rank as f32, new.index, self.instance_id(old))));
                }
            }
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, index, id) in pairs {
            if instances[index].is_none() && !instances.contains(&Some(id)) {
                instances[index] = Some(id);
            }
        }
        let own = |(index, id): (usize, Option<u64>)| id.unwrap_or(self.id(BoxRef { keyframe, index }));
        let instances: Vec<u64> = instances.into_iter().enumerate().map(own).collect();
        due.retain(|id| !instances.contains(id));
        due.sort_unstable();
        due.dedup();
        self.revise(keyframe, |observation| (observation.instances, observation.missed) = (instances, due));
    }

    /// Gives the boxes of a closer look their instances: those of the boxes that they repeat, or new ones.
    pub(super) fn link_zoomed(&mut self, keyframe: usize) {
        let mut instances = self.keyframes[keyframe].instances.clone();
        for new in self.places_in(keyframe).skip(instances.len()) {
            let iou = |old: &BoxRef| self.detection(*old).rect.iou(self.detection(new).rect);
            let known = self.places_in(keyframe).take(new.index).max_by(|a, b| iou(a).total_cmp(&iou(b)));
            let known = known.filter(|old| iou(old) >= SAME_BOX);
            instances.push(known.map_or(self.id(new), |old| instances[old.index]));
        }
        self.revise(keyframe, |observation| observation.instances = instances);
    }
}
