//! What moves, frame by frame and movement by movement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Rect;

/// The most movers that one frame reports.
pub const MAX_MOVERS: usize = 4;

/// Which way something goes, as seen in the upright picture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Direction {
    /// Towards smaller x.
    Left,
    /// Towards larger x.
    Right,
    /// Towards smaller y.
    Up,
    /// Towards larger y.
    Down,
    /// The camera advances: the scene expands.
    Forward,
    /// The camera retreats: the scene shrinks.
    Backward,
    /// The camera rolls clockwise, seen from behind it; or an object spins clockwise in the picture.
    Clockwise,
    /// The other way round.
    Anticlockwise,
    /// An object approaches: it grows.
    Nearer,
    /// An object retreats: it shrinks.
    Farther,
    /// Slower than the still speed.
    Still,
    /// Not measurable: a first frame, a photo, a cut, a blank view.
    #[default]
    Unknown,
}

impl std::fmt::Display for Direction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Where the camera turns or goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CameraMotion {
    /// The strongest component.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
    /// Pan and tilt, in picture widths per second on both axes.
    pub velocity: [f32; 2],
    /// The rate at which the scene expands, per second; positive is forward.
    pub zoom: f32,
    /// Radians per second; positive is clockwise.
    pub roll: f32,
    /// With a lens calibration: the turn to the right, down and clockwise, in radians per second.
    pub angular_velocity: Option<[f32; 3]>,
}

/// An object that moves by itself, with the camera's ego-motion subtracted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectMotion {
    /// The stronger component of `velocity`.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
    /// Picture widths per second on both axes.
    pub velocity: [f32; 2],
    /// Where it is, if anything moves.
    #[serde(rename = "box")]
    pub rect: Option<Rect>,
    /// Identifies the mover from frame to frame, while it keeps moving.
    pub id: Option<u64>,
    /// The length of `velocity`.
    pub speed: f32,
    /// `clockwise`, `anticlockwise` or `still`.
    pub spinning: Direction,
    /// Radians per second; positive is clockwise.
    pub spin: f32,
    /// `nearer`, `farther` or `still`.
    pub range: Direction,
    /// The rate at which it grows, per second.
    pub approach: f32,
    /// While it comes nearer: the seconds until it reaches the camera, at the present closing speed.
    pub time_to_contact: Option<f32>,
}

/// Up to [`MAX_MOVERS`] movers, the dominant one first. It reads as a slice, and allocates nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "Vec<ObjectMotion>")]
#[schemars(into = "Vec<ObjectMotion>")]
pub struct Movers {
    items: [ObjectMotion; MAX_MOVERS],
    len: usize,
}

impl std::ops::Deref for Movers {
    type Target = [ObjectMotion];

    fn deref(&self) -> &[ObjectMotion] {
        &self.items[..self.len]
    }
}

impl FromIterator<ObjectMotion> for Movers {
    fn from_iter<I: IntoIterator<Item = ObjectMotion>>(all: I) -> Self {
        let mut items = [ObjectMotion::default(); MAX_MOVERS];
        let len = items.iter_mut().zip(all).map(|(slot, mover)| *slot = mover).count();
        Self { items, len }
    }
}

impl From<Vec<ObjectMotion>> for Movers {
    fn from(all: Vec<ObjectMotion>) -> Self {
        all.into_iter().collect()
    }
}

impl Serialize for Movers {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

/// What moved between a frame and the one before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Motion {
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// For a frame that was sent or recorded: the stamp that it came with, on its sender's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sender_ns: Option<u64>,
    /// The frame's number; a gap means dropped frames.
    pub frame: u64,
    /// From capture to this message.
    pub latency_ms: f32,
    /// The camera's own motion.
    pub camera: CameraMotion,
    /// The dominant mover's motion, or `still` with no box.
    pub object: ObjectMotion,
    /// Every mover's motion.
    pub movers: Movers,
}

/// What made a movement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Subject {
    /// The camera.
    #[default]
    Camera,
    /// Something in view.
    Object,
}

/// One movement: from setting off to stopping or turning back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// What moved.
    pub subject: Subject,
    /// An object's `id` in the motion messages.
    pub id: Option<u64>,
    /// When it set off, in seconds from the first frame.
    pub start: f64,
    /// When it ended.
    pub end: f64,
    /// Unix time of its end, in nanoseconds.
    pub stamp_ns: u64,
    /// The strongest of `displacement`, `growth` and `turn`.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
    /// From where it began to where it ended, in picture widths on both axes.
    pub displacement: [f32; 2],
    /// The length of its path, in picture widths.
    pub distance: f32,
    /// Picture widths per second.
    pub peak_speed: f32,
    /// The camera's roll or the object's spin, in radians; positive is clockwise.
    pub turn: f32,
    /// How far its path bent, in radians; a clockwise circle gives 2π.
    pub curve: f32,
    /// The log of the factor by which the scene or the object grew.
    pub growth: f32,
    /// An object's first box.
    pub from: Option<Rect>,
    /// An object's last box.
    pub to: Option<Rect>,
}

/// A direction over a whole file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NetMotion {
    /// The strongest component of the net displacement.
    pub direction: Direction,
    /// From 0 to 1.
    pub confidence: f32,
}

/// The net motion of a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// The source, as it was named.
    pub source: String,
    /// Frames read.
    pub frames: u64,
    /// Stored pixels across, after rotation.
    pub width: usize,
    /// Stored pixels down, after rotation.
    pub height: usize,
    /// The camera's own motion.
    pub camera: NetMotion,
    /// The dominant mover's motion.
    pub object: NetMotion,
}
