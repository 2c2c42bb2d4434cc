//! JPEG encoding with GStreamer's `jpegenc` (libjpeg-turbo), which takes a camera's YUV as it is and has SIMD on x86-64
//! and on ARM. [`Encoder`] is for video, and halves the chroma resolution. [`encode_rgb`] is for stills, and keeps it.

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::{AppSink, AppSrc};
use gstreamer_video::{self as video, VideoColorMatrix, VideoColorRange, VideoFormat, VideoInfo};
use image::RgbImage;

use super::pipeline;
use crate::frame::{Format, Layout};
use crate::{Error, Frame, Result};

const ENCODE_TIMEOUT: gst::ClockTime = gst::ClockTime::from_seconds(10);
/// libjpeg's limit on a side, in pixels. It ends the process if it is given more.
const MAX_JPEG_SIDE: u32 = 65_500;
/// The side of a DCT block, in pixels.
const BLOCK: usize = 8;
/// JFIF's matrix from RGB to Y, Cb and Cr, in 16.16 fixed point. The last column is the offset, with rounding.
const RGB_TO_YCBCR: [[i32; 4]; 3] =
    [[19_595, 38_470, 7_471, 0x8000], [-11_059, -21_709, 32_768, 0x80_7fff], [32_768, -27_439, -5_329, 0x80_7fff]];

