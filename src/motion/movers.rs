//! What is left of a flow field when the camera's share is taken out.

use super::Cell;
use super::camera::Background;
use crate::Rect;

/// A cell moves if its own flow exceeds this many of its expected errors,
const ERRORS: f32 = 2.0;
/// and this share of the camera's flow there, up to which it may be parallax,
const PARALLAX: f32 = 0.3;
/// and this many times what is left over in a typical cell.
const ROUGHNESS: f32 = 3.0;
/// Fewer cells than this are noise.
const LEAST_CELLS: usize = 6;
/// A mover whose cells exceed their bar by this much in all gets a confidence of one half.
const HALF_SURE: f32 = 6.0;

/// Neighbouring cells that move the same way.
#[derive(Clone, Copy)]
pub struct Mover {
    /// In tokens.
    pub flow: [f32; 2],
    pub rect: Rect,
    pub confidence: f32,
    /// Its size times its speed.
    momentum: f32,
}

/// Finds movers. It keeps its working space, so a frame allocates nothing.
#[derive(Default)]
pub struct Movers {
    /// Each cell's own flow, and that over its bar. The ratio is zeroed once the cell is in a group.
    own: Vec<([f32; 2], f32)>,
    sizes: Vec<f32>,
    group: Vec<(usize, f32)>,
}

impl Movers {
    /// The mover with the most momentum. `least` is the slowest flow that counts, in tokens.
    pub fn dominant(&mut self, cells: &[Cell], background: &Background, least: f32) -> Option<Mover> {
        let own = |cell: &Cell| {
            let camera = background.at(cell.place);
            ([cell.flow[0] - camera[0], cell.flow[1] - camera[1]], length(camera))
        };
        self.sizes.clear();
        self.sizes.extend(cells.iter().map(|cell| length(own(cell).0)));
        // A low rank, so that a mover which fills half the view does not raise its own bar.
        let typical = *self.sizes.select_nth_unstable_by(cells.len() / 3, f32::total_cmp).1;
        self.own.clear();
        self.own.extend(cells.iter().map(|cell| {
            let (flow, camera) = own(cell);
            let bar = (ERRORS * cell.error).max(PARALLAX * camera + ROUGHNESS * typical).max(least);
            (flow, length(flow) / bar)
        }));
        self.group.clear();
        self.group.reserve(cells.len());
        let movers = (0..cells.len()).filter_map(|seed| self.grow(cells, seed));
        movers.max_by(|a, b| a.momentum.total_cmp(&b.momentum))
    }

    fn grow(&mut self, cells: &[Cell], seed: usize) -> Option<Mover> {
        if self.own[seed].1 < 1.0 {
            return None;
        }
        let side = cells.len().isqrt();
        self.group.clear();
        self.group.push((seed, std::mem::take(&mut self.own[seed].1)));
        let mut next = 0;
        while let Some(&(cell, _)) = self.group.get(next) {
            let (x, y, flow) = (cell % side, cell / side, self.own[cell].0);
            for row in y.saturating_sub(1)..side.min(y + 2) {
                for near in row * side + x.saturating_sub(1)..row * side + side.min(x + 2) {
                    let (other, ratio) = &mut self.own[near];
                    if *ratio >= 1.0 && flow[0] * other[0] + flow[1] * other[1] > 0.0 {
                        self.group.push((near, std::mem::take(ratio)));
                    }
                }
            }
            next += 1;
        }
        if self.group.len() < LEAST_CELLS {
            return None;
        }

        let (mut sum, mut travel, mut weights, mut excess) = ([0.0; 2], 0.0, 0.0, 0.0);
        let mut rect = [1.0_f32, 1.0, 0.0, 0.0];
        for &(index, ratio) in &self.group {
            let (flow, weight) = (self.own[index].0, ratio.min(3.0));
            for axis in 0..2 {
                sum[axis] += weight * flow[axis];
                let centre = cells[index].place[axis] + 0.5;
                rect[axis] = rect[axis].min(centre - 0.5 / side as f32);
                rect[axis + 2] = rect[axis + 2].max(centre + 0.5 / side as f32);
            }
            (travel, weights, excess) = (travel + weight * length(flow), weights + weight, excess + weight - 1.0);
        }
        let confidence = length(sum) / travel * excess / (excess + HALF_SURE);
        Some(Mover {
            flow: sum.map(|part| part / weights),
            rect: Rect(rect),
            confidence,
            momentum: length(sum) * confidence,
        })
    }
}

pub fn length([x, y]: [f32; 2]) -> f32 {
    (x * x + y * y).sqrt()
}
