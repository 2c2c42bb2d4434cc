//! A GStreamer picture's layout, from its caps.

use gstreamer as gst;
use gstreamer_video::{VideoColorRange, VideoFormat, VideoInfo, VideoMeta};

use crate::frame::{Colour, Format, Layout, Plane};

pub fn pixel_aspect(info: &VideoInfo) -> f32 {
    let ratio = info.par();
    if ratio.numer() > 0 && ratio.denom() > 0 { ratio.numer() as f32 / ratio.denom() as f32 } else { 1.0 }
}

/// Returns `None` for a format that the kernels cannot read.
pub fn layout(info: &VideoInfo, buffer: &gst::BufferRef) -> Option<Layout> {
    let format = match info.format() {
        VideoFormat::I420 => Format::I420,
        VideoFormat::Nv12 => Format::Nv12,
        VideoFormat::Yuy2 => Format::Yuyv,
        VideoFormat::Rgb => Format::Rgb,
        _ => return None,
    };
    let mut layout = Layout::packed(format, info.width() as usize, info.height() as usize);
    let meta = buffer.meta::<VideoMeta>();
    let (offsets, strides) =
        meta.as_ref().map_or((info.offset(), info.stride()), |meta| (meta.offset(), meta.stride()));
    for (plane, (&offset, &stride)) in layout.planes.iter_mut().zip(offsets.iter().zip(strides)) {
        *plane = Plane { offset, stride: stride.try_into().ok()? };
    }
    if let Ok((kr, kb)) = info.colorimetry().matrix().kr_kb() {
        layout.colour = Colour { kr: kr as f32, kb: kb as f32, ..layout.colour };
    }
    layout.colour.full_range = info.colorimetry().range() == VideoColorRange::Range0_255;
    layout.pixel_aspect = pixel_aspect(info);
    Some(layout)
}
