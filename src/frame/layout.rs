//! Pixel formats, and how a picture's planes lie in memory.

/// The longest side of a picture, in pixels. It holds a 200-megapixel photo.
pub const MAX_SIDE: usize = 16_384;

/// A pixel format.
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

/// The colour matrix and range that convert YUV to RGB. The default is limited-range BT.601.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    /// The weight of red in luma.
    pub kr: f32,
    /// The weight of blue in luma.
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
    /// The offset of the first row in the frame's data.
    pub offset: usize,
    /// The distance from one row to the next, padding included.
    pub stride: usize,
}

/// All that is needed to read a frame's bytes as a picture.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    /// The pixel format.
    pub format: Format,
    /// The width in stored pixels.
    pub width: usize,
    /// The height in stored pixels.
    pub height: usize,
    /// The format's planes; the rest are ignored.
    pub planes: [Plane; 3],
    /// How YUV converts to RGB. It is ignored for an RGB format.
    pub colour: Colour,
    /// A pixel's width over its height.
    pub pixel_aspect: f32,
}

impl Layout {
    /// A layout whose planes follow one another, with no padding.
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

    /// For each plane, the bytes that a row uses and the number of rows.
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

    /// The affine map from the stored channels to RGB, on a scale of 0 to 255. A row is three factors and an offset.
    pub(crate) fn rgb_matrix(&self) -> [[f32; 4]; 3] {
        if self.format == Format::Rgb {
            return [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 0.0]];
        }
        let kr = self.colour.kr;
        let kb = self.colour.kb;
        let kg = 1.0 - kr - kb;
        let luma = if self.colour.full_range { 1.0 } else { 255.0 / 219.0 };
        let black = if self.colour.full_range { 0.0 } else { 16.0 };
        let chroma = if self.colour.full_range { 1.0 } else { 255.0 / 224.0 };
        let red = 2.0 * (1.0 - kr) * chroma;
        let blue = 2.0 * (1.0 - kb) * chroma;
        [[0.0, red], [-blue * kb / kg, -red * kr / kg], [blue, 0.0]]
            .map(|[u, v]| [luma, u, v, -luma * black - 128.0 * (u + v)])
    }

    /// Converts UYVY to YUYV in place.
    pub(crate) fn swap_pairs(&self, bytes: &mut [u8]) {
        let rows = bytes.chunks_mut(self.planes[0].stride);
        rows.flat_map(|row| row.chunks_exact_mut(2)).for_each(<[u8]>::reverse);
    }

    /// The picture's height over its width, as it is shown.
    pub fn aspect(&self) -> f32 {
        self.height as f32 / (self.width as f32 * self.pixel_aspect)
    }
}
