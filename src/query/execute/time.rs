//! Executes a plan's time modules. Each gives a span, as a start and an end in seconds.

use super::executor::{Executor, StepError};
use crate::message::Role;
use crate::query::outcome::{Finding, Missing, Outcome};
use crate::query::plan::{Thing, Time};

/// The most windows of keyframes that the Video-LLM scores for an action.
const MAX_WINDOWS: usize = 8;
/// The keyframes in each window, when there are too many to score one by one.
const WINDOW_KEYFRAMES: usize = 2;
/// An action was seen if its best window has this probability.
const MIN_ACTION_PROBABILITY: f32 = 0.5;
/// It extends into the adjacent windows that have this share of the best one's probability.
const MIN_CONTINUATION_RATIO: f32 = 0.85;
/// Keeps the time before or after a span from including that span's own first or last keyframe.
const EPSILON_S: f64 = 1e-3;

impl Executor<'_> {
    /// The span in which the Video-LLM sees `action` most clearly.
    fn action(&mut self, action: &str) -> Result<[f64; 2], StepError> {
        let names = [self.name(action)?];
        let keyframes: Vec<usize> = (0..self.memory.keyframes().len()).collect();
        let mut windows: Vec<&[usize]> =
            keyframes.chunks(if keyframes.len() > MAX_WINDOWS { WINDOW_KEYFRAMES } else { 1 }).collect();
        // Only the windows where the detector best matches the action's text are scored.
        let relevance =
            |window: &[usize]| window.iter().map(|&keyframe| self.relevance(keyframe, &names)).fold(0.0, f32::max);
        windows.sort_by_cached_key(|window| relevance(window).to_bits());
        let mut windows = windows.split_off(windows.len().saturating_sub(MAX_WINDOWS));
        windows.sort_unstable();

        let mut probabilities = Vec::new();
        for window in &windows {
            for &keyframe in *window {
                self.memory.encode(keyframe, self.encoder, self.stream)?;
            }
            let pictures: Vec<_> = window.iter().filter_map(|&keyframe| self.memory.tokens(keyframe)).collect();
            let [yes, no] =
                self.models.video_llm.yes_or_no(self.stream, &pictures, &format!("Does the picture show {action}?"))?;
            probabilities.push(yes / (yes + no).max(f32::MIN_POSITIVE));
        }
        let best = (0..probabilities.len())
            .max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b]))
            .filter(|&best| probabilities[best] >= MIN_ACTION_PROBABILITY);
        let best = best.ok_or(Missing::Action)?;
        let adjoins_next =
            |earlier: usize| windows[earlier].last().map(|last| last + 1) == Some(windows[earlier + 1][0]);
        let continues = |window: usize| probabilities[window] >= MIN_CONTINUATION_RATIO * probabilities[best];
        let first =
            (0..best).rev().take_while(|&window| adjoins_next(window) && continues(window)).last().unwrap_or(best);
        let last = (best + 1..windows.len())
            .take_while(|&window| adjoins_next(window - 1) && continues(window))
            .last()
            .unwrap_or(best);
        let all = self.memory.keyframes();
        let last = windows[last][windows[last].len() - 1];
        let end = all.get(last + 1).map_or(all[last].until, |next| (all[last].until + next.t) / 2.0);
        Ok([all[windows[first][0]].t, end])
    }

    fn span(&mut self, time: &Time) -> Result<[f64; 2], StepError> {
        let keyframes = self.memory.keyframes();
        let first = keyframes[0].t;
        let now = self.memory.movements.t.max(keyframes[keyframes.len() - 1].until);
        let span @ [start, end] = match time {
            Time::Span(span) => *span,
            Time::Recent(seconds) => [(now - seconds).max(first), now],
            Time::Seen(thing) => {
                let object = self.find_thing(thing, &self.scope())?[0].object(self.memory);
                [object.start, object.end]
            }
            Time::Action(text) => self.action(text)?,
            Time::Movement(subject, direction) => {
                let matching = self.memory.movements.of(*subject);
                let matching = matching.filter(|event| direction.is_none_or(|way| way == event.direction));
                let latest = matching.max_by(|a, b| a.end.total_cmp(&b.end)).ok_or(Missing::Movement)?;
                [latest.start, latest.end]
            }
            Time::Before(of) => [first, self.time(of)?[0] - EPSILON_S],
            Time::After(of) => [self.time(of)?[1] + EPSILON_S, now],
            Time::Between(from, to) => {
                let from = self.time(from)?;
                let to = self.time(to)?;
                [from[1].min(to[1]) + EPSILON_S, from[0].max(to[0]) - EPSILON_S]
            }
        };
        if start <= end { Ok(span) } else { Err(Missing::Time.into()) }
    }

    /// Resolves `time` to a span, as one step of the plan.
    pub fn time(&mut self, time: &Time) -> Result<[f64; 2], StepError> {
        let (module, text) = match time {
            Time::Span(_) => ("span", None),
            Time::Recent(_) => ("recent", None),
            Time::Seen(_) => ("seen", None),
            Time::Action(text) => ("action", Some(&text[..])),
            Time::Movement(..) => ("movement", None),
            Time::Before(_) => ("before", None),
            Time::After(_) => ("after", None),
            Time::Between(..) => ("between", None),
        };
        let span = self.step(
            module,
            text,
            |executor| executor.span(time),
            |[start, end], _| format!("{start:.1} to {end:.1} s"),
        );
        span.map_err(StepError::undecided)
    }

    /// Answers "when?".
    pub fn when(&mut self, time: &Time) -> Result<Outcome, StepError> {
        if let Time::Seen(thing) = time {
            let thing = Thing { role: Role::Target, ..*thing.clone() };
            let found = self.find_thing(&thing, &self.scope_of_objects()).map_err(StepError::undecided)?;
            let object = found[0].object(self.memory);
            return Ok(Outcome {
                segment: Some([object.start, object.end]),
                ..Outcome::with_things(Finding::Time, found)
            });
        }
        let span = self.time(time)?;
        let mut scope = self.scope();
        scope.narrow(self.memory, span);
        Ok(Outcome {
            segment: Some(span),
            keyframes: scope.keyframes.take(1).collect(),
            ..Outcome::new(Finding::Time, 1.0)
        })
    }
}
