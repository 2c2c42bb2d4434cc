//! Answers questions about motion from the measured movements of the thing that is named.
//!
//! The Video-LLM is near chance on these, so it is asked only whether a thing is in view.

mod record;
mod trails;
mod verdict;

pub use record::{Record, Who};
use trails::{AS_GOOD, Trail, trails};
use verdict::Case;
pub use verdict::{Fact, Stance, Verdict};

use super::lexicon::Name;
use super::outcome::{Bound, Finding, Missing, Outcome};
use super::plan::{MotionQuestion, Mover};
use super::question::PLAINLY_THERE;
use super::run::{Halt, Run};
use crate::message::Subject;
use crate::scene::Place;
use crate::{Event, Result};

/// On a live source, "is it moving?" is about this last stretch, and "did it move?" about the longer one.
const PRESENT_S: f64 = 1.0;
const PAST_S: f64 = 300.0;
/// Of a subject's movements, those within this long of its last one count.
const EPISODE_S: f64 = 30.0;
/// The detector is sure of a box with this logit, if no other name's is higher by more than the second.
/// Any other box is shown to the Video-LLM.
const SURE: [f32; 2] = [-2.5, 0.7];
/// A trail that is this small a share of the largest is not what is asked about.
const MINOR: f32 = 0.25;
/// Nothing is said to have kept still unless motion could be measured for this share of the time.
const MEASURED: f64 = 0.5;

fn record(who: Who, mut events: Vec<Event>) -> Record {
    events.sort_by(|a, b| a.start.total_cmp(&b.start));
    let last = events.iter().fold(0.0, |last, event| event.end.max(last));
    events.retain(|event| event.end >= last - EPISODE_S);
    Record { who, bout: None, events }
}

/// The record of the largest trail, and of others that it does not overlap in time: a mover may be lost and found.
fn largest<'a>(who: Who, trails: impl Iterator<Item = &'a Trail>) -> Record {
    let mut all: Vec<Record> = trails.map(|trail| record(Who::Object, trail.events.clone())).collect();
    all.sort_by(|a, b| b.size().total_cmp(&a.size()));
    let mut events: Vec<Event> = Vec::new();
    for other in all.iter().filter(|other| other.size() >= MINOR * all[0].size()) {
        let at_once = |a: &Event| events.iter().any(|b| a.end.min(b.end) - a.start.max(b.start) > 0.1);
        if !other.events.iter().any(at_once) {
            events.extend(&other.events);
        }
    }
    record(who, events)
}

