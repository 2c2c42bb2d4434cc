//! A recording, decoded by GStreamer to what Whisper takes.

use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::AppSink;

use super::{pipeline, unreadable};
use crate::{Error, Result};

const RATE: usize = 16_000;
/// Whisper's window.
const LONGEST_S: usize = 30;

fn decode(pipeline: &gst::Pipeline) -> Result<Vec<f32>> {
    let undecodable = |cause: &str| Error::Source(format!("is not a recording that can be decoded ({cause})"));
    let sink = pipeline.by_name("sound").and_downcast::<AppSink>().ok_or_else(|| undecodable("there is no sink"))?;
    let (started, mut samples) = (pipeline.set_state(gst::State::Playing).is_ok(), Vec::new());
    while samples.len() <= LONGEST_S * RATE {
        let sample = sink.try_pull_sample(pipeline::POLL);
        if let Some(bytes) = sample.as_ref().and_then(|sample| sample.buffer()?.map_readable().ok()) {
            samples.extend(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&value| f32::from_le_bytes(value))
                    .map(|value| if value.is_finite() { value } else { 0.0 }),
            );
        } else if let Some(cause) = pipeline::error(pipeline).or_else(|| (!started).then(|| "it did not start".into()))
        {
            return Err(undecodable(&cause));
        } else if sink.is_eos() && sink.current_state() >= gst::State::Paused {
            return Ok(samples);
        }
    }
    Err(Error::Source(format!("is longer than the limit of {LONGEST_S} s")))
}

/// The sound of a file, as one channel at 16 kHz.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let open = || {
        let about = std::fs::metadata(path).map_err(unreadable)?;
        if !about.is_file() || about.len() == 0 {
            return Err(Error::Source(if about.is_file() { "is empty" } else { "is not a file" }.into()));
        }
        let pipeline = pipeline::parse(&format!(
            "uridecodebin name=decoder caps=audio/x-raw expose-all-streams=false ! audioconvert ! audioresample \
             ! appsink name=sound sync=false max-buffers=8 caps=audio/x-raw,format=F32LE,channels=1,rate={RATE},layout=interleaved"
        ))?;
        let uri = pipeline::file_uri(path)?;
        pipeline.by_name("decoder").inspect(|decoder| decoder.set_property("uri", &uri));
        let samples = decode(&pipeline);
        let _ = pipeline.set_state(gst::State::Null);
        samples
    };
    open().map_err(|error| super::Source::Path(path.into()).blame(error))
}
