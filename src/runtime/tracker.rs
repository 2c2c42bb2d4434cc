//! [`Tracker`], which estimates motion on the caller's thread.

use super::settings::Settings;
use crate::capture::{Source, Stream};
use crate::compute::{Compute, Priority};
use crate::motion::{Estimator, MotionAccumulator};
use crate::{Event, Frame, Motion, Result, Summary};

/// Estimates the motion of the camera, and of the objects in front of it, from a sequence of frames.
///
/// Give it frames one at a time with [`step`](Self::step), or a whole file with [`summarise`](Self::summarise). It keeps
/// no memory of the scene and answers no queries; [`Observer`](crate::Observer) and [`Runtime`](crate::Runtime) do.
pub struct Tracker {
    pub(super) estimator: Estimator,
    pub(super) settings: Settings,
}

impl Tracker {
    /// Loads the motion networks, which are small.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::on(&settings.compute()?, settings)
    }

    /// Like [`Self::new`], on a back end that has been chosen already.
    pub(crate) fn on(compute: &Compute, settings: &Settings) -> Result<Self> {
        let model = settings.open_motion()?;
        let stream = compute.stream(Priority::Motion)?;
        let readout = settings.head.readout(&*stream, &model)?;
        let estimator = Estimator::new(stream, &model, readout, settings.rig()?, settings.still_speed)?;
        Ok(Self { estimator, settings: settings.clone() })
    }

    /// Returns the motion between the previous frame and this one. For the first frame its direction is `unknown`.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        self.estimator.step(frame)
    }

    /// Returns the movements that ended with the last frame given to [`step`](Self::step).
    pub fn events(&self) -> &[Event] {
        self.estimator.events.ended()
    }

    /// Ends the movements that are still in progress, and returns them. Call it at the end of a stream.
    pub fn finish(&mut self) -> &[Event] {
        self.estimator.events.finish();
        self.events()
    }

    /// Processes every frame of `source` as fast as possible, and returns the net motion over all of them.
    ///
    /// `each` is called with every frame's motion. A truncated file gives an error, after `each` has been called for the
    /// frames that it does hold.
    pub fn summarise(&mut self, source: &Source, mut each: impl FnMut(&Motion)) -> Result<Summary> {
        let mut summary = Summary::default();
        self.summarise_into(source, &mut summary, |motion, _| {
            each(motion);
            Ok(())
        })?;
        Ok(summary)
    }

    /// Like [`Self::summarise`], but updates `summary` after each frame, so that a partial result survives a read error.
    pub(crate) fn summarise_into(
        &mut self,
        source: &Source,
        summary: &mut Summary,
        mut each: impl FnMut(&Motion, &[Event]) -> Result<()>,
    ) -> Result<()> {
        let mut stream = Stream::open(source, self.settings.capture())?;
        let mut frame = Frame::default();
        let mut accumulator = MotionAccumulator::default();
        summary.source = source.to_string();
        // End any movement that the previous file left in progress.
        self.finish();
        while stream.next(&mut frame)? {
            let motion = self.step(&frame)?;
            accumulator.add(&motion, frame.layout.aspect());
            summary.frames = frame.index + 1;
            summary.width = frame.layout.width;
            summary.height = frame.layout.height;
            [summary.camera, summary.object] = accumulator.directions(self.settings.still_speed);
            each(&motion, self.events())?;
        }
        Ok(())
    }
}
