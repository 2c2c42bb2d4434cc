//! Turns the motion head's optical flow into a motion message: the camera's motion first, and then the movers.

use super::blob_tracker::BlobTracker;
use super::direction::{components, dominant_direction};
use super::flow::{FlowField, saturate};
use super::mover_tracker::{MoverTracker, TrackMerge};
use super::planar_flow::{PlanarFlow, Similarity};
use super::repeats::{FrameKind, RepeatDetector};
use super::rig::CameraRig;
use super::segmentation::FlowSegmenter;
use super::vector::{add, length};
use crate::message::{CameraMotion, Direction, Motion, ObjectMotion};
use crate::nets::motion::Grid;
use crate::{Rect, Result};

/// If less than this fraction of the picture has reliable flow that fits the camera's, the motion is `unknown`. That
/// happens at a cut, in heavy blur, and in front of a blank wall.
const MIN_EVIDENCE: f32 = 0.03;
/// A view is blank but for one isolated patch when the mean cell weight is below these, at its border and overall.
const ISOLATED_BORDER_WEIGHT: f32 = 0.12;
const ISOLATED_MEAN_WEIGHT: f32 = 0.35;
/// The highest confidence for such a patch. If it slides, it may be a mover, or the one mark on a wall that the camera
/// turns past.
const ISOLATED_QUALITY: f32 = 0.7;
/// With a still camera, this many tokens of flow that no mover explains halve the confidence that nothing moves.
const HALF_DOUBT_FLOW: f32 = 1.5;
/// The highest confidence that nothing moves while the camera does, since a small mover cannot be seen then.
const STILL_IN_MOTION: f32 = 0.7;
/// The confidence of a frozen frame's `still`, which the next frame may show to have been a repeat.
const STILL_WHEN_FROZEN: f32 = 0.5;

/// Runs every stage from the flow field to the tracked movers, and holds their state between frames.
pub struct FlowAnalyser {
    pub field: FlowField,
    pub rig: CameraRig,
    /// For each cell, whether the body mask covers it.
    masked: Vec<bool>,
    still_speed: f32,
    /// The flow that the camera's motion gives the background.
    background: PlanarFlow,
    segmenter: FlowSegmenter,
    blobs: BlobTracker,
    tracker: MoverTracker,
    repeats: RepeatDetector,
    /// The motion of the last frame that was not a repeat.
    last: Motion,
}

fn still_object(confidence: f32) -> ObjectMotion {
    let still = Direction::Still;
    ObjectMotion { direction: still, spinning: still, range: still, confidence, ..ObjectMotion::default() }
}

impl FlowAnalyser {
    pub fn new(grid: Grid, rig: CameraRig, still_speed: f32) -> Result<Self> {
        let field = FlowField::new(grid);
        Ok(Self {
            masked: field.cells.iter().map(|cell| rig.is_masked(cell.position, 2.0 * grid.step())).collect(),
            segmenter: FlowSegmenter::new(field.cells.len())?,
            tracker: MoverTracker::new(still_speed),
            blobs: BlobTracker::new(),
            background: PlanarFlow::default(),
            repeats: RepeatDetector::default(),
            last: Motion::default(),
            field,
            rig,
            still_speed,
        })
    }

    fn reset(&mut self) {
        self.background = PlanarFlow::default();
        self.segmenter.reset();
        self.blobs.reset();
        self.tracker.reset();
        self.repeats = RepeatDetector::default();
        self.last = Motion::default();
    }

    /// Frame differencing works only while the camera is still, so thumbnails are not needed otherwise.
    pub fn wants_thumbnails(&self) -> bool {
        matches!(self.last.camera.direction, Direction::Still | Direction::Unknown)
    }

    /// Starts afresh, at a frame that does not follow the last.
    pub fn restart(&mut self, thumbnail: &[f32], t: f64) {
        self.reset();
        self.blobs.sample(thumbnail, &self.field, t, |_| false);
    }

    /// Removes and returns the pairs of tracks that the last frame showed to be one mover.
    pub fn drain_merges(&mut self) -> impl Iterator<Item = TrackMerge> {
        self.tracker.drain_merges()
    }

