//! Sources that GStreamer decodes: video files, RTSP, HTTP, a Jetson's CSI port and custom pipelines.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gstreamer as gst;
use gstreamer_app::{AppSink, AppSrc};
use gstreamer_video::VideoInfo;

use super::container::Container;
use super::jetson::{FROM_NVMM, is_nvidia, tune_for_low_latency};
use super::{Destination, FrameReader, Read, Resolution, argus, caps, nvmm};
use crate::frame::Layout;
use crate::{Error, Frame, Result};

/// The end of a pipeline. It applies the orientation tag, and converts only formats that the kernels cannot read.
pub(super) const TAIL: &str = "videoconvert name=tail ! videoflip video-direction=auto ! videoconvert \
    ! appsink name=frames sync=false max-buffers=2 caps=\"video/x-raw,format={I420,NV12,YUY2,RGB}\"";
pub(super) const POLL_INTERVAL: gst::ClockTime = gst::ClockTime::from_mseconds(50);
/// How long [`run_with_appsrc`] waits for the end of the stream. It is longer than any spoken answer.
const EOS_TIMEOUT: gst::ClockTime = gst::ClockTime::from_seconds(120);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// `rtspsrc` buffers 2 s unless told otherwise.
const RTSP_LATENCY_MS: u32 = 50;
/// How long `rtspsrc` waits for a server that is silent or unreachable. Its default is 20 s.
const RTSP_TIMEOUT_US: u64 = 2_000_000;
/// A whole file's streams may end this much before the length that it states, plus two frames.
const DURATION_TOLERANCE_S: f64 = 0.25;
/// A file's pipeline is taken to have hung once its demuxer and decoder have both made no progress for this long.
const MAX_IDLE: Duration = Duration::from_secs(10);
/// Elements that read a socket, and that GStreamer does not take to be live.
const SOCKET_SOURCES: [&str; 7] =
    ["tcpclientsrc", "tcpserversrc", "shmsrc", "unixfdsrc", "rtmpsrc", "rtmp2src", "souphttpsrc"];

#[derive(Clone, Copy, PartialEq)]
enum Decoder {
    Software,
    Nvidia,
}

/// A GStreamer pipeline that ends in an `appsink` of video frames.
pub struct Pipeline {
    pipeline: gst::Pipeline,
    sink: AppSink,
    live: bool,
    /// Set if the source is a file.
    container: Option<Arc<Container>>,
    /// Set if the source is a CSI camera.
    argus: Option<argus::Session>,
    destination: Destination,
    /// Set if frames stay in NVMM, a Jetson's hardware buffers.
    importer: Option<nvmm::Importer>,
    frames: u64,
    t: f64,
    /// A frame's duration, in seconds.
    step: f64,
    /// Whether frames are `step` apart, whatever timestamps GStreamer invents for them.
    is_untimed: bool,
    /// How far a file had been demuxed at the last check, in seconds.
    demuxed_s: f64,
    /// The time spent waiting since the demuxer or the decoder last made progress.
    idle: Duration,
}

pub fn start_gstreamer() -> Result<()> {
    gst::init().map_err(|error| Error::Backend(format!("GStreamer did not start: {error}")))
}

pub(super) fn parse(description: &str) -> Result<gst::Pipeline> {
    start_gstreamer()?;
    let element = gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS)
        .map_err(|error| Error::Source(format!("cannot be opened: {error}")))?;
    element.downcast().map_err(|_| Error::Source("is not a pipeline".into()))
}

pub(super) fn file_uri(path: &Path) -> Result<gst::glib::GString> {
    let path = std::path::absolute(path).map_err(super::unreadable)?;
    gst::glib::filename_to_uri(path, None).map_err(|error| Error::Source(format!("cannot be opened: {error}")))
}

/// The cause, if the pipeline has failed. Other messages are thrown away, so they never pile up.
fn pop_error(pipeline: &gst::Pipeline) -> Option<gst::glib::Error> {
    let message = pipeline.bus()?.pop_filtered(&[gst::MessageType::Error])?;
    let gst::MessageView::Error(error) = message.view() else { return None };
    Some(error.error())
}

