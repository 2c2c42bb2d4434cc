//! Multi-object tracking: matches each frame's candidates to tracks, and merges tracks that are parts of one body.

use super::candidate::Candidate;
use super::direction::dominant_direction;
use super::flow::FlowField;
use super::vector::{Vector, dot, length, subtract};
use crate::Rect;
use crate::message::{Direction, MAX_MOVERS, Movers, ObjectMotion};

/// The classifier's probability that a candidate needs to start a track, and the lower one that it needs to continue one.
const MIN_NEW_PROBABILITY: f32 = 0.5;
const MIN_TRACKED_PROBABILITY: f32 = 0.3;
/// For this long after a track was last seen, it is also looked for at its last position.
const RECENT_S: f64 = 0.4;
/// For this long it is looked for at its predicted position, since it may be occluded.
pub const MAX_OCCLUSION_S: f64 = 1.0;
/// The time constant that smooths spin and approach, which are noisier than translation, and the velocity for prediction.
const SMOOTHING_S: f32 = 0.15;
/// A body's box keeps a limb that has stopped moving for about this long, which is one step of a walk.
const BODY_DECAY_S: f32 = 0.5;
/// Spin or approach gets a direction once it moves the mover's points by this fraction of all its other motion.
const MIN_RATE_SHARE: f32 = 0.35;
/// An object that spins on the spot seems to drift by up to this fraction of its points' speed. One that rolls
/// travels at 1.4 times that speed.
const SPIN_DRIFT: f32 = 0.6;
/// Two boxes are one mover if their intersection is more than this fraction of the smaller.
const SAME_MOVER_OVERLAP: f32 = 0.4;
/// A candidate needs more overlap than this to continue a track.
const MIN_MATCH_OVERLAP: f32 = 0.1;
/// Grouping by common fate: two tracks are one body if they are nearer than this, in picture widths,
const COMMON_FATE_GAP: f32 = 0.15;
/// and their velocities differ by less than this fraction of the larger.
const COMMON_FATE_DIFFERENCE: f32 = 0.25;
/// Velocities with more [`agreement`] than this have much the same direction and speed.
const MIN_AGREEMENT: f32 = 0.5;
/// A track is strong, and the flow does not lose it, once it has this many cells and this many times the still speed.
const STRONG_CELLS: usize = 12;
const STRONG_SPEED: f32 = 4.0;
pub const MAX_TRACKS: usize = 3 * MAX_MOVERS;

/// From -1 for opposite velocities to 1 for equal ones.
fn agreement(a: Vector, b: Vector) -> f32 {
    2.0 * dot(a, b) / (dot(a, a) + dot(b, b)).max(1e-12)
}

/// Two tracks that turned out to be one mover.
#[derive(Clone, Copy)]
pub struct TrackMerge {
    pub retired_id: u64,
    pub kept_id: u64,
}

#[derive(Clone, Copy)]
struct Track {
    id: u64,
    /// The time of the last frame in which it was detected.
    last_seen: f64,
    /// The box around all of its parts that have moved lately.
    body: Rect,
    /// The largest width and height that it has shown.
    size: Vector,
    velocity: Vector,
    /// The number of frames in which it was detected.
    frames: u32,
    approach: f32,
    spin: f32,
    /// Whether it has ever been large and fast enough for the flow to follow reliably.
    is_strong: bool,
    /// The union of the candidates that were matched to it in the current frame.
    detection: Option<Candidate>,
}

impl Track {
    /// Its box at the time `t`, if its velocity has been constant.
    fn predicted(&self, t: f64, aspect: f32) -> Rect {
        let [x, y] = self.velocity.map(|speed| speed * (t - self.last_seen) as f32);
        self.body.moved([x, y / aspect])
    }

