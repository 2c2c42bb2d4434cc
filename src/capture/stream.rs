//! Every frame of a source, numbered and on one clock.

use std::time::{Duration, Instant};

use super::pipeline::Pipeline;
use super::{CaptureConfig, Destination, Nvmm, Read, Reader, Source, mount};
use crate::compute::Compute;
use crate::{Error, Frame, Result};

/// A live source that gives nothing for this long is lost.
const STALL: Duration = Duration::from_secs(5);
/// A live source whose time runs this far ahead of ours from one frame to the next has had its clock set.
const JUMP_S: f64 = 2.0;
/// An RTSP stream that is joined between keyframes has to wait for the next.
const FIRST_FRAME: Duration = Duration::from_secs(15);

/// A source, read in order. `t` starts at 0 and only rises.
pub struct Stream {
    source: Source,
    setup: CaptureConfig,
    destination: Destination,
    spare: Vec<u8>,
    /// Frames that the reader lost or passed over.
    pub(super) skipped: u64,
    reader: Option<Box<dyn Reader>>,
    live: bool,
    /// A feed reads it, and so can open it again.
    is_fed: bool,
    /// See [`Self::for_feed`].
    is_awaited: bool,
    frames: u64,
    /// Takes the reader's time to the stream's. It is unset until the reader's first frame.
    offset: Option<f64>,
    t: f64,
    step: f64,
    last_arrival: Instant,
    opened: Instant,
}

impl Stream {
    /// A CSI camera is not started until it is read, so opening is a safe check of any source.
    pub fn open(source: &Source, setup: CaptureConfig) -> Result<Self> {
        Self::closed(source, setup, Destination::default()).opened()
    }

    /// Refuses a source that a feed could not read. If it `is_awaited`, a camera or a stream need not be there yet.
    pub fn check(source: &Source, setup: CaptureConfig, is_awaited: bool) -> Result<()> {
        match source {
            Source::Pipeline(text) if is_awaited => Pipeline::check(text).map_err(|error| source.blame(error)),
            _ if is_awaited && source.may_come_later() => Ok(()),
            _ => Self::open(source, setup).map(drop),
        }
    }

    /// For a [`Feed`](super::Feed). With a `compute` that is a GPU, its frames' pixels are where that reads them in place,
    /// and not in `data`. If it `is_awaited`, a camera or a stream is opened only as it is read.
    pub fn for_feed(
        source: &Source,
        setup: CaptureConfig,
        compute: Option<&Compute>,
        is_awaited: bool,
    ) -> Result<Self> {
        let destination = compute.map_or_else(Destination::default, Destination::on);
        let stream = Self { is_fed: true, is_awaited, ..Self::closed(source, setup, destination) };
        if is_awaited && source.may_come_later() { Ok(stream) } else { stream.opened() }
    }

    fn closed(source: &Source, setup: CaptureConfig, destination: Destination) -> Self {
        let now = Instant::now();
        Self {
            source: source.clone(),
            step: 1.0 / setup.fps,
            setup,
            destination,
            spare: Vec::new(),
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
        self.reopen().map(|()| self)
    }

    /// Whether it shows the present, and has no end but an outage.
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
            0 => self.source.is_sent() || (self.is_awaited && self.source.may_come_later()),
            _ => self.live,
        }
    }

    /// Starts the source again: a file from its beginning, a camera after a fault.
    pub(super) fn reopen(&mut self) -> Result<()> {
        // A camera can be open only once.
        self.reader = None;
        self.live |= self.reader.insert(self.source.open(&self.setup, &self.destination)?).is_live();
        self.offset = None;
        self.opened = Instant::now();
        Ok(())
    }

    pub(super) fn read(&mut self, frame: &mut Frame) -> Result<Read> {
        if self.reader.is_none() {
            self.reopen()?;
        }
        let had_failed = self.destination.nvmm() == Nvmm::Failed;
        let read = self.read_unnamed(frame);
        if self.destination.nvmm() == Nvmm::Failed && !had_failed {
            return self.reopen().map(|()| Read::Waiting);
        }
        read.map_err(|error| self.source.blame(error))
    }

    fn read_unnamed(&mut self, frame: &mut Frame) -> Result<Read> {
        let read = self.reader.as_mut().map_or(Ok(Read::End), |reader| reader.read(frame))?;
        let (since, patience) = match self.offset {
            Some(_) => (self.last_arrival, STALL),
            None => (self.opened, if self.source.is_sent() { STALL } else { FIRST_FRAME }),
        };
        match read {
            Read::End if self.offset.is_none() => {
                return Err(Error::Source("holds no picture that can be decoded".into()));
            }
            Read::Waiting if (self.live || self.may_come_back()) && since.elapsed() > patience => {
                let silence = Error::Source(format!("sent no frame for {} s", patience.as_secs()));
                self.destination.suspect_nvmm(&silence);
                return Err(silence);
            }
            Read::End | Read::Waiting => return Ok(read),
            Read::Frame => frame.check().map_err(|error| Error::Source(format!("cannot be used: {error}")))?,
        }
        if self.reader.as_ref().is_some_and(|reader| !reader.is_upright()) {
            mount::turn(frame, self.setup.mount, &mut self.spare);
        }
        self.destination.adopt(frame);
        // To a command that reads to the end, a sender's closing is that end.
        self.live |= self.is_fed && self.frames == 0 && self.reader.as_ref().is_some_and(|reader| reader.has_sender());
        let skipped = self.reader.as_mut().map_or(0, |reader| reader.skipped());
        let latest = if self.live { self.t + self.last_arrival.elapsed().as_secs_f64() + JUMP_S } else { f64::MAX };
        match self.offset.map(|offset| frame.t + offset) {
            Some(t) if t > self.t && t < latest => (self.step, self.t) = (t - self.t, t),
            // A first frame, a restart, or a clock that was set: carry on from the time so far.
            restarted => {
                frame.discontinuous = restarted.is_none();
                let gap = if self.live { self.last_arrival.elapsed().as_secs_f64() } else { self.step };
                self.t = if self.frames == 0 { 0.0 } else { self.t + gap };
                self.offset = Some(self.t - frame.t);
            }
        }
        self.frames += skipped;
        self.skipped += skipped;
        frame.t = self.t;
        frame.index = self.frames;
        self.frames += 1;
        self.last_arrival = Instant::now();
        Ok(Read::Frame)
    }

    /// Waits for the next frame. It gives `false` at the end.
    pub fn next(&mut self, frame: &mut Frame) -> Result<bool> {
        loop {
            match self.read(frame)? {
                Read::Waiting => {}
                read => return Ok(read == Read::Frame),
            }
        }
    }
}
