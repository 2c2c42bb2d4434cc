//! From a flow field to a motion message.

use super::camera::Background;
use super::candidates::Finder;
use super::field::{Field, length, minus, saturate};
use super::movers::{Join, MoverTracker};
use super::naming::{components, strongest};
use super::repeats::{Novelty, Repeats};
use super::rig::CameraRig;
use super::spots::Spots;
use crate::message::{CameraMotion, Direction, Motion, ObjectMotion};
use crate::nets::motion::Grid;
use crate::{Rect, Result};

/// With a smaller share of the picture trusted and agreeing, motion is `unknown`: a cut, a blur, a blank wall.
const LEAST_EVIDENCE: f32 = 0.03;
/// A view is blank but for an island when less than this share of its rim, and of all of it, has detail.
const ISLAND: [f32; 2] = [0.12, 0.35];
/// An island that slides may be a mover, or the one mark on a wall that the camera turns past.
const ISLAND_QUALITY: f32 = 0.7;
/// Flow of this many tokens that a still camera's view has, and no mover explains, halves the belief that all is still.
const HALF_DOUBT: f32 = 1.5;
/// The most confidence in `still` while the camera moves, since a small mover cannot be seen then.
const STILL_IN_MOTION: f32 = 0.7;
/// The confidence of a frozen frame's `still`, which the next frame may show to have been a repeat.
const STILL_WHEN_FROZEN: f32 = 0.5;

pub struct Reader {
    pub field: Field,
    rig: CameraRig,
    masked: Vec<bool>,
    still_speed: f32,
    background: Background,
    finder: Finder,
    spots: Spots,
    follower: MoverTracker,
    repeats: Repeats,
    /// What the last new picture showed.
    last: Motion,
}

fn still(confidence: f32) -> ObjectMotion {
    let still = Direction::Still;
    ObjectMotion { direction: still, spinning: still, range: still, confidence, ..ObjectMotion::default() }
}

impl Reader {
    pub fn new(grid: Grid, rig: CameraRig, still_speed: f32) -> Result<Self> {
        let field = Field::new(grid);
        Ok(Self {
            masked: field.cells.iter().map(|cell| rig.hides(cell.place, 2.0 * grid.step())).collect(),
            finder: Finder::new(field.cells.len())?,
            follower: MoverTracker::new(still_speed),
            spots: Spots::new(),
            background: Background::default(),
            repeats: Repeats::default(),
            last: Motion::default(),
            field,
            rig,
            still_speed,
        })
    }

    pub fn rig(&mut self) -> &mut CameraRig {
        &mut self.rig
    }

    fn forget(&mut self) {
        self.background = Background::default();
        self.finder.forget();
        self.spots.forget();
        self.follower.forget();
        self.repeats = Repeats::default();
        self.last = Motion::default();
    }

    /// Only a still camera's thumbnails can be compared.
    pub fn wants_thumbnails(&self) -> bool {
        matches!(self.last.camera.direction, Direction::Still | Direction::Unknown)
    }

    /// Starts afresh, at a frame that does not follow the last.
    pub fn begin(&mut self, thumbnail: &[f32], t: f64) {
        self.forget();
        self.spots.sample(thumbnail, &self.field, t, |_| false);
    }

    /// The movers that the last frame showed to be one.
    pub fn joins(&mut self) -> impl Iterator<Item = Join> {
        self.follower.joins()
    }

    /// Fills in `motion` from the head's output, and from a `thumbnail` of the frame when one is due.
    /// What cannot be measured is left `unknown`. It gives `false` for a frame that only repeats the last.
    pub fn read(&mut self, out: &[f32], thumbnail: Option<&[f32]>, motion: &mut Motion) -> bool {
        if !self.field.fill(out, &self.masked) {
            self.forget();
            return true;
        }
        let activity = self.field.peak(|cell| cell.speed * cell.weight());
        let Motion { camera, object, movers, .. } = self.last;
        match self.repeats.classify(motion.t, self.field.span, activity) {
            Novelty::New(span) => {
                self.field.span = span;
                self.measure(thumbnail, motion);
                self.last = *motion;
                return true;
            }
            Novelty::Repeat => *motion = Motion { camera, object, movers, ..*motion },
            Novelty::Frozen if camera.direction == Direction::Unknown && movers.is_empty() => {}
            Novelty::Frozen => {
                let confidence =
                    if camera.direction == Direction::Still { camera.confidence } else { STILL_WHEN_FROZEN };
                let angular_velocity = camera.angular_velocity.map(|_| [0.0; 3]);
                motion.camera = CameraMotion {
                    direction: Direction::Still,
                    confidence,
                    angular_velocity,
                    ..CameraMotion::default()
                };
                motion.object = still(STILL_WHEN_FROZEN);
            }
        }
        false
    }

