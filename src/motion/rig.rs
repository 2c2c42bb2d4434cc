//! What a user knows about the camera: its lens, and the part of its view that is the robot.

use std::path::Path;

use image::GrayAlphaImage;

use super::field::Vector;
use crate::frame::{Lens, Mount};
use crate::{Error, Frame, Result};

#[derive(Default)]
pub struct CameraRig {
    /// That of the present frame, upright.
    pub lens: Option<Lens>,
    calibration: Option<Lens>,
    mask: Option<GrayAlphaImage>,
}

fn is_body(pixel: &image::LumaA<u8>) -> bool {
    pixel.0.iter().all(|&value| value >= 128)
}

fn load_mask(path: &Path) -> Result<GrayAlphaImage> {
    let refuse =
        |why: &dyn std::fmt::Display| Error::Setting(format!("the mask {} cannot be used: {why}", path.display()));
    let reader = image::ImageReader::open(path).and_then(image::ImageReader::with_guessed_format);
    let mask = reader.map_err(|error| refuse(&error))?.decode().map_err(|error| refuse(&error))?.into_luma_alpha8();
    match mask.pixels().filter(|pixel| is_body(pixel)).count() {
        0 => Err(refuse(&"it has no white, which marks the robot's body")),
        body if 10 * body > 9 * mask.pixels().len() => {
            Err(refuse(&"it is nearly all white, which marks the robot's body"))
        }
        _ => Ok(mask),
    }
}

impl CameraRig {
    /// `topic` chooses among the cameras of a calibration that has several.
    pub fn load(calibration: Option<&Path>, topic: Option<&str>, mask: Option<&Path>, mount: Mount) -> Result<Self> {
        Ok(Self {
            lens: None,
            calibration: calibration.map(|path| Lens::load(path, topic)).transpose()?.map(|lens| lens.turned(mount)),
            mask: mask.map(load_mask).transpose()?,
        })
    }

    /// Chooses a frame's lens. The user's calibration comes before the camera's own, and must fit the picture.
    pub fn take_frame(&mut self, frame: &Frame) -> Result<()> {
        self.calibration.map_or(Ok(()), |lens| lens.check(&frame.layout))?;
        self.lens = self.calibration.or_else(|| Some(frame.lens?.turned(frame.mount)));
        Ok(())
    }

    /// Whether the body comes within `reach` of `place`. Both are fractions of the picture.
    pub fn hides(&self, place: Vector, reach: f32) -> bool {
        let Some(mask) = &self.mask else { return false };
        let span = |centre: f32, pixels: u32| {
            let at = |offset: f32| (((centre + 0.5 + offset) * pixels as f32) as u32).min(pixels - 1);
            at(-reach)..=at(reach)
        };
        span(place[1], mask.height()).any(|y| span(place[0], mask.width()).any(|x| is_body(mask.get_pixel(x, y))))
    }
}
