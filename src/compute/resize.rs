//! Computes the resize kernel's parameters from a frame's layout and a model's preprocessing.
//!
//! Colour conversion is affine, so the kernel filters Y, U and V in their source layout and converts only the output
//! pixels. The filters are Pillow's, which the models were trained with.

use bytemuck::{Pod, Zeroable};
use serde::Deserialize;

use super::buffer::Buffer;
use super::constants::TILE_SAMPLES;
use crate::frame::{Format, Frame, Layout};

/// The most output columns that one CUDA block computes.
const MAX_TILE_COLUMNS: usize = 128;

/// The filter taps of one output sample: the weights of consecutive source samples.
struct Taps {
    /// The index of the source sample that the first weight applies to.
    first: usize,
    weights: Vec<f64>,
}

/// An anti-aliased resampling filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// Bilinear.
    #[default]
    Triangle,
    /// Catmull-Rom.
    Bicubic,
    /// Lanczos with three lobes.
    Lanczos,
}

impl Filter {
    fn support(self) -> f64 {
        match self {
            Self::Triangle => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, x: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (std::f64::consts::PI * x).sin() / (std::f64::consts::PI * x) };
        match (self, x.abs()) {
            (_, x) if x >= self.support() => 0.0,
            (Self::Triangle, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    /// The taps of each of `outputs` samples. The source `samples` span `extent`, which is half a sample less than
    /// their count for the chroma of an odd-sized picture.
    fn taps(self, samples: usize, extent: f64, outputs: usize) -> Vec<Taps> {
        let scale = extent / outputs as f64;
        let width = scale.max(1.0);
        let taps_of = |output: usize| {
            let centre = (output as f64 + 0.5) * scale;
            let first = (centre - self.support() * width + 0.5).max(0.0) as usize;
            let end = ((centre + self.support() * width + 0.5) as usize).min(samples);
            let weights: Vec<f64> = (first..end).map(|i| self.at((i as f64 + 0.5 - centre) / width)).collect();
            let sum: f64 = weights.iter().sum();
            Taps { first, weights: weights.iter().map(|weight| weight / sum).collect() }
        };
        (0..outputs).map(taps_of).collect()
    }
}

/// A network's image preprocessing: a resize to a square, ignoring the aspect ratio, and then normalisation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preprocess {
    /// The square's side, in pixels.
    pub size: usize,
    /// The resampling filter.
    pub filter: Filter,
    /// An intermediate size for the longest side, to which SmolVLM resizes first. The two resamplings are composed into
    /// one.
    pub via_longest_side: Option<usize>,
    /// Whether to round to whole byte values, as a resize of bytes does.
    pub round: bool,
    /// The mean that is subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// The standard deviation that each channel is then divided by.
    pub std: [f32; 3],
}

impl Preprocess {
    /// Appends the taps of one axis to `table`. Each row holds the first source sample and a fixed number of weights.
    fn push_axis(&self, table: &mut Vec<f32>, pixels: usize, subsampling: usize, longest: usize) -> Axis {
        let samples = pixels.div_ceil(subsampling);
        let extent = pixels as f64 / subsampling as f64;
        let taps = match self.via_longest_side {
            None => self.filter.taps(samples, extent, self.size),
            Some(side) => {
                let middle = (side * pixels / longest).max(1).next_multiple_of(2);
                let to_middle = self.filter.taps(samples, extent, middle);
                let to_output = self.filter.taps(middle, middle as f64, self.size);
                compose(&to_middle, &to_output)
            }
        };
        let count = taps.iter().map(|taps| taps.weights.len()).max().unwrap_or(0);
        let axis = Axis { table: table.len() as i32, count: count as i32 };
        for Taps { first, weights } in taps {
            let start = first.min(samples - count);
            table.push(start as f32);
            let weight = |i: usize| i.checked_sub(first).and_then(|i| weights.get(i)).map_or(0.0, |&w| w as f32);
            table.extend((start..start + count).map(weight));
        }
        axis
    }
}

/// The taps of one resampling that equals `inner` followed by `outer`.
fn compose(inner: &[Taps], outer: &[Taps]) -> Vec<Taps> {
    let compose_one = |outer: &Taps| {
        let first = inner[outer.first].first;
        let mut weights = Vec::new();
        for (outer_weight, inner) in outer.weights.iter().zip(&inner[outer.first..]) {
            let offset = inner.first - first;
            weights.resize(weights.len().max(offset + inner.weights.len()), 0.0);
            for (sum, inner_weight) in weights[offset..].iter_mut().zip(&inner.weights) {
                *sum += outer_weight * inner_weight;
            }
        }
        Taps { first, weights }
    };
    outer.iter().map(compose_one).collect()
}

/// Where an axis's rows start in the tap table, and how many weights each has.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Axis {
    pub table: i32,
    pub count: i32,
}

impl Axis {
    /// An output's first source sample, and its weights.
    #[inline(always)]
    pub fn taps(self, table: &[f32], output: usize) -> (usize, &[f32]) {
        let row = &table[self.table as usize + output * (self.count as usize + 1)..][..=self.count as usize];
        (row[0] as usize, &row[1..])
    }
}

/// The layout and taps of one source channel. Sample (x, y) is the byte at `plane + y * stride + first + x * step`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Channel {
    pub plane: i32,
    pub stride: i32,
    pub row_bytes: i32,
    pub first: i32,
    pub step: i32,
    pub x: Axis,
    pub y: Axis,
}

