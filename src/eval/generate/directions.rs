//! Clips in MoDirect's style, in which one object moves left, right, up or down.

use std::path::Path;

use fastrand::Rng;
use image::{Rgba, RgbaImage};
use serde_json::{Value, json};

use super::library::{Library, random_shape};
use super::random::{choose, uniform};
use super::stage::{Degradation, Pose, Stage};
use crate::Result;

const FRAME_COUNT: usize = 8;
/// Each label, with its unit vector.
const DIRECTIONS: [(&str, [f32; 2]); 4] =
    [("left", [-1.0, 0.0]), ("right", [1.0, 0.0]), ("up", [0.0, -1.0]), ("down", [0.0, 1.0])];
const DEGRADATIONS: [Degradation; 3] = [Degradation::Flicker, Degradation::LowLight, Degradation::Blur];

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Clean,
    CameraMoving,
    PoorCamera,
}

/// One cell of the results table: a condition in one of MoDirect's four domains.
struct Group {
    condition: Condition,
    /// Whether the object is a drawn shape, rather than a cut-out from a photo.
    is_shape: bool,
    /// Whether the background is plain grey, rather than a photo.
    is_plain: bool,
}

impl Group {
    fn all() -> Vec<Self> {
        let mut groups = Vec::new();
        for condition in [Condition::Clean, Condition::CameraMoving, Condition::PoorCamera] {
            for is_plain in [true, false] {
                // Against a plain background a camera's motion cannot be seen.
                if is_plain && condition == Condition::CameraMoving {
                    continue;
                }
                groups.extend([true, false].map(|is_shape| Self { condition, is_shape, is_plain }));
            }
        }
        groups
    }

    fn name(&self) -> String {
        let condition = match self.condition {
            Condition::Clean => "clean",
            Condition::CameraMoving => "camera moving",
            Condition::PoorCamera => "poor camera",
        };
        let object = if self.is_shape { "shape" } else { "cut-out" };
        let background = if self.is_plain { "plain" } else { "real" };
        format!("{condition}: {object}, {background}")
    }
}

/// The object and the camera each move at a constant velocity. Speeds are in frame widths per frame.
fn random_poses(direction: [f32; 2], camera_moves: bool, random: &mut Rng) -> Vec<Pose> {
    let speed = uniform(random, 0.008, 0.05);
    let camera_heading = uniform(random, 0.0, std::f32::consts::TAU);
    let camera_speed = uniform(random, 0.005, 0.03) * f32::from(camera_moves);
    let midpoint = [uniform(random, -0.15, 0.15), uniform(random, -0.08, 0.08)];
    let pose = |frame: usize| {
        let time = frame as f32 - (FRAME_COUNT - 1) as f32 / 2.0;
        Pose {
            camera: [camera_heading.cos(), camera_heading.sin()].map(|component| component * camera_speed * time),
            sprite: [0, 1].map(|axis| midpoint[axis] + direction[axis] * speed * time),
            angle: 0.0,
        }
    };
    (0..FRAME_COUNT).map(pose).collect()
}

/// Writes `count` clips of each group into `out`, and returns their labels.
pub fn make(library: &Library, out: &Path, count: usize, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for group in Group::all() {
        for index in 0..count {
            let sprite = if group.is_shape { random_shape(random) } else { choose(random, &library.cutouts).clone() };
            let grey = random.u8(..40) + if random.bool() { 20 } else { 200 };
            let plain = RgbaImage::from_pixel(4, 3, Rgba([grey, grey, grey, 255]));
            let background = if group.is_plain { &plain } else { &choose(random, &library.photos).picture };
            let degradation = match group.condition {
                Condition::PoorCamera => DEGRADATIONS[index % DEGRADATIONS.len()],
                _ => Degradation::None,
            };
            let (label, direction) = DIRECTIONS[index % DIRECTIONS.len()];
            let poses = random_poses(direction, group.condition == Condition::CameraMoving, random);
            let stage =
                Stage { background, sprite: &sprite.picture, sprite_size: uniform(random, 0.14, 0.32), degradation };
            let video = format!("{:04}", rows.len());
            stage.write_clip(&poses, &out.join(&video), random)?;
            rows.push(json!({"video": video, "subject": "object", "label": label, "group": group.name()}));
            each();
        }
    }
    Ok(rows)
}
