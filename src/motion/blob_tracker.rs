//! Finds movers that are too small or too slow for the optical flow, while the camera is still.
//!
//! A blob from frame differencing is a mover if it follows a straight line over several samples. The thresholds were
//! chosen on generated clips with noise and flicker.

use super::candidate::Candidate;
use super::differencing::{Blob, FrameDifferencer};
use super::flow::{FlowField, saturate};
use super::vector::{Vector, length, subtract};
use crate::Rect;

/// The time between two thumbnails that are compared.
pub const SAMPLE_INTERVAL_S: f64 = 0.15;
/// A sample keeps this many blobs: those with the most mass.
const MAX_BLOBS: usize = 8;
/// The fewest and the most samples that a line is fitted to.
const MIN_SAMPLES: usize = 4;
const MAX_SAMPLES: usize = 8;
/// The shortest line that counts, in picture widths.
const MIN_TRAVEL: f32 = 0.012;
/// The blobs' root-mean-square distance from their line must be below this fraction of its length.
const MAX_DEVIATION: f32 = 0.13;
/// In picture widths per second. With no limit on speed, any two blobs would seem to be on a line.
const MAX_SPEED: f32 = 1.0;
/// The probability that is given to a blob on a line. On generated clips none was a false positive.
const MOVER_PROBABILITY: f32 = 0.8;
/// A blob of this mass halves the confidence that nothing moves.
const HALF_DOUBT_MASS: f32 = 2.0;

/// The blobs of one comparison of thumbnails.
struct Sample {
    t: f64,
    blobs: heapless::Vec<Blob, MAX_BLOBS>,
}

impl Sample {
    /// Adds a blob. If the list is full, the blob replaces the lightest one, provided that it is heavier.
    fn insert(&mut self, blob: Blob) {
        if let Err(blob) = self.blobs.push(blob)
            && let Some(lightest) = self.blobs.iter_mut().min_by(|a, b| a.mass.total_cmp(&b.mass))
            && lightest.mass < blob.mass
        {
            *lightest = blob;
        }
    }
}

/// A blob's centre, and its time in seconds relative to the newest sample.
#[derive(Clone, Copy)]
struct TimedPoint {
    t: f32,
    position: Vector,
}

/// Links blobs over time. It allocates nothing after it is made.
pub struct BlobTracker {
    differencer: FrameDifferencer,
    /// The newest comes first.
    samples: heapless::Vec<Sample, MAX_SAMPLES>,
    /// The blobs of the newest sample that are on a line.
    movers: heapless::Vec<Candidate, MAX_BLOBS>,
}

/// Returns the velocity of the least-squares line through `points`, and their root-mean-square distance from it.
fn fit_line(points: &[TimedPoint]) -> (Vector, f32) {
    let mean = |of: &dyn Fn(&TimedPoint) -> f32| points.iter().map(of).sum::<f32>() / points.len() as f32;
    let mean_t = mean(&|point| point.t);
    let centre = [0, 1].map(|axis| mean(&|point| point.position[axis]));
    let variance = mean(&|point| (point.t - mean_t).powi(2));
    let covariance = |axis: usize| mean(&|point| (point.t - mean_t) * (point.position[axis] - centre[axis]));
    let velocity = [0, 1].map(|axis| covariance(axis) / variance);
    let error = |point: &TimedPoint| {
        let predicted = velocity.map(|speed| speed * (point.t - mean_t));
        length(subtract(subtract(point.position, centre), predicted))
    };
    (velocity, mean(&|point| error(point).powi(2)).sqrt())
}

impl BlobTracker {
    pub fn new() -> Self {
        Self { differencer: FrameDifferencer::new(), samples: heapless::Vec::new(), movers: heapless::Vec::new() }
    }

    pub fn reset(&mut self) {
        self.differencer.reset();
        self.samples.clear();
        self.movers.clear();
    }

