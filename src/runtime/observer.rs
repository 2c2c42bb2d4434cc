//! Both lanes in turn on one thread, for a file: nothing is dropped, and every run gives the same result.

use std::time::Instant;

use super::query_engine::{Models, QueryEngine};
use super::{Settings, Tracker};
use crate::capture::{Source, Stream};
use crate::eval::baselines::UnmeasuredMotion;
use crate::motion::Estimator;
use crate::query::{Answered, Conversations, QueryContext};
use crate::scene::{KeyframeSelector, Memory};
use crate::{Answer, Error, Frame, Motion, Query, Result};

/// Looks through a video, a photo or a folder of frames, and answers queries about it.
pub struct Observer {
    tracker: Tracker,
    pub(crate) engine: QueryEngine,
    pub(crate) memory: Memory,
    conversations: Conversations,
    /// Set by [`Settings::unmeasured`].
    baseline: Option<UnmeasuredMotion>,
}

/// Takes one source's frames into memory.
struct Intake {
    selector: KeyframeSelector,
    /// The file's, if a stored memory is to know it again.
    digest: Option<String>,
    origin: f64,
}

impl Intake {
    fn begin(memory: &mut Memory, digest: Option<String>, origin: f64) -> Self {
        memory.movements.t = origin;
        Self { selector: KeyframeSelector::default(), digest, origin }
    }

    fn step(
        &mut self,
        engine: &mut QueryEngine,
        memory: &mut Memory,
        estimator: &mut Estimator,
        frame: &Frame,
        motion: &Motion,
    ) -> Result<()> {
        memory.movements.record(motion, frame.layout.aspect(), &estimator.events);
        self.digest.iter().for_each(|digest| memory.note_file(digest, self.origin..=frame.t));
        if let Some(view) = self.selector.consider(estimator, frame, motion)? {
            engine.digest(memory, &view)?;
            memory.save()?;
        }
        Ok(())
    }

    fn finish(
        mut self,
        engine: &mut QueryEngine,
        memory: &mut Memory,
        estimator: &mut Estimator,
        last: &Frame,
        is_whole: bool,
    ) -> Result<()> {
        if let Some(view) = self.selector.finish(estimator, last)? {
            engine.digest(memory, &view)?;
        }
        memory.extend(self.selector.unchanged_until());
        memory.movements.finish();
        memory.finish_file(self.origin, is_whole);
        memory.save()
    }
}

impl Observer {
    /// Loads every model.
    pub fn new(settings: &Settings) -> Result<Self> {
        let compute = settings.compute()?;
        let models = Models::open(settings, &compute)?;
        let memory = settings.open_memory(&models.files)?;
        let tracker = Tracker::on(&compute, settings)?;
        memory.check_read()?;
        let engine = QueryEngine::load(&compute, &models, settings)?;
        let baseline = settings
            .unmeasured
            .then(|| UnmeasuredMotion::load(&*engine.stream, &models.files.video_llm))
            .transpose()?;
        Ok(Self { tracker, engine, memory, conversations: Conversations::default(), baseline })
    }

    /// Reads `source` to its end. `each` gets every frame's motion. What it saw before is forgotten, unless
    /// [`Settings::memory`] keeps it; then `t` goes on from there. That memory holds a file once, however often it is read.
    ///
    /// A file that is cut short is an error, but the part that it holds can be asked about.
    pub fn watch(&mut self, source: &Source, mut each: impl FnMut(&Motion)) -> Result<()> {
        if !self.memory.is_stored() {
            self.memory = Memory::new(self.tracker.settings.memory_budget);
            self.conversations = Conversations::default();
        }
        let setup = self.tracker.settings.capture();
        let mut stream = Stream::open(source, setup.clone())?;
        if stream.is_live() {
            return Err(Error::Source(format!(
                "{source} is live and has no end; start `egosense run` on it, and ask that"
            )));
        }
        let memory = &self.memory;
        let digest = memory.is_stored().then(|| source.digest(&setup)).flatten();
        let stored_at = digest.as_ref().and_then(|digest| memory.ends_with_file(digest));
        let origin = stored_at.unwrap_or(memory.resumes_at());
        let mut intake = stored_at.is_none().then(|| Intake::begin(&mut self.memory, digest, origin));

        self.tracker.finish();
        let estimator = &mut self.tracker.estimator;
        if let Some(baseline) = &mut self.baseline {
            baseline.begin_file();
        }
        let mut frame = Frame::default();
        let mut next = Frame::default();
        let ended = loop {
            match stream.next(&mut next) {
                Ok(true) => std::mem::swap(&mut frame, &mut next),
                ended => break ended,
            }
            frame.t += origin;
            frame.discontinuous |= frame.index == 0;
            let motion = estimator.step(&frame)?;
            if let Some(baseline) = &mut self.baseline {
                baseline.offer(&frame);
            }
            intake
                .iter_mut()
                .try_for_each(|intake| intake.step(&mut self.engine, &mut self.memory, estimator, &frame, &motion))?;
            each(&motion);
        };
        if let Some(intake) = intake {
            intake.finish(&mut self.engine, &mut self.memory, estimator, &frame, ended.is_ok())?;
        }
        if let Some(baseline) = &mut self.baseline {
            baseline.finish_file(&mut *self.engine.stream)?;
        }
        ended.map(drop)
    }

    /// How many keyframes it holds.
    pub fn keyframes(&self) -> usize {
        self.memory.keyframes().len()
    }

    /// What is unsaved here can be made again, so a full or read-only disk is no reason to give no answer.
    fn save(&mut self) {
        self.memory.save().unwrap_or_else(|error| tracing::debug!("{error}"));
    }

    /// Loads what is otherwise loaded on first use, so that it is compiled too.
    pub(crate) fn warm_up(&mut self) -> Result<()> {
        self.engine.answerer.models.verifier.embed_text(&*self.engine.stream, "ready").map(drop)
    }

    /// Answers from what it last watched.
    pub fn ask(&mut self, query: &Query) -> Result<Answer> {
        if query.fresh || query.watch {
            return Err(Error::Query("fresh and watch need a running runtime".into()));
        }
        let start = Instant::now();
        // A stored memory may hold what a runtime had no time for, or what another detector saw.
        while let Some(keyframe) = self.memory.newest_waiting() {
            self.engine.examine(&mut self.memory, keyframe)?;
            self.save();
        }
        let context = QueryContext {
            earlier: self.conversations.earlier(query),
            alerts: None,
            motion_answerer: self.baseline.as_ref().and_then(UnmeasuredMotion::answerer),
        };
        let Answered { mut answer, leads, .. } = self.engine.answer(&mut self.memory, query, context)?;
        answer.warnings.extend(self.memory.damage().map(|damage| format!("This may lack something: {damage}.")));
        self.save();
        self.conversations.note(query, &answer, &leads);
        Ok(Answer { latency_ms: start.elapsed().as_secs_f32() * 1e3, ..answer })
    }
}