    /// Where it may reappear from behind an occluder. Its tail was seen last, and its head comes out first.
    fn reappearance_box(&self, t: f64, aspect: f32) -> Rect {
        let tail = self.predicted(t, aspect);
        let speed = length(self.velocity).max(1e-6);
        tail.union(tail.moved([0, 1].map(|axis| self.size[axis] * self.velocity[axis] / speed)))
    }

    fn is_recent(&self, t: f64, field: &FlowField) -> bool {
        t - self.last_seen <= RECENT_S.max(2.5 * f64::from(field.span))
    }

    /// The score of matching `candidate` to this track, or `None` if they cannot match.
    fn affinity(&self, candidate: &Candidate, t: f64, field: &FlowField) -> Option<f32> {
        let agreement = agreement(self.velocity, candidate.velocity);
        // Noise comes and goes in one place, so after a gap an improbable candidate must at least move the same way.
        if candidate.probability < MIN_NEW_PROBABILITY
            && agreement <= 0.0
            && t - self.last_seen > 1.5 * f64::from(field.span)
        {
            return None;
        }
        let fit = |body: Rect| {
            let overlap = body.overlap(candidate.rect);
            if overlap > MIN_MATCH_OVERLAP { overlap + 2.0 * body.iou(candidate.rect) } else { 0.0 }
        };
        let predicted_fit = fit(self.predicted(t, field.aspect));
        let position_fit = match self.detection {
            Some(detection) if dot(detection.velocity, candidate.velocity) > 0.0 => predicted_fit,
            Some(_) => 0.0,
            None => {
                let near = if self.is_recent(t, field) { predicted_fit.max(fit(self.body)) } else { 0.0 };
                if near == 0.0 && agreement > MIN_AGREEMENT {
                    fit(self.reappearance_box(t, field.aspect)) / 2.0
                } else {
                    near
                }
            }
        };
        (position_fit > 0.0).then(|| position_fit * (1.2 + agreement).powi(2) * self.frames.clamp(1, 5) as f32)
    }

    fn add_detection(&mut self, part: Candidate) {
        self.detection = Some(self.detection.map_or(part, |known| known.merged(&part)));
    }

    /// Updates the smoothed state with the detection at the time `t`.
    fn update(&mut self, detection: &Candidate, t: f64, aspect: f32) {
        let elapsed = (t - self.last_seen) as f32;
        let Rect(old) = self.predicted(t, aspect).union(detection.rect);
        let decay = (elapsed / BODY_DECAY_S).min(1.0);
        self.body = Rect(std::array::from_fn(|edge| old[edge] + decay * (detection.rect.0[edge] - old[edge])));
        let rate = (elapsed / SMOOTHING_S).max(1.0 / (self.frames + 1) as f32).min(1.0);
        self.velocity =
            [0, 1].map(|axis| self.velocity[axis] + rate * (detection.velocity[axis] - self.velocity[axis]));
        self.approach += rate * (detection.approach - self.approach);
        self.spin += rate * (detection.spin - self.spin);
        self.size = [0, 1].map(|axis| self.size[axis].max(detection.rect.size()[axis]));
        self.last_seen = t;
        self.frames += 1;
    }

    /// Whether `other` is part of the same body: it overlaps this track or stays close beside it, and moves the same way.
    fn is_same_body(&self, other: &Self, t: f64, aspect: f32) -> bool {
        let body = self.predicted(t, aspect);
        let others = other.predicted(t, aspect);
        let difference = length(subtract(self.velocity, other.velocity));
        let shares_fate = self.detection.is_some()
            && other.detection.is_some()
            && body.gap(others, aspect) < COMMON_FATE_GAP
            && difference < COMMON_FATE_DIFFERENCE * length(self.velocity).max(length(other.velocity));
        let is_recent = t - self.last_seen.min(other.last_seen) <= RECENT_S;
        shares_fate
            || (is_recent
                && body.overlap(others) > SAME_MOVER_OVERLAP
                && agreement(self.velocity, other.velocity) > MIN_AGREEMENT)
    }
}

