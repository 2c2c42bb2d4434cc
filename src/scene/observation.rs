//! An observation is one stored picture with everything that the networks found in it. Keyframes that show the same
//! picture share one.

use std::collections::BTreeMap;

use half::f16;
use image::{ImageFormat, RgbImage, imageops};

use super::colour::{self, Palette};
use crate::capture::jpeg::encode_rgb;
use crate::nets::detector::Detection;
use crate::{Error, Frame, Rect, Result};

/// The most boxes that are kept of the hundreds that the detector gives for a whole picture.
pub(super) const MAX_WHOLE_BOXES: usize = 64;
/// The most boxes in an observation, including those from zooms.
pub const MAX_BOXES: usize = 192;
/// The IoU threshold of non-maximum suppression (NMS).
const NMS_IOU: f32 = 0.7;
/// The longest side of a kept picture: enough for a crop of a quarter of it to fill the encoder.
pub(super) const MAX_SIDE: usize = 1024;
const JPEG_QUALITY: u8 = 85;
/// Cells along a side of a thumbnail. One is about as small as a thing that the detector finds.
const THUMBNAIL_SIDE: u32 = 48;
/// Two pictures are the same if no cell differs by more than this, which is above a codec's noise.
const MAX_CELL_DIFFERENCE: u8 = 10;
/// Samples along a side of a rough thumbnail's cell, and how far that cell may be from the exact one. The mean of 64
/// samples of a harsh texture has a standard error of about 6.
const ROUGH_SAMPLES: usize = 8;
const ROUGH_ERROR: u8 = 24;

/// When a picture was captured.
#[derive(Clone, Copy, Default)]
pub(super) struct CaptureTime {
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time, in nanoseconds.
    pub stamp_ns: u64,
}

/// A stored picture and its detections.
#[derive(Clone, Default)]
pub struct Observation {
    /// The number of the keyframe that first showed it.
    pub id: u64,

    pub(super) captured: CaptureTime,
    /// The picture's height over its width.
    pub aspect: f32,
    /// The share of its contrast that lies in the finest detail. Format 1 did not keep it.
    pub sharpness: Option<f32>,
    /// Whether the detector has looked at it. Until then it has no boxes.
    pub is_examined: bool,
    /// The detections: those of the whole picture, the highest logit first, and then those of `zooms`.
    pub boxes: Vec<Detection>,
    /// Each box's colour histogram.
    pub palettes: Vec<Palette>,
    /// Each box's instance.
    pub(super) instances: Vec<u64>,
    /// The instances that should have been in view, but were not detected.
    pub(super) missed: Vec<u64>,
    /// How many of the boxes are from the whole picture.
    pub whole_picture_boxes: usize,
    /// The regions that the detector has looked at more closely.
    pub(super) zooms: Vec<Rect>,
    /// The verifier's embeddings of some boxes, by their indices.
    pub(super) crops: BTreeMap<usize, Box<[f16]>>,
    /// Counts its changes, so that an unchanged one is not written again.
    pub(super) revision: u32,
    pub jpeg: Vec<u8>,
    pub(super) thumbnail: Vec<u8>,
}

fn jpeg(picture: &RgbImage) -> Result<Vec<u8>> {
    // The query lane survives a memory error, whereas a back-end error would stop it.
    encode_rgb(picture, JPEG_QUALITY).map_err(|error| Error::Memory(format!("a picture cannot be compressed: {error}")))
}

pub(super) fn thumbnail(picture: &RgbImage) -> Vec<u8> {
    imageops::thumbnail(picture, THUMBNAIL_SIDE, THUMBNAIL_SIDE).into_raw()
}

/// An estimate of the thumbnail from a few of a frame's pixels, with no conversion of the rest.
pub(super) fn rough_thumbnail(frame: &Frame) -> Vec<u8> {
    const SIDE: usize = THUMBNAIL_SIDE as usize * ROUGH_SAMPLES;
    let mut sums = vec![[0_u16; 3]; (THUMBNAIL_SIDE * THUMBNAIL_SIDE) as usize];
    frame.sampled([SIDE; 2]).enumerate().for_each(|(at, pixel)| {
        let cell = at / SIDE / ROUGH_SAMPLES * THUMBNAIL_SIDE as usize + at % SIDE / ROUGH_SAMPLES;
        for (sum, value) in sums[cell].iter_mut().zip(pixel) {
            *sum += u16::from(value);
        }
    });
    sums.into_iter().flatten().map(|sum| (usize::from(sum) / ROUGH_SAMPLES.pow(2)) as u8).collect()
}

/// The part of `picture` in `rect`, and at least a pixel.
pub(super) fn crop(picture: &RgbImage, rect: Rect) -> RgbImage {
    let [(x, width), (y, height)] = [(0, picture.width()), (1, picture.height())].map(|(axis, side)| {
        let [from, to] = [rect.0[axis], rect.0[axis + 2]].map(|at| (at * side as f32).round() as u32);
        (from.min(side - 1), to.saturating_sub(from).max(1))
    });
    imageops::crop_imm(picture, x, y, width, height).to_image()
}

