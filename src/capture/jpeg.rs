//! Frames to JPEG. GStreamer's encoder takes a camera's YUV as it is, and has SIMD on x86-64 and on ARM.

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::{AppSink, AppSrc};
use gstreamer_video::{self as video, VideoColorMatrix, VideoColorRange, VideoFormat, VideoInfo};

use super::pipeline;
use crate::frame::{Format, Layout};
use crate::{Error, Frame, Result};

const PATIENCE: gst::ClockTime = gst::ClockTime::from_seconds(10);

pub struct Encoder {
    pipeline: gst::Pipeline,
    feed: AppSrc,
    sink: AppSink,
}

fn caps(layout: &Layout) -> Option<(VideoFormat, gst::Caps)> {
    let (format, matrix) = match (layout.format, layout.colour.kr < 0.25) {
        (Format::Rgb, _) => (VideoFormat::Rgb, VideoColorMatrix::Rgb),
        (format, is_709) => (
            match format {
                Format::Nv12 => VideoFormat::Nv12,
                Format::I420 => VideoFormat::I420,
                _ => VideoFormat::Yuy2,
            },
            if is_709 { VideoColorMatrix::Bt709 } else { VideoColorMatrix::Bt601 },
        ),
    };
    let colours = video::VideoColorimetry::new(
        VideoColorRange::Range0_255,
        matrix,
        video::VideoTransferFunction::Unknown,
        video::VideoColorPrimaries::Unknown,
    );
    let info = VideoInfo::builder(format, layout.width as u32, layout.height as u32).colorimetry(&colours);
    let info = info.par(gst::Fraction::approximate_f32(layout.pixel_aspect)?).build().ok()?;
    Some((format, info.to_caps().ok()?))
}

/// `videoconvert` leaves the range as it is unless the matrix changes too.
fn stretch_to_full_range(layout: &Layout, data: &mut [u8]) {
    let table = |zero: f32, span: f32, to: f32| {
        std::array::from_fn::<u8, 256, _>(|value| ((value as f32 - zero) * 255.0 / span + to + 0.5) as u8)
    };
    let luma = table(16.0, 219.0, 0.0);
    let chroma = table(128.0, 224.0, 128.0);
    for (index, (plane, (used, rows))) in layout.planes.iter().zip(layout.plane_sizes()).enumerate() {
        let tables =
            if index > 0 { [&chroma; 2] } else { [&luma, if layout.format == Format::Yuyv { &chroma } else { &luma }] };
        for row in 0..rows {
            let samples = data[plane.offset + row * plane.stride..][..used].iter_mut().enumerate();
            samples.for_each(|(at, sample)| *sample = tables[at % 2][usize::from(*sample)]);
        }
    }
}

fn sample(frame: Frame) -> Option<gst::Sample> {
    let layout = frame.layout;
    let mut data = frame.into_bytes();
    let (format, caps) = caps(&layout)?;
    let [width, height] = [layout.width, layout.height].map(|side| side as u32);
    if layout.format != Format::Rgb && !layout.colour.full_range {
        stretch_to_full_range(&layout, &mut data);
    }
    // GStreamer wants room for rows of whole words, and for a last row with its padding.
    data.resize(data.len().max(VideoInfo::from_caps(&caps).ok()?.size()) + layout.planes[0].stride, 0);
    let planes = &layout.planes[..layout.plane_sizes().iter().filter(|(_, rows)| *rows > 0).count()];
    let (offsets, strides): (Vec<_>, Vec<_>) = planes.iter().map(|plane| (plane.offset, plane.stride as i32)).unzip();
    let mut buffer = gst::Buffer::from_mut_slice(data);
    let flags = video::VideoFrameFlags::empty();
    video::VideoMeta::add_full(buffer.make_mut(), flags, format, width, height, &offsets, &strides).ok()?;
    Some(gst::Sample::builder().buffer(&buffer).caps(&caps).build())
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
        let encode = || {
            self.feed.push_sample(&sample(frame)?).ok()?;
            Some(self.sink.try_pull_sample(PATIENCE)?.buffer()?.map_readable().ok()?.to_vec())
        };
        let jpeg = encode();
        let cause = pipeline::error(&self.pipeline);
        jpeg.ok_or_else(|| {
            Error::Backend(format!("a frame cannot be made a JPEG: {}", cause.as_deref().unwrap_or("no picture came")))
        })
    }
}

impl Drop for Encoder {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Colour;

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
