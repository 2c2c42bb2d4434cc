//! Keyframes, queries and erasures, one at a time and the most urgent first.

use std::time::{Duration, Instant};

use super::handle::{Forgetting, Listing, Request, Shared, State};
use super::pool::ModelPool;
use super::standing::Standing;
use crate::message::{AnswerStatus, Audience, Forget, Forgotten, Intent, SourceState};
use crate::query::{Answered, Conversations, QueryContext};
use crate::scene::{IdleTask, KeyframeCandidate, Memory, Outage};
use crate::{Answer, Error, Frame, Query, Result};

/// A network cannot be interrupted, so idle work waits this long after a query in case another follows.
const QUIET: Duration = Duration::from_secs(2);
/// A keyframe is saved at once. How long its view has lasted, and movements, are saved this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a query waits for a frame, if it is fresh or nothing has been seen.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits for the backlog of a source that has ended.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(60);
/// A live source is down when no frame has come for this many seconds.
const SILENCE_S: f64 = 2.5;

enum Job {
    Forget(Forgetting),
    Answer(Request),
    /// With the frame to answer from, if one came.
    Fresh(Request, Option<Box<KeyframeCandidate>>),
    List(Listing),
    /// Compresses new keyframes into the backlog.
    Keep(Vec<KeyframeCandidate>),
    /// The same, and detects the newest meanwhile.
    Digest(Vec<KeyframeCandidate>),
    Examine(usize),
    IdleTask(IdleTask),
    Encode,
    Save,
}

struct QueryLane<'a> {
    shared: &'a Shared,
    pool: &'a ModelPool,
    memory: Memory,
    standing: Standing<'a>,
    /// The number of the keyframe that the tracks were last renewed from.
    tracked: Option<u64>,
    next_chore: Option<IdleTask>,
    kept_last: bool,
    conversations: Conversations,
    quiet_at: Instant,
    save_at: Instant,
    answered_last: bool,
    /// Cleared by a stored picture that cannot be read.
    works_ahead: bool,
}