fn message_of(error: &gst::glib::Error) -> &str {
    error.message().trim_end_matches('.')
}

/// As [`pop_error`], but gives only the message.
pub(super) fn pop_error_message(pipeline: &gst::Pipeline) -> Option<String> {
    pop_error(pipeline).map(|error| message_of(&error).to_owned())
}

/// Runs a pipeline to its end, while `fill` pushes into its `appsrc` named `feed`. It is cut short once
/// `interrupted` holds.
pub(super) fn run_with_appsrc(
    pipeline: &gst::Pipeline,
    interrupted: &dyn Fn() -> bool,
    fill: impl FnOnce(&AppSrc) -> Result<()>,
) -> Result<()> {
    let failed = |cause: &str| Error::Source(format!("failed ({})", cause.trim_end_matches('.')));
    let feed = pipeline.by_name("feed").and_downcast::<AppSrc>().zip(pipeline.bus());
    let (feed, bus) = feed.ok_or_else(|| failed("it has an element of its own named `feed`"))?;
    let run = || {
        pipeline
            .set_state(gst::State::Playing)
            .map_err(|_| failed(&pop_error_message(pipeline).unwrap_or_default()))?;
        fill(&feed)?;
        let _ = feed.end_of_stream();
        for _ in 0..EOS_TIMEOUT.mseconds() / POLL_INTERVAL.mseconds() {
            if interrupted() {
                return Ok(());
            }
            let end = bus.timed_pop_filtered(POLL_INTERVAL, &[gst::MessageType::Eos, gst::MessageType::Error]);
            match end.as_ref().map(|message| message.view()) {
                Some(gst::MessageView::Eos(_)) => return Ok(()),
                Some(gst::MessageView::Error(error)) => return Err(failed(error.error().message())),
                _ => {}
            }
        }
        if interrupted() { Ok(()) } else { Err(failed("it did not finish")) }
    };
    let result = run();
    let _ = pipeline.set_state(gst::State::Null);
    result
}

fn is_installed(element: &str) -> bool {
    gst::init().is_ok() && gst::ElementFactory::find(element).is_some()
}

/// Makes a `decodebin` skip NVIDIA's decoders, and those for video with alpha, which fail on a frame that has none.
fn choose_plain_decoders(decoder: &gst::Element) {
    if let Some(results) = gst::glib::Type::from_name("GstAutoplugSelectResult") {
        decoder.connect("autoplug-select", false, move |values| {
            let name = values[3].get::<gst::ElementFactory>().map(|factory| factory.name()).unwrap_or_default();
            let is_plain = !is_nvidia(&name) && !name.ends_with("alphadecodebin");
            gst::glib::EnumClass::with_type(results)?.to_value_by_nick(if is_plain { "try" } else { "skip" })
        });
    }
}

impl Pipeline {
    /// Opens a video file. `fps` applies to frames that have no timestamps.
    pub fn file(path: &Path, fps: f64, destination: &Destination) -> Result<Self> {
        // The container links the tail itself, so that it can pass over cover art.
        let pipeline = Self::decoding(&file_uri(path)?, Decoder::Software, TAIL)?;
        if let Some(decoder) = pipeline.by_name("decoder") {
            super::mp4::keep_short_video(&decoder, path);
        }
        let container = Container::watch(&pipeline);
        let mut this = Self::start(pipeline, false, Some(container), destination)?;
        this.step = 1.0 / fps;
        this.is_untimed = super::photos::is_raw_mjpeg(path);
        Ok(this)
    }

    /// Opens an MJPEG camera. It is on the robot's own network, so no proxy is used.
    pub fn http(url: &str, destination: &Destination) -> Result<Self> {
        let pipeline = parse(&format!(
            "souphttpsrc name=camera is-live=true do-timestamp=true proxy=\"\" timeout=5 retries=0 \
             ! multipartdemux single-stream=true ! jpegdec ! {TAIL}"
        ))?;
        if let Some(camera) = pipeline.by_name("camera") {
            camera.set_property("location", url);
        }
        Self::start(pipeline, true, None, destination)
    }

