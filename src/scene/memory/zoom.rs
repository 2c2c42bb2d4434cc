//! Second looks at a stored picture: the detector on a region (a zoom), and the verifier on a box's crop. The results
//! are stored with the picture.

use half::f16;

use super::Memory;
use crate::nets::detector::Detection;
use crate::scene::keyframe::BoxRef;
use crate::scene::observation::{MAX_BOXES, crop};
use crate::{Frame, Rect, Result};

/// The most boxes that are kept from one zoom.
const BOXES_PER_ZOOM: usize = 16;
/// A box is truncated, and so dropped, if it is within this fraction of a region's edge that lies inside the picture.
const EDGE_MARGIN: f32 = 0.015;
/// A region that covers more of the picture than this shows little that the whole did not.
const MAX_ZOOM_AREA: f32 = 0.5;
/// The shortest side of a zoom, as a fraction of the picture's shorter side. Zooming further shows no more detail.
const MIN_ZOOM_SIDE: f32 = 0.4;
/// A region with this IoU with an earlier zoom counts as examined.
const SAME_REGION_IOU: f32 = 0.5;
/// A crop has a margin of this fraction of its box on each side, and its aspect ratio is at most the second value.
const CROP_MARGIN: f32 = 0.15;
const MAX_CROP_ASPECT: f32 = 2.0;
/// A box's crop embedding is reused for another box with this IoU.
const SAME_CROP_IOU: f32 = 0.8;
const TILES: [Rect; 4] =
    [Rect([0.0, 0.0, 0.6, 0.6]), Rect([0.4, 0.0, 1.0, 0.6]), Rect([0.0, 0.4, 0.6, 1.0]), Rect([0.4, 0.4, 1.0, 1.0])];
/// A tile keeps only boxes below this fraction of the picture. The whole picture shows larger objects better.
const MAX_TILE_BOX_AREA: f32 = 0.02;
/// An idle query lane works on this many of the newest keyframes. It verifies this many boxes of each, from this logit up.
const IDLE_KEYFRAMES: usize = 8;
const IDLE_BOXES: usize = 4;
const MIN_IDLE_LOGIT: f32 = -2.5;
/// A view that lasts this long is tiled, even if another keyframe is sharper.
const DWELL_S: f64 = 2.0;

/// A part of a keyframe for the detector to look at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zoom {
    pub keyframe: usize,
    pub region: Rect,
}

/// Work that an idle query lane can do before any query needs it.
#[derive(Clone, Copy)]
pub enum IdleTask {
    Verify(BoxRef),
    Tile(Zoom),
}

/// A box of this size around `centre`, moved to lie within the picture.
fn box_inside_picture(centre: [f32; 2], size: [f32; 2]) -> Rect {
    let size = size.map(|side| side.min(1.0));
    let start = [0, 1].map(|axis| (centre[axis] - size[axis] / 2.0).max(0.0).min(1.0 - size[axis]));
    Rect([start[0], start[1], start[0] + size[0], start[1] + size[1]])
}

/// `rect` grown by `factor`, and then to sides of at least `min_side` of the picture's shorter one, and at most
/// `max_aspect` to one. `aspect` is the picture's height over its width.
fn grown(rect: Rect, factor: f32, min_side: f32, max_aspect: f32, aspect: f32) -> Rect {
    let [width, height] = rect.size();
    let sides = [width, height * aspect].map(|side| factor * side);
    let min_side = (min_side * aspect.min(1.0)).max(sides[0].max(sides[1]) / max_aspect);
    box_inside_picture(rect.centre(), [sides[0].max(min_side), sides[1].max(min_side) / aspect])
}

impl Memory {
    /// The region of `factor` times the size of the box at `place`, unless zooming on it would add nothing.
    pub fn zoom_on(&self, place: BoxRef, factor: f32) -> Option<Zoom> {
        let observation = &self.keyframes[place.keyframe];
        let region = grown(self.detection(place).rect, factor, MIN_ZOOM_SIDE, 1.5, observation.aspect);
        Some(Zoom { keyframe: place.keyframe, region })
            .filter(|zoom| region.area() <= MAX_ZOOM_AREA && self.is_new(zoom))
    }

