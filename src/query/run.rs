//! Runs one plan, and notes what each step found.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::alerts::Alerts;
use super::candidates::{Effort, Wish};
use super::conversation::Lead;
use super::lexicon::Name;
use super::outcome::{Finding, Missing, Outcome, Warning};
use super::plan::Plan;
use super::reading::Form;
use super::scope::Scope;
use super::{Models, MotionAnswerer, Scene, reply};
use crate::compute::ComputeStream;
use crate::nets::encoder::Encoder;
use crate::scene::Memory;
use crate::{Error, Result};

/// Why a step gave nothing.
pub enum Halt {
    Missing(Missing),
    /// The same where that leaves a question open, as when it marks the time.
    Undecided(Missing),
    Failed(Error),
}

impl Halt {
    pub fn undecided(self) -> Self {
        if let Self::Missing(missing) = self { Self::Undecided(missing) } else { self }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Missing> for Halt {
    fn from(missing: Missing) -> Self {
        Self::Missing(missing)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Whether an object that is in doubt gets a second look.
    pub checks: bool,
    /// Every search gets one, and notes all its evidence, for `eval fit`.
    pub records_evidence: bool,
    /// The Video-LLM is asked even what the detector is sure of, so that it can be trained on the answer.
    pub exhaustive: bool,
    /// The query is about a place, so what an object rests on is worth a second look too.
    pub asks_where: bool,
    /// A running runtime's.
    pub alerts: Option<&'a Alerts>,
    pub motion_answerer: Option<&'a dyn MotionAnswerer>,
    pub min_score: Option<f32>,
    /// The objects of the conversation's last answer.
    pub earlier: &'a [Lead],
}

pub struct Run<'a> {
    pub models: &'a mut Models,
    pub stream: &'a mut dyn ComputeStream,
    pub memory: &'a mut Memory,
    pub encoder: &'a mut Encoder,
    pub options: Options<'a>,
    pub effort: &'a mut Effort,
    /// Closer looks that might change the outcome, the most promising first.
    pub wishes: Vec<Wish>,
    pub notes: Map<String, Value>,
    /// The best score of a box that was turned down.
    pub nearest_miss: f32,
    /// The reasoner's model, once it has been used.
    pub reasoner: Option<String>,
    /// What else the reasoner says that a task needs, and was not seen.
    pub unseen: Vec<Missing>,
    warnings: Vec<Warning>,
    steps: Vec<Value>,
    depth: usize,
}

impl<'a> Run<'a> {
    pub fn new(models: &'a mut Models, scene: &'a mut Scene, effort: &'a mut Effort, options: Options<'a>) -> Self {
        let Scene { stream, memory, encoder, .. } = scene;
        let (wishes, notes, warnings, steps) = Default::default();
        let stream = &mut **stream;
        Self {
            models,
            stream,
            memory,
            encoder,
            options,
            effort,
            wishes,
            notes,
            nearest_miss: 0.0,
            reasoner: None,
            unseen: Vec::new(),
            warnings,
            steps,
            depth: 0,
        }
    }

    /// All of memory, with no demands.
    pub fn scope(&self) -> Scope {
        Scope::whole(self.memory, self.models.grounding.threshold)
    }

    /// The same keyframes as `other`, with no demands.
    pub fn scope_of_same_time(&self, other: &Scope) -> Scope {
        Scope { keyframes: other.keyframes.clone(), ..self.scope() }
    }

    pub fn scope_of_one_view(&self, keyframe: usize) -> Scope {
        Scope { keyframes: keyframe..keyframe + 1, ..self.scope() }
    }

    /// All of memory, for things that the answer will hold.
    pub fn scope_of_objects(&self) -> Scope {
        let least = self.options.min_score.unwrap_or(self.models.grounding.threshold);
        Scope { least, least_is_given: self.options.min_score.is_some(), ..self.scope() }
    }

    /// Does one step's work, and lists it with its result before those that it calls.
    pub fn step<T>(
        &mut self,
        module: &str,
        text: Option<&str>,
        work: impl FnOnce(&mut Self) -> Result<T, Halt>,
        describe: impl FnOnce(&T, &Memory) -> String,
    ) -> Result<T, Halt> {
        let index = self.steps.len();
        self.steps.push(json!({"module": module, "text": text, "depth": self.depth}));
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        self.steps[index]["result"] = match &result {
            Ok(found) => describe(found, self.memory).into(),
            Err(Halt::Missing(missing) | Halt::Undecided(missing)) => reply::missing(missing).into(),
            Err(Halt::Failed(_)) => Value::Null,
        };
        result
    }

    /// Adds to one of the lists in the answer's `plan`.
    pub fn note(&mut self, list: &str, item: Value) {
        if let Some(items) = self.notes.entry(list).or_insert(json!([])).as_array_mut() {
            items.push(item);
        }
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Any words, as a name.
    pub fn name(&mut self, text: &str) -> Result<Arc<Name>> {
        self.models.lexicon.name(self.stream, &self.models.video_llm.decoder.vocabulary, text)
    }

    fn outcome(&mut self, plan: &Plan) -> Result<Outcome, Halt> {
        match plan {
            Plan::Talk(form) => {
                if *form == Form::Alert {
                    self.warn(Warning::NoAlerts);
                }
                Ok(Outcome::new(Finding::Talk(*form), 1.0))
            }
            Plan::Alerting(alerting) => Ok(self.alerting(alerting)),
            _ if self.memory.examined().next().is_none() => Err(Missing::Everything.into()),
            _ if self.memory.movements.outage.is_some() && plan.needs_the_present() => {
                Ok(Outcome::new(Finding::YesOrNo(None), 0.0))
            }
            Plan::State(thing, states, question) => self.state(thing, *states, question.time.as_ref()),
            Plan::Placed(thing, landmark, question) => self.is_placed(thing, landmark, question.time.as_ref()),
            Plan::Handled(how, thing, question) => self.handled(*how, thing, question),
            Plan::Find(things) => self.find(things),
            Plan::QueryEngine(thing) => {
                let found = self.seek(thing, &self.scope_of_objects()).map_err(Halt::undecided)?;
                Ok(Outcome::with_things(Finding::Recalled, found))
            }
            Plan::Count(thing) => self.count(thing),
            Plan::List(thing, question) => self.list(thing, question),
            Plan::Presence(things, question) => self.presence(things, question),
            Plan::Question(question) => self.ask(question),
            Plan::When(time) => self.when(time),
            Plan::Motion(question) => self.motion(question),
        }
    }

    pub fn plan(mut self, plan: &Plan) -> Result<Outcome> {
        let mut outcome = match self.outcome(plan) {
            Ok(outcome) => outcome,
            Err(Halt::Undecided(why)) if !matches!(plan, Plan::Find(_)) => {
                Outcome { missing: vec![why], ..Outcome::new(Finding::CannotTell, 0.0) }
            }
            Err(Halt::Missing(why) | Halt::Undecided(why)) => {
                Outcome { missing: vec![why], confidence: 1.0 - self.nearest_miss, ..Outcome::default() }
            }
            Err(Halt::Failed(error)) => return Err(error),
        };
        self.unseen.dedup();
        outcome.missing.append(&mut self.unseen);
        let kind = match plan {
            Plan::Find(_) | Plan::QueryEngine(_) => "task",
            Plan::Motion(_) => "motion",
            Plan::Talk(_) | Plan::Alerting(_) => "talk",
            _ => "question",
        };
        self.notes.entry("kind").or_insert(kind.into());
        self.notes.insert("steps".into(), self.steps.into());
        Ok(Outcome {
            notes: self.notes,
            warnings: self.warnings,
            wishes: self.wishes,
            reasoner: self.reasoner,
            ..outcome
        })
    }
}
