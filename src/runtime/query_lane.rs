//! The low-priority thread that owns memory. It runs one job at a time, and always picks the most urgent.
//!
//! In order of priority, it erases memory, stores new keyframes, answers queries, lists objects, runs the detector on
//! the backlog, and does idle work. [`QueryLane::next_job`] has the exceptions that keep any of these from starving.

use std::time::{Duration, Instant};

use super::pool::ModelPool;
use super::request::{ForgetRequest, ListRequest, Request};
use super::shared::Shared;
use super::standing::StandingQueries;
use super::state::State;
use crate::message::{AnswerStatus, Audience, Forget, Forgotten, Intent, SourceState};
use crate::query::{Answered, Conversations, QueryContext};
use crate::scene::{IdleTask, KeyframeCandidate, Memory, Outage};
use crate::{Answer, Error, Frame, Query, Result};

/// A network cannot be interrupted, so idle work waits this long after a query in case another follows.
const IDLE_DELAY: Duration = Duration::from_secs(2);
/// A keyframe is saved at once. Movements, and how long a keyframe's view has lasted, are saved this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a query waits for a frame, if it is fresh or if nothing has been seen yet.
const FRAME_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a query waits for the backlog of a source that has ended.
const BACKLOG_TIMEOUT: Duration = Duration::from_secs(60);
/// A live source is down when no frame has come for this many seconds.
const SOURCE_DOWN_AFTER_S: f64 = 2.5;

enum Job {
    Forget(ForgetRequest),
    /// Answers a query from memory.
    Answer(Request),
    /// Answers a fresh query from a snapshot, which is `None` if no frame came in time.
    AnswerFresh(Request, Option<Box<KeyframeCandidate>>),
    List(ListRequest),
    /// Compresses new keyframes into the backlog.
    Store(Vec<KeyframeCandidate>),
    /// Stores new keyframes too, and runs the detector on the newest one while it is being compressed.
    Ingest(Vec<KeyframeCandidate>),
    /// Runs the detector on the keyframe of the backlog with this index.
    Detect(usize),
    Idle(IdleTask),
    /// Runs the Video-LLM's vision encoder on one keyframe, before a query needs it.
    Encode,
    Save,
}

struct QueryLane<'a> {
    shared: &'a Shared,
    pool: &'a ModelPool,
    memory: Memory,
    standing: StandingQueries<'a>,
    /// The number of the keyframe that last corrected the tracks and the watches.
    last_tracked_keyframe: Option<u64>,
    conversations: Conversations,
    /// When idle work may start.
    idle_at: Instant,
    /// When the next periodic save is due.
    save_at: Instant,
    /// Whether the last job was a [`Job::Store`].
    just_stored: bool,
    /// Whether the last job, not counting any [`Job::Store`], answered a query or listed objects.
    just_answered: bool,
    /// Idle work stops for good once a stored picture cannot be read.
    idle_work_enabled: bool,
}

/// Dequeues the first query that need not wait for a snapshot.
fn pop_ready_query(state: &mut State) -> Option<Job> {
    let snapshot_for =
        |request: &Request| state.snapshot.as_ref().filter(|snapshot| snapshot.frame.captured >= request.arrived);
    let is_ready = |request: &Request| {
        !request.query.fresh
            || snapshot_for(request).is_some()
            || state.source_ended
            || request.arrived.elapsed() >= FRAME_TIMEOUT
    };
    let index = state.requests.iter().position(is_ready)?;
    let is_fresh = state.requests[index].query.fresh;
    let snapshot = if is_fresh { snapshot_for(&state.requests[index]).cloned() } else { None };
    let request = state.requests.remove(index)?;
    if !state.requests.iter().any(|other| other.query.fresh) {
        state.snapshot = None;
    }
    Some(if is_fresh { Job::AnswerFresh(request, snapshot.map(Box::new)) } else { Job::Answer(request) })
}

