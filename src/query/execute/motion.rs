//! Answers questions about motion from the measured movements of the thing that is named.
//!
//! The Video-LLM is near chance on such questions, so it is only asked whether a thing is in view.

use super::executor::{Executor, StepError};
use super::instances::is_same_instance;
use crate::message::Subject;
use crate::query::found::Found;
use crate::query::motion::record::{MotionRecord, RecordSubject, merge_largest};
use crate::query::motion::trajectory::{Trajectory, trajectories};
use crate::query::motion::verdict::{Conclusion, MotionEvaluation, MotionFact, Verdict};
use crate::query::outcome::{Finding, Missing, Outcome, Restriction};
use crate::query::plan::{MotionQuestion, Mover};
use crate::query::reply;
use crate::{Event, Result};

/// On a live source, "is it moving?" is about this many of the latest seconds.
const PRESENT_S: f64 = 1.0;
/// On a live source, "did it move?" is about this many.
const PAST_S: f64 = 300.0;
/// Nothing is said to have kept still unless motion could be measured for this share of the time.
const MIN_MEASURED_SHARE: f64 = 0.5;

impl Executor<'_> {
    /// Whether two descriptions resolved to the same instance, or to two things whose movements are compared but were
    /// measured as one.
    fn are_confused(&self, question: &MotionQuestion, records: &[MotionRecord], instances: &[Found]) -> bool {
        let is_one = |first: &Found, second: &Found| {
            let [own, others] = [first, second].map(|found| self.memory.detection(found.box_ref).rect);
            let is_alike = first.name.text == second.name.text && first.box_ref.keyframe == second.box_ref.keyframe;
            is_alike && is_same_instance(own, others)
        };
        let move_as_one = matches!(records, [a, b] if a.events.iter().any(|event| b.events.contains(event)));
        matches!(instances, [first, second] if is_one(first, second)) || move_as_one && question.comparison().is_some()
    }

    /// Gathers the record of each of the question's movers, and evaluates the question against them.
    fn measure_motion(&mut self, question: &MotionQuestion) -> Result<Verdict, StepError> {
        let movements = &self.memory.movements;
        if movements.watched_s == 0.0 {
            return Ok(Verdict::unsure(MotionFact::OnePicture));
        }
        let (since, measured) = match (movements.live, question.present) {
            (true, true) => (movements.t - PRESENT_S, movements.measured_at >= movements.t - PRESENT_S),
            (live, _) => {
                let since = if live { movements.t - PAST_S } else { f64::MIN };
                (since, movements.measured_s > MIN_MEASURED_SHARE * movements.watched_s)
            }
        };
        let trajectories = trajectories(self.memory, since);
        let doubted_at = Some(movements.doubted_at).filter(|at| *at > since && trajectories.is_empty());
        let largest = |subject| merge_largest(subject, trajectories.iter().map(Trajectory::record)).0;
        let mut records = Vec::new();
        let mut instances = Vec::new();
        for mover in &question.movers {
            let found = match (mover, self.options.earlier.first()) {
                (Mover::Camera, _) => {
                    let events = self.memory.movements.of(Subject::Camera).filter(|event| event.end >= since);
                    Ok(MotionRecord::new(RecordSubject::Camera, events.copied().collect()))
                }
                (Mover::Named(name), _) => {
                    let name = self.name(name)?;
                    self.record_of_named(&trajectories, &name)?
                }
                (Mover::Described(thing), _) => {
                    let (result, found) = self.record_of_described(&trajectories, thing)?;
                    instances.extend(found);
                    result
                }
                (Mover::Earlier, Some(lead)) => self.record_of_named(&trajectories, &lead.name)?,
                (Mover::Earlier | Mover::Object, _) => Ok(largest(RecordSubject::Object)),
                (Mover::Unknown, _) => {
                    let mut record = largest(RecordSubject::Something);
                    if let Some(name) = self.guess_name(&trajectories, &record) {
                        record.subject = RecordSubject::Named(name);
                    }
                    Ok(record)
                }
            };
            match found {
                Ok(record) => records.push(record),
                Err(why) => return Ok(Verdict::unsure(why)),
            }
        }
        if !measured && records.iter().any(|record| record.events.is_empty()) {
            return Ok(Verdict::unsure(MotionFact::Unmeasurable));
        }
        if let Some(at) = doubted_at.filter(|_| records.iter().any(|record| record.subject != RecordSubject::Camera)) {
            return Ok(Verdict::unsure(MotionFact::Unfollowed(at)));
        }
        if self.are_confused(question, &records, &instances) {
            return Ok(Verdict::unsure(MotionFact::Confused(records)));
        }
        Ok(MotionEvaluation { question, records }.verdict())
    }

    fn answer_motion(&mut self, question: &MotionQuestion) -> Result<Outcome, StepError> {
        if let Some(answerer) = self.options.motion_answerer {
            let finding = answerer.answer(question, &mut self.models.video_llm, self.stream, &mut self.notes)?;
            return Ok(Outcome::new(finding, 1.0));
        }
        let verdict = self.measure_motion(question)?;
        let events: Vec<Event> = verdict.fact.records().iter().flat_map(|record| &record.events).copied().collect();
        let missing = match &verdict.fact {
            MotionFact::Unseen(name) => {
                vec![Missing::Thing { name: name.clone(), own: false, restriction: Restriction::Nothing }]
            }
            _ => Vec::new(),
        };
        let is_unsure = matches!(verdict.conclusion, Conclusion::Unsure | Conclusion::NoOption);
        let confidence = events.iter().map(|event| event.confidence).reduce(f32::min).unwrap_or(1.0);
        let confidence = if is_unsure { 0.0 } else { confidence };
        Ok(Outcome { events, missing, confidence, ..Outcome::new(Finding::Motion(verdict.into()), 1.0) })
    }

    /// Answers a motion question, as one step of the plan.
    pub fn motion(&mut self, question: &MotionQuestion) -> Result<Outcome, StepError> {
        let describe = |outcome: &Outcome, memory: &_| reply::text(outcome, &[], memory);
        self.step("motion", Some(&question.text), |executor| executor.answer_motion(question), describe)
    }
}
