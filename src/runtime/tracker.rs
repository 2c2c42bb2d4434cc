//! The motion lane's work.

use super::Settings;
use crate::capture::{Source, Stream};
use crate::compute::{Compute, Priority};
use crate::motion::{Estimator, MotionAccumulator};
use crate::{Event, Frame, Motion, Result, Summary};

/// Reads motion from frames.
pub struct Tracker {
    pub(super) estimator: Estimator,
    pub(super) settings: Settings,
}

impl Tracker {
    /// Loads the motion networks, which are small.
    pub fn new(settings: &Settings) -> Result<Self> {
        Self::on(&settings.compute()?, settings)
    }

    pub(crate) fn on(compute: &Compute, settings: &Settings) -> Result<Self> {
        let model = settings.open_motion()?;
        let stream = compute.stream(Priority::Motion)?;
        let readout = settings.head.readout(&*stream, &model)?;
        let estimator = Estimator::new(stream, &model, readout, settings.rig()?, settings.still_speed)?;
        Ok(Self { estimator, settings: settings.clone() })
    }

    /// The motion since the frame last given. It is `unknown` for the first.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        self.estimator.step(frame)
    }

    /// The movements that ended with the frame last given.
    pub fn events(&self) -> &[Event] {
        self.estimator.events.ended()
    }

    /// Ends the movements that are under way, as at the end of a stream, and gives them.
    pub fn finish(&mut self) -> &[Event] {
        self.estimator.events.finish();
        self.events()
    }

    /// Reads every frame of `source` as fast as it can, and gives the net motion.
    ///
    /// A file that is cut short is an error, after `each` has had the frames that it holds.
    pub fn summarise(&mut self, source: &Source, mut each: impl FnMut(&Motion)) -> Result<Summary> {
        let mut summary = Summary::default();
        self.summarise_into(source, &mut summary, |motion, _| {
            each(motion);
            Ok(())
        })?;
        Ok(summary)
    }

    /// Keeps `summary` up to date, so that it holds what there was if reading fails.
    pub(crate) fn summarise_into(
        &mut self,
        source: &Source,
        summary: &mut Summary,
        mut each: impl FnMut(&Motion, &[Event]) -> Result<()>,
    ) -> Result<()> {
        let mut stream = Stream::open(source, self.settings.capture())?;
        let mut frame = Frame::default();
        let mut net = MotionAccumulator::default();
        summary.source = source.to_string();
        // What an earlier file left under way is not this one's.
        self.finish();
        while stream.next(&mut frame)? {
            let motion = self.step(&frame)?;
            net.add(&motion, frame.layout.aspect());
            summary.frames = frame.index + 1;
            summary.width = frame.layout.width;
            summary.height = frame.layout.height;
            [summary.camera, summary.object] = net.directions(self.settings.still_speed);
            each(&motion, self.events())?;
        }
        Ok(())
    }
}