/// The gradient energy between neighbouring pixels over that between pixels further apart, along the more blurred axis.
fn sharpness(picture: &RgbImage) -> f32 {
    const WIDE: u32 = 4;
    let step = |x: u32, y: u32, [across, down]: [u32; 2]| {
        f32::from(picture[(x, y)][1].abs_diff(picture[(x + across, y + down)][1])).powi(2)
    };
    let energy = |by: [u32; 2]| -> f32 {
        let rows = (0..picture.height().saturating_sub(WIDE)).step_by(3);
        rows.map(|y| (0..picture.width().saturating_sub(WIDE)).step_by(3).map(|x| step(x, y, by)).sum::<f32>()).sum()
    };
    let along = |[x, y]: [u32; 2]| (energy([x, y]) + 1.0) / (energy([WIDE * x, WIDE * y]) + 1.0);
    along([1, 0]).min(along([0, 1]))
}

impl Observation {
    pub(super) fn new(id: u64, captured: CaptureTime, picture: &RgbImage, thumbnail: Vec<u8>) -> Result<Self> {
        let aspect = picture.height() as f32 / picture.width() as f32;
        let sharpness = Some(sharpness(picture));
        Ok(Self { id, captured, aspect, sharpness, jpeg: jpeg(picture)?, thumbnail, ..Self::default() })
    }

    /// Adds up to `limit` of `detections`, which come best first, with non-maximum suppression among them.
    pub(super) fn add_detections(&mut self, picture: &RgbImage, detections: Vec<Detection>, limit: usize) {
        let start = self.boxes.len();
        for detection in detections {
            let distinct = self.boxes[start..].iter().all(|kept| kept.rect.iou(detection.rect) < NMS_IOU);
            if self.boxes.len() < start + limit && detection.rect.area() > 0.0 && distinct {
                self.palettes.push(colour::palette(picture, detection.rect));
                self.boxes.push(detection);
            }
        }
    }

    /// A copy with only the picture, and none of the networks' results.
    pub(super) fn unexamined(&self) -> Self {
        let Self { id, captured, aspect, sharpness, revision, .. } = *self;
        let jpeg = self.jpeg.clone();
        let thumbnail = self.thumbnail.clone();
        Self { id, captured, aspect, sharpness, revision, jpeg, thumbnail, ..Self::default() }
    }

    /// The mean absolute difference, from 0 to 255, between a box of this thumbnail and a box of another.
    pub(super) fn difference(&self, rect: Rect, other: &Self, other_rect: Rect) -> f32 {
        const SAMPLES: usize = 4;
        let sample = |observation: &Self, rect: Rect, at: usize| {
            let [x, y] = [(0, at / 3 % SAMPLES), (1, at / 3 / SAMPLES)].map(|(axis, step)| {
                let along = rect.0[axis] + (step + 1) as f32 / (SAMPLES + 1) as f32 * rect.size()[axis];
                ((along * THUMBNAIL_SIDE as f32) as usize).min(THUMBNAIL_SIDE as usize - 1)
            });
            observation.thumbnail.get(3 * (y * THUMBNAIL_SIDE as usize + x) + at % 3).copied().unwrap_or(0)
        };
        let count = 3 * SAMPLES * SAMPLES;
        let total: f32 =
            (0..count).map(|at| f32::from(sample(self, rect, at).abs_diff(sample(other, other_rect, at)))).sum();
        total / count as f32
    }

    /// Whether `thumbnail` is of the same picture.
    pub(super) fn looks_like(&self, thumbnail: &[u8]) -> bool {
        self.thumbnail.iter().zip(thumbnail).all(|(a, b)| a.abs_diff(*b) <= MAX_CELL_DIFFERENCE)
    }

    /// Whether a [`rough_thumbnail`] may be of the same picture. It prefers false positives to false negatives.
    pub(super) fn may_look_like(&self, rough: &[u8]) -> bool {
        self.thumbnail.iter().zip(rough).all(|(a, b)| a.abs_diff(*b) <= MAX_CELL_DIFFERENCE + ROUGH_ERROR)
    }

    /// The L1 distance between the two thumbnails.
    pub(super) fn distance(&self, other: &Self) -> u32 {
        self.thumbnail.iter().zip(&other.thumbnail).map(|(a, b)| u32::from(a.abs_diff(*b))).sum()
    }

    /// Decodes the JPEG.
    pub fn picture(&self) -> Result<RgbImage> {
        let decoded = image::load_from_memory_with_format(&self.jpeg, ImageFormat::Jpeg);
        Ok(decoded.map_err(|error| Error::Memory(format!("a stored picture is damaged: {error}")))?.into_rgb8())
    }

    pub(super) fn bytes(&self) -> usize {
        let box_bytes =
            |detection: &Detection| size_of::<Detection>() + size_of::<Palette>() + size_of_val(&*detection.embedding);
        let crops: usize = self.crops.values().map(|embedding| size_of_val(&**embedding)).sum();
        let links = size_of_val(&self.instances[..]) + size_of_val(&self.missed[..]);
        self.jpeg.len() + self.thumbnail.len() + self.boxes.iter().map(box_bytes).sum::<usize>() + crops + links
    }
}
