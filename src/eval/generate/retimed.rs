//! Instances in MotionBlind's style from real clips, by retiming, trimming, mirroring and reversing them.

use std::path::Path;

use fastrand::Rng;
use image::RgbImage;
use serde_json::{Value, json};

use super::clips::Clip;
use super::pick;
use super::stage::write_frame;
use crate::capture::Stream;
use crate::{Direction, Error, Frame, Result, Settings, Source};

/// A clip is scaled down to this side, and only its start is used if it is longer than this.
const LONGEST_SIDE: usize = 640;
const LONGEST_S: f64 = 5.0;
/// The two speeds of a speed pair, and the pause after each play.
const SPEEDS: [f64; 2] = [1.4, 0.7];
const PAUSE_S: f64 = 0.6;
/// The shorter play of a magnitude pair ends when the picture has made this share of its changes.
const TRIMMED: f64 = 0.45;
/// A value that differs by more than this between two frames has changed.
const CHANGED: u8 = 20;

/// A question with a place for the thing, and for one of two opposite phrases.
type Wording = (&'static str, [&'static str; 2]);

/// None of these is among the reader's training patterns. The first phrase is true of the first clip.
const SPEED: [Wording; 4] = [
    ("Was the {thing} {} the first time?", ["faster", "slower"]),
    ("The {thing} moves twice here. Was it going {} on the second go?", ["slower", "faster"]),
    ("Of its two moves, would you say the {thing} did the {} one more rapidly?", ["first", "second"]),
    ("Second time round, did the {thing} go at a {} speed than before?", ["lower", "higher"]),
];
const MAGNITUDE: [Wording; 4] = [
    ("Did the {thing} get farther on the {} attempt?", ["first", "second"]),
    ("The {thing} moves twice here. Was its path {} on the second go?", ["shorter", "longer"]),
    ("Would you say the {thing} covered {} ground the first time around?", ["more", "less"]),
    ("Of the two, was it the {} move that took the {thing} a longer way?", ["first", "second"]),
];
const DIRECTION: [&str; 4] = [
    "Overall, did the {thing} end up going {}?",
    "Would you say the {thing} made its way {}?",
    "Watch the {thing}. Did it travel {} in the picture?",
    "Am I right that the {thing} went {}?",
];

/// A clip's frames, with their times.
struct Footage(Vec<(f64, RgbImage)>);

/// One showing of the footage's start, up to `until`.
#[derive(Clone, Copy)]
struct Play {
    speed: f64,
    until: f64,
    mirrored: bool,
    reversed: bool,
}

impl Footage {
    fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let mut stream = Stream::open(&Source::Path(path.into()), settings.capture())?;
        let mut frame = Frame::default();
        let mut frames = Vec::new();
        while stream.next(&mut frame)? && frame.t <= LONGEST_S {
            frames.push((frame.t, frame.to_rgb(LONGEST_SIDE)));
        }
        if frames.len() < 3 {
            return Err(Error::Source(format!("{} has fewer than three frames to make a pair of", path.display())));
        }
        Ok(Self(frames))
    }

    /// The time by which the picture has made `share` of all its changes. It owes nothing to egosense's own motion.
    fn changed_by(&self, share: f64) -> f64 {
        let mut total = 0;
        let changes = self.0.windows(2).map(|pair| {
            total += pair[0].1.iter().zip(pair[1].1.iter()).filter(|(a, b)| a.abs_diff(**b) > CHANGED).count();
            (pair[1].0, total)
        });
        let changes: Vec<(f64, usize)> = changes.collect();
        changes[changes.partition_point(|(_, so_far)| (*so_far as f64) < share * total as f64)].0
    }

    /// Writes the plays one after another, at `fps`. With more than one, each is followed by a pause.
    fn video_writer(&self, plays: &[Play], fps: f64, folder: &Path) -> Result<()> {
        std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
        let pause = if plays.len() > 1 { PAUSE_S } else { 0.0 };
        let shown = plays.iter().flat_map(|play| {
            let frames = ((play.until / play.speed + pause) * fps).ceil() as usize;
            (0..=frames).map(move |frame| (play, (frame as f64 / fps * play.speed).min(play.until)))
        });
        for (index, (play, t)) in shown.enumerate() {
            let t = if play.reversed { play.until - t } else { t };
            let frame = &self.0[self.0.partition_point(|(at, _)| *at <= t + 1e-6).saturating_sub(1)].1;
            let mirrored = play.mirrored.then(|| image::imageops::flip_horizontal(frame));
            write_frame(folder, index, mirrored.as_ref().unwrap_or(frame))?;
        }
        Ok(())
    }
}

fn phrases(direction: Direction) -> [&'static str; 2] {
    match direction {
        Direction::Left => ["to the left", "to the right"],
        Direction::Right => ["to the right", "to the left"],
        Direction::Up => ["upwards", "downwards"],
        _ => ["downwards", "upwards"],
    }
}

/// Three instances for each clip, as folders of frames at the settings' rate.
pub fn make(clips: &[Clip], out: &Path, settings: &Settings, random: &mut Rng, each: &dyn Fn()) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for (index, clip) in clips.iter().enumerate() {
        let footage = Footage::read(&clip.path, settings)?;
        let whole = Play { speed: 1.0, until: footage.0[footage.0.len() - 1].0, mirrored: false, reversed: false };
        let swapped = |[a, b]: [Play; 2]| [vec![a, b], vec![b, a]];
        let mirrored = matches!(clip.direction, Direction::Left | Direction::Right) && random.bool();
        let instances = [
            ("speed", swapped(SPEEDS.map(|speed| Play { speed, ..whole })), *pick(random, &SPEED)),
            (
                "magnitude",
                swapped([whole, Play { until: footage.changed_by(TRIMMED), ..whole }]),
                *pick(random, &MAGNITUDE),
            ),
            (
                "direction_translation",
                [vec![whole], vec![Play { mirrored, reversed: !mirrored, ..whole }]],
                (*pick(random, &DIRECTION), phrases(clip.direction)),
            ),
        ];
        for (category, variants, (wording, phrases)) in instances {
            let id = format!("{category}_{index:02}");
            let is_measured = clip.is_measured && category.starts_with("direction");
            for (true_phrase, (variant, plays)) in ["a", "b"].into_iter().zip(variants).enumerate() {
                let video = format!("videos/{id}_{variant}");
                footage.video_writer(&plays, settings.fps, &out.join(&video))?;
                rows.extend(phrases.iter().enumerate().map(|(asked, phrase)| {
                    json!({
                        "instance_id": id, "category": category, "subtype": clip.thing, "video": video,
                        "variant": variant, "question_idx": asked + 1,
                        "question": wording.replace("{}", phrase).replace("{thing}", &clip.thing),
                        "answer": if asked == true_phrase { "yes" } else { "no" },
                        "answer_from": if is_measured { "egosense" } else { "construction" },
                        "movements": plays.len(), "source": clip.path.file_name().map(|name| name.to_string_lossy()),
                    })
                }));
                each();
            }
        }
    }
    Ok(rows)
}
