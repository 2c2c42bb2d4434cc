//! The optical flow that the motion head predicts, on a square grid of cells of 2×2 tokens each.
//!
//! Flow is measured in tokens, where one token is the distance between neighbouring tokens ([`Grid::step`]).

use super::vector::{Vector, length, subtract};
use crate::nets::motion::Grid;

/// A cell's reliability is one half when its predicted error is this many tokens, plus a tenth of its flow.
const HALF_RELIABLE_ERROR: f32 = 0.08;
/// The texture and the distinctness that each halve a cell's `detail`. Noise on a blank wall stays well below both.
const HALF_TEXTURE: f32 = 0.01;
const HALF_DISTINCTNESS: f32 = 0.03;
/// The distinctness of a blank cell. It is above zero because the matching kernels penalise distant matches.
const BLANK_DISTINCTNESS: f32 = 0.014;
/// The rank that [`FlowField::robust_max`] takes. It equals the number of cells in the smallest candidate.
const PEAK_RANK: usize = 4;

/// A smooth step from 0 to 1, which is one half where `value` equals `half`.
pub fn saturate(value: f32, half: f32) -> f32 {
    let square = value.max(0.0).powi(2);
    square / (square + half * half).max(f32::MIN_POSITIVE)
}

/// One cell of the flow field.
#[derive(Clone, Copy, Default)]
pub struct FlowCell {
    /// The cell's centre, in fractions of the picture from the picture's centre.
    pub position: Vector,
    /// The optical flow, in tokens.
    pub flow: Vector,
    /// The length of `flow`.
    pub speed: f32,
    /// The head's prediction of the error of `flow`, in tokens.
    pub error: f32,
    /// From 0 to 1, and higher for a smaller `error`. It is 0 under the body mask.
    pub reliability: f32,
    /// From 0 to 1: how much texture the cell has that can be matched between the two frames.
    pub detail: f32,
    /// The part of `flow` that the camera's motion (ego-motion) causes.
    pub camera_flow: Vector,
    /// Whether a tracked mover is predicted to cover the cell.
    pub on_mover: bool,
}

impl FlowCell {
    /// The cell's weight in a fit or an average.
    pub fn weight(&self) -> f32 {
        self.reliability * self.detail
    }

    /// The residual flow, which is what the camera's motion does not explain.
    pub fn residual(&self) -> Vector {
        subtract(self.flow, self.camera_flow)
    }
}

/// The flow between two frames, in row-major order, with the scales that convert it to velocities.
pub struct FlowField {
    pub grid: Grid,
    pub cells: Vec<FlowCell>,
    /// The picture's height over its width.
    pub aspect: f32,
    /// Seconds between the two frames.
    pub span: f32,
}

impl FlowField {
    pub fn new(grid: Grid) -> Self {
        let side = grid.cells();
        let cell = |index| FlowCell {
            position: [index % side, index / side].map(|at| grid.centre(at) - 0.5),
            ..FlowCell::default()
        };
        Self { grid, cells: (0..side * side).map(cell).collect(), aspect: 1.0, span: 1.0 }
    }

    /// Copies in the head's output, which has one plane for each quantity. Returns `false` if a value is NaN or infinite.
    pub fn fill(&mut self, head_output: &[f32], masked: &[bool]) -> bool {
        let count = self.cells.len();
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let plane = |number: usize| head_output[number * count + index];
            let log_error = plane(2);
            let texture = plane(3);
            let distinctness = plane(4);
            cell.flow = [plane(0), plane(1)];
            cell.speed = length(cell.flow);
            cell.error = log_error.exp();
            cell.camera_flow = [0.0; 2];
            cell.reliability =
                if masked[index] { 0.0 } else { 1.0 - saturate(cell.error, HALF_RELIABLE_ERROR + 0.1 * cell.speed) };
            cell.detail =
                saturate(texture, HALF_TEXTURE) * saturate(distinctness - BLANK_DISTINCTNESS, HALF_DISTINCTNESS);
        }
        self.cells.iter().all(|cell| (cell.speed + cell.error + cell.detail).is_finite())
    }

    /// The [`PEAK_RANK`]th largest value of `measure` over the cells, which a single outlier cannot raise.
    pub fn robust_max(&self, measure: impl Fn(&FlowCell) -> f32) -> f32 {
        let mut largest = [0.0; PEAK_RANK];
        for value in self.cells.iter().map(measure) {
            if value > largest[0] {
                largest[0] = value;
                largest.sort_unstable_by(f32::total_cmp);
            }
        }
        largest[0]
    }

    /// Whether the body mask covers `position`, which is in fractions of the picture from its top left corner.
    pub fn is_masked(&self, position: Vector) -> bool {
        let side = self.grid.cells();
        let [x, y] =
            position.map(|at| (((at - self.grid.centre(0)) / (2.0 * self.grid.step())).round() as usize).min(side - 1));
        self.cells[y * side + x].reliability == 0.0
    }

    /// Converts a flow in tokens to a velocity, in picture widths per second on both axes.
    pub fn velocity(&self, [u, v]: Vector) -> Vector {
        [u, v * self.aspect].map(|tokens| tokens * self.grid.step() / self.span)
    }

    /// The speed, in picture widths per second, of a horizontal flow of one token.
    pub fn speed_per_token(&self) -> f32 {
        self.grid.step() / self.span
    }

    /// Whether a cell is in the outermost `depth` rows or columns.
    ///
    pub fn is_at_border(&self, index: usize, depth: usize) -> bool {
        let side = self.grid.cells();
        [index % side, index / side].iter().any(|&at| at < depth || at + depth >= side)
    }
}