/// Moves the pending keyframes into a job. If a query is waiting, the job leaves the detector for later.
fn pop_pending_keyframes(state: &mut State) -> Job {
    state.backlog += state.pending.count();
    state.backlog_since_ns = state.backlog_since_ns.or(state.pending.oldest_ns());
    let keyframes = state.drain_pending();
    if state.requests.is_empty() { Job::Ingest(keyframes) } else { Job::Store(keyframes) }
}

impl<'a> QueryLane<'a> {
    fn new(shared: &'a Shared, pool: &'a ModelPool, memory: Memory) -> Self {
        Self {
            shared,
            pool,
            memory,
            standing: StandingQueries::new(shared, pool),
            last_tracked_keyframe: None,
            conversations: Conversations::default(),
            idle_at: Instant::now() + IDLE_DELAY,
            save_at: Instant::now() + SAVE_INTERVAL,
            just_stored: false,
            just_answered: false,
            idle_work_enabled: true,
        }
    }

    /// Moves the reported movements into memory, and tells it the state of the source.
    fn sync_memory(&mut self, state: &mut State) {
        state.receive_reports();
        let movements = &mut self.memory.movements;
        movements.take_from(&mut state.movements);
        let feed = &self.shared.feed;
        let is_running = !state.source_ended && feed.health().state == SourceState::Running;
        let is_down = feed.is_live() && (!is_running || movements.now() - movements.t >= SOURCE_DOWN_AFTER_S);
        movements.outage =
            if is_down { Some((Outage::Down, movements.t)) } else { state.outage.filter(|_| is_running) };
        movements.live = is_running && movements.outage.is_none();
        // While a keyframe is pending, `unchanged_until` is about that one, and not about memory's newest.
        self.memory.extend(if state.pending.count() == 0 { state.unchanged_until } else { f64::MIN });
    }

    /// Lets clients fetch the pictures of the keyframes that are in memory now.
    fn share_pictures(&self) {
        let pictures = self.memory.pictures();
        self.shared.state.lock().pictures = pictures;
    }

    /// Waits for the most urgent job. Returns `None` once the runtime has stopped.
    fn next_job(&mut self) -> Option<Job> {
        let shared = self.shared;
        let memory_bytes = self.memory.bytes() as u64;
        let backlog = self.memory.backlog();
        let detected_keyframes = self.memory.examined().count();
        let may_run_idle_task = self.idle_work_enabled && backlog == 0 && self.pool.strategy().takes_second_looks;
        let idle_task = if may_run_idle_task { self.memory.idle_task() } else { None };
        self.share_pictures();
        let mut state = shared.state.lock();
        state.job_running = false;
        let oldest_in_backlog = self.memory.keyframes().iter().find(|keyframe| !keyframe.is_examined);
        state.backlog_since_ns = oldest_in_backlog.map(|keyframe| keyframe.stamp_ns);
        loop {
            self.sync_memory(&mut state);
            state.drop_abandoned();
            let memory = &self.memory;
            let now = Instant::now();
            state.status.keyframes = detected_keyframes;
            state.backlog = backlog;
            state.status.memory_bytes = memory_bytes;
            if state.stopped {
                return None;
            }
            if let Some(request) = state.forget_requests.pop_front() {
                return Some(Job::Forget(request));
            }

            // Storing is quick, so it goes first; but not twice in a row while other work waits.
            let has_other_work = backlog > 0 || !state.requests.is_empty();
            if state.pending.count() > 0 && !(self.just_stored && has_other_work) {
                return Some(pop_pending_keyframes(&mut state));
            }

            // Queries go next, unless there is nothing to answer from yet, or an ended source's backlog can be cleared
            // first. A queue of queries takes turns with the detector, so that memory does not go stale.
            let waited = state.requests.front().map_or(Duration::ZERO, |request| now - request.arrived);
            let has_undetected = backlog + state.pending.count() > 0;
            let awaits_first_keyframe =
                detected_keyframes == 0 && !state.source_ended && (waited < FRAME_TIMEOUT || has_undetected);
            let awaits_final_backlog = has_undetected && state.source_ended && waited < BACKLOG_TIMEOUT;
            let is_detectors_turn = has_undetected && self.just_answered;
            let queries_wait = awaits_first_keyframe || awaits_final_backlog || is_detectors_turn;
            if !queries_wait && let Some(job) = pop_ready_query(&mut state) {
                return Some(job);
            }
            let may_list = state.requests.is_empty() && !is_detectors_turn;
            if may_list && let Some(request) = state.list_requests.pop_front() {
                return Some(Job::List(request));
            }

            if let Some(keyframe) = memory.newest_waiting() {
                return Some(Job::Detect(keyframe));
            }
            if state.pending.count() > 0 {
                return Some(pop_pending_keyframes(&mut state));
            }

            // Nothing is urgent. Sleep until the state changes or the first timer expires, which may start a job.
            let encode = (self.idle_work_enabled && memory.unencoded().is_some()).then_some(Job::Encode);
            let idle_job = idle_task.map(Job::Idle).or(encode);
            let timers = [
                memory.is_stored().then_some((self.save_at, Some(Job::Save))),
                idle_job.map(|job| (self.idle_at, Some(job))),
                state.requests.front().map(|request| (request.arrived + FRAME_TIMEOUT, None)),
            ];
            match timers.into_iter().flatten().min_by_key(|(deadline, _)| *deadline) {
                Some((deadline, Some(job))) if now >= deadline => return Some(job),
                Some((deadline, _)) => {
                    shared.state_changed.wait_until(&mut state, deadline);
                }
                None => shared.state_changed.wait(&mut state),
            }
        }
    }

