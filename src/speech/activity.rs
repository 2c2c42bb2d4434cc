//! Cuts a microphone's sound into utterances, by its level above the background. Whisper says which hold words.

use std::collections::VecDeque;

use crate::capture::audio::{LONGEST_S, RATE};

/// Samples in a slice of 20 ms, which the counts below are of.
const SLICE: usize = RATE / 50;
/// The background is the level of the quietest tenth of the last five seconds.
const BACKGROUND: usize = 250;
/// A slice is voiced at this many decibels over the background, and over full scale.
const ABOVE_DB: f32 = 8.0;
const LEAST_DB: f32 = -60.0;
/// Kept from before the first voiced slice; the pause that ends an utterance; and the fewest voiced slices in one.
const LEAD_IN: usize = 20;
const PAUSE: usize = 35;
const SHORTEST: usize = 8;

#[derive(Default)]
pub struct VoiceActivityDetector {
    /// The lead-in or the utterance so far, and how much of that has been judged.
    samples: Vec<f32>,
    judged: usize,
    levels: VecDeque<f32>,
    voiced: usize,
    quiet: usize,
    /// It has outgrown Whisper's window, and is dropped when it ends.
    overlong: bool,
}

/// Of the differences between samples, which leaves out hum and rumble.
fn level(slice: &[f32]) -> f32 {
    let energy: f32 = slice.windows(2).map(|pair| (pair[1] - 0.9 * pair[0]).powi(2)).sum();
    10.0 * (energy / slice.len() as f32 + 1e-10).log10()
}

impl VoiceActivityDetector {
    fn is_voiced(&mut self, level: f32) -> bool {
        if self.levels.len() == BACKGROUND {
            self.levels.pop_front();
        }
        self.levels.push_back(level);
        let mut sorted = Vec::from(self.levels.clone());
        let background = *sorted.select_nth_unstable_by(self.levels.len() / 10, f32::total_cmp).1;
        level > LEAST_DB.max(background + ABOVE_DB)
    }

    /// Takes more samples, and gives the utterances that ended in them.
    pub fn push(&mut self, more: &[f32]) -> Vec<Vec<f32>> {
        let mut ended = Vec::new();
        for part in more.chunks(SLICE) {
            self.samples.extend(part);
            let Some(level) = self.samples.get(self.judged..self.judged + SLICE).map(level) else { continue };
            self.judged += SLICE;
            let is_voiced = self.is_voiced(level);
            (self.voiced, self.quiet) = if is_voiced { (self.voiced + 1, 0) } else { (self.voiced, self.quiet + 1) };
            self.overlong |= self.judged > LONGEST_S * RATE;
            if self.voiced > 0 && self.quiet >= PAUSE {
                ended.extend(self.finish());
            } else if (self.voiced == 0 || self.overlong) && self.judged > LEAD_IN * SLICE {
                self.samples.drain(..self.judged - LEAD_IN * SLICE);
                self.judged = LEAD_IN * SLICE;
            }
        }
        ended
    }

    /// Ends the utterance that is under way.
    pub fn finish(&mut self) -> Option<Vec<f32>> {
        let Self { samples, voiced, overlong, levels, .. } = std::mem::take(self);
        self.levels = levels;
        if overlong {
            tracing::warn!("an utterance was dropped: it is longer than the limit of {LONGEST_S} s");
        }
        (voiced >= SHORTEST && !overlong).then_some(samples)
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
            0.02 * (random.f32() - 0.5) + 0.3 * f32::from(sounds(at as f32 / RATE as f32)) * (at as f32 * 0.3).sin()
        };
        let all: Vec<f32> = (0..seconds * RATE).map(sample).collect();
        all.chunks(777)
            .flat_map(|part| activity.push(part))
            .map(|one| (one.len() as f32 / RATE as f32).round())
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
