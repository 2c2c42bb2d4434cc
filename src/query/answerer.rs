//! Drives a query through its stages: it parses the text, executes the plans of its readings, and assembles the answer.

use base64::Engine;
use serde_json::{Value, json};

use super::alerts::{Alerts, WatchTargets};
use super::conversation::ObjectRef;
use super::execute::{CropBudget, Executor, ExecutorOptions, MotionAnswerer};
use super::models::{Checkpoints, Models, NameList, Scene};
use super::outcome::{AlertOutcome, Finding, Missing, Outcome, Warning};
use super::plan::{self, Plan, Planned, Thing, ThingSpec};
use super::reading::{Form, Parser, Reading};
use super::score::Grounding;
use super::{freshness, reply, spelling};
use crate::compute::ComputeStream;
use crate::message::{self, Answer, AnswerStatus, Audience, Chosen, Gives, Picture, Query};
use crate::scene::Memory;
use crate::{Error, Result};

/// The most readings that are executed for one query.
const MAX_ATTEMPTS: usize = 3;
/// Below this support, the next reading is tried.
const MIN_SUPPORT: f32 = 0.5;
/// An alternative reading is tried only if it has this share of the likeliest reading's probability.
const MIN_PROBABILITY_RATIO: f32 = 0.25;
/// The most regions that the detector zooms in on for one reading.
const MAX_ZOOMS: usize = 2;

/// Which optional stages the [`Answerer`] runs. The product uses the default; evaluation and training change it.
#[derive(Clone, Copy)]
pub struct Strategy {
    /// Honours relations, attributes and times. Otherwise a query is one plain task or question.
    pub uses_constraints: bool,
    /// Has the verifier check a crop of any box whose score is uncertain.
    pub takes_second_looks: bool,
    /// Runs alternative readings of the query when the first finds little support.
    pub tries_alternatives: bool,
    /// Runs the alternative readings however well the first is supported, so that training can compare them.
    pub exhaustive: bool,
    /// Gives every search a second look, and records its features as [`ScoredBox`](super::score::ScoredBox) boxes.
    pub records_evidence: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            uses_constraints: true,
            takes_second_looks: true,
            tries_alternatives: true,
            exhaustive: false,
            records_evidence: false,
        }
    }
}

/// The state outside memory that a query may depend on.
#[derive(Clone, Copy, Default)]
pub struct QueryContext<'a> {
    /// The objects of the conversation's last answer.
    pub earlier: &'a [ObjectRef],
    /// The runtime's alerts, or `None` when the query is about a file and no runtime is running.
    pub alerts: Option<&'a Alerts>,
    /// Answers motion questions in place of the measured movements.
    pub motion_answerer: Option<&'a dyn MotionAnswerer>,
}

/// An answer, with what a runtime needs to start a watch or to continue the conversation.
pub struct Answered {
    pub answer: Answer,
    /// A reference to each of the answer's objects, or to the thing that a question was about.
    pub object_refs: Vec<ObjectRef>,
    /// The first thing that the query searched for, which a watch can wait for.
    pub wanted: Option<WatchTargets>,
}

/// Answers queries: it parses one into alternative readings, and executes their plans until one is well supported.
pub struct Answerer {
    parser: Parser,
    pub models: Models,
    pub strategy: Strategy,
}

/// A plan to execute, with the reading that it came from.
struct Attempt {
    planned: Planned,
    /// The plan in the form that clients see.
    tree: message::Plan,
    form: Form,
    /// The reader's probability for the reading.
    probability: f32,
    asks_where: bool,
    /// The reader's labels as JSON, or null if the plan did not come from the reader.
    labels: Value,
}

impl Attempt {
    fn of(reading: &Reading) -> Self {
        let planned = plan::plan(reading);
        let tree = planned.plan.tree(&reading.text);
        let asks_where = reading.asks_where() || matches!(planned.plan, Plan::Placed(..) | Plan::Handled(..));
        Self {
            planned,
            tree,
            asks_where,
            form: reading.form,
            probability: reading.probability,
            labels: reading.to_json(),
        }
    }

    /// A plan that finds the object that the client chose, whatever `text` says.
    fn for_chosen_object(text: &str) -> Self {
        let plan = Plan::Find(vec![Thing::new(ThingSpec::Earlier)]);
        let tree = plan.tree(text);
        let planned = Planned { plan, dropped: Vec::new(), mentions: Vec::new() };
        Self { planned, tree, form: Form::Find, probability: 1.0, asks_where: false, labels: Value::Null }
    }

