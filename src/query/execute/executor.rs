//! The executor's state, and the dispatch from a plan to the file that executes it.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::budget::CropBudget;
use super::scope::SearchScope;
use crate::compute::ComputeStream;
use crate::nets::encoder::Encoder;
use crate::query::alerts::Alerts;
use crate::query::conversation::ObjectRef;
use crate::query::lexicon::Name;
use crate::query::models::{Models, Scene};
use crate::query::outcome::{AlertOutcome, Finding, Missing, Outcome, Warning, ZoomRequest};
use crate::query::plan::{AlertCommand, MotionQuestion, Plan, Thing};
use crate::query::reading::Form;
use crate::query::reply;
use crate::query::video_llm::VideoLlm;
use crate::scene::Memory;
use crate::{Error, Result};

/// Why a step of a plan gave no result.
pub enum StepError {
    /// What it searched for was not seen.
    Missing(Missing),
    /// Something was not seen, and that leaves a question unanswerable, as when it marks the time that is asked about.
    Undecided(Missing),
    /// A real error, such as a network that failed to run.
    Failed(Error),
}

impl StepError {
    /// Turns `Missing` into `Undecided`.
    pub fn undecided(self) -> Self {
        if let Self::Missing(missing) = self { Self::Undecided(missing) } else { self }
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Missing> for StepError {
    fn from(missing: Missing) -> Self {
        Self::Missing(missing)
    }
}

/// Answers motion questions in place of the measured movements, as a baseline does.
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

/// The settings and context for executing one query's plans.
#[derive(Clone, Copy, Default)]
pub struct ExecutorOptions<'a> {
    /// Whether a box with an uncertain score gets a second look.
    pub allows_second_look: bool,
    /// Gives every search a second look and records all its features, for `eval fit`.
    pub records_evidence: bool,
    /// Asks the Video-LLM even when the detector is sure, so that it can be trained on the answer.
    pub exhaustive: bool,
    /// The query asks for a location, so an object's support and neighbours get a second look too.
    pub asks_where: bool,
    /// The runtime's alerts, or `None` when no runtime is running.
    pub alerts: Option<&'a Alerts>,
    pub motion_answerer: Option<&'a dyn MotionAnswerer>,
    /// The client's score threshold, which replaces the built-in one.
    pub min_score: Option<f32>,
    /// The objects of the conversation's last answer.
    pub earlier: &'a [ObjectRef],
}

/// Executes one plan against memory, and records each step for `--explain`.
pub struct Executor<'a> {
    pub models: &'a mut Models,
    pub stream: &'a mut dyn ComputeStream,
    pub memory: &'a mut Memory,
    pub encoder: &'a mut Encoder,
    pub options: ExecutorOptions<'a>,
    pub budget: &'a mut CropBudget,
    /// Zooms that might change the outcome, the most promising first.
    pub zoom_requests: Vec<ZoomRequest>,
    /// Diagnostics, which become the answer's `plan` field.
    pub notes: Map<String, Value>,
    /// The highest score of a box that fell below the threshold.
    pub best_rejected_score: f32,
    /// The reasoner's model, once it has been used.
    pub reasoner: Option<String>,
    /// Further things that the reasoner says a task needs, and that were not seen.
    pub unseen: Vec<Missing>,
    warnings: Vec<Warning>,
    steps: Vec<Value>,
    /// How deeply the current step is nested.
    depth: usize,
}

impl<'a> Executor<'a> {
    pub fn new(
        models: &'a mut Models,
        scene: &'a mut Scene,
        budget: &'a mut CropBudget,
        options: ExecutorOptions<'a>,
    ) -> Self {
        let Scene { stream, memory, encoder, .. } = scene;
        Self {
            models,
            stream: &mut **stream,
            memory,
            encoder,
            options,
            budget,
            zoom_requests: Vec::new(),
            notes: Map::new(),
            best_rejected_score: 0.0,
            reasoner: None,
            unseen: Vec::new(),
            warnings: Vec::new(),
            steps: Vec::new(),
            depth: 0,
        }
    }

    /// All of memory, with no constraints.
    pub fn scope(&self) -> SearchScope {
        SearchScope::whole(self.memory, self.models.grounding.threshold)
    }

    /// The same keyframes as `other`, with no constraints.
    pub fn scope_of_same_time(&self, other: &SearchScope) -> SearchScope {
        SearchScope { keyframes: other.keyframes.clone(), ..self.scope() }
    }

    pub fn scope_of_one_view(&self, keyframe: usize) -> SearchScope {
        SearchScope { keyframes: keyframe..keyframe + 1, ..self.scope() }
    }

    /// All of memory, with the threshold for objects that the answer will return.
    pub fn scope_of_objects(&self) -> SearchScope {
        let min_score = self.options.min_score.unwrap_or(self.models.grounding.threshold);
        SearchScope { min_score, min_score_is_given: self.options.min_score.is_some(), ..self.scope() }
    }

