//! A single-object tracker for live frames. The camera's motion predicts where the object is, and a local search with its
//! appearance model refines that.

use super::appearance::{AppearanceModel, DownsampledFrame, IntegralImage};
use super::camera_path::PathStep;
use super::memory::{IN_VIEW, Memory};
use super::tube::{PredictedBox, Tube};
use crate::message::Turn;
use crate::{Rect, Result};

/// The appearance score and the colour resemblance that keep a track going near its last position.
const TRACK_SCORE: f32 = 0.45;
const TRACK_RESEMBLANCE: f32 = 0.3;
/// An object that is turned or partly occluded scores less, and must make up for it with its colours. A new detection
/// needs this resemblance too.
const PARTIAL_SCORE: f32 = 0.33;
const PARTIAL_RESEMBLANCE: f32 = 0.55;
/// The score and the resemblance that re-acquire a lost object elsewhere in the picture.
const REACQUIRE_SCORE: f32 = 0.62;
const REACQUIRE_RESEMBLANCE: f32 = 0.7;
/// A search of the whole picture divides each side into this many regions.
const REGIONS: usize = 4;
/// A box leaves the place that the camera's motion gives it only for a score that is this much better.
const HYSTERESIS: f32 = 0.015;
/// With less of its box in the picture than this, its appearance is not compared.
const MIN_VISIBLE_SHARE: f32 = 0.6;
/// Steps of the search, as shares of the box's size, and the most that are taken at each.
const STRIDES: [f32; 3] = [0.2, 0.08, 0.03];
const MAX_STEPS: usize = 3;
/// A box's size changes by at most this factor in a frame, and by at most the second from one detection to the next.
const SCALE_STEP: f32 = 1.04;
const MAX_SCALE_CHANGE: f32 = 1.8;
/// It has moved by itself once it is this many of its sizes from where the camera's motion alone would have left it.
const DISPLACED_SIZES: f32 = 1.0;

/// What memory knows about an object. It starts a [`BoxTracker`], or corrects one.
#[derive(Clone, Copy)]
pub struct TrackCorrection {
    pub predicted: PredictedBox,
    /// The appearance of its latest detection, and that box's id.
    appearance: AppearanceModel,
    box_id: u64,
}

impl TrackCorrection {
    pub fn of(memory: &Memory, tube: &Tube) -> Result<Self> {
        let latest = tube.latest();
        let mut reduced = DownsampledFrame::default();
        reduced.fill(&*memory.frame(latest.keyframe)?);
        let appearance = AppearanceModel::of(&reduced, memory.detection(latest).rect);
        Ok(Self { predicted: tube.predicted(memory), appearance, box_id: memory.id(latest) })
    }
}

/// Tracks one object from frame to frame. It allocates nothing.
#[derive(Clone, Copy)]
pub struct BoxTracker {
    /// The last correction from memory, propagated by the camera's motion.
    correction: TrackCorrection,
    /// Where the object was last found, propagated likewise. It may lie outside the picture.
    rect: Option<Rect>,
    /// Its own shift in the last frame, apart from the camera's.
    drift: [f32; 2],
    /// It has left the place where it was detected, so it may turn up anywhere.
    has_moved: bool,
    /// The confidence that `rect` is on the object. It is 0 while the object is not seen.
    pub confidence: f32,
}

/// A search for one appearance model in one frame.
struct Search<'a> {
    frame: &'a DownsampledFrame,
    integral: &'a IntegralImage,
    model: &'a AppearanceModel,
}

