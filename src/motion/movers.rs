//! Follows movers from frame to frame, and joins the parts of one body.

use super::candidates::Candidate;
use super::field::{Field, Vector, dot, length, minus};
use super::naming::strongest;
use crate::Rect;
use crate::message::{Direction, MAX_MOVERS, Movers, ObjectMotion};

/// A new mover must be more likely than not. One that is already followed may be less sure.
const NEW: f32 = 0.5;
const KNOWN: f32 = 0.3;
/// A mover that is not seen is looked for where it was for this long,
const LOST_S: f64 = 0.4;
/// and where it would be by now for this long, as it may be behind something.
pub const HIDDEN_S: f64 = 1.0;
/// Spin and approach are noisier than shift, so they are averaged over this time. So is the velocity that predicts.
const SMOOTHING_S: f32 = 0.15;
/// A body's box keeps a limb that has stopped showing for about this long, which is a walker's step.
const BODY_S: f32 = 0.5;
/// Either is named when it moves the mover's points by this share of all else that does.
const NOTICEABLE: f32 = 0.35;
/// What spins on the spot seems to drift by up to this share of its points' speed. What rolls goes 1.4 times it.
const DRIFT: f32 = 0.6;
/// Boxes that share this much of the smaller are one mover.
const SAME: f32 = 0.4;
/// A candidate may continue a track from this overlap.
const TOUCHING: f32 = 0.1;
/// Two tracks share one fate when they are nearer than this, in picture widths, and their velocities differ by less
/// than this share.
const FATE_GAP: f32 = 0.15;
const FATE_SHARE: f32 = 0.25;
/// Velocities with this agreement go much the same way at much the same speed.
const AGREEING: f32 = 0.5;
/// The flow does not lose a mover of this many cells at this many times the still speed.
const PLAIN_CELLS: usize = 12;
const PLAIN_SPEED: f32 = 4.0;
pub const MOST_TRACKS: usize = 3 * MAX_MOVERS;

/// From -1 for opposite velocities to 1 for equal ones.
fn agreement(a: Vector, b: Vector) -> f32 {
    2.0 * dot(a, b) / (dot(a, a) + dot(b, b)).max(1e-12)
}

/// Two tracks that turned out to be one mover.
#[derive(Clone, Copy)]
pub struct Join {
    pub retired: u64,
    pub kept: u64,
}

#[derive(Clone, Copy)]
struct Track {
    id: u64,
    seen: f64,
    /// Around all the parts that moved lately.
    body: Rect,
    /// The largest width and height that it has shown.
    size: Vector,
    velocity: Vector,
    frames: u32,
    approach: f32,
    spin: f32,
    /// It has been large and fast enough for the flow.
    is_plain: bool,
    /// What the present frame shows of it.
    parts: Option<Candidate>,
}

impl Track {
    fn predicted(&self, t: f64, aspect: f32) -> Rect {
        let [x, y] = self.velocity.map(|speed| speed * (t - self.seen) as f32);
        self.body.moved([x, y / aspect])
    }

    /// Where it may come out from behind something. Its tail was seen last, and its head comes first.
    fn emerging(&self, t: f64, aspect: f32) -> Rect {
        let tail = self.predicted(t, aspect);
        let speed = length(self.velocity).max(1e-6);
        tail.union(tail.moved([0, 1].map(|axis| self.size[axis] * self.velocity[axis] / speed)))
    }

    fn is_recent(&self, t: f64, field: &Field) -> bool {
        t - self.seen <= LOST_S.max(2.5 * f64::from(field.span))
    }

    /// How well `candidate` continues it, if it can.
    fn affinity(&self, candidate: &Candidate, t: f64, field: &Field) -> Option<f32> {
        let agreement = agreement(self.velocity, candidate.velocity);
        // Noise comes and goes in one place, so after a gap a doubtful candidate must at least go the same way.
        if candidate.chance < NEW && agreement <= 0.0 && t - self.seen > 1.5 * f64::from(field.span) {
            return None;
        }
        let fit = |body: Rect| {
            let overlap = body.overlap(candidate.rect);
            if overlap > TOUCHING { overlap + 2.0 * body.iou(candidate.rect) } else { 0.0 }
        };
        let onward = fit(self.predicted(t, field.aspect));
        let place = match self.parts {
            Some(parts) if dot(parts.velocity, candidate.velocity) > 0.0 => onward,
            Some(_) => 0.0,
            None => {
                let near = if self.is_recent(t, field) { onward.max(fit(self.body)) } else { 0.0 };
                if near == 0.0 && agreement > AGREEING { fit(self.emerging(t, field.aspect)) / 2.0 } else { near }
            }
        };
        (place > 0.0).then(|| place * (1.2 + agreement).powi(2) * self.frames.clamp(1, 5) as f32)
    }

