//! Closer looks at a stored picture, whose results are kept with it: the detector on a region, and the verifier on a box.

use half::f16;

use super::observation::{MOST_BOXES, cut_out};
use super::{BoxRef, Memory};
use crate::nets::detector::Detection;
use crate::{Frame, Rect, Result};

/// Boxes that are kept of one region.
const BOXES_PER_ZOOM: usize = 16;
/// A box within this share of a region's inner edge is cut off by it.
const EDGE: f32 = 0.015;
/// A region that covers more of the picture than this shows little that the whole did not.
const LARGEST_ZOOM: f32 = 0.5;
/// Of a zoom's side, as a share of the picture's shorter one. Closer than this there is no more detail.
const LEAST_SIDE: f32 = 0.4;
/// A region that overlaps an earlier one this much has been looked at.
const SAME_REGION: f32 = 0.5;
/// A crop takes in this share of its box's size on each side, and its longer side is at most so many times the shorter.
const CROP_MARGIN: f32 = 0.15;
const CROP_ASPECT: f32 = 2.0;
/// A box's crop stands for another that overlaps it this much.
const SAME_CROP: f32 = 0.8;
const TILES: [Rect; 4] =
    [Rect([0.0, 0.0, 0.6, 0.6]), Rect([0.4, 0.0, 1.0, 0.6]), Rect([0.0, 0.4, 0.6, 1.0]), Rect([0.4, 0.4, 1.0, 1.0])];
/// A tile is for the things under this share of the picture. The whole shows larger ones better.
const SMALL: f32 = 0.02;
/// An idle lane works on this many of the newest keyframes, and verifies so many boxes of each, from this logit on.
const STUDIED: usize = 8;
const STUDIED_BOXES: usize = 4;
const PLAIN: f32 = -2.5;
/// A view that lasts this long is worth its tiles, even if another is sharper.
const DWELL_S: f64 = 2.0;

/// A part of a keyframe for the detector to look at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zoom {
    pub keyframe: usize,
    pub region: Rect,
}

/// What an idle lane can do ahead of any query.
#[derive(Clone, Copy)]
pub enum IdleTask {
    Verify(BoxRef),
    Tile(Zoom),
}

/// A box of this size around `centre`, moved to lie within the picture.
fn inside(centre: [f32; 2], size: [f32; 2]) -> Rect {
    let size = size.map(|side| side.min(1.0));
    let start = [0, 1].map(|axis| (centre[axis] - size[axis] / 2.0).max(0.0).min(1.0 - size[axis]));
    Rect([start[0], start[1], start[0] + size[0], start[1] + size[1]])
}

/// `rect` grown by `factor`, and then to sides of at least `least` of the picture's shorter one, and at most
/// `most_aspect` to one. `aspect` is the picture's height over its width.
fn grown(rect: Rect, factor: f32, least: f32, most_aspect: f32, aspect: f32) -> Rect {
    let [width, height] = rect.size();
    let sides = [width, height * aspect].map(|side| factor * side);
    let least = (least * aspect.min(1.0)).max(sides[0].max(sides[1]) / most_aspect);
    inside(rect.centre(), [sides[0].max(least), sides[1].max(least) / aspect])
}

impl Memory {
    /// The box at `place` with `factor` times its size around it, unless a look at that would add nothing.
    pub fn zoom_on(&self, place: BoxRef, factor: f32) -> Option<Zoom> {
        let observation = &self.keyframes[place.keyframe];
        let region = grown(self.detection(place).rect, factor, LEAST_SIDE, 1.5, observation.aspect);
        Some(Zoom { keyframe: place.keyframe, region })
            .filter(|zoom| region.area() <= LARGEST_ZOOM && self.is_new(zoom))
    }

    /// Whether it has not been looked at, and its keyframe has room for its boxes.
    pub fn is_new(&self, zoom: &Zoom) -> bool {
        let observation = &self.keyframes[zoom.keyframe];
        observation.boxes.len() + BOXES_PER_ZOOM <= MOST_BOXES
            && observation.zooms.iter().all(|known| known.iou(zoom.region) < SAME_REGION)
    }