impl Search<'_> {
    fn score(&self, rect: Rect) -> f32 {
        if rect.showing() < MIN_VISIBLE_SHARE { 0.0 } else { self.model.score(self.frame, self.integral, rect) }
    }

    /// Hill climbing in position, and then one step in size.
    fn climb(&self, start: Rect) -> (Rect, f32) {
        let mut best = (start, self.score(start));
        let consider = |best: &mut (Rect, f32), rect: Rect, margin: f32| {
            let score = self.score(rect);
            let is_better = score > best.1 + margin;
            if is_better {
                *best = (rect, score);
            }
            is_better
        };
        for stride in STRIDES {
            let [x, y] = start.size().map(|side| stride * side);
            for _ in 0..MAX_STEPS {
                let from = best.0;
                let moves = [[x, 0.0], [-x, 0.0], [0.0, y], [0.0, -y]];
                if !moves.map(|by| consider(&mut best, from.moved(by), HYSTERESIS / 3.0)).contains(&true) {
                    break;
                }
            }
        }
        let from = best.0;
        for rect in [from.scaled(SCALE_STEP), from.scaled(SCALE_STEP.recip())] {
            if (rect.size()[0] / self.model.size[0]).ln().abs() < MAX_SCALE_CHANGE.ln() {
                consider(&mut best, rect, HYSTERESIS / 3.0);
            }
        }
        best
    }

    fn resemblance(&self, rect: Rect) -> f32 {
        self.model.resemblance_at(self.frame, rect)
    }

    /// The best match in the whole picture. The colour model proposes one box in each region, at each of four scales.
    fn global_search(&self) -> Option<(Rect, f32)> {
        let proposals = [0.55, 0.75, 1.0, 1.35].into_iter().flat_map(|factor: f32| {
            let size = self.model.size.map(|side| (factor * side).clamp(0.01, 1.0));
            let steps = size.map(|side| (3.0 * (1.0 - side) / side) as usize + 1);
            let mut best = [[None::<(Rect, f32)>; REGIONS]; REGIONS];
            for (column, row) in (0..steps[1]).flat_map(|row| (0..steps[0]).map(move |column| (column, row))) {
                let [x, y] = [column as f32 * size[0] / 3.0, row as f32 * size[1] / 3.0];
                let rect = Rect([x, y, x + size[0], y + size[1]]);
                let contrast = self.integral.contrast(self.frame, rect);
                let known = &mut best[row * REGIONS / steps[1]][column * REGIONS / steps[0]];
                *known = known.filter(|known| known.1 >= contrast).or(Some((rect, contrast)));
            }
            best.into_iter().flatten().flatten().map(|(rect, _)| (rect, self.resemblance(rect)))
        });
        proposals.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(rect, _)| self.climb(rect))
    }
}

impl BoxTracker {
    pub fn new(correction: TrackCorrection) -> Self {
        Self { correction, rect: None, drift: [0.0; 2], has_moved: false, confidence: 0.0 }
    }

    /// A new detection renews the appearance. Where it is now is settled by the next frame.
    pub fn correct(&mut self, correction: TrackCorrection) {
        let is_new = correction.box_id != self.correction.box_id;
        // Memory may have mistaken another object in the same position for this one.
        if is_new && correction.appearance.resemblance(&self.correction.appearance) < PARTIAL_RESEMBLANCE {
            return;
        }
        self.correction =
            if is_new { correction } else { TrackCorrection { predicted: correction.predicted, ..self.correction } };
        if is_new && self.confidence == 0.0 {
            self.rect = None;
            self.has_moved = false;
        }
    }

    /// Takes over the detection that `other` began with.
    pub fn absorb(&mut self, other: &Self) {
        *self = Self { has_moved: self.has_moved, ..*other };
    }

