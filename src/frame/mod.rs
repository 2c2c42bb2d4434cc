//! A camera frame, the layout of its pixels, and boxes on it.

mod calibration;
mod depth;
mod layout;
mod lens;
mod mount;
pub(crate) mod spatial;
pub(crate) mod storage;

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub(crate) use depth::Depth;
use image::RgbImage;
pub use layout::{Colour, Format, Layout, MAX_SIDE, Plane};
pub(crate) use lens::Lens;
pub(crate) use mount::Mount;
pub(crate) use spatial::SpatialContext;
use storage::Shared;
pub(crate) use storage::Storage;

pub use crate::rect::Rect;
use crate::{Error, Result};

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
    /// The transform that made it upright.
    pub(crate) mount: Mount,
    /// The intrinsics in its camera's `CameraInfo`. They describe the picture before it was made upright.
    pub(crate) lens: Option<Lens>,
    /// Its depth picture and camera pose, for a source that may have them.
    pub(crate) spatial: Option<Arc<SpatialContext>>,
    /// Holds the pixels, in place of `data`, where the GPU reads them. It is never set on a frame that a user is given.
    pub(crate) storage: Option<Shared>,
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

    /// Replaces this frame with a picture captured now, and reuses its allocation.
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

    /// Samples the pixel at the centre of each cell of a grid, in RGB and in row-major order.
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

    /// Converts to RGB with square pixels. If a side exceeds `longest`, it is scaled down with a box filter.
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

// Access to the pixels, whether they are in `data` or in shared storage.
impl Frame {
    /// The pixels that `layout` describes, for the CPU, wherever they are kept.
    pub(crate) fn bytes(&self) -> &[u8] {
        self.storage.as_ref().map_or(&self.data, |storage| storage.0.bytes())
    }

    /// The length of [`Self::bytes`].
    fn size(&self) -> usize {
        self.storage.as_ref().map_or(self.data.len(), |storage| storage.0.size())
    }

    /// The address at which CUDA reads the same bytes with no copy, if it can. It is valid while this frame lives.
    pub(crate) fn device_address(&self) -> Option<u64> {
        self.storage.as_ref().map(|storage| storage.0.device_address())
    }

    /// A copy that is safe to keep for a long time. Unlike a clone, it never holds one of a camera's own buffers.
    pub(crate) fn retained(&self) -> Self {
        let Some(borrowed) = self.storage.as_ref().filter(|storage| storage.0.is_borrowed()) else {
            return self.clone();
        };
        match borrowed.0.pooled_copy() {
            Some(copy) => self.with_pixels(Vec::new(), Some(Shared::new(copy))),
            None => self.with_pixels(self.bytes().to_vec(), None),
        }
    }

    /// Copies this frame into `plain`, with the pixels in `data`, and reuses that allocation.
    pub(crate) fn copy_to(&self, plain: &mut Self) {
        let mut data = std::mem::take(&mut plain.data);
        data.clear();
        data.extend_from_slice(self.bytes());
        *plain = self.with_pixels(data, None);
    }

    /// Takes the pixels as an owned buffer. They are copied if they are in shared storage.
    pub(crate) fn into_bytes(self) -> Vec<u8> {
        self.storage.map_or(self.data, |storage| storage.0.bytes().to_vec())
    }

    /// Replaces the pixels with those in `storage`.
    pub(crate) fn store(&mut self, storage: Arc<dyn Storage>) {
        self.data.clear();
        self.storage = Some(Shared::new(storage));
    }

    /// Releases the shared storage, so that the pixels are those in `data`.
    pub(crate) fn release(&mut self) {
        self.storage = None;
    }

    fn with_pixels(&self, data: Vec<u8>, storage: Option<Shared>) -> Self {
        Self { data, storage, spatial: self.spatial.clone(), ..*self }
    }
}

/// The wall clock, in nanoseconds since 1970.
pub(crate) fn unix_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
