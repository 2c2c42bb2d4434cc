//! Motion segmentation: groups the cells whose flow the camera does not explain into candidates, and scores each with
//! the mover classifier.

use super::candidate::{Candidate, MIN_CELLS};
use super::classifier::MoverClassifier;
use super::features::MoverFeatures;
use super::flow::FlowField;
use super::vector::{Vector, length, subtract};

/// A foreground cell's residual flow must exceed this many times its predicted error.
const ERROR_FACTOR: f32 = 1.5;
/// It must also exceed this many times a typical cell's residual flow, plus an allowance for parallax.
const NOISE_FACTOR: f32 = 2.5;
/// The allowances for parallax, as fractions of the camera's flow at the cell. The low one finds slow movers. The high
/// one, which is tried too while the camera moves, separates a mover from the parallax around it.
const LOW_PARALLAX: f32 = 0.1;
const HIGH_PARALLAX: f32 = 0.4;
/// Neighbouring cells are connected if their residual flows differ by less than this fraction of the larger.
const MAX_FLOW_DIFFERENCE: f32 = 0.7;
/// The time constant of each cell's moving average of residual flow.
const HISTORY_S: f32 = 0.1;
/// The two ends of a spinning object are looked for among this many of the most probable candidates.
const SPIN_CANDIDATES: usize = 4;

/// Finds candidates in a flow field. Its buffers are sized for the grid at the start, so a frame allocates nothing.
pub struct FlowSegmenter {
    classifier: MoverClassifier,
    /// Each cell's residual flow divided by its threshold, so foreground is 1 or more. A visited cell's is set to 0.
    strength: Vec<f32>,
    /// The indices of the cells in the region that is being grown.
    region: Vec<usize>,
    /// For each cell, the moving average of the residual flow of what it shows, in tokens per second.
    history: Vec<Vector>,
    /// Scratch space for warping `history`.
    warped: Vec<Vector>,
    has_history: bool,
    candidates: Vec<Candidate>,
}

impl FlowSegmenter {
    pub fn new(cells: usize) -> crate::Result<Self> {
        Ok(Self {
            classifier: MoverClassifier::load()?,
            strength: vec![0.0; cells],
            region: Vec::with_capacity(cells),
            history: vec![[0.0; 2]; cells],
            warped: vec![[0.0; 2]; cells],
            has_history: false,
            // Each of the two passes may use every cell.
            candidates: Vec::with_capacity(2 * cells / MIN_CELLS),
        })
    }

    /// Drops the history, for when the next field does not follow the last.
    pub fn reset(&mut self) {
        self.has_history = false;
    }

    /// Returns every candidate, the most probable first. They may overlap. Flow below `min_flow` tokens is ignored.
    pub fn segment(&mut self, field: &FlowField, min_flow: f32) -> &[Candidate] {
        self.warp_history(field);
        let typical_residual = self.typical_residual(field);
        self.candidates.clear();
        self.threshold(field, LOW_PARALLAX, typical_residual, min_flow);
        self.collect_regions(field);
        let camera_moves = field.cells.iter().any(|cell| HIGH_PARALLAX * length(cell.camera_flow) > min_flow);
        if camera_moves {
            self.threshold(field, HIGH_PARALLAX, typical_residual, min_flow);
            self.collect_regions(field);
        }
        self.update_history(field);
        self.candidates.sort_unstable_by(|a, b| b.probability.total_cmp(&a.probability));
        self.merge_spinning_pair(field.aspect);
        &self.candidates
    }

    /// The lower quartile of the residual flow. With the median, a mover that fills half the view would raise its own
    /// threshold. It uses `strength` as scratch space.
    fn typical_residual(&mut self, field: &FlowField) -> f32 {
        for (residual, cell) in self.strength.iter_mut().zip(&field.cells) {
            *residual = length(cell.residual());
        }
        let (_, quartile, _) = self.strength.select_nth_unstable_by(field.cells.len() / 4, f32::total_cmp);
        *quartile
    }

