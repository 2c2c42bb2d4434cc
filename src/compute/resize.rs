//! From a frame's layout and a model's preprocessing to what the resize kernel needs.
//!
//! Colour conversion is affine, so the kernel filters Y, U and V where they lie and converts
//! only the output's pixels. The filters are Pillow's, which the models were trained with.

use bytemuck::{Pod, Zeroable};
use serde::Deserialize;

use super::{Buffer, Device, Transfer};
use crate::Result;
use crate::frame::{Format, Frame, Layout};

/// Source samples of one channel that a CUDA block holds in shared memory.
pub(super) const TILE_SAMPLES: usize = 1024;
/// On a GPU a preprocessor starts with room for this many bytes and taps. That holds a stored picture and any crop of it,
/// so that queries allocate nothing.
const FIRST_ROOM: [usize; 2] = [3 << 20, 1 << 16];

/// An anti-aliased resampling filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    /// Linear.
    #[default]
    Triangle,
    /// Catmull-Rom.
    Bicubic,
    /// Three lobes.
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

    /// For each of `outputs`, its first source sample and its weights. The `samples` span `extent`,
    /// which is half a sample less than their count for the chroma of an odd-sized picture.
    fn taps(self, samples: usize, extent: f64, outputs: usize) -> Vec<(usize, Vec<f64>)> {
        let scale = extent / outputs as f64;
        let width = scale.max(1.0);
        let one = |output: usize| {
            let centre = (output as f64 + 0.5) * scale;
            let first = (centre - self.support() * width + 0.5).max(0.0) as usize;
            let end = ((centre + self.support() * width + 0.5) as usize).min(samples);
            let weights: Vec<f64> = (first..end).map(|i| self.at((i as f64 + 0.5 - centre) / width)).collect();
            let sum: f64 = weights.iter().sum();
            (first, weights.iter().map(|weight| weight / sum).collect())
        };
        (0..outputs).map(one).collect()
    }
}

/// How a network wants its pictures: squeezed to a square, and normalised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preprocess {
    /// The square's side, in pixels.
    pub size: usize,
    /// The resampling filter.
    pub filter: Filter,
    /// SmolVLM first scales the longest side to this. The two resamplings are folded into one.
    pub via_longest_side: Option<usize>,
    /// Whether to round to whole byte values, as a resize of bytes does.
    pub round: bool,
    /// Taken from each of red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub std: [f32; 3],
}

impl Preprocess {
    /// Appends one axis to `table`, as rows of a first sample and a fixed number of weights.
    fn push_axis(&self, table: &mut Vec<f32>, pixels: usize, subsampling: usize, longest: usize) -> Axis {
        let samples = pixels.div_ceil(subsampling);
        let extent = pixels as f64 / subsampling as f64;
        let taps = match self.via_longest_side {
            None => self.filter.taps(samples, extent, self.size),
            Some(side) => {
                let middle = (side * pixels / longest).max(1).next_multiple_of(2);
                fold(&self.filter.taps(samples, extent, middle), &self.filter.taps(middle, middle as f64, self.size))
            }
        };
        let count = taps.iter().map(|(_, weights)| weights.len()).max().unwrap_or(0);
        let axis = Axis { table: table.len() as i32, count: count as i32 };
        for (first, weights) in taps {
            let start = first.min(samples - count);
            table.push(start as f32);
            let weight = |i: usize| i.checked_sub(first).and_then(|i| weights.get(i)).map_or(0.0, |&w| w as f32);
            table.extend((start..start + count).map(weight));
        }
        axis
    }
}

/// The taps that do `first` and then `second`.
fn fold(first: &[(usize, Vec<f64>)], second: &[(usize, Vec<f64>)]) -> Vec<(usize, Vec<f64>)> {
    let one = |(start, outer): &(usize, Vec<f64>)| {
        let origin = first[*start].0;
        let mut folded = Vec::new();
        for (weight, (from, inner)) in outer.iter().zip(&first[*start..]) {
            folded.resize(folded.len().max(from - origin + inner.len()), 0.0);
            for (sum, inner) in folded[from - origin..].iter_mut().zip(inner) {
                *sum += weight * inner;
            }
        }
        (origin, folded)
    };
    second.iter().map(one).collect()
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

/// Sample (x, y) of a channel is the byte at `plane + y * stride + first + x * step`.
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
    /// Rows for red, green and blue: three factors and an offset, on a scale of 0 to 255.
    pub(super) to_rgb: [[f32; 4]; 3],
    pub(super) scale: [f32; 3],
    pub(super) bias: [f32; 3],
    pub(super) size: i32,
    /// Output columns for each CUDA block.
    pub(super) tile: i32,
    pub(super) round: i32,
    pub(super) picture_bytes: i32,
    pub(super) table_len: i32,
}

