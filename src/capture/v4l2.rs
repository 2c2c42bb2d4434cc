//! USB and other V4L2 cameras.

use std::mem::ManuallyDrop;
use std::path::Path;
use std::time::Duration;

use v4l::buffer::{Flags, Type};
use v4l::format::{Colorspace, Quantization};
use v4l::io::traits::{CaptureStream, Stream as _};
use v4l::video::Capture;
use v4l::video::capture::Parameters;

use super::{CameraFormat, CaptureConfig, Destination, FrameReader, Read, photos, unreadable};
use crate::frame::{Colour, Format, Layout, Plane};
use crate::{Error, Frame, Result};

/// A format is fast enough if it reaches this share of the requested frame rate. Over USB 2, raw 720p comes at 10 fps,
/// so MJPEG is chosen instead.
const MIN_FPS_SHARE: f32 = 0.8;
const STALL_TIMEOUT: Duration = Duration::from_secs(3);
/// Tegra's capture hardware needs rows that are a multiple of this. Drivers that cannot pad ignore it.
const ROW_ALIGNMENT: u32 = 64;

pub struct Camera {
    stream: ManuallyDrop<v4l::io::mmap::Stream<'static>>,
    /// `None` for MJPEG.
    layout: Option<Layout>,
    is_uyvy: bool,
    destination: Destination,
    sequence: Option<u32>,
    skipped: u64,
}

/// Turns a panic into an error. The `v4l` crate panics on a name that is not UTF-8, and on an unknown colour space.
pub(super) fn catch_panic<T>(call: impl FnOnce() -> std::io::Result<T>) -> std::io::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(std::io::Error::other("its driver's reply cannot be read")))
}

/// Requests a mode. If the camera has that pixel format, returns the format and the frame rate that the driver chose.
fn try_mode(
    device: &v4l::Device,
    kind: CameraFormat,
    config: &CaptureConfig,
) -> std::io::Result<Option<(v4l::Format, f32)>> {
    let size = config.resolution;
    let fps = config.fps.round().max(1.0) as u32;
    let (code, pixel_bytes) = match kind {
        CameraFormat::Nv12 => (b"NV12", 1),
        CameraFormat::Yuyv => (b"YUYV", 2),
        CameraFormat::Uyvy => (b"UYVY", 2),
        CameraFormat::Mjpeg => (b"MJPG", 0),
    };
    let fourcc = v4l::FourCC::new(code);
    let stride = (size.width * pixel_bytes).next_multiple_of(ROW_ALIGNMENT);
    // Some drivers refuse a format that they lack, where most choose another.
    if !device.enum_formats()?.iter().any(|offered| offered.fourcc == fourcc) {
        return Ok(None);
    }
    let format = device.set_format(&v4l::Format { stride, ..v4l::Format::new(size.width, size.height, fourcc) })?;
    // Not every driver lets its rate be set.
    let interval = device.set_params(&Parameters::with_fps(fps)).map(|set| set.interval);
    let fps = interval.map_or(fps as f32, |interval| interval.denominator as f32 / interval.numerator.max(1) as f32);
    Ok((format.fourcc == fourcc).then_some((format, fps)))
}

/// The first format that is fast enough at the size nearest to the one asked for, or else the fastest.
fn negotiate(device: &v4l::Device, config: &CaptureConfig) -> std::io::Result<Option<(v4l::Format, f32)>> {
    let mut modes = Vec::new();
    let size = config.resolution;
    for kind in [CameraFormat::Nv12, CameraFormat::Yuyv, CameraFormat::Uyvy, CameraFormat::Mjpeg] {
        if config.format.is_some_and(|wanted| wanted != kind) {
            continue;
        }
        if let Some((format, fps)) = try_mode(device, kind, config)? {
            let fps_shortfall = (MIN_FPS_SHARE * config.fps as f32 - fps).max(0.0).ceil() as u32;
            let size_error = format.width.abs_diff(size.width) + format.height.abs_diff(size.height);
            modes.push((kind, (fps_shortfall, size_error)));
        }
    }
    match modes.into_iter().min_by_key(|(_, cost)| *cost) {
        Some((kind, _)) => try_mode(device, kind, config),
        None => Ok(None),
    }
}