    /// Marks the cells on the movers that a still camera was seeing.
    fn mark_movers(&mut self, t: f64) {
        self.field.cells.iter_mut().for_each(|cell| cell.on_mover = false);
        if self.last.camera.direction != Direction::Still {
            return;
        }
        for Rect([x0, y0, x1, y1]) in self.follower.bodies(t, self.field.aspect) {
            for cell in &mut self.field.cells {
                let [x, y] = cell.place.map(|at| at + 0.5);
                cell.on_mover |= (x0..x1).contains(&x) && (y0..y1).contains(&y);
            }
        }
    }

    fn measure(&mut self, thumbnail: Option<&[f32]>, motion: &mut Motion) {
        self.mark_movers(motion.t);
        let cells = &self.field.cells;
        let weights = |at_rim: bool| {
            let chosen =
                (0..cells.len()).filter(|&index| !self.masked[index] && (!at_rim || self.field.is_at_rim(index, 2)));
            let (sum, count) =
                chosen.fold((0.0, 1e-6), |(sum, count), index| (sum + cells[index].weight(), count + 1.0));
            sum / count
        };
        let rim = weights(true);
        let all = weights(false);
        self.background = Background::fit(cells, self.field.aspect, self.background);
        let evidence = all * self.background.support(cells);
        let mut quality = (1.0 + LEAST_EVIDENCE) * evidence / (evidence + LEAST_EVIDENCE);
        let (camera, clarity) = self.camera();

        let is_island = rim < ISLAND[0] && all < ISLAND[1] && rim < all / 2.0 + 0.005;
        if is_island && camera.direction != Direction::Still {
            self.background = Background::default();
            quality = ISLAND_QUALITY;
        } else if evidence < LEAST_EVIDENCE {
            self.spots.forget();
            return self.finder.forget();
        } else {
            motion.camera = CameraMotion { confidence: clarity * quality, angular_velocity: self.explain(), ..camera };
        }

        let camera_is_still = motion.camera.direction == Direction::Still;
        match thumbnail {
            _ if !camera_is_still => self.spots.forget(),
            Some(thumbnail) => {
                let is_following = |rect| self.follower.plainly_covers(rect, motion.t, self.field.aspect);
                self.spots.sample(thumbnail, &self.field, motion.t, is_following);
            }
            None => {}
        }

        let least = self.still_speed / self.field.velocity([1.0, 0.0])[0];
        let candidates = self.finder.find(&self.field, least);
        let all = candidates.iter().copied().chain(self.spots.movers(motion.t, self.field.aspect));
        motion.movers = self.follower.follow(all, &self.field, motion.t, motion.camera.zoom, quality);
        if let Some(dominant) = motion.movers.first() {
            motion.object = *dominant;
        } else if motion.camera.direction != Direction::Unknown {
            let rejected = candidates.first().map_or(0.0, |likeliest| likeliest.chance);
            let unseen = if camera_is_still {
                // What is too fast to match has flow with a large error, so the cells' trust is left out.
                let unexplained =
                    self.field.peak(|cell| if cell.trust > 0.0 { length(cell.own()) * cell.detail } else { 0.0 });
                saturate(unexplained, HALF_DOUBT).max(self.spots.doubt())
            } else {
                1.0 - STILL_IN_MOTION
            };
            motion.object = still(quality * (1.0 - rejected.max(unseen)));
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
        let field = &mut self.field;
        let background = self.background;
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
