//! Instances in MotionBlind's style from real clips, by retiming, trimming, mirroring and reversing them.

use std::path::Path;

use fastrand::Rng;
use image::RgbImage;
use serde_json::{Value, json};

use super::clips::Clip;
use super::random::choose;
use super::stage::write_frame;
use super::template::{Template, VARIANTS};
use crate::capture::Stream;
use crate::{Direction, Error, Frame, Result, Settings, Source};

/// A clip is scaled down so that its longer side has at most this many pixels.
const MAX_SIDE: usize = 640;
/// Only this much of a clip's start is used.
const MAX_DURATION_S: f64 = 5.0;
/// The two playback speeds of a speed pair.
const SPEEDS: [f64; 2] = [1.4, 0.7];
/// The pause after each playback, in a clip that has two.
const PAUSE_S: f64 = 0.6;
/// The shorter playback of a magnitude pair ends when this fraction of the clip's pixel changes has happened.
const TRIM_FRACTION: f64 = 0.45;
/// A pixel's channel has changed if it differs by more than this between two frames.
const CHANGE_THRESHOLD: u8 = 20;

// None of these questions is among the reader's training patterns.
const SPEED_QUESTIONS: [Template; 4] = [
    Template::new("Was the {thing} {} the first time?", ["faster", "slower"]),
    Template::new("The {thing} moves twice here. Was it going {} on the second go?", ["slower", "faster"]),
    Template::new("Of its two moves, would you say the {thing} did the {} one more rapidly?", ["first", "second"]),
    Template::new("Second time round, did the {thing} go at a {} speed than before?", ["lower", "higher"]),
];
const MAGNITUDE_QUESTIONS: [Template; 4] = [
    Template::new("Did the {thing} get farther on the {} attempt?", ["first", "second"]),
    Template::new("The {thing} moves twice here. Was its path {} on the second go?", ["shorter", "longer"]),
    Template::new("Would you say the {thing} covered {} ground the first time around?", ["more", "less"]),
    Template::new("Of the two, was it the {} move that took the {thing} a longer way?", ["first", "second"]),
];
const DIRECTION_QUESTIONS: [&str; 4] = [
    "Overall, did the {thing} end up going {}?",
    "Would you say the {thing} made its way {}?",
    "Watch the {thing}. Did it travel {} in the picture?",
    "Am I right that the {thing} went {}?",
];

struct TimedFrame {
    t: f64,
    picture: RgbImage,
}

/// A clip's decoded frames. There are at least three.
struct Footage {
    frames: Vec<TimedFrame>,
}

/// One playback of the footage, from its start to `end_s`.
#[derive(Clone, Copy)]
struct Playback {
    speed: f64,
    end_s: f64,
    mirrored: bool,
    reversed: bool,
}

/// Two clips, each a sequence of playbacks, and the two opposite questions about them.
struct Instance {
    category: &'static str,
    clips: [Vec<Playback>; 2],
    template: Template,
    /// Whether the answers rest on egosense's own measurement, rather than on a label or on how the clips were made.
    is_measured: bool,
}