fn layout(format: &v4l::Format) -> Option<Layout> {
    let kind = match &format.fourcc.repr {
        b"NV12" => Format::Nv12,
        b"YUYV" | b"UYVY" => Format::Yuyv,
        _ => return None,
    };
    let mut layout = Layout::packed(kind, format.width as usize, format.height as usize);
    let stride = layout.planes[0].stride.max(format.stride as usize);
    layout.planes[..2]
        .copy_from_slice(&[Plane { offset: 0, stride }, Plane { offset: stride * layout.height, stride }]);
    if matches!(format.colorspace, Colorspace::Rec709) {
        layout.colour = Colour { kr: 0.2126, kb: 0.0722, ..layout.colour };
    }
    layout.colour.full_range = matches!(
        (format.quantization, format.colorspace),
        (Quantization::FullRange, _) | (Quantization::Default, Colorspace::JPEG)
    );
    Some(layout)
}

/// Reads `CLOCK_MONOTONIC`, with which drivers stamp frames.
fn monotonic() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

impl Camera {
    pub fn open(path: &Path, config: &CaptureConfig, destination: &Destination) -> Result<Self> {
        let device = v4l::Device::with_path(path).map_err(unreadable)?;
        let refused = |error| Error::Source(format!("cannot capture video: {error}"));
        let (format, fps) = catch_panic(|| negotiate(&device, config)).map_err(refused)?.ok_or_else(|| {
            let wanted =
                config.format.map_or("NV12, YUYV, UYVY or MJPEG".into(), |kind| format!("{kind:?}").to_uppercase());
            Error::Source(format!("does not offer {wanted}; see `egosense cameras`, or try csi:// or gst:v4l2src"))
        })?;
        let v4l::Format { fourcc, width, height, stride, .. } = format;
        tracing::info!(
            "{} gives {fourcc} {width}x{height} in rows of {stride} bytes, at {fps:.0} frames a second",
            path.display()
        );
        let mut stream = v4l::io::mmap::Stream::with_buffers(&device, Type::VideoCapture, 4).map_err(refused)?;
        stream.set_timeout(STALL_TIMEOUT);
        Ok(Self {
            stream: ManuallyDrop::new(stream),
            layout: layout(&format),
            is_uyvy: &fourcc.repr == b"UYVY",
            destination: destination.clone(),
            sequence: None,
            skipped: 0,
        })
    }
}

impl FrameReader for Camera {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let (bytes, metadata) =
            self.stream.next().map_err(|error| Error::Source(format!("stopped giving frames: {error}")))?;
        let bytes = &bytes[..bytes.len().min(metadata.bytesused as usize)];
        let arrived = monotonic();
        let stamp =
            Duration::from_secs(metadata.timestamp.sec as u64) + Duration::from_micros(metadata.timestamp.usec as u64);
        let t = if stamp.is_zero() { arrived } else { stamp }.as_secs_f64();
        // A camera now and then delivers a torn frame. The next one will do.
        let is_intact = !metadata.flags.contains(Flags::ERROR)
            && match self.layout {
                Some(layout) if bytes.len() >= layout.bytes() => {
                    self.destination.fill(frame, layout, bytes, t, |copy| {
                        if self.is_uyvy {
                            layout.swap_pairs(copy);
                        }
                    });
                    true
                }
                Some(_) => false,
                None => photos::decode(bytes, t, frame).is_ok(),
            };
        if !is_intact {
            return Ok(Read::Waiting);
        }
        let is_monotonic = metadata.flags & Flags::TIMESTAMP_MASK == Flags::TIMESTAMP_MONOTONIC;
        if let Some(age) = monotonic().checked_sub(stamp).filter(|age| is_monotonic && *age < STALL_TIMEOUT) {
            frame.captured = frame.captured.checked_sub(age).unwrap_or(frame.captured);
            frame.stamp_ns = frame.stamp_ns.saturating_sub(age.as_nanos() as u64);
        }
        let before = self.sequence.replace(metadata.sequence);
        self.skipped +=
            u64::from(before.map_or(0, |before| metadata.sequence.saturating_sub(before).saturating_sub(1)));
        Ok(Read::Frame)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        // The crate's own drop aborts the process if stopping fails for any reason but an unplugged camera.
        if self.stream.stop().err().is_none_or(|error| error.raw_os_error() == Some(libc::ENODEV)) {
            let _ = catch_panic(|| {
                // SAFETY: it is not used again.
                unsafe { ManuallyDrop::drop(&mut self.stream) };
                Ok(())
            });
        }
    }
}
