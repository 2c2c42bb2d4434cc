//! Where a still camera's picture has changed over a longer span than the flow's.
//!
//! It compares brightness, not tokens: those are normalised, so a blank wall's noise changes them as a mover does.

use super::field::{Field, Vector};
use crate::Rect;

/// Cells along each side of a thumbnail. Each is the mean of 2×2 pixels.
pub const SIDE: usize = 96;
/// A cell has changed when it differs by this many grey levels, or this many times the mean difference,
const LEAST_LEVELS: f32 = 8.0;
const NOISE: f32 = 5.0;
/// and by this many times what edges like its own differ by, as they do when the camera trembles.
const TREMOR: f32 = 4.0;
/// Changed cells that are no more than this many apart are one spot, and a spot has at least the second.
const REACH: usize = 3;
const LEAST_CELLS: usize = 3;

/// Neighbouring cells that have changed.
#[derive(Clone, Copy)]
pub struct Spot {
    pub rect: Rect,
    /// Its centroid, in picture widths on both axes.
    pub centre: Vector,
    /// Its cells, each counted by how far it is past the threshold, up to 1.
    pub mass: f32,
}

/// Fills `thumbnail` from RGB pixels, twice [`SIDE`] each way.
pub fn reduce(pixels: impl Iterator<Item = [u8; 3]>, thumbnail: &mut [f32]) {
    thumbnail.fill(0.0);
    for (index, [red, green, blue]) in pixels.enumerate() {
        let sum = u16::from(red) + u16::from(green) + u16::from(blue);
        thumbnail[index / (4 * SIDE) * SIDE + index % (2 * SIDE) / 2] += f32::from(sum) / 12.0;
    }
}

/// It allocates nothing after it is made.
pub struct Changes {
    earlier: Vec<f32>,
    has_earlier: bool,
    /// From 0 to 1 for each cell. It is zeroed once the cell is in a spot.
    excess: Vec<f32>,
    group: Vec<(usize, f32)>,
}

fn gradient(picture: &[f32], cell: usize) -> f32 {
    let step = |stride: usize| {
        let after = picture.get(cell + stride).unwrap_or(&picture[cell]);
        (after - picture[cell.checked_sub(stride).unwrap_or(cell)]).abs()
    };
    (step(1) + step(SIDE)) / 2.0
}

impl Changes {
    pub fn new() -> Self {
        let cells = SIDE * SIDE;
        Self {
            earlier: vec![0.0; cells],
            has_earlier: false,
            excess: vec![0.0; cells],
            group: Vec::with_capacity(cells),
        }
    }

    pub fn forget(&mut self) {
        self.has_earlier = false;
    }

    /// Gives `each` the spots in which `thumbnail` differs from the one before it. `field` has the body mask.
    pub fn compare(&mut self, thumbnail: &[f32], field: &Field, mut each: impl FnMut(Spot)) {
        if std::mem::replace(&mut self.has_earlier, true) {
            self.threshold(thumbnail, field);
            (0..thumbnail.len()).filter_map(|seed| self.grow(seed, field.aspect)).for_each(&mut each);
        }
        self.earlier.copy_from_slice(thumbnail);
    }

    fn threshold(&mut self, thumbnail: &[f32], field: &Field) {
        // Flicker and the camera's exposure scale the whole picture.
        let gain = (thumbnail.iter().sum::<f32>() + 1.0) / (self.earlier.iter().sum::<f32>() + 1.0);
        let mut total = 0.0;
        let mut at_edges = 0.0;
        let mut edges = 1.0;
        for (cell, difference) in self.excess.iter_mut().enumerate() {
            *difference = (thumbnail[cell] - gain * self.earlier[cell]).abs();
            let edge = gradient(thumbnail, cell);
            total += *difference;
            at_edges += *difference * edge;
            edges += edge * edge;
        }
        let floor = LEAST_LEVELS.max(NOISE * total / thumbnail.len() as f32);
        for (cell, excess) in self.excess.iter_mut().enumerate() {
            let bar = floor + TREMOR * at_edges / edges * gradient(thumbnail, cell);
            let is_shown = || !field.is_masked([cell % SIDE, cell / SIDE].map(|at| (at as f32 + 0.5) / SIDE as f32));
            *excess = if *excess > bar && is_shown() { (*excess / bar - 1.0).min(1.0) } else { 0.0 };
        }
    }

    /// The spot that `seed` is in, unless that is too small or has been given.
    fn grow(&mut self, seed: usize, aspect: f32) -> Option<Spot> {
        self.group.clear();
        let mut claim = |group: &mut Vec<(usize, f32)>, cell: usize| {
            let excess = std::mem::take(&mut self.excess[cell]);
            group.extend((excess > 0.0).then_some((cell, excess)));
        };
        claim(&mut self.group, seed);
        let mut next = 0;
        while let Some(&(cell, _)) = self.group.get(next) {
            let around = |at: usize| at.saturating_sub(REACH)..SIDE.min(at + REACH + 1);
            for row in around(cell / SIDE) {
                around(cell % SIDE).for_each(|column| claim(&mut self.group, row * SIDE + column));
            }
            next += 1;
        }
        if next < LEAST_CELLS {
            return None;
        }
        let rect_of = |cell: usize| {
            let [x, y] = [cell % SIDE, cell / SIDE];
            Rect([x, y, x + 1, y + 1].map(|edge| edge as f32 / SIDE as f32))
        };
        let mass: f32 = self.group.iter().map(|(_, excess)| excess).sum();
        let moment = |axis: usize| self.group.iter().map(move |&(cell, excess)| excess * rect_of(cell).centre()[axis]);
        let [x, y] = [0, 1].map(|axis| moment(axis).sum::<f32>() / mass);
        let rect = self.group.iter().map(|&(cell, _)| rect_of(cell)).reduce(Rect::union)?;
        Some(Spot { rect, centre: [x, y * aspect], mass })
    }
}
