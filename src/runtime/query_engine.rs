//! The query lane's work: keyframes into memory, and queries out of it.

use super::Settings;
use crate::compute::{Compute, ComputeStream, Priority};
use crate::message::Object;
use crate::nets::Family;
use crate::nets::detector::{Detection, Detector};
use crate::nets::encoder::Encoder;
use crate::nets::names::{self, NameEncoder};
use crate::query::{Answered, Answerer, Checkpoints, Grounding, NameList, QueryContext, Scene};
use crate::scene::{IdleTask, KeyframeCandidate, Memory};
use crate::{Frame, Query, Result};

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
        super::ram_check::check(weights, compute.precision(), settings.ram).map(|()| Self {
            files,
            own_names,
            grounding,
        })
    }
}

/// The large networks, on one compute stream. Several cameras can share them, as each call names its memory.
pub struct QueryEngine {
    detector: Detector,
    encoder: Encoder,
    pub answerer: Answerer,
    pub stream: Box<dyn ComputeStream>,
}

impl QueryEngine {
    pub fn load(compute: &Compute, models: &Models, settings: &Settings) -> Result<Self> {
        let Models { files, own_names, grounding } = models;
        let mut stream = compute.stream(Priority::Query)?;
        let mut encoder = NameEncoder::load(&*stream, &files.detector)?;
        let mut embeddings = encoder.embed_built_in(&*stream)?;
        if !own_names.is_empty() {
            embeddings.extend(encoder.embed_names(&*stream, own_names)?);
        }
        let detector = Detector::load(&*stream, &files.detector, &embeddings)?;
        let names = names::built_in().map(String::from).chain(own_names.iter().cloned()).collect();
        let mut answerer =
            Answerer::load(&mut *stream, files, NameList { names, encoder, embeddings }, grounding.clone())?;
        answerer.strategy = settings.strategy();
        answerer.models.reasoner = settings.open_reasoner()?;
        Ok(Self { detector, encoder: Encoder::load(&*stream, &files.video_llm)?, answerer, stream })
    }

    pub fn detect(&mut self, frame: &Frame) -> Result<Vec<Detection>> {
        self.detector.detect(&mut *self.stream, frame)
    }

    /// Runs the detector on a keyframe of the backlog.
    pub fn examine(&mut self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        memory.examine(keyframe, None, |frame| self.detector.detect(&mut *self.stream, frame))
    }

    /// Keeps a view, and runs the detector now. The encoder waits for an idle moment, or a query that needs it.
    pub fn digest(&mut self, memory: &mut Memory, view: &KeyframeCandidate) -> Result<()> {
        memory.digest(view, |frame| self.detector.detect(&mut *self.stream, frame)).map(drop)
    }

    /// Takes a second look ahead of any query.
    pub fn run_idle_task(&mut self, memory: &mut Memory, idle_task: IdleTask) -> Result<()> {
        let verifier = &mut self.answerer.models.verifier;
        let stream = &mut *self.stream;
        match idle_task {
            IdleTask::Verify(place) => memory.verify(place, |crop| verifier.embed_picture(stream, crop))?,
            IdleTask::Tile(zoom) => memory.zoom(zoom, &[], |frame| self.detector.detect(stream, frame))?,
        }
        memory.fit();
        Ok(())
    }

    /// Encodes the newest keyframe that still waits for it.
    pub fn encode_one(&mut self, memory: &mut Memory) -> Result<()> {
        memory.unencoded().map_or(Ok(()), |index| memory.encode(index, &mut self.encoder, &mut *self.stream))
    }

    pub fn split<'a>(&'a mut self, memory: &'a mut Memory) -> (&'a mut Answerer, Scene<'a>) {
        let Self { answerer, stream, encoder, detector } = self;
        (answerer, Scene { stream: &mut **stream, memory, encoder, detector })
    }

    pub fn answer(&mut self, memory: &mut Memory, query: &Query, context: QueryContext) -> Result<Answered> {
        let (answerer, mut scene) = self.split(memory);
        answerer.answer(&mut scene, query, context)
    }

    pub fn catalogue(
        &mut self,
        memory: &mut Memory,
        name: Option<&str>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Object>>> {
        let (answerer, mut scene) = self.split(memory);
        answerer.catalogue(&mut scene, name, is_interrupted)
    }
}
