//! Answers open and yes-or-no questions with the Video-LLM. It is shown keyframes from the time in question, a crop of
//! a small subject, and a summary of the whole video.

use std::sync::Arc;

use serde_json::json;

use super::executor::{Executor, StepError};
use super::scope::SearchScope;
use crate::Result;
use crate::compute::{ComputeStream, Transfer};
use crate::nets::encoder::Tokens;
use crate::query::found::Found;
use crate::query::lexicon::Name;
use crate::query::outcome::{Finding, Missing, Outcome};
use crate::query::plan::{Question, Sighting, Thing};
use crate::query::reading::Tense;
use crate::query::reply;
use crate::query::video_llm::{for_yes_or_no, is_there};
use crate::scene::{BoxRef, sample_evenly};

/// The number of keyframes that are shown when the question names nothing to look for.
const OVERVIEW_KEYFRAMES: usize = 3;
/// A subject that fills this share of the picture or more is clear enough without a crop.
const MAX_CROP_AREA: f32 = 0.1;
/// The summary is drawn from this many keyframes.
const SUMMARY_KEYFRAMES: usize = 6;
/// It names this many of the clearest boxes in each.
const SUMMARY_BOXES: usize = 2;
/// From this logit the detector's best name for a box is more often right than wrong.
const MIN_SUMMARY_LOGIT: f32 = -1.6;
/// The answer is "yes" or "no" only if that has at least this probability.
pub const MIN_ANSWER_PROBABILITY: f32 = 0.65;
/// The Video-LLM is biased towards "yes": on generated clips it gave most wrong names 0.6 to 0.88. Above this it is
/// believed.
pub const CONFIDENT_YES: f32 = 0.9;
/// Two views are duplicates when their tokens change by less than this on average, and they pass the next test too.
const MAX_DUPLICATE_CHANGE: f32 = 0.1;
/// No channel of their mean token may move by this much, as one does when the light changes.
const MAX_DUPLICATE_DRIFT: f32 = 1.0;

/// Whether two views are near duplicates, by the difference between their visual tokens.
fn are_duplicates(stream: &mut dyn ComputeStream, before: &Tokens, after: &Tokens) -> Result<bool> {
    let shape @ [tokens, width] = before.shape;
    let mut out = stream.alloc(tokens.max(width))?;
    stream.token_change(shape, &before.buffer, &after.buffer, &mut out)?;
    let change = stream.download(&out, tokens)?.iter().sum::<f32>() / tokens as f32;
    stream.mean_delta(shape, &before.buffer, &after.buffer, &mut out)?;
    let drift = stream.download(&out, width)?.iter().fold(0.0, |max, delta: &f32| delta.abs().max(max));
    tracing::debug!("two keyframes differ by a change of {change:.3} and a drift of {drift:.3}");
    Ok(change < MAX_DUPLICATE_CHANGE && drift < MAX_DUPLICATE_DRIFT)
}

/// The Video-LLM's answer to whether a keyframe shows a thing.
pub struct PresenceCheck {
    pub keyframe: usize,
    /// The probability of "yes".
    pub yes: f32,
    pub prompt: String,
}