    /// With `hardware`, NVIDIA's decoder is used where its elements are installed. That has not run on a Jetson.
    pub fn rtsp(uri: &str, hardware: bool, destination: &Destination) -> Result<Self> {
        if !(hardware && is_installed("nvv4l2decoder") && is_installed("nvvidconv")) {
            return Self::start(Self::decoding(uri, Decoder::Software, &format!("! {TAIL}"))?, true, None, destination);
        }
        let copying = format!("! {FROM_NVMM} {TAIL}");
        Self::in_nvmm(|| Self::decoding(uri, Decoder::Nvidia, &format!("! {}", nvmm::TAIL)), destination)
            .unwrap_or_else(|| Self::start(Self::decoding(uri, Decoder::Nvidia, &copying)?, true, None, destination))
    }

    /// Opens a CSI camera. This is written from NVIDIA's documentation, and has not run on a Jetson.
    pub fn csi(
        sensor: u32,
        Resolution { width, height }: Resolution,
        fps: f64,
        destination: &Destination,
    ) -> Result<Self> {
        let fps = fps.round().max(1.0);
        let camera = format!(
            "{} sensor-id={sensor} ! video/x-raw(memory:NVMM),width={width},height={height},format=NV12,framerate={fps}/1",
            argus::ELEMENT
        );
        Self::in_nvmm(|| parse(&format!("{camera} ! {}", nvmm::TAIL)), destination)
            .unwrap_or_else(|| Self::custom(&format!("{camera} ! nvvidconv ! video/x-raw,format=NV12"), destination))
    }

    fn parse_custom(description: &str) -> Result<gst::Pipeline> {
        parse(&format!("{description} ! decodebin name=last-decoder force-sw-decoders=true ! {TAIL}"))
    }

    /// Refuses a custom pipeline that could never play. It starts nothing.
    pub fn check(description: &str) -> Result<()> {
        Self::parse_custom(description).map(drop)
    }

    pub fn custom(description: &str, destination: &Destination) -> Result<Self> {
        let pipeline = Self::parse_custom(description)?;
        if let Some(decoder) = pipeline.by_name("last-decoder") {
            choose_plain_decoders(&decoder);
        }
        Self::start(pipeline, false, None, destination)
    }

    /// Starts a live, zero-copy pipeline that ends in [`nvmm::TAIL`]. Returns `None` if its frames must be copied.
    fn in_nvmm(build: impl FnOnce() -> Result<gst::Pipeline>, destination: &Destination) -> Option<Result<Self>> {
        let importer = destination.importer()?;
        let pipeline = build().inspect_err(|error| destination.give_up_nvmm(error)).ok()?;
        Some(Self::start(pipeline, true, None, destination).map(|mut this| {
            this.importer = Some(importer);
            this
        }))
    }

    /// Builds a `uridecodebin` pipeline. The URI is set as a property, so that none of it can be read as pipeline
    /// syntax. A `tail` that begins with `!` takes the first stream that it can.
    fn decoding(uri: &str, kind: Decoder, tail: &str) -> Result<gst::Pipeline> {
        let software = kind == Decoder::Software;
        let pipeline = parse(&format!("uridecodebin name=decoder force-sw-decoders={software} {tail}"))?;
        if let Some(decoder) = pipeline.by_name("decoder") {
            decoder.set_property("uri", uri);
            match kind {
                Decoder::Software => choose_plain_decoders(&decoder),
                Decoder::Nvidia => tune_for_low_latency(&pipeline),
            }
            // Sound is left undecoded.
            decoder.connect("autoplug-continue", false, |values| {
                let caps = values[2].get::<gst::Caps>().ok();
                let sound = caps
                    .as_ref()
                    .and_then(|caps| caps.structure(0))
                    .is_some_and(|kind| kind.name().starts_with("audio/"));
                Some((!sound).to_value())
            });
            decoder.connect("source-setup", false, |values| {
                let source = values[1].get::<gst::Element>().ok()?;
                if source.factory()?.name() == "rtspsrc" {
                    source.set_property("latency", RTSP_LATENCY_MS);
                    source.set_property("tcp-timeout", RTSP_TIMEOUT_US);
                    // Its own reconnecting can deadlock with our closing it.
                    source.set_property("udp-reconnect", false);
                }
                None
            });
        }
        Ok(pipeline)
    }

