//! The answerer: the Video-LLM, shown frames of the segment, a crop of the region and a summary of everything.

use std::sync::Arc;

use serde_json::json;

use super::lexicon::Name;
use super::outcome::{Finding, Found, Missing, Outcome};
use super::plan::{Question, Sighting, Thing};
use super::reading::Tense;
use super::run::{Halt, Run};
use super::scope::Scope;
use super::video_llm::{for_yes_or_no, is_there};
use crate::Result;
use crate::compute::{ComputeStream, Transfer};
use crate::nets::encoder::Tokens;
use crate::scene::{BoxRef, spread};

/// Keyframes shown when the question names nothing to look for.
const OVERVIEW: usize = 3;
/// A region that fills more of the picture than this is plain enough without a crop.
const SMALL: f32 = 0.1;
/// The summary names the clearest things of this many keyframes, so many of each.
const SUMMARY: [usize; 2] = [6, 2];
/// From this logit the detector's best name for a box is more often right than wrong.
const SUMMARISED: f32 = -1.6;
/// "Yes" and "No" must be split at least this unevenly to be said.
pub const SURE: f32 = 0.65;
/// The Video-LLM leans to "yes": on generated clips it gave most wrong names 0.6 to 0.88. Above this it is believed.
pub const PLAINLY_THERE: f32 = 0.9;
/// Two views repeat each other when their tokens change by less than this on average,
const REPEAT_CHANGE: f32 = 0.1;
/// and no channel of their mean moves by more than this, as it does when the light changes.
const REPEAT_DRIFT: f32 = 1.0;

/// Compares two views by the deltas of the Video-LLM's own projector.
fn repeats(stream: &mut dyn ComputeStream, before: &Tokens, after: &Tokens) -> Result<bool> {
    let shape @ [tokens, width] = before.shape;
    let mut out = stream.alloc(tokens.max(width))?;
    stream.token_change(shape, &before.buffer, &after.buffer, &mut out)?;
    let change = stream.download(&out, tokens)?.iter().sum::<f32>() / tokens as f32;
    stream.mean_delta(shape, &before.buffer, &after.buffer, &mut out)?;
    let drift = stream.download(&out, width)?.iter().fold(0.0, |most, delta: &f32| delta.abs().max(most));
    tracing::debug!("two keyframes differ by a change of {change:.3} and a drift of {drift:.3}");
    Ok(change < REPEAT_CHANGE && drift < REPEAT_DRIFT)
}

/// The Video-LLM's word on whether a keyframe shows a thing.
pub struct Glimpse {
    pub keyframe: usize,
    pub yes: f32,
    pub prompt: String,
}

