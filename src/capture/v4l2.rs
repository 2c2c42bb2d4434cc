//! USB and other V4L2 cameras.

use std::path::Path;
use std::time::Duration;

use v4l::buffer::{Flags, Type};
use v4l::format::{Colorspace, Quantization};
use v4l::io::traits::CaptureStream;
use v4l::video::Capture;
use v4l::video::capture::Parameters;

use super::{Read, Reader, photos, unreadable};
use crate::frame::{Colour, Format, Layout, Plane};
use crate::{Error, Frame, Result};

/// In order of preference. Over USB 2 a raw 720p picture comes at 10 frames a second, and is passed over.
const MODES: [(&[u8; 4], u32, u32); 5] =
    [(b"NV12", 1280, 720), (b"YUYV", 1280, 720), (b"NV12", 640, 480), (b"YUYV", 640, 480), (b"MJPG", 1280, 720)];
const FPS: u32 = 30;
const LEAST_FPS: f32 = 24.0;
const STALL: Duration = Duration::from_secs(5);

pub struct Camera {
    stream: v4l::io::mmap::Stream<'static>,
    /// `None` for MJPEG.
    layout: Option<Layout>,
}

/// Asks for a mode. If the camera has that pixel format, gives what it chose and its frame rate.
fn try_mode(
    device: &v4l::Device,
    (code, width, height): (&[u8; 4], u32, u32),
) -> std::io::Result<Option<(v4l::Format, f32)>> {
    let format = device.set_format(&v4l::Format::new(width, height, v4l::FourCC::new(code)))?;
    // Not every driver lets its rate be set.
    let interval = device.set_params(&Parameters::with_fps(FPS)).map(|set| set.interval);
    let fps = interval.map_or(FPS as f32, |interval| interval.denominator as f32 / interval.numerator.max(1) as f32);
    Ok((&format.fourcc.repr == code).then_some((format, fps)))
}

fn layout(format: &v4l::Format) -> Option<Layout> {
    let kind = match &format.fourcc.repr {
        b"NV12" => Format::Nv12,
        b"YUYV" => Format::Yuyv,
        _ => return None,
    };
    let mut layout = Layout::packed(kind, format.width as usize, format.height as usize);
    let stride = layout.planes[0].stride.max(format.stride as usize);
    layout.planes[..2]
        .copy_from_slice(&[Plane { offset: 0, stride }, Plane { offset: stride * layout.height, stride }]);
    if matches!(format.colorspace, Colorspace::Rec709) {
        layout.colour = Colour { kr: 0.2126, kb: 0.0722, ..layout.colour };
    }
    layout.colour.full_range = matches!(format.quantization, Quantization::FullRange);
    Some(layout)
}

impl Camera {
    pub fn open(path: &Path) -> Result<Self> {
        let device = v4l::Device::with_path(path).map_err(unreadable)?;
        let refused = |error| Error::Source(format!("cannot capture video: {error}"));
        let mut best = None;
        for mode in MODES {
            if let Some((_, fps)) = try_mode(&device, mode).map_err(refused)?
                && best.is_none_or(|(_, best)| best < LEAST_FPS && fps > best)
            {
                best = Some((mode, fps));
            }
        }
        let chosen = best.map(|(mode, _)| try_mode(&device, mode)).transpose().map_err(refused)?.flatten();
        let (format, fps) =
            chosen.ok_or_else(|| Error::Source("offers none of NV12, YUYV and MJPEG; try gst:v4l2src".into()))?;
        tracing::info!(
            "{} gives {} {}x{} at {fps:.0} frames a second",
            path.display(),
            format.fourcc,
            format.width,
            format.height
        );
        let mut stream = v4l::io::mmap::Stream::with_buffers(&device, Type::VideoCapture, 4).map_err(refused)?;
        stream.set_timeout(STALL);
        Ok(Self { stream, layout: layout(&format) })
    }
}

impl Reader for Camera {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let (bytes, about) =
            self.stream.next().map_err(|error| Error::Source(format!("stopped giving frames: {error}")))?;
        let bytes = &bytes[..bytes.len().min(about.bytesused as usize)];
        let t = about.timestamp.sec as f64 + about.timestamp.usec as f64 / 1e6;
        // A camera now and then delivers a torn frame. The next one will do.
        let whole = !about.flags.contains(Flags::ERROR)
            && match self.layout {
                Some(layout) if bytes.len() >= layout.bytes() => {
                    frame.fill(layout, bytes, t);
                    true
                }
                Some(_) => false,
                None => photos::decode(bytes, t, frame).is_ok(),
            };
        Ok(if whole { Read::Frame } else { Read::Waiting })
    }

    fn is_live(&self) -> bool {
        true
    }
}
