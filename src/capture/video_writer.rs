//! Writes pictures to an MP4 file.

use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;
use image::{RgbImage, imageops};

use super::pipeline;
use crate::{Error, Result};

/// The frame rate that the file states. Each frame keeps its own time.
const NOMINAL_FPS: u32 = 30;

/// Encodes `pictures`, each with its time in seconds, as H.264. All are scaled to the size of the first, and the last
/// is shown for as long as the one before it.
pub fn write(path: &Path, pictures: impl Iterator<Item = Result<(f64, RgbImage)>>) -> Result<()> {
    let mut pictures = pictures.peekable();
    let (origin, [width, height]) = match pictures.peek() {
        // H.264 needs even sides, and GStreamer needs rows that are a multiple of four bytes.
        Some(Ok((t, first))) => (*t, [first.width().next_multiple_of(4), first.height().next_multiple_of(2)]),
        // There is no picture, or the first is an error.
        _ => return pictures.next().transpose().map(drop),
    };
    let pipeline = pipeline::parse(&format!(
        "appsrc name=feed format=time caps=video/x-raw,format=RGB,width={width},height={height},framerate={NOMINAL_FPS}/1 \
         ! videoconvert ! video/x-raw,format=I420 ! x264enc speed-preset=veryfast tune=zerolatency pass=qual \
         ! mp4mux ! filesink name=file"
    ))?;
    let location = path.to_str().ok_or_else(|| Error::Setting(format!("{} is not a UTF-8 path", path.display())))?;
    if let Some(sink) = pipeline.by_name("file") {
        sink.set_property("location", location);
    }
    pipeline::run_with_appsrc(&pipeline, &|| false, |feed| {
        let mut duration_s = 1.0;
        while let Some((t, mut picture)) = pictures.next().transpose()? {
            if let Some(Ok((next, _))) = pictures.peek() {
                duration_s = next - t;
            }
            if picture.dimensions() != (width, height) {
                picture = imageops::resize(&picture, width, height, imageops::Triangle);
            }
            let mut buffer = gst::Buffer::from_mut_slice(picture.into_raw());
            let [pts, duration] =
                [t - origin, duration_s].map(|seconds| gst::ClockTime::from_nseconds((seconds * 1e9) as u64));
            buffer.make_mut().set_pts(pts);
            buffer.make_mut().set_duration(duration);
            // Back-pressure is polled, since a blocking `appsrc` would never wake if writing the file failed.
            while feed.current_level_bytes() > feed.max_bytes() {
                if let Some(cause) = pipeline::pop_error_message(&pipeline) {
                    return Err(Error::Source(format!("failed ({cause})")));
                }
                std::thread::sleep(std::time::Duration::from_millis(2));
            }
            if feed.push_buffer(buffer).is_err() {
                break;
            }
        }
        Ok(())
    })
}
