//! The camera's share of a flow field: the smooth flow that most of the picture agrees on.

use super::field::Cell;

/// Pairs of cells tried as the background.
const GUESSES: usize = 48;
const REFITS: usize = 5;
/// A fixed camera is the commonest case, and a mover may fill most of its view.
const STILL_BONUS: f32 = 1.5;
/// How much more the picture's rim counts than its middle, where movers tend to be.
const RIM_WEIGHT: f32 = 1.5;
/// The share of its vote that a cell keeps on a known mover, which would else drag a still camera along.
const MOVER_VOTE: f32 = 0.1;
/// Parallax and the lens bend a moving camera's flow by about this share of it.
const BEND: f32 = 0.1;
/// In tokens: below this, two flows are the same.
const PRECISION: f32 = 0.015;

/// The flow of a plane: `u = a + bx + cy + gx² + hxy`, `v = d + ex + fy + gxy + hy²`.
#[derive(Clone, Copy, Default)]
pub struct Background([f32; 8]);

fn terms([x, y]: [f32; 2]) -> [[f32; 8]; 2] {
    [[1.0, x, y, 0.0, 0.0, 0.0, x * x, x * y], [0.0, 0.0, 0.0, 1.0, x, y, x * y, y * y]]
}

impl Background {
    pub fn at(&self, [x, y]: [f32; 2]) -> [f32; 2] {
        let [a, b, c, d, e, f, g, h] = self.0;
        let bend = g * x + h * y;
        [a + b * x + c * y + bend * x, d + e * x + f * y + bend * y]
    }

    /// The mean shift, the expansion and the clockwise turn of the scene, in tokens across the whole picture.
    /// `aspect` undoes the squeeze of the picture to a square.
    pub fn parts(&self, aspect: f32) -> [f32; 4] {
        let [a, b, c, d, e, f, g, h] = self.0;
        // A least-squares fit over the picture as shown, so that its longer side counts for more.
        let tall = aspect * aspect;
        [a + g / 12.0, (d + h / 12.0) * aspect, (b + f * tall) / (1.0 + tall), (e - c) * aspect / (1.0 + tall)]
    }

    /// The shift, zoom and turn that carry two cells along their flows.
    fn through(p: &Cell, q: &Cell, aspect: f32) -> Self {
        let [dx, dy] = [q.place[0] - p.place[0], (q.place[1] - p.place[1]) * aspect];
        let [du, dv] = [q.flow[0] - p.flow[0], (q.flow[1] - p.flow[1]) * aspect];
        // The floor keeps two cells that lie close together from guessing a wild zoom.
        let length = dx * dx + dy * dy + 0.01;
        let zoom = (dx * du + dy * dv) / length;
        let turn = (dx * dv - dy * du) / length;
        let mut guess = Self([0.0, zoom, -turn * aspect, 0.0, turn / aspect, zoom, 0.0, 0.0]);
        let there = guess.at(p.place);
        guess.0[0] = p.flow[0] - there[0];
        guess.0[3] = p.flow[1] - there[1];
        guess
    }

    /// From 1 for a cell that moves with this background, down to 0.
    pub fn agreement(&self, cell: &Cell) -> f32 {
        self.agreement_at(cell.place, cell.flow, tolerance(cell))
    }

    fn agreement_at(&self, place: [f32; 2], flow: [f32; 2], tolerance: f32) -> f32 {
        let [u, v] = self.at(place);
        (tolerance / (tolerance + (flow[0] - u).powi(2) + (flow[1] - v).powi(2))).powi(2)
    }