    /// Runs `work` as one step of the plan. The step and its result are recorded ahead of any steps that it calls.
    pub fn step<T>(
        &mut self,
        module: &str,
        text: Option<&str>,
        work: impl FnOnce(&mut Self) -> Result<T, StepError>,
        describe: impl FnOnce(&T, &Memory) -> String,
    ) -> Result<T, StepError> {
        let index = self.steps.len();
        self.steps.push(json!({"module": module, "text": text, "depth": self.depth}));
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        self.steps[index]["result"] = match &result {
            Ok(found) => describe(found, self.memory).into(),
            Err(StepError::Missing(missing) | StepError::Undecided(missing)) => reply::missing(missing).into(),
            Err(StepError::Failed(_)) => Value::Null,
        };
        result
    }

    /// Appends `item` to the list with this key in the answer's `plan`.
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

    /// Embeds and tokenises any text as an object name.
    pub fn name(&mut self, text: &str) -> Result<Arc<Name>> {
        self.models.lexicon.name(self.stream, &self.models.video_llm.decoder.vocabulary, text)
    }

    /// Sets, lists or cancels alerts.
    pub fn alert_command(&mut self, command: &AlertCommand) -> Outcome {
        let result = match (command, self.options.alerts) {
            (_, None) => AlertOutcome::NoRuntime,
            (AlertCommand::Set { query, things }, Some(alerts)) => {
                let since = self.memory.keyframes().last().map_or(0, |newest| newest.number);
                let names = things.iter().filter_map(Thing::name).map(String::from).collect();
                alerts.set(query, things, since).map_or(AlertOutcome::Full, |alert| AlertOutcome::Set(alert, names))
            }
            (AlertCommand::List, Some(alerts)) => AlertOutcome::Listed(alerts.list()),
            (AlertCommand::Cancel { words, is_for_all }, Some(alerts)) => {
                AlertOutcome::Cancelled(alerts.cancel_named(words, *is_for_all))
            }
        };
        if matches!(command, AlertCommand::Set { .. }) && !matches!(result, AlertOutcome::Set(..)) {
            self.warn(Warning::NoAlerts);
        }
        Outcome::new(Finding::Alerts(result), 1.0)
    }

    fn dispatch(&mut self, plan: &Plan) -> Result<Outcome, StepError> {
        match plan {
            Plan::Talk(form) => {
                if *form == Form::Alert {
                    self.warn(Warning::NoAlerts);
                }
                Ok(Outcome::new(Finding::Talk(*form), 1.0))
            }
            Plan::Alerts(command) => Ok(self.alert_command(command)),
            _ if self.memory.examined().next().is_none() => Err(Missing::Everything.into()),
            _ if self.memory.movements.outage.is_some() && plan.needs_the_present() => {
                Ok(Outcome::new(Finding::YesOrNo(None), 0.0))
            }
            Plan::State(thing, states, question) => self.state(thing, *states, question.time.as_ref()),
            Plan::Placed(thing, landmark, question) => self.is_placed(thing, landmark, question.time.as_ref()),
            Plan::Handled(how, thing, question) => self.handled(*how, thing, question),
            Plan::Find(things) => self.find(things),
            Plan::Recall(thing) => {
                let found = self.find_thing(thing, &self.scope_of_objects()).map_err(StepError::undecided)?;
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

    /// Executes `plan`. Something that was not seen is an outcome, not an error.
    pub fn execute(mut self, plan: &Plan) -> Result<Outcome> {
        let mut outcome = match self.dispatch(plan) {
            Ok(outcome) => outcome,
            Err(StepError::Undecided(why)) if !matches!(plan, Plan::Find(_)) => {
                Outcome { missing: vec![why], ..Outcome::new(Finding::CannotTell, 0.0) }
            }
            Err(StepError::Missing(why) | StepError::Undecided(why)) => {
                Outcome { missing: vec![why], confidence: 1.0 - self.best_rejected_score, ..Outcome::default() }
            }
            Err(StepError::Failed(error)) => return Err(error),
        };
        self.unseen.dedup();
        outcome.missing.append(&mut self.unseen);
        let kind = match plan {
            Plan::Find(_) | Plan::Recall(_) => "task",
            Plan::Motion(_) => "motion",
            Plan::Talk(_) | Plan::Alerts(_) => "talk",
            _ => "question",
        };
        self.notes.entry("kind").or_insert(kind.into());
        self.notes.insert("steps".into(), self.steps.into());
        Ok(Outcome {
            notes: self.notes,
            warnings: self.warnings,
            zoom_requests: self.zoom_requests,
            reasoner: self.reasoner,
            ..outcome
        })
    }
}