impl Run<'_> {
    /// How plainly a keyframe shows the things with these names.
    pub fn relevance(&self, keyframe: usize, names: &[Arc<Name>]) -> f32 {
        let boxes = &self.memory.keyframes()[keyframe].boxes;
        let shows =
            |name: &Arc<Name>| boxes.iter().map(|seen| seen.logit(&name.embedding).exp().min(1.0)).fold(0.0, f32::max);
        names.iter().map(shows).fold(0.0, |sum, one| sum + one)
    }

    fn most_relevant(&self, names: &[Arc<Name>], scope: &Scope) -> Option<usize> {
        let rated = scope.keyframes.clone().map(|keyframe| (self.relevance(keyframe, names), keyframe));
        rated.max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// Looks for `thing` in `keyframe`, or else in the one of `scope` that is likeliest to show it.
    pub fn glimpse(&mut self, thing: &Thing, keyframe: Option<usize>, scope: &Scope) -> Result<Glimpse, Halt> {
        let earlier = self.options.earlier.first().map(|lead| &lead.name.text[..]);
        let name = self.name(thing.name().or(earlier).ok_or(Missing::Referent)?)?;
        let described = [&thing.attributes[..], std::slice::from_ref(&name.text)].concat().join(" ");
        let keyframe = keyframe.or_else(|| self.most_relevant(&[name], scope)).ok_or(Halt::Undecided(Missing::Time))?;
        self.memory.encode(keyframe, self.encoder, self.stream)?;
        let yes = self.models.video_llm.sees(self.stream, self.memory.tokens(keyframe).as_slice(), &described)?;
        Ok(Glimpse { keyframe, yes, prompt: for_yes_or_no(&is_there(&described)) })
    }

    /// What the question is about, if the detector finds it; and the keyframes to show, in order of time.
    fn subject(&mut self, question: &Question, scope: &Scope) -> Result<(Option<Found>, Vec<usize>), Halt> {
        let Some(mut subject) = question.subject.clone() else {
            let names = question.names.iter().map(|name| self.name(name)).collect::<Result<Vec<_>>>()?;
            let keyframes = match () {
                () if question.tense == Some(Tense::Now) => Vec::from_iter(scope.keyframes.clone().last()),
                () if names.iter().all(|name| !name.is_listed) => spread(scope.keyframes.clone(), OVERVIEW),
                () => Vec::from_iter(self.most_relevant(&names, scope)),
            };
            return Ok((None, keyframes));
        };
        // "Is the light blinking?" is about the light as it last was. On a live source, so is any question in the present.
        if question.tense.is_none() && (question.yes_or_no || self.memory.movements.live || question.is_of_contents) {
            subject.sighting = Some(Sighting::Last);
        }
        match self.seek(&subject, scope) {
            Ok(mut found) => {
                let keyframe = found[0].place.keyframe;
                Ok((Some(found.swap_remove(0)), vec![keyframe]))
            }
            // The Video-LLM may yet see what the detector has no name for. It would invent the colour of an absent dog.
            Err(Halt::Missing(missing @ Missing::Thing { .. })) => {
                let is_listed =
                    subject.name().map(|name| self.name(name)).transpose()?.is_some_and(|name| name.is_listed);
                match (!is_listed).then(|| self.glimpse(&subject, None, scope)).transpose()? {
                    Some(glimpse) if glimpse.yes >= PLAINLY_THERE => Ok((None, vec![glimpse.keyframe])),
                    _ if question.yes_or_no => Err(Halt::Undecided(missing)),
                    _ => Err(missing.into()),
                }
            }
            Err(halt) => Err(halt),
        }
    }

    /// What the whole of memory holds, as a line before the question.
    fn summary(&self) -> String {
        let mut names: Vec<&str> = Vec::new();
        for keyframe in spread(0..self.memory.keyframes().len(), SUMMARY[0]) {
            let boxes = self.memory.keyframes()[keyframe].boxes.iter().take(SUMMARY[1]);
            let sure = boxes.filter(|seen| seen.best_logit > SUMMARISED);
            for name in sure.filter_map(|seen| self.models.lexicon.label(seen)) {
                if !names.contains(&&name.text[..]) {
                    names.push(&name.text);
                }
            }
        }
        if names.is_empty() { String::new() } else { format!("The whole video shows: {}.\n", names.join(", ")) }
    }

    /// The Video-LLM's answer from `wanted`, less the keyframes that repeat each other, and from a crop of `small`.
    fn own_answer(
        &mut self,
        question: &Question,
        words: &str,
        wanted: &[usize],
        small: Option<BoxRef>,
    ) -> Result<Outcome> {
        wanted.iter().try_for_each(|&keyframe| self.memory.encode(keyframe, self.encoder, self.stream))?;
        let memory = &*self.memory;
        let mut pictures = Vec::<&Tokens>::new();
        let mut keyframes = Vec::new();
        for (keyframe, tokens) in wanted.iter().filter_map(|&keyframe| Some((keyframe, memory.tokens(keyframe)?))) {
            if !pictures.last().map_or(Ok(false), |last| repeats(self.stream, last, tokens))? {
                pictures.push(tokens);
                keyframes.push(keyframe);
            }
        }
        let close = small.map(|place| self.encoder.encode(self.stream, &memory.crop(place)?)).transpose()?;
        pictures.extend(&close);

        let (prompt, outcome);
        if question.yes_or_no {
            // The summary is left out: the model says yes to whatever it names.
            let [yes, no] = self.models.video_llm.yes_or_no(self.stream, &pictures, words)?;
            self.notes.extend([("yes".into(), json!(yes)), ("no".into(), json!(no))]);
            let said = [(yes, true), (no, false)].into_iter().find(|(chance, _)| *chance >= SURE);
            prompt = for_yes_or_no(words);
            outcome =
                Outcome::new(Finding::YesOrNo(said.map(|said| said.1)), said.map_or((yes - no).abs(), |said| said.0));
        } else {
            prompt = self.open_prompt(question, words, keyframes.len());
            let (text, support) = self.models.video_llm.say(self.stream, &pictures, &prompt)?;
            outcome = Outcome::new(Finding::Words(text), support);
        }
        self.notes.insert("prompt".into(), json!(prompt));
        self.notes.extend(small.map(|place| ("region".into(), json!(memory.detection(place).rect))));
        Ok(Outcome { keyframes, ..outcome })
    }

    /// For an open question that comes with so many keyframes.
    fn open_prompt(&self, question: &Question, words: &str, shown: usize) -> String {
        let is_partial = shown < self.memory.keyframes().len() && !question.is_of_contents;
        let summary = if is_partial { self.summary() } else { String::new() };
        format!("{summary}{words}\nAnswer in one short sentence.")
    }

    /// There is none without a reasoner, or for yes or no, which needs the probabilities of both.
    fn reasoners_answer(&mut self, question: &Question, words: &str, wanted: &[usize]) -> Option<Outcome> {
        self.models.reasoner.as_ref().filter(|_| !question.yes_or_no)?;
        let prompt = self.open_prompt(question, words, wanted.len());
        let reply = self.reasoned_answer(&prompt, wanted)?;
        self.notes.insert("prompt".into(), json!(prompt));
        Some(Outcome { keyframes: wanted.into(), ..Outcome::new(Finding::Words(reply.text), reply.confidence) })
    }

    fn consult(&mut self, question: &Question) -> Result<Outcome, Halt> {
        let mut scope = self.scope();
        let span = question.time.as_ref().map(|time| self.time(time)).transpose()?;
        span.into_iter().for_each(|span| scope.narrow(self.memory, span));
        let (region, wanted) = self.subject(question, &scope)?;
        let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else {
            return Err(Halt::Undecided(Missing::Time));
        };
        let mut words = question.text.clone();
        if let Some((pronoun, lead)) = question.pronoun.clone().zip(self.options.earlier.first()) {
            words.replace_range(pronoun, &format!("the {}", lead.name.text));
        }
        let words = words.trim_start_matches([' ', ',']).replace(" ?", "?");
        let small =
            region.as_ref().map(|found| found.place).filter(|&place| self.memory.detection(place).rect.area() < SMALL);
        let mut outcome = match self.reasoners_answer(question, &words, &wanted) {
            Some(outcome) => outcome,
            None => self.own_answer(question, &words, &wanted, small)?,
        };
        outcome.confidence *= region.as_ref().map_or(1.0, |found| found.score);
        let memory = &*self.memory;
        let times: Vec<f64> = outcome.keyframes.iter().map(|&keyframe| memory.keyframes()[keyframe].t).collect();
        self.notes.insert("keyframes".into(), json!(times));
        let segment = match region.as_ref().map(|found| found.object(memory)) {
            Some(object) => [object.start, object.end],
            None => [memory.keyframes()[first].t, memory.keyframes()[last].until],
        };
        let segment = Some(span.map_or(segment, |[start, end]| segment.map(|t| t.clamp(start, end))));
        Ok(Outcome { segment, subject: region, ..outcome })
    }

    pub fn ask(&mut self, question: &Question) -> Result<Outcome, Halt> {
        let describe = |outcome: &Outcome, memory: &_| super::reply::text(outcome, &[], memory);
        self.step("answer", Some(question.text.trim()), |run| run.consult(question), describe)
    }
}
