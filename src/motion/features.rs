//! The features from which the mover classifier tells a mover from parallax, noise and the robot's own body.
//!
//! A near object that stands still also slides against its background when the camera travels. But it slides along the
//! camera's own flow, as much else in the room does, so many features compare the candidate with those two.

use super::candidate::Candidate;
use super::flow::{FlowCell, FlowField};
use super::vector::{Vector, cross, dot, length, subtract};

pub const FEATURE_COUNT: usize = 26;
/// A flow in tokens that is added to magnitudes before they are divided, to keep the ratios finite.
const FLOW_FLOOR: f32 = 0.02;

/// The classifier's inputs for one candidate. None of them changes when the picture is mirrored or turned.
///
/// Means are over the candidate's cells. "The residual" is their mean length of residual flow, and "the camera flow" is
/// their mean length of the flow that the camera causes, both in tokens. Logarithms are natural.
pub struct MoverFeatures {
    /// The log of the number of cells.
    log_cell_count: f32,
    /// The log of the residual.
    log_residual: f32,
    /// The log of the residual over the camera flow.
    log_residual_to_camera: f32,
    /// The log of the residual over the mean predicted error, which is a signal-to-noise ratio.
    log_residual_to_error: f32,
    /// The log of the mean total flow over the camera flow. It is low for an object that the camera follows or carries.
    log_flow_to_camera: f32,
    /// The mean cosine of the angle between the residual flow and the camera's flow.
    cosine_to_camera: f32,
    /// The mean absolute sine of that angle. Parallax has little.
    sine_to_camera: f32,
    /// The log of the mean residual flow at right angles to the camera's flow, over the camera flow.
    log_perpendicular_to_camera: f32,
    /// The mean of [`FlowCell::reliability`].
    mean_reliability: f32,
    /// The mean of [`FlowCell::detail`].
    mean_detail: f32,
    /// The number of cells on the picture's border, over the square root of the number of cells.
    border_contact: f32,
    /// How many of the picture's four edges the candidate touches.
    edges_touched: f32,
    /// The mean Chebyshev distance from the picture's centre, in fractions of the picture.
    distance_from_centre: f32,
    /// The fraction of its bounding box that the cells fill.
    fill_ratio: f32,
    /// The log of the bounding box's longer side over its shorter one.
    log_elongation: f32,
    /// The speed of translation, as a fraction of [`Candidate::point_speed`].
    translation_share: f32,
    /// [`Candidate::fit_error`] over [`Candidate::point_speed`], which is low for a rigid body.
    relative_fit_error: f32,
    /// The log of the mean residual flow within two cells of the bounding box, relative to the candidate's.
    log_near_residual: f32,
    /// The same for the far cells, which are all those beyond.
    log_far_residual: f32,
    /// From 0 to 1: how parallel the far cells' residual flow is to the candidate's.
    far_parallel_to_candidate: f32,
    /// From 0 to 1: how parallel the far cells' residual flow is to the camera's flow.
    far_parallel_to_camera: f32,
    /// The far cells' total weight, over the number of cells in the picture.
    far_weight: f32,
    /// The log of the difference in the camera's flow between two opposite corners, over the residual. It is high
    /// when the camera zooms or rolls.
    log_camera_variation: f32,
    /// The log of the camera flow, in units of [`FLOW_FLOOR`].
    log_camera_flow: f32,
    /// From -1 to 1: how well the residual flow agrees with its own moving average. It is 0 without a history.
    persistence: f32,
    /// 1 if there is a history of earlier frames, and otherwise 0.
    has_history: f32,
}

impl MoverFeatures {
    /// The features in the order of the columns of `hidden.weight` in models/heads/movers.safetensors. Any change to
    /// this order, or to a feature's value, needs new weights from models/training/train_movers.py.
    pub fn to_array(&self) -> [f32; FEATURE_COUNT] {
        [
            self.log_cell_count,
            self.log_residual,
            self.log_residual_to_camera,
            self.log_residual_to_error,
            self.log_flow_to_camera,
            self.cosine_to_camera,
            self.sine_to_camera,
            self.log_perpendicular_to_camera,
            self.mean_reliability,
            self.mean_detail,
            self.border_contact,
            self.edges_touched,
            self.distance_from_centre,
            self.fill_ratio,
            self.log_elongation,
            self.translation_share,
            self.relative_fit_error,
            self.log_near_residual,
            self.log_far_residual,
            self.far_parallel_to_candidate,
            self.far_parallel_to_camera,
            self.far_weight,
            self.log_camera_variation,
            self.log_camera_flow,
            self.persistence,
            self.has_history,
        ]
    }

