//! The query lane's networks, which add keyframes to memory and answer queries from it.

use image::RgbImage;

use super::ram_check;
use super::settings::Settings;
use crate::capture::jpeg;
use crate::compute::{Compute, ComputeStream, Priority};
use crate::message::Object;
use crate::nets::Family;
use crate::nets::detector::{Detection, Detector};
use crate::nets::encoder::Encoder;
use crate::nets::names::{self, NameEncoder};
use crate::query::{Answered, Answerer, Checkpoints, Grounding, NameList, QueryContext, Scene};
use crate::scene::{IdleTask, KeyframeCandidate, Memory};
use crate::{Frame, Query, Result};

/// The files that a [`QueryEngine`] is loaded from, opened and checked.
pub struct ModelFiles {
    pub checkpoints: Checkpoints,
    /// The object names that `--names` adds to the built-in ones.
    extra_names: Vec<String>,
    grounding: Grounding,
}

impl ModelFiles {
    /// Opens the files, and fails if the models would not fit in RAM.
    pub fn open(settings: &Settings, compute: &Compute) -> Result<Self> {
        let extra_names = match &settings.names {
            Some(path) => names::read(path)?,
            None => Vec::new(),
        };
        let grounding = Grounding::load(settings.scores.as_deref())?;
        let checkpoints = Checkpoints {
            video_llm: settings.open(Family::Smolvlm)?,
            detector: settings.open(Family::Owlvit)?,
            reader: settings.open(Family::Bert)?,
            verifier: settings.open(Family::Siglip)?,
        };
        let mut parameter_count = 0;
        for model in [&checkpoints.video_llm, &checkpoints.detector, &checkpoints.reader, &checkpoints.verifier] {
            parameter_count += model.weights()?.parameter_count();
        }
        ram_check::check(parameter_count, compute.precision(), settings.ram)?;
        Ok(Self { checkpoints, extra_names, grounding })
    }
}

/// The large networks, on one compute stream. Several cameras can share them, since each call is given the memory to use.
pub struct QueryEngine {
    detector: Detector,
    encoder: Encoder,
    pub answerer: Answerer,
    pub stream: Box<dyn ComputeStream>,
}

impl QueryEngine {
    pub fn load(compute: &Compute, files: &ModelFiles, settings: &Settings) -> Result<Self> {
        // Without the JPEG encoder every keyframe would be dropped, so that fails here and not on each of them.
        jpeg::encode_rgb(&RgbImage::new(1, 1), 1)?;
        let ModelFiles { checkpoints, extra_names, grounding } = files;
        let mut stream = compute.stream(Priority::Query)?;
        let mut name_encoder = NameEncoder::load(&*stream, &checkpoints.detector)?;
        let mut embeddings = name_encoder.embed_built_in(&*stream)?;
        if !extra_names.is_empty() {
            embeddings.extend(name_encoder.embed_names(&*stream, extra_names)?);
        }
        let detector = Detector::load(&*stream, &checkpoints.detector, &embeddings)?;
        let names = names::built_in().map(String::from).chain(extra_names.iter().cloned()).collect();
        let name_list = NameList { names, encoder: name_encoder, embeddings };
        let mut answerer = Answerer::load(&mut *stream, checkpoints, name_list, grounding.clone())?;
        answerer.strategy = settings.strategy();
        answerer.models.reasoner = settings.open_reasoner()?;
        let encoder = Encoder::load(&*stream, &checkpoints.video_llm)?;
        Ok(Self { detector, encoder, answerer, stream })
    }

    pub fn detect(&mut self, frame: &Frame) -> Result<Vec<Detection>> {
        self.detector.detect(&mut *self.stream, frame)
    }

    /// Runs the detector on a keyframe of the backlog.
    pub fn examine(&mut self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        memory.examine(keyframe, None, |frame| self.detector.detect(&mut *self.stream, frame))
    }

    /// Adds a keyframe to memory, and runs the detector on it. Encoding is left for idle time, or a query that needs it.
    pub fn ingest(&mut self, memory: &mut Memory, keyframe: &KeyframeCandidate) -> Result<()> {
        memory.add_and_detect(keyframe, |frame| self.detector.detect(&mut *self.stream, frame))?;
        Ok(())
    }

    /// Runs the verifier on a box, or the detector on a tile of a keyframe, before a query needs the result.
    pub fn run_idle_task(&mut self, memory: &mut Memory, idle_task: IdleTask) -> Result<()> {
        let verifier = &mut self.answerer.models.verifier;
        let stream = &mut *self.stream;
        match idle_task {
            IdleTask::Verify(box_ref) => memory.verify(box_ref, |crop| verifier.embed_picture(stream, crop))?,
            IdleTask::Tile(tile) => memory.zoom(tile, &[], |frame| self.detector.detect(stream, frame))?,
        }
        memory.evict_to_budget();
        Ok(())
    }

    /// Runs the Video-LLM's vision encoder on the newest keyframe that is waiting for it, if there is one.
    pub fn encode_one(&mut self, memory: &mut Memory) -> Result<()> {
        let Some(keyframe) = memory.unencoded() else { return Ok(()) };
        memory.encode(keyframe, &mut self.encoder, &mut *self.stream)
    }

    /// Borrows the answerer together with the [`Scene`] that its methods take.
    pub fn split<'a>(&'a mut self, memory: &'a mut Memory) -> (&'a mut Answerer, Scene<'a>) {
        let Self { answerer, stream, encoder, detector } = self;
        (answerer, Scene { stream: &mut **stream, memory, encoder, detector })
    }

    pub fn answer(&mut self, memory: &mut Memory, query: &Query, context: QueryContext) -> Result<Answered> {
        let (answerer, mut scene) = self.split(memory);
        answerer.answer(&mut scene, query, context)
    }

    /// Lists the objects in memory, or those that match `name`. Returns `None` if it was interrupted.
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
