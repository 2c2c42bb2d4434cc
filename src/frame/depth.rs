//! Decodes ROS depth images, and back-projects a box to a 3D point.

use std::borrow::Cow;

use super::Lens;
use crate::Rect;
use crate::message::ros::{self, CompressedImage, Header, Image};

/// Depth is sampled on a square grid with this many points a side, over the middle half of a box.
const GRID: usize = 15;
/// More than this share of the samples must be inliers. Fewer means holes, or that the middle of the box shows as much
/// background as object.
const MIN_INLIER_SHARE: f32 = 0.5;
/// An inlier is within this fraction of the median depth.
const INLIER_TOLERANCE: f32 = 0.15;
/// 16-bit depth saturates at 65.535 m.
const RANGE_M: std::ops::Range<f32> = 0.01..65.0;

/// How a pixel's value converts to metres.
#[derive(Clone, Copy)]
enum Unit {
    Millimetres,
    Metres,
    /// `compressedDepth` stores a float's depth as the 16 bits of `a / depth + b`.
    Inverse {
        a: f32,
        b: f32,
    },
}

impl Unit {
    fn of(image: &Image) -> Result<Self, String> {
        let unit = match image.encoding.as_str() {
            "16UC1" | "mono16" => Self::Millimetres,
            "32FC1" => Self::Metres,
            other => return Err(format!("its encoding is {other:?}, not 16UC1 or 32FC1")),
        };
        if image.is_whole(unit.bytes()) { Ok(unit) } else { Err("it is cut short".into()) }
    }

    fn bytes(self) -> usize {
        if let Self::Metres = self { 4 } else { 2 }
    }
}

/// Finds the PNG file in a `CompressedImage`. `compressedDepth` puts a 12-byte header before it: a format number, and
/// the quantisation parameters `a` and `b`.
fn png<'a>(image: &CompressedImage<'a>) -> Result<(Unit, &'a [u8]), String> {
    let is_png = |bytes: &[u8]| image::guess_format(bytes).is_ok_and(|format| format == image::ImageFormat::Png);
    match image.data.split_first_chunk::<12>() {
        _ if is_png(image.data) => Ok((Unit::Millimetres, image.data)),
        Some((start, file)) if is_png(file) => {
            let [_, a, b] = bytemuck::pod_read_unaligned::<[f32; 3]>(start);
            Ok((if image.format.starts_with("32FC1") { Unit::Inverse { a, b } } else { Unit::Millimetres }, file))
        }
        _ => Err(format!("its format is {:?}, and compressed depth is read only from PNG", image.format)),
    }
}

/// A depth image, still serialised. It is decoded only if its frame becomes a keyframe.
pub struct Depth {
    pub header: Header,
    message: Vec<u8>,
}

impl Depth {
    /// Takes a `sensor_msgs/Image` or `CompressedImage`.
    pub fn new(message: Vec<u8>) -> Result<Self, String> {
        let header = match (ros::decode_whole::<CompressedImage>(&message), ros::decode::<Image>(&message)) {
            (Some(compressed), _) => png(&compressed).map(|_| compressed.header),
            (None, Some(raw)) => Unit::of(&raw).map(|_| raw.header),
            (None, None) => Err("it is not an Image or a CompressedImage".into()),
        }?;
        Ok(Self { header, message })
    }

    pub fn decode(&self) -> Result<DepthMap<'_>, String> {
        if let Some(compressed) = ros::decode_whole::<CompressedImage>(&self.message) {
            let (unit, file) = png(&compressed)?;
            let picture = image::load_from_memory(file).map_err(|error| error.to_string())?;
            let pixels = picture.as_luma16().ok_or("its PNG is not 16-bit grey")?;
            let [width, height] = [pixels.width(), pixels.height()].map(|side| side as usize);
            let data = pixels.iter().flat_map(|value| value.to_le_bytes()).collect();
            return Ok(DepthMap { width, height, step: 2 * width, is_big_endian: false, unit, data });
        }
        let image: Image = ros::decode(&self.message).ok_or("it is not an Image")?;
        let [width, height, step] = [image.width, image.height, image.step].map(|count| count as usize);
        let is_big_endian = image.is_bigendian != 0;
        Ok(DepthMap { width, height, step, is_big_endian, unit: Unit::of(&image)?, data: image.data.into() })
    }
}