    pub(super) fn start(
        pipeline: gst::Pipeline,
        live: bool,
        container: Option<Arc<Container>>,
        destination: &Destination,
    ) -> Result<Self> {
        let sink = pipeline.by_name("frames").and_downcast::<AppSink>();
        let sink = sink.ok_or_else(|| Error::Source("has an element of its own named `frames`".into()))?;
        let argus = argus::Session::of(&pipeline);
        let mut this = Self {
            pipeline,
            sink,
            live,
            container,
            argus,
            destination: destination.clone(),
            importer: None,
            frames: 0,
            t: 0.0,
            step: 1.0 / 30.0,
            is_untimed: false,
            demuxed_s: 0.0,
            idle: Duration::ZERO,
        };
        if this.argus.is_some() {
            this.live = true;
            return Ok(this);
        }
        let paused = this.pipeline.set_state(gst::State::Paused);
        this.live |= paused == Ok(gst::StateChangeSuccess::NoPreroll);
        if paused.and_then(|_| this.pipeline.set_state(gst::State::Playing)).is_err() {
            return Err(this.unplayable());
        }
        Ok(this)
    }

    fn unplayable(&self) -> Error {
        self.failure().err().unwrap_or_else(|| Error::Source("cannot be played".into()))
    }

    /// Fails if the pipeline has.
    fn failure(&self) -> Result<()> {
        let Some(error) = pop_error(&self.pipeline) else { return Ok(()) };
        let cause = message_of(&error);
        // Failures of caps negotiation or of conversion are in these domains. A camera's or a server's are in others.
        let is_format_error = error.is::<gst::StreamError>() || error.is::<gst::CoreError>();
        let is_explained = || self.argus.as_ref().is_some_and(|argus| argus.diagnosis().is_some());
        if is_format_error && !is_explained() {
            self.destination.suspect_nvmm(&Error::Backend(cause.into()));
        }
        Err(Error::Source(match (self.container.is_some(), self.frames) {
            (true, 0) => format!("is not a video or photo that can be decoded ({cause})"),
            (true, frames) => format!("is damaged or cut short after {frames} frames ({cause})"),
            (false, _) => format!("failed ({cause})"),
        }))
    }

    /// Detects a truncated file. Most demuxers report a normal end, so their position is compared with the duration.
    fn check_whole(&self) -> Result<()> {
        let reached = self.container.as_ref().map_or(0.0, |container| container.reached());
        let stated = self.pipeline.query_duration::<gst::ClockTime>().map_or(0.0, gst::ClockTime::seconds_f64);
        if reached > 0.0 && stated > reached + DURATION_TOLERANCE_S + 2.0 * self.step {
            return Err(Error::Source(format!(
                "is cut short: it ends after {reached:.1} s of the {stated:.1} s that it states"
            )));
        }
        Ok(())
    }

    /// Moves the clock on to `buffer`.
    fn advance(&mut self, buffer: &gst::BufferRef) {
        let seconds = |time: Option<gst::ClockTime>| time.filter(|_| !self.is_untimed).map(gst::ClockTime::seconds_f64);
        self.step = seconds(buffer.duration()).filter(|step| *step > 0.0).unwrap_or(self.step);
        self.t = seconds(buffer.pts()).unwrap_or(self.t + self.step);
        self.idle = Duration::ZERO;
        self.frames += 1;
    }

