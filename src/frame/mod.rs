//! Pictures, and boxes on them.

mod calibration;
mod depth;
mod lens;
pub(crate) mod spatial;
pub(crate) mod storage;

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub(crate) use depth::Depth;
use image::RgbImage;
pub(crate) use lens::Lens;
pub(crate) use spatial::SpatialContext;
pub(crate) use storage::Storage;

pub use crate::rect::Rect;
use crate::{Error, Result};

/// The longest side of a picture, in pixels. It holds a 200-megapixel photo.
pub const MAX_SIDE: usize = 16_384;

/// How pixels lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A plane of Y, then a half-size plane of interleaved U and V.
    Nv12,
    /// A plane of Y, then half-size planes of U and of V.
    I420,
    /// Y, U, Y, V for each two pixels.
    Yuyv,
    /// Red, green and blue bytes.
    Rgb,
}

/// How Y, U and V become red, green and blue. The default is limited-range BT.601.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    /// The share of red in luma.
    pub kr: f32,
    /// The share of blue in luma.
    pub kb: f32,
    /// Whether luma spans 0 to 255 rather than 16 to 235.
    pub full_range: bool,
}

impl Default for Colour {
    fn default() -> Self {
        Self { kr: 0.299, kb: 0.114, full_range: false }
    }
}

/// Where a plane starts, and how far apart its rows are, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plane {
    /// The first row's place in the frame's data.
    pub offset: usize,
    /// From one row to the next, padding included.
    pub stride: usize,
}

/// All that is needed to read a frame's bytes as a picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// The pixel format.
    pub format: Format,
    /// Stored pixels across.
    pub width: usize,
    /// Stored pixels down.
    pub height: usize,
    /// The format's planes; the rest are ignored.
    pub planes: [Plane; 3],
    /// Ignored for RGB.
    pub colour: Colour,
    /// A pixel's width over its height.
    pub pixel_aspect: f32,
}

impl Layout {
    /// Planes that follow one another, with no padding.
    pub fn packed(format: Format, width: usize, height: usize) -> Self {
        let mut layout =
            Self { format, width, height, planes: Default::default(), colour: Colour::default(), pixel_aspect: 1.0 };
        let mut offset = 0;
        for (index, (stride, rows)) in layout.plane_sizes().into_iter().enumerate() {
            layout.planes[index] = Plane { offset, stride };
            offset += stride * rows;
        }
        layout
    }

    /// Each plane's used bytes per row, and rows.
    pub(crate) fn plane_sizes(&self) -> [(usize, usize); 3] {
        let width = self.width;
        let height = self.height;
        let half_width = width.div_ceil(2);
        let half_height = height.div_ceil(2);
        match self.format {
            Format::Nv12 => [(width, height), (2 * half_width, half_height), (0, 0)],
            Format::I420 => [(width, height), (half_width, half_height), (half_width, half_height)],
            Format::Yuyv => [(4 * half_width, height), (0, 0), (0, 0)],
            Format::Rgb => [(3 * width, height), (0, 0), (0, 0)],
        }
    }

    /// The bytes that a frame of this layout needs.
    pub fn bytes(&self) -> usize {
        let planes = self.planes.iter().zip(self.plane_sizes()).filter(|(_, (_, rows))| *rows > 0);
        let ends = planes.map(|(plane, (used, rows))| {
            plane.stride.saturating_mul(rows - 1).saturating_add(plane.offset).saturating_add(used)
        });
        ends.max().unwrap_or(0)
    }