impl Footage {
    fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let mut stream = Stream::open(&Source::Path(path.into()), settings.capture())?;
        let mut frame = Frame::default();
        let mut frames = Vec::new();
        while stream.next(&mut frame)? && frame.t <= MAX_DURATION_S {
            frames.push(TimedFrame { t: frame.t, picture: frame.to_rgb(MAX_SIDE) });
        }
        if frames.len() < 3 {
            return Err(Error::Source(format!("{} has fewer than three frames to make a pair of", path.display())));
        }
        Ok(Self { frames })
    }

    fn end_s(&self) -> f64 {
        self.frames[self.frames.len() - 1].t
    }

    /// The last frame at or before `t`.
    fn picture_at(&self, t: f64) -> &RgbImage {
        let index = self.frames.partition_point(|frame| frame.t <= t + 1e-6).saturating_sub(1);
        &self.frames[index].picture
    }

    /// The time by which `fraction` of all pixel changes has happened. It uses frame differencing, so that the labels do
    /// not depend on egosense's own motion estimates.
    fn time_of_change_fraction(&self, fraction: f64) -> f64 {
        let mut total = 0;
        let mut cumulative = Vec::new();
        for pair in self.frames.windows(2) {
            let values = pair[0].picture.iter().zip(pair[1].picture.iter());
            total += values.filter(|(a, b)| a.abs_diff(**b) > CHANGE_THRESHOLD).count();
            cumulative.push(total);
        }
        let pair_index = cumulative.partition_point(|&changes| (changes as f64) < fraction * total as f64);
        self.frames[pair_index + 1].t
    }

    /// Writes the playbacks one after another, at `fps`. If there are several, each is followed by a pause.
    fn write_clip(&self, playbacks: &[Playback], fps: f64, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
        let pause = if playbacks.len() > 1 { PAUSE_S } else { 0.0 };
        let mut written = 0;
        for playback in playbacks {
            let last_frame = ((playback.end_s / playback.speed + pause) * fps).ceil() as usize;
            for frame in 0..=last_frame {
                let t = (frame as f64 / fps * playback.speed).min(playback.end_s);
                let picture = self.picture_at(if playback.reversed { playback.end_s - t } else { t });
                let mirrored = playback.mirrored.then(|| image::imageops::flip_horizontal(picture));
                write_frame(folder, written, mirrored.as_ref().unwrap_or(picture))?;
                written += 1;
            }
        }
        Ok(())
    }
}

/// The phrase for `direction`, and the one for its opposite.
fn direction_phrases(direction: Direction) -> [&'static str; 2] {
    match direction {
        Direction::Left => ["to the left", "to the right"],
        Direction::Right => ["to the right", "to the left"],
        Direction::Up => ["upwards", "downwards"],
        _ => ["downwards", "upwards"],
    }
}

/// Returns a clip's instances for speed, magnitude and direction.
fn instances(clip: &Clip, footage: &Footage, random: &mut Rng) -> [Instance; 3] {
    let original = Playback { speed: 1.0, end_s: footage.end_s(), mirrored: false, reversed: false };
    let trimmed = Playback { end_s: footage.time_of_change_fraction(TRIM_FRACTION), ..original };
    let mirrored = matches!(clip.direction, Direction::Left | Direction::Right) && random.bool();
    let opposite = Playback { mirrored, reversed: !mirrored, ..original };
    let both_orders = |[a, b]: [Playback; 2]| [vec![a, b], vec![b, a]];
    [
        Instance {
            category: "speed",
            clips: both_orders(SPEEDS.map(|speed| Playback { speed, ..original })),
            template: *choose(random, &SPEED_QUESTIONS),
            is_measured: false,
        },
        Instance {
            category: "magnitude",
            clips: both_orders([original, trimmed]),
            template: *choose(random, &MAGNITUDE_QUESTIONS),
            is_measured: false,
        },
        Instance {
            category: "direction_translation",
            clips: [vec![original], vec![opposite]],
            template: Template::new(choose::<&str>(random, &DIRECTION_QUESTIONS), direction_phrases(clip.direction)),
            is_measured: clip.is_measured,
        },
    ]
}

/// Writes three instances of each clip into `out`, at the settings' frame rate, and returns their questions.
pub fn make(clips: &[Clip], out: &Path, settings: &Settings, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for (index, clip) in clips.iter().enumerate() {
        let footage = Footage::read(&clip.path, settings)?;
        for instance in instances(clip, &footage, random) {
            let id = format!("{}_{index:02}", instance.category);
            let questions = instance.template.questions(&clip.object_name);
            for (clip_index, playbacks) in instance.clips.iter().enumerate() {
                let variant = VARIANTS[clip_index];
                let video = format!("videos/{id}_{variant}");
                footage.write_clip(playbacks, settings.fps, &out.join(&video))?;
                for (question_index, question) in questions.iter().enumerate() {
                    rows.push(json!({
                        "instance_id": id,
                        "category": instance.category,
                        "subtype": clip.object_name,
                        "video": video,
                        "variant": variant,
                        "question_idx": question_index + 1,
                        "question": question,
                        "answer": if question_index == clip_index { "yes" } else { "no" },
                        "answer_from": if instance.is_measured { "egosense" } else { "construction" },
                        "movements": playbacks.len(),
                        "source": clip.path.file_name().map(|name| name.to_string_lossy()),
                    }));
                }
                each();
            }
        }
    }
    Ok(rows)
}
