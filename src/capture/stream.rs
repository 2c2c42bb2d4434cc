//! Reads every frame of a source in order, numbers them, and puts them on one monotonic clock.

use std::time::{Duration, Instant};

use super::pipeline::Pipeline;
use super::{CaptureConfig, Destination, FrameReader, NvmmState, Read, Source, mount};
use crate::compute::Compute;
use crate::{Error, Frame, Result};

/// A live source that gives nothing for this long is lost.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// If a live source's time gains this much on ours between two frames, its clock is taken to have jumped.
const CLOCK_JUMP_S: f64 = 2.0;
/// This is long, because an RTSP stream that is joined between keyframes has to wait for the next.
const FIRST_FRAME_TIMEOUT: Duration = Duration::from_secs(15);

/// A source, read in order. `t` starts at 0 and only rises.
pub struct Stream {
    source: Source,
    config: CaptureConfig,
    destination: Destination,
    /// A scratch buffer for rotating frames.
    scratch: Vec<u8>,
    /// The number of frames that the reader lost or skipped.
    pub(super) skipped: u64,
    reader: Option<Box<dyn FrameReader>>,
    live: bool,
    /// Whether a `Feed` reads it, and so can reconnect it.
    is_fed: bool,
    /// Whether a camera or a stream that is absent at the start is waited for.
    is_awaited: bool,
    frames: u64,
    /// Added to the reader's time to give the stream's. It is unset until the reader's first frame.
    offset: Option<f64>,
    t: f64,
    /// The latest interval between frames, in seconds.
    step: f64,
    last_arrival: Instant,
    opened: Instant,
}

impl Stream {
    /// A CSI camera is not started until it is read, so opening is a safe check of any source.
    pub fn open(source: &Source, config: CaptureConfig) -> Result<Self> {
        Self::closed(source, config, Destination::default()).opened()
    }

    /// Refuses a source that a feed could not read. With `is_awaited`, a camera or a stream may be absent.
    pub fn check(source: &Source, config: CaptureConfig, is_awaited: bool) -> Result<()> {
        match source {
            Source::Pipeline(text) if is_awaited => Pipeline::check(text).map_err(|error| source.name_in_error(error)),
            _ if is_awaited && source.may_come_later() => Ok(()),
            _ => Self::open(source, config).map(drop),
        }
    }

    /// Opens a source for a [`Feed`](super::Feed). If `compute` is a GPU, pixels go where it reads them in place, and
    /// not into `data`. With `is_awaited`, a camera or a stream is not opened until it is first read.
    pub fn for_feed(
        source: &Source,
        config: CaptureConfig,
        compute: Option<&Compute>,
        is_awaited: bool,
    ) -> Result<Self> {
        let destination = compute.map_or_else(Destination::default, Destination::on);
        let stream = Self { is_fed: true, is_awaited, ..Self::closed(source, config, destination) };
        if is_awaited && source.may_come_later() { Ok(stream) } else { stream.opened() }
    }

    fn closed(source: &Source, config: CaptureConfig, destination: Destination) -> Self {
        let now = Instant::now();
        Self {
            source: source.clone(),
            step: 1.0 / config.fps,
            config,
            destination,
            scratch: Vec::new(),
            skipped: 0,
            reader: None,
            live: false,
            is_fed: false,
            is_awaited: false,
            frames: 0,
            offset: None,
            t: 0.0,
            last_arrival: now,
            opened: now,
        }
    }

    fn opened(mut self) -> Result<Self> {
        self.reopen()?;
        Ok(self)
    }

    /// Whether it is a camera or a stream, for which an end is an outage.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Whether frames come as fast as they are read.
    pub(super) fn needs_pacing(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| !reader.is_live())
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Whether to open it again after a failure. One that never gave a frame is more likely mistyped than down.
    pub(super) fn may_come_back(&self) -> bool {
        match self.frames {
            0 => self.source.is_subscription() || (self.is_awaited && self.source.may_come_later()),
            _ => self.live,
        }
    }