    /// A failed save, as on a full disk, stops nothing. It shows in the status, and the next save tries the same data again.
    fn save(&mut self) {
        self.save_at = Instant::now() + SAVE_INTERVAL;
        // Memory keeps the error as its fault.
        let _ = self.memory.save();
        self.report_fault();
    }

    /// Copies memory's fault into the status, and logs it if it is new.
    fn report_fault(&self) {
        let fault = self.memory.fault();
        let previous = std::mem::replace(&mut self.shared.state.lock().status.memory_fault, fault.clone());
        if let Some(fault) = fault.filter(|fault| previous.as_ref() != Some(fault)) {
            tracing::warn!("{fault}");
        }
    }

    fn forget(&mut self, forget: &Forget) -> Result<Forgotten> {
        let result = self.memory.forget(forget);
        self.report_fault();
        let mut forgotten = result?;
        let mut state = self.shared.lock_latest();
        forgotten.keyframes += state.pending.forget(forget);
        state.commands.request_keyframe();
        drop(state);
        self.standing.correct_watches(&self.memory);
        self.share_pictures();
        self.shared.sink.forgotten();
        Ok(forgotten)
    }

    /// Runs the standing queries on the keyframe with this number, if the detector has run on it.
    fn run_standing_queries(&mut self, number: u64) -> Result<()> {
        let is_detected = |keyframe: &usize| self.memory.keyframes()[*keyframe].is_examined;
        let Some(keyframe) = self.memory.index_of(number).filter(is_detected) else { return Ok(()) };
        // The backlog is detected newest first, and an older keyframe must not undo a newer one's corrections.
        if self.last_tracked_keyframe < Some(number) {
            self.last_tracked_keyframe = Some(number);
            self.standing.correct_tracks(&mut self.memory, keyframe)?;
            self.standing.find_awaited_objects(&mut self.memory, keyframe)?;
            self.standing.correct_watches(&self.memory);
        }
        // A client that gets an alert may ask for its picture at once.
        self.share_pictures();
        self.standing.check_alerts(&mut self.memory, keyframe)
    }

