//! Estimates the camera's motion (ego-motion) as the smooth flow that most of the picture agrees on.
//!
//! RANSAC over pairs of cells gives a first estimate, and iteratively reweighted least squares (IRLS) refines it.

use super::flow::FlowCell;
use super::vector::{Vector, subtract};

/// The number of RANSAC hypotheses that are drawn, each from a pair of cells.
const HYPOTHESES: usize = 48;
const IRLS_STEPS: usize = 5;
/// Multiplies the score of zero flow, because a fixed camera is the commonest case and a mover may fill most of its view.
const STILL_BONUS: f32 = 1.5;
/// The extra weight of the picture's border over its middle, where movers tend to be.
const BORDER_WEIGHT: f32 = 1.5;
/// Multiplies the vote of a cell on a tracked mover, which would otherwise make a still camera seem to move.
const MOVER_VOTE: f32 = 0.1;
/// Parallax and lens distortion make a moving camera's flow depart from the model by about this fraction.
const MODEL_ERROR: f32 = 0.1;
/// Two flows that differ by less than this many tokens count as equal.
const PRECISION: f32 = 0.015;

/// The eight-parameter (quadratic) model of the flow of a plane, in tokens. The parameters are `p0` to `p7` in:
///
/// ```text
/// u = p0 + p1·x + p2·y + (p6·x + p7·y)·x
/// v = p3 + p4·x + p5·y + (p6·x + p7·y)·y
/// ```
#[derive(Clone, Copy, Default)]
pub struct PlanarFlow {
    /// `p0` and `p3`: the flow at the picture's centre.
    offset: Vector,
    /// `p1` and `p2`: the gradient of `u`.
    u_gradient: Vector,
    /// `p4` and `p5`: the gradient of `v`.
    v_gradient: Vector,
    /// `p6` and `p7`: the perspective terms.
    quadratic: Vector,
}

/// A flow's translation, scaling and rotation, in tokens across the whole picture.
pub struct Similarity {
    /// The mean shift of the scene.
    pub shift: Vector,
    /// Positive when the scene grows.
    pub expansion: f32,
    /// Positive when the scene turns clockwise.
    pub rotation: f32,
}

/// The coefficients of `p0` to `p7` in `u` and in `v`, which are a cell's two rows of the design matrix.
fn design_rows([x, y]: Vector) -> [[f32; 8]; 2] {
    [[1.0, x, y, 0.0, 0.0, 0.0, x * x, x * y], [0.0, 0.0, 0.0, 1.0, x, y, x * y, y * y]]
}

impl PlanarFlow {
    fn from_parameters(p: [f32; 8]) -> Self {
        Self { offset: [p[0], p[3]], u_gradient: [p[1], p[2]], v_gradient: [p[4], p[5]], quadratic: [p[6], p[7]] }
    }

    /// The flow at a position, which is in fractions of the picture from its centre.
    pub fn at(&self, [x, y]: Vector) -> Vector {
        let perspective = self.quadratic[0] * x + self.quadratic[1] * y;
        let u = self.offset[0] + self.u_gradient[0] * x + self.u_gradient[1] * y + perspective * x;
        let v = self.offset[1] + self.v_gradient[0] * x + self.v_gradient[1] * y + perspective * y;
        [u, v]
    }

    /// The closest similarity transform. `aspect` undoes the resizing of the picture to a square.
    pub fn similarity(&self, aspect: f32) -> Similarity {
        let [du_dx, du_dy] = self.u_gradient;
        let [dv_dx, dv_dy] = self.v_gradient;
        // This is a least-squares fit over the picture in its true shape, so its longer side counts for more.
        let aspect_squared = aspect * aspect;
        Similarity {
            // The mean of x², and of y², over the picture is 1/12.
            shift: [self.offset[0] + self.quadratic[0] / 12.0, (self.offset[1] + self.quadratic[1] / 12.0) * aspect],
            expansion: (du_dx + dv_dy * aspect_squared) / (1.0 + aspect_squared),
            rotation: (dv_dx - du_dy) * aspect / (1.0 + aspect_squared),
        }
    }

    /// The similarity transform that fits the flows of two cells, which is RANSAC's minimal sample.
    fn from_two_cells(p: &FlowCell, q: &FlowCell, aspect: f32) -> Self {
        let [dx, dy] = [q.position[0] - p.position[0], (q.position[1] - p.position[1]) * aspect];
        let [du, dv] = [q.flow[0] - p.flow[0], (q.flow[1] - p.flow[1]) * aspect];
        // The added constant keeps two cells that lie close together from giving an extreme zoom.
        let distance_squared = dx * dx + dy * dy + 0.01;
        let zoom = (dx * du + dy * dv) / distance_squared;
        let rotation = (dx * dv - dy * du) / distance_squared;
        let mut hypothesis =
            Self { u_gradient: [zoom, -rotation * aspect], v_gradient: [rotation / aspect, zoom], ..Self::default() };
        hypothesis.offset = subtract(p.flow, hypothesis.at(p.position));
        hypothesis
    }

    /// The cell's inlier weight (Geman-McClure): 1 if its flow fits this model exactly, falling to 0 for an outlier.
    pub fn agreement(&self, cell: &FlowCell) -> f32 {
        self.agreement_at(cell.position, cell.flow, tolerance(cell))
    }

