//! Groups the cells that the camera's motion does not explain. The judge says which groups are movers.

use super::field::{Cell, Field, Vector, cross, dot, length, minus};
use super::judge::{self, Judge};
use crate::Rect;

/// A cell stands out if its own flow exceeds this many of its expected errors,
const ERRORS: f32 = 1.5;
/// and this many times what is left over in a typical cell,
const ROUGHNESS: f32 = 2.5;
/// and a share of the camera's flow there. The low share finds a slow mover; the high one parts a
/// mover from the parallax around it.
const PARALLAX: [f32; 2] = [0.1, 0.4];
/// Fewer cells than this are noise.
const LEAST_CELLS: usize = 4;
/// Neighbours belong together while their flows differ by less than this share of the larger.
const ALIKE: f32 = 0.7;
/// The time over which each cell's own flow is remembered.
const MEMORY_S: f32 = 0.1;

/// Neighbouring cells that move together. Speeds are in picture widths per second.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// On the later of the two frames.
    pub rect: Rect,
    pub velocity: Vector,
    /// Expansion per second, and clockwise radians per second.
    pub approach: f32,
    pub spin: f32,
    /// The root-mean-square distance of its cells from their centre.
    pub radius: f32,
    /// The speed that shift, expansion and spin leave unexplained.
    pub misfit: f32,
    pub cells: usize,
    /// The judge's probability that it is an independent mover.
    pub chance: f32,
}

impl Candidate {
    /// One that was not found in the flow, and so counts as the smallest there. It neither spins nor grows.
    pub fn sliding(rect: Rect, velocity: Vector, field: &Field, chance: f32) -> Self {
        let [width, height] = rect.size();
        let radius = length([width, height * field.aspect]) / 12_f32.sqrt();
        Self { rect, velocity, approach: 0.0, spin: 0.0, radius, misfit: 0.0, cells: LEAST_CELLS, chance }
    }

    /// The body that both are parts of. It spins and grows as its larger part does.
    pub fn joined(&self, other: &Self) -> Self {
        let [own, others] = [self, other].map(|part| part.cells as f32 * part.chance);
        let mean = |axis: usize| (own * self.velocity[axis] + others * other.velocity[axis]) / (own + others);
        Self {
            rect: self.rect.union(other.rect),
            velocity: [0, 1].map(mean),
            cells: self.cells + other.cells,
            chance: self.chance.max(other.chance),
            ..*if own >= others { self } else { other }
        }
    }

    /// The typical speed of its points.
    pub fn pace(&self) -> f32 {
        length([length(self.velocity), length([self.approach, self.spin]) * self.radius])
    }

    /// A thin thing that spins shows as two ends which go opposite ways. So do two things that pass
    /// each other, but each of those does not itself turn.
    fn spun_with(&self, other: &Self, aspect: f32) -> Option<Self> {
        let centre = |Rect([x0, y0, x1, y1]): Rect| [(x0 + x1) / 2.0, (y0 + y1) / 2.0 * aspect];
        let apart = minus(centre(other.rect), centre(self.rect));
        let relative = minus(other.velocity, self.velocity);
        let spin = cross(apart, relative) / dot(apart, apart).max(1e-6);
        let own_turn = (self.spin + other.spin) / 2.0 / spin;
        let is_one = other.chance > 0.1
            && self.rect.overlap(other.rect) < 0.3
            && dot(self.velocity, other.velocity) < 0.0
            && length(apart) < 5.0 * (self.radius + other.radius)
            && cross(apart, relative).abs() > 1.5 * dot(apart, relative).abs()
            && (0.2..3.0).contains(&own_turn);
        is_one.then(|| Self {
            rect: self.rect.union(other.rect),
            velocity: [0, 1].map(|axis| (self.velocity[axis] + other.velocity[axis]) / 2.0),
            approach: 0.0,
            spin,
            radius: length(apart) / 2.0,
            cells: self.cells + other.cells,
            ..*self
        })
    }

