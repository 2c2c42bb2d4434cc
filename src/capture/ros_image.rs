//! Converts ROS image messages to frames.

use image::{DynamicImage, ImageDecoder};

use super::photos;
use crate::Frame;
use crate::frame::{Format, Layout, Plane};
use crate::message::ros::{self, CompressedImage, CompressedVideo, Header, Image};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    H264,
    H265,
}

impl Codec {
    /// Publishers write the codec's name or their encoder's, such as `libx264` or `hevc_nvenc`.
    fn of(format: &str) -> Option<Self> {
        let has = |names: [&str; 2]| names.iter().any(|name| format.to_lowercase().contains(name));
        if has(["264", "avc"]) { Some(Self::H264) } else { has(["265", "hevc"]).then_some(Self::H265) }
    }
}

/// What an image holds, ordered from the least suitable as a source of frames to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Depth,
    Grey,
    Colour,
}

/// A message of any of [`ros::PICTURES`].
pub enum Picture<'a> {
    Raw(Image<'a>),
    /// A file, such as a JPEG, and the format that its message gives.
    Compressed(&'a [u8], String),
    /// One access unit of a video, in Annex B.
    Packet(&'a [u8], Codec),
}

impl<'a> Picture<'a> {
    pub fn parse(message: &'a [u8]) -> Result<(Header, Self), String> {
        let video = || {
            ros::decode_whole(message).map(|CompressedVideo { header, data, format }| CompressedImage {
                header,
                format,
                data,
            })
        };
        let Some(CompressedImage { header, format, data }) = ros::decode_whole(message).or_else(video) else {
            let image: Image =
                ros::decode(message).ok_or("it is not an Image, a CompressedImage or a CompressedVideo")?;
            return Ok((image.header.clone(), Self::Raw(image)));
        };
        Ok(match Codec::of(&format) {
            Some(codec) => (header, Self::Packet(data, codec)),
            None => (header, Self::Compressed(data, format)),
        })
    }

    /// Its encoding or its format, as the message gives it.
    pub fn encoding(&self) -> String {
        match self {
            Self::Raw(image) => image.encoding.clone(),
            Self::Compressed(_, format) => format.clone(),
            Self::Packet(_, codec) => format!("{codec:?}"),
        }
    }

    /// Depth cameras and 16-bit grey cameras both send `mono16`, so there the topic's name decides.
    pub fn content(&self, topic: &str) -> Content {
        let wide_grey = if topic.to_lowercase().contains("depth") { Content::Depth } else { Content::Grey };
        let stored = |file: &[u8]| {
            let reader = image::ImageReader::new(std::io::Cursor::new(file)).with_guessed_format().ok()?;
            Some(reader.into_decoder().ok()?.color_type())
        };
        let encoding = self.encoding();
        match (self, encoding.split(';').next().unwrap_or_default()) {
            (_, "16UC1" | "32FC1" | "64FC1") => Content::Depth,
            (_, "mono16") => wide_grey,
            (_, "mono8" | "8UC1") => Content::Grey,
            (_, bayer) if bayer.starts_with("bayer") => Content::Colour,
            (Self::Compressed(file, _), _) => match stored(file) {
                Some(image::ColorType::L16) => wide_grey,
                Some(image::ColorType::L8) | None => Content::Grey,
                Some(_) => Content::Colour,
            },
            _ => Content::Colour,
        }
    }
}

/// How an encoding's samples make up a pixel.
#[derive(Clone, Copy)]
enum Samples {
    /// The number of channels, and the indices of red, green and blue among them.
    Interleaved(usize, [usize; 3]),
    /// A Bayer mosaic, with the column and the row of its first red pixel.
    Bayer([usize; 2]),
}

const GREY: Samples = Samples::Interleaved(1, [0; 3]);

/// Parses an encoding that is not YUV. It also returns the size of a sample, in bytes.
fn samples(encoding: &str) -> Option<(Samples, usize)> {
    let (name, bytes) = match encoding {
        "8UC1" => ("mono", 1),
        "8UC3" => ("bgr", 1),
        "8UC4" => ("bgra", 1),
        "16UC1" => ("mono", 2),
        _ if encoding.ends_with('8') => (encoding.strip_suffix('8')?, 1),
        _ => (encoding.strip_suffix("16")?, 2),
    };
    let samples = match name {
        "rgb" => Samples::Interleaved(3, [0, 1, 2]),
        "bgr" => Samples::Interleaved(3, [2, 1, 0]),
        "rgba" => Samples::Interleaved(4, [0, 1, 2]),
        "bgra" => Samples::Interleaved(4, [2, 1, 0]),
        "mono" => GREY,
        "bayer_rggb" => Samples::Bayer([0, 0]),
        "bayer_grbg" => Samples::Bayer([1, 0]),
        "bayer_gbrg" => Samples::Bayer([0, 1]),
        "bayer_bggr" => Samples::Bayer([1, 1]),
        _ => return None,
    };
    Some((samples, bytes))
}

impl Samples {
    fn count(self) -> usize {
        if let Self::Interleaved(count, _) = self { count } else { 1 }
    }

    /// Fills `frame` with RGB, demosaicing if need be. `data` has rows of 8-bit samples, `stride` apart.
    fn fill(self, data: &[u8], stride: usize, [width, height]: [usize; 2], frame: &mut Frame) {
        frame.fill(Layout::packed(Format::Rgb, width, height), &[], f64::NAN);
        // Of a pixel's own column and the next, the one with this parity; and likewise for rows.
        let beside = |at: usize, parity: usize, side: usize| match at + (at + parity) % 2 {
            found if found < side => found,
            found => found.saturating_sub(2),
        };
        for y in 0..height {
            match self {
                Self::Interleaved(count, order) => {
                    let pixels = data[y * stride..].chunks_exact(count).take(width);
                    frame.data.extend(pixels.flat_map(|pixel| order.map(|channel| pixel[channel])));
                }
                // Any two by two pixels hold one red, two greens and one blue.
                Self::Bayer([column, row]) => {
                    let [reds, blues] = [row, 1 - row].map(|parity| &data[beside(y, parity, height) * stride..]);
                    frame.data.extend((0..width).flat_map(|x| {
                        let [red, blue] = [column, 1 - column].map(|parity| beside(x, parity, width));
                        [reds[red], reds[blue].midpoint(blues[red]), blues[blue]]
                    }));
                }
            }
        }
    }
}

fn yuv(image: &Image, frame: &mut Frame) -> Result<(), String> {
    let [width, height, stride] = [image.width, image.height, image.step].map(|count| count as usize);
    let (format, size, swapped) = match image.encoding.as_str() {
        "yuv422_yuy2" | "yuyv" => (Format::Yuyv, 2, false),
        "yuv422" | "uyvy" => (Format::Yuyv, 2, true),
        "nv12" => (Format::Nv12, 1, false),
        other => {
            return Err(format!(
                "the encoding {other:?} is not RGB, BGR, mono, Bayer, YUYV, UYVY or NV12; convert it with image_proc"
            ));
        }
    };
    if !image.is_whole(size) {
        return Err(cut_short(image));
    }
    let mut layout = Layout::packed(format, width, height);
    layout.planes[..2].copy_from_slice(&[Plane { offset: 0, stride }, Plane { offset: stride * height, stride }]);
    if layout.bytes() > image.data.len() {
        return Err(cut_short(image));
    }
    frame.fill(layout, image.data, f64::NAN);
    if swapped {
        layout.swap_pairs(&mut frame.data);
    }
    Ok(())
}

fn cut_short(Image { data, width, height, .. }: &Image) -> String {
    format!("{} bytes do not hold {width}x{height}", data.len())
}

/// Turns one topic's pictures into frames.
#[derive(Default)]
pub struct Converter {
    /// Sensors put 10 to 16 bits in a 16-bit sample and do not say how many, so the brightest so far sets the scale.
    brightest: u16,
}

impl Converter {
    fn reduce_to_8_bits(&mut self, wide: impl Iterator<Item = u16> + Clone) -> Vec<u8> {
        self.brightest = wide.clone().fold(self.brightest, u16::max);
        let shift = 8u32.saturating_sub(self.brightest.leading_zeros());
        wide.map(|sample| (sample >> shift) as u8).collect()
    }

    /// `image_transport` compresses a Bayer mosaic as it is, as a grey picture, and says so in `format`.
    fn compressed(&mut self, file: &[u8], format: &str, frame: &mut Frame) -> Result<(), String> {
        let picture = photos::decode_within(file, photos::MAX_LIVE_PIXELS).map_err(|error| error.to_string())?;
        let size = [picture.width(), picture.height()].map(|side| side as usize);
        let grey = match picture {
            DynamicImage::ImageLuma8(grey) => grey.into_raw(),
            DynamicImage::ImageLuma16(wide) => self.reduce_to_8_bits(wide.iter().copied()),
            colour => {
                *frame = Frame::from_rgb(colour.into_rgb8(), f64::NAN);
                return Ok(());
            }
        };
        let named = format.split(';').next().and_then(samples).map(|(samples, _)| samples);
        let samples = named.filter(|samples| samples.count() == 1).unwrap_or(GREY);
        samples.fill(&grey, size[0], size, frame);
        Ok(())
    }

    fn raw(&mut self, image: &Image, frame: &mut Frame) -> Result<(), String> {
        let size @ [width, height] = [image.width, image.height].map(|side| side as usize);
        if width * height > photos::MAX_LIVE_PIXELS {
            let megapixels = photos::MAX_LIVE_PIXELS / 1_000_000;
            return Err(format!("{width}x{height} is past the limit of {megapixels} megapixels"));
        }
        let Some((samples, bytes)) = samples(&image.encoding) else { return yuv(image, frame) };
        if !image.is_whole(samples.count() * bytes) {
            return Err(cut_short(image));
        }
        let count = samples.count() * width;
        match bytes {
            1 => samples.fill(image.data, image.step as usize, size, frame),
            _ => {
                let read = if image.is_bigendian == 0 { u16::from_le_bytes } else { u16::from_be_bytes };
                let rows = image.data.chunks(image.step as usize).take(height);
                let wide = rows.flat_map(|row| row.as_chunks().0.iter().take(count).map(|&pair| read(pair)));
                samples.fill(&self.reduce_to_8_bits(wide), count, size, frame);
            }
        }
        Ok(())
    }

    /// Fills `frame`, and leaves its `t` NaN. A video packet depends on earlier ones, so it needs a `PacketDecoder`.
    pub fn convert(&mut self, picture: &Picture, frame: &mut Frame) -> Result<(), String> {
        match picture {
            Picture::Raw(image) => self.raw(image, frame),
            Picture::Compressed([], _) => Err("it is empty".into()),
            Picture::Compressed(file, format) if image::guess_format(file).is_ok() => {
                self.compressed(file, format, frame)
            }
            Picture::Compressed(_, format) => Err(format!(
                "it says that it is {format:?}, and holds no JPEG, PNG, H.264 or H.265; \
                 convert other formats with image_transport's republish"
            )),
            Picture::Packet(..) => Err("it is video, on a topic that began with whole pictures".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn convert(message: &[u8]) -> Result<Frame, String> {
        let mut frame = Frame::default();
        Converter::default().convert(&Picture::parse(message)?.1, &mut frame).map(|()| frame)
    }

    #[test]
    fn each_mosaic_gives_its_colour_at_every_pixel_whatever_its_depth() {
        for (pattern, bits) in ["rggb", "grbg", "gbrg", "bggr"].into_iter().zip([8, 10, 12, 16]) {
            let level = |x: usize, y: usize| match pattern.as_bytes()[y % 2 * 2 + x % 2] {
                b'r' => 200u16,
                b'g' => 100,
                _ => 50,
            };
            let data: &Vec<u8> = &(0..15).flat_map(|at| (level(at % 5, at / 5) << (bits - 8)).to_be_bytes()).collect();
            let header = Header::default();
            let encoding = format!("bayer_{pattern}16");
            let image = Image { header, height: 3, width: 5, encoding, is_bigendian: 1, step: 10, data };
            assert_eq!(convert(&ros::encode(&image)).unwrap().data, [200, 100, 50].repeat(15), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4096,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn a_damaged_message_is_refused_or_gives_a_frame_that_fits_its_pixels(
            encoding in prop::sample::select(
                &["rgb8", "bgra8", "mono8", "yuv422", "nv12", "mono16", "bayer_bggr8", "bayer_grbg16"][..]
            ),
            width in 0..6u32,
            height in 0..6u32,
            step in 0..24u32,
            length in 0..160usize,
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
        ) {
            let header = Header::default();
            let data = &vec![7; length];
            let image = Image { header, height, width, encoding: encoding.into(), is_bigendian: 0, step, data };
            let mut bytes = ros::encode(&image);
            prop_assert_eq!(ros::decode::<Image>(&bytes), Some(image));
            for (at, value) in damage {
                *at.get_mut(&mut bytes) = value;
            }
            if let Ok(mut frame) = convert(&bytes) {
                frame.t = 0.0;
                prop_assert!(frame.check().is_ok() && !frame.to_rgb(8).is_empty());
            }
        }
    }
}