    /// Each guess's votes. Cells are taken eight at a time, so that the compiler makes vectors of them.
    fn votes<const N: usize>(guesses: &[Self; N], cells: &[Cell]) -> [f32; N] {
        let mut sums = [[0.0; 8]; N];
        for some in cells.chunks(8) {
            let gather =
                |part: fn(&Cell) -> f32, none| std::array::from_fn::<_, 8, _>(|at| some.get(at).map_or(none, part));
            let [x, y] = [gather(|cell| cell.place[0], 0.0), gather(|cell| cell.place[1], 0.0)];
            let [u, v] = [gather(|cell| cell.flow[0], 0.0), gather(|cell| cell.flow[1], 0.0)];
            let votes = gather(vote, 0.0);
            let tolerances = gather(tolerance, 1.0);
            for (guess, sums) in guesses.iter().zip(&mut sums) {
                for at in 0..8 {
                    sums[at] += votes[at] * guess.agreement_at([x[at], y[at]], [u[at], v[at]], tolerances[at]);
                }
            }
        }
        sums.map(|sums| sums.iter().sum())
    }

    /// The share of the picture's vote that it gets.
    pub fn support(&self, cells: &[Cell]) -> f32 {
        cells.iter().map(|cell| vote(cell) * self.agreement(cell)).sum::<f32>()
            / cells.iter().map(vote).sum::<f32>().max(1e-6)
    }

    /// One step of reweighted least squares.
    fn refit(&self, cells: &[Cell]) -> Self {
        // The flow along each axis has five of the eight terms, and only their rows of the normal equations change.
        const USED: [[usize; 5]; 2] = [[0, 1, 2, 6, 7], [3, 4, 5, 6, 7]];
        let mut products = [[0.0_f32; 8]; 8];
        let mut targets = [0.0_f32; 8];
        for cell in cells {
            let weight = vote(cell) * self.agreement(cell).powi(2);
            for ((terms, flow), used) in terms(cell.place).iter().zip(cell.flow).zip(USED) {
                let weighted = terms.map(|term| weight * term);
                for row in used {
                    products[row] = std::array::from_fn(|column| products[row][column] + weighted[row] * terms[column]);
                }
                targets = std::array::from_fn(|row| targets[row] + weighted[row] * flow);
            }
        }
        let mut system: [[f32; 9]; 8] = std::array::from_fn(|row| {
            std::array::from_fn(|column| *products[row].get(column).unwrap_or(&targets[row]))
        });
        // A light pull to zero on all but the shift, for when the background is a small part of the view.
        let total = system[0][0];
        for (index, pull) in [0.0, 2e-4, 2e-4, 0.0, 2e-4, 2e-4, 5e-4, 5e-4].into_iter().enumerate() {
            system[index][index] += pull * total + 1e-9;
        }
        // The matrix is positive definite, so elimination needs no pivoting.
        for pivot in 0..8 {
            let lead = system[pivot].map(|value| value / system[pivot][pivot]);
            for row in &mut system {
                let factor = row[pivot];
                row.iter_mut().zip(lead).for_each(|(value, lead)| *value -= factor * lead);
            }
            system[pivot] = lead;
        }
        Self(system.map(|row| row[8]))
    }

    /// The best of many guesses, refined. `last` is the frame before's, which is usually near.
    pub fn fit(cells: &[Cell], aspect: f32, last: Self) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut pick = || {
            let few = [(); 3].map(|()| &cells[random.usize(..cells.len())]);
            few.into_iter().reduce(|a, b| if vote(a) >= vote(b) { a } else { b }).unwrap_or(&cells[0])
        };
        let guesses: [Self; GUESSES + 2] = std::array::from_fn(|index| match index {
            0 => Self::default(),
            1..=GUESSES => Self::through(pick(), pick(), aspect),
            _ => last,
        });
        let mut votes = Self::votes(&guesses, cells);
        votes[0] *= STILL_BONUS;
        let best = (0..guesses.len()).fold(0, |best, index| if votes[index] > votes[best] { index } else { best });
        (0..REFITS).fold(guesses[best], |background, _| background.refit(cells))
    }
}

fn vote(cell: &Cell) -> f32 {
    let share = if cell.on_mover { MOVER_VOTE } else { 1.0 };
    share * cell.weight() * (1.0 + RIM_WEIGHT * 4.0 * cell.place[0].powi(2).max(cell.place[1].powi(2)))
}

/// The squared miss at which a cell's agreement is down to a quarter.
fn tolerance(cell: &Cell) -> f32 {
    4.0 * (PRECISION + cell.error + BEND * cell.speed).powi(2)
}
