//! A candidate for a mover: a region of the picture, and a model of how it moves.

use super::flow::{FlowCell, FlowField};
use super::vector::{Vector, cross, dot, length, subtract};
use crate::Rect;

/// A region with fewer cells than this is noise.
pub const MIN_CELLS: usize = 4;
/// The steps of iteratively reweighted least squares in [`Candidate::fit`].
const IRLS_STEPS: usize = 3;

/// Neighbouring cells that move together. Lengths are in picture widths, and speeds in picture widths per second.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// Its bounding box in the later of the two frames.
    pub rect: Rect,
    /// Its velocity, with the camera's motion taken out.
    pub velocity: Vector,
    /// Its relative expansion per second.
    pub approach: f32,
    /// Its clockwise rotation, in radians per second.
    pub spin: f32,
    /// The root-mean-square distance of its cells from their centre.
    pub radius: f32,
    /// The root-mean-square speed that `velocity`, `approach` and `spin` leave unexplained.
    pub fit_error: f32,
    /// How many cells it has.
    pub cells: usize,
    /// The probability that it moves independently of the camera.
    pub probability: f32,
}

/// The root-mean-square distance of a box's points from its centre, in picture widths.
pub fn rms_radius(rect: Rect, aspect: f32) -> f32 {
    let [width, height] = rect.size();
    length([width, height * aspect]) / 12_f32.sqrt()
}

impl Candidate {
    /// A candidate that frame differencing found. It only translates, and counts as having the fewest cells possible.
    pub fn from_blob(rect: Rect, velocity: Vector, field: &FlowField, probability: f32) -> Self {
        let radius = rms_radius(rect, field.aspect);
        Self { rect, velocity, approach: 0.0, spin: 0.0, radius, fit_error: 0.0, cells: MIN_CELLS, probability }
    }

    /// Merges two parts of one body. The result spins and grows as the larger part does.
    pub fn merged(&self, other: &Self) -> Self {
        let weight = self.cells as f32 * self.probability;
        let other_weight = other.cells as f32 * other.probability;
        let mean = |axis: usize| {
            (weight * self.velocity[axis] + other_weight * other.velocity[axis]) / (weight + other_weight)
        };
        let larger = if weight >= other_weight { self } else { other };
        Self {
            rect: self.rect.union(other.rect),
            velocity: [0, 1].map(mean),
            cells: self.cells + other.cells,
            probability: self.probability.max(other.probability),
            ..*larger
        }
    }

    /// The typical speed of its points, from translation, expansion and spin together.
    pub fn point_speed(&self) -> f32 {
        length([length(self.velocity), length([self.approach, self.spin]) * self.radius])
    }

    /// Merges two candidates if they are the ends of one thin, spinning object.
    ///
    /// Such ends move in opposite directions. So do two objects that pass each other, but those do not themselves rotate.
    pub fn merged_if_spinning(&self, other: &Self, aspect: f32) -> Option<Self> {
        let centre = |Rect([x0, y0, x1, y1]): Rect| [(x0 + x1) / 2.0, (y0 + y1) / 2.0 * aspect];
        let offset = subtract(centre(other.rect), centre(self.rect));
        let relative_velocity = subtract(other.velocity, self.velocity);
        let spin = cross(offset, relative_velocity) / dot(offset, offset).max(1e-6);
        // For a rigid body each end spins as fast as the pair does, so this is near 1.
        let spin_ratio = (self.spin + other.spin) / 2.0 / spin;
        let is_one_object = other.probability > 0.1
            && self.rect.overlap(other.rect) < 0.3
            && dot(self.velocity, other.velocity) < 0.0
            && length(offset) < 5.0 * (self.radius + other.radius)
            && cross(offset, relative_velocity).abs() > 1.5 * dot(offset, relative_velocity).abs()
            && (0.2..3.0).contains(&spin_ratio);
        is_one_object.then(|| Self {
            rect: self.rect.union(other.rect),
            velocity: [0, 1].map(|axis| (self.velocity[axis] + other.velocity[axis]) / 2.0),
            approach: 0.0,
            spin,
            radius: length(offset) / 2.0,
            cells: self.cells + other.cells,
            ..*self
        })
    }

