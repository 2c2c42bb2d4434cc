//! Tells when a running source shows nothing of the present.

use crate::Frame;

/// Samples across and down a frame.
const SAMPLES: [usize; 2] = [16, 12];
/// No sample of a black picture is brighter than this, of 255. It is above a covered sensor's noise.
const DARK: u8 = 20;
/// How long a picture must be black, and how long the same to the byte, to be an outage.
const BLACK_S: f64 = 0.5;
const FROZEN_S: f64 = 3.0;
/// Every so-manyth byte is compared. It is a prime, so that no column is always missed.
const STRIDE: usize = 61;

/// Why the present is not known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// No frames come.
    Down,
    /// The same picture comes again and again, without even a sensor's noise.
    Frozen,
    Black,
}

/// What is said of the source.
impl std::fmt::Display for Outage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Down => "sends no frames",
            Self::Frozen => "is frozen on one picture",
            Self::Black => "shows only black",
        })
    }
}

/// It allocates nothing.
#[derive(Default)]
pub struct Monitor {
    hash: u64,
    /// When the picture last changed, and when it was last lit.
    changed_at: Option<f64>,
    lit_at: Option<f64>,
}

impl Monitor {
    /// Gives any outage, and the `t` at which it began. A file that shows one picture has not frozen.
    pub fn check(&mut self, frame: &Frame, is_live: bool) -> Option<(Outage, f64)> {
        let bytes = frame.bytes().iter().step_by(STRIDE);
        let hash = bytes.fold(0_u64, |hash, &byte| hash.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte));
        if std::mem::replace(&mut self.hash, hash) != hash {
            self.changed_at = None;
        }
        if frame.sampled(SAMPLES).flatten().any(|value| value > DARK) {
            self.lit_at = None;
        }
        let (changed_at, lit_at) = (*self.changed_at.get_or_insert(frame.t), *self.lit_at.get_or_insert(frame.t));
        match () {
            () if frame.t - lit_at >= BLACK_S => Some((Outage::Black, lit_at)),
            () if is_live && frame.t - changed_at >= FROZEN_S => Some((Outage::Frozen, changed_at)),
            () => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn black_and_frozen_pictures_are_outages_until_they_change() {
        let mut monitor = Monitor::default();
        let mut check = |t: f64, grey: u8, is_live: bool| {
            monitor.check(&Frame::from_rgb(image::RgbImage::from_pixel(64, 48, [grey; 3].into()), t), is_live)
        };
        assert_eq!([check(0.0, 90, true), check(2.0, 90, true), check(3.5, 90, false)], [None; 3]);
        assert_eq!(check(4.0, 90, true), Some((Outage::Frozen, 0.0)));
        assert_eq!([check(5.0, 91, true), check(5.1, 3, true)], [None; 2]);
        assert_eq!(check(6.0, 4, false), Some((Outage::Black, 5.0)));
        assert_eq!(check(6.1, 60, true), None);
    }
}
