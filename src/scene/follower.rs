//! Follows one object from frame to frame. The camera's motion says where to look, and its appearance where it is.

use super::appearance::{Appearance, Integral, Reduced};
use super::track::SHOWING;
use super::{Bearing, Memory, Step, Tube};
use crate::message::Turn;
use crate::{Rect, Result};

/// The least score at which it is still held near its last place, and the least at which it is taken up elsewhere.
const HELD: f32 = 0.45;
const REACQUIRED: f32 = 0.62;
/// A thing that is turned or half hidden scores only this much, and is held by its colours.
const GLIMPSED: f32 = 0.33;
/// The least resemblance of a box that is held, of one that is glimpsed or newly detected, and of one elsewhere.
const RESEMBLES: [f32; 3] = [0.3, 0.55, 0.7];
/// A search of the whole picture divides each side into this many regions.
const REGIONS: usize = 4;
/// A box leaves the place that the camera's motion gives it only for a score that is this much better.
const STEADY: f32 = 0.015;
/// With less of its box in the picture than this, its appearance is not compared.
const COMPARABLE: f32 = 0.6;
/// Steps of the search, as shares of the box's size, and the most that are taken at each.
const STRIDES: [f32; 3] = [0.2, 0.08, 0.03];
const MOST_STEPS: usize = 3;
/// Its size changes by at most this factor in a frame, and by at most the second from one detection to the next.
const GROWTH: [f32; 2] = [1.04, 1.8];
/// It has moved by itself once it is this many of its sizes from where the camera's motion alone would have left it.
const DISPLACED: f32 = 1.0;

/// What memory knows of an object, for a follower to start from or to be corrected by.
#[derive(Clone, Copy)]
pub struct TrackCorrection {
    pub bearing: Bearing,
    /// Its latest box's.
    appearance: Appearance,
    box_id: u64,
}

impl TrackCorrection {
    pub fn of(memory: &Memory, tube: &Tube) -> Result<Self> {
        let latest = tube.latest();
        let mut reduced = Reduced::default();
        reduced.fill(&*memory.frame(latest.keyframe)?);
        let appearance = Appearance::of(&reduced, memory.detection(latest).rect);
        Ok(Self { bearing: tube.bearing(memory), appearance, box_id: memory.id(latest) })
    }
}

/// It allocates nothing.
#[derive(Clone, Copy)]
pub struct BoxTracker {
    /// Memory's word, carried on by the camera's motion.
    fix: TrackCorrection,
    /// Where it was last found, carried on likewise. It may lie outside the picture.
    rect: Option<Rect>,
    /// Its own shift in the last frame, apart from the camera's.
    drift: [f32; 2],
    /// It has left the place where it was detected, so it may turn up anywhere.
    is_loose: bool,
    /// That `rect` is on it. It is 0 while it is not seen.
    pub confidence: f32,
}

/// One frame, and one model's view of it.
struct Search<'a> {
    frame: &'a Reduced,
    integral: &'a Integral,
    model: &'a Appearance,
}

