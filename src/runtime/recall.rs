//! The query lane's work: keyframes into memory, and queries out of it.

use super::Settings;
use crate::compute::{Compute, Lane, Priority};
use crate::nets::detector::Detector;
use crate::nets::encoder::Encoder;
use crate::nets::names::NameEncoder;
use crate::nets::{Family, Model};
use crate::query::{Answerer, Lead, Part, Scene};
use crate::scene::{Memory, View};
use crate::{Answer, Query, Result};

/// The Video-LLM, the detector and the reader, their files checked.
pub struct Models(pub [Model; 3]);

impl Models {
    /// Refuses those that will not fit in memory.
    pub fn open(settings: &Settings, compute: &Compute) -> Result<Self> {
        let models = [settings.open(Family::Smolvlm)?, settings.open(Family::Owlvit)?, settings.open(Family::Bert)?];
        let weights = models.iter().map(|model| Ok(model.weights()?.count())).sum::<Result<_>>()?;
        super::room::check(weights, compute.precision(), settings.ram).map(|()| Self(models))
    }
}

/// The large networks and the memory, on one lane.
pub struct Recall {
    detector: Detector,
    encoder: Encoder,
    pub answerer: Answerer,
    pub memory: Memory,
    pub lane: Box<dyn Lane>,
}

impl Recall {
    pub fn load(compute: &Compute, Models(models): &Models, memory: Memory, without: &[Part]) -> Result<Self> {
        let (lane, [video_llm, detector, _]) = (compute.lane(Priority::Query)?, models);
        let mut names = NameEncoder::load(&*lane, detector)?;
        let embeddings = names.embed_built_in(&*lane)?;
        let mut answerer = Answerer::load(&*lane, models, names, &embeddings)?;
        answerer.without = without.into();
        Ok(Self {
            detector: Detector::load(&*lane, detector, &embeddings)?,
            encoder: Encoder::load(&*lane, video_llm)?,
            answerer,
            memory,
            lane,
        })
    }

    /// Runs the detector now. The encoder waits for an idle moment, or a query that needs it.
    pub fn digest(&mut self, view: &View) -> Result<()> {
        self.memory.add(view, |frame| self.detector.detect(&mut *self.lane, frame))
    }

    /// Encodes the newest keyframe that still waits for it.
    pub fn encode_one(&mut self) -> Result<()> {
        self.memory.unencoded().map_or(Ok(()), |index| self.memory.encode(index, &mut self.encoder, &mut *self.lane))
    }

    pub fn split(&mut self) -> (&mut Answerer, Scene<'_>) {
        (&mut self.answerer, Scene { lane: &mut *self.lane, memory: &mut self.memory, encoder: &mut self.encoder })
    }

    pub fn answer(&mut self, query: &Query, earlier: &[Lead]) -> Result<(Answer, Vec<Lead>)> {
        let (answerer, mut scene) = self.split();
        answerer.answer(&mut scene, query, earlier)
    }

    /// Answers from `view` alone, which is not kept.
    pub fn answer_from(&mut self, view: &View, query: &Query) -> Result<Answer> {
        let fresh = self.memory.fresh();
        let kept = std::mem::replace(&mut self.memory, fresh);
        let answered = self.digest(view).and_then(|()| self.answer(query, &[]));
        self.memory = kept;
        Ok(answered?.0)
    }
}
