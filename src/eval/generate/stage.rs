//! Renders synthetic clips: it composites a sprite over a background, and degrades the picture as a poor camera would.

use std::path::Path;

use fastrand::Rng;
use image::{Rgb, RgbImage, RgbaImage};

use crate::capture::jpeg;
use crate::{Error, Result};

const WIDTH: u32 = 384;
const HEIGHT: u32 = 288;
/// The background is scaled to this many times the frame's size, so that the camera can move over it.
const BACKGROUND_SCALE: f32 = 1.4;
const BLUR_SIGMA: f32 = 2.5;
/// The difference of two uniform numbers has a standard deviation of 1/√6, and this factor brings it to 1.
const SQRT_6: f32 = 2.45;
const JPEG_QUALITY: u8 = 88;

/// Where the camera and the sprite are in one frame. Positions are in frame widths from the background's centre.
#[derive(Clone, Copy, Default)]
pub struct Pose {
    pub camera: [f32; 2],
    pub sprite: [f32; 2],
    /// The sprite's clockwise rotation, in radians.
    pub angle: f32,
}

/// What is wrong with the simulated camera. Even with none, frames have noise with a standard deviation of one level.
#[derive(Clone, Copy, PartialEq)]
pub enum Degradation {
    None,
    /// Each frame's brightness is off by up to 25%.
    Flicker,
    /// A quarter of the light, and noise with a standard deviation of 4 levels.
    LowLight,
    /// A Gaussian blur of [`BLUR_SIGMA`] pixels.
    Blur,
}

/// Everything that stays the same throughout a clip.
pub struct Stage<'a> {
    pub background: &'a RgbaImage,
    pub sprite: &'a RgbaImage,
    /// The sprite's longer side, in frame widths.
    pub sprite_size: f32,
    pub degradation: Degradation,
}

/// Samples a picture at a position in pixels from its centre. Positions outside it are clamped to its edge.
fn sample_bilinear(picture: &RgbaImage, [x, y]: [f32; 2]) -> [f32; 4] {
    let (width, height) = picture.dimensions();
    let from_corner = |offset: f32, side: u32| (offset + (side - 1) as f32 / 2.0).clamp(0.0, (side - 1) as f32);
    let x = from_corner(x, width);
    let y = from_corner(y, height);
    let pixel = |right: u32, down: u32| {
        picture.get_pixel((x as u32 + right).min(width - 1), (y as u32 + down).min(height - 1)).0.map(f32::from)
    };
    let lerp = |a: [f32; 4], b: [f32; 4], fraction: f32| std::array::from_fn(|i| a[i] + (b[i] - a[i]) * fraction);
    let x_fraction = x - (x as u32) as f32;
    let y_fraction = y - (y as u32) as f32;
    let top = lerp(pixel(0, 0), pixel(1, 0), x_fraction);
    let bottom = lerp(pixel(0, 1), pixel(1, 1), x_fraction);
    lerp(top, bottom, y_fraction)
}

/// Resizes `picture` with a filter, so that sampling it pixel for pixel does not alias.
fn resize(picture: &RgbaImage, factor: f32) -> RgbaImage {
    let [width, height] = [picture.width(), picture.height()].map(|side| (side as f32 * factor).ceil() as u32);
    image::imageops::resize(picture, width, height, image::imageops::FilterType::Triangle)
}

/// Alpha-blends the sprite over the background, and multiplies the brightness by `gain`.
fn composite(background: &RgbaImage, sprite: &RgbaImage, pose: &Pose, gain: f32) -> RgbImage {
    let width = WIDTH as f32;
    let height = HEIGHT as f32;
    let (sin, cos) = pose.angle.sin_cos();
    // How much of a pixel lies inside the sprite's rectangle along one axis, which anti-aliases its edge.
    let coverage_along = |offset: f32, side: u32| (side as f32 / 2.0 - offset.abs() + 0.5).clamp(0.0, 1.0);
    RgbImage::from_fn(WIDTH, HEIGHT, |column, row| {
        let x = column as f32 + (pose.camera[0] - 0.5) * width;
        let y = row as f32 - height / 2.0 + pose.camera[1] * width;
        let dx = x - pose.sprite[0] * width;
        let dy = y - pose.sprite[1] * width;
        let sprite_x = dx * cos + dy * sin;
        let sprite_y = dy * cos - dx * sin;
        let coverage = coverage_along(sprite_x, sprite.width()) * coverage_along(sprite_y, sprite.height());
        let back = sample_bilinear(background, [x, y]);
        let front = if coverage > 0.0 { sample_bilinear(sprite, [sprite_x, sprite_y]) } else { [0.0; 4] };
        let alpha = front[3];
        Rgb(std::array::from_fn(|i| (gain * (back[i] + (front[i] - back[i]) * coverage * alpha / 255.0)) as u8))
    })
}

/// Adds noise with a triangular distribution, whose standard deviation is `sigma` levels.
fn add_noise(frame: &mut RgbImage, sigma: f32, random: &mut Rng) {
    for value in frame.iter_mut() {
        let noise = sigma * SQRT_6 * (random.f32() - random.f32());
        *value = (f32::from(*value) + 0.5 + noise) as u8;
    }
}

pub fn write_frame(folder: &Path, index: usize, frame: &RgbImage) -> Result<()> {
    let path = folder.join(format!("{index:03}.jpg"));
    std::fs::write(&path, jpeg::encode_rgb(frame, JPEG_QUALITY)?).map_err(Error::at(&path))
}

impl Stage<'_> {
    /// Renders a frame for each pose, and writes them into `folder`.
    pub fn write_clip(&self, poses: &[Pose], folder: &Path, random: &mut Rng) -> Result<()> {
        let width = WIDTH as f32;
        let height = HEIGHT as f32;
        let scale_to_cover = (width / self.background.width() as f32).max(height / self.background.height() as f32);
        let background = resize(self.background, BACKGROUND_SCALE * scale_to_cover);
        let longer_side = self.sprite.width().max(self.sprite.height());
        let sprite = resize(self.sprite, self.sprite_size * width / longer_side as f32);
        std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
        for (index, pose) in poses.iter().enumerate() {
            let (gain, noise_sigma) = match self.degradation {
                Degradation::Flicker => (0.75 + 0.5 * random.f32(), 1.0),
                Degradation::LowLight => (0.25, 4.0),
                Degradation::None | Degradation::Blur => (1.0, 1.0),
            };
            let mut frame = composite(&background, &sprite, pose, gain);
            if self.degradation == Degradation::Blur {
                frame = image::imageops::fast_blur(&frame, BLUR_SIGMA);
            }
            add_noise(&mut frame, noise_sigma, random);
            write_frame(folder, index, &frame)?;
        }
        Ok(())
    }
}