    fn fill(&mut self, sample: &gst::Sample, frame: &mut Frame) -> Result<()> {
        let unreadable = || Error::Source("gave a frame that cannot be read".into());
        let info = sample.caps().and_then(|caps| VideoInfo::from_caps(caps).ok()).ok_or_else(unreadable)?;
        let buffer = sample.buffer_owned().ok_or_else(unreadable)?;
        self.advance(&buffer);
        if let Some(importer) = &self.importer {
            let (layout, storage) =
                importer.import(buffer).inspect_err(|error| self.destination.give_up_nvmm(error))?;
            frame.fill(Layout { pixel_aspect: caps::pixel_aspect(&info), ..layout }, &[], self.t);
            frame.store(storage);
            self.destination.mark_nvmm_working();
        } else {
            let layout = caps::layout(&info, &buffer).ok_or_else(unreadable)?;
            let bytes = buffer.map_readable().map_err(|_| unreadable())?;
            self.destination.fill(frame, layout, &bytes, self.t, |_| {});
        }
        Ok(())
    }

    fn pull(&mut self, frame: &mut Frame) -> Result<Read> {
        if self.argus.as_mut().is_some_and(|argus| argus.begin(&self.pipeline).is_err()) {
            return Err(self.unplayable());
        }
        let start = Instant::now();
        if let Some(sample) = self.sink.try_pull_sample(POLL_INTERVAL) {
            // A live pipeline may fail in one branch and play on; a file first gives the frames that it has.
            if self.live {
                self.failure()?;
            }
            return self.fill(&sample, frame).map(|()| Read::Frame);
        }
        self.failure()?;
        // A sink that has not started also reports EOS.
        if self.sink.is_eos() && self.sink.current_state() >= gst::State::Paused {
            return self.check_whole().map(|()| Read::End);
        }
        // A poll may end at once, or last for as long as the process was suspended.
        self.check_progress(start.elapsed().min(POLL_INTERVAL.into())).map(|()| Read::Waiting)
    }

    /// A watchdog, since some demuxers hang on some files.
    fn check_progress(&mut self, waited: Duration) -> Result<()> {
        let Some(reached) = self.container.as_ref().map(|container| container.reached()) else { return Ok(()) };
        self.idle = if reached > self.demuxed_s { Duration::ZERO } else { self.idle + waited };
        self.demuxed_s = reached;
        if self.idle > MAX_IDLE {
            let frames = self.frames;
            return Err(Error::Source(format!(
                "stalls GStreamer after {frames} frames; convert it with `ffmpeg -i FILE video.mp4`"
            )));
        }
        Ok(())
    }
}

impl FrameReader for Pipeline {
    fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        let read = self.pull(frame);
        let Some(argus) = &mut self.argus else { return read };
        match read {
            Ok(Read::Waiting) => {}
            Ok(Read::Frame) => argus.mark_running(),
            Ok(Read::End) | Err(_) => match argus.diagnosis() {
                Some(why) => return Err(Error::Source(why.into())),
                None if read.is_ok() && self.frames == 0 => return Err(Error::Source("gave no frame".into())),
                None => {}
            },
        }
        read
    }

    fn is_live(&self) -> bool {
        self.live
    }

    fn has_sender(&self) -> bool {
        self.pipeline.iterate_recurse().into_iter().flatten().any(|element| {
            let name = element.factory().map(|factory| factory.name()).unwrap_or_default();
            // A source with a known length is a file on a server.
            SOCKET_SOURCES.contains(&name.as_str()) && element.query_duration::<gst::format::Bytes>().is_none()
        })
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // A network source can hang as it closes, and that must not keep the next one from opening.
        let pipeline = self.pipeline.clone();
        let (closed, wait) = std::sync::mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || closed.send(pipeline.set_state(gst::State::Null)));
        let _ = wait.recv_timeout(if self.argus.is_some() { argus::CLOSE_TIMEOUT } else { CLOSE_TIMEOUT });
    }
}