    /// This attempt's entry in the `tried` list of the answer's `plan`.
    fn summary(&self, outcome: &Outcome, memory: &Memory) -> Value {
        let times: Vec<f64> = outcome.keyframes.iter().map(|&keyframe| memory.keyframes()[keyframe].t).collect();
        json!({
            "outline": self.tree.outline(), "prior": self.probability, "support": outcome.support,
            "reading": self.labels, "keyframes": times,
            "region": outcome.notes.get("region"), "prompt": outcome.notes.get("prompt"),
        })
    }
}

impl Parser {
    /// Parses `text` without answering it, for `egosense parse`. Text that is too long for a query is an error, but
    /// text with no words is read as a remark.
    pub fn parse(&mut self, stream: &dyn ComputeStream, text: &str) -> Result<message::Reading> {
        let start = std::time::Instant::now();
        let has_words = text.chars().any(char::is_alphanumeric);
        if has_words {
            Query::new(text)?;
        }
        let allowed: fn(Form) -> bool = if has_words { |_| true } else { |form| form == Form::Remark };
        let Attempt { planned, tree, form, probability, labels, .. } =
            Attempt::of(&self.read(stream, text, allowed)?[0]);
        let dropped = planned.dropped.into_iter().map(|words| reply::warning(&Warning::Dropped(words)));
        Ok(message::Reading {
            text: text.into(),
            intent: form.intent(),
            things: planned.mentions,
            confidence: probability,
            warnings: dropped.chain((form == Form::Foreign).then(|| reply::talk(form).into())).collect(),
            plan: [("tree".into(), json!(tree)), ("reading".into(), labels)].into_iter().collect(),
            latency_ms: start.elapsed().as_secs_f32() * 1e3,
        })
    }
}

impl Answerer {
    pub fn load(
        stream: &mut dyn ComputeStream,
        files: &Checkpoints,
        listed: NameList,
        grounding: Grounding,
    ) -> Result<Self> {
        let models = Models::load(stream, files, listed, grounding)?;
        let parser = Parser::load(stream, &files.reader)?;
        Ok(Self { parser, models, strategy: Strategy::default() })
    }

    /// The query's readings, the likeliest first, and a warning for each typo that was corrected.
    fn read(&mut self, stream: &mut dyn ComputeStream, query: &Query) -> Result<(Vec<Reading>, Vec<Warning>)> {
        let mut readings = self.parser.read(stream, query.text(), |_| true)?;
        let form = readings[0].form;
        let is_addressed = match query.audience {
            Audience::Addressed => true,
            Audience::Overheard => form != Form::Foreign,
            Audience::OverSpeech => form == Form::Stop,
        };
        if !is_addressed {
            return Ok((self.parser.read(stream, query.text(), |form| form == Form::Remark)?, Vec::new()));
        }
        if form == Form::Foreign {
            return Err(Error::Query(reply::talk(form).into()));
        }
        let (corrected, typos) = spelling::correct(&mut self.models, stream, &readings[0])?;
        if !typos.is_empty() {
            readings = self.parser.read(stream, &corrected, Form::is_search)?;
        }
        if !self.strategy.uses_constraints {
            readings.iter_mut().for_each(Reading::simplify);
        }
        Ok((readings, typos))
    }

    /// The plans worth executing, in order, and a warning for each typo that was corrected.
    fn attempts(&mut self, stream: &mut dyn ComputeStream, query: &Query) -> Result<(Vec<Attempt>, Vec<Warning>)> {
        if query.chosen.is_some() {
            return Ok((vec![Attempt::for_chosen_object(query.text())], Vec::new()));
        }
        if let Some(tree) = query.plan.clone() {
            let mut read = |text: &str, allowed| Ok(self.parser.read(stream, text, allowed)?.swap_remove(0));
            let (planned, form) = plan::from_client(&tree, &mut read)?;
            let attempt = Attempt { planned, tree, form, probability: 1.0, asks_where: false, labels: Value::Null };
            return Ok((vec![attempt], Vec::new()));
        }
        let (readings, typos) = self.read(stream, query)?;
        let min_probability =
            if self.strategy.exhaustive { 0.0 } else { MIN_PROBABILITY_RATIO * readings[0].probability };
        let is_plausible = |other: &&Reading| other.form.is_search() && other.probability >= min_probability;
        let reflects =
            self.strategy.tries_alternatives && !self.strategy.records_evidence && readings[0].form.is_search();
        let mut attempts = vec![Attempt::of(&readings[0])];
        if reflects {
            for alternative in readings[1..].iter().filter(is_plausible).map(Attempt::of) {
                let is_new = attempts.iter().all(|known| known.planned.plan != alternative.planned.plan);
                if attempts.len() < MAX_ATTEMPTS && is_new {
                    attempts.push(alternative);
                }
            }
        }
        Ok((attempts, typos))
    }