/// The resize kernel's arguments. It mirrors `ResizeParams` in kernels/resize.cu.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ResizeParams {
    pub(super) channels: [Channel; 3],
    /// The colour matrix. The rows are red, green and blue, each with three factors and an offset on a scale of 0 to
    /// 255.
    pub(super) to_rgb: [[f32; 4]; 3],
    pub(super) scale: [f32; 3],
    pub(super) bias: [f32; 3],
    pub(super) size: i32,
    /// The number of output columns for each CUDA block, or 0 if not even one fits in shared memory.
    pub(super) tile: i32,
    pub(super) round: i32,
    pub(super) picture_bytes: i32,
    pub(super) table_len: i32,
}

/// Where one channel's samples are within a pixel format.
#[derive(Clone, Copy)]
struct ChannelLayout {
    /// The index of the plane.
    plane: usize,
    /// The byte offset of the first sample in a row.
    first: i32,
    /// The number of bytes from one sample to the next.
    step: i32,
}

impl ResizeParams {
    /// Returns the kernel's parameters and its tap table.
    pub(super) fn plan(layout: &Layout, preprocess: &Preprocess) -> (Self, Vec<f32>) {
        let channel = |plane, first, step| ChannelLayout { plane, first, step };
        let channel_layouts = match layout.format {
            Format::Nv12 => [channel(0, 0, 1), channel(1, 0, 2), channel(1, 1, 2)],
            Format::I420 => [channel(0, 0, 1), channel(1, 0, 1), channel(2, 0, 1)],
            Format::Yuyv => [channel(0, 0, 2), channel(0, 1, 4), channel(0, 3, 4)],
            Format::Rgb => [channel(0, 0, 3), channel(0, 1, 3), channel(0, 2, 3)],
        };
        let [subsampling_x, subsampling_y] = match layout.format {
            Format::Nv12 | Format::I420 => [2, 2],
            Format::Yuyv => [2, 1],
            Format::Rgb => [1, 1],
        };
        let mut table = Vec::new();
        let longest = layout.width.max(layout.height);
        let mut axis = |pixels, subsampling| preprocess.push_axis(&mut table, pixels, subsampling, longest);
        let luma_x = axis(layout.width, 1);
        let luma_y = axis(layout.height, 1);
        let chroma_x = if subsampling_x == 1 { luma_x } else { axis(layout.width, subsampling_x) };
        let chroma_y = if subsampling_y == 1 { luma_y } else { axis(layout.height, subsampling_y) };
        let channels = std::array::from_fn(|index| {
            let ChannelLayout { plane, first, step } = channel_layouts[index];
            let (x, y) = if index == 0 { (luma_x, luma_y) } else { (chroma_x, chroma_y) };
            let row_bytes = layout.plane_sizes()[plane].0 as i32;
            let plane = layout.planes[plane];
            Channel { plane: plane.offset as i32, stride: plane.stride as i32, row_bytes, first, step, x, y }
        });
        let fits = |tile: &usize| {
            (0..preprocess.size).step_by(*tile).all(|left| {
                let right = (left + tile).min(preprocess.size) - 1;
                let span = |x: Axis| x.taps(&table, right).0 + x.count as usize - x.taps(&table, left).0;
                span(luma_x).max(span(chroma_x)) <= TILE_SAMPLES
            })
        };
        let params = Self {
            channels,
            to_rgb: layout.rgb_matrix(),
            scale: preprocess.std.map(|std| 1.0 / (255.0 * std)),
            bias: std::array::from_fn(|c| -preprocess.mean[c] / preprocess.std[c]),
            size: preprocess.size as i32,
            tile: (1..=preprocess.size.min(MAX_TILE_COLUMNS)).rev().find(fits).unwrap_or(0) as i32,
            round: preprocess.round.into(),
            picture_bytes: layout.bytes() as i32,
            table_len: table.len() as i32,
        };
        (params, table)
    }

    pub(super) fn out_len(&self) -> usize {
        3 * (self.size * self.size) as usize
    }
}

/// The picture that the resize kernel reads.
pub struct Picture<'a> {
    /// The frame, which the CPU back end reads directly.
    pub(super) frame: &'a Frame,
    /// On a GPU, the staging buffer for a frame that is not in GPU-visible memory.
    pub(super) pixels: &'a Buffer<u8>,
    /// On a GPU, a buffer that holds the device address of the pixels, which are in the frame or in `pixels`.
    pub(super) address: &'a Buffer<i64>,
}