impl QueryLane<'_> {
    fn catch_up(&mut self, state: &mut State) {
        state.collect();
        let memory = &mut self.memory;
        memory.movements.take_from(&mut state.movements);
        let movements = &mut memory.movements;
        let is_running = !state.source_ended && self.shared.feed.health().state == SourceState::Running;
        let is_down = self.shared.feed.is_live() && (!is_running || movements.now() - movements.t >= SILENCE_S);
        movements.outage =
            if is_down { Some((Outage::Down, movements.t)) } else { state.outage.filter(|_| is_running) };
        movements.live = is_running && movements.outage.is_none();
        memory.extend(if state.pending.count() == 0 { state.unchanged_until } else { f64::MIN });
    }

    fn share_pictures(&self) {
        let pictures = self.memory.pictures();
        self.shared.state.lock().pictures = pictures;
    }

    /// The first request that need not wait for a frame.
    fn next_request(state: &mut State) -> Option<Job> {
        let frame_for =
            |request: &Request| state.snapshot.as_ref().filter(|view| view.frame.captured >= request.arrived);
        let is_ready = |request: &Request| {
            !request.query.fresh
                || frame_for(request).is_some()
                || state.source_ended
                || request.arrived.elapsed() >= PATIENCE
        };
        let index = state.requests.iter().position(is_ready)?;
        let view = frame_for(&state.requests[index]).filter(|_| state.requests[index].query.fresh).cloned();
        let request = state.requests.remove(index)?;
        state.snapshot.take_if(|_| state.requests.iter().all(|other| !other.query.fresh));
        Some(if request.query.fresh { Job::Fresh(request, view.map(Box::new)) } else { Job::Answer(request) })
    }

    fn take_pending(state: &mut State) -> Job {
        state.backlog += state.pending.count();
        state.backlog_since_ns = state.backlog_since_ns.or(state.pending.oldest_ns());
        let views = std::iter::from_fn(|| state.pending.pop()).collect();
        if state.requests.is_empty() { Job::Digest(views) } else { Job::Keep(views) }
    }

    /// Waits for the most urgent job. There is none once the runtime has stopped.
    fn next_job(&mut self) -> Option<Job> {
        let shared = self.shared;
        let bytes = self.memory.bytes() as u64;
        let backlog = self.memory.backlog();
        let examined = self.memory.examined().count();
        let takes_second_looks = self.works_ahead && backlog == 0 && self.pool.strategy().takes_second_looks;
        self.next_chore = takes_second_looks.then(|| self.memory.idle_task()).flatten();
        self.share_pictures();
        let mut state = shared.state.lock();
        state.working = false;
        state.backlog_since_ns = self.memory.keyframes().iter().find(|one| !one.is_examined).map(|one| one.stamp_ns);
        loop {
            self.catch_up(&mut state);
            state.drop_abandoned();
            let memory = &self.memory;
            let now = Instant::now();
            state.status.keyframes = examined;
            state.backlog = backlog;
            state.status.memory_bytes = bytes;
            if state.stopped {
                return None;
            }
            if let Some(forgetting) = state.forgettings.pop_front() {
                return Some(Job::Forget(forgetting));
            }
            // Keeping is quick, so it goes first; but not twice in a row while other work waits.
            let has_other_work = backlog > 0 || !state.requests.is_empty();
            if state.pending.count() > 0 && !(self.kept_last && has_other_work) {
                return Some(Self::take_pending(&mut state));
            }
            // Queries go next, unless there is nothing to answer from, or the end of a file is within
            // reach. A backlog of queries takes turns with keyframes, so that memory does not go stale.
            let waited = state.requests.front().map_or(Duration::ZERO, |request| now - request.arrived);
            let unseen = backlog + state.pending.count();
            let is_blind = examined == 0 && !state.source_ended && (waited < PATIENCE || unseen > 0);
            let look_first = (state.source_ended && waited < BACKLOG_PATIENCE) || self.answered_last;
            let waits = (look_first && unseen > 0) || is_blind;
            if let Some(job) = (!waits).then(|| Self::next_request(&mut state)).flatten() {
                return Some(job);
            }
            let may_list = state.requests.is_empty() && !(self.answered_last && unseen > 0);
            if let Some(listing) = state.listings.pop_front_if(|_| may_list) {
                return Some(Job::List(listing));
            }
            if let Some(keyframe) = memory.newest_waiting() {
                return Some(Job::Examine(keyframe));
            }
            if state.pending.count() > 0 {
                return Some(Self::take_pending(&mut state));
            }
            let encode = memory.unencoded().filter(|_| self.works_ahead).map(|_| Job::Encode);
            let deadlines = [
                memory.is_stored().then_some((self.save_at, Some(Job::Save))),
                self.next_chore.map(Job::IdleTask).or(encode).map(|job| (self.quiet_at, Some(job))),
                state.requests.front().map(|request| (request.arrived + PATIENCE, None)),
            ];
            match deadlines.into_iter().flatten().min_by_key(|(deadline, _)| *deadline) {
                Some((deadline, Some(job))) if now >= deadline => return Some(job),
                Some((deadline, _)) => drop(shared.changed.wait_until(&mut state, deadline)),
                None => shared.changed.wait(&mut state),
            }
        }
    }

    /// A full disk stops nothing: what is unsaved stays in memory, and is tried again.
    fn save(&mut self) {
        self.save_at = Instant::now() + SAVE_INTERVAL;
        let _ = self.memory.save();
        self.report_fault();
    }

    fn report_fault(&self) {
        let fault = self.memory.fault();
        let before = std::mem::replace(&mut self.shared.state.lock().status.memory_fault, fault.clone());
        if let Some(fault) = fault.filter(|fault| before.as_ref() != Some(fault)) {
            tracing::warn!("{fault}");
        }
    }

    fn forget(&mut self, forget: &Forget) -> Result<Forgotten> {
        let done = self.memory.forget(forget);
        self.report_fault();
        let done = done?;
        let mut state = self.shared.current();
        let unread = state.pending.forget(forget);
        state.commander.request_keyframe();
        drop(state);
        self.standing.correct_watches(&self.memory);
        self.share_pictures();
        self.shared.sink.forgotten();
        Ok(Forgotten { keyframes: done.keyframes + unread, ..done })
    }

    /// Has the standing queries look at a keyframe, if it has been examined.
    fn follow_up(&mut self, number: u64) -> Result<()> {
        let is_examined = |keyframe: &usize| self.memory.keyframes()[*keyframe].is_examined;
        let Some(keyframe) = self.memory.numbered(number).filter(is_examined) else { return Ok(()) };
        if self.tracked < Some(number) {
            self.tracked = Some(number);
            self.standing.look_at_newest(&mut self.memory, keyframe)?;
            self.standing.correct_watches(&self.memory);
        }
        // Whoever gets an alert may ask for its picture at once.
        self.share_pictures();
        self.standing.fire_alerts(&mut self.memory, keyframe)
    }

    /// Gives the keyframes' numbers.
    fn add(&mut self, views: Vec<KeyframeCandidate>) -> Result<Vec<u64>> {
        let numbers = views.into_iter().map(|view| self.memory.add(&view)).collect::<Result<_>>()?;
        self.save();
        Ok(numbers)
    }

    fn keep(&mut self, views: Vec<KeyframeCandidate>) -> Result<()> {
        self.add(views)?.into_iter().rev().try_for_each(|number| self.follow_up(number))
    }

    fn digest(&mut self, mut views: Vec<KeyframeCandidate>) -> Result<()> {
        let Some(newest) = views.pop() else { return Ok(()) };
        let mut numbers = if views.is_empty() { Vec::new() } else { self.add(views)? };
        // Only the detection takes a turn, so the keyframe is saved even while another camera has its turn at the detector.
        let detect = |frame: &Frame| self.pool.with_engine(|engine| engine.detect(frame));
        numbers.push(self.memory.digest(&newest, detect)?);
        let followed = numbers.into_iter().rev().try_for_each(|number| self.follow_up(number));
        self.save();
        followed
    }

    fn examine(&mut self, keyframe: usize) -> Result<()> {
        let number = self.memory.keyframes()[keyframe].number;
        self.pool.with_engine(|engine| engine.examine(&mut self.memory, keyframe))?;
        let followed = self.follow_up(number);
        self.save();
        followed
    }

    fn answer(&mut self, query: &Query) -> Result<Answer> {
        let context = QueryContext {
            earlier: self.conversations.earlier(query),
            alerts: Some(&self.shared.alerts),
            motion_answerer: None,
        };
        let answered = self.pool.with_engine(|engine| engine.answer(&mut self.memory, query, context))?;
        let watch = query.watch.then(|| self.standing.begin_watch(query, &answered, &self.memory)).flatten();
        let Answered { mut answer, leads, .. } = answered;
        self.conversations.note(query, &answer, &leads);
        answer.watch = watch;
        if query.chosen.is_some() && watch.is_none() {
            answer.warnings.push("It cannot be watched, since the source has ended.".into());
        }
        answer.pending += self.shared.current().pending.count();
        for object in
            answer.objects.iter_mut().filter(|object| answer.pending > 0 && object.turn.is_none() && !object.gone)
        {
            // The way to it was lost, and a keyframe that still waits may show it.
            object.in_view.take_if(|in_view| !*in_view);
        }
        Ok(answer)
    }

    /// A list of everything gives way to a query or an erasure, and begins again after that. A search is as short as a query.
    fn list(&mut self, listing: Listing) {
        let start = Instant::now();
        let is_interrupted = || {
            let state = self.shared.state.lock();
            listing.name.is_none() && !(state.requests.is_empty() && state.forgettings.is_empty())
        };
        let name = listing.name.as_deref();
        match self.pool.with_engine(|engine| engine.catalogue(&mut self.memory, name, &is_interrupted)).transpose() {
            Some(objects) => (listing.reply)(objects, start.elapsed()),
            None => {
                self.answered_last = false;
                self.shared.state.lock().listings.push_front(listing);
            }
        }
    }

    fn deliver(&mut self, request: Request, answered: Result<Answer>) -> Result<()> {
        self.quiet_at = Instant::now() + QUIET;
        match answered {
            Ok(answer) if answer.intent == Some(Intent::None) && request.query.audience != Audience::Addressed => {
                tracing::debug!("what was overheard asks for nothing");
            }
            Ok(answer) => {
                if let Some(conversation) = request.query.conversation.as_deref().filter(|_| answer.is_stop()) {
                    self.standing.end_watches(conversation);
                }
                self.shared.deliver(request, answer);
            }
            Err(error) => {
                self.shared.refuse(request, AnswerStatus::Error, &error.to_string());
                // These are the client's fault, or a stored picture's. After any other the lane cannot be trusted.
                if !matches!(error, Error::Query(_) | Error::Memory(_)) {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn work(&mut self, job: Job) -> Result<()> {
        self.shared.update(|state| (state.jobs, state.working) = (state.jobs + 1, true));
        self.kept_last = matches!(job, Job::Keep(_));
        self.answered_last =
            matches!(job, Job::Answer(_) | Job::Fresh(..) | Job::List(_)) || (self.answered_last && self.kept_last);
        match job {
            Job::Answer(request) => {
                let answered = self.answer(&request.query);
                self.deliver(request, answered)?;
                // The query may have examined it, or set an alert for what it shows.
                let newest = self.memory.keyframes().last().map(|newest| newest.number);
                newest.map_or(Ok(()), |number| self.follow_up(number))?;
            }
            Job::Fresh(request, view) => {
                let none = || Error::Query("no fresh frame came: the source has ended or is down".into());
                let answered = view.ok_or_else(none).and_then(|view| {
                    let context =
                        QueryContext { earlier: &[], alerts: Some(&self.shared.alerts), motion_answerer: None };
                    // A memory of its own, so that the answer is from this frame alone and the frame is not kept.
                    let mut memory = self.memory.fresh();
                    self.pool.with_engine(|engine| {
                        engine.digest(&mut memory, &view)?;
                        Ok(engine.answer(&mut memory, &request.query, context)?.answer)
                    })
                });
                // Its objects are not in memory, so nothing can refer to them.
                answered.iter().for_each(|answer| self.conversations.note(&request.query, answer, &[]));
                self.deliver(request, answered)?;
            }
            Job::List(listing) => self.list(listing),
            Job::Keep(views) => self.keep(views)?,
            Job::Digest(views) => self.digest(views)?,
            Job::Examine(keyframe) => self.examine(keyframe)?,
            Job::Forget((forget, reply)) => reply(self.forget(&forget)),
            Job::IdleTask(idle_task) => {
                self.pool.with_engine(|engine| engine.run_idle_task(&mut self.memory, idle_task))?
            }
            Job::Encode => self.pool.with_engine(|engine| engine.encode_one(&mut self.memory))?,
            Job::Save => self.save(),
        }
        Ok(())
    }
}

pub(super) fn run(shared: &Shared, pool: &ModelPool, memory: Memory) -> Result<()> {
    pool.with_engine(|_loaded| Ok(()))?;
    shared.update(|state| state.status.ready = true);
    tracing::info!("ready for queries");
    let quiet_at = Instant::now() + QUIET;
    let save_at = Instant::now() + SAVE_INTERVAL;
    let mut lane = QueryLane {
        shared,
        pool,
        memory,
        standing: Standing::new(shared, pool),
        tracked: None,
        next_chore: None,
        kept_last: false,
        conversations: Conversations::default(),
        quiet_at,
        save_at,
        answered_last: false,
        works_ahead: true,
    };
    let mut worked = Ok(());
    while let Some(job) = worked.is_ok().then(|| lane.next_job()).flatten() {
        worked = match lane.work(job) {
            Err(error @ Error::Memory(_)) => {
                tracing::warn!("{error}");
                lane.works_ahead = false;
                Ok(())
            }
            done => done,
        };
    }
    // What has not been looked at is kept for the next run.
    let unseen = shared.update(|state| {
        lane.catch_up(state);
        Vec::from_iter(std::iter::from_fn(|| state.pending.pop()))
    });
    if lane.memory.is_stored() {
        unseen
            .iter()
            .try_for_each(|view| lane.memory.add(view).map(drop))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
    }
    lane.memory.movements.finish();
    lane.save();
    shared.update(|state| state.status.ready = false);
    worked
}