    /// Adds keyframes to memory, saves it, and returns their numbers.
    fn add_keyframes(&mut self, keyframes: Vec<KeyframeCandidate>) -> Result<Vec<u64>> {
        let numbers = keyframes.into_iter().map(|keyframe| self.memory.add(&keyframe)).collect::<Result<_>>()?;
        self.save();
        Ok(numbers)
    }

    fn store(&mut self, keyframes: Vec<KeyframeCandidate>) -> Result<()> {
        let numbers = self.add_keyframes(keyframes)?;
        numbers.into_iter().rev().try_for_each(|number| self.run_standing_queries(number))
    }

    fn ingest(&mut self, mut keyframes: Vec<KeyframeCandidate>) -> Result<()> {
        let Some(newest) = keyframes.pop() else { return Ok(()) };
        let mut numbers = if keyframes.is_empty() { Vec::new() } else { self.add_keyframes(keyframes)? };
        // Only the detection locks the engine, so the keyframe is saved even while another camera is using the detector.
        let detect = |frame: &Frame| self.pool.with_engine(|engine| engine.detect(frame));
        numbers.push(self.memory.add_and_detect(&newest, detect)?);
        let result = numbers.into_iter().rev().try_for_each(|number| self.run_standing_queries(number));
        self.save();
        result
    }

    fn detect(&mut self, keyframe: usize) -> Result<()> {
        let number = self.memory.keyframes()[keyframe].number;
        self.pool.with_engine(|engine| engine.examine(&mut self.memory, keyframe))?;
        let result = self.run_standing_queries(number);
        self.save();
        result
    }

    fn answer(&mut self, query: &Query) -> Result<Answer> {
        let context = QueryContext {
            earlier: self.conversations.earlier(query),
            alerts: Some(&self.shared.alerts),
            motion_answerer: None,
        };
        let answered = self.pool.with_engine(|engine| engine.answer(&mut self.memory, query, context))?;
        let watch = if query.watch { self.standing.begin_watch(query, &answered, &self.memory) } else { None };
        let Answered { mut answer, object_refs, .. } = answered;
        self.conversations.note(query, &answer, &object_refs);
        answer.watch = watch;
        if query.chosen.is_some() && watch.is_none() {
            answer.warnings.push("It cannot be watched, since the source has ended.".into());
        }
        answer.pending += self.shared.lock_latest().pending.count();
        if answer.pending > 0 {
            for object in &mut answer.objects {
                // Its bearing was lost and a pending keyframe may show it, so whether it is in view is unknown.
                if object.in_view == Some(false) && object.turn.is_none() && !object.gone {
                    object.in_view = None;
                }
            }
        }
        Ok(answer)
    }

    fn answer_fresh(&mut self, query: &Query, snapshot: Option<Box<KeyframeCandidate>>) -> Result<Answer> {
        let Some(snapshot) = snapshot else {
            return Err(Error::Query("no fresh frame came: the source has ended or is down".into()));
        };
        let context = QueryContext { earlier: &[], alerts: Some(&self.shared.alerts), motion_answerer: None };
        // A temporary memory, so that the answer is from this frame alone and the frame is not kept.
        let mut memory = self.memory.fresh();
        let answer = self.pool.with_engine(|engine| {
            engine.ingest(&mut memory, &snapshot)?;
            Ok(engine.answer(&mut memory, query, context)?.answer)
        })?;
        // Its objects are not in memory, so a later query cannot refer to them.
        self.conversations.note(query, &answer, &[]);
        Ok(answer)
    }

    /// Listing everything is preempted by a query or an erasure, and starts again after it. A search by name is as short
    /// as a query, so it runs to its end.
    fn list(&mut self, request: ListRequest) {
        let start = Instant::now();
        let is_preempted = || {
            let state = self.shared.state.lock();
            request.name.is_none() && !(state.requests.is_empty() && state.forget_requests.is_empty())
        };
        let name = request.name.as_deref();
        match self.pool.with_engine(|engine| engine.catalogue(&mut self.memory, name, &is_preempted)).transpose() {
            Some(objects) => (request.reply)(objects, start.elapsed()),
            None => {
                self.just_answered = false;
                self.shared.state.lock().list_requests.push_front(request);
            }
        }
    }