/// Keeps each mover's id from frame to frame. It allocates nothing.
pub struct MoverTracker {
    /// The oldest comes first.
    tracks: heapless::Vec<Track, MAX_TRACKS>,
    /// The merges of the last frame.
    merges: heapless::Vec<TrackMerge, MAX_TRACKS>,
    last_id: u64,
    still_speed: f32,
}

impl MoverTracker {
    pub fn new(still_speed: f32) -> Self {
        Self { tracks: heapless::Vec::new(), merges: heapless::Vec::new(), last_id: 0, still_speed }
    }

    pub fn reset(&mut self) {
        self.tracks.clear();
    }

    /// Removes and returns the merges of the last frame.
    pub fn drain_merges(&mut self) -> impl Iterator<Item = TrackMerge> {
        self.merges.drain(..)
    }

    /// The predicted boxes, at the time `t`, of the tracks that were seen recently.
    pub fn predicted_boxes(&self, t: f64, aspect: f32) -> impl Iterator<Item = Rect> {
        self.tracks
            .iter()
            .filter(move |track| t - track.last_seen <= RECENT_S)
            .map(move |track| track.predicted(t, aspect))
    }

    /// Whether `rect` is near the path of a track that the flow follows reliably.
    pub fn is_near_strong_track(&self, rect: Rect, t: f64, aspect: f32) -> bool {
        let touches =
            |track: &Track| track.body.union(track.predicted(t, aspect)).gap(rect, aspect) < COMMON_FATE_GAP / 2.0;
        self.tracks.iter().any(|track| track.is_strong && touches(track))
    }

    /// Matches `candidate` to the track that it continues best, or starts a track if it is probable enough.
    fn assign(&mut self, candidate: Candidate, t: f64, field: &FlowField) {
        let matches = self.tracks.iter_mut().filter_map(|track| Some((track.affinity(&candidate, t, field)?, track)));
        // A track that was seen recently always wins over one that may be occluded.
        let best = matches.max_by(|(affinity_a, a), (affinity_b, b)| {
            a.is_recent(t, field).cmp(&b.is_recent(t, field)).then(affinity_a.total_cmp(affinity_b))
        });
        if let Some((_, track)) = best {
            track.add_detection(candidate);
        } else if candidate.probability >= MIN_NEW_PROBABILITY {
            self.start_track(candidate, t);
        }
    }

    /// If the list is full, the undetected track that was seen longest ago makes room. With no such track, none starts.
    fn start_track(&mut self, candidate: Candidate, t: f64) {
        if self.tracks.is_full() {
            let undetected = self.tracks.iter().enumerate().filter(|(_, track)| track.detection.is_none());
            if let Some((stalest, _)) = undetected.min_by(|(_, a), (_, b)| a.last_seen.total_cmp(&b.last_seen)) {
                self.tracks.remove(stalest);
            }
        }
        let track = Track {
            id: self.last_id + 1,
            last_seen: t,
            body: candidate.rect,
            size: candidate.rect.size(),
            velocity: candidate.velocity,
            frames: 0,
            approach: 0.0,
            spin: 0.0,
            is_strong: false,
            detection: Some(candidate),
        };
        if self.tracks.push(track).is_ok() {
            self.last_id += 1;
        }
    }

    /// Merges each track into an older one of the same body, if there is one.
    fn merge_tracks(&mut self, t: f64, aspect: f32) {
        for index in (1..self.tracks.len()).rev() {
            let younger = self.tracks[index];
            let Some(older) = self.tracks[..index].iter_mut().find(|older| older.is_same_body(&younger, t, aspect))
            else {
                continue;
            };
            older.body = older.body.union(younger.predicted(older.last_seen, aspect));
            if let Some(part) = younger.detection {
                older.add_detection(part);
            }
            // Each merge removes a track, so a frame has fewer merges than there is room for.
            let _ = self.merges.push(TrackMerge { retired_id: younger.id, kept_id: older.id });
            self.tracks.remove(index);
        }
    }

