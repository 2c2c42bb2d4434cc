//! Answers questions about motion from the measured movements of the thing that is named.
//!
//! The Video-LLM is near chance on these, so it is asked only whether a thing is in view.

mod instance;
mod look;
mod record;
mod subjects;
mod trails;
mod verdict;

pub use record::{Record, Who};
use subjects::{largest, record};
use trails::trails;
use verdict::Case;
pub use verdict::{Fact, Stance, Verdict};

use serde_json::{Map, Value};

use super::census::is_one_instance;
use super::outcome::{Bound, Finding, Found, Missing, Outcome};
use super::plan::{MotionQuestion, Mover};
use super::run::{Halt, Run};
use super::video_llm::VideoLlm;
use crate::compute::ComputeStream;
use crate::message::Subject;
use crate::{Event, Result};

/// On a live source, "is it moving?" is about this last stretch, and "did it move?" about the longer one.
const PRESENT_S: f64 = 1.0;
const PAST_S: f64 = 300.0;
/// Of a subject's movements, those within this long of its last one count.
const EPISODE_S: f64 = 30.0;
/// Two movements that overlap by more than this in time are of different things.
const AT_ONCE_S: f64 = 0.1;
/// Nothing is said to have kept still unless motion could be measured for this share of the time.
const MEASURED: f64 = 0.5;

fn at_once(a: &Event, b: &Event) -> bool {
    a.end.min(b.end) - a.start.max(b.start) > AT_ONCE_S
}

/// Another way to answer motion questions than from the measured movements.
pub trait MotionAnswerer {
    /// `notes` become the answer's `plan` field.
    fn answer(
        &self,
        question: &MotionQuestion,
        video_llm: &mut VideoLlm,
        stream: &mut dyn ComputeStream,
        notes: &mut Map<String, Value>,
    ) -> Result<Finding>;
}

impl Run<'_> {
    /// Whether two descriptions came to one thing, or to two whose movements are compared and were measured as one.
    fn are_confused(&self, question: &MotionQuestion, records: &[Record], instances: &[Found]) -> bool {
        let is_one = |first: &Found, second: &Found| {
            let [own, others] = [first, second].map(|found| self.memory.detection(found.place).rect);
            let is_alike = first.name.text == second.name.text && first.place.keyframe == second.place.keyframe;
            is_alike && is_one_instance(own, others)
        };
        let move_as_one = matches!(records, [a, b] if a.events.iter().any(|event| b.events.contains(event)));
        matches!(instances, [first, second] if is_one(first, second)) || move_as_one && question.comparison().is_some()
    }

    fn measure(&mut self, question: &MotionQuestion) -> Result<Verdict, Halt> {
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
        let trails = trails(self.memory, since);
        let doubted_at = Some(movements.doubted_at).filter(|at| *at > since && trails.is_empty());
        let mut records = Vec::new();
        let mut instances = Vec::new();
        for mover in &question.movers {
            let found = match (mover, self.options.earlier.first()) {
                (Mover::Camera, _) => {
                    let events = self.memory.movements.of(Subject::Camera).filter(|event| event.end >= since);
                    Ok(record(Who::Camera, events.copied().collect()))
                }
                (Mover::Named(name), _) => {
                    let name = self.name(name)?;
                    self.named(&trails, &name)?
                }
                (Mover::Described(thing), _) => {
                    let (sought, found) = self.singled_out(&trails, thing)?;
                    instances.extend(found);
                    sought
                }
                (Mover::Earlier, Some(lead)) => self.named(&trails, &lead.name)?,
                (Mover::Earlier | Mover::Object, _) => Ok(largest(Who::Object, trails.iter()).0),
                (Mover::Unknown, _) => {
                    let (found, _) = largest(Who::Something, trails.iter());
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
        if let Some(at) = doubted_at.filter(|_| records.iter().any(|record| record.who != Who::Camera)) {
            return Ok(Verdict::unsure(Fact::Unfollowed(at)));
        }
        if self.are_confused(question, &records, &instances) {
            return Ok(Verdict::unsure(Fact::Confused(records)));
        }
        Ok(Case { question, records }.verdict())
    }

    fn judge(&mut self, question: &MotionQuestion) -> Result<Outcome, Halt> {
        if let Some(answerer) = self.options.motion_answerer {
            let finding = answerer.answer(question, &mut self.models.video_llm, self.stream, &mut self.notes)?;
            return Ok(Outcome::new(finding, 1.0));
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
        self.step("motion", Some(&question.text), |run| run.judge(question), describe)
    }
}