/// A decoded depth image.
pub struct DepthMap<'a> {
    pub width: usize,
    pub height: usize,
    step: usize,
    is_big_endian: bool,
    unit: Unit,
    data: Cow<'a, [u8]>,
}

impl DepthMap<'_> {
    fn metres(&self, [x, y]: [f32; 2]) -> Option<f32> {
        let [x, y] = [(x, self.width), (y, self.height)].map(|(at, side)| ((at * side as f32) as usize).min(side - 1));
        let size = self.unit.bytes();
        let value = match (&self.data[y * self.step + x * size..][..size], self.is_big_endian) {
            (&[a, b], false) | (&[b, a], true) => f32::from(u16::from_le_bytes([a, b])),
            (&[a, b, c, d], false) | (&[d, c, b, a], true) => f32::from_le_bytes([a, b, c, d]),
            _ => return None,
        };
        let metres = match self.unit {
            Unit::Millimetres => value / 1000.0,
            Unit::Metres => value,
            Unit::Inverse { a, b } => a / (value - b),
        };
        (value > 0.0 && RANGE_M.contains(&metres)).then_some(metres)
    }

    /// Back-projects the centre of a box at its median depth, to a point in the camera's optical frame.
    pub fn point(&self, lens: &Lens, Rect(rect): Rect) -> Option<[f32; 3]> {
        let along = |axis: usize, share: f32| rect[axis] + share * (rect[axis + 2] - rect[axis]);
        let share = |index: usize| 0.25 + 0.5 * index as f32 / (GRID - 1) as f32;
        let mut found: Vec<f32> = (0..GRID * GRID)
            .filter_map(|at| self.metres([along(0, share(at % GRID)), along(1, share(at / GRID))]))
            .collect();
        found.sort_by(f32::total_cmp);
        let z = *found.get(found.len() / 2)?;
        let inliers = found.iter().filter(|other| (*other - z).abs() <= INLIER_TOLERANCE * z).count();
        let [right, down, forward] = lens.unproject([0, 1].map(|axis| along(axis, 0.5) - 0.5))?;
        (inliers as f32 > MIN_INLIER_SHARE * (GRID * GRID) as f32 && forward > 0.0).then_some([
            right / forward * z,
            down / forward * z,
            z,
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: Rect = Rect([0.0, 0.0, 1.0, 1.0]);

    /// The point in millimetres, for a depth that varies by column.
    fn point(millimetres: impl Fn(usize) -> u16, rect: Rect) -> Option<[i32; 3]> {
        let data = (0..100 * 100).flat_map(|at| millimetres(at % 100).to_be_bytes()).collect();
        let map = DepthMap { width: 100, height: 100, step: 200, is_big_endian: true, unit: Unit::Millimetres, data };
        let k = [50.0, 0.0, 49.5, 0.0, 50.0, 49.5, 0.0, 0.0, 1.0];
        let info = ros::encode(&(Header::default(), [100u32; 2], "", Vec::<f64>::new(), k, [0.0f64; 21], [0u32; 6]));
        let lens = Lens::from_camera_info(&ros::decode(&info).unwrap(), false).unwrap();
        Some(map.point(&lens, rect)?.map(|metres| (metres * 1e3).round() as i32))
    }

    #[test]
    fn depth_that_is_missing_saturated_or_scattered_gives_no_point() {
        assert_eq!(point(|_| 2000, Rect([0.5, 0.0, 1.0, 0.5])), Some([1000, -1000, 2000]));
        assert_eq!(point(|x| if x % 5 == 0 { 0 } else { 2000 }, WHOLE), Some([0, 0, 2000]));
        assert_eq!(point(|x| if x < 60 { 0 } else { 2000 }, WHOLE), None);
        assert_eq!(point(|_| u16::MAX, WHOLE), None);
        assert_eq!(point(|x| [1000, 2000, 4000][(x / 17 + 1) % 3], WHOLE), None);
    }
}
