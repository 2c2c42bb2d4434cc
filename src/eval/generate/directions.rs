//! Clips in MoDirect's style: one thing goes left, right, up or down.

use std::path::Path;

use fastrand::Rng;
use image::{Rgba, RgbaImage};
use serde_json::{Value, json};

use super::library::{Library, shape};
use super::stage::{Fault, Pose, Stage};
use super::{between, pick};
use crate::Result;

const FRAMES: usize = 8;
const WAYS: [(&str, [f32; 2]); 4] =
    [("left", [-1.0, 0.0]), ("right", [1.0, 0.0]), ("up", [0.0, -1.0]), ("down", [0.0, 1.0])];
const CONDITIONS: [&str; 3] = ["clean", "camera moving", "poor camera"];

pub fn make(library: &Library, out: &Path, count: usize, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for (condition, domain) in
        CONDITIONS.into_iter().flat_map(|condition| (0..4).map(move |domain| (condition, domain)))
    {
        let is_shape = domain % 2 == 0;
        let is_plain = domain < 2;
        let camera_moves = condition == CONDITIONS[1];
        // Against a plain background a camera's motion cannot be seen.
        for index in (0..count).filter(|_| !(is_plain && camera_moves)) {
            let thing = if is_shape { shape(random) } else { pick(random, &library.cutouts).clone() };
            let grey = random.u8(..40) + if random.bool() { 20 } else { 200 };
            let plain = RgbaImage::from_pixel(4, 3, Rgba([grey, grey, grey, 255]));
            let background = if is_plain { &plain } else { &pick(random, &library.photos).0 };
            let fault = if condition == CONDITIONS[2] {
                [Fault::Flicker, Fault::LowLight, Fault::Blur][index % 3]
            } else {
                Fault::None
            };

            let (label, way) = WAYS[index % 4];
            let step = between(random, 0.008, 0.05);
            let heading = between(random, 0.0, std::f32::consts::TAU);
            let pace = between(random, 0.005, 0.03) * f32::from(camera_moves);
            let middle = [between(random, -0.15, 0.15), between(random, -0.08, 0.08)];
            let pose = |frame: usize| {
                let time = frame as f32 - (FRAMES - 1) as f32 / 2.0;
                let camera = [heading.cos(), heading.sin()].map(|part| part * pace * time);
                Pose { camera, thing: [0, 1].map(|axis| middle[axis] + way[axis] * step * time), angle: 0.0 }
            };
            let video = format!("{:04}", rows.len());
            let stage = Stage { background, thing: &thing.picture, size: between(random, 0.14, 0.32), fault };
            stage.video_writer(&(0..FRAMES).map(pose).collect::<Vec<_>>(), &out.join(&video), random)?;
            let group = format!(
                "{condition}: {}, {}",
                if is_shape { "shape" } else { "cut-out" },
                if is_plain { "plain" } else { "real" }
            );
            rows.push(json!({"video": video, "subject": "object", "label": label, "group": group}));
            each();
        }
    }
    Ok(rows)
}
