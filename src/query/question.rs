//! Answers a question in words, from the stored tokens of the keyframes that bear on it.

use serde_json::json;

use super::Answerer;
use super::lexicon::Mention;
use super::score::Shows;
use super::wording::{Kind, Wording};
use crate::Result;
use crate::compute::{Lane, Transfer};
use crate::message::{Answer, AnswerStatus, Query};
use crate::nets::encoder::{Encoder, Tokens};
use crate::scene::Memory;

/// Keyframes shown to the decoder when the question names nothing to look for.
const OVERVIEW: usize = 3;
const MOST_TOKENS: usize = 40;
/// "Yes" and "No" must be split at least this unevenly to be said.
const SURE: f32 = 0.65;
/// Two views repeat each other when their tokens change by less than this on average,
const REPEAT_CHANGE: f32 = 0.1;
/// and no channel of their mean moves by more than this, as it does when the light changes.
const REPEAT_DRIFT: f32 = 1.0;

/// The keyframes to show, in order of time.
fn relevant(memory: &Memory, wording: &Wording, mentions: &[Mention]) -> Vec<usize> {
    let keyframes = memory.keyframes();
    let last = keyframes.len() - 1;
    if wording.has("now currently") {
        return vec![last];
    }
    if !mentions.iter().any(|mention| mention.listed) {
        let mut spread: Vec<usize> = (0..OVERVIEW).map(|part| part * last / (OVERVIEW - 1)).collect();
        spread.dedup();
        return spread;
    }
    let shows = |keyframe: usize, mention: &Mention| {
        keyframes[keyframe]
            .boxes
            .iter()
            .map(|seen| Shows::of(seen, &mention.name.embedding).chance())
            .fold(0.0, f32::max)
    };
    let relevance = |keyframe: usize| mentions.iter().map(|mention| shows(keyframe, mention)).sum::<f32>();
    (0..=last)
        .map(|keyframe| (relevance(keyframe), keyframe))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|best| best.1)
        .into_iter()
        .collect()
}

/// Compares two views by the deltas of the Video-LLM's own projector.
fn repeats(lane: &mut dyn Lane, before: &Tokens, after: &Tokens) -> Result<bool> {
    let shape @ [tokens, width] = before.shape;
    let mut out = lane.alloc(4 * tokens.max(width))?;
    lane.token_change(shape, &before.buffer, &after.buffer, &mut out)?;
    let change = lane.download::<f32>(&out, tokens)?.iter().sum::<f32>() / tokens as f32;
    lane.mean_delta(shape, &before.buffer, &after.buffer, &mut out)?;
    let drift = lane.download::<f32>(&out, width)?.iter().fold(0.0, |most, delta| delta.abs().max(most));
    tracing::debug!("two keyframes differ by a change of {change:.3} and a drift of {drift:.3}");
    Ok(change < REPEAT_CHANGE && drift < REPEAT_DRIFT)
}

impl Answerer {
    pub(super) fn reply(
        &mut self,
        lane: &mut dyn Lane,
        (memory, encoder): (&mut Memory, &mut Encoder),
        query: &Query,
        wording: &Wording,
        mentions: &[Mention],
    ) -> Result<Answer> {
        let wanted = relevant(memory, wording, mentions);
        wanted.iter().try_for_each(|&keyframe| memory.encode(keyframe, encoder, lane))?;
        let (mut pictures, mut times) = (Vec::<&Tokens>::new(), Vec::new());
        for keyframe in wanted.iter().map(|&index| &memory.keyframes()[index]) {
            let Some(tokens) = keyframe.tokens() else { continue };
            if !pictures.last().map_or(Ok(false), |last| repeats(lane, last, tokens))? {
                pictures.push(tokens);
                times.push(keyframe.t);
            }
        }

        let yes_or_no = wording.kind() == Kind::YesOrNo;
        let form = if yes_or_no { "Answer yes or no." } else { "Answer in one short sentence." };
        let prompt = self.decoder.vocabulary.chat(&pictures, &format!("{}\n{form}", query.text()))?;
        self.chat.rewind(0);
        let next = self.decoder.feed(lane, &mut self.chat, &prompt)?;
        let mut plan: serde_json::Map<_, _> =
            [("kind".into(), json!("question")), ("keyframes".into(), json!(times))].into_iter().collect();
        let text = if yes_or_no {
            let chance = |words: [&str; 2]| -> Result<f32> {
                words
                    .iter()
                    .map(|word| {
                        Ok(self
                            .decoder
                            .vocabulary
                            .encode(word)?
                            .first()
                            .map_or(0.0, |&token| next[token as usize].exp()))
                    })
                    .sum()
            };
            let (yes, no) = (chance([" Yes", " yes"])?, chance([" No", " no"])?);
            plan.extend([("yes".into(), json!(yes)), ("no".into(), json!(no))]);
            match () {
                () if yes >= SURE => "Yes.".into(),
                () if no >= SURE => "No.".into(),
                () => "I cannot tell.".into(),
            }
        } else {
            let tokens = self.decoder.generate(lane, &mut self.chat, next, MOST_TOKENS)?;
            let cut = if tokens.len() == MOST_TOKENS { "…" } else { "" };
            format!("{}{cut}", self.decoder.vocabulary.decode(&tokens)?.trim())
        };
        Ok(Answer { plan, ..Answer::new(query, AnswerStatus::Answered, text) })
    }
}
