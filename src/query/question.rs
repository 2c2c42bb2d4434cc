//! Answers a question in words, from the stored tokens of the keyframes that bear on it.

use serde_json::json;

use super::Answerer;
use super::lexicon::Mention;
use super::wording::{Kind, Wording};
use crate::compute::{Lane, Transfer};
use crate::message::{Answer, AnswerStatus, Query};
use crate::nets::encoder::{Encoder, Tokens};
use crate::scene::{Memory, Place};
use crate::{Rect, Result};

/// Keyframes shown to the decoder when the question names nothing to look for.
const OVERVIEW: usize = 3;
/// A closer look takes in this share of a box's size on each side of it.
const SURROUNDINGS: f32 = 0.2;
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
            .map(|seen| seen.logit(&mention.name.embedding).exp().min(1.0))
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
            let Some(tokens) = &keyframe.tokens else { continue };
            if !pictures.last().map_or(Ok(false), |last| repeats(lane, last, tokens))? {
                pictures.push(tokens);
                times.push(keyframe.t);
            }
        }

        let yes_or_no = wording.kind() == Kind::YesOrNo;
        let mut plan: serde_json::Map<_, _> =
            [("kind".into(), json!("question")), ("keyframes".into(), json!(times))].into_iter().collect();
        let text = if yes_or_no {
            let [yes, no] = self.yes_or_no(lane, &pictures, query.text())?;
            plan.extend([("yes".into(), json!(yes)), ("no".into(), json!(no))]);
            match () {
                () if yes >= SURE => "Yes.".into(),
                () if no >= SURE => "No.".into(),
                () => "I cannot tell.".into(),
            }
        } else {
            self.say(lane, &pictures, &format!("{}\nAnswer in one short sentence.", query.text()))?
        };
        Ok(Answer { plan, ..Answer::new(query, AnswerStatus::Answered, text) })
    }

    /// The Video-LLM's own answer from a file's frames, with no hedging: it is the baseline for measured answers.
    pub(super) fn watch_reel(&mut self, lane: &dyn Lane, reel: &[Tokens], query: &Query) -> Result<Answer> {
        let pictures: Vec<&Tokens> = reel.iter().collect();
        let text = match Wording::new(query.text()).kind() {
            Kind::YesOrNo => {
                let [yes, no] = self.yes_or_no(lane, &pictures, query.text())?;
                if yes > no { "Yes." } else { "No." }.into()
            }
            _ => self.say(lane, &pictures, query.text())?,
        };
        let plan =
            [("kind".into(), json!("unmeasured")), ("frames".into(), json!(pictures.len()))].into_iter().collect();
        Ok(Answer { plan, ..Answer::new(query, AnswerStatus::Answered, text) })
    }

    /// The Video-LLM's probability that the box at `place` shows the thing with this name.
    #[tracing::instrument(name = "check", level = "debug", skip_all)]
    pub(super) fn check(
        &mut self,
        lane: &mut dyn Lane,
        (memory, encoder): (&Memory, &mut Encoder),
        place: Place,
        name: &str,
    ) -> Result<f32> {
        let (keyframe, [x0, y0, x1, y1]) = (&memory.keyframes()[place.keyframe], memory.detection(place).rect.0);
        let [x, y] = [x1 - x0, y1 - y0].map(|side| SURROUNDINGS * side);
        let around = Rect([x0 - x, y0 - y, x1 + x, y1 + y]);
        let close = keyframe.picture.as_ref().map(|frame| encoder.encode(lane, &frame.cropped(around))).transpose()?;
        let pictures: Vec<&Tokens> = close.as_ref().or(keyframe.tokens.as_ref()).into_iter().collect();
        let [yes, no] = self.yes_or_no(lane, &pictures, &format!("Is there a {name} in the picture?"))?;
        Ok(yes / (yes + no).max(f32::MIN_POSITIVE))
    }

    fn read(&mut self, lane: &dyn Lane, pictures: &[&Tokens], text: &str) -> Result<Vec<f32>> {
        let prompt = self.decoder.vocabulary.chat(pictures, text)?;
        self.chat.rewind(0);
        self.decoder.feed(lane, &mut self.chat, &prompt)
    }

    /// The probability of each.
    fn yes_or_no(&mut self, lane: &dyn Lane, pictures: &[&Tokens], question: &str) -> Result<[f32; 2]> {
        let next = self.read(lane, pictures, &format!("{question}\nAnswer yes or no."))?;
        let chance = |word| -> Result<f32> {
            Ok(self.decoder.vocabulary.encode(word)?.first().map_or(0.0, |&token| next[token as usize].exp()))
        };
        Ok([chance(" Yes")? + chance(" yes")?, chance(" No")? + chance(" no")?])
    }

    fn say(&mut self, lane: &dyn Lane, pictures: &[&Tokens], text: &str) -> Result<String> {
        let next = self.read(lane, pictures, text)?;
        let tokens = self.decoder.generate(lane, &mut self.chat, next, MOST_TOKENS)?;
        let cut = if tokens.len() == MOST_TOKENS { "…" } else { "" };
        Ok(format!("{}{cut}", self.decoder.vocabulary.decode(&tokens)?.trim()))
    }
}
