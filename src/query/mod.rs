//! From a task or a question, and the memory, to an answer.
//!
//! ```text
//! text ─► reading ─► typed plan ─► run ─► unsure? run the next reading ─► outcome ─► reply
//! ```

mod alerts;
mod candidates;
mod catalogue;
mod census;
mod conversation;
mod evidence;
mod find;
mod freshness;
mod handling;
mod inventory;
mod lexicon;
mod locate;
mod motion;
mod needs;
mod nouns;
mod outcome;
mod plan;
mod purpose;
mod question;
mod reading;
mod reasoner;
mod reply;
mod run;
mod scope;
pub mod score;
mod spelling;
mod standing;
mod state;
mod surroundings;
mod time;
mod video_llm;

pub use alerts::{Alerts, Wanted};
use base64::Engine;
use candidates::Effort;
pub use conversation::{Conversations, Lead};
use half::f16;
use lexicon::Lexicon;
pub use motion::MotionAnswerer;
use needs::Needs;
pub use nouns::same_name;
pub use outcome::{Finding, Found};
use outcome::{Missing, Outcome, Standing, Warning};
pub use plan::MotionQuestion;
use plan::{Plan, Planned, Thing, What};
pub use reading::Parser;
use reading::{Form, Reading};
pub use reasoner::Reasoner;
use run::{Options, Run};
pub use score::Grounding;
use serde_json::{Value, json};
pub use standing::Spotted;
pub use video_llm::VideoLlm;

use crate::compute::ComputeStream;
use crate::message::{self, Answer, AnswerStatus, Audience, Chosen, Gives, Picture, Query};
use crate::nets::Model;
use crate::nets::box_index::BoxIndex;
use crate::nets::detector::Detector;
use crate::nets::encoder::Encoder;
use crate::nets::names::NameEncoder;
use crate::nets::purpose::PurposeHead;
use crate::nets::verifier::Verifier;
use crate::scene::Memory;
use crate::{Error, Result};

/// Readings that are run for one query, at most.
const MOST_TRIED: usize = 3;
/// Below this support, another reading is tried.
const UNSURE: f32 = 0.5;
/// A reading with less than this share of the likeliest one's probability is no rival to it.
const RIVAL: f32 = 0.25;
/// Regions that the detector looks at for one reading, at most.
const MOST_ZOOMS: usize = 2;

/// Which steps the answerer takes. The default is the product's; evaluation and training change it.
#[derive(Clone, Copy)]
pub struct Strategy {
    /// Honours relations, attributes and times. Otherwise a query is one plain task or question.
    pub uses_constraints: bool,
    /// Has the verifier check a box that is in doubt.
    pub takes_second_looks: bool,
    /// Tries rival readings when the first finds little support.
    pub tries_rivals: bool,
    /// Runs the rival readings however sure the first is, so that training can compare them.
    pub exhaustive: bool,
    /// Gives every search a second look, and notes its evidence as [`score::Weighed`] boxes.
    pub records_evidence: bool,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            uses_constraints: true,
            takes_second_looks: true,
            tries_rivals: true,
            exhaustive: false,
            records_evidence: false,
        }
    }
}

/// What a query is answered from.
pub struct Scene<'a> {
    pub stream: &'a mut dyn ComputeStream,
    pub memory: &'a mut Memory,
    pub encoder: &'a mut Encoder,
    pub detector: &'a mut Detector,
}

/// What a query is asked in the midst of.
#[derive(Clone, Copy, Default)]
pub struct QueryContext<'a> {
    /// The objects of the conversation's last answer.
    pub earlier: &'a [Lead],
    /// A running runtime's.
    pub alerts: Option<&'a Alerts>,
    /// Answers motion questions in place of the measured movements.
    pub motion_answerer: Option<&'a dyn MotionAnswerer>,
}

/// An answer, and what a runtime needs to follow it up.
pub struct Answered {
    pub answer: Answer,
    /// One for each of its objects.
    pub leads: Vec<Lead>,
    /// The first thing that it sought, for a watch to wait for.
    pub wanted: Option<Wanted>,
}

/// The files of the models that queries need, checked.
pub struct Checkpoints {
    pub video_llm: Model,
    pub detector: Model,
    pub verifier: Model,
    pub reader: Model,
}

/// The built-in names and the user's, with the detector's text tower and its embeddings of them.
pub struct NameList {
    pub names: Vec<String>,
    pub encoder: NameEncoder,
    pub embeddings: Vec<f16>,
}

/// The networks that a plan runs on.
pub struct Models {
    pub video_llm: VideoLlm,
    needs: Needs,
    pub lexicon: Lexicon,
    /// There is one on a GPU.
    box_index: Option<BoxIndex>,
    pub verifier: Verifier,
    pub grounding: Grounding,
    pub reasoner: Option<Reasoner>,
}