    /// Fills in `motion` from the head's output, and from a `thumbnail` of the frame when one is due.
    /// What cannot be measured is left `unknown`. Returns `false` for a frame that only repeats the last.
    pub fn analyse(&mut self, head_output: &[f32], thumbnail: Option<&[f32]>, motion: &mut Motion) -> bool {
        if !self.field.fill(head_output, &self.masked) {
            self.reset();
            return true;
        }
        let activity = self.field.robust_max(|cell| cell.speed * cell.weight());
        let Motion { camera, object, movers, .. } = self.last;
        match self.repeats.classify(motion.t, self.field.span, activity) {
            FrameKind::New(span) => {
                self.field.span = span;
                self.measure(thumbnail, motion);
                self.last = *motion;
                return true;
            }
            FrameKind::Repeat => *motion = Motion { camera, object, movers, ..*motion },
            FrameKind::Frozen if camera.direction == Direction::Unknown && movers.is_empty() => {}
            FrameKind::Frozen => {
                let confidence =
                    if camera.direction == Direction::Still { camera.confidence } else { STILL_WHEN_FROZEN };
                let angular_velocity = camera.angular_velocity.map(|_| [0.0; 3]);
                motion.camera = CameraMotion {
                    direction: Direction::Still,
                    confidence,
                    angular_velocity,
                    ..CameraMotion::default()
                };
                motion.object = still_object(STILL_WHEN_FROZEN);
            }
        }
        false
    }

    /// Sets `on_mover` for the cells in tracked movers' boxes, if the camera was still.
    fn mark_movers(&mut self, t: f64) {
        for cell in &mut self.field.cells {
            cell.on_mover = false;
        }
        if self.last.camera.direction != Direction::Still {
            return;
        }
        for Rect([x0, y0, x1, y1]) in self.tracker.predicted_boxes(t, self.field.aspect) {
            for cell in &mut self.field.cells {
                let [x, y] = cell.position.map(|at| at + 0.5);
                cell.on_mover |= (x0..x1).contains(&x) && (y0..y1).contains(&y);
            }
        }
    }

    /// The mean weight of the unmasked cells whose indices `is_included` accepts.
    fn mean_weight(&self, is_included: impl Fn(usize) -> bool) -> f32 {
        let mut sum = 0.0;
        let mut count = 1e-6;
        for (index, cell) in self.field.cells.iter().enumerate() {
            if !self.masked[index] && is_included(index) {
                sum += cell.weight();
                count += 1.0;
            }
        }
        sum / count
    }

    fn measure(&mut self, thumbnail: Option<&[f32]>, motion: &mut Motion) {
        self.mark_movers(motion.t);
        if let Some(quality) = self.measure_camera(motion) {
            self.measure_movers(thumbnail, quality, motion);
        } else {
            self.blobs.reset();
            self.segmenter.reset();
        }
    }

    /// Fills in `motion.camera`. Returns the quality of the flow, from 0 to 1, or `None` if it is too poor to use.
    fn measure_camera(&mut self, motion: &mut Motion) -> Option<f32> {
        let border_weight = self.mean_weight(|index| self.field.is_at_border(index, 2));
        let mean_weight = self.mean_weight(|_| true);
        self.background = PlanarFlow::fit(&self.field.cells, self.field.aspect, self.background);
        let (camera, clarity) = self.camera_motion();

        let is_isolated_patch = border_weight < ISOLATED_BORDER_WEIGHT
            && mean_weight < ISOLATED_MEAN_WEIGHT
            && border_weight < mean_weight / 2.0 + 0.005;
        if is_isolated_patch && camera.direction != Direction::Still {
            // The camera stays `unknown`, and the patch's motion is measured against the picture.
            self.background = PlanarFlow::default();
            return Some(ISOLATED_QUALITY);
        }
        let evidence = mean_weight * self.background.support(&self.field.cells);
        if evidence < MIN_EVIDENCE {
            return None;
        }
        let quality = (1.0 + MIN_EVIDENCE) * evidence / (evidence + MIN_EVIDENCE);
        let angular_velocity = self.assign_camera_flow();
        motion.camera = CameraMotion { confidence: clarity * quality, angular_velocity, ..camera };
        Some(quality)
    }

