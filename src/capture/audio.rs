//! Audio through GStreamer. Files and microphones are read as Whisper's 16 kHz mono, and speech is played.

use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::{AppSink, AppSrc};

use super::{pipeline, unreadable};
use crate::{Error, Result};

/// Whisper's sample rate, in Hz.
pub const SAMPLE_RATE: usize = 16_000;
/// The length of Whisper's input window, in seconds.
pub const MAX_DURATION_S: usize = 30;
const DECODER: &str = "caps=audio/x-raw expose-all-streams=false";
/// A recording that gives no sound for this long is stuck.
const STALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// A pipeline that ends in one channel at 16 kHz.
pub struct AudioInput {
    pipeline: gst::Pipeline,
    sink: AppSink,
}

impl AudioInput {
    fn open(head: &str, prepare: impl FnOnce(&gst::Pipeline) -> Result<()>) -> Result<Self> {
        let pipeline = pipeline::parse(&format!(
            "{head} ! audioconvert ! audioresample ! appsink name=sound sync=false max-buffers=64 \
             caps=audio/x-raw,format=F32LE,channels=1,rate={SAMPLE_RATE},layout=interleaved"
        ))?;
        let sink = pipeline
            .by_name("sound")
            .and_downcast()
            .ok_or_else(|| Error::Source("has an element of its own named `sound`".into()))?;
        let this = Self { pipeline, sink };
        prepare(&this.pipeline)?;
        match this.pipeline.set_state(gst::State::Playing) {
            Ok(_) => Ok(this),
            Err(_) => {
                Err(failed(pipeline::pop_error_message(&this.pipeline).unwrap_or_else(|| "it did not start".into())))
            }
        }
    }

    /// Opens a microphone. `name` is `default` or `gst:PIPELINE`.
    pub fn microphone(name: &str) -> Result<Self> {
        let opened = match name.strip_prefix("gst:") {
            Some(description) => Self::open(&format!("{description} ! decodebin {DECODER}"), |_| Ok(())),
            None if name == "default" => {
                require_device("Audio/Source").and_then(|()| Self::open("autoaudiosrc", |_| Ok(())))
            }
            None => Err(Error::Source("is neither `default` nor gst:PIPELINE".into())),
        };
        opened.map_err(|error| name_in_error("the microphone", error))
    }

    /// Waits briefly, and returns the samples that have come, which may be none. Returns `None` at the end.
    pub fn next(&self) -> Result<Option<Vec<f32>>> {
        let sample = self.sink.try_pull_sample(pipeline::POLL_INTERVAL);
        if let Some(bytes) = sample.as_ref().and_then(|sample| sample.buffer()?.map_readable().ok()) {
            let values = bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value));
            return Ok(Some(values.map(|value| if value.is_finite() { value } else { 0.0 }).collect()));
        }
        let ended = self.sink.is_eos() && self.sink.current_state() >= gst::State::Paused;
        if let Some(cause) = pipeline::pop_error_message(&self.pipeline) {
            return Err(failed(cause));
        }
        Ok((!ended).then(Vec::new))
    }

    fn read_to_end(self) -> Result<Vec<f32>> {
        let mut samples = Vec::new();
        let mut last_samples_at = std::time::Instant::now();
        while let Some(more) = self.next()? {
            if !more.is_empty() {
                last_samples_at = std::time::Instant::now();
            } else if last_samples_at.elapsed() > STALL_TIMEOUT {
                return Err(failed("it gives no sound".into()));
            }
            samples.extend(more);
            if samples.len() > MAX_DURATION_S * SAMPLE_RATE {
                return Err(Error::Source(format!("is longer than the limit of {MAX_DURATION_S} s")));
            }
        }
        Ok(samples)
    }
}

impl Drop for AudioInput {
    fn drop(&mut self) {
        let _ = self.pipeline.set_state(gst::State::Null);
    }
}

fn failed(cause: String) -> Error {
    Error::Source(format!("is not a recording that can be decoded ({cause})"))
}

fn name_in_error(what: &str, error: Error) -> Error {
    if let Error::Source(why) = error { Error::Source(format!("{what} {why}")) } else { error }
}

/// Fails if there is no device of this class. GStreamer's automatic elements would silently use a dummy one.
fn require_device(class: &str) -> Result<()> {
    pipeline::start_gstreamer()?;
    let monitor = gst::DeviceMonitor::new();
    monitor.add_filter(Some(class), None);
    match monitor.devices().into_iter().next() {
        Some(_) => Ok(()),
        None => Err(Error::Source(
            "was not found; attach one, install gstreamer1.0-alsa, or name it as gst:PIPELINE".into(),
        )),
    }
}

/// Decodes a whole audio file that is in memory, to 16 kHz mono.
pub fn decode(bytes: Vec<u8>) -> Result<Vec<f32>> {
    let sound = AudioInput::open(&format!("giostreamsrc name=bytes ! decodebin {DECODER}"), |pipeline| {
        let stream = gio::MemoryInputStream::from_bytes(&gst::glib::Bytes::from_owned(bytes));
        if let Some(source) = pipeline.by_name("bytes") {
            source.set_property("stream", stream);
        }
        Ok(())
    });
    sound.and_then(AudioInput::read_to_end).map_err(|error| name_in_error("the audio", error))
}

/// Plays mono samples on `default` or `gst:PIPELINE`, to their end or until `interrupted` holds.
pub fn play(speaker: &str, samples: &[f32], rate: u32, interrupted: &dyn Fn() -> bool) -> Result<()> {
    let play = || {
        let tail = match speaker.strip_prefix("gst:") {
            Some(description) => description,
            None if speaker == "default" => require_device("Audio/Sink").map(|()| "autoaudiosink")?,
            None => return Err(Error::Source("is neither `default` nor gst:PIPELINE".into())),
        };
        let caps = format!("audio/x-raw,format=F32LE,channels=1,rate={rate},layout=interleaved");
        let pipeline = pipeline::parse(&format!(
            "appsrc name=feed format=time caps={caps} ! audioconvert ! audioresample ! {tail}"
        ))?;
        let mut buffer = gst::Buffer::from_slice(bytemuck::cast_slice::<_, u8>(samples).to_vec());
        buffer.make_mut().set_pts(gst::ClockTime::ZERO);
        pipeline::run_with_appsrc(&pipeline, interrupted, |feed: &AppSrc| {
            let _ = feed.push_buffer(buffer);
            Ok(())
        })
    };
    play().map_err(|error| name_in_error("the speaker", error))
}

/// Decodes a file's audio to 16 kHz mono.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let open = || {
        let metadata = std::fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() || metadata.len() == 0 {
            return Err(Error::Source(if metadata.is_file() { "is empty" } else { "is not a file" }.into()));
        }
        let uri = pipeline::file_uri(path)?;
        let sound = AudioInput::open(&format!("uridecodebin name=decoder {DECODER}"), |pipeline| {
            if let Some(decoder) = pipeline.by_name("decoder") {
                decoder.set_property("uri", &uri);
            }
            Ok(())
        });
        sound?.read_to_end()
    };
    open().map_err(|error| super::Source::Path(path.into()).name_in_error(error))
}
