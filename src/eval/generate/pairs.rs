//! Synthetic instances in MotionBlind's style. An instance is two clips that differ only in motion, and two opposite questions.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::library::{Library, Photo, Sprite};
use super::random::{choose, uniform};
use super::stage::{Degradation, Pose, Stage};
use super::template::{Template, VARIANTS};
use crate::Result;

/// The numbers of frames for which the object rests before, between and after its movements.
const REST_BEFORE: usize = 2;
const REST_BETWEEN: usize = 9;
const REST_AFTER: usize = 2;
/// The camera shakes as if it were hand-held: a sine wave on each axis, in frame widths and radians per frame.
const SHAKE_AMPLITUDE: f32 = 0.004;
const SHAKE_FREQUENCIES: [f32; 2] = [0.31, 0.43];
/// How many photos are drawn in search of a suitable background.
const BACKGROUND_ATTEMPTS: usize = 20;

/// What the two clips of an instance differ in.
#[derive(Clone, Copy)]
enum Category {
    Speed,
    Magnitude,
    Translation,
    Rotation,
}

impl Category {
    fn name(self) -> &'static str {
        match self {
            Self::Speed => "speed",
            Self::Magnitude => "magnitude",
            Self::Translation => "direction_translation",
            Self::Rotation => "direction_rotation",
        }
    }
}

const QUESTIONS: [(Category, [Template; 3]); 4] = [
    (
        Category::Speed,
        [
            Template::new("Is the first movement of the {thing} {} than the second?", ["faster", "slower"]),
            Template::new("Does the {thing} travel more {} the second time?", ["slowly", "quickly"]),
            Template::new("Was the {thing} quicker on its {} run?", ["first", "second"]),
        ],
    ),
    (
        Category::Magnitude,
        [
            Template::new("Does the {} push move the {thing} farther?", ["first", "second"]),
            Template::new(
                "Does the {thing} cover a {} distance the second time than the first time?",
                ["shorter", "greater"],
            ),
            Template::new("Is the {thing} shifted further in the {} movement?", ["earlier", "later"]),
        ],
    ),
    (
        Category::Translation,
        [
            Template::new("Does the {thing} slide to the {}?", ["right", "left"]),
            Template::new("Is the {thing} heading from {}?", ["left to right", "right to left"]),
            Template::new("In this clip, did the {thing} drift {}?", ["rightwards", "leftwards"]),
        ],
    ),
    (
        Category::Rotation,
        [
            Template::new("Is the {thing} spun {}?", ["clockwise", "counter-clockwise"]),
            Template::new("Does the {thing} turn in {} direction?", ["a clockwise", "an anticlockwise"]),
            Template::new("Did the {thing} rotate {}?", ["clockwise", "counterclockwise"]),
        ],
    ),
];

#[derive(Clone, Copy)]
struct Movement {
    frames: usize,
    /// To the right, in frame widths.
    distance: f32,
    /// Clockwise, in radians.
    rotation: f32,
}

/// Returns the movements of an instance's two clips. The first question is true of the first clip.
fn random_movements(category: Category, random: &mut Rng) -> [Vec<Movement>; 2] {
    let sign = if random.bool() { 1.0 } else { -1.0 };
    let ratio = uniform(random, 1.5, 2.2);
    let frames = random.usize(7..10);
    let distance = uniform(random, 0.09, 0.14);
    let rotation = uniform(random, 0.9, 1.8);
    let slide = |frames, distance| Movement { frames, distance, rotation: 0.0 };
    let spin = |frames, rotation| Movement { frames, distance: 0.0, rotation };
    let both_orders = |a, b| [vec![a, b], vec![b, a]];
    match category {
        Category::Speed => {
            let distance = 1.4 * sign * distance;
            both_orders(slide(frames, distance), slide((frames as f32 * ratio) as usize, distance))
        }
        Category::Magnitude => both_orders(slide(frames, sign * distance * ratio), slide(frames, sign * distance)),
        Category::Translation => [1.0, -1.0].map(|sign| vec![slide(2 * frames, sign * 2.5 * distance)]),
        Category::Rotation => [1.0, -1.0].map(|sign| vec![spin(2 * frames, sign * rotation)]),
    }
}

/// Returns each frame's pose. The object stays at the height `y`, and each movement eases in and out by smoothstep.
fn poses(movements: &[Movement], y: f32, shake_phase: f32) -> Vec<Pose> {
    let start_x = -movements.iter().map(|movement| movement.distance).sum::<f32>() / 2.0;
    let mut poses = vec![Pose { sprite: [start_x, y], ..Pose::default() }; REST_BEFORE];
    for (index, &Movement { frames, distance, rotation }) in movements.iter().enumerate() {
        let from = poses[poses.len() - 1];
        let rest = if index + 1 < movements.len() { REST_BETWEEN } else { REST_AFTER };
        poses.extend((1..=frames + rest).map(|frame| {
            let time = (frame as f32 / frames as f32).min(1.0);
            let progress = time * time * (3.0 - 2.0 * time);
            Pose { sprite: [from.sprite[0] + distance * progress, y], angle: from.angle + rotation * progress, ..from }
        }));
    }
    for (frame, pose) in poses.iter_mut().enumerate() {
        pose.camera =
            SHAKE_FREQUENCIES.map(|frequency| SHAKE_AMPLITUDE * (frequency * frame as f32 + shake_phase).sin());
    }
    poses
}

/// Chooses a photo that shows no other object of the sprite's name, if it can find one.
fn choose_background<'a>(library: &'a Library, sprite: &Sprite, random: &mut Rng) -> &'a Photo {
    let candidates: [&Photo; BACKGROUND_ATTEMPTS] = std::array::from_fn(|_| choose(random, &library.photos));
    candidates.into_iter().find(|photo| !photo.object_names.contains(&sprite.name)).unwrap_or(candidates[0])
}

/// Writes `count` instances of each category into `out`, and returns their questions.
pub fn make(library: &Library, out: &Path, count: usize, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let sprites: Vec<&Sprite> = library.cutouts.iter().filter(|cutout| cutout.is_recognisable).collect();
    let mut rows = Vec::new();
    for (category, templates) in QUESTIONS {
        for index in 0..count {
            let sprite = *choose(random, &sprites);
            let questions = templates[index % templates.len()].questions(&sprite.name);
            let stage = Stage {
                background: &choose_background(library, sprite, random).picture,
                sprite: &sprite.picture,
                sprite_size: uniform(random, 0.26, 0.38),
                degradation: Degradation::None,
            };
            let id = format!("{}_{index:02}", category.name());
            let y = uniform(random, -0.1, 0.1);
            let shake_phase = uniform(random, 0.0, 6.0);
            for (clip_index, movements) in random_movements(category, random).iter().enumerate() {
                let variant = VARIANTS[clip_index];
                let video = format!("videos/{id}_{variant}");
                stage.write_clip(&poses(movements, y, shake_phase), &out.join(&video), random)?;
                for (question_index, question) in questions.iter().enumerate() {
                    rows.push(json!({
                        "instance_id": id,
                        "category": category.name(),
                        "subtype": sprite.name,
                        "video": video,
                        "variant": variant,
                        "question_idx": question_index + 1,
                        "question": question,
                        "answer": if question_index == clip_index { "yes" } else { "no" },
                    }));
                }
                each();
            }
        }
    }
    Ok(rows)
}