    /// Fills in `motion.movers` and `motion.object`.
    fn measure_movers(&mut self, thumbnail: Option<&[f32]>, quality: f32, motion: &mut Motion) {
        let camera_is_still = motion.camera.direction == Direction::Still;
        if !camera_is_still {
            self.blobs.reset();
        } else if let Some(thumbnail) = thumbnail {
            let is_tracked_by_flow = |rect| self.tracker.is_near_strong_track(rect, motion.t, self.field.aspect);
            self.blobs.sample(thumbnail, &self.field, motion.t, is_tracked_by_flow);
        }

        let min_flow = self.still_speed / self.field.speed_per_token();
        let candidates = self.segmenter.segment(&self.field, min_flow);
        let with_blobs = candidates.iter().copied().chain(self.blobs.movers(motion.t, self.field.aspect));
        motion.movers = self.tracker.update(with_blobs, &self.field, motion.t, motion.camera.zoom, quality);
        if let Some(dominant) = motion.movers.first() {
            motion.object = *dominant;
        } else if motion.camera.direction != Direction::Unknown {
            // The confidence in `still` falls with the probability of a mover that was rejected, or was not seen.
            let rejected = candidates.first().map_or(0.0, |best| best.probability);
            let unseen = if camera_is_still {
                // What is too fast to match has flow with a large error, so it is not weighted by reliability.
                let unexplained = self.field.robust_max(|cell| {
                    if cell.reliability > 0.0 { length(cell.residual()) * cell.detail } else { 0.0 }
                });
                saturate(unexplained, HALF_DOUBT_FLOW).max(self.blobs.doubt())
            } else {
                1.0 - STILL_IN_MOTION
            };
            motion.object = still_object(quality * (1.0 - rejected.max(unseen)));
        }
    }

    /// The camera's motion according to `background`, and how clear its direction is.
    fn camera_motion(&self) -> (CameraMotion, f32) {
        let scale = self.field.speed_per_token();
        let Similarity { shift, expansion, rotation } = self.background.similarity(self.field.aspect);
        // The camera moves opposite to the scene, except that the scene expands as the camera advances.
        let camera = CameraMotion {
            velocity: shift.map(|shift| -(shift * scale)),
            zoom: expansion * scale,
            roll: -(rotation * scale),
            ..CameraMotion::default()
        };
        let (direction, clarity) = dominant_direction(components(&camera, self.field.aspect), self.still_speed);
        (CameraMotion { direction, ..camera }, clarity)
    }

    /// Sets each cell's `camera_flow`. With a calibrated lens it also returns the camera's angular velocity.
    fn assign_camera_flow(&mut self) -> Option<[f32; 3]> {
        let field = &mut self.field;
        let background = self.background;
        for cell in &mut field.cells {
            cell.camera_flow = background.at(cell.position);
        }
        let lens = self.rig.lens.as_ref()?;
        // A wide lens distorts a rotation's flow more than the planar model can follow. So the rotation is taken out
        // exactly, the planar model is fitted to what is left, and the rotation is added back.
        let step = field.grid.step();
        let weighted_flows = field.cells.iter().map(|cell| {
            (cell.position, cell.flow.map(|tokens| tokens * step), cell.weight() * background.agreement(cell))
        });
        let rotation = lens.fit_rotation(weighted_flows);
        for cell in &mut field.cells {
            cell.camera_flow = lens.flow(cell.position, rotation).map(|fraction| fraction / step);
            cell.flow = cell.residual();
        }
        let remainder = PlanarFlow::fit(&field.cells, field.aspect, PlanarFlow::default());
        for cell in &mut field.cells {
            let rotational_flow = cell.camera_flow;
            cell.flow = add(cell.flow, rotational_flow);
            cell.camera_flow = add(remainder.at(cell.position), rotational_flow);
        }
        // The rotation is about the camera's x (right), y (down) and z (forward) axes.
        let [x, y, z] = rotation.map(|angle| angle / field.span);
        Some([y, -x, z])
    }
}
