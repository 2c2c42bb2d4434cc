//! Follows movers from frame to frame.

use super::candidates::Candidate;
use super::field::{Field, length};
use super::naming::strongest;
use crate::Rect;
use crate::message::{Direction, MAX_MOVERS, Movers, ObjectMotion};

/// A new mover must be more likely than not. One that is already followed may be less sure.
const NEW: f32 = 0.5;
const KNOWN: f32 = 0.3;
/// A mover that is not seen for this long is forgotten.
const LOST_S: f64 = 0.4;
/// Spin and approach are noisier than shift, so they are averaged over this time.
const SMOOTHING_S: f32 = 0.15;
/// Either is named when it moves the mover's points by this share of all else that does.
const NOTICEABLE: f32 = 0.35;
/// What spins on the spot seems to drift by up to this share of its points' speed. What rolls goes 1.4 times it.
const DRIFT: f32 = 0.6;
/// Boxes that share this much of the smaller are one mover.
const SAME: f32 = 0.4;

#[derive(Clone, Copy)]
struct Track {
    id: u64,
    seen: f64,
    rect: Rect,
    frames: u32,
    approach: f32,
    spin: f32,
}

pub struct Follower {
    tracks: Vec<Track>,
    issued: u64,
    still_speed: f32,
}

impl Follower {
    pub fn new(still_speed: f32) -> Self {
        Self { tracks: Vec::with_capacity(2 * MAX_MOVERS), issued: 0, still_speed }
    }

    pub fn forget(&mut self) {
        self.tracks.clear();
    }

    /// The track that `candidate` continues or begins, if it is sure enough.
    fn track(&mut self, candidate: &Candidate, t: f64) -> Option<&mut Track> {
        let free = (0..self.tracks.len()).filter(|&index| {
            let track = &self.tracks[index];
            track.seen < t && track.rect.overlap(candidate.rect) > 0.1
        });
        let fit =
            |index: &usize| self.tracks[*index].rect.iou(candidate.rect) * (self.tracks[*index].frames.min(5) as f32);
        if let Some(index) = free.max_by(|a, b| fit(a).total_cmp(&fit(b))) {
            return self.tracks.get_mut(index);
        }
        if candidate.chance < NEW || self.tracks.len() == self.tracks.capacity() {
            return None;
        }
        self.issued += 1;
        self.tracks.push(Track { id: self.issued, seen: t, rect: candidate.rect, frames: 0, approach: 0.0, spin: 0.0 });
        self.tracks.last_mut()
    }

    /// The movers among `candidates`, which come likeliest first. `zoom` is the camera's.
    pub fn follow(&mut self, candidates: &[Candidate], field: &Field, t: f64, zoom: f32, quality: f32) -> Movers {
        self.tracks.retain(|track| t - track.seen <= LOST_S.max(2.5 * f64::from(field.span)));
        let (mut found, mut count, still) = ([(0.0, ObjectMotion::default()); MAX_MOVERS], 0, self.still_speed);
        for candidate in candidates.iter().take_while(|candidate| candidate.chance >= KNOWN) {
            let mut taken = found[..count].iter().filter_map(|(_, mover)| mover.rect);
            if count == MAX_MOVERS || candidate.pace() < still || taken.any(|rect| rect.overlap(candidate.rect) > SAME)
            {
                continue;
            }
            let Some(track) = self.track(candidate, t) else { continue };
            let share = ((t - track.seen) as f32 / SMOOTHING_S).max(1.0 / (track.frames + 1) as f32).min(1.0);
            track.approach += share * (candidate.approach - track.approach);
            track.spin += share * (candidate.spin - track.spin);
            (track.seen, track.rect, track.frames) = (t, candidate.rect, track.frames + 1);

            let mut mover = describe(candidate, track, still);
            mover.confidence *= quality;
            let closing = mover.approach + zoom;
            mover.time_to_contact = (mover.range == Direction::Nearer && closing > 0.0).then(|| 1.0 / closing);
            found[count] = (candidate.chance.powi(2) * candidate.cells as f32 * candidate.pace(), mover);
            count += 1;
        }
        found[..count].sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        found[..count].iter().map(|(_, mover)| *mover).collect()
    }
}

fn describe(candidate: &Candidate, track: &Track, still: f32) -> ObjectMotion {
    let (velocity, speed) = (candidate.velocity, length(candidate.velocity));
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