    /// Adds the boxes that `detect` finds in a region. Those that look like a `wanted` name are kept before the rest.
    #[tracing::instrument(name = "zoom", level = "debug", skip_all)]
    pub fn zoom(
        &mut self,
        Zoom { keyframe, region }: Zoom,
        wanted: &[&[f16]],
        detect: impl FnOnce(&Frame) -> Result<Vec<Detection>>,
    ) -> Result<()> {
        let picture = self.keyframes[keyframe].picture()?;
        let mut found = detect(&Frame::from_rgb(cut_out(&picture, region), 0.0))?;
        let is_inner = |i: usize| (EDGE..1.0 - EDGE).contains(&region.0[i]);
        found.retain(|seen| (0..4).all(|i| !is_inner(i) || (EDGE..1.0 - EDGE).contains(&seen.rect.0[i])));
        for seen in &mut found {
            seen.rect = Rect(std::array::from_fn(|i| region.0[i % 2] + seen.rect.0[i] * region.size()[i % 2]));
        }
        found.retain(|seen| !wanted.is_empty() || seen.rect.area() < SMALL);
        let worth = |seen: &Detection| wanted.iter().map(|name| seen.logit(name) + 2.0).fold(seen.best_logit, f32::max);
        found.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        self.revise(keyframe, |observation| {
            observation.keep(&picture, found, BOXES_PER_ZOOM);
            observation.zooms.push(region);
        });
        self.link_zoomed(keyframe);
        Ok(())
    }

    /// The verifier's embedding of a box, if it has one.
    pub fn crop_embedding(&self, place: BoxRef) -> Option<&[f16]> {
        let observation = &self.keyframes[place.keyframe];
        let is_same =
            |index: usize| observation.boxes[index].rect.iou(observation.boxes[place.index].rect) >= SAME_CROP;
        let near = || observation.crops.iter().find(|(index, _)| is_same(**index)).map(|(_, embedding)| embedding);
        observation.crops.get(&place.index).or_else(near).map(|embedding| &**embedding)
    }

    /// A box with a little around it.
    pub fn crop(&self, place: BoxRef) -> Result<Frame> {
        self.crop_of(place.keyframe, self.detection(place).rect)
    }

    /// The same for any part of a keyframe.
    pub fn crop_of(&self, keyframe: usize, rect: Rect) -> Result<Frame> {
        let observation = &self.keyframes[keyframe];
        let region = grown(rect, 1.0 + 2.0 * CROP_MARGIN, 0.0, CROP_ASPECT, observation.aspect);
        Ok(Frame::from_rgb(cut_out(&observation.picture()?, region), 0.0))
    }

    /// Keeps what `embed` makes of a box's crop.
    pub fn verify(&mut self, place: BoxRef, embed: impl FnOnce(&Frame) -> Result<Box<[f16]>>) -> Result<()> {
        let embedding = embed(&self.crop(place)?)?;
        self.revise(place.keyframe, |observation| drop(observation.crops.insert(place.index, embedding)));
        Ok(())
    }

    /// The best crop of each plain instance in the newest keyframes comes first, and then the tiles of the sharpest.
    pub fn idle_task(&self) -> Option<IdleTask> {
        let newest: Vec<usize> = self.examined().rev().take(STUDIED).collect();
        let logit = |place: &BoxRef| self.detection(*place).best_logit;
        let plain = newest.iter().flat_map(|&keyframe| self.places_in(keyframe).take(STUDIED_BOXES));
        let best =
            |place: BoxRef| self.instance(place).sightings.into_iter().max_by(|a, b| logit(a).total_cmp(&logit(b)));
        let mut crops = plain.filter(|place| logit(place) >= PLAIN).filter_map(best);
        if let Some(place) = crops.find(|place| self.crop_embedding(*place).is_none()) {
            return Some(IdleTask::Verify(place));
        }
        let sharpness = |keyframe: &&usize| self.keyframes[**keyframe].sharpness.unwrap_or(0.0);
        let sharpest = newest.iter().max_by(|a, b| sharpness(a).total_cmp(&sharpness(b)));
        let lasting = newest.first().filter(|&&at| self.keyframes[at].until - self.keyframes[at].t >= DWELL_S);
        let mut tiles =
            lasting.into_iter().chain(sharpest).flat_map(|&keyframe| TILES.map(|region| Zoom { keyframe, region }));
        tiles.find(|zoom| self.is_new(zoom)).map(IdleTask::Tile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_stays_in_the_picture_and_is_not_a_sliver() {
        let region = grown(Rect([0.98, 0.0, 1.0, 0.6]), 1.0, 0.0, 2.0, 0.5);
        assert!(region.iou(Rect([0.85, 0.0, 1.0, 0.6])) > 0.99, "{region:?}");
        assert_eq!(grown(Rect([0.1, 0.1, 0.9, 0.9]), 3.0, 0.4, 1.5, 0.75), Rect([0.0, 0.0, 1.0, 1.0]));
    }
}