    /// The blobs that are on a line, extrapolated to the time `t`.
    pub fn movers(&self, t: f64, aspect: f32) -> impl Iterator<Item = Candidate> {
        // A blob spans two thumbnails, so it shows where the mover was halfway between them.
        let elapsed = self.samples.first().map_or(0.0, |sample| t - sample.t + SAMPLE_INTERVAL_S / 2.0) as f32;
        self.movers.iter().map(move |mover| {
            let [x, y] = mover.velocity.map(|speed| speed * elapsed);
            Candidate { rect: mover.rect.shifted([x, y / aspect]), ..*mover }
        })
    }

    /// From 0 to 1: how likely it is that something moves in the newest sample, whether on a line or not.
    pub fn doubt(&self) -> f32 {
        let Some(newest) = self.samples.first() else { return 0.0 };
        saturate(newest.blobs.iter().map(|blob| blob.mass).fold(0.0, f32::max), HALF_DOUBT_MASS)
    }

    /// Adds a thumbnail, which should come about [`SAMPLE_INTERVAL_S`] after the last. Blobs lag behind the flow, so
    /// those whose boxes satisfy `is_tracked_by_flow` are ignored.
    pub fn sample(&mut self, thumbnail: &[f32], field: &FlowField, t: f64, is_tracked_by_flow: impl Fn(Rect) -> bool) {
        // Over a longer gap the time of a change is too uncertain to fit a line to.
        let max_gap_s = (1.9 * SAMPLE_INTERVAL_S).max(1.5 * f64::from(field.span));
        if self.samples.first().is_some_and(|last| t - last.t > max_gap_s) {
            self.reset();
        }
        let mut sample = Sample { t, blobs: heapless::Vec::new() };
        self.differencer.compare(thumbnail, field, |blob| {
            if !is_tracked_by_flow(blob.rect) {
                sample.insert(blob);
            }
        });
        // Dropping the oldest sample makes room, so the insertion cannot fail.
        self.samples.truncate(MAX_SAMPLES - 1);
        let _ = self.samples.insert(0, sample);

        self.movers.clear();
        for blob in &self.samples[0].blobs {
            if let Some(velocity) = self.line_velocity(blob) {
                // There is room for every blob of a sample.
                let _ = self.movers.push(Candidate::from_blob(blob.rect, velocity, field, MOVER_PROBABILITY));
            }
        }
    }

    /// The velocity of the straightest line through earlier samples' blobs that ends at `blob`, if one is straight enough.
    ///
    /// Each blob of the sample before starts a line, which is extended backwards by the blob nearest to its prediction.
    fn line_velocity(&self, blob: &Blob) -> Option<Vector> {
        let [newest, previous, older @ ..] = self.samples.as_slice() else { return None };
        let has_similar_mass = |other: &&Blob| (0.25..4.0).contains(&(other.mass / blob.mass));
        let mut best_deviation = MAX_DEVIATION;
        let mut best_velocity = None;
        for second in previous.blobs.iter().filter(has_similar_mass) {
            let mut points = heapless::Vec::<_, MAX_SAMPLES>::from_array([
                TimedPoint { t: 0.0, position: blob.centre },
                TimedPoint { t: (previous.t - newest.t) as f32, position: second.centre },
            ]);
            for sample in older {
                let t = (sample.t - newest.t) as f32;
                let (velocity, _) = fit_line(&points);
                let predicted = velocity.map(|speed| speed * t);
                let error = |other: &Blob| length(subtract(subtract(other.centre, blob.centre), predicted));
                let similar = sample.blobs.iter().filter(has_similar_mass);
                let Some(nearest) = similar.min_by(|a, b| error(a).total_cmp(&error(b))) else { break };
                // There is room for a point from every sample.
                let _ = points.push(TimedPoint { t, position: nearest.centre });

                let (velocity, rms_error) = fit_line(&points);
                let travel = length(velocity) * -t;
                let deviation = rms_error / travel;
                let is_line = points.len() >= MIN_SAMPLES && travel >= MIN_TRAVEL && length(velocity) < MAX_SPEED;
                if is_line && deviation < best_deviation {
                    best_deviation = deviation;
                    best_velocity = Some(velocity);
                }
            }
        }
        best_velocity
    }
}