    /// Replies to a query. It returns the query's error only if that must stop the lane.
    fn deliver(&mut self, request: Request, result: Result<Answer>) -> Result<()> {
        self.idle_at = Instant::now() + IDLE_DELAY;
        match result {
            Ok(answer) if answer.intent == Some(Intent::None) && request.query.audience != Audience::Addressed => {
                tracing::debug!("what was overheard asks for nothing");
            }
            Ok(answer) => {
                if let Some(conversation) = &request.query.conversation
                    && answer.is_stop()
                {
                    self.standing.end_watches(conversation);
                }
                self.shared.deliver(request, answer);
            }
            Err(error) => {
                self.shared.refuse(request, AnswerStatus::Error, &error.to_string());
                // These come from a bad query or a bad stored picture. After any other error the lane cannot be trusted.
                if !matches!(error, Error::Query(_) | Error::Memory(_)) {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn run_job(&mut self, job: Job) -> Result<()> {
        self.shared.update(|state| {
            state.jobs_started += 1;
            state.job_running = true;
        });
        self.just_stored = matches!(job, Job::Store(_));
        if !self.just_stored {
            self.just_answered = matches!(job, Job::Answer(_) | Job::AnswerFresh(..) | Job::List(_));
        }
        match job {
            Job::Answer(request) => {
                let result = self.answer(&request.query);
                self.deliver(request, result)?;
                // The query may have run the detector on the newest keyframe, or set an alert for what it shows.
                if let Some(newest) = self.memory.keyframes().last() {
                    self.run_standing_queries(newest.number)?;
                }
            }
            Job::AnswerFresh(request, snapshot) => {
                let result = self.answer_fresh(&request.query, snapshot);
                self.deliver(request, result)?;
            }
            Job::List(request) => self.list(request),
            Job::Store(keyframes) => self.store(keyframes)?,
            Job::Ingest(keyframes) => self.ingest(keyframes)?,
            Job::Detect(keyframe) => self.detect(keyframe)?,
            Job::Forget(ForgetRequest { forget, reply }) => reply(self.forget(&forget)),
            Job::Idle(task) => self.pool.with_engine(|engine| engine.run_idle_task(&mut self.memory, task))?,
            Job::Encode => self.pool.with_engine(|engine| engine.encode_one(&mut self.memory))?,
            Job::Save => self.save(),
        }
        Ok(())
    }

    /// Runs jobs until the runtime stops, or one fails with an error that is not memory's.
    fn run_jobs(&mut self) -> Result<()> {
        while let Some(job) = self.next_job() {
            match self.run_job(job) {
                Err(error @ Error::Memory(_)) => {
                    tracing::warn!("{error}");
                    self.idle_work_enabled = false;
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Saves memory for the next run, with the keyframes that were still pending.
    fn shut_down(&mut self) {
        let shared = self.shared;
        let pending = shared.update(|state| {
            self.sync_memory(state);
            state.drain_pending()
        });
        if self.memory.is_stored() {
            for keyframe in &pending {
                if let Err(error) = self.memory.add(keyframe) {
                    tracing::warn!("{error}");
                    break;
                }
            }
        }
        self.memory.movements.finish();
        self.save();
    }
}

/// Loads the query models, and then serves requests until the runtime stops.
pub(super) fn run(shared: &Shared, pool: &ModelPool, memory: Memory) -> Result<()> {
    pool.load_engine()?;
    shared.update(|state| state.status.ready = true);
    tracing::info!("ready for queries");
    let mut lane = QueryLane::new(shared, pool, memory);
    let result = lane.run_jobs();
    lane.shut_down();
    shared.update(|state| state.status.ready = false);
    result
}