    /// Robustly fits a translation, an expansion and a spin to the residual flow of `region`, a list of cell indices.
    /// It leaves `probability` at 0, for the classifier to fill in.
    pub fn fit(field: &FlowField, region: &[usize]) -> Self {
        let cells = || region.iter().map(|&index| &field.cells[index]);
        let position_of = |cell: &FlowCell| [cell.position[0], cell.position[1] * field.aspect];
        let velocity_of = |cell: &FlowCell| field.velocity(cell.residual());
        let mut centre = [0.0; 2];
        let mut velocity = [0.0; 2];
        let mut approach = 0.0;
        let mut spin = 0.0;
        let mut radius = 0.0;
        // The scale of the Cauchy weights. It starts so large that no cell is an outlier in the first step.
        let mut outlier_scale = 1e6;
        for _ in 0..IRLS_STEPS {
            // These two closures copy the last step's estimates, so the weights stay fixed throughout this step.
            let error = move |cell: &FlowCell| {
                let [x, y] = subtract(position_of(cell), centre);
                let predicted = [approach * x - spin * y, approach * y + spin * x];
                length(subtract(subtract(velocity_of(cell), velocity), predicted))
            };
            let weight = move |cell: &FlowCell| {
                (cell.reliability * (0.1 + cell.detail) + 1e-6) / (1.0 + (error(cell) / outlier_scale).powi(2))
            };
            let total: f32 = cells().map(weight).sum();
            let mean = |of: &dyn Fn(&FlowCell) -> f32| cells().map(|cell| weight(cell) * of(cell)).sum::<f32>() / total;
            centre = [0, 1].map(|axis| mean(&|cell| position_of(cell)[axis]));
            velocity = [0, 1].map(|axis| mean(&|cell| velocity_of(cell)[axis]));
            let offset_of = |cell: &FlowCell| subtract(position_of(cell), centre);
            radius = mean(&|cell| length(offset_of(cell)).powi(2)).sqrt().max(1e-3);
            approach = mean(&|cell| dot(offset_of(cell), velocity_of(cell))) / radius / radius;
            spin = mean(&|cell| cross(offset_of(cell), velocity_of(cell))) / radius / radius;
            let variance = mean(&|cell| length(subtract(velocity_of(cell), velocity)).powi(2));
            let explained = (approach * approach + spin * spin) * radius * radius;
            outlier_scale = (variance - explained).max(1e-8).sqrt() * 2.0;
        }

        // Uneven texture puts the weighted centre off the middle, where an object that spins on the spot would seem to
        // drift. So the velocity is taken at the unweighted centroid.
        let centroid =
            [0, 1].map(|axis| cells().map(|cell| position_of(cell)[axis]).sum::<f32>() / region.len() as f32);
        let [x, y] = subtract(centroid, centre);
        Self {
            rect: bounding_box(field, region),
            velocity: [velocity[0] + approach * x - spin * y, velocity[1] + approach * y + spin * x],
            approach,
            spin,
            radius,
            fit_error: outlier_scale / 2.0,
            cells: region.len(),
            probability: 0.0,
        }
    }
}

/// The box around the cells of `region`, after each has moved by its flow.
fn bounding_box(field: &FlowField, region: &[usize]) -> Rect {
    let mut corners = [1.0_f32, 1.0, 0.0, 0.0];
    let half_cell = field.grid.step();
    for &index in region {
        let cell = &field.cells[index];
        for axis in 0..2 {
            let moved = cell.position[axis] + 0.5 + cell.flow[axis] * field.grid.step();
            corners[axis] = corners[axis].min(moved - half_cell);
            corners[axis + 2] = corners[axis + 2].max(moved + half_cell);
        }
    }
    Rect(corners).clipped()
}