impl ResizeParams {
    pub(super) fn plan(layout: &Layout, wanted: &Preprocess) -> (Self, Vec<f32>) {
        // Plane, first byte and step of each channel; then the chroma's subsampling in x and y.
        let (places, chroma) = match layout.format {
            Format::Nv12 => ([(0, 0, 1), (1, 0, 2), (1, 1, 2)], [2, 2]),
            Format::I420 => ([(0, 0, 1), (1, 0, 1), (2, 0, 1)], [2, 2]),
            Format::Yuyv => ([(0, 0, 2), (0, 1, 4), (0, 3, 4)], [2, 1]),
            Format::Rgb => ([(0, 0, 3), (0, 1, 3), (0, 2, 3)], [1, 1]),
        };
        let mut table = Vec::new();
        let longest = layout.width.max(layout.height);
        let mut axis = |pixels, subsampling| wanted.push_axis(&mut table, pixels, subsampling, longest);
        let luma_x = axis(layout.width, 1);
        let luma_y = axis(layout.height, 1);
        let chroma_x = if chroma[0] == 1 { luma_x } else { axis(layout.width, chroma[0]) };
        let chroma_y = if chroma[1] == 1 { luma_y } else { axis(layout.height, chroma[1]) };
        let channels = std::array::from_fn(|index| {
            let (plane, first, step) = places[index];
            let (x, y) = if index == 0 { (luma_x, luma_y) } else { (chroma_x, chroma_y) };
            let row_bytes = layout.plane_sizes()[plane].0 as i32;
            let plane = layout.planes[plane];
            Channel { plane: plane.offset as i32, stride: plane.stride as i32, row_bytes, first, step, x, y }
        });
        let fits = |tile: &usize| {
            (0..wanted.size).step_by(*tile).all(|left| {
                let right = (left + tile).min(wanted.size) - 1;
                let span = |x: Axis| x.taps(&table, right).0 + x.count as usize - x.taps(&table, left).0;
                span(luma_x).max(span(chroma_x)) <= TILE_SAMPLES
            })
        };
        let params = Self {
            channels,
            to_rgb: layout.rgb_matrix(),
            scale: wanted.std.map(|std| 1.0 / (255.0 * std)),
            bias: std::array::from_fn(|c| -wanted.mean[c] / wanted.std[c]),
            size: wanted.size as i32,
            tile: (1..=wanted.size.min(128)).rev().find(fits).unwrap_or(0) as i32,
            round: wanted.round.into(),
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
    /// The CPU reads it where it is.
    pub(super) frame: &'a Frame,
    /// For a GPU: a copy of a frame that it could not read where it was.
    pub(super) pixels: &'a Buffer<u8>,
    /// For a GPU: where the pixels are, be it there or in the frame.
    pub(super) address: &'a Buffer<i64>,
}

/// Turns frames into one network's input. It allocates only for a frame that is larger than any before.
pub struct Preprocessor {
    wanted: Preprocess,
    layout: Option<Layout>,
    params: ResizeParams,
    pixels: Buffer<u8>,
    address: Buffer<i64>,
    taps: Buffer<f32>,
    out: Buffer<f32>,
}

impl Preprocessor {
    /// For a network that wants its pictures so.
    pub fn new(device: &dyn Device, wanted: Preprocess) -> Result<Self> {
        Ok(Self {
            wanted,
            layout: None,
            params: ResizeParams::default(),
            pixels: device.alloc_shared(if device.is_gpu() { FIRST_ROOM[0] } else { 0 })?,
            address: device.alloc_shared(1)?,
            taps: device.alloc(FIRST_ROOM[1])?,
            out: device.alloc(3 * wanted.size * wanted.size)?,
        })
    }

    /// Hands a frame to the device. One that is in the GPU's memory is read there, so the caller must wait for
    /// the device before it lets go of the frame.
    pub fn upload(&mut self, device: &dyn Device, frame: &Frame) -> Result<()> {
        frame.check()?;
        if self.layout != Some(frame.layout) {
            let (params, table) = ResizeParams::plan(&frame.layout, &self.wanted);
            if self.taps.count() < table.len() {
                self.taps = device.alloc(table.len())?;
            }
            device.write(&table, &mut self.taps)?;
            self.params = params;
            self.layout = Some(frame.layout);
        }
        if !device.is_gpu() {
            return Ok(());
        }
        if let Some(in_place) = frame.device_address() {
            return device.write(&[in_place.cast_signed()], &mut self.address);
        }
        let bytes = frame.layout.bytes();
        if self.pixels.count() < bytes {
            self.pixels = device.alloc_shared(bytes)?;
        }
        device.write(&frame.bytes()[..bytes], &mut self.pixels)?;
        device.write(&[self.pixels.bytes.gpu(bytes)?.address().cast_signed()], &mut self.address)
    }

    /// Runs the kernel on `frame`, which is the one last uploaded.
    pub fn resize(&mut self, device: &mut dyn Device, frame: &Frame) -> Result<&Buffer<f32>> {
        let picture = Picture { frame, pixels: &self.pixels, address: &self.address };
        device.resize(&self.params, &picture, &self.taps, &mut self.out)?;
        Ok(&self.out)
    }

    /// Both steps.
    pub fn run(&mut self, device: &mut dyn Device, frame: &Frame) -> Result<&Buffer<f32>> {
        self.upload(device, frame)?;
        self.resize(device, frame)
    }
}