    fn advance(&mut self, parts: &Candidate, t: f64, aspect: f32) {
        let elapsed = (t - self.seen) as f32;
        let Rect(old) = self.predicted(t, aspect).union(parts.rect);
        let faded = (elapsed / BODY_S).min(1.0);
        self.body = Rect(std::array::from_fn(|edge| old[edge] + faded * (parts.rect.0[edge] - old[edge])));
        let share = (elapsed / SMOOTHING_S).max(1.0 / (self.frames + 1) as f32).min(1.0);
        self.velocity = [0, 1].map(|axis| self.velocity[axis] + share * (parts.velocity[axis] - self.velocity[axis]));
        self.approach += share * (parts.approach - self.approach);
        self.spin += share * (parts.spin - self.spin);
        self.size = [0, 1].map(|axis| self.size[axis].max(parts.rect.size()[axis]));
        self.seen = t;
        self.frames += 1;
    }

    /// Whether `other` is a part of the same body: it lies in this one, or keeps close beside it.
    fn is_one_with(&self, other: &Self, t: f64, aspect: f32) -> bool {
        let body = self.predicted(t, aspect);
        let others = other.predicted(t, aspect);
        let difference = length(minus(self.velocity, other.velocity));
        let shares_fate = self.parts.is_some()
            && other.parts.is_some()
            && body.gap(others, aspect) < FATE_GAP
            && difference < FATE_SHARE * length(self.velocity).max(length(other.velocity));
        let is_recent = t - self.seen.min(other.seen) <= LOST_S;
        shares_fate || (is_recent && body.overlap(others) > SAME && agreement(self.velocity, other.velocity) > AGREEING)
    }
}

pub struct MoverTracker {
    /// The oldest first.
    tracks: Vec<Track>,
    joins: Vec<Join>,
    issued: u64,
    still_speed: f32,
}

impl MoverTracker {
    pub fn new(still_speed: f32) -> Self {
        Self { tracks: Vec::with_capacity(MOST_TRACKS), joins: Vec::with_capacity(MOST_TRACKS), issued: 0, still_speed }
    }

    pub fn forget(&mut self) {
        self.tracks.clear();
    }

    /// The tracks that the last frame joined. Each is given once.
    pub fn joins(&mut self) -> impl Iterator<Item = Join> {
        self.joins.drain(..)
    }

    /// Where the movers that were seen last are expected at `t`.
    pub fn bodies(&self, t: f64, aspect: f32) -> impl Iterator<Item = Rect> {
        self.tracks.iter().filter(move |track| t - track.seen <= LOST_S).map(move |track| track.predicted(t, aspect))
    }

    /// Whether `rect` touches the way of a mover that the flow sees well.
    pub fn plainly_covers(&self, rect: Rect, t: f64, aspect: f32) -> bool {
        let touches = |track: &Track| track.body.union(track.predicted(t, aspect)).gap(rect, aspect) < FATE_GAP / 2.0;
        self.tracks.iter().any(|track| track.is_plain && touches(track))
    }

    /// Gives `candidate` to the track that it continues, or begins one if it is sure enough.
    fn assign(&mut self, candidate: Candidate, t: f64, field: &Field) {
        let rated = self.tracks.iter_mut().filter_map(|track| Some((track.affinity(&candidate, t, field)?, track)));
        // One that may be hidden takes nothing from one that is in view.
        let is_in_view = |track: &Track| track.is_recent(t, field);
        let best = rated.max_by(|a, b| is_in_view(a.1).cmp(&is_in_view(b.1)).then(a.0.total_cmp(&b.0)));
        if let Some((_, track)) = best {
            track.parts = Some(track.parts.map_or(candidate, |parts| parts.joined(&candidate)));
        } else if candidate.chance >= NEW {
            if self.tracks.len() == MOST_TRACKS {
                let unseen = (0..MOST_TRACKS).filter(|&index| self.tracks[index].parts.is_none());
                let Some(stalest) = unseen.min_by(|&a, &b| self.tracks[a].seen.total_cmp(&self.tracks[b].seen)) else {
                    return;
                };
                self.tracks.remove(stalest);
            }
            self.issued += 1;
            self.tracks.push(Track {
                id: self.issued,
                seen: t,
                body: candidate.rect,
                size: candidate.rect.size(),
                velocity: candidate.velocity,
                frames: 0,
                approach: 0.0,
                spin: 0.0,
                is_plain: false,
                parts: Some(candidate),
            });
        }
    }

