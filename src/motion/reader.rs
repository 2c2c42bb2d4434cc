//! From a flow field to a motion message.

use super::camera::Background;
use super::candidates::Finder;
use super::field::{Field, minus};
use super::movers::Follower;
use super::naming::{components, strongest};
use super::rig::Rig;
use crate::Result;
use crate::message::{CameraMotion, Direction, Motion, ObjectMotion};
use crate::nets::motion::Grid;

/// With a smaller share of the picture trusted and agreeing, motion is `unknown`: a cut, a blur, a blank wall.
const LEAST_EVIDENCE: f32 = 0.03;
/// A view is blank but for an island when less than this share of its rim, and of all of it, has detail.
const ISLAND: [f32; 2] = [0.12, 0.35];
/// An island that slides may be a mover, or the one mark on a wall that the camera turns past.
const ISLAND_QUALITY: f32 = 0.7;

pub struct Reader {
    pub field: Field,
    rig: Rig,
    masked: Vec<bool>,
    still_speed: f32,
    background: Background,
    finder: Finder,
    follower: Follower,
}

impl Reader {
    pub fn new(grid: Grid, rig: Rig, still_speed: f32) -> Result<Self> {
        let field = Field::new(grid);
        Ok(Self {
            masked: field.cells.iter().map(|cell| rig.hides(cell.place, 2.0 * grid.step())).collect(),
            finder: Finder::new(field.cells.len())?,
            follower: Follower::new(still_speed),
            background: Background::default(),
            field,
            rig,
            still_speed,
        })
    }

    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// The next field does not follow the last.
    pub fn forget(&mut self) {
        self.background = Background::default();
        self.finder.forget();
        self.follower.forget();
    }

    /// Fills in `motion` from the head's output. What cannot be measured is left `unknown`.
    pub fn read(&mut self, out: &[f32], motion: &mut Motion) {
        if !self.field.fill(out, &self.masked) {
            return self.forget();
        }
        let cells = &self.field.cells;
        let weights = |at_rim: bool| {
            let chosen =
                (0..cells.len()).filter(|&index| !self.masked[index] && (!at_rim || self.field.is_at_rim(index, 2)));
            let (sum, count) =
                chosen.fold((0.0, 1e-6), |(sum, count), index| (sum + cells[index].weight(), count + 1.0));
            sum / count
        };
        let (rim, all) = (weights(true), weights(false));
        self.background = Background::fit(cells, self.field.aspect, self.background);
        let evidence = all * self.background.support(cells);
        let mut quality = (1.0 + LEAST_EVIDENCE) * evidence / (evidence + LEAST_EVIDENCE);
        let (camera, clarity) = self.camera();

        let is_island = rim < ISLAND[0] && all < ISLAND[1] && rim < all / 2.0 + 0.005;
        if is_island && camera.direction != Direction::Still {
            (self.background, quality) = (Background::default(), ISLAND_QUALITY);
        } else if evidence < LEAST_EVIDENCE {
            return self.finder.forget();
        } else {
            motion.camera = CameraMotion { confidence: clarity * quality, angular_velocity: self.explain(), ..camera };
        }

        let least = self.still_speed / self.field.velocity([1.0, 0.0])[0];
        let candidates = self.finder.find(&self.field, least);
        motion.movers = self.follower.follow(candidates, &self.field, motion.t, motion.camera.zoom, quality);
        if let Some(dominant) = motion.movers.first() {
            motion.object = *dominant;
        } else if motion.camera.direction != Direction::Unknown {
            let confidence = quality * (1.0 - candidates.first().map_or(0.0, |likeliest| likeliest.chance));
            let still = Direction::Still;
            motion.object =
                ObjectMotion { direction: still, spinning: still, range: still, confidence, ..motion.object };
        }
    }

    /// The camera's motion, and how clear its direction is.
    fn camera(&self) -> (CameraMotion, f32) {
        let to_speed = self.field.velocity([1.0, 0.0])[0];
        // The camera goes the other way from the scene, except that the scene grows as it advances.
        let [x, y, zoom, turn] = self.background.parts(self.field.aspect).map(|part| part * to_speed);
        let camera = CameraMotion { velocity: [-x, -y], zoom, roll: -turn, ..CameraMotion::default() };
        let (direction, clarity) = strongest(components(&camera, self.field.aspect), self.still_speed);
        (CameraMotion { direction, ..camera }, clarity)
    }

    /// Gives each cell the camera's share of its flow. With a lens, it gives the camera's turn too.
    fn explain(&mut self) -> Option<[f32; 3]> {
        let (field, background) = (&mut self.field, self.background);
        field.cells.iter_mut().for_each(|cell| cell.camera = background.at(cell.place));
        let lens = self.rig.lens.as_ref()?;
        // A wide lens bends a turn's flow more than a plane's can follow. So the turn is taken out
        // exactly, and the plane is fitted to what is left.
        let step = field.grid.step();
        let turn =
            lens.turn(field.cells.iter().map(|cell| {
                (cell.place, cell.flow.map(|part| part * step), cell.weight() * background.agreement(cell))
            }));
        for cell in &mut field.cells {
            cell.camera = lens.flow(cell.place, turn).map(|part| part / step);
            cell.flow = cell.own();
        }
        let rest = Background::fit(&field.cells, field.aspect, Background::default());
        for cell in &mut field.cells {
            let back = cell.camera.map(|part| -part);
            (cell.flow, cell.camera) = (minus(cell.flow, back), minus(rest.at(cell.place), back));
        }
        // About the camera's x (right), y (down) and z (forward) axes.
        let [x, y, z] = turn.map(|angle| angle / field.span);
        Some([y, -x, z])
    }
}