impl Run<'_> {
    /// The record of the thing with this name, or why there is none.
    fn record_of(&mut self, trails: &[Trail], name: &Name) -> Result<Result<Record, Fact>> {
        let memory = &*self.memory;
        let logits = memory.places().map(|place| (place, memory.detection(place).logit(&name.embedding)));
        let best = logits.max_by(|a, b| a.1.total_cmp(&b.1));
        let mut moving: Vec<_> =
            trails.iter().filter_map(|trail| Some((trail, trail.best_box(memory, &name.embedding)?))).collect();
        moving.sort_by(|a, b| b.1.1.total_cmp(&a.1.1));
        let is_sure = |(place, logit)| logit >= SURE[0].max(memory.detection(place).best_logit - SURE[1]);
        let mut is_it = |found: (Place, f32)| -> Result<bool> {
            let video_llm = &mut self.models.video_llm;
            Ok(is_sure(found)
                || video_llm.look_closely(self.lane, (memory, self.encoder), found.0, &name.text)? > PLAINLY_THERE)
        };
        // Where the thing is plainly something else that keeps still, a mover need not be looked at.
        let outdone = |logit: f32| best.is_some_and(|best| is_sure(best) && logit < best.1 - 2.0 * AS_GOOD);
        let likeliest = moving.first().map(|first| first.1).filter(|(_, logit)| !outdone(*logit));
        let who = Who::Named(name.text.clone());
        Ok(match (likeliest, best) {
            (Some(found), _) if is_it(found)? => Ok(largest(
                who,
                moving.iter().filter(|(_, other)| other.1 >= found.1 - AS_GOOD).map(|(trail, _)| *trail),
            )),
            (_, Some(best)) if Some(best) != likeliest && is_it(best)? => {
                let touches = |trail: &Trail| trail.touches(memory, best.0, &name.embedding);
                match trails.iter().any(touches) {
                    true => Err(Fact::Unclear(name.text.clone())),
                    false => Ok(record(who, Vec::new())),
                }
            }
            _ => Err(Fact::Unseen(name.text.clone())),
        })
    }

    /// What the detector would call the largest mover.
    fn guess_name(&self, trails: &[Trail], record: &Record) -> Option<String> {
        let trail = trails.iter().find(|trail| record.events.iter().any(|event| trail.events.contains(event)))?;
        let boxes = trail.places(self.memory).into_iter().map(|place| self.memory.detection(place));
        let clearest = boxes.max_by(|a, b| a.best_logit.total_cmp(&b.best_logit))?;
        let name = self.models.lexicon.label(clearest)?;
        (clearest.best_logit >= SURE[0]).then(|| name.text.clone())
    }

    fn measure(&mut self, question: &MotionQuestion) -> Result<Verdict> {
        let movements = &self.memory.movements;
        if movements.watched_s == 0.0 {
            return Ok(Verdict::unsure(Fact::OnePicture));
        }
        let (since, measured) = match (movements.live, question.present) {
            (true, true) => (movements.t - PRESENT_S, movements.measured_at >= movements.t - PRESENT_S),
            (live, _) => {
                let since = if live { movements.t - PAST_S } else { f64::MIN };
                (since, movements.measured_s > MEASURED * movements.watched_s)
            }
        };
        let (trails, mut records) = (trails(self.memory, since), Vec::new());
        for mover in &question.movers {
            let found = match (mover, self.options.earlier.first()) {
                (Mover::Camera, _) => {
                    let events = self.memory.movements.of(Subject::Camera).filter(|event| event.end >= since);
                    Ok(record(Who::Camera, events.copied().collect()))
                }
                (Mover::Named(name), _) => {
                    let name = self.name(name)?;
                    self.record_of(&trails, &name)?
                }
                (Mover::Earlier, Some(lead)) => self.record_of(&trails, &lead.name)?,
                (Mover::Earlier | Mover::Object, _) => Ok(largest(Who::Object, trails.iter())),
                (Mover::Unknown, _) => {
                    let found = largest(Who::Something, trails.iter());
                    Ok(Record { who: self.guess_name(&trails, &found).map_or(Who::Something, Who::Named), ..found })
                }
            };
            match found {
                Ok(record) => records.push(record),
                Err(why) => return Ok(Verdict::unsure(why)),
            }
        }
        if !measured && records.iter().any(|record| record.events.is_empty()) {
            return Ok(Verdict::unsure(Fact::Unmeasurable));
        }
        Ok(Case { question, records }.verdict())
    }

    fn judge(&mut self, question: &MotionQuestion) -> Result<Outcome> {
        if self.memory.reel.is_some() {
            return self.watch_reel(question);
        }
        let verdict = self.measure(question)?;
        let events: Vec<Event> = verdict.fact.records().iter().flat_map(|record| &record.events).copied().collect();
        let missing = match &verdict.fact {
            Fact::Unseen(name) => vec![Missing::Thing { name: name.clone(), own: false, bound: Bound::Nothing }],
            _ => Vec::new(),
        };
        let is_unsure = matches!(verdict.stance, Stance::Unsure | Stance::NoOption);
        let confidence = events.iter().map(|event| event.confidence).reduce(f32::min).unwrap_or(1.0);
        let confidence = if is_unsure { 0.0 } else { confidence };
        Ok(Outcome { events, missing, confidence, ..Outcome::new(Finding::Motion(verdict.into()), 1.0) })
    }

    pub fn motion(&mut self, question: &MotionQuestion) -> Result<Outcome, Halt> {
        let describe = |outcome: &Outcome, memory: &_| super::reply::text(outcome, &[], memory);
        self.step("motion", Some(&question.text), |run| Ok(run.judge(question)?), describe)
    }
}
