//! The query lane's work: keyframes into memory, and queries out of it.

use super::Settings;
use crate::compute::{Compute, Lane, Priority};
use crate::nets::detector::Detector;
use crate::nets::encoder::Encoder;
use crate::nets::names::NameEncoder;
use crate::nets::{Family, Model};
use crate::query::Answerer;
use crate::scene::{Memory, View};
use crate::{Answer, Query, Result};

/// The Video-LLM and the detector, their files checked.
pub struct Models(pub [Model; 2]);

impl Models {
    pub fn open(settings: &Settings) -> Result<Self> {
        Ok(Self([settings.open(Family::Smolvlm)?, settings.open(Family::Owlvit)?]))
    }
}

/// The large networks and the memory, on one lane.
pub struct Recall {
    detector: Detector,
    encoder: Encoder,
    answerer: Answerer,
    pub memory: Memory,
    pub lane: Box<dyn Lane>,
}

impl Recall {
    pub fn load(compute: &Compute, Models([video_llm, detector]): &Models) -> Result<Self> {
        let lane = compute.lane(Priority::Query)?;
        let mut names = NameEncoder::load(&*lane, detector)?;
        let embeddings = names.embed_built_in(&*lane)?;
        Ok(Self {
            detector: Detector::load(&*lane, detector, &embeddings)?,
            encoder: Encoder::load(&*lane, video_llm)?,
            answerer: Answerer::load(&*lane, video_llm, names, &embeddings)?,
            memory: Memory::default(),
            lane,
        })
    }

    /// Runs the detector now. The encoder waits for an idle moment, a question, or a full budget.
    pub fn digest(&mut self, view: View) -> Result<()> {
        let detections = self.detector.detect(&mut *self.lane, &view.frame)?;
        self.memory.add(view, detections);
        self.memory.make_room(&mut self.encoder, &mut *self.lane)
    }

    /// Encodes the newest keyframe that still waits for it.
    pub fn encode_one(&mut self) -> Result<()> {
        self.memory.unencoded().map_or(Ok(()), |index| self.memory.encode(index, &mut self.encoder, &mut *self.lane))
    }

    pub fn answer(&mut self, query: &Query) -> Result<Answer> {
        self.answerer.answer(&mut *self.lane, &mut self.memory, &mut self.encoder, query)
    }
}
