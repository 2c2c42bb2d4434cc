//! The head's output, cell by cell.

use crate::nets::motion::Grid;

/// A cell's flow is half trusted when its expected error is this many tokens, plus a tenth of the flow.
const HALF_TRUST: f32 = 0.08;
/// The texture and the distinctness at which a cell counts half. Noise on a blank wall stays well below both.
const HALF_TEXTURE: f32 = 0.01;
const HALF_DISTINCT: f32 = 0.03;
/// The distinctness of a blank cell, which comes from the kernels' penalty on far matches.
const BLANK: f32 = 0.014;
/// As many cells as the smallest candidate has.
const ACTIVE_CELLS: usize = 4;

pub type Vector = [f32; 2];

pub fn dot(a: Vector, b: Vector) -> f32 {
    a[0] * b[0] + a[1] * b[1]
}

/// Positive when `b` lies clockwise of `a`, with y down.
pub fn cross(a: Vector, b: Vector) -> f32 {
    a[0] * b[1] - a[1] * b[0]
}

pub fn minus(a: Vector, b: Vector) -> Vector {
    [a[0] - b[0], a[1] - b[1]]
}

pub fn length(a: Vector) -> f32 {
    dot(a, a).sqrt()
}

/// From 0 to 1, and one half where `value` is `half`.
pub fn saturate(value: f32, half: f32) -> f32 {
    let square = value.max(0.0).powi(2);
    square / (square + half * half).max(f32::MIN_POSITIVE)
}

/// One cell of the flow field. Flows are in tokens, places in fractions of the picture from its centre.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub place: Vector,
    pub flow: Vector,
    pub speed: f32,
    pub error: f32,
    /// From 0 to 1: how small the error is. It is 0 under the body mask.
    pub trust: f32,
    /// From 0 to 1: whether the cell itself shows anything that both frames share.
    pub detail: f32,
    /// The flow that the camera's motion gives it.
    pub camera: Vector,
    /// Whether a known mover is expected here.
    pub on_mover: bool,
}

impl Cell {
    pub fn weight(&self) -> f32 {
        self.trust * self.detail
    }

    /// The flow that the camera does not explain.
    pub fn own(&self) -> Vector {
        minus(self.flow, self.camera)
    }
}

/// The cells between two frames, and what turns them into speeds.
pub struct Field {
    pub grid: Grid,
    pub cells: Vec<Cell>,
    /// The picture's height over its width.
    pub aspect: f32,
    /// Seconds between the two frames.
    pub span: f32,
}

impl Field {
    pub fn new(grid: Grid) -> Self {
        let side = grid.cells();
        let cell =
            |index| Cell { place: [index % side, index / side].map(|at| grid.centre(at) - 0.5), ..Cell::default() };
        Self { grid, cells: (0..side * side).map(cell).collect(), aspect: 1.0, span: 1.0 }
    }

    /// Takes the head's output. It gives `false` if that holds anything but numbers.
    pub fn fill(&mut self, out: &[f32], masked: &[bool]) -> bool {
        let count = self.cells.len();
        for (index, cell) in self.cells.iter_mut().enumerate() {
            let [u, v, log_error, texture, distinctness] = std::array::from_fn(|field| out[field * count + index]);
            cell.flow = [u, v];
            cell.speed = length([u, v]);
            cell.error = log_error.exp();
            cell.camera = [0.0; 2];
            cell.trust = if masked[index] { 0.0 } else { 1.0 - saturate(cell.error, HALF_TRUST + 0.1 * cell.speed) };
            cell.detail = saturate(texture, HALF_TEXTURE) * saturate(distinctness - BLANK, HALF_DISTINCT);
        }
        self.cells.iter().all(|cell| (cell.speed + cell.error + cell.detail).is_finite())
    }

    /// The [`ACTIVE_CELLS`]th largest value of `measure`, which one odd cell cannot raise.
    pub fn peak(&self, measure: impl Fn(&Cell) -> f32) -> f32 {
        let mut largest = [0.0; ACTIVE_CELLS];
        for value in self.cells.iter().map(measure) {
            if value > largest[0] {
                largest[0] = value;
                largest.sort_unstable_by(f32::total_cmp);
            }
        }
        largest[0]
    }

    /// Whether the cell at this place, in fractions of the picture from its corner, is under the body mask.
    pub fn is_masked(&self, place: Vector) -> bool {
        let side = self.grid.cells();
        let [x, y] =
            place.map(|at| (((at - self.grid.centre(0)) / (2.0 * self.grid.step())).round() as usize).min(side - 1));
        self.cells[y * side + x].trust == 0.0
    }

    /// A flow in tokens, as picture widths per second on both axes.
    pub fn velocity(&self, [u, v]: Vector) -> Vector {
        [u, v * self.aspect].map(|part| part * self.grid.step() / self.span)
    }

    /// Whether a cell is among the `depth` outermost.
    pub fn is_at_rim(&self, index: usize, depth: usize) -> bool {
        let side = self.grid.cells();
        [index % side, index / side].iter().any(|&at| at < depth || at + depth >= side)
    }
}