/// Why a picture could not be encoded.
#[derive(Debug, thiserror::Error)]
enum EncodeError {
    #[error("it is outside the limit of 1 to {MAX_JPEG_SIDE} pixels a side")]
    Size,
    #[error("GStreamer's jpegenc is missing or cannot be loaded ({0}); install gstreamer1.0-plugins-good")]
    NoEncoder(#[source] gst::glib::BoolError),
    #[error("{0}")]
    Gstreamer(#[from] gst::glib::BoolError),
    #[error("{0}")]
    Link(#[from] gst::PadLinkError),
    #[error("{0}")]
    Start(#[from] gst::StateChangeError),
    #[error("{0}")]
    Flow(#[from] gst::FlowError),
    #[error("its pixel aspect ratio is out of range")]
    PixelAspect,
    #[error("no picture came")]
    NoOutput,
}

/// A pipeline that encodes a sequence of frames, in any layout.
pub struct Encoder {
    pipeline: gst::Pipeline,
    feed: AppSrc,
    sink: AppSink,
}

fn full_range(matrix: VideoColorMatrix) -> video::VideoColorimetry {
    let transfer = video::VideoTransferFunction::Unknown;
    video::VideoColorimetry::new(VideoColorRange::Range0_255, matrix, transfer, video::VideoColorPrimaries::Unknown)
}

fn caps(layout: &Layout) -> Result<(VideoFormat, gst::Caps), EncodeError> {
    let yuv_matrix = if layout.colour.kr < 0.25 { VideoColorMatrix::Bt709 } else { VideoColorMatrix::Bt601 };
    let (format, matrix) = match layout.format {
        Format::Rgb => (VideoFormat::Rgb, VideoColorMatrix::Rgb),
        Format::Nv12 => (VideoFormat::Nv12, yuv_matrix),
        Format::I420 => (VideoFormat::I420, yuv_matrix),
        Format::Yuyv => (VideoFormat::Yuy2, yuv_matrix),
    };
    let colours = full_range(matrix);
    let info = VideoInfo::builder(format, layout.width as u32, layout.height as u32).colorimetry(&colours);
    let pixel_aspect = gst::Fraction::approximate_f32(layout.pixel_aspect).ok_or(EncodeError::PixelAspect)?;
    Ok((format, info.par(pixel_aspect).build()?.to_caps()?))
}

/// Expands limited-range YUV. `videoconvert` leaves the range as it is unless the matrix changes too.
fn stretch_to_full_range(layout: &Layout, data: &mut [u8]) {
    let table = |zero: f32, span: f32, to: f32| {
        std::array::from_fn::<u8, 256, _>(|value| ((value as f32 - zero) * 255.0 / span + to + 0.5) as u8)
    };
    let luma = table(16.0, 219.0, 0.0);
    let chroma = table(128.0, 224.0, 128.0);
    for (index, (plane, (used, rows))) in layout.planes.iter().zip(layout.plane_sizes()).enumerate() {
        // The lookup tables for a row's even and odd bytes.
        let tables = match (index, layout.format) {
            (0, Format::Yuyv) => [&luma, &chroma],
            (0, _) => [&luma, &luma],
            _ => [&chroma, &chroma],
        };
        for row in 0..rows {
            let samples = data[plane.offset + row * plane.stride..][..used].iter_mut().enumerate();
            samples.for_each(|(at, sample)| *sample = tables[at % 2][usize::from(*sample)]);
        }
    }
}

fn sample(frame: Frame) -> Result<gst::Sample, EncodeError> {
    let layout = frame.layout;
    let mut data = frame.into_bytes();
    let (format, caps) = caps(&layout)?;
    let [width, height] = [layout.width, layout.height].map(|side| side as u32);
    if layout.format != Format::Rgb && !layout.colour.full_range {
        stretch_to_full_range(&layout, &mut data);
    }
    // GStreamer wants room for rows that are a multiple of four bytes, and for a last row with its padding.
    data.resize(data.len().max(VideoInfo::from_caps(&caps)?.size()) + layout.planes[0].stride, 0);
    let planes = &layout.planes[..layout.plane_sizes().iter().filter(|(_, rows)| *rows > 0).count()];
    let (offsets, strides): (Vec<_>, Vec<_>) = planes.iter().map(|plane| (plane.offset, plane.stride as i32)).unzip();
    let mut buffer = gst::Buffer::from_mut_slice(data);
    let flags = video::VideoFrameFlags::empty();
    video::VideoMeta::add_full(buffer.make_mut(), flags, format, width, height, &offsets, &strides)?;
    Ok(gst::Sample::builder().buffer(&buffer).caps(&caps).build())
}

impl Encoder {
    /// `quality` is from 1 to 100.
    pub fn new(quality: u8) -> Result<Self> {
        // JPEG has square pixels and full-range BT.601, and the encoder does not convert to those.
        let pipeline = pipeline::parse(&format!(
            "appsrc name=feed format=time ! videoconvert ! videoscale \
             ! video/x-raw,format=I420,colorimetry=1:4:0:0,pixel-aspect-ratio=1/1 \
             ! jpegenc quality={quality} ! appsink name=sink sync=false async=false"
        ))?;
        let ends = pipeline.by_name("feed").and_downcast().zip(pipeline.by_name("sink").and_downcast());
        let started = ends.filter(|_| pipeline.set_state(gst::State::Playing).is_ok());
        let (feed, sink) = started.ok_or_else(|| Error::Backend("the JPEG encoder did not start".into()))?;
        Ok(Self { pipeline, feed, sink })
    }

    pub fn encode(&mut self, frame: Frame) -> Result<Vec<u8>> {
        let jpeg = self.push_and_pull(frame);
        // An error on the pipeline's bus says more than the failed push or pull that it causes.
        let cause = pipeline::pop_error_message(&self.pipeline);
        jpeg.map_err(|error| {
            Error::Backend(format!("a frame cannot be made a JPEG: {}", cause.unwrap_or_else(|| error.to_string())))
        })
    }

    fn push_and_pull(&self, frame: Frame) -> Result<Vec<u8>, EncodeError> {
        self.feed.push_sample(&sample(frame)?)?;
        let jpeg = self.sink.try_pull_sample(ENCODE_TIMEOUT).and_then(|sample| sample.buffer_owned());
        Ok(jpeg.ok_or(EncodeError::NoOutput)?.map_readable()?.to_vec())
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

/// Encodes a still picture with no chroma subsampling (4:4:4), on the calling thread. `quality` is from 1 to 100.
pub fn encode_rgb(picture: &RgbImage, quality: u8) -> Result<Vec<u8>> {
    pipeline::start_gstreamer()?;
    to_y444(picture).and_then(|(caps, buffer)| encode_once(&caps, buffer, quality)).map_err(|error| {
        let (width, height) = picture.dimensions();
        Error::Backend(format!("a picture of {width}x{height} cannot be made a JPEG: {error}"))
    })
}

/// Converts to planar, full-range YCbCr. Given RGB, `jpegenc` would store RGB, which makes a far larger file; and
/// `videoconvert`'s 8-bit matrices would shift the colours.
fn to_y444(picture: &RgbImage) -> Result<(gst::Caps, gst::Buffer), EncodeError> {
    let (width, height) = picture.dimensions();
    if width.min(height) == 0 || width.max(height) > MAX_JPEG_SIDE {
        return Err(EncodeError::Size);
    }
    // `jpegenc` reads whole blocks, so each row is padded with its last sample.
    let columns = width as usize;
    let stride = columns.next_multiple_of(BLOCK);
    let plane_bytes = stride * height as usize;
    let mut data = vec![0; 3 * plane_bytes];
    for (plane, [red, green, blue, offset]) in data.chunks_exact_mut(plane_bytes).zip(RGB_TO_YCBCR) {
        for (row, pixels) in plane.chunks_exact_mut(stride).zip(picture.chunks_exact(3 * columns)) {
            for (sample, rgb) in row.iter_mut().zip(pixels.chunks_exact(3)) {
                let sum = red * i32::from(rgb[0]) + green * i32::from(rgb[1]) + blue * i32::from(rgb[2]);
                *sample = ((sum + offset) >> 16) as u8;
            }
            let last = row[columns - 1];
            row[columns..].fill(last);
        }
    }
    let format = VideoFormat::Y444;
    let offsets = [0, plane_bytes, 2 * plane_bytes];
    let mut buffer = gst::Buffer::from_mut_slice(data);
    let flags = video::VideoFrameFlags::empty();
    video::VideoMeta::add_full(buffer.make_mut(), flags, format, width, height, &offsets, &[stride as i32; 3])?;
    let caps = VideoInfo::builder(format, width, height).colorimetry(&full_range(VideoColorMatrix::Bt601));
    Ok((caps.build()?.to_caps()?, buffer))
}

/// Pushes one buffer through a new `jpegenc` between two bare pads. With no pipeline there is no streaming thread to
/// start, so the element is cheap enough to make for each picture, and callers share no state.
fn encode_once(caps: &gst::Caps, buffer: gst::Buffer, quality: u8) -> Result<Vec<u8>, EncodeError> {
    let encoder = gst::ElementFactory::make("jpegenc")
        .property("quality", i32::from(quality.clamp(1, 100)))
        // The default, `ifast`, loses accuracy at high qualities.
        .property_from_str("idct-method", "islow")
        .build()
        .map_err(EncodeError::NoEncoder)?;
    let (sender, encoded) = std::sync::mpsc::channel();
    let input = gst::Pad::builder(gst::PadDirection::Src).build();
    let output = gst::Pad::builder(gst::PadDirection::Sink)
        .chain_function(move |_, _, jpeg| sender.send(jpeg).and(Ok(gst::FlowSuccess::Ok)).or(Err(gst::FlowError::Eos)))
        .build();
    let pad = |name| encoder.static_pad(name).ok_or(gst::PadLinkError::Refused);
    input.link(&pad("sink")?)?;
    pad("src")?.link(&output)?;
    input.set_active(true)?;
    output.set_active(true)?;

    encoder.set_state(gst::State::Playing)?;
    // An event that is refused makes the push fail.
    input.push_event(gst::event::StreamStart::new("still"));
    input.push_event(gst::event::Caps::new(caps));
    input.push_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
    let pushed = input.push(buffer);
    encoder.set_state(gst::State::Null)?;
    pushed?;

    let jpeg = encoded.try_iter().next().ok_or(EncodeError::NoOutput)?;
    Ok(jpeg.map_readable()?.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Colour;

    /// Red and blue columns over a green ramp. Chroma subsampling would blend the columns.
    fn stripes(width: u32, height: u32) -> RgbImage {
        RgbImage::from_fn(width, height, |x, y| {
            let red = if x % 2 == 0 { 220 } else { 30 };
            [red, (40 + x + 2 * y).min(255) as u8, 250 - red].into()
        })
    }

    fn mean_error(jpeg: &[u8], expected: &RgbImage) -> f32 {
        let found = image::load_from_memory(jpeg).unwrap().into_rgb8();
        assert_eq!(found.dimensions(), expected.dimensions());
        found.iter().zip(&**expected).map(|(a, b)| f32::from(a.abs_diff(*b))).sum::<f32>() / found.len() as f32
    }

    #[test]
    fn a_still_of_any_size_keeps_its_colours_pixel_by_pixel_on_any_thread() {
        std::thread::scope(|scope| {
            for (width, height) in [(1, 1), (2, 1), (1, 9), (7, 3), (8, 8), (35, 33), (641, 479), (16_384, 1)] {
                scope.spawn(move || {
                    let picture = stripes(width, height);
                    let error = mean_error(&encode_rgb(&picture, 95).unwrap(), &picture);
                    assert!(error < 2.5, "{width}x{height} is off by {error}");
                });
            }
        });
    }

    #[test]
    fn a_still_that_jpeg_cannot_hold_is_refused() {
        for (width, height) in [(0, 0), (4, 0), (MAX_JPEG_SIDE + 1, 1)] {
            assert!(encode_rgb(&RgbImage::new(width, height), 85).is_err());
        }
    }

    #[test]
    fn colours_survive_in_every_format_range_and_matrix() {
        let mut encoder = Encoder::new(95).unwrap();
        for format in [Format::Nv12, Format::I420, Format::Yuyv, Format::Rgb] {
            for (kr, kb, full_range) in [(0.299, 0.114, false), (0.2126, 0.0722, false), (0.299, 0.114, true)] {
                for value in [40, 128, 170] {
                    let layout = Layout { colour: Colour { kr, kb, full_range }, ..Layout::packed(format, 35, 33) };
                    let mut frame = Frame::new(layout, vec![150; layout.bytes()], 0.0);
                    let step = if format == Format::Yuyv { 2 } else { 1 };
                    frame
                        .data
                        .iter_mut()
                        .take(33 * layout.planes[0].stride)
                        .step_by(step)
                        .for_each(|luma| *luma = value);
                    let expected = frame.to_rgb(99);
                    let jpeg = encoder.encode(frame).unwrap();
                    let found = image::load_from_memory(&jpeg).unwrap().into_rgb8();
                    // GStreamer's 8-bit matrices are off by 3, and a wrong range by 12.
                    let off = found.iter().zip(&*expected).map(|(a, b)| f32::from(a.abs_diff(*b))).sum::<f32>()
                        / found.len() as f32;
                    assert!(found.dimensions() == (35, 33) && off < 4.5, "{layout:?} at {value} is off by {off}");
                }
            }
        }
    }
}
