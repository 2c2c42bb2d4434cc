//! The query lane's part in standing queries: after each keyframe it corrects watches and tracks, and fires alerts.

use super::commands::DatedFix;
use super::handle::{Shared, State};
use super::pool::ModelPool;
use super::tracks::Found;
use crate::message::{Alert, Object};
use crate::query::{Answered, Lead, Spotted, Wanted};
use crate::scene::{Memory, TrackCorrection};
use crate::{Query, Result};

enum Subject {
    Found(Lead),
    Awaited(Wanted),
}

/// What a watch follows, and the conversation that began it.
struct Watched {
    number: u64,
    subject: Subject,
    conversation: Option<String>,
}

pub(super) struct Standing<'a> {
    shared: &'a Shared,
    pool: &'a ModelPool,
    watched: Vec<Watched>,
    /// What `--detect` names.
    detected: Option<Wanted>,
}

impl<'a> Standing<'a> {
    pub fn new(shared: &'a Shared, pool: &'a ModelPool) -> Self {
        let detected = (!shared.detect.is_empty()).then(|| Wanted::named(&shared.detect));
        Self { shared, pool, watched: Vec::new(), detected }
    }

    /// Carries a fix through the frames that have come since memory last took them in. The motion lane does the rest.
    fn up_to_date(mut fix: TrackCorrection, state: &State, memory: &Memory) -> DatedFix {
        let aspect = memory.keyframes().last().map_or(1.0, |newest| newest.aspect);
        state.movements.path.between(f64::MIN, f64::MAX).iter().for_each(|step| fix.bearing.carry(step, aspect));
        DatedFix { fix, frames: state.collected_frames }
    }

    /// Finds each watched object in memory again. The watch of one that has been forgotten ends.
    pub fn correct_watches(&mut self, memory: &Memory) {
        self.watched.retain_mut(|Watched { number, subject, .. }| match subject {
            Subject::Awaited(_) => self.shared.state.lock().commander.is_running(*number),
            Subject::Found(lead) => {
                let fix = lead.fix(memory).inspect_err(|error| tracing::warn!("{error}")).ok().flatten();
                let mut state = self.shared.current();
                match fix.map(|fix| Self::up_to_date(fix, &state, memory)) {
                    Some(fix) => state.commander.correct_watch(*number, fix),
                    None => {
                        state.commander.cancel_watch(*number);
                        false
                    }
                }
            }
        });
    }

    /// Begins the watch that a query asks for, if there is something to follow or to wait for. It gives its number.
    pub fn begin_watch(&mut self, query: &Query, answered: &Answered, memory: &Memory) -> Option<u64> {
        let found = answered.leads.first().zip(answered.answer.objects.first());
        let (subject, track_id) = match found {
            Some((lead, object)) => (Subject::Found(lead.clone()), object.track_id),
            None => (Subject::Awaited(answered.wanted.clone().filter(|_| query.wait)?), 0),
        };
        // Its first message has its box.
        let fix = found.and_then(|(lead, _)| lead.clone().fix(memory).ok().flatten());
        let mut state = self.shared.current();
        let number = (query.watch && !state.source_ended).then(|| self.shared.alerts.next_number())?;
        let fix = fix.map(|fix| Self::up_to_date(fix, &state, memory));
        state.commander.begin_watch(number, track_id, fix);
        self.watched.push(Watched { number, subject, conversation: query.conversation.clone() });
        Some(number)
    }

    pub fn end_watches(&mut self, conversation: &str) {
        for ended in self.watched.extract_if(.., |watched| watched.conversation.as_deref() == Some(conversation)) {
            self.shared.state.lock().commander.cancel_watch(ended.number);
        }
    }

    fn spot(&self, memory: &mut Memory, wanted: &Wanted, keyframe: usize) -> Result<Spotted> {
        self.pool.with_engine(|engine| {
            let (answerer, mut scene) = engine.split(memory);
            answerer.spot(&mut scene, wanted, keyframe)
        })
    }

    /// Has the alerts look at a keyframe that has been examined, unless they have.
    pub fn fire_alerts(&self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        let seen = &memory.keyframes()[keyframe];
        let number = seen.number;
        let t = seen.t;
        let stamp_ns = seen.stamp_ns;
        for (listed, wanted) in self.shared.alerts.due(number) {
            let Spotted { objects, text, .. } = self.spot(memory, &wanted, keyframe)?;
            if self.shared.alerts.note(listed.alert, number, t, objects.len()) {
                self.shared.sink.alert(&Alert { alert: listed.alert, query: listed.query, text, t, stamp_ns, objects });
            }
        }
        Ok(())
    }

    /// For the newest keyframe that has been examined: it renews the tracks, and may show what a watch waits for.
    pub fn look_at_newest(&mut self, memory: &mut Memory, keyframe: usize) -> Result<()> {
        if let Some(wanted) = &self.detected {
            let Spotted { objects, leads, .. } = self.spot(memory, wanted, keyframe)?;
            let fixes = leads.into_iter().map(|mut lead| lead.fix(memory)).collect::<Result<Vec<_>>>()?;
            let mut state = self.shared.current();
            let found = objects.into_iter().zip(fixes).filter_map(|(Object { track_id, label, score, .. }, fix)| {
                Some(Found { track_id, label, score, fix: Self::up_to_date(fix?, &state, memory) })
            });
            let found = found.collect();
            state.commander.correct_tracks(found);
        }
        for index in 0..self.watched.len() {
            let Subject::Awaited(wanted) = &self.watched[index].subject else { continue };
            let Spotted { objects, leads, .. } = self.spot(memory, wanted, keyframe)?;
            if let Some((object, lead)) = objects.into_iter().zip(leads).next() {
                self.shared.state.lock().commander.identify_watch(self.watched[index].number, object.track_id);
                self.watched[index].subject = Subject::Found(lead);
            }
        }
        Ok(())
    }
}
