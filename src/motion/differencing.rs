//! Frame differencing: finds blobs where a still camera's picture has changed, over a longer time than the flow spans.
//!
//! It compares brightness rather than tokens. Tokens are normalised, so noise on a blank wall changes them as much as
//! a mover does.

use super::flow::FlowField;
use super::vector::Vector;
use crate::Rect;

/// The number of cells along each side of a greyscale thumbnail. Each cell is the mean of 2×2 pixels.
pub const THUMBNAIL_SIDE: usize = 96;
/// A cell's threshold is at least this many grey levels,
const MIN_DIFFERENCE: f32 = 8.0;
/// and at least this many times the picture's mean difference.
const NOISE_FACTOR: f32 = 5.0;
/// Camera shake changes every edge, so the threshold rises by this many times the difference that is usual at the
/// cell's gradient.
const SHAKE_FACTOR: f32 = 4.0;
/// Changed cells that are at most this many cells apart belong to one blob.
const MAX_CELL_GAP: usize = 3;
const MIN_BLOB_CELLS: usize = 3;

/// A connected component of changed cells.
#[derive(Clone, Copy)]
pub struct Blob {
    pub rect: Rect,
    /// Its centroid, in picture widths on both axes.
    pub centre: Vector,
    /// The sum over its cells of how far each is past its threshold, up to 1 a cell. It is always positive.
    pub mass: f32,
}

/// Fills `thumbnail` from RGB pixels, of which there are twice [`THUMBNAIL_SIDE`] each way.
pub fn fill_thumbnail(pixels: impl Iterator<Item = [u8; 3]>, thumbnail: &mut [f32]) {
    thumbnail.fill(0.0);
    for (index, [red, green, blue]) in pixels.enumerate() {
        let sum = u16::from(red) + u16::from(green) + u16::from(blue);
        let row = index / (4 * THUMBNAIL_SIDE);
        let column = index % (2 * THUMBNAIL_SIDE) / 2;
        // A cell is the mean of three channels of four pixels.
        thumbnail[row * THUMBNAIL_SIDE + column] += f32::from(sum) / 12.0;
    }
}

/// Compares each thumbnail with the one before. It allocates nothing after it is made.
pub struct FrameDifferencer {
    previous: Vec<f32>,
    has_previous: bool,
    /// From 0 to 1: how far each cell is past its threshold. A visited cell's is set to 0.
    excess: Vec<f32>,
    /// The index and the excess of each cell in the blob that is being grown. There is room for the whole thumbnail,
    /// which is too large to hold inline.
    blob_cells: Vec<(usize, f32)>,
}

/// The mean of the absolute horizontal and vertical central differences at a cell.
fn gradient(picture: &[f32], cell: usize) -> f32 {
    let step = |stride: usize| {
        let after = picture.get(cell + stride).unwrap_or(&picture[cell]);
        (after - picture[cell.checked_sub(stride).unwrap_or(cell)]).abs()
    };
    (step(1) + step(THUMBNAIL_SIDE)) / 2.0
}

impl FrameDifferencer {
    pub fn new() -> Self {
        let cells = THUMBNAIL_SIDE * THUMBNAIL_SIDE;
        Self {
            previous: vec![0.0; cells],
            has_previous: false,
            excess: vec![0.0; cells],
            blob_cells: Vec::with_capacity(cells),
        }
    }

    pub fn reset(&mut self) {
        self.has_previous = false;
    }

    /// Calls `on_blob` for each blob in which `thumbnail` differs from the last one. `field` supplies the body mask.
    pub fn compare(&mut self, thumbnail: &[f32], field: &FlowField, mut on_blob: impl FnMut(Blob)) {
        if self.has_previous {
            self.threshold(thumbnail, field);
            for seed in 0..thumbnail.len() {
                if let Some(blob) = self.grow_blob(seed, field.aspect) {
                    on_blob(blob);
                }
            }
        }
        self.previous.copy_from_slice(thumbnail);
        self.has_previous = true;
    }

    /// Fills in `excess`.
    fn threshold(&mut self, thumbnail: &[f32], field: &FlowField) {
        // Flicker and the camera's exposure scale the whole picture.
        let gain = (thumbnail.iter().sum::<f32>() + 1.0) / (self.previous.iter().sum::<f32>() + 1.0);
        let mut total = 0.0;
        let mut edge_difference = 0.0;
        let mut edge_energy = 1.0;
        for (cell, difference) in self.excess.iter_mut().enumerate() {
            *difference = (thumbnail[cell] - gain * self.previous[cell]).abs();
            let edge = gradient(thumbnail, cell);
            total += *difference;
            edge_difference += *difference * edge;
            edge_energy += edge * edge;
        }
        let floor = MIN_DIFFERENCE.max(NOISE_FACTOR * total / thumbnail.len() as f32);
        for (cell, excess) in self.excess.iter_mut().enumerate() {
            let threshold = floor + SHAKE_FACTOR * edge_difference / edge_energy * gradient(thumbnail, cell);
            let is_shown = || {
                !field.is_masked(
                    [cell % THUMBNAIL_SIDE, cell / THUMBNAIL_SIDE].map(|at| (at as f32 + 0.5) / THUMBNAIL_SIDE as f32),
                )
            };
            *excess = if *excess > threshold && is_shown() { (*excess / threshold - 1.0).min(1.0) } else { 0.0 };
        }
    }

    /// Flood-fills the blob that contains `seed`. Returns `None` if it is too small, or has been visited already.
    fn grow_blob(&mut self, seed: usize, aspect: f32) -> Option<Blob> {
        self.blob_cells.clear();
        let mut visit = |blob_cells: &mut Vec<(usize, f32)>, cell: usize| {
            let excess = std::mem::take(&mut self.excess[cell]);
            if excess > 0.0 {
                blob_cells.push((cell, excess));
            }
        };
        visit(&mut self.blob_cells, seed);
        let mut next = 0;
        while let Some(&(cell, _)) = self.blob_cells.get(next) {
            let around = |at: usize| at.saturating_sub(MAX_CELL_GAP)..THUMBNAIL_SIDE.min(at + MAX_CELL_GAP + 1);
            for row in around(cell / THUMBNAIL_SIDE) {
                for column in around(cell % THUMBNAIL_SIDE) {
                    visit(&mut self.blob_cells, row * THUMBNAIL_SIDE + column);
                }
            }
            next += 1;
        }
        if next < MIN_BLOB_CELLS {
            return None;
        }
        let rect_of = |cell: usize| {
            let [x, y] = [cell % THUMBNAIL_SIDE, cell / THUMBNAIL_SIDE];
            Rect([x, y, x + 1, y + 1].map(|edge| edge as f32 / THUMBNAIL_SIDE as f32))
        };
        let mass: f32 = self.blob_cells.iter().map(|(_, excess)| excess).sum();
        let moment =
            |axis: usize| self.blob_cells.iter().map(move |&(cell, excess)| excess * rect_of(cell).centre()[axis]);
        let [x, y] = [0, 1].map(|axis| moment(axis).sum::<f32>() / mass);
        let rect = self.blob_cells.iter().map(|&(cell, _)| rect_of(cell)).reduce(Rect::union)?;
        Some(Blob { rect, centre: [x, y * aspect], mass })
    }
}
