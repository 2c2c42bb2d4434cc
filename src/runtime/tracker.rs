//! The motion lane's work.

use super::Settings;
use crate::capture::{Source, Stream};
use crate::compute::{Compute, Priority};
use crate::motion::{Estimator, Net};
use crate::nets::Family;
use crate::{Frame, Motion, Result, Summary};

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
        let (model, lane) = (settings.open(Family::Smolvlm)?, compute.lane(Priority::Motion)?);
        Ok(Self { estimator: Estimator::new(lane, &model, settings.still_speed)?, settings: settings.clone() })
    }

    /// The motion since the frame last given. It is `unknown` for the first.
    pub fn step(&mut self, frame: &Frame) -> Result<Motion> {
        self.estimator.step(frame)
    }

    /// Reads every frame of `source` as fast as it can, and gives the net motion.
    ///
    /// A file that is cut short is an error, after `each` has had the frames that it holds.
    pub fn summarise(&mut self, source: &Source, mut each: impl FnMut(&Motion)) -> Result<Summary> {
        let mut summary = Summary::default();
        self.summarise_into(source, &mut summary, |motion| {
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
        mut each: impl FnMut(&Motion) -> Result<()>,
    ) -> Result<()> {
        let (mut stream, mut frame, mut net) =
            (Stream::open(source, self.settings.fps)?, Frame::default(), Net::default());
        summary.source = source.to_string();
        while stream.next(&mut frame)? {
            let motion = self.step(&frame)?;
            net.add(&motion, frame.layout.aspect());
            (summary.frames, summary.width, summary.height) =
                (frame.index + 1, frame.layout.width, frame.layout.height);
            [summary.camera, summary.object] = net.directions(self.settings.still_speed);
            each(&motion)?;
        }
        Ok(())
    }
}