    /// Finds the object that a client chose in memory.
    fn resolve_chosen(&mut self, chosen: &Chosen, scene: &Scene) -> Result<ObjectRef> {
        let name = self.models.lexicon.name(scene.stream, &self.models.video_llm.decoder.vocabulary, &chosen.label)?;
        ObjectRef::from_chosen(chosen, name, scene.memory)
    }

    /// Executes a plan. If that requests zooms and the budget allows any, it runs them and executes the plan again.
    fn execute(
        &mut self,
        scene: &mut Scene,
        plan: &Plan,
        budget: &mut CropBudget,
        options: ExecutorOptions,
    ) -> Result<Outcome> {
        let outcome = Executor::new(&mut self.models, scene, budget, options).execute(plan)?;
        let mut zooms = Vec::new();
        for request in &outcome.zoom_requests {
            if zooms.len() < MAX_ZOOMS && scene.memory.is_new(&request.zoom) && budget.take_zoom() {
                scene.memory.zoom(request.zoom, &[&request.name.embedding], |frame| {
                    scene.detector.detect(scene.stream, frame)
                })?;
                zooms.push(
                    json!({"t": scene.memory.keyframes()[request.zoom.keyframe].t, "region": request.zoom.region}),
                );
            }
        }
        if zooms.is_empty() {
            return Ok(outcome);
        }
        let mut outcome = Executor::new(&mut self.models, scene, budget, options).execute(plan)?;
        outcome.notes.insert("zooms".into(), zooms.into());
        Ok(outcome)
    }

    /// Answers one query from `scene`.
    #[tracing::instrument(name = "query", level = "debug", skip_all)]
    pub fn answer(
        &mut self,
        scene: &mut Scene,
        query: &Query,
        QueryContext { earlier, alerts, motion_answerer }: QueryContext,
    ) -> Result<Answered> {
        if let Some(reasoner) = &mut self.models.reasoner {
            reasoner.begin_query();
        }
        let (attempts, typos) = self.attempts(scene.stream, query)?;
        let newest = scene.memory.newest_waiting().filter(|last| last + 1 == scene.memory.keyframes().len());
        if let Some(newest) = newest.filter(|_| attempts[0].planned.plan.wants_the_latest()) {
            scene.memory.examine(newest, None, |frame| scene.detector.detect(scene.stream, frame))?;
        }
        let chosen = query.chosen.as_deref().map(|chosen| self.resolve_chosen(chosen, scene)).transpose()?;
        let earlier = chosen.as_ref().map_or(earlier, std::slice::from_ref);
        let options = ExecutorOptions {
            allows_second_look: self.strategy.takes_second_looks,
            asks_where: attempts[0].asks_where,
            records_evidence: self.strategy.records_evidence,
            exhaustive: self.strategy.exhaustive,
            alerts,
            motion_answerer,
            min_score: query.min_score,
            earlier,
        };
        let mut budget = CropBudget::for_query();
        let mut tried: Vec<(Attempt, Outcome)> = Vec::new();
        for attempt in attempts {
            // If a named thing was not seen, another reading would only substitute some other thing for it.
            let is_settled = |(_, outcome): &(_, Outcome)| {
                outcome.support >= MIN_SUPPORT || outcome.missing.iter().any(Missing::is_named)
            };
            if self.strategy.exhaustive || !tried.iter().any(is_settled) {
                let outcome = self.execute(scene, &attempt.planned.plan, &mut budget, options)?;
                tried.push((attempt, outcome));
            }
        }
        let summaries = tried.iter().map(|(attempt, outcome)| attempt.summary(outcome, scene.memory)).collect();
        let weight = |(attempt, outcome): &(Attempt, Outcome)| attempt.probability * outcome.support;
        let best = tried.into_iter().reduce(|best, other| if weight(&other) > weight(&best) { other } else { best });
        let (attempt, mut outcome) = best.expect("every query has a reading");
        outcome.warnings.extend(attempt.planned.dropped.iter().cloned().map(Warning::Dropped).chain(typos));
        let found_nothing = !outcome.missing.is_empty();
        outcome.warnings.extend(freshness::warnings(&attempt.planned.plan, scene.memory, found_nothing));
        outcome.notes.insert("tried".into(), summaries);
        // When the target is missing, neither "it" nor a watch may fall back to the destination that was found.
        let found = outcome.found.iter().filter(|_| !matches!(outcome.finding, Finding::NotFound));
        let object_refs =
            found.chain(&outcome.subject).map(|found| ObjectRef::from_found(found, scene.memory)).collect();
        let wanted = match &attempt.planned.plan {
            Plan::Find(things) => Some(WatchTargets(things.iter().take(1).cloned().collect())),
            _ => None,
        };
        let answer = assemble(query, &attempt, outcome, scene.memory);
        // What the second look added may have taken memory past its budget.
        scene.memory.evict_to_budget();
        Ok(Answered { answer, object_refs, wanted })
    }
}

