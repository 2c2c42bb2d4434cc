//! Sound by way of GStreamer: recordings and microphones in, as Whisper takes them, and speech out.

use std::path::Path;

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::{AppSink, AppSrc};

use super::{pipeline, unreadable};
use crate::{Error, Result};

pub const RATE: usize = 16_000;
/// Whisper's window.
pub const LONGEST_S: usize = 30;
const DECODER: &str = "caps=audio/x-raw expose-all-streams=false";
/// A recording that gives no sound for this long is stuck.
const STUCK: std::time::Duration = std::time::Duration::from_secs(10);

/// A pipeline that ends in one channel at 16 kHz.
pub struct AudioInput {
    pipeline: gst::Pipeline,
    sink: AppSink,
}

impl AudioInput {
    fn open(head: &str, prepare: impl FnOnce(&gst::Pipeline) -> Result<()>) -> Result<Self> {
        let pipeline = pipeline::parse(&format!(
            "{head} ! audioconvert ! audioresample ! appsink name=sound sync=false max-buffers=64 \
             caps=audio/x-raw,format=F32LE,channels=1,rate={RATE},layout=interleaved"
        ))?;
        let sink = pipeline
            .by_name("sound")
            .and_downcast()
            .ok_or_else(|| Error::Source("has an element of its own named `sound`".into()))?;
        let this = Self { pipeline, sink };
        prepare(&this.pipeline)?;
        match this.pipeline.set_state(gst::State::Playing) {
            Ok(_) => Ok(this),
            Err(_) => Err(failed(pipeline::error(&this.pipeline).unwrap_or_else(|| "it did not start".into()))),
        }
    }

    /// `default`, or `gst:PIPELINE`.
    pub fn microphone(name: &str) -> Result<Self> {
        let opened = match name.strip_prefix("gst:") {
            Some(description) => Self::open(&format!("{description} ! decodebin {DECODER}"), |_| Ok(())),
            None if name == "default" => {
                default_device("Audio/Source").and_then(|()| Self::open("autoaudiosrc", |_| Ok(())))
            }
            None => Err(Error::Source("is neither `default` nor gst:PIPELINE".into())),
        };
        opened.map_err(|error| blame("the microphone", error))
    }

    /// The samples that have come, which may be none. It gives `None` at the end.
    pub fn next(&self) -> Result<Option<Vec<f32>>> {
        let sample = self.sink.try_pull_sample(pipeline::POLL);
        if let Some(bytes) = sample.as_ref().and_then(|sample| sample.buffer()?.map_readable().ok()) {
            let values = bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value));
            return Ok(Some(values.map(|value| if value.is_finite() { value } else { 0.0 }).collect()));
        }
        let ended = self.sink.is_eos() && self.sink.current_state() >= gst::State::Paused;
        pipeline::error(&self.pipeline).map_or(Ok((!ended).then(Vec::new)), |cause| Err(failed(cause)))
    }

    fn whole(self) -> Result<Vec<f32>> {
        let mut samples = Vec::new();
        let mut heard_at = std::time::Instant::now();
        while let Some(more) = self.next()? {
            if !more.is_empty() {
                heard_at = std::time::Instant::now();
            } else if heard_at.elapsed() > STUCK {
                return Err(failed("it gives no sound".into()));
            }
            samples.extend(more);
            if samples.len() > LONGEST_S * RATE {
                return Err(Error::Source(format!("is longer than the limit of {LONGEST_S} s")));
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

fn blame(what: &str, error: Error) -> Error {
    if let Error::Source(why) = error { Error::Source(format!("{what} {why}")) } else { error }
}

/// With no device, GStreamer's automatic elements put a silent one in its place and say nothing.
fn default_device(class: &str) -> Result<()> {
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

/// The sound of a whole file that is in memory.
pub fn decode(bytes: Vec<u8>) -> Result<Vec<f32>> {
    let sound = AudioInput::open(&format!("giostreamsrc name=bytes ! decodebin {DECODER}"), |pipeline| {
        let stream = gio::MemoryInputStream::from_bytes(&gst::glib::Bytes::from_owned(bytes));
        pipeline.by_name("bytes").inspect(|source| source.set_property("stream", stream));
        Ok(())
    });
    sound.and_then(AudioInput::whole).map_err(|error| blame("the audio", error))
}

/// Plays mono samples on `default` or `gst:PIPELINE`, to their end or until `interrupted` holds.
pub fn play(speaker: &str, samples: &[f32], rate: u32, interrupted: &dyn Fn() -> bool) -> Result<()> {
    let play = || {
        let tail = match speaker.strip_prefix("gst:") {
            Some(description) => description,
            None if speaker == "default" => default_device("Audio/Sink").map(|()| "autoaudiosink")?,
            None => return Err(Error::Source("is neither `default` nor gst:PIPELINE".into())),
        };
        let caps = format!("audio/x-raw,format=F32LE,channels=1,rate={rate},layout=interleaved");
        let pipeline = pipeline::parse(&format!(
            "appsrc name=feed format=time caps={caps} ! audioconvert ! audioresample ! {tail}"
        ))?;
        let mut buffer = gst::Buffer::from_slice(bytemuck::cast_slice::<_, u8>(samples).to_vec());
        buffer.make_mut().set_pts(gst::ClockTime::ZERO);
        pipeline::pour(&pipeline, interrupted, |feed: &AppSrc| {
            let _ = feed.push_buffer(buffer);
            Ok(())
        })
    };
    play().map_err(|error| blame("the speaker", error))
}

/// The sound of a file, as one channel at 16 kHz.
pub fn read(path: &Path) -> Result<Vec<f32>> {
    let open = || {
        let about = std::fs::metadata(path).map_err(unreadable)?;
        if !about.is_file() || about.len() == 0 {
            return Err(Error::Source(if about.is_file() { "is empty" } else { "is not a file" }.into()));
        }
        let uri = pipeline::file_uri(path)?;
        let sound = AudioInput::open(&format!("uridecodebin name=decoder {DECODER}"), |pipeline| {
            pipeline.by_name("decoder").inspect(|decoder| decoder.set_property("uri", &uri));
            Ok(())
        });
        sound?.whole()
    };
    open().map_err(|error| super::Source::Path(path.into()).blame(error))
}