/// Reads a query, and runs its readings until one is borne out.
pub struct Answerer {
    parser: Parser,
    pub models: Models,
    pub strategy: Strategy,
}

/// A plan, and where it came from.
struct Attempt {
    planned: Planned,
    tree: message::Plan,
    form: Form,
    probability: f32,
    asks_where: bool,
    /// Null for a client's plan.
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

    /// Finds the object that is referred to, whatever `text` says.
    fn of_the_referent(text: &str) -> Self {
        let plan = Plan::Find(vec![Thing::new(What::Earlier)]);
        let tree = plan.tree(text);
        let planned = Planned { plan, dropped: Vec::new(), mentions: Vec::new() };
        Self { planned, tree, form: Form::Find, probability: 1.0, asks_where: false, labels: Value::Null }
    }

    /// For the list of the plans that were tried.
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
    /// For `egosense parse`. It refuses what is too long for a query, but a blank line is just no query.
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
        let head = PurposeHead::load(&files.video_llm, &files.detector)?;
        let mut video_llm = VideoLlm::load(stream, &files.video_llm)?;
        let mut verifier = Verifier::load(stream, &files.verifier)?;
        let captions = verifier.embed_names(stream, &listed.names)?;
        let vocabulary = &video_llm.decoder.vocabulary;
        let box_index = BoxIndex::new(stream, listed.encoder.width())?;
        let lexicon = Lexicon::new(listed.encoder, &listed.names, &listed.embeddings, captions, vocabulary)?;
        let needs = Needs::new(stream, &mut video_llm.decoder, head, &lexicon.names)?;
        let models = Models { video_llm, needs, lexicon, box_index, verifier, grounding, reasoner: None };
        let parser = Parser::load(stream, &files.reader)?;
        Ok(Self { parser, models, strategy: Strategy::default() })
    }

    /// The query's readings, the likeliest first, and the typos that were mended on the way.
    fn read(&mut self, stream: &mut dyn ComputeStream, query: &Query) -> Result<(Vec<Reading>, Vec<Warning>)> {
        let mut readings = self.parser.read(stream, query.text(), |_| true)?;
        let form = readings[0].form;
        let is_for_us = match query.audience {
            Audience::Addressed => true,
            Audience::Overheard => form != Form::Foreign,
            Audience::OverSpeech => form == Form::Stop,
        };
        if !is_for_us {
            return Ok((self.parser.read(stream, query.text(), |form| form == Form::Remark)?, Vec::new()));
        }
        if form == Form::Foreign {
            return Err(Error::Query(reply::talk(form).into()));
        }
        let (mended, typos) = spelling::mend(&mut self.models, stream, &readings[0])?;
        if !typos.is_empty() {
            readings = self.parser.read(stream, &mended, Form::is_search)?;
        }
        if !self.strategy.uses_constraints {
            readings.iter_mut().for_each(Reading::simplify);
        }
        Ok((readings, typos))
    }

    /// The plans worth running, in their order.
    fn attempts(&mut self, stream: &mut dyn ComputeStream, query: &Query) -> Result<(Vec<Attempt>, Vec<Warning>)> {
        if query.chosen.is_some() {
            return Ok((vec![Attempt::of_the_referent(query.text())], Vec::new()));
        }
        if let Some(tree) = query.plan.clone() {
            let mut read = |text: &str, allowed| Ok(self.parser.read(stream, text, allowed)?.swap_remove(0));
            let (planned, form) = plan::from_client(&tree, &mut read)?;
            return Ok((
                vec![Attempt { planned, tree, form, probability: 1.0, asks_where: false, labels: Value::Null }],
                Vec::new(),
            ));
        }
        let (readings, typos) = self.read(stream, query)?;
        let least = if self.strategy.exhaustive { 0.0 } else { RIVAL * readings[0].probability };
        let rivals = readings[1..].iter().filter(|other| other.form.is_search() && other.probability >= least);
        let reflects = self.strategy.tries_rivals && !self.strategy.records_evidence && readings[0].form.is_search();
        let mut attempts = vec![Attempt::of(&readings[0])];
        for rival in rivals.filter(|_| reflects).map(Attempt::of) {
            if attempts.len() < MOST_TRIED && attempts.iter().all(|known| known.planned.plan != rival.planned.plan) {
                attempts.push(rival);
            }
        }
        Ok((attempts, typos))
    }

    fn lead_to(&mut self, chosen: &Chosen, scene: &Scene) -> Result<Lead> {
        let name = self.models.lexicon.name(scene.stream, &self.models.video_llm.decoder.vocabulary, &chosen.label)?;
        Lead::to_chosen(chosen, name, scene.memory)
    }

    /// Runs a plan; and once more, if it wished for closer looks and any could be afforded.
    fn run(&mut self, scene: &mut Scene, plan: &Plan, effort: &mut Effort, options: Options) -> Result<Outcome> {
        let outcome = Run::new(&mut self.models, scene, effort, options).plan(plan)?;
        let mut zooms = Vec::new();
        for wish in &outcome.wishes {
            if zooms.len() < MOST_ZOOMS && scene.memory.is_new(&wish.zoom) && effort.take_zoom() {
                scene
                    .memory
                    .zoom(wish.zoom, &[&wish.name.embedding], |frame| scene.detector.detect(scene.stream, frame))?;
                zooms.push(json!({"t": scene.memory.keyframes()[wish.zoom.keyframe].t, "region": wish.zoom.region}));
            }
        }
        if zooms.is_empty() {
            return Ok(outcome);
        }
        let mut outcome = Run::new(&mut self.models, scene, effort, options).plan(plan)?;
        outcome.notes.insert("zooms".into(), zooms.into());
        Ok(outcome)
    }

    #[tracing::instrument(name = "query", level = "debug", skip_all)]
    pub fn answer(
        &mut self,
        scene: &mut Scene,
        query: &Query,
        QueryContext { earlier, alerts, motion_answerer }: QueryContext,
    ) -> Result<Answered> {
        self.models.reasoner.iter_mut().for_each(Reasoner::begin_query);
        let (attempts, typos) = self.attempts(scene.stream, query)?;
        let newest = scene.memory.newest_waiting().filter(|last| last + 1 == scene.memory.keyframes().len());
        if let Some(newest) = newest.filter(|_| attempts[0].planned.plan.wants_the_latest()) {
            scene.memory.examine(newest, None, |frame| scene.detector.detect(scene.stream, frame))?;
        }
        let chosen = query.chosen.as_deref().map(|chosen| self.lead_to(chosen, scene)).transpose()?;
        let earlier = chosen.as_ref().map_or(earlier, std::slice::from_ref);
        let checks = self.strategy.takes_second_looks;
        let asks_where = attempts[0].asks_where;
        let options = Options {
            checks,
            asks_where,
            records_evidence: self.strategy.records_evidence,
            exhaustive: self.strategy.exhaustive,
            alerts,
            motion_answerer,
            min_score: query.min_score,
            earlier,
        };
        let mut effort = Effort::of_a_query();
        let mut tried: Vec<(Attempt, Outcome)> = Vec::new();
        for attempt in attempts {
            // Another reading would put some other thing in the place of a named one that was not seen.
            let is_settled = |(_, outcome): &(_, Outcome)| {
                outcome.support >= UNSURE || outcome.missing.iter().any(Missing::is_named)
            };
            if self.strategy.exhaustive || !tried.iter().any(is_settled) {
                let outcome = self.run(scene, &attempt.planned.plan, &mut effort, options)?;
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
        // Neither "it" nor a watch may pass from a missing target to its destination.
        let found = outcome.found.iter().filter(|_| !matches!(outcome.finding, Finding::NotFound));
        let leads = found.chain(&outcome.subject).map(|found| Lead::to(found, scene.memory)).collect();
        let wanted = match &attempt.planned.plan {
            Plan::Find(things) => Some(Wanted(things.iter().take(1).cloned().collect())),
            _ => None,
        };
        let answer = assemble(query, &attempt, outcome, scene.memory);
        // What the second look added may have taken memory past its budget.
        scene.memory.fit();
        Ok(Answered { answer, leads, wanted })
    }
}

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
    // In a tree that is sent back a relation binds, so one that did not hold is left to the text.
    let is_unplaced = outcome.warnings.iter().any(|warning| matches!(warning, Warning::Unconfirmed { .. }));
    let tree = match attempt.planned.plan {
        Plan::Find(_) if is_unplaced && query.plan.is_none() => {
            json!(message::Plan::Task { text: query.text().into() })
        }
        _ => json!(attempt.tree),
    };
    outcome.notes.extend([("tree".into(), tree), ("form".into(), json!(attempt.form))]);
    answer.warnings.extend(outcome.warnings.iter().map(reply::warning));
    let as_of = freshness::as_of(&attempt.planned.plan, memory);
    Answer {
        intent: Some(attempt.form.intent()),
        as_of: as_of.map(|(t, _)| t),
        age_s: as_of.map(|(_, age_s)| age_s),
        pending: memory.backlog(),
        alert: if let Finding::Standing(Standing::Set(alert, _)) = outcome.finding { Some(alert) } else { None },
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