    /// Fits a shift, an expansion and a spin to the cells' own flow, robustly.
    fn fit(field: &Field, group: &[usize]) -> Self {
        let cells = || group.iter().map(|&index| &field.cells[index]);
        let at = |cell: &Cell| [cell.place[0], cell.place[1] * field.aspect];
        let mut centre = [0.0; 2];
        let mut velocity = [0.0; 2];
        let mut rates = [0.0; 2];
        let mut radius = 0.0;
        let mut misfit = 1e6;
        for _ in 0..3 {
            let miss = move |cell: &Cell| {
                let [x, y] = minus(at(cell), centre);
                let [zoom, turn] = rates;
                length(minus(minus(field.velocity(cell.own()), velocity), [zoom * x - turn * y, zoom * y + turn * x]))
            };
            let weight =
                move |cell: &Cell| (cell.trust * (0.1 + cell.detail) + 1e-6) / (1.0 + (miss(cell) / misfit).powi(2));
            let total: f32 = cells().map(weight).sum();
            let mean = |of: &dyn Fn(&Cell) -> f32| cells().map(|cell| weight(cell) * of(cell)).sum::<f32>() / total;
            centre = [0, 1].map(|axis| mean(&|cell| at(cell)[axis]));
            velocity = [0, 1].map(|axis| mean(&|cell| field.velocity(cell.own())[axis]));
            radius = mean(&|cell| length(minus(at(cell), centre)).powi(2)).sqrt().max(1e-3);
            rates = [dot, cross].map(|product| {
                mean(&|cell| product(minus(at(cell), centre), field.velocity(cell.own()))) / radius / radius
            });
            let energy = mean(&|cell| length(minus(field.velocity(cell.own()), velocity)).powi(2));
            misfit = (energy - dot(rates, rates) * radius * radius).max(1e-8).sqrt() * 2.0;
        }

        let mut corners = [1.0_f32, 1.0, 0.0, 0.0];
        let half = field.grid.step();
        for cell in cells() {
            for axis in 0..2 {
                let landed = cell.place[axis] + 0.5 + cell.flow[axis] * field.grid.step();
                corners[axis] = corners[axis].min(landed - half);
                corners[axis + 2] = corners[axis + 2].max(landed + half);
            }
        }
        let rect = Rect(corners).clipped();
        let [approach, spin] = rates;
        // Texture is uneven, so what spins on the spot would seem to drift if its velocity were the weighted mean.
        let [x, y] =
            [0, 1].map(|axis| cells().map(|cell| at(cell)[axis]).sum::<f32>() / group.len() as f32 - centre[axis]);
        let velocity = [velocity[0] + approach * x - spin * y, velocity[1] + approach * y + spin * x];
        Self { rect, velocity, approach, spin, radius, misfit: misfit / 2.0, cells: group.len(), chance: 0.0 }
    }
}

/// Finds candidates. It keeps its working space, so a frame allocates nothing.
pub struct Finder {
    judge: Judge,
    /// Each cell's own flow over its bar. It is zeroed once the cell is in a group.
    excess: Vec<f32>,
    group: Vec<usize>,
    /// For each cell, the own flow per second of what it shows, over the frames before.
    history: Vec<Vector>,
    spare: Vec<Vector>,
    has_history: bool,
    found: Vec<Candidate>,
}

impl Finder {
    pub fn new(cells: usize) -> crate::Result<Self> {
        Ok(Self {
            judge: Judge::load()?,
            excess: vec![0.0; cells],
            group: Vec::with_capacity(cells),
            history: vec![[0.0; 2]; cells],
            spare: vec![[0.0; 2]; cells],
            has_history: false,
            found: Vec::with_capacity(PARALLAX.len() * cells / LEAST_CELLS),
        })
    }

    /// The next field does not follow the last.
    pub fn forget(&mut self) {
        self.has_history = false;
    }