    /// Fills in `strength`.
    fn threshold(&mut self, field: &FlowField, parallax: f32, typical_residual: f32, min_flow: f32) {
        for (strength, cell) in self.strength.iter_mut().zip(&field.cells) {
            let background = parallax * length(cell.camera_flow) + NOISE_FACTOR * typical_residual;
            let threshold = (ERROR_FACTOR * cell.error).max(background).max(min_flow);
            *strength = if cell.reliability > 0.0 { length(cell.residual()) / threshold } else { 0.0 };
        }
    }

    /// Adds a candidate for each connected region of foreground cells that is large enough.
    fn collect_regions(&mut self, field: &FlowField) {
        for seed in 0..field.cells.len() {
            self.grow_region(field, seed);
            if self.region.len() < MIN_CELLS {
                continue;
            }
            let mut candidate = Candidate::fit(field, &self.region);
            let history = self.has_history.then_some(&self.history[..]);
            let features = MoverFeatures::measure(field, &self.region, &candidate, history);
            candidate.probability = self.classifier.probability(&features);
            // models/training/train_movers.py parses this line.
            tracing::trace!("candidate {:?}", [&candidate.rect.0[..], &candidate.velocity, &features.to_array()]);
            self.candidates.push(candidate);
        }
    }

    /// Fills `region` with the foreground cells that are connected to `seed`, by a breadth-first flood fill.
    fn grow_region(&mut self, field: &FlowField, seed: usize) {
        let side = field.grid.cells();
        self.region.clear();
        if std::mem::take(&mut self.strength[seed]) >= 1.0 {
            self.region.push(seed);
        }
        let mut next = 0;
        while let Some(&cell) = self.region.get(next) {
            let x = cell % side;
            let y = cell / side;
            let flow = field.cells[cell].residual();
            let is_similar =
                |other: Vector| length(subtract(flow, other)) < MAX_FLOW_DIFFERENCE * length(flow).max(length(other));
            for row in y.saturating_sub(1)..side.min(y + 2) {
                for column in x.saturating_sub(1)..side.min(x + 2) {
                    let neighbour = row * side + column;
                    if self.strength[neighbour] >= 1.0 && is_similar(field.cells[neighbour].residual()) {
                        self.strength[neighbour] = 0.0;
                        self.region.push(neighbour);
                    }
                }
            }
            next += 1;
        }
    }

    /// Finds the first pair that are the ends of one spinning object, and puts the whole in place of the more probable.
    fn merge_spinning_pair(&mut self, aspect: f32) {
        let count = self.candidates.len().min(SPIN_CANDIDATES);
        for first in 0..count {
            for second in first + 1..count {
                if let Some(whole) = self.candidates[first].merged_if_spinning(&self.candidates[second], aspect) {
                    self.candidates[first] = whole;
                    return;
                }
            }
        }
    }

    /// Warps the history by the flow, so that it stays with what each cell shows.
    fn warp_history(&mut self, field: &FlowField) {
        let side = field.grid.cells();
        // A cell is two tokens wide.
        let source = |at: usize, flow: f32| ((at as f32 - flow / 2.0).round() as usize).min(side - 1);
        for (index, (warped, cell)) in self.warped.iter_mut().zip(&field.cells).enumerate() {
            let row = source(index / side, cell.flow[1]);
            let column = source(index % side, cell.flow[0]);
            *warped = self.history[row * side + column];
        }
        std::mem::swap(&mut self.history, &mut self.warped);
    }

    fn update_history(&mut self, field: &FlowField) {
        let rate = if self.has_history { (field.span / HISTORY_S).min(1.0) } else { 1.0 };
        for (average, cell) in self.history.iter_mut().zip(&field.cells) {
            *average = [0, 1].map(|axis| average[axis] + rate * (cell.residual()[axis] / field.span - average[axis]));
        }
        self.has_history = true;
    }
}