    /// Starts the source again: a file from its beginning, a camera after a fault.
    pub(super) fn reopen(&mut self) -> Result<()> {
        // A camera can be open only once.
        self.reader = None;
        let reader = self.source.open(&self.config, &self.destination)?;
        self.live |= reader.is_live();
        self.reader = Some(reader);
        self.offset = None;
        self.opened = Instant::now();
        Ok(())
    }

    pub(super) fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        if self.reader.is_none() {
            self.reopen()?;
        }
        let had_failed = self.destination.nvmm() == NvmmState::Failed;
        let read = self.read_unnamed(frame);
        if self.destination.nvmm() == NvmmState::Failed && !had_failed {
            // Zero-copy capture has just failed, so fall back to the pipeline that copies.
            self.reopen()?;
            return Ok(Read::Waiting);
        }
        read.map_err(|error| self.source.name_in_error(error))
    }

    /// As [`Self::read`], but its errors lack the source's name.
    fn read_unnamed(&mut self, frame: &mut Frame) -> Result<Read> {
        let read = self.reader.as_mut().map_or(Ok(Read::End), |reader| reader.read(frame))?;
        let (since, timeout) = match self.offset {
            Some(_) => (self.last_arrival, STALL_TIMEOUT),
            None => (self.opened, if self.source.is_subscription() { STALL_TIMEOUT } else { FIRST_FRAME_TIMEOUT }),
        };
        match read {
            Read::End if self.offset.is_none() => {
                return Err(Error::Source("holds no picture that can be decoded".into()));
            }
            Read::Waiting if (self.live || self.may_come_back()) && since.elapsed() > timeout => {
                let silence = Error::Source(format!("sent no frame for {} s", timeout.as_secs()));
                self.destination.suspect_nvmm(&silence);
                return Err(silence);
            }
            Read::End | Read::Waiting => return Ok(read),
            Read::Frame => frame.check().map_err(|error| Error::Source(format!("cannot be used: {error}")))?,
        }
        if self.reader.as_ref().is_some_and(|reader| !reader.is_upright()) {
            mount::make_upright(frame, self.config.mount, &mut self.scratch);
        }
        self.destination.adopt(frame);
        // Only a feed treats a sender's closing as an outage. For a command that reads to the end, it is that end.
        self.live |= self.is_fed && self.frames == 0 && self.reader.as_ref().is_some_and(|reader| reader.has_sender());
        let skipped = self.reader.as_mut().map_or(0, |reader| reader.skipped());
        self.advance_clock(frame);
        self.frames += skipped;
        self.skipped += skipped;
        frame.t = self.t;
        frame.index = self.frames;
        self.frames += 1;
        self.last_arrival = Instant::now();
        Ok(Read::Frame)
    }

    /// Moves `self.t` on to a frame whose `t` is still the reader's.
    fn advance_clock(&mut self, frame: &mut Frame) {
        let latest =
            if self.live { self.t + self.last_arrival.elapsed().as_secs_f64() + CLOCK_JUMP_S } else { f64::MAX };
        match self.offset.map(|offset| frame.t + offset) {
            Some(t) if t > self.t && t < latest => {
                self.step = t - self.t;
                self.t = t;
            }
            // After a first frame, a restart or a clock jump, carry on from the time so far.
            restarted => {
                frame.discontinuous = restarted.is_none();
                let gap = if self.live { self.last_arrival.elapsed().as_secs_f64() } else { self.step };
                self.t = if self.frames == 0 { 0.0 } else { self.t + gap };
                self.offset = Some(self.t - frame.t);
            }
        }
    }

    /// Waits for the next frame. Returns `false` at the end.
    pub fn next(&mut self, frame: &mut Frame) -> Result<bool> {
        loop {
            match self.read(frame)? {
                Read::Waiting => {}
                read => return Ok(read == Read::Frame),
            }
        }
    }
}
