//! Finds movers that are too small or too slow for the flow, while the camera is still.
//!
//! A spot of change that keeps to a line, sample after sample, is a mover. The thresholds were chosen on generated clips
//! with noise and flicker.

use std::collections::VecDeque;

use super::candidates::Candidate;
use super::changes::{Changes, Spot};
use super::field::{Field, Vector, length, minus, saturate};
use crate::Rect;

/// The time between two samples, and so the span that each compares over.
pub const SPAN_S: f64 = 0.15;
const MOST_SPOTS: usize = 8;
/// A path is fitted to between this many samples and that.
const SAMPLES: [usize; 2] = [4, 8];
/// It must be this long in picture widths, and its spots must stray from it by less than this share of that.
const LEAST_TRAVEL: f32 = 0.012;
const STRAY: f32 = 0.13;
/// In picture widths per second. Beyond it, any two spots would seem to be on a path.
const FASTEST: f32 = 1.0;
/// The chance that is given to a spot on a path. On generated clips none was false.
const CHANCE: f32 = 0.8;
/// A spot of this mass halves the belief that all is still.
const HALF_DOUBT: f32 = 2.0;

#[derive(Clone, Copy)]
struct Sample {
    t: f64,
    spots: [Option<Spot>; MOST_SPOTS],
}

/// It allocates nothing after it is made.
pub struct Spots {
    changes: Changes,
    /// The newest first.
    samples: VecDeque<Sample>,
    movers: Vec<Candidate>,
}

/// The velocity of the least-squares line through timed points, and their root-mean-square distance from it.
fn fit_line(points: &[(f32, Vector)]) -> (Vector, f32) {
    let mean = |of: &dyn Fn(&(f32, Vector)) -> f32| points.iter().map(of).sum::<f32>() / points.len() as f32;
    let time = mean(&|point| point.0);
    let centre = [0, 1].map(|axis| mean(&|point| point.1[axis]));
    let spread = mean(&|point| (point.0 - time).powi(2));
    let velocity = [0, 1].map(|axis| mean(&|point| (point.0 - time) * (point.1[axis] - centre[axis])) / spread);
    let miss = |&(t, at): &(f32, Vector)| length(minus(minus(at, centre), velocity.map(|part| part * (t - time))));
    (velocity, mean(&|point| miss(point).powi(2)).sqrt())
}

impl Spots {
    pub fn new() -> Self {
        Self {
            changes: Changes::new(),
            samples: VecDeque::with_capacity(SAMPLES[1]),
            movers: Vec::with_capacity(MOST_SPOTS),
        }
    }

    pub fn forget(&mut self) {
        self.changes.forget();
        self.samples.clear();
        self.movers.clear();
    }

    /// The spots that are on a path, where they are at `t`.
    pub fn movers(&self, t: f64, aspect: f32) -> impl Iterator<Item = Candidate> {
        let since = self.samples.front().map_or(0.0, |sample| t - sample.t + SPAN_S / 2.0) as f32;
        self.movers.iter().map(move |mover| {
            let [x, y] = mover.velocity.map(|speed| speed * since);
            Candidate { rect: mover.rect.shifted([x, y / aspect]), ..*mover }
        })
    }

    /// From 0 to 1: how likely it is that something moves in the newest sample, on a path or not.
    pub fn doubt(&self) -> f32 {
        let spots = self.samples.front().into_iter().flat_map(|sample| sample.spots.iter().flatten());
        saturate(spots.map(|spot| spot.mass).fold(0.0, f32::max), HALF_DOUBT)
    }

    /// Takes a thumbnail, about [`SPAN_S`] after the last. Spots lag, so those that the flow `is_following` are left to it.
    pub fn sample(&mut self, thumbnail: &[f32], field: &Field, t: f64, is_following: impl Fn(Rect) -> bool) {
        // Over a longer gap there is no telling when the change was.
        if self.samples.front().is_some_and(|last| t - last.t > (1.9 * SPAN_S).max(1.5 * f64::from(field.span))) {
            self.forget();
        }
        let mut spots = [None::<Spot>; MOST_SPOTS];
        self.changes.compare(thumbnail, field, |spot| {
            let mass = |slot: &Option<Spot>| slot.map_or(0.0, |spot| spot.mass);
            let lightest = spots.iter_mut().min_by(|a, b| mass(a).total_cmp(&mass(b)));
            if let Some(slot) = lightest.filter(|slot| mass(slot) < spot.mass && !is_following(spot.rect)) {
                *slot = Some(spot);
            }
        });
        self.samples.truncate(SAMPLES[1] - 1);
        self.samples.push_front(Sample { t, spots });
        self.movers.clear();
        for spot in spots.into_iter().flatten() {
            let mover = self.path_of(&spot).map(|velocity| Candidate::sliding(spot.rect, velocity, field, CHANCE));
            self.movers.extend(mover);
        }
    }

    /// The velocity of the straightest path through the earlier samples' spots that ends at `spot`, if any is straight.
    fn path_of(&self, spot: &Spot) -> Option<Vector> {
        let now = self.samples.front()?.t;
        let is_alike = |other: &&Spot| (0.25..4.0).contains(&(other.mass / spot.mass));
        let mut best: Option<(f32, Vector)> = None;
        for before in self.samples.get(1)?.spots.iter().flatten().filter(is_alike) {
            let mut points = [(0.0, spot.centre); SAMPLES[1]];
            points[1] = ((self.samples[1].t - now) as f32, before.centre);
            for (known, sample) in self.samples.iter().enumerate().skip(2) {
                let t = (sample.t - now) as f32;
                let (velocity, _) = fit_line(&points[..known]);
                let miss = |other: &Spot| length(minus(minus(other.centre, spot.centre), velocity.map(|v| v * t)));
                let alike = sample.spots.iter().flatten().filter(is_alike);
                let Some(nearest) = alike.min_by(|a, b| miss(a).total_cmp(&miss(b))) else { break };
                points[known] = (t, nearest.centre);
                let (velocity, stray) = fit_line(&points[..=known]);
                let travel = length(velocity) * -t;
                let is_path = known + 1 >= SAMPLES[0] && travel >= LEAST_TRAVEL && length(velocity) < FASTEST;
                if is_path && stray / travel < best.map_or(STRAY, |best| best.0) {
                    best = Some((stray / travel, velocity));
                }
            }
        }
        best.map(|best| best.1)
    }
}
