//! Detects outages, in which a running source sends only frozen or black pictures, or none.

use crate::Frame;

/// Samples across and down a frame.
const SAMPLES: [usize; 2] = [16, 12];
/// No sample of a black picture is brighter than this, of 255. It is above a covered sensor's noise.
const MAX_BLACK_LEVEL: u8 = 20;
/// How long a picture must be black, and how long unchanged, to be an outage.
const BLACK_S: f64 = 0.5;
const FROZEN_S: f64 = 3.0;
/// A frame's hash takes one byte in this many. It is a prime, so that no column is always missed.
const HASH_STRIDE: usize = 61;
/// A video codec refines a frozen picture now and then, and a sensor's noise changes a live one in most frames. So a
/// slight change counts only while more than this share of the last second's frames differ from the one before.
/// Through x264 at a constant quality, it was under 0.35 for 8 of 10 frozen streams, and 0.6 or more with faint noise.
const NOISY_SHARE: f64 = 0.45;
/// A change is slight while none of so many bytes, evenly spread, is further than this from where it was.
const PROBES: usize = 4096;
const MAX_SLIGHT_DIFFERENCE: u8 = 24;

/// Why the present is not known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// No frames come.
    Down,
    /// The same picture comes again and again, without a sensor's noise.
    Frozen,
    Black,
}

/// Completes a sentence whose subject is the source.
impl std::fmt::Display for Outage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Down => "sends no frames",
            Self::Frozen => "is frozen on one picture",
            Self::Black => "shows only black",
        })
    }
}

/// Checks each frame for a frozen or black picture. It allocates nothing.
pub struct OutageMonitor {
    /// The last frame's hash and its `t`.
    hash: u64,
    t: f64,
    /// A running mean of whether a frame differs from the one before.
    differing: f64,
    /// Evenly spaced bytes of the picture, as they were when it last changed.
    probes: [u8; PROBES],
    /// When the picture last changed, and when it was last not black.
    changed_at: Option<f64>,
    lit_at: Option<f64>,
}

impl Default for OutageMonitor {
    fn default() -> Self {
        Self { hash: 0, t: f64::MIN, differing: 0.0, probes: [0; PROBES], changed_at: None, lit_at: None }
    }
}

impl OutageMonitor {
    fn has_changed(&mut self, frame: &Frame) -> bool {
        let bytes = frame.bytes();
        let hash = (bytes.iter().step_by(HASH_STRIDE))
            .fold(0_u64, |hash, &byte| hash.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte));
        let differs = self.hash != hash;
        let weight = 1.0 - (self.t - frame.t).exp();
        self.hash = hash;
        self.t = frame.t;
        self.differing += weight * (f64::from(u8::from(differs)) - self.differing);

        let probes = || bytes.iter().step_by(bytes.len().div_ceil(PROBES) | 1);
        let is_slight = || probes().zip(self.probes).all(|(now, then)| now.abs_diff(then) <= MAX_SLIGHT_DIFFERENCE);
        let has_changed = differs && (self.differing > NOISY_SHARE || !is_slight());
        if has_changed {
            for (then, now) in self.probes.iter_mut().zip(probes()) {
                *then = *now;
            }
        }
        has_changed
    }

    /// Gives any outage, and the `t` at which it began. A file that shows one picture has not frozen.
    pub fn check(&mut self, frame: &Frame, is_live: bool) -> Option<(Outage, f64)> {
        if is_live && self.has_changed(frame) {
            self.changed_at = None;
        }
        if frame.sampled(SAMPLES).flatten().any(|value| value > MAX_BLACK_LEVEL) {
            self.lit_at = None;
        }
        let changed_at = *self.changed_at.get_or_insert(frame.t);
        let lit_at = *self.lit_at.get_or_insert(frame.t);
        if frame.t - lit_at >= BLACK_S {
            Some((Outage::Black, lit_at))
        } else if is_live && frame.t - changed_at >= FROZEN_S {
            Some((Outage::Frozen, changed_at))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn black_and_frozen_pictures_are_outages_until_they_change() {
        let mut monitor = OutageMonitor::default();
        let mut check = |t: f64, grey: u8, is_live: bool| {
            monitor.check(&Frame::from_rgb(image::RgbImage::from_pixel(64, 48, [grey; 3].into()), t), is_live)
        };
        assert_eq!([check(0.0, 90, true), check(2.0, 90, true), check(3.5, 90, false)], [None; 3]);
        assert_eq!(check(4.0, 90, true), Some((Outage::Frozen, 0.0)));
        assert_eq!([check(5.0, 91, true), check(5.1, 3, true)], [None; 2]);
        assert_eq!(check(6.0, 4, false), Some((Outage::Black, 5.0)));
        assert_eq!(check(6.1, 60, true), None);
    }

    #[test]
    fn a_codecs_refinements_hide_no_freeze_and_neither_noise_nor_repeated_frames_are_one() {
        // At 30 frames a second, the grey goes to and fro by `step` once in `period` frames.
        let freezes = |period: u32, step: u32| {
            let mut monitor = OutageMonitor::default();
            (0..300).any(|frame| {
                let picture = image::RgbImage::from_pixel(64, 48, [(90 + frame / period % 2 * step) as u8; 3].into());
                monitor.check(&Frame::from_rgb(picture, f64::from(frame) / 30.0), true).is_some()
            })
        };
        assert_eq!([freezes(5, 3), freezes(1, 1), freezes(6, 40)], [true, false, false]);
    }
}