    /// Folds each track into an older one of the same body.
    fn join(&mut self, t: f64, aspect: f32) {
        for index in (1..self.tracks.len()).rev() {
            let younger = self.tracks[index];
            let Some(older) = self.tracks[..index].iter_mut().find(|older| older.is_one_with(&younger, t, aspect))
            else {
                continue;
            };
            older.body = older.body.union(younger.predicted(older.seen, aspect));
            older.parts = [older.parts, younger.parts].into_iter().flatten().reduce(|a, b| a.joined(&b));
            self.joins.push(Join { retired: younger.id, kept: older.id });
            self.tracks.remove(index);
        }
    }

    /// The movers among `candidates`, which come likeliest first. `zoom` is the camera's.
    pub fn follow(
        &mut self,
        candidates: impl Iterator<Item = Candidate>,
        field: &Field,
        t: f64,
        zoom: f32,
        quality: f32,
    ) -> Movers {
        let still = self.still_speed;
        self.joins.clear();
        self.tracks.retain(|track| t - track.seen <= HIDDEN_S.max(2.5 * f64::from(field.span)));
        self.tracks.iter_mut().for_each(|track| track.parts = None);
        for candidate in candidates.filter(|candidate| candidate.chance >= KNOWN && candidate.pace() >= still) {
            let mut taken = self.tracks.iter().filter_map(|track| track.parts);
            let is_covered = |parts: Candidate| {
                parts.rect.overlap(candidate.rect) > SAME && candidate.rect.area() < 2.0 * parts.rect.area()
            };
            if !taken.any(is_covered) {
                self.assign(candidate, t, field);
            }
        }
        self.join(t, field.aspect);

        let mut found = [None; MOST_TRACKS];
        for (track, slot) in self.tracks.iter_mut().zip(&mut found) {
            let Some(parts) = track.parts else { continue };
            track.advance(&parts, t, field.aspect);
            track.is_plain |= parts.cells >= PLAIN_CELLS && parts.pace() >= PLAIN_SPEED * still;
            let mut mover = describe(&parts, track, still);
            mover.confidence *= quality;
            let closing = mover.approach + zoom;
            mover.time_to_contact = (mover.range == Direction::Nearer && closing > 0.0).then(|| 1.0 / closing);
            *slot = Some((parts.chance.powi(2) * parts.cells as f32 * parts.pace(), mover));
        }
        let weight = |slot: &Option<(f32, ObjectMotion)>| slot.map_or(0.0, |(weight, _)| weight);
        found.sort_unstable_by(|a, b| weight(b).total_cmp(&weight(a)));
        found.iter().flatten().map(|(_, mover)| *mover).collect()
    }
}

fn describe(candidate: &Candidate, track: &Track, still: f32) -> ObjectMotion {
    let velocity = candidate.velocity;
    let speed = length(candidate.velocity);
    let [approach, spin] = [track.approach, track.spin].map(|rate| rate * candidate.radius);
    let name = |rate: f32, other: f32, [negative, positive]: [Direction; 2]| match rate {
        _ if rate.abs() < still.max(NOTICEABLE * length([speed, other])).max(candidate.misfit) => Direction::Still,
        0.0.. => positive,
        _ => negative,
    };
    let (direction, clarity) =
        strongest([velocity[0], velocity[1], 0.0, 0.0], still.max(length([NOTICEABLE * approach, DRIFT * spin])));
    ObjectMotion {
        direction,
        confidence: clarity * candidate.chance,
        velocity,
        rect: Some(candidate.rect),
        id: Some(track.id),
        speed,
        spinning: name(spin, approach, [Direction::Anticlockwise, Direction::Clockwise]),
        spin: track.spin,
        range: name(approach, spin, [Direction::Farther, Direction::Nearer]),
        approach: track.approach,
        time_to_contact: None,
    }
}
