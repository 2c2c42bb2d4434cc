//! Instances in MotionBlind's style: two clips that differ only in motion, and two opposite questions.

use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use super::library::{Library, Thing};
use super::stage::{Fault, Pose, Stage};
use super::{between, pick};
use crate::Result;

/// Frames of rest before, between and after movements.
const REST: [usize; 3] = [2, 9, 2];

/// A question with a place for the thing, and for one of two opposite phrases.
type Wording = (&'static str, [&'static str; 2]);

const QUESTIONS: [(&str, [Wording; 3]); 4] = [
    (
        "speed",
        [
            ("Is the first movement of the {thing} {} than the second?", ["faster", "slower"]),
            ("Does the {thing} travel more {} the second time?", ["slowly", "quickly"]),
            ("Was the {thing} quicker on its {} run?", ["first", "second"]),
        ],
    ),
    (
        "magnitude",
        [
            ("Does the {} push move the {thing} farther?", ["first", "second"]),
            ("Does the {thing} cover a {} distance the second time than the first time?", ["shorter", "greater"]),
            ("Is the {thing} shifted further in the {} movement?", ["earlier", "later"]),
        ],
    ),
    (
        "direction_translation",
        [
            ("Does the {thing} slide to the {}?", ["right", "left"]),
            ("Is the {thing} heading from {}?", ["left to right", "right to left"]),
            ("In this clip, did the {thing} drift {}?", ["rightwards", "leftwards"]),
        ],
    ),
    (
        "direction_rotation",
        [
            ("Is the {thing} spun {}?", ["clockwise", "counter-clockwise"]),
            ("Does the {thing} turn in {} direction?", ["a clockwise", "an anticlockwise"]),
            ("Did the {thing} rotate {}?", ["clockwise", "counterclockwise"]),
        ],
    ),
];

/// A movement's frames, its distance to the right, and its clockwise turn.
type Movement = (usize, f32, f32);

/// The movements of the clip for which the first question's answer is yes, and those of the other.
fn movements(category: usize, random: &mut Rng) -> [Vec<Movement>; 2] {
    let sign = if random.bool() { 1.0 } else { -1.0 };
    let ratio = between(random, 1.5, 2.2);
    let frames = random.usize(7..10);
    let distance = between(random, 0.09, 0.14);
    let turn = between(random, 0.9, 1.8);
    let swapped = |a, b| [vec![a, b], vec![b, a]];
    match category {
        0 => swapped(
            (frames, 1.4 * sign * distance, 0.0),
            ((frames as f32 * ratio) as usize, 1.4 * sign * distance, 0.0),
        ),
        1 => swapped((frames, sign * distance * ratio, 0.0), (frames, sign * distance, 0.0)),
        2 => [1.0, -1.0].map(|sign| vec![(2 * frames, sign * 2.5 * distance, 0.0)]),
        _ => [1.0, -1.0].map(|sign| vec![(2 * frames, 0.0, sign * turn)]),
    }
}

/// Each movement starts and stops gently, and the camera trembles as if held in the hand.
fn poses(movements: &[Movement], height: f32, tremor: f32) -> Vec<Pose> {
    let start = -movements.iter().map(|movement| movement.1).sum::<f32>() / 2.0;
    let mut poses = vec![Pose { thing: [start, height], ..Pose::default() }; REST[0]];
    for (index, &(frames, distance, turn)) in movements.iter().enumerate() {
        let from = poses[poses.len() - 1];
        let rest = if index + 1 < movements.len() { REST[1] } else { REST[2] };
        poses.extend((1..=frames + rest).map(|frame| {
            let time = (frame as f32 / frames as f32).min(1.0);
            let done = time * time * (3.0 - 2.0 * time);
            Pose { thing: [from.thing[0] + distance * done, height], angle: from.angle + turn * done, ..from }
        }));
    }
    for (frame, pose) in poses.iter_mut().enumerate() {
        pose.camera = [0.31, 0.43].map(|rate| 0.004 * (rate * frame as f32 + tremor).sin());
    }
    poses
}

pub fn make(library: &Library, out: &Path, count: usize, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let (things, mut rows): (Vec<&Thing>, _) =
        (library.cutouts.iter().filter(|thing| thing.is_clear).collect(), Vec::new());
    for (number, (category, wordings)) in QUESTIONS.into_iter().enumerate() {
        for index in 0..count {
            let thing = *pick(random, &things);
            let (wording, phrases) = wordings[index % wordings.len()];
            // The background shows no other such thing, if any photo is like that.
            let tries = [(); 20].map(|()| pick(random, &library.photos));
            let background = &tries.iter().find(|(_, names)| !names.contains(&thing.name)).unwrap_or(&tries[0]).0;
            let stage =
                Stage { background, thing: &thing.picture, size: between(random, 0.26, 0.38), fault: Fault::None };
            let id = format!("{category}_{index:02}");
            let height = between(random, -0.1, 0.1);
            let tremor = between(random, 0.0, 6.0);
            for (clip, (variant, movements)) in ["a", "b"].into_iter().zip(movements(number, random)).enumerate() {
                let video = format!("videos/{id}_{variant}");
                stage.video_writer(&poses(&movements, height, tremor), &out.join(&video), random)?;
                rows.extend(phrases.iter().enumerate().map(|(asked, phrase)| {
                    json!({
                        "instance_id": id, "category": category, "subtype": thing.name, "video": video, "variant": variant,
                        "question_idx": asked + 1, "question": wording.replace("{}", phrase).replace("{thing}", &thing.name),
                        "answer": if asked == clip { "yes" } else { "no" },
                    })
                }));
                each();
            }
        }
    }
    Ok(rows)
}