    /// Measures `candidate`, which was fitted to the cells whose indices are in `region`. `history` is each cell's
    /// moving average of residual flow, in tokens per second.
    pub fn measure(field: &FlowField, region: &[usize], candidate: &Candidate, history: Option<&[Vector]>) -> Self {
        let side = field.grid.cells();
        let count = region.len() as f32;
        let mean =
            |of: &dyn Fn(&FlowCell) -> f32| region.iter().map(|&index| of(&field.cells[index])).sum::<f32>() / count;
        let residual = mean(&|cell| length(cell.residual())) + FLOW_FLOOR;
        let camera_flow = mean(&|cell| length(cell.camera_flow)) + FLOW_FLOOR;
        let total_flow = mean(&|cell| cell.speed) + FLOW_FLOOR;
        let error = mean(&|cell| cell.error) + 0.1 * FLOW_FLOOR;
        let perpendicular = mean(&|cell| cross(cell.residual(), unit(cell.camera_flow)).abs());
        let heading = unit([0, 1].map(|axis| mean(&|cell| cell.residual()[axis])));
        let columns = CellRange::around(region.iter().map(|index| index % side));
        let rows = CellRange::around(region.iter().map(|index| index / side));
        let border_cells = region.iter().filter(|&&index| field.is_at_border(index, 1)).count();
        let point_speed = candidate.point_speed() + 1e-6;
        let around = Surroundings::measure(field, columns, rows, residual, heading);
        let top_left = field.cells[0].camera_flow;
        let bottom_right = field.cells[field.cells.len() - 1].camera_flow;
        Self {
            log_cell_count: count.ln(),
            log_residual: residual.ln(),
            log_residual_to_camera: (residual / camera_flow).ln().clamp(-2.0, 2.5),
            log_residual_to_error: (residual / error).ln(),
            log_flow_to_camera: (total_flow / camera_flow).ln().clamp(-2.5, 2.5),
            cosine_to_camera: mean(&|cell| dot(unit(cell.residual()), unit(cell.camera_flow))),
            sine_to_camera: mean(&|cell| cross(unit(cell.residual()), unit(cell.camera_flow)).abs()),
            log_perpendicular_to_camera: (perpendicular / camera_flow + 0.05).ln().min(2.0),
            mean_reliability: mean(&|cell| cell.reliability),
            mean_detail: mean(&|cell| cell.detail),
            border_contact: border_cells as f32 / count.sqrt(),
            edges_touched: columns.edges_touched(side) + rows.edges_touched(side),
            distance_from_centre: mean(&|cell| cell.position[0].abs().max(cell.position[1].abs())),
            fill_ratio: count / (columns.count() * rows.count()),
            log_elongation: (columns.count() / rows.count()).ln().abs(),
            translation_share: length(candidate.velocity) / point_speed,
            relative_fit_error: (candidate.fit_error / point_speed).min(2.0),
            log_near_residual: (around.near_residual / around.near_weight + 0.01).ln(),
            log_far_residual: (around.far_residual / around.far_weight + 0.01).ln(),
            far_parallel_to_candidate: around.far_along_candidate / around.far_residual,
            far_parallel_to_camera: around.far_along_camera / around.far_residual,
            far_weight: around.far_weight / field.cells.len() as f32,
            log_camera_variation: (length(subtract(top_left, bottom_right)) / residual + 0.1).ln(),
            log_camera_flow: (camera_flow / FLOW_FLOOR).ln().min(3.0),
            persistence: history.map_or(0.0, |history| persistence(field, region, history)),
            has_history: f32::from(history.is_some()),
        }
    }
}

/// The direction of a flow. It shrinks towards zero for a flow that is too small to have one.
fn unit(vector: Vector) -> Vector {
    vector.map(|component| component / (length(vector) + 0.1 * FLOW_FLOOR))
}

fn persistence(field: &FlowField, region: &[usize], history: &[Vector]) -> f32 {
    let agreement = |&index: &usize| {
        let now = field.cells[index].residual();
        let before = history[index].map(|speed| speed * field.span);
        2.0 * dot(now, before) / (dot(now, now) + dot(before, before) + 1e-9)
    };
    region.iter().map(agreement).sum::<f32>() / region.len() as f32
}

/// The columns, or the rows, of a candidate's bounding box. Both ends are included.
#[derive(Clone, Copy)]
struct CellRange {
    first: usize,
    last: usize,
}

impl CellRange {
    fn around(coordinates: impl Iterator<Item = usize> + Clone) -> Self {
        Self { first: coordinates.clone().min().unwrap_or(0), last: coordinates.max().unwrap_or(0) }
    }

    fn count(self) -> f32 {
        (self.last - self.first + 1) as f32
    }

    /// How many cells `coordinate` lies outside the range.
    fn distance(self, coordinate: usize) -> usize {
        self.first.saturating_sub(coordinate).max(coordinate.saturating_sub(self.last))
    }

    fn edges_touched(self, side: usize) -> f32 {
        f32::from(self.first == 0) + f32::from(self.last + 1 == side)
    }
}

/// Weighted sums over the cells outside a candidate's bounding box. Near cells are within two cells of it.
/// Each cell's residual flow counts as a fraction of the candidate's, up to 1.
struct Surroundings {
    near_weight: f32,
    near_residual: f32,
    far_weight: f32,
    far_residual: f32,
    /// `far_residual`, with each term multiplied by the squared cosine to the candidate's heading.
    far_along_candidate: f32,
    /// The same, with the squared cosine to the camera's flow.
    far_along_camera: f32,
}

impl Surroundings {
    fn measure(field: &FlowField, columns: CellRange, rows: CellRange, residual: f32, heading: Vector) -> Self {
        // The sums are divided by one another, so they start above zero.
        const START: f32 = 1e-3;
        let mut sums = Self {
            near_weight: START,
            near_residual: START,
            far_weight: START,
            far_residual: START,
            far_along_candidate: START,
            far_along_camera: START,
        };
        let side = field.grid.cells();
        for (index, cell) in field.cells.iter().enumerate() {
            let weight = cell.weight();
            let relative = length(cell.residual()).min(residual) / residual;
            match columns.distance(index % side).max(rows.distance(index / side)) {
                0 => {}
                1 | 2 => {
                    sums.near_weight += weight;
                    sums.near_residual += weight * relative;
                }
                _ => {
                    let direction = unit(cell.residual());
                    sums.far_weight += weight;
                    sums.far_residual += weight * relative;
                    sums.far_along_candidate += weight * (relative * dot(direction, heading).powi(2));
                    sums.far_along_camera += weight * (relative * dot(direction, unit(cell.camera_flow)).powi(2));
                }
            }
        }
        sums
    }
}