    /// Rows for red, green and blue: a factor for each stored channel and an offset, on a scale of 0 to 255.
    pub(crate) fn rgb_matrix(&self) -> [[f32; 4]; 3] {
        if self.format == Format::Rgb {
            return [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
        }
        let kr = self.colour.kr;
        let kb = self.colour.kb;
        let kg = 1.0 - kr - kb;
        let (luma, black, chroma) =
            if self.colour.full_range { (1.0, 0.0, 1.0) } else { (255.0 / 219.0, 16.0, 255.0 / 224.0) };
        let red = 2.0 * (1.0 - kr) * chroma;
        let blue = 2.0 * (1.0 - kb) * chroma;
        [[0.0, red], [-blue * kb / kg, -red * kr / kg], [blue, 0.0]]
            .map(|[u, v]| [luma, u, v, -luma * black - 128.0 * (u + v)])
    }

    /// Makes YUYV of a picture in UYVY.
    pub(crate) fn swap_pairs(&self, bytes: &mut [u8]) {
        let rows = bytes.chunks_mut(self.planes[0].stride);
        rows.flat_map(|row| row.chunks_exact_mut(2)).for_each(<[u8]>::reverse);
    }

    /// The picture's height over its width, as it is shown.
    pub fn aspect(&self) -> f32 {
        self.height as f32 / (self.width as f32 * self.pixel_aspect)
    }
}

/// What makes a camera's picture upright: quarter turns clockwise, and then left and right swapped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Mount {
    pub quarters: u8,
    pub mirror: bool,
}

impl Mount {
    /// Whether the upright x runs along the stored y; and whether the upright x, and y, run against what they follow.
    pub fn axes(self) -> (bool, [bool; 2]) {
        (self.quarters % 2 == 1, [matches!(self.quarters, 1 | 2) != self.mirror, self.quarters >= 2])
    }

    /// The upright width and height for stored ones, or the other way round.
    pub fn sides(self, [width, height]: [usize; 2]) -> [usize; 2] {
        if self.axes().0 { [height, width] } else { [width, height] }
    }

    /// Where a step across the upright picture goes on the stored one.
    pub fn undo_vector(self, step: [f32; 2]) -> [f32; 2] {
        let (swaps, backwards) = self.axes();
        [0, 1].map(|axis| axis ^ usize::from(swaps)).map(|axis| if backwards[axis] { -step[axis] } else { step[axis] })
    }

    /// Where a box on the upright picture lies on the stored one.
    pub fn undo(self, Rect(rect): Rect) -> Rect {
        let (swaps, backwards) = self.axes();
        let edge = |i: usize| if backwards[i % 2] { 1.0 - rect[i ^ 2] } else { rect[i] };
        Rect(std::array::from_fn(|i| edge(i ^ usize::from(swaps))))
    }
}

/// One upright picture, and when it was taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Frame {
    /// How to read `data`.
    pub layout: Layout,
    /// The pixels.
    pub data: Vec<u8>,
    /// Its number in the stream, dropped frames counted.
    pub index: u64,
    /// Seconds from the first frame.
    pub t: f64,
    /// Unix time of capture, in nanoseconds.
    pub stamp_ns: u64,
    /// The same moment on the monotonic clock, from which latency is counted.
    pub captured: Instant,
    /// Set when it does not continue the frame before: after a loop or a reconnect.
    pub discontinuous: bool,
    /// For a frame that was sent or recorded: the stamp that it came with, on its sender's clock.
    pub sender_ns: Option<u64>,
    /// How it was made upright.
    pub(crate) mount: Mount,
    /// From its camera's `CameraInfo`, for the picture before it was made upright.
    pub(crate) lens: Option<Lens>,
    pub(crate) spatial: Option<Arc<SpatialContext>>,
    /// With this, `data` is empty. No frame that a user is given has it.
    pub(crate) storage: Option<storage::Shared>,
}

impl Default for Frame {
    fn default() -> Self {
        Self::new(Layout::packed(Format::Rgb, 0, 0), Vec::new(), 0.0)
    }
}

impl Frame {
    /// A picture captured now, `t` seconds into its stream.
    pub fn new(layout: Layout, data: Vec<u8>, t: f64) -> Self {
        Self {
            layout,
            data,
            index: 0,
            t,
            stamp_ns: unix_ns(),
            captured: Instant::now(),
            discontinuous: false,
            sender_ns: None,
            mount: Mount::default(),
            lens: None,
            spatial: None,
            storage: None,
        }
    }

    /// Makes this the picture just captured, in the allocation that it already has.
    pub fn fill(&mut self, layout: Layout, data: &[u8], t: f64) {
        let mut reused = std::mem::take(&mut self.data);
        reused.clear();
        reused.extend_from_slice(data);
        *self = Self::new(layout, reused, t);
    }