    fn agreement_at(&self, position: [f32; 2], flow: [f32; 2], tolerance: f32) -> f32 {
        let [u, v] = self.at(position);
        (tolerance / (tolerance + (flow[0] - u).powi(2) + (flow[1] - v).powi(2))).powi(2)
    }

    /// Each hypothesis's score. Cells are taken eight at a time, so that the compiler vectorises the loop.
    fn votes<const N: usize>(hypotheses: &[Self; N], cells: &[FlowCell]) -> [f32; N] {
        let mut sums = [[0.0; 8]; N];
        for batch in cells.chunks(8) {
            let gather = |quantity: fn(&FlowCell) -> f32, padding| {
                std::array::from_fn::<_, 8, _>(|at| batch.get(at).map_or(padding, quantity))
            };
            let x = gather(|cell| cell.position[0], 0.0);
            let y = gather(|cell| cell.position[1], 0.0);
            let u = gather(|cell| cell.flow[0], 0.0);
            let v = gather(|cell| cell.flow[1], 0.0);
            let votes = gather(vote, 0.0);
            let tolerances = gather(tolerance, 1.0);
            for (hypothesis, sums) in hypotheses.iter().zip(&mut sums) {
                for at in 0..8 {
                    sums[at] += votes[at] * hypothesis.agreement_at([x[at], y[at]], [u[at], v[at]], tolerances[at]);
                }
            }
        }
        sums.map(|sums| sums.iter().sum())
    }

    /// The weighted fraction of the cells that are inliers of this model.
    pub fn support(&self, cells: &[FlowCell]) -> f32 {
        cells.iter().map(|cell| vote(cell) * self.agreement(cell)).sum::<f32>()
            / cells.iter().map(vote).sum::<f32>().max(1e-6)
    }

    /// One step of iteratively reweighted least squares, starting from this model's inlier weights.
    fn irls_step(&self, cells: &[FlowCell]) -> Self {
        // The flow along each axis has five of the eight parameters, and only their rows of the normal equations change.
        const USED: [[usize; 5]; 2] = [[0, 1, 2, 6, 7], [3, 4, 5, 6, 7]];
        // Light ridge regularisation of all but the offset, for when the background is a small part of the view.
        const RIDGE: [f32; 8] = [0.0, 2e-4, 2e-4, 0.0, 2e-4, 2e-4, 5e-4, 5e-4];
        let mut normal = [[0.0_f32; 8]; 8];
        let mut right_side = [0.0_f32; 8];
        for cell in cells {
            let weight = vote(cell) * self.agreement(cell).powi(2);
            for ((terms, flow), used) in design_rows(cell.position).iter().zip(cell.flow).zip(USED) {
                let weighted = terms.map(|term| weight * term);
                for row in used {
                    normal[row] = std::array::from_fn(|column| normal[row][column] + weighted[row] * terms[column]);
                }
                right_side = std::array::from_fn(|row| right_side[row] + weighted[row] * flow);
            }
        }
        let mut augmented: [[f32; 9]; 8] = std::array::from_fn(|row| {
            std::array::from_fn(|column| *normal[row].get(column).unwrap_or(&right_side[row]))
        });
        let total_weight = augmented[0][0];
        for (index, ridge) in RIDGE.into_iter().enumerate() {
            augmented[index][index] += ridge * total_weight + 1e-9;
        }
        // The matrix is positive definite, so Gauss-Jordan elimination needs no pivoting.
        for pivot in 0..8 {
            let pivot_row = augmented[pivot].map(|value| value / augmented[pivot][pivot]);
            for row in &mut augmented {
                let factor = row[pivot];
                for (value, pivot_value) in row.iter_mut().zip(pivot_row) {
                    *value -= factor * pivot_value;
                }
            }
            augmented[pivot] = pivot_row;
        }
        Self::from_parameters(augmented.map(|row| row[8]))
    }

    /// Fits the model robustly. Zero flow and `previous`, the last frame's fit, are tried beside the random hypotheses.
    pub fn fit(cells: &[FlowCell], aspect: f32, previous: Self) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        // Taking the best of three random cells favours those with reliable flow.
        let mut pick = || {
            let drawn = [(); 3].map(|()| &cells[random.usize(..cells.len())]);
            drawn.into_iter().reduce(|a, b| if vote(a) >= vote(b) { a } else { b }).unwrap_or(&cells[0])
        };
        let hypotheses: [Self; HYPOTHESES + 2] = std::array::from_fn(|index| match index {
            0 => Self::default(),
            1..=HYPOTHESES => Self::from_two_cells(pick(), pick(), aspect),
            _ => previous,
        });
        let mut votes = Self::votes(&hypotheses, cells);
        votes[0] *= STILL_BONUS;
        let best = (0..hypotheses.len()).fold(0, |best, index| if votes[index] > votes[best] { index } else { best });
        (0..IRLS_STEPS).fold(hypotheses[best], |model, _| model.irls_step(cells))
    }
}

/// The cell's weight in the RANSAC score and in the least-squares fit.
fn vote(cell: &FlowCell) -> f32 {
    let share = if cell.on_mover { MOVER_VOTE } else { 1.0 };
    share * cell.weight() * (1.0 + BORDER_WEIGHT * 4.0 * cell.position[0].powi(2).max(cell.position[1].powi(2)))
}

/// The squared residual at which a cell's agreement falls to a quarter.
///
fn tolerance(cell: &FlowCell) -> f32 {
    4.0 * (PRECISION + cell.error + MODEL_ERROR * cell.speed).powi(2)
}