    /// Whether the region has not been examined yet, and its keyframe has room for more boxes.
    pub fn is_new(&self, zoom: &Zoom) -> bool {
        let observation = &self.keyframes[zoom.keyframe];
        observation.boxes.len() + BOXES_PER_ZOOM <= MAX_BOXES
            && observation.zooms.iter().all(|known| known.iou(zoom.region) < SAME_REGION_IOU)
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
        let mut detections = detect(&Frame::from_rgb(crop(&picture, region), 0.0))?;
        let is_inner = |i: usize| (EDGE_MARGIN..1.0 - EDGE_MARGIN).contains(&region.0[i]);
        detections.retain(|detection| {
            (0..4).all(|i| !is_inner(i) || (EDGE_MARGIN..1.0 - EDGE_MARGIN).contains(&detection.rect.0[i]))
        });
        for detection in &mut detections {
            detection.rect =
                Rect(std::array::from_fn(|i| region.0[i % 2] + detection.rect.0[i] * region.size()[i % 2]));
        }
        detections.retain(|detection| !wanted.is_empty() || detection.rect.area() < MAX_TILE_BOX_AREA);
        let priority = |detection: &Detection| {
            wanted.iter().map(|name| detection.logit(name) + 2.0).fold(detection.best_logit, f32::max)
        };
        detections.sort_by(|a, b| priority(b).total_cmp(&priority(a)));
        self.update_observation(keyframe, |observation| {
            observation.add_detections(&picture, detections, BOXES_PER_ZOOM);
            observation.zooms.push(region);
        });
        self.assign_zoomed_instances(keyframe);
        Ok(())
    }

    /// The verifier's embedding of a box, if it has one.
    pub fn crop_embedding(&self, place: BoxRef) -> Option<&[f16]> {
        let observation = &self.keyframes[place.keyframe];
        let is_same =
            |index: usize| observation.boxes[index].rect.iou(observation.boxes[place.index].rect) >= SAME_CROP_IOU;
        let near = || observation.crops.iter().find(|(index, _)| is_same(**index)).map(|(_, embedding)| embedding);
        observation.crops.get(&place.index).or_else(near).map(|embedding| &**embedding)
    }

    /// The picture in a box, with a small margin.
    pub fn crop(&self, place: BoxRef) -> Result<Frame> {
        self.crop_of(place.keyframe, self.detection(place).rect)
    }

    /// The picture in any rectangle of a keyframe, with a small margin.
    pub fn crop_of(&self, keyframe: usize, rect: Rect) -> Result<Frame> {
        let observation = &self.keyframes[keyframe];
        let region = grown(rect, 1.0 + 2.0 * CROP_MARGIN, 0.0, MAX_CROP_ASPECT, observation.aspect);
        Ok(Frame::from_rgb(crop(&observation.picture()?, region), 0.0))
    }

    /// Stores the embedding that `embed` gives for a box's crop.
    pub fn verify(&mut self, place: BoxRef, embed: impl FnOnce(&Frame) -> Result<Box<[f16]>>) -> Result<()> {
        let embedding = embed(&self.crop(place)?)?;
        self.update_observation(place.keyframe, |observation| {
            observation.crops.insert(place.index, embedding);
        });
        Ok(())
    }

    /// The next idle task. First comes the best crop of each confident instance in the newest keyframes. Then come the
    /// tiles of the newest keyframe, if its view has lasted, and those of the sharpest.
    pub fn idle_task(&self) -> Option<IdleTask> {
        let newest: Vec<usize> = self.examined().rev().take(IDLE_KEYFRAMES).collect();
        let logit = |place: &BoxRef| self.detection(*place).best_logit;
        let best_boxes = newest.iter().flat_map(|&keyframe| self.box_refs_in(keyframe).take(IDLE_BOXES));
        let best =
            |place: BoxRef| self.instance(place).sightings.into_iter().max_by(|a, b| logit(a).total_cmp(&logit(b)));
        let mut crops = best_boxes.filter(|place| logit(place) >= MIN_IDLE_LOGIT).filter_map(best);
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