    /// One pixel's stored channels, from the frame's `bytes`.
    fn channels(&self, bytes: &[u8], x: usize, y: usize) -> [u8; 3] {
        let planes = &self.layout.planes;
        let at = |plane: usize, x: usize, y: usize| bytes[planes[plane].offset + y * planes[plane].stride + x];
        match self.layout.format {
            Format::Nv12 => [at(0, x, y), at(1, x & !1, y / 2), at(1, x | 1, y / 2)],
            Format::I420 => [at(0, x, y), at(1, x / 2, y / 2), at(2, x / 2, y / 2)],
            Format::Yuyv => [at(0, 2 * x, y), at(0, x / 2 * 4 + 1, y), at(0, x / 2 * 4 + 3, y)],
            Format::Rgb => [0, 1, 2].map(|colour| at(0, 3 * x + colour, y)),
        }
    }

    /// The pixels at the middles of a grid's cells, in RGB and row by row.
    pub(crate) fn sampled(&self, [across, down]: [usize; 2]) -> impl Iterator<Item = [u8; 3]> {
        let matrix = self.layout.rgb_matrix();
        let bytes = self.bytes();
        let middle = |cell: usize, cells: usize, pixels: usize| (2 * cell + 1) * pixels / (2 * cells);
        (0..down).flat_map(move |row| (0..across).map(move |column| (column, row))).map(move |(column, row)| {
            let x = middle(column, across, self.layout.width);
            let y = middle(row, down, self.layout.height);
            let [a, b, c] = self.channels(bytes, x, y).map(f32::from);
            matrix.map(|m| (m[0] * a + m[1] * b + m[2] * c + m[3] + 0.5) as u8)
        })
    }

    /// The picture in RGB with square pixels, scaled down if a side is longer than `longest`.
    pub(crate) fn to_rgb(&self, longest: usize) -> RgbImage {
        let Layout { width, height, pixel_aspect, .. } = self.layout;
        let shown = [width as f32 * pixel_aspect, height as f32];
        let scale = (longest as f32 / shown[0].max(shown[1])).min(1.0);
        let [across, down] = shown.map(|side| (side * scale).round().max(1.0) as u32);
        let covered = |index: u32, count: u32, stored: usize| {
            let [first, next] = [index, index + 1].map(|index| index as usize * stored / count as usize);
            first..next.max(first + 1)
        };
        let matrix = self.layout.rgb_matrix();
        let bytes = self.bytes();
        RgbImage::from_fn(across, down, |x, y| {
            let columns = covered(x, across, width);
            let rows = covered(y, down, height);
            let mut sum = [0.0; 3];
            let count = (columns.len() * rows.len()) as f32;
            for values in rows.flat_map(|y| columns.clone().map(move |x| self.channels(bytes, x, y))) {
                sum = [0, 1, 2].map(|channel| sum[channel] + f32::from(values[channel]));
            }
            matrix.map(|m| ((m[0] * sum[0] + m[1] * sum[1] + m[2] * sum[2]) / count + m[3] + 0.5) as u8).into()
        })
    }

    pub(crate) fn from_rgb(picture: RgbImage, t: f64) -> Self {
        let layout = Layout::packed(Format::Rgb, picture.width() as usize, picture.height() as usize);
        Self::new(layout, picture.into_raw(), t)
    }

    /// Refuses a frame whose layout does not fit its data, so that no kernel reads past it.
    pub(crate) fn check(&self) -> Result<()> {
        let Layout { width, height, pixel_aspect, .. } = self.layout;
        let needed = self.layout.bytes();
        let fault = if width.min(height) == 0 || width.max(height) > MAX_SIDE {
            format!("is outside the limit of 1 to {MAX_SIDE} pixels a side")
        } else if needed > self.size() || needed > i32::MAX as usize {
            format!("needs {needed} bytes and has {}", self.size())
        } else if !(pixel_aspect.is_finite() && pixel_aspect > 0.0 && self.t.is_finite()) {
            format!("has a pixel aspect of {pixel_aspect} and a time of {}", self.t)
        } else {
            return Ok(());
        };
        Err(Error::Source(format!("a picture of {width}x{height} {fault}")))
    }
}

/// The wall clock, in nanoseconds since 1970.
pub(crate) fn unix_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
