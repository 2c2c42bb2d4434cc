//! [`Observer`], which does the work of both lanes on the caller's thread, for a file.

use std::time::Instant;

use super::query_engine::{ModelFiles, QueryEngine};
use super::settings::Settings;
use super::tracker::Tracker;
use crate::capture::{Source, Stream};
use crate::eval::baselines::UnmeasuredMotion;
use crate::motion::Estimator;
use crate::query::{Answered, Conversations, QueryContext};
use crate::scene::{KeyframeSelector, Memory};
use crate::{Answer, Error, Frame, Motion, Query, Result};

/// Reads a video, a photo or a folder of frames, and answers queries about it.
///
/// Call [`watch`](Self::watch) and then [`ask`](Self::ask). Unlike a [`Runtime`](crate::Runtime), it does not run in real
/// time: it drops no frames, and every run gives the same result.
pub struct Observer {
    tracker: Tracker,
    pub(crate) engine: QueryEngine,
    pub(crate) memory: Memory,
    conversations: Conversations,
    /// The baseline for motion questions, if [`Settings::unmeasured`] selects it.
    baseline: Option<UnmeasuredMotion>,
}

/// Adds one file's keyframes and movements to memory.
struct FileIngest {
    selector: KeyframeSelector,
    /// The file's hash, by which a stored memory recognises it later. It is `None` if memory is not stored.
    file_hash: Option<String>,
    /// The `t` of the file's first frame.
    origin: f64,
}

impl FileIngest {
    fn begin(memory: &mut Memory, file_hash: Option<String>, origin: f64) -> Self {
        memory.movements.t = origin;
        Self { selector: KeyframeSelector::default(), file_hash, origin }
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
        if let Some(file_hash) = &self.file_hash {
            memory.note_file(file_hash, self.origin..=frame.t);
        }
        if let Some(keyframe) = self.selector.consider(estimator, frame, motion)? {
            engine.ingest(memory, &keyframe)?;
            memory.save()?;
        }
        Ok(())
    }

    /// `is_complete` says whether the file was read to its end without an error.
    fn finish(
        mut self,
        engine: &mut QueryEngine,
        memory: &mut Memory,
        estimator: &mut Estimator,
        last_frame: &Frame,
        is_complete: bool,
    ) -> Result<()> {
        if let Some(keyframe) = self.selector.finish(estimator, last_frame)? {
            engine.ingest(memory, &keyframe)?;
        }
        memory.extend(self.selector.unchanged_until());
        memory.movements.finish();
        memory.finish_file(self.origin, is_complete);
        memory.save()
    }
}

impl Observer {
    /// Loads the motion and query models, and opens the stored memory if [`Settings::memory`] names one.
    pub fn new(settings: &Settings) -> Result<Self> {
        let compute = settings.compute()?;
        let files = ModelFiles::open(settings, &compute)?;
        let memory = settings.open_memory(&files.checkpoints)?;
        let tracker = Tracker::on(&compute, settings)?;
        memory.check_read()?;
        let engine = QueryEngine::load(&compute, &files, settings)?;
        let baseline = if settings.unmeasured {
            Some(UnmeasuredMotion::load(&*engine.stream, &files.checkpoints.video_llm)?)
        } else {
            None
        };
        Ok(Self { tracker, engine, memory, conversations: Conversations::default(), baseline })
    }