impl Search<'_> {
    fn score(&self, rect: Rect) -> f32 {
        if rect.showing() < COMPARABLE { 0.0 } else { self.model.score(self.frame, self.integral, rect) }
    }

    /// Hill climbing in position, and then one step in size.
    fn climb(&self, start: Rect) -> (Rect, f32) {
        let mut best = (start, self.score(start));
        let consider = |best: &mut (Rect, f32), rect: Rect, lead: f32| {
            let score = self.score(rect);
            let is_better = score > best.1 + lead;
            *best = if is_better { (rect, score) } else { *best };
            is_better
        };
        for stride in STRIDES {
            let [x, y] = start.size().map(|side| stride * side);
            for _ in 0..MOST_STEPS {
                let from = best.0;
                let moves = [[x, 0.0], [-x, 0.0], [0.0, y], [0.0, -y]];
                if !moves.map(|by| consider(&mut best, from.moved(by), STEADY / 3.0)).contains(&true) {
                    break;
                }
            }
        }
        let from = best.0;
        for rect in [from.scaled(GROWTH[0]), from.scaled(GROWTH[0].recip())] {
            if (rect.size()[0] / self.model.size[0]).ln().abs() < GROWTH[1].ln() {
                consider(&mut best, rect, STEADY / 3.0);
            }
        }
        best
    }

    fn resemblance(&self, rect: Rect) -> f32 {
        self.model.resemblance_at(self.frame, rect)
    }

    /// The place in all the picture that most resembles it. Its colours propose one in each region, at each of four sizes.
    fn anywhere(&self) -> Option<(Rect, f32)> {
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
    pub fn new(fix: TrackCorrection) -> Self {
        Self { fix, rect: None, drift: [0.0; 2], is_loose: false, confidence: 0.0 }
    }

    /// A new detection renews the appearance. Where it is now is settled by the next frame.
    pub fn correct(&mut self, fix: TrackCorrection) {
        let is_new = fix.box_id != self.fix.box_id;
        // Memory may have taken another thing in its place for it.
        if is_new && fix.appearance.resemblance(&self.fix.appearance) < RESEMBLES[1] {
            return;
        }
        self.fix = if is_new { fix } else { TrackCorrection { bearing: fix.bearing, ..self.fix } };
        if is_new && self.confidence == 0.0 {
            self.rect = None;
            self.is_loose = false;
        }
    }

    /// Takes over the detection that `other` began with.
    pub fn absorb(&mut self, other: &Self) {
        *self = Self { is_loose: self.is_loose, ..*other };
    }

    /// `integral` is working space.
    pub fn step(&mut self, step: &Step, aspect: f32, frame: &Reduced, integral: &mut Integral) {
        let before = self.rect;
        let was_seen = self.confidence > 0.0;
        self.fix.bearing.carry(step, aspect);
        self.rect = before.filter(|_| was_seen || !step.is_lost()).map(|rect| step.carry_scene(rect, 1.0, aspect));
        integral.fill(frame, &self.fix.appearance);
        let search = Search { frame, integral, model: &self.fix.appearance };

        // Where memory puts it, where it was, and where it would be had it gone on as it was going.
        let drifted = self.rect.filter(|_| was_seen && self.drift != [0.0; 2]).map(|rect| rect.moved(self.drift));
        let detected = self.fix.bearing.rect.filter(|_| !self.fix.bearing.gone);
        let near = [detected, self.rect, drifted].into_iter().flatten().map(|start| search.climb(start));
        let near = near.reduce(|best, other| if other.1 > best.1 + STEADY { other } else { best });
        // One that is simply out of view is not sought in it, where a lookalike might be taken for it.
        let is_away = !self.is_loose && self.expected().is_some_and(|rect| rect.showing() < COMPARABLE);
        let least = if was_seen || self.rect.is_none() && !self.fix.bearing.hidden { HELD } else { REACQUIRED };
        let is_held = |(rect, score): &(Rect, f32)| {
            let resemblance = search.resemblance(*rect);
            (*score >= least && resemblance >= RESEMBLES[0]) || (*score >= GLIMPSED && resemblance >= RESEMBLES[1])
        };
        let found = near.filter(is_held);
        let is_plain = |(rect, score): &(Rect, f32)| *score >= REACQUIRED && search.resemblance(*rect) >= RESEMBLES[2];
        let elsewhere = || search.anywhere().filter(is_plain);
        let Some((rect, score)) = found.or_else(|| if is_away { None } else { elsewhere() }) else {
            // At the picture's edge the camera's motion is all that there is to go by.
            let is_leaving = is_away && (was_seen || !self.fix.bearing.hidden);
            self.rect = self.expected();
            self.confidence =
                if is_leaving && self.rect.is_some_and(|rect| rect.showing() >= SHOWING[0]) { HELD } else { 0.0 };
            return;
        };
        let shift = |from: Rect| [0, 1].map(|axis| rect.centre()[axis] - from.centre()[axis]);
        let is_displaced = |from: Rect| (0..2).any(|axis| shift(from)[axis].abs() > DISPLACED * rect.size()[axis]);
        self.drift = self.rect.filter(|from| was_seen && !is_displaced(*from)).map_or([0.0; 2], shift);
        self.is_loose |= self.fix.bearing.rect.is_some_and(is_displaced);
        self.fix.appearance.adapt(frame, rect);
        self.rect = Some(rect);
        self.confidence = score.min(1.0);
    }

    fn expected(&self) -> Option<Rect> {
        self.rect.or(self.fix.bearing.rect)
    }

    /// Its box, if it is seen.
    pub fn in_view(&self) -> Option<Rect> {
        self.rect.filter(|_| self.confidence > 0.0).map(Rect::clipped)
    }

    pub fn is_gone(&self) -> bool {
        self.confidence == 0.0 && self.fix.bearing.gone
    }

    pub fn turn(&self) -> Option<Turn> {
        self.expected().filter(|rect| !self.is_gone() && rect.showing() < SHOWING[0]).map(Turn::towards)
    }
}

#[cfg(test)]
mod tests {
    use image::{Rgb, RgbImage};

    use super::*;
    use crate::Frame;

    /// A chequered floor, and perhaps a striped orange thing with its top left corner at this pixel.
    fn frame(corner: Option<[u32; 2]>) -> Reduced {
        let picture = RgbImage::from_fn(320, 240, |x, y| {
            match corner.map(|[left, top]| (x.wrapping_sub(left), y.wrapping_sub(top))) {
                Some((..40, down @ ..40)) => Rgb(if down / 10 % 2 == 0 { [240, 120, 20] } else { [150, 60, 10] }),
                _ => Rgb([110 + 30 * ((x / 24 + y / 24) % 2) as u8; 3]),
            }
        });
        let mut reduced = Reduced::default();
        reduced.fill(&Frame::from_rgb(picture, 0.0));
        reduced
    }

    fn rect([x, y]: [u32; 2]) -> Rect {
        Rect([x as f32 / 320.0, y as f32 / 240.0, (x + 40) as f32 / 320.0, (y + 40) as f32 / 240.0])
    }

    #[test]
    fn it_follows_what_is_carried_boxes_no_bare_floor_and_finds_it_again() {
        let start = [30, 40];
        let bearing = Bearing { rect: Some(rect(start)), hidden: false, gone: false };
        let mut follower = BoxTracker::new(TrackCorrection {
            bearing,
            appearance: Appearance::of(&frame(Some(start)), rect(start)),
            box_id: 0,
        });
        let carried = (0..20).map(|step| Some([30 + 8 * step, 40 + 3 * step]));
        for corner in carried.chain([None; 5]).chain([Some([60, 170]); 3]) {
            follower.step(&Step::default(), 0.75, &frame(corner), &mut Integral::default());
            match corner {
                Some(corner) => assert!(follower.in_view().unwrap().iou(rect(corner)) > 0.6, "{corner:?}"),
                None => assert_eq!((follower.in_view(), follower.confidence), (None, 0.0)),
            }
        }
    }
}
