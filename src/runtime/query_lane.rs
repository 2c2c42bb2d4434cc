//! Keyframes, queries and erasures, one at a time and the most urgent first.

use std::time::{Duration, Instant};

use super::handle::{Forgetting, Request, Shared, State};
use super::pool::Pool;
use super::recall::Recall;
use crate::message::{AnswerStatus, Audience, Forgotten, Intent, SourceState};
use crate::query::{Conversations, Lead};
use crate::scene::{Memory, View};
use crate::{Answer, Error, Query, Result};

/// The encoder cannot be interrupted, so it waits this long after a query in case another follows.
const QUIET: Duration = Duration::from_secs(2);
/// A keyframe is saved at once. How long its view has lasted, and movements, are saved this often.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a query waits for a frame, if it is fresh or nothing has been seen.
const PATIENCE: Duration = Duration::from_secs(5);

enum Job {
    Forget(Forgetting, usize),
    Answer(Request),
    /// With the frame to answer from, if one came.
    Fresh(Request, Option<Box<View>>),
    Digest(Box<View>),
    Encode,
    Save,
}

/// What a watch follows, and the conversation that began it.
struct Watched {
    number: u64,
    lead: Lead,
    conversation: Option<String>,
}

struct QueryLane<'a> {
    shared: &'a Shared,
    pool: &'a Pool,
    memory: Memory,
    watched: Vec<Watched>,
    conversations: Conversations,
    quiet_at: Instant,
    save_at: Instant,
    answered_last: bool,
    /// Cleared by a stored picture that cannot be read.
    encodes_ahead: bool,
}