    /// Tracks the object into `frame`. `step` is the camera's motion since the last frame, and `integral` is scratch space.
    pub fn step(&mut self, step: &PathStep, aspect: f32, frame: &DownsampledFrame, integral: &mut IntegralImage) {
        let before = self.rect;
        let was_seen = self.confidence > 0.0;
        self.correction.predicted.carry(step, aspect);
        self.rect = before.filter(|_| was_seen || !step.is_lost()).map(|rect| step.carry_scene(rect, 1.0, aspect));
        integral.fill(frame, &self.correction.appearance);
        let search = Search { frame, integral, model: &self.correction.appearance };

        // Where memory puts it, where it was, and where it would be had it gone on as it was going.
        let drifted = self.rect.filter(|_| was_seen && self.drift != [0.0; 2]).map(|rect| rect.moved(self.drift));
        let detected = self.correction.predicted.rect.filter(|_| !self.correction.predicted.gone);
        let near = [detected, self.rect, drifted].into_iter().flatten().map(|start| search.climb(start));
        let near = near.reduce(|best, other| if other.1 > best.1 + HYSTERESIS { other } else { best });
        // An object that is simply out of view gets no global search, which might lock on to a lookalike.
        let is_out_of_view = !self.has_moved && self.expected().is_some_and(|rect| rect.showing() < MIN_VISIBLE_SHARE);
        let min_score = if was_seen || self.rect.is_none() && !self.correction.predicted.hidden {
            TRACK_SCORE
        } else {
            REACQUIRE_SCORE
        };
        let is_tracked = |(rect, score): &(Rect, f32)| {
            let resemblance = search.resemblance(*rect);
            (*score >= min_score && resemblance >= TRACK_RESEMBLANCE)
                || (*score >= PARTIAL_SCORE && resemblance >= PARTIAL_RESEMBLANCE)
        };
        let found = near.filter(is_tracked);
        let is_confident = |(rect, score): &(Rect, f32)| {
            *score >= REACQUIRE_SCORE && search.resemblance(*rect) >= REACQUIRE_RESEMBLANCE
        };
        let elsewhere = || search.global_search().filter(is_confident);
        let Some((rect, score)) = found.or_else(|| if is_out_of_view { None } else { elsewhere() }) else {
            // At the picture's edge the camera's motion is all that there is to go by.
            let is_leaving = is_out_of_view && (was_seen || !self.correction.predicted.hidden);
            self.rect = self.expected();
            self.confidence =
                if is_leaving && self.rect.is_some_and(|rect| rect.showing() >= IN_VIEW) { TRACK_SCORE } else { 0.0 };
            return;
        };
        let shift = |from: Rect| [0, 1].map(|axis| rect.centre()[axis] - from.centre()[axis]);
        let is_displaced =
            |from: Rect| (0..2).any(|axis| shift(from)[axis].abs() > DISPLACED_SIZES * rect.size()[axis]);
        self.drift = self.rect.filter(|from| was_seen && !is_displaced(*from)).map_or([0.0; 2], shift);
        self.has_moved |= self.correction.predicted.rect.is_some_and(is_displaced);
        self.correction.appearance.adapt(frame, rect);
        self.rect = Some(rect);
        self.confidence = score.min(1.0);
    }

    fn expected(&self) -> Option<Rect> {
        self.rect.or(self.correction.predicted.rect)
    }

    /// Its box, if it is seen.
    pub fn in_view(&self) -> Option<Rect> {
        self.rect.filter(|_| self.confidence > 0.0).map(Rect::clipped)
    }

    pub fn is_gone(&self) -> bool {
        self.confidence == 0.0 && self.correction.predicted.gone
    }

    /// Which way to turn to see the object, if it is out of view.
    pub fn turn(&self) -> Option<Turn> {
        self.expected().filter(|rect| !self.is_gone() && rect.showing() < IN_VIEW).map(Turn::towards)
    }
}

#[cfg(test)]
mod tests {
    use image::{Rgb, RgbImage};

    use super::*;
    use crate::Frame;

    /// A chequered floor, and perhaps a striped orange thing with its top left corner at this pixel.
    fn frame(corner: Option<[u32; 2]>) -> DownsampledFrame {
        let picture = RgbImage::from_fn(320, 240, |x, y| {
            match corner.map(|[left, top]| (x.wrapping_sub(left), y.wrapping_sub(top))) {
                Some((..40, down @ ..40)) => Rgb(if down / 10 % 2 == 0 { [240, 120, 20] } else { [150, 60, 10] }),
                _ => Rgb([110 + 30 * ((x / 24 + y / 24) % 2) as u8; 3]),
            }
        });
        let mut reduced = DownsampledFrame::default();
        reduced.fill(&Frame::from_rgb(picture, 0.0));
        reduced
    }

    fn rect([x, y]: [u32; 2]) -> Rect {
        Rect([x as f32 / 320.0, y as f32 / 240.0, (x + 40) as f32 / 320.0, (y + 40) as f32 / 240.0])
    }

    #[test]
    fn it_follows_what_is_carried_boxes_no_bare_floor_and_finds_it_again() {
        let start = [30, 40];
        let predicted = PredictedBox { rect: Some(rect(start)), hidden: false, gone: false };
        let mut tracker = BoxTracker::new(TrackCorrection {
            predicted,
            appearance: AppearanceModel::of(&frame(Some(start)), rect(start)),
            box_id: 0,
        });
        let carried = (0..20).map(|step| Some([30 + 8 * step, 40 + 3 * step]));
        for corner in carried.chain([None; 5]).chain([Some([60, 170]); 3]) {
            tracker.step(&PathStep::default(), 0.75, &frame(corner), &mut IntegralImage::default());
            match corner {
                Some(corner) => assert!(tracker.in_view().unwrap().iou(rect(corner)) > 0.6, "{corner:?}"),
                None => assert_eq!((tracker.in_view(), tracker.confidence), (None, 0.0)),
            }
        }
    }
}