impl Executor<'_> {
    /// How clearly a keyframe shows the things with these names, as a sum over the names.
    pub fn relevance(&self, keyframe: usize, names: &[Arc<Name>]) -> f32 {
        let boxes = &self.memory.keyframes()[keyframe].boxes;
        let shows =
            |name: &Arc<Name>| boxes.iter().map(|seen| seen.logit(&name.embedding).exp().min(1.0)).fold(0.0, f32::max);
        names.iter().map(shows).fold(0.0, |sum, one| sum + one)
    }

    fn most_relevant(&self, names: &[Arc<Name>], scope: &SearchScope) -> Option<usize> {
        let scored = scope.keyframes.clone().map(|keyframe| (self.relevance(keyframe, names), keyframe));
        scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
    }

    /// Asks the Video-LLM whether `thing` is in `keyframe` or, without one, in the keyframe of `scope` that is
    /// likeliest to show it.
    pub fn check_presence(
        &mut self,
        thing: &Thing,
        keyframe: Option<usize>,
        scope: &SearchScope,
    ) -> Result<PresenceCheck, StepError> {
        let earlier = self.options.earlier.first().map(|lead| &lead.name.text[..]);
        let name = self.name(thing.name().or(earlier).ok_or(Missing::Referent)?)?;
        let described = [&thing.attributes[..], std::slice::from_ref(&name.text)].concat().join(" ");
        let keyframe =
            keyframe.or_else(|| self.most_relevant(&[name], scope)).ok_or(StepError::Undecided(Missing::Time))?;
        self.memory.encode(keyframe, self.encoder, self.stream)?;
        let yes = self.models.video_llm.sees(self.stream, self.memory.tokens(keyframe).as_slice(), &described)?;
        Ok(PresenceCheck { keyframe, yes, prompt: for_yes_or_no(&is_there(&described)) })
    }

    /// The question's subject, if the detector finds it, and the keyframes to show, in order of time.
    fn subject(&mut self, question: &Question, scope: &SearchScope) -> Result<(Option<Found>, Vec<usize>), StepError> {
        let Some(mut subject) = question.subject.clone() else {
            let names = question.names.iter().map(|name| self.name(name)).collect::<Result<Vec<_>>>()?;
            let keyframes = if question.tense == Some(Tense::Now) {
                Vec::from_iter(scope.keyframes.clone().last())
            } else if names.iter().all(|name| !name.is_listed) {
                sample_evenly(scope.keyframes.clone(), OVERVIEW_KEYFRAMES)
            } else {
                Vec::from_iter(self.most_relevant(&names, scope))
            };
            return Ok((None, keyframes));
        };
        // "Is the light blinking?" is about the light as it last was. On a live source, so is any question in the
        // present.
        if question.tense.is_none() && (question.yes_or_no || self.memory.movements.live || question.is_of_contents) {
            subject.sighting = Some(Sighting::Last);
        }
        match self.find_thing(&subject, scope) {
            Ok(mut found) => {
                let keyframe = found[0].box_ref.keyframe;
                Ok((Some(found.swap_remove(0)), vec![keyframe]))
            }
            // The Video-LLM may still see a thing whose name is not listed. It must confirm that first, or it would
            // invent the colour of an absent dog.
            Err(StepError::Missing(missing @ Missing::Thing { .. })) => {
                let is_listed =
                    subject.name().map(|name| self.name(name)).transpose()?.is_some_and(|name| name.is_listed);
                match (!is_listed).then(|| self.check_presence(&subject, None, scope)).transpose()? {
                    Some(check) if check.yes >= CONFIDENT_YES => Ok((None, vec![check.keyframe])),
                    _ if question.yes_or_no => Err(StepError::Undecided(missing)),
                    _ => Err(missing.into()),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// A line that lists what the whole of memory shows, to go before the question.
    fn summary(&self) -> String {
        let mut names: Vec<&str> = Vec::new();
        for keyframe in sample_evenly(0..self.memory.keyframes().len(), SUMMARY_KEYFRAMES) {
            let boxes = self.memory.keyframes()[keyframe].boxes.iter().take(SUMMARY_BOXES);
            let sure = boxes.filter(|seen| seen.best_logit > MIN_SUMMARY_LOGIT);
            for name in sure.filter_map(|seen| self.models.lexicon.label(seen)) {
                if !names.contains(&&name.text[..]) {
                    names.push(&name.text);
                }
            }
        }
        if names.is_empty() { String::new() } else { format!("The whole video shows: {}.\n", names.join(", ")) }
    }

    /// The Video-LLM's answer from the `wanted` keyframes, without duplicates, and from a crop of the box `small`.
    fn video_llm_answer(
        &mut self,
        question: &Question,
        words: &str,
        wanted: &[usize],
        small: Option<BoxRef>,
    ) -> Result<Outcome> {
        for &keyframe in wanted {
            self.memory.encode(keyframe, self.encoder, self.stream)?;
        }
        let memory = &*self.memory;
        let mut pictures = Vec::<&Tokens>::new();
        let mut keyframes = Vec::new();
        for (keyframe, tokens) in wanted.iter().filter_map(|&keyframe| Some((keyframe, memory.tokens(keyframe)?))) {
            if !pictures.last().map_or(Ok(false), |last| are_duplicates(self.stream, last, tokens))? {
                pictures.push(tokens);
                keyframes.push(keyframe);
            }
        }
        let crop_tokens = small.map(|box_ref| self.encoder.encode(self.stream, &memory.crop(box_ref)?)).transpose()?;
        pictures.extend(&crop_tokens);

        let prompt;
        let outcome;
        if question.yes_or_no {
            // The summary is left out: the model says yes to whatever it names.
            let [yes, no] = self.models.video_llm.yes_or_no(self.stream, &pictures, words)?;
            self.notes.extend([("yes".into(), json!(yes)), ("no".into(), json!(no))]);
            prompt = for_yes_or_no(words);
            outcome = if yes >= MIN_ANSWER_PROBABILITY {
                Outcome::new(Finding::YesOrNo(Some(true)), yes)
            } else if no >= MIN_ANSWER_PROBABILITY {
                Outcome::new(Finding::YesOrNo(Some(false)), no)
            } else {
                Outcome::new(Finding::YesOrNo(None), (yes - no).abs())
            };
        } else {
            prompt = self.open_prompt(question, words, keyframes.len());
            let (text, support) = self.models.video_llm.generate(self.stream, &pictures, &prompt)?;
            outcome = Outcome::new(Finding::Words(text), support);
        }
        self.notes.insert("prompt".into(), json!(prompt));
        self.notes.extend(small.map(|box_ref| ("region".into(), json!(memory.detection(box_ref).rect))));
        Ok(Outcome { keyframes, ..outcome })
    }

    /// The prompt for an open question that comes with `shown` keyframes.
    fn open_prompt(&self, question: &Question, words: &str, shown: usize) -> String {
        let is_partial = shown < self.memory.keyframes().len() && !question.is_of_contents;
        let summary = if is_partial { self.summary() } else { String::new() };
        format!("{summary}{words}\nAnswer in one short sentence.")
    }

    /// The reasoner's answer, if there is a reasoner. It is not asked yes-or-no questions, which need the probabilities
    /// of both answers.
    fn reasoner_answer(&mut self, question: &Question, words: &str, wanted: &[usize]) -> Option<Outcome> {
        if self.models.reasoner.is_none() || question.yes_or_no {
            return None;
        }
        let prompt = self.open_prompt(question, words, wanted.len());
        let reply = self.reasoned_answer(&prompt, wanted)?;
        self.notes.insert("prompt".into(), json!(prompt));
        Some(Outcome { keyframes: wanted.into(), ..Outcome::new(Finding::Words(reply.text), reply.confidence) })
    }

    fn answer_question(&mut self, question: &Question) -> Result<Outcome, StepError> {
        let mut scope = self.scope();
        let span = question.time.as_ref().map(|time| self.time(time)).transpose()?;
        if let Some(span) = span {
            scope.narrow(self.memory, span);
        }
        let (region, wanted) = self.subject(question, &scope)?;
        let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else {
            return Err(StepError::Undecided(Missing::Time));
        };
        let mut words = question.text.clone();
        if let Some((pronoun, lead)) = question.pronoun.clone().zip(self.options.earlier.first()) {
            words.replace_range(pronoun, &format!("the {}", lead.name.text));
        }
        let words = words.trim_start_matches([' ', ',']).replace(" ?", "?");
        let small = region
            .as_ref()
            .map(|found| found.box_ref)
            .filter(|&box_ref| self.memory.detection(box_ref).rect.area() < MAX_CROP_AREA);
        let mut outcome = match self.reasoner_answer(question, &words, &wanted) {
            Some(outcome) => outcome,
            None => self.video_llm_answer(question, &words, &wanted, small)?,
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

    /// Answers `question`, as one step of the plan.
    pub fn ask(&mut self, question: &Question) -> Result<Outcome, StepError> {
        let describe = |outcome: &Outcome, memory: &_| reply::text(outcome, &[], memory);
        self.step("answer", Some(question.text.trim()), |executor| executor.answer_question(question), describe)
    }
}