impl QueryLane<'_> {
    fn catch_up(&mut self, state: &mut State) {
        let memory = &mut self.memory;
        memory.movements.take_from(&mut state.movements);
        memory.movements.live = !state.source_ended && self.shared.feed.health().state == SourceState::Running;
        memory.extend(if state.pending.count() == 0 { state.unchanged_until } else { f64::MIN });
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

    /// Waits for the most urgent job. There is none once the runtime has stopped.
    fn next_job(&mut self) -> Option<Job> {
        let (shared, bytes) = (self.shared, self.memory.bytes() as u64);
        let mut state = shared.state.lock();
        state.working = false;
        loop {
            self.catch_up(&mut state);
            state.drop_abandoned();
            let (memory, now) = (&self.memory, Instant::now());
            (state.status.keyframes, state.status.memory_bytes) = (memory.keyframes().len(), bytes);
            if state.stopped {
                return None;
            }
            if let Some(forgetting) = state.forgettings.pop_front() {
                let unread = state.pending.forget(&forgetting.0);
                state.wants_keyframe = true;
                return Some(Job::Forget(forgetting, unread));
            }
            // Queries go first, unless there is nothing to answer from, or the end of a file is within
            // reach. A backlog of queries takes turns with keyframes, so that memory does not go stale.
            let has_waited = state.requests.front().is_some_and(|request| now >= request.arrived + PATIENCE);
            let is_blind =
                state.status.keyframes == 0 && !state.source_ended && (!has_waited || state.pending.count() > 0);
            let look_first = is_blind || state.source_ended || self.answered_last;
            let waits = (look_first && state.pending.count() > 0) || is_blind;
            if let Some(job) = (!waits).then(|| Self::next_request(&mut state)).flatten() {
                return Some(job);
            }
            if let Some(view) = state.pending.pop() {
                return Some(Job::Digest(view.into()));
            }
            let deadlines = [
                memory.is_stored().then_some((self.save_at, Some(Job::Save))),
                memory.unencoded().filter(|_| self.encodes_ahead).map(|_| (self.quiet_at, Some(Job::Encode))),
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
        let fault = self.memory.save().err().map(|error| error.to_string());
        let before = std::mem::replace(&mut self.shared.state.lock().status.memory_fault, fault.clone());
        fault.filter(|_| before.is_none()).inspect(|fault| tracing::warn!("{fault}"));
    }

    /// Finds each watched object in memory again, and carries it through the frames that have come meanwhile.
    fn correct_watches(&mut self) {
        let (memory, shared) = (&self.memory, self.shared);
        self.watched.retain_mut(|Watched { number, lead, .. }| {
            let mut bearing = lead.bearing(memory);
            let mut state = shared.state.lock();
            if let Some((bearing, newest)) = bearing.as_mut().zip(memory.keyframes().last()) {
                state
                    .movements
                    .path
                    .between(f64::MIN, f64::MAX)
                    .iter()
                    .for_each(|step| bearing.carry(step, newest.aspect));
            }
            state.watches.correct(*number, bearing)
        });
    }

    fn end_watches(&mut self, conversation: &str) {
        for ended in self.watched.extract_if(.., |watched| watched.conversation.as_deref() == Some(conversation)) {
            self.shared.state.lock().watches.cancel(ended.number);
        }
    }

    fn answer(&mut self, query: &Query) -> Result<Answer> {
        let earlier = self.conversations.earlier(query);
        let (mut answer, leads) = self.pool.recall(&mut self.memory, |recall| recall.answer(query, earlier))?;
        self.conversations.note(query, &answer, &leads);
        let lead = leads.into_iter().next().filter(|_| query.watch && !answer.objects.is_empty());
        let lead = lead.and_then(|mut lead| Some((lead.bearing(&self.memory)?, lead)));
        let mut state = self.shared.state.lock();
        answer.pending = state.pending.count();
        for object in
            answer.objects.iter_mut().filter(|object| answer.pending > 0 && object.turn.is_none() && !object.gone)
        {
            // The way to it was lost, and a keyframe that still waits may show it.
            object.in_view.take_if(|in_view| !*in_view);
        }
        if answer.status == AnswerStatus::NotFound && answer.pending > 0 {
            answer.text += &format!(" {}", crate::query::backlog(answer.pending));
        }
        if let Some((bearing, lead)) = lead.filter(|_| !state.source_ended) {
            let number = *answer.watch.insert(state.watches.begin(answer.objects[0].track_id, bearing));
            self.watched.push(Watched { number, lead, conversation: query.conversation.clone() });
            drop(state);
            self.correct_watches();
        }
        Ok(answer)
    }

    fn deliver(&mut self, request: Request, answered: Result<Answer>) -> Result<()> {
        self.quiet_at = Instant::now() + QUIET;
        match answered {
            Ok(answer) if answer.intent == Some(Intent::None) && request.query.audience != Audience::Addressed => {
                tracing::debug!("what was overheard asks for nothing");
            }
            Ok(answer) => {
                if let Some(conversation) = request.query.conversation.as_deref().filter(|_| answer.is_stop()) {
                    self.end_watches(conversation);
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
        self.answered_last = matches!(job, Job::Answer(_) | Job::Fresh(..));
        match job {
            Job::Answer(request) => {
                let answered = self.answer(&request.query);
                self.deliver(request, answered)?;
            }
            Job::Fresh(request, view) => {
                let none = || Error::Query("no fresh frame came: the source has ended or is down".into());
                let answered = view.ok_or_else(none).and_then(|view| {
                    self.pool.recall(&mut self.memory, |recall| recall.answer_from(&view, &request.query))
                });
                // Its objects are not in memory, so nothing can refer to them.
                answered.iter().for_each(|answer| self.conversations.note(&request.query, answer, &[]));
                self.deliver(request, answered)?;
            }
            Job::Digest(view) => {
                self.pool.recall(&mut self.memory, |recall| recall.digest(&view))?;
                self.correct_watches();
                self.save();
            }
            Job::Forget((forget, reply), unread) => {
                let done = self.memory.forget(&forget);
                self.correct_watches();
                reply(done.map(|done| Forgotten { keyframes: done.keyframes + unread, ..done }));
            }
            Job::Encode => match self.pool.recall(&mut self.memory, Recall::encode_one) {
                Err(error @ Error::Memory(_)) => {
                    tracing::warn!("{error}");
                    self.encodes_ahead = false;
                }
                done => done?,
            },
            Job::Save => self.save(),
        }
        Ok(())
    }
}

pub(super) fn run(shared: &Shared, pool: &Pool, mut memory: Memory) -> Result<()> {
    pool.recall(&mut memory, |_| Ok(()))?;
    shared.update(|state| state.status.ready = true);
    tracing::info!("ready for queries");
    let (quiet_at, save_at) = (Instant::now() + QUIET, Instant::now() + SAVE_INTERVAL);
    let mut lane = QueryLane {
        shared,
        pool,
        memory,
        watched: Vec::new(),
        conversations: Conversations::default(),
        quiet_at,
        save_at,
        answered_last: false,
        encodes_ahead: true,
    };
    let mut worked = Ok(());
    while let Some(job) = worked.is_ok().then(|| lane.next_job()).flatten() {
        worked = lane.work(job);
    }
    lane.memory.movements.finish();
    lane.save();
    shared.update(|state| state.status.ready = false);
    worked
}