    /// Reads `source` to its end and adds it to memory. `each` is called with every frame's motion.
    ///
    /// Whatever was watched before is forgotten, unless [`Settings::memory`] is set. In that case `t` continues from
    /// where the stored memory ends, and that memory holds a file only once, however often it is watched.
    ///
    /// # Errors
    ///
    /// A live source is refused, since it has no end. A truncated file gives an error too, but you can still ask about
    /// the part that was read.
    pub fn watch(&mut self, source: &Source, mut each: impl FnMut(&Motion)) -> Result<()> {
        if !self.memory.is_stored() {
            self.memory = Memory::new(self.tracker.settings.memory_budget);
            self.conversations = Conversations::default();
        }
        let capture_config = self.tracker.settings.capture();
        let mut stream = Stream::open(source, capture_config.clone())?;
        if stream.is_live() {
            return Err(Error::Source(format!(
                "{source} is live and has no end; start `egosense run` on it, and ask that"
            )));
        }
        let file_hash = if self.memory.is_stored() { source.digest(&capture_config) } else { None };
        // If memory ends with this very file, it is read again only for its motion, at the times that it had before.
        let stored_origin = file_hash.as_ref().and_then(|hash| self.memory.ends_with_file(hash));
        let origin = stored_origin.unwrap_or(self.memory.resumes_at());
        let mut ingest = stored_origin.is_none().then(|| FileIngest::begin(&mut self.memory, file_hash, origin));

        self.tracker.finish();
        let estimator = &mut self.tracker.estimator;
        if let Some(baseline) = &mut self.baseline {
            baseline.begin_file();
        }
        // Frames are read into `next`, so that `frame` still holds the last good one after a read error.
        let mut frame = Frame::default();
        let mut next = Frame::default();
        let read_result = loop {
            match stream.next(&mut next) {
                Ok(true) => std::mem::swap(&mut frame, &mut next),
                Ok(false) => break Ok(()),
                Err(error) => break Err(error),
            }
            frame.t += origin;
            frame.discontinuous |= frame.index == 0;
            let motion = estimator.step(&frame)?;
            if let Some(baseline) = &mut self.baseline {
                baseline.offer(&frame);
            }
            if let Some(ingest) = &mut ingest {
                ingest.step(&mut self.engine, &mut self.memory, estimator, &frame, &motion)?;
            }
            each(&motion);
        };
        if let Some(ingest) = ingest {
            ingest.finish(&mut self.engine, &mut self.memory, estimator, &frame, read_result.is_ok())?;
        }
        if let Some(baseline) = &mut self.baseline {
            baseline.finish_file(&mut *self.engine.stream)?;
        }
        read_result
    }

    /// Returns the number of keyframes in memory.
    pub fn keyframes(&self) -> usize {
        self.memory.keyframes().len()
    }

    /// Saves what a query has computed. That can be computed again, so a full or read-only disk does not fail the query.
    fn try_save(&mut self) {
        if let Err(error) = self.memory.save() {
            tracing::debug!("{error}");
        }
    }

    /// Loads the verifier's text encoder, which is otherwise loaded on first use, so that it is compiled too.
    pub(crate) fn warm_up(&mut self) -> Result<()> {
        self.engine.answerer.models.verifier.embed_text(&*self.engine.stream, "ready")?;
        Ok(())
    }

    /// Answers a query from what is in memory.
    ///
    /// # Errors
    ///
    /// A query with `fresh` or `watch` set is refused, since those need a [`Runtime`](crate::Runtime).
    pub fn ask(&mut self, query: &Query) -> Result<Answer> {
        if query.fresh || query.watch {
            return Err(Error::Query("fresh and watch need a running runtime".into()));
        }
        let start = Instant::now();
        // A stored memory may have a backlog: keyframes that a runtime had no time for, or that another detector processed.
        while let Some(keyframe) = self.memory.newest_waiting() {
            self.engine.examine(&mut self.memory, keyframe)?;
            self.try_save();
        }
        let context = QueryContext {
            earlier: self.conversations.earlier(query),
            alerts: None,
            motion_answerer: self.baseline.as_ref().and_then(UnmeasuredMotion::answerer),
        };
        let Answered { mut answer, object_refs, .. } = self.engine.answer(&mut self.memory, query, context)?;
        answer.warnings.extend(self.memory.damage().map(|damage| format!("This may lack something: {damage}.")));
        self.try_save();
        self.conversations.note(query, &answer, &object_refs);
        Ok(Answer { latency_ms: start.elapsed().as_secs_f32() * 1e3, ..answer })
    }
}
