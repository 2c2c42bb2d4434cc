//! Tells a mover from parallax, noise and the robot's own body.
//!
//! A near thing that stands still also slides against its background when the camera travels. It does
//! so along the camera's own flow, as does much else in the room, and a small network reads such signs.
//! models/training/train_movers.py trains it on the features that are logged here.

use super::candidates::Candidate;
use super::field::{Cell, Field, Vector, cross, dot, length, minus};
use crate::Result;
use crate::nets::{ANY, Weights};

pub const FEATURES: usize = 26;
const FILE: &[u8] = include_bytes!("../../models/heads/movers.safetensors");
/// In tokens: added to flows before they are divided.
const SMALL: f32 = 0.02;

fn unit(vector: Vector) -> Vector {
    vector.map(|part| part / (length(vector) + 0.1 * SMALL))
}

/// Each stays the same when the picture is mirrored or turned.
pub fn features(field: &Field, group: &[usize], candidate: &Candidate, history: Option<&[Vector]>) -> [f32; FEATURES] {
    let side = field.grid.cells();
    let count = group.len() as f32;
    let mean = |of: &dyn Fn(&Cell) -> f32| group.iter().map(|&index| of(&field.cells[index])).sum::<f32>() / count;
    let size = mean(&|cell| length(cell.own())) + SMALL;
    let camera = mean(&|cell| length(cell.camera)) + SMALL;
    let heading = unit([0, 1].map(|axis| mean(&|cell| cell.own()[axis])));
    let bounds = [0, 1].map(|axis| {
        let places = || group.iter().map(|&index| [index % side, index / side][axis]);
        [places().min().unwrap_or(0), places().max().unwrap_or(0)]
    });
    let extent = bounds.map(|[low, high]| (high - low + 1) as f32);

    // What the rest of the picture does, close by and further off.
    let mut ring = [1e-3; 2];
    let mut rest = [1e-3; 4];
    for (index, cell) in field.cells.iter().enumerate() {
        let gap = |at: usize, [low, high]: [usize; 2]| low.saturating_sub(at).max(at.saturating_sub(high));
        let own = cell.own();
        let weight = cell.weight();
        let capped = length(own).min(size) / size;
        match gap(index % side, bounds[0]).max(gap(index / side, bounds[1])) {
            0 => {}
            1 | 2 => ring = [ring[0] + weight, ring[1] + weight * capped],
            _ => {
                let along = dot(unit(own), heading).powi(2);
                let terms = [1.0, capped, capped * along, capped * dot(unit(own), unit(cell.camera)).powi(2)];
                rest.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
            }
        }
    }
    let persistence = history.map_or(0.0, |history| {
        let agree = |&index: &usize| {
            let now = field.cells[index].own();
            let before = history[index].map(|speed| speed * field.span);
            2.0 * dot(now, before) / (dot(now, now) + dot(before, before) + 1e-9)
        };
        group.iter().map(agree).sum::<f32>() / count
    });
    let [first, last] = [0, field.cells.len() - 1].map(|index| field.cells[index].camera);
    [
        count.ln(),
        size.ln(),
        (size / camera).ln().clamp(-2.0, 2.5),
        (size / (mean(&|cell| cell.error) + 0.1 * SMALL)).ln(),
        ((mean(&|cell| cell.speed) + SMALL) / camera).ln().clamp(-2.5, 2.5),
        mean(&|cell| dot(unit(cell.own()), unit(cell.camera))),
        mean(&|cell| cross(unit(cell.own()), unit(cell.camera)).abs()),
        (mean(&|cell| cross(cell.own(), unit(cell.camera)).abs()) / camera + 0.05).ln().min(2.0),
        mean(&|cell| cell.trust),
        mean(&|cell| cell.detail),
        group.iter().filter(|&&index| field.is_at_rim(index, 1)).count() as f32 / count.sqrt(),
        bounds.iter().map(|&[low, high]| f32::from(low == 0) + f32::from(high + 1 == side)).sum(),
        mean(&|cell| cell.place[0].abs().max(cell.place[1].abs())),
        count / (extent[0] * extent[1]),
        (extent[0] / extent[1]).ln().abs(),
        length(candidate.velocity) / (candidate.pace() + 1e-6),
        (candidate.misfit / (candidate.pace() + 1e-6)).min(2.0),
        (ring[1] / ring[0] + 0.01).ln(),
        (rest[1] / rest[0] + 0.01).ln(),
        rest[2] / rest[1],
        rest[3] / rest[1],
        rest[0] / field.cells.len() as f32,
        (length(minus(first, last)) / size + 0.1).ln(),
        (camera / SMALL).ln().min(3.0),
        persistence,
        f32::from(history.is_some()),
    ]
}

/// One hidden layer.
pub struct Judge {
    hidden: Vec<f32>,
    hidden_bias: Vec<f32>,
    out: Vec<f32>,
    out_bias: f32,
}

impl Judge {
    pub fn load() -> Result<Self> {
        let weights = Weights::new(FILE, "movers.safetensors", "")?;
        let hidden = weights.get("hidden.weight", &[ANY, FEATURES])?;
        Ok(Self {
            hidden_bias: weights.get("hidden.bias", &hidden.dims[..1])?.values(),
            out: weights.get("out.weight", &[1, hidden.dims[0]])?.values(),
            out_bias: weights.get("out.bias", &[1])?.values()[0],
            hidden: hidden.values(),
        })
    }

    pub fn chance(&self, features: &[f32; FEATURES]) -> f32 {
        let units = self.hidden.chunks(FEATURES).zip(&self.hidden_bias).zip(&self.out).map(|((row, bias), out)| {
            out * (bias + row.iter().zip(features).map(|(weight, feature)| weight * feature).sum::<f32>()).max(0.0)
        });
        1.0 / (1.0 + (-self.out_bias - units.sum::<f32>()).exp())
    }
}
