//! Whisper's log-mel spectrogram.

use std::f32::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use serde::Deserialize;

/// The samples in one frame of the short-time Fourier transform: 25 ms at 16 kHz.
const FFT_SIZE: usize = 400;
/// The samples from one frame to the next: 10 ms.
const HOP: usize = 160;
/// The floor of log10 of the power, which is the level of silence.
const MIN_LOG_POWER: f32 = -10.0;
/// The range of log10 of the power that is kept below the peak: 80 dB.
const DYNAMIC_RANGE: f32 = 8.0;

/// The part of `preprocessor_config.json` that is used.
#[derive(Deserialize)]
pub struct MelConfig {
    /// The mel filterbank, `[mel bins, FFT bins]`.
    pub mel_filters: Vec<Vec<f32>>,
}

/// Computes log-mel spectrograms, with an FFT that is planned once.
pub struct LogMel {
    filters: Vec<Vec<f32>>,
    hann_window: [f32; FFT_SIZE],
    fft: Arc<dyn RealToComplex<f32>>,
}

impl LogMel {
    pub fn new(config: MelConfig) -> Self {
        Self {
            filters: config.mel_filters,
            hann_window: std::array::from_fn(|index| (1.0 - (TAU * index as f32 / FFT_SIZE as f32).cos()) / 2.0),
            fft: RealFftPlanner::new().plan_fft_forward(FFT_SIZE),
        }
    }

    /// The spectrogram `[frames, mel bins]` of `samples` followed by silence, normalised as Whisper expects.
    pub fn spectrogram(&self, samples: &[f32], frames: usize) -> Vec<f32> {
        let mut windowed = self.fft.make_input_vec();
        let mut spectrum = self.fft.make_output_vec();
        let mut scratch = self.fft.make_scratch_vec();
        let mut log_mel = vec![MIN_LOG_POWER; frames * self.filters.len()];
        let frames_with_sound = (samples.len() + FFT_SIZE) / HOP + 1;
        for (frame, row) in log_mel.chunks_mut(self.filters.len()).enumerate().take(frames_with_sound) {
            for (index, (value, weight)) in windowed.iter_mut().zip(&self.hann_window).enumerate() {
                // Frames are centred, with reflection padding before the first sample.
                let position = (frame * HOP + index).abs_diff(FFT_SIZE / 2);
                *value = samples.get(position).map_or(0.0, |sample| sample * weight);
            }
            self.fft
                .process_with_scratch(&mut windowed, &mut spectrum, &mut scratch)
                .expect("the plan made these buffers");
            let powers: [f32; FFT_SIZE / 2 + 1] = std::array::from_fn(|bin| spectrum[bin].norm_sqr());
            for (level, filter) in row.iter_mut().zip(&self.filters) {
                let power: f32 = filter.iter().zip(&powers).map(|(weight, power)| weight * power).sum();
                *level = power.log10().max(MIN_LOG_POWER);
            }
        }
        let peak = log_mel.iter().copied().fold(MIN_LOG_POWER, f32::max);
        log_mel.into_iter().map(|level| (level.max(peak - DYNAMIC_RANGE) + 4.0) / 4.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BINS: usize = FFT_SIZE / 2 + 1;

    /// With an identity filterbank, each mel bin is one FFT bin.
    fn unfiltered() -> LogMel {
        let mel_filters = (0..BINS).map(|own| (0..BINS).map(|bin| f32::from(bin == own)).collect()).collect();
        LogMel::new(MelConfig { mel_filters })
    }

    /// The power in one bin of one frame, by the definition of the DFT.
    fn direct_power(samples: &[f32], frame: usize, bin: usize) -> f64 {
        let mut real = 0.0;
        let mut imaginary = 0.0;
        for index in 0..FFT_SIZE {
            let position = (frame * HOP + index).abs_diff(FFT_SIZE / 2);
            let angle = std::f64::consts::TAU * index as f64 / FFT_SIZE as f64;
            let value = f64::from(samples.get(position).copied().unwrap_or(0.0)) * (angle / 2.0).sin().powi(2);
            real += value * (angle * bin as f64).cos();
            imaginary += value * (angle * bin as f64).sin();
        }
        real * real + imaginary * imaginary
    }

    #[test]
    fn noise_matches_a_direct_dft_from_the_padded_start_to_the_silence_after_it() {
        let mut random = fastrand::Rng::with_seed(0);
        let samples = Vec::from_iter((0..1000).map(|_| random.f32() - 0.5));
        let found = unfiltered().spectrogram(&samples, 12);
        let levels = Vec::from_iter((0..12 * BINS).map(|at| direct_power(&samples, at / BINS, at % BINS).log10()));
        let floor = levels.iter().copied().fold(f64::MIN, f64::max) - 8.0;
        assert_eq!(found.len(), levels.len());
        for (found, level) in found.into_iter().zip(levels) {
            let expected = (level.max(floor) + 4.0) / 4.0;
            assert!((f64::from(found) - expected).abs() < 1e-3, "{found} is not {expected}");
        }
    }

    #[test]
    fn a_tone_peaks_in_its_own_bin() {
        // 1 kHz is bin 25. Under a Hann window, a unit sine has a magnitude of FFT_SIZE / 4, and so a power of 10⁴.
        let samples = Vec::from_iter((0..1600).map(|index| (TAU * index as f32 / 16.0).sin()));
        let spectrogram = unfiltered().spectrogram(&samples, 10);
        let row = &spectrogram[5 * BINS..6 * BINS];
        assert_eq!((0..BINS).max_by(|&a, &b| row[a].total_cmp(&row[b])), Some(25));
        assert!((row[25] - 2.0).abs() < 1e-4);
    }
}
