//! What the user has told us about the camera: its lens, and the part of its view that is the robot's own body.

use std::path::Path;

use image::GrayAlphaImage;

use super::vector::Vector;
use crate::frame::{Lens, Mount};
use crate::{Error, Frame, Result};

/// A camera's calibration and body mask, both of which are optional.
#[derive(Default)]
pub struct CameraRig {
    /// The lens of the current frame, turned to match the upright picture.
    pub lens: Option<Lens>,
    calibration: Option<Lens>,
    mask: Option<GrayAlphaImage>,
}

/// The mask marks the body with opaque white.
fn is_body(pixel: &image::LumaA<u8>) -> bool {
    pixel.0.iter().all(|&value| value >= 128)
}

fn load_mask(path: &Path) -> Result<GrayAlphaImage> {
    let refuse =
        |why: &dyn std::fmt::Display| Error::Setting(format!("the mask {} cannot be used: {why}", path.display()));
    let reader = image::ImageReader::open(path).and_then(image::ImageReader::with_guessed_format);
    let reader = reader.map_err(|error| refuse(&error))?;
    let mask = reader.decode().map_err(|error| refuse(&error))?.into_luma_alpha8();
    match mask.pixels().filter(|pixel| is_body(pixel)).count() {
        0 => Err(refuse(&"it has no white, which marks the robot's body")),
        body if 10 * body > 9 * mask.pixels().len() => {
            Err(refuse(&"it is nearly all white, which marks the robot's body"))
        }
        _ => Ok(mask),
    }
}

impl CameraRig {
    /// Reads the files. `topic` chooses among the cameras of a calibration that has several.
    pub fn load(calibration: Option<&Path>, topic: Option<&str>, mask: Option<&Path>, mount: Mount) -> Result<Self> {
        Ok(Self {
            lens: None,
            calibration: calibration.map(|path| Lens::load(path, topic)).transpose()?.map(|lens| lens.mounted(mount)),
            mask: mask.map(load_mask).transpose()?,
        })
    }

    /// Sets `lens` for a frame. The user's calibration takes priority over the camera's own, and must fit the picture.
    pub fn select_lens(&mut self, frame: &Frame) -> Result<()> {
        if let Some(lens) = self.calibration {
            lens.check(&frame.layout)?;
        }
        self.lens = self.calibration.or_else(|| Some(frame.lens?.mounted(frame.mount)));
        Ok(())
    }

    /// Whether the body comes within `margin` of `position`, which is measured from the picture's centre. Both are in
    /// fractions of the picture.
    pub fn is_masked(&self, position: Vector, margin: f32) -> bool {
        let Some(mask) = &self.mask else { return false };
        let pixel_range = |centre: f32, pixels: u32| {
            let at = |offset: f32| (((centre + 0.5 + offset) * pixels as f32) as u32).min(pixels - 1);
            at(-margin)..=at(margin)
        };
        pixel_range(position[1], mask.height())
            .any(|y| pixel_range(position[0], mask.width()).any(|x| is_body(mask.get_pixel(x, y))))
    }
}
