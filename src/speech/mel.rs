//! Whisper's log-mel spectrogram.

use std::f32::consts::TAU;

use serde::Deserialize;

const WINDOW: usize = 400;
const HOP: usize = 160;
/// The least power, and the range that is kept below the loudest, as powers of ten.
const SILENCE: f32 = -10.0;
const RANGE: f32 = 8.0;

/// From `preprocessor_config.json`.
#[derive(Deserialize)]
pub struct Filters {
    pub mel_filters: Vec<Vec<f32>>,
}

impl Filters {
    /// `[frames, filters]`, of `samples` followed by silence.
    pub fn spectrogram(&self, samples: &[f32], frames: usize) -> Vec<f32> {
        let turns: Vec<(f32, f32)> = (0..WINDOW).map(|step| (TAU * step as f32 / WINDOW as f32).sin_cos()).collect();
        let mut mel = vec![SILENCE; frames * self.mel_filters.len()];
        for (frame, row) in mel.chunks_mut(self.mel_filters.len()).enumerate().take((samples.len() + WINDOW) / HOP + 1)
        {
            // The sound is mirrored before its start.
            let sample = |step: usize| samples.get((frame * HOP + step).abs_diff(WINDOW / 2)).copied().unwrap_or(0.0);
            let windowed: [f32; WINDOW] = std::array::from_fn(|step| sample(step) * (1.0 - turns[step].1) / 2.0);
            let powers: [f32; WINDOW / 2 + 1] = std::array::from_fn(|bin| {
                let terms = windowed.iter().enumerate().map(|(step, value)| (value, turns[step * bin % WINDOW]));
                let (real, imaginary) =
                    terms.fold((0.0, 0.0), |(a, b), (value, (sin, cos))| (a + value * cos, b + value * sin));
                real * real + imaginary * imaginary
            });
            for (level, filter) in row.iter_mut().zip(&self.mel_filters) {
                *level =
                    filter.iter().zip(powers).map(|(share, power)| share * power).sum::<f32>().log10().max(SILENCE);
            }
        }
        let floor = mel.iter().fold(SILENCE, |loudest, level| level.max(loudest)) - RANGE;
        mel.into_iter().map(|level| (level.max(floor) + 4.0) / 4.0).collect()
    }
}
