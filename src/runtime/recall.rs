//! The query lane's work: keyframes into memory, and queries out of it.

use super::Settings;
use crate::compute::{Compute, Lane, Priority};
use crate::message::Object;
use crate::nets::Family;
use crate::nets::detector::{Detection, Detector};
use crate::nets::encoder::Encoder;
use crate::nets::names::{self, NameEncoder};
use crate::query::{Answered, Answerer, Checkpoints, Circumstances, Grounding, Listed, Scene};
use crate::scene::{Chore, Memory, View};
use crate::{Answer, Frame, Query, Result};

/// All that queries need from files, checked.
pub struct Models {
    pub files: Checkpoints,
    own_names: Vec<String>,
    grounding: Grounding,
}

impl Models {
    /// Refuses those that will not fit in memory.
    pub fn open(settings: &Settings, compute: &Compute) -> Result<Self> {
        let own_names = settings.names.as_deref().map_or(Ok(Vec::new()), names::read)?;
        let grounding = Grounding::load(settings.scores.as_deref())?;
        let files = Checkpoints {
            video_llm: settings.open(Family::Smolvlm)?,
            detector: settings.open(Family::Owlvit)?,
            reader: settings.open(Family::Bert)?,
            verifier: settings.open(Family::Siglip)?,
        };
        let models = [&files.video_llm, &files.detector, &files.reader, &files.verifier];
        let weights = models.iter().map(|model| Ok(model.weights()?.count())).sum::<Result<_>>()?;
        super::room::check(weights, compute.precision(), settings.ram).map(|()| Self { files, own_names, grounding })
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
    pub fn load(compute: &Compute, models: &Models, memory: Memory, settings: &Settings) -> Result<Self> {
        let Models { files, own_names, grounding } = models;
        let mut lane = compute.lane(Priority::Query)?;
        let mut encoder = NameEncoder::load(&*lane, &files.detector)?;
        let mut embeddings = encoder.embed_built_in(&*lane)?;
        if !own_names.is_empty() {
            embeddings.extend(encoder.embed_names(&*lane, own_names)?);
        }
        let detector = Detector::load(&*lane, &files.detector, &embeddings)?;
        let names = names::built_in().map(String::from).chain(own_names.iter().cloned()).collect();
        let mut answerer = Answerer::load(&mut *lane, files, Listed { names, encoder, embeddings }, grounding.clone())?;
        answerer.without = settings.without.clone();
        answerer.models.reasoner = settings.open_reasoner()?;
        Ok(Self { detector, encoder: Encoder::load(&*lane, &files.video_llm)?, answerer, memory, lane })
    }

    pub fn detect(&mut self, frame: &Frame) -> Result<Vec<Detection>> {
        self.detector.detect(&mut *self.lane, frame)
    }

    /// Runs the detector on a keyframe of the backlog.
    pub fn examine(&mut self, keyframe: usize) -> Result<()> {
        self.memory.examine(keyframe, None, |frame| self.detector.detect(&mut *self.lane, frame))
    }

    /// Keeps a view, and runs the detector now. The encoder waits for an idle moment, or a query that needs it.
    pub fn digest(&mut self, view: &View) -> Result<()> {
        self.memory.digest(view, |frame| self.detector.detect(&mut *self.lane, frame)).map(drop)
    }

    /// Takes a second look ahead of any query.
    pub fn do_chore(&mut self, chore: Chore) -> Result<()> {
        let verifier = &mut self.answerer.models.verifier;
        let lane = &mut *self.lane;
        match chore {
            Chore::Verify(place) => self.memory.verify(place, |crop| verifier.embed_picture(lane, crop))?,
            Chore::Tile(zoom) => self.memory.zoom(zoom, &[], |frame| self.detector.detect(lane, frame))?,
        }
        self.memory.fit();
        Ok(())
    }

    /// Encodes the newest keyframe that still waits for it.
    pub fn encode_one(&mut self) -> Result<()> {
        self.memory.unencoded().map_or(Ok(()), |index| self.memory.encode(index, &mut self.encoder, &mut *self.lane))
    }

    pub fn split(&mut self) -> (&mut Answerer, Scene<'_>) {
        let Self { answerer, lane, memory, encoder, detector } = self;
        (answerer, Scene { lane: &mut **lane, memory, encoder, detector })
    }

    pub fn answer(&mut self, query: &Query, circumstances: Circumstances) -> Result<Answered> {
        let (answerer, mut scene) = self.split();
        answerer.answer(&mut scene, query, circumstances)
    }

    pub fn catalogue(&mut self, name: Option<&str>, is_interrupted: &dyn Fn() -> bool) -> Result<Option<Vec<Object>>> {
        let (answerer, mut scene) = self.split();
        answerer.catalogue(&mut scene, name, is_interrupted)
    }

    /// Answers from `view` alone, which is not kept.
    pub fn answer_from(&mut self, view: &View, query: &Query, circumstances: Circumstances) -> Result<Answer> {
        let fresh = self.memory.fresh();
        let kept = std::mem::replace(&mut self.memory, fresh);
        let answered = self.digest(view).and_then(|()| self.answer(query, circumstances));
        self.memory = kept;
        Ok(answered?.answer)
    }
}