    /// Tracks one frame's `candidates`, which come most probable first, and returns the movers, the dominant one first.
    /// `camera_zoom` enters the time to contact, and `quality`, from 0 to 1, scales each confidence.
    pub fn update(
        &mut self,
        candidates: impl Iterator<Item = Candidate>,
        field: &FlowField,
        t: f64,
        camera_zoom: f32,
        quality: f32,
    ) -> Movers {
        let still = self.still_speed;
        self.merges.clear();
        self.tracks.retain(|track| t - track.last_seen <= MAX_OCCLUSION_S.max(2.5 * f64::from(field.span)));

        for track in &mut self.tracks {
            track.detection = None;
        }
        for candidate in candidates {
            let is_plausible = candidate.probability >= MIN_TRACKED_PROBABILITY && candidate.point_speed() >= still;
            if is_plausible && !self.is_duplicate(&candidate) {
                self.assign(candidate, t, field);
            }
        }
        self.merge_tracks(t, field.aspect);

        let mut ranked = heapless::Vec::<(f32, ObjectMotion), MAX_TRACKS>::new();
        for track in &mut self.tracks {
            let Some(detection) = track.detection else { continue };
            track.update(&detection, t, field.aspect);
            track.is_strong |= detection.cells >= STRONG_CELLS && detection.point_speed() >= STRONG_SPEED * still;
            let mut mover = to_message(&detection, track, still);
            mover.confidence *= quality;
            let closing_rate = mover.approach + camera_zoom;
            mover.time_to_contact =
                (mover.range == Direction::Nearer && closing_rate > 0.0).then(|| 1.0 / closing_rate);
            let salience = detection.probability.powi(2) * detection.cells as f32 * detection.point_speed();
            // There is room for every track.
            let _ = ranked.push((salience, mover));
        }
        ranked.sort_unstable_by(|(a, _), (b, _)| b.total_cmp(a));
        ranked.iter().map(|(_, mover)| *mover).collect()
    }

    /// Non-maximum suppression (NMS): whether a more probable detection in this frame already covers `candidate`.
    fn is_duplicate(&self, candidate: &Candidate) -> bool {
        self.tracks.iter().filter_map(|track| track.detection).any(|known| {
            known.rect.overlap(candidate.rect) > SAME_MOVER_OVERLAP && candidate.rect.area() < 2.0 * known.rect.area()
        })
    }
}

/// The message for a track and its detection in this frame. `still` is the speed below which nothing counts as moving.
fn to_message(candidate: &Candidate, track: &Track, still: f32) -> ObjectMotion {
    let velocity = candidate.velocity;
    let speed = length(candidate.velocity);
    // The speeds that expansion and spin give the mover's points.
    let approach = track.approach * candidate.radius;
    let spin = track.spin * candidate.radius;
    let direction_of = |rate: f32, other_rate: f32, [negative, positive]: [Direction; 2]| {
        let threshold = still.max(MIN_RATE_SHARE * length([speed, other_rate])).max(candidate.fit_error);
        if rate.abs() < threshold {
            Direction::Still
        } else if rate >= 0.0 {
            positive
        } else {
            negative
        }
    };
    let min_speed = still.max(length([MIN_RATE_SHARE * approach, SPIN_DRIFT * spin]));
    let (direction, clarity) = dominant_direction([velocity[0], velocity[1], 0.0, 0.0], min_speed);
    ObjectMotion {
        direction,
        confidence: clarity * candidate.probability,
        velocity,
        rect: Some(candidate.rect),
        id: Some(track.id),
        speed,
        spinning: direction_of(spin, approach, [Direction::Anticlockwise, Direction::Clockwise]),
        spin: track.spin,
        range: direction_of(approach, spin, [Direction::Farther, Direction::Nearer]),
        approach: track.approach,
        time_to_contact: None,
    }
}