    /// Every candidate, the likeliest first. They may overlap. `least` is the slowest flow that counts, in tokens.
    pub fn find(&mut self, field: &Field, least: f32) -> &[Candidate] {
        let cells = &field.cells;
        self.recall(field);
        self.excess.iter_mut().zip(cells).for_each(|(size, cell)| *size = length(cell.own()));
        // A low rank, so that a mover which fills half the view does not raise its own bar.
        let typical = *self.excess.select_nth_unstable_by(cells.len() / 4, f32::total_cmp).1;
        let camera_moves = cells.iter().any(|cell| PARALLAX[1] * length(cell.camera) > least);
        self.found.clear();
        for parallax in PARALLAX.into_iter().take(1 + usize::from(camera_moves)) {
            for (excess, cell) in self.excess.iter_mut().zip(cells) {
                let bar = (ERRORS * cell.error).max(parallax * length(cell.camera) + ROUGHNESS * typical).max(least);
                *excess = if cell.trust > 0.0 { length(cell.own()) / bar } else { 0.0 };
            }
            for seed in 0..cells.len() {
                if self.grow(field, seed) >= LEAST_CELLS {
                    let mut candidate = Candidate::fit(field, &self.group);
                    let history = self.has_history.then_some(&self.history[..]);
                    let features = judge::features(field, &self.group, &candidate, history);
                    candidate.chance = self.judge.chance(&features);
                    let Candidate { rect, velocity, .. } = candidate;
                    tracing::trace!("candidate {:?}", [&rect.0[..], &velocity, &features]);
                    self.found.push(candidate);
                }
            }
        }
        self.remember(field);
        self.found.sort_unstable_by(|a, b| b.chance.total_cmp(&a.chance));
        let likeliest = self.found.len().min(4);
        let mut pairs = (0..likeliest).flat_map(|a| (a + 1..likeliest).map(move |b| (a, b)));
        if let Some((first, whole)) =
            pairs.find_map(|(a, b)| Some((a, self.found[a].spun_with(&self.found[b], field.aspect)?)))
        {
            self.found[first] = whole;
        }
        &self.found
    }

    /// Fills `group` with the cells that stand out and are joined to `seed`, and counts them.
    fn grow(&mut self, field: &Field, seed: usize) -> usize {
        let side = field.grid.cells();
        self.group.clear();
        if std::mem::take(&mut self.excess[seed]) >= 1.0 {
            self.group.push(seed);
        }
        let mut next = 0;
        while let Some(&cell) = self.group.get(next) {
            let x = cell % side;
            let y = cell / side;
            let flow = field.cells[cell].own();
            for row in y.saturating_sub(1)..side.min(y + 2) {
                for near in row * side + x.saturating_sub(1)..row * side + side.min(x + 2) {
                    let other = field.cells[near].own();
                    if self.excess[near] >= 1.0 && length(minus(flow, other)) < ALIKE * length(flow).max(length(other))
                    {
                        self.excess[near] = 0.0;
                        self.group.push(near);
                    }
                }
            }
            next += 1;
        }
        next
    }

    /// Moves the history along with the picture.
    fn recall(&mut self, field: &Field) {
        let side = field.grid.cells();
        for (index, (carried, cell)) in self.spare.iter_mut().zip(&field.cells).enumerate() {
            let came_from = |at: usize, flow: f32| ((at as f32 - flow / 2.0).round() as usize).min(side - 1);
            *carried =
                self.history[came_from(index / side, cell.flow[1]) * side + came_from(index % side, cell.flow[0])];
        }
        std::mem::swap(&mut self.history, &mut self.spare);
    }

    fn remember(&mut self, field: &Field) {
        let share = if self.has_history { (field.span / MEMORY_S).min(1.0) } else { 1.0 };
        for (past, cell) in self.history.iter_mut().zip(&field.cells) {
            *past = [0, 1].map(|axis| past[axis] + share * (cell.own()[axis] / field.span - past[axis]));
        }
        self.has_history = true;
    }
}
