//! Energy-based voice activity detection (VAD). It cuts a microphone's stream into utterances by their level above the
//! noise floor. Whisper then decides which of them hold words.

use std::collections::VecDeque;

use crate::capture::audio::{MAX_DURATION_S, SAMPLE_RATE};

/// The samples in one 20 ms analysis frame.
const FRAME: usize = SAMPLE_RATE / 50;
/// The noise floor is the 10th percentile of the levels of this many frames, which is five seconds.
const NOISE_FLOOR_FRAMES: usize = 250;
/// A frame is voiced if its level is this far above the noise floor, and also above [`MIN_LEVEL_DBFS`].
const MIN_SNR_DB: f32 = 8.0;
const MIN_LEVEL_DBFS: f32 = -60.0;
/// The frames that are kept from before the first voiced one.
const PRE_ROLL_FRAMES: usize = 20;
/// The pause that ends an utterance.
const PAUSE_FRAMES: usize = 35;
/// An utterance with fewer voiced frames is dropped.
const MIN_VOICED_FRAMES: usize = 8;

#[derive(Default)]
pub struct VoiceActivityDetector {
    /// The pre-roll, or the utterance so far.
    samples: Vec<f32>,
    /// How many of `samples` have been analysed.
    analysed: usize,
    /// The levels of the latest frames, in dBFS.
    levels: VecDeque<f32>,
    voiced_frames: usize,
    /// The unvoiced frames since the last voiced one.
    quiet_frames: usize,
    /// Whether the utterance has outgrown Whisper's window. If so, it is dropped when it ends.
    is_too_long: bool,
}

/// A frame's level in dBFS, after a pre-emphasis filter that removes hum and rumble.
fn level(frame: &[f32]) -> f32 {
    let energy: f32 = frame.windows(2).map(|pair| (pair[1] - 0.9 * pair[0]).powi(2)).sum();
    10.0 * (energy / frame.len() as f32 + 1e-10).log10()
}

impl VoiceActivityDetector {
    fn is_voiced(&mut self, level: f32) -> bool {
        if self.levels.len() == NOISE_FLOOR_FRAMES {
            self.levels.pop_front();
        }
        self.levels.push_back(level);
        let mut sorted = Vec::from(self.levels.clone());
        let noise_floor = *sorted.select_nth_unstable_by(self.levels.len() / 10, f32::total_cmp).1;
        level > MIN_LEVEL_DBFS.max(noise_floor + MIN_SNR_DB)
    }

    /// Appends samples, and returns the utterances that ended in them.
    pub fn push(&mut self, samples: &[f32]) -> Vec<Vec<f32>> {
        let mut ended = Vec::new();
        for chunk in samples.chunks(FRAME) {
            self.samples.extend(chunk);
            let Some(level) = self.samples.get(self.analysed..self.analysed + FRAME).map(level) else { continue };
            self.analysed += FRAME;
            let is_voiced = self.is_voiced(level);
            if is_voiced {
                self.voiced_frames += 1;
                self.quiet_frames = 0;
            } else {
                self.quiet_frames += 1;
            }
            self.is_too_long |= self.analysed > MAX_DURATION_S * SAMPLE_RATE;
            if self.voiced_frames > 0 && self.quiet_frames >= PAUSE_FRAMES {
                ended.extend(self.finish());
            } else if (self.voiced_frames == 0 || self.is_too_long) && self.analysed > PRE_ROLL_FRAMES * FRAME {
                self.samples.drain(..self.analysed - PRE_ROLL_FRAMES * FRAME);
                self.analysed = PRE_ROLL_FRAMES * FRAME;
            }
        }
        ended
    }

    /// Ends the current utterance, and returns it unless it is too short or too long.
    pub fn finish(&mut self) -> Option<Vec<f32>> {
        let Self { samples, voiced_frames, is_too_long, levels, .. } = std::mem::take(self);
        self.levels = levels;
        if is_too_long {
            tracing::warn!("an utterance was dropped: it is longer than the limit of {MAX_DURATION_S} s");
        }
        (voiced_frames >= MIN_VOICED_FRAMES && !is_too_long).then_some(samples)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of each utterance in steady noise, with bursts of a tone where `sounds` says.
    fn lengths(seconds: usize, sounds: impl Fn(f32) -> bool) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(0);
        let mut activity = VoiceActivityDetector::default();
        let sample = |at: usize| {
            0.02 * (random.f32() - 0.5)
                + 0.3 * f32::from(sounds(at as f32 / SAMPLE_RATE as f32)) * (at as f32 * 0.3).sin()
        };
        let all: Vec<f32> = (0..seconds * SAMPLE_RATE).map(sample).collect();
        all.chunks(777)
            .flat_map(|chunk| activity.push(chunk))
            .map(|one| (one.len() as f32 / SAMPLE_RATE as f32).round())
            .collect()
    }

    #[test]
    fn only_bursts_of_a_spoken_length_are_utterances() {
        assert_eq!(
            lengths(10, |t| (1.0..2.0).contains(&t) || (2.4..3.0).contains(&t) || (6.0..7.0).contains(&t)),
            [3.0, 2.0]
        );
        assert_eq!(lengths(5, |t| (1.0..1.05).contains(&t)), [0.0; 0]);
        assert_eq!(lengths(45, |t| (t < 40.0 && t.fract() > 0.5) || (42.0..43.0).contains(&t)), [2.0]);
    }
}