/// Builds the answer message from the outcome of the best attempt.
fn assemble(query: &Query, attempt: &Attempt, mut outcome: Outcome, memory: &Memory) -> Answer {
    let objects: Vec<_> = outcome.found.iter().map(|found| found.object(memory)).collect();
    // A client's plan for things ends in `found` or `not_found`, and any other in `answered`.
    let gives_things = query.plan.as_ref().map(|tree| tree.gives() == Gives::Things);
    if gives_things == Some(false) && matches!(outcome.finding, Finding::NotFound) {
        outcome.finding = Finding::CannotTell;
    }
    let status = match (gives_things, objects.is_empty()) {
        (Some(true), true) => AnswerStatus::NotFound,
        (Some(true), false) if !matches!(outcome.finding, Finding::NotFound) => AnswerStatus::Found,
        _ => outcome.finding.status(),
    };
    let mut answer = Answer::new(query, status, reply::text(&outcome, &objects, memory));
    if outcome.keyframes.is_empty() && attempt.planned.plan.is_search() {
        outcome.keyframes.extend(memory.keyframes().len().checked_sub(1));
    }
    let picture = |&keyframe: &usize| {
        let keyframe = &memory.keyframes()[keyframe];
        Picture { t: keyframe.t, jpeg: base64::prelude::BASE64_STANDARD.encode(&keyframe.jpeg) }
    };
    // A relation in a client's tree is a hard constraint. If one did not hold, the tree gives the query's text instead,
    // so that sending it back gives the same answer.
    let has_unconfirmed_landmark =
        outcome.warnings.iter().any(|warning| matches!(warning, Warning::Unconfirmed { .. }));
    let tree = match attempt.planned.plan {
        Plan::Find(_) if has_unconfirmed_landmark && query.plan.is_none() => {
            json!(message::Plan::Task { text: query.text().into() })
        }
        _ => json!(attempt.tree),
    };
    outcome.notes.extend([("tree".into(), tree), ("form".into(), json!(attempt.form))]);
    answer.warnings.extend(outcome.warnings.iter().map(reply::warning));
    let as_of = freshness::as_of(&attempt.planned.plan, memory);
    Answer {
        intent: Some(attempt.form.intent()),
        as_of: as_of.map(|as_of| as_of.t),
        age_s: as_of.map(|as_of| as_of.age_s),
        pending: memory.backlog(),
        alert: if let Finding::Alerts(AlertOutcome::Set(alert, _)) = outcome.finding { Some(alert) } else { None },
        confidence: Some(attempt.probability * outcome.confidence),
        missing: outcome.missing.iter().filter_map(Missing::name).map(String::from).collect(),
        count: matches!(outcome.finding, Finding::Count).then_some(objects.len()),
        objects,
        reasoner: outcome.reasoner,
        events: outcome.events,
        segment: outcome.segment,
        pictures: outcome.keyframes.iter().filter(|_| query.pictures).map(picture).collect(),
        plan: outcome.notes,
        ..answer
    }
}
