//! Draws a thing over a background, and spoils the picture as a poor camera would.

use std::path::Path;

use fastrand::Rng;
use image::{Rgb, RgbImage, RgbaImage};

use crate::{Error, Result};

pub const WIDTH: u32 = 384;
pub const HEIGHT: u32 = 288;
/// The background reaches this far past the picture, so that the camera can move.
const MARGIN: f32 = 1.4;
const JPEG_QUALITY: u8 = 88;

/// Places are in picture widths from the picture's centre.
#[derive(Clone, Copy, Default)]
pub struct Pose {
    pub camera: [f32; 2],
    /// Against the background.
    pub thing: [f32; 2],
    /// Clockwise, in radians.
    pub angle: f32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// The brightness jumps by up to 25% from frame to frame.
    Flicker,
    /// A quarter of the light, and noise of 4 levels.
    LowLight,
    /// A Gaussian of 2.5 pixels.
    Blur,
}

pub struct Stage<'a> {
    pub background: &'a RgbaImage,
    pub thing: &'a RgbaImage,
    /// The thing's longer side, in picture widths.
    pub size: f32,
    pub fault: Fault,
}

/// Bilinear, from the picture's centre. Past its edge, the edge repeats.
fn sample(picture: &RgbaImage, [x, y]: [f32; 2]) -> [f32; 4] {
    let (width, height) = picture.dimensions();
    let [x, y] =
        [(x, width), (y, height)].map(|(at, side)| (at + (side - 1) as f32 / 2.0).clamp(0.0, (side - 1) as f32));
    let pixel = |right: u32, down: u32| {
        picture.get_pixel((x as u32 + right).min(width - 1), (y as u32 + down).min(height - 1)).0.map(f32::from)
    };
    let mix = |a: [f32; 4], b: [f32; 4], share: f32| std::array::from_fn(|i| a[i] + (b[i] - a[i]) * share);
    let across = x - (x as u32) as f32;
    let down = y - (y as u32) as f32;
    mix(mix(pixel(0, 0), pixel(1, 0), across), mix(pixel(0, 1), pixel(1, 1), across), down)
}

/// `picture` scaled by `factor`, so that sampling it pixel for pixel does not alias.
fn scaled(picture: &RgbaImage, factor: f32) -> RgbaImage {
    let [width, height] = [picture.width(), picture.height()].map(|side| (side as f32 * factor).ceil() as u32);
    image::imageops::resize(picture, width, height, image::imageops::FilterType::Triangle)
}

pub fn write_frame(folder: &Path, index: usize, frame: &RgbImage) -> Result<()> {
    let path = folder.join(format!("{index:03}.jpg"));
    let mut bytes = Vec::new();
    let encoded = image::codecs::jpeg::JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY).encode_image(frame);
    encoded.map_err(std::io::Error::other).and_then(|()| std::fs::write(&path, bytes)).map_err(Error::at(&path))
}

impl Stage<'_> {
    /// Writes a frame for each pose into `folder`.
    pub fn video_writer(&self, poses: &[Pose], folder: &Path, random: &mut Rng) -> Result<()> {
        let width = WIDTH as f32;
        let height = HEIGHT as f32;
        let cover = (width / self.background.width() as f32).max(height / self.background.height() as f32);
        let background = scaled(self.background, MARGIN * cover);
        let thing = scaled(self.thing, self.size * width / self.thing.width().max(self.thing.height()) as f32);
        std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
        for (index, pose) in poses.iter().enumerate() {
            let (gain, noise) = match self.fault {
                Fault::Flicker => (0.75 + 0.5 * random.f32(), 1.0),
                Fault::LowLight => (0.25, 4.0),
                _ => (1.0, 1.0),
            };
            let (sin, cos) = pose.angle.sin_cos();
            let mut frame = RgbImage::from_fn(WIDTH, HEIGHT, |x, y| {
                let [x, y] =
                    [x as f32 + (pose.camera[0] - 0.5) * width, y as f32 - height / 2.0 + pose.camera[1] * width];
                let [dx, dy] = [x - pose.thing[0] * width, y - pose.thing[1] * width];
                let on_thing = [dx * cos + dy * sin, dy * cos - dx * sin];
                let inside = |axis: usize, side: u32| (side as f32 / 2.0 - on_thing[axis].abs() + 0.5).clamp(0.0, 1.0);
                let back = sample(&background, [x, y]);
                let edge = inside(0, thing.width()) * inside(1, thing.height());
                let front = if edge > 0.0 { sample(&thing, on_thing) } else { [0.0; 4] };
                Rgb(std::array::from_fn(|i| (gain * (back[i] + (front[i] - back[i]) * edge * front[3] / 255.0)) as u8))
            });
            if self.fault == Fault::Blur {
                frame = image::imageops::fast_blur(&frame, 2.5);
            }
            // The difference of two uniform numbers has a deviation of 1/√6.
            frame.iter_mut().for_each(|value| {
                *value = (f32::from(*value) + 0.5 + noise * 2.45 * (random.f32() - random.f32())) as u8
            });
            write_frame(folder, index, &frame)?;
        }
        Ok(())
    }
}
