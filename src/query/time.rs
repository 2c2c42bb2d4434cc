//! The temporal modules. Each gives a start and an end.

use super::outcome::{Finding, Missing, Outcome};
use super::plan::{Thing, Time};
use super::run::{Halt, Run};
use crate::message::Role;

/// Windows that the Video-LLM scores, and the keyframes in each.
const MOST_WINDOWS: usize = 8;
const WINDOW: usize = 2;
/// An action is seen in the best window at this probability, and goes on in those beside it at this share of that.
const SEEN: f32 = 0.5;
const GOES_ON: f32 = 0.85;
/// Keeps the time after a span from taking in that span's own last keyframe.
const INSTANT_S: f64 = 1e-3;

impl Run<'_> {
    /// When the Video-LLM sees `action` most plainly.
    fn action(&mut self, action: &str) -> Result<[f64; 2], Halt> {
        let names = [self.name(action)?];
        let keyframes: Vec<usize> = (0..self.memory.keyframes().len()).collect();
        let mut windows: Vec<&[usize]> =
            keyframes.chunks(if keyframes.len() > MOST_WINDOWS { WINDOW } else { 1 }).collect();
        // The windows in which the detector finds most of it are scored.
        let relevance =
            |window: &[usize]| window.iter().map(|&keyframe| self.relevance(keyframe, &names)).fold(0.0, f32::max);
        windows.sort_by_cached_key(|window| relevance(window).to_bits());
        let mut windows = windows.split_off(windows.len().saturating_sub(MOST_WINDOWS));
        windows.sort_unstable();

        let mut chances = Vec::new();
        for window in &windows {
            window.iter().try_for_each(|&keyframe| self.memory.encode(keyframe, self.encoder, self.stream))?;
            let pictures: Vec<_> = window.iter().filter_map(|&keyframe| self.memory.tokens(keyframe)).collect();
            let [yes, no] =
                self.models.video_llm.yes_or_no(self.stream, &pictures, &format!("Does the picture show {action}?"))?;
            chances.push(yes / (yes + no).max(f32::MIN_POSITIVE));
        }
        let best =
            (0..chances.len()).max_by(|&a, &b| chances[a].total_cmp(&chances[b])).filter(|&best| chances[best] >= SEEN);
        let best = best.ok_or(Missing::Action)?;
        let touch = |earlier: usize| windows[earlier].last().map(|last| last + 1) == Some(windows[earlier + 1][0]);
        let goes_on = |window: usize| chances[window] >= GOES_ON * chances[best];
        let first = (0..best).rev().take_while(|&window| touch(window) && goes_on(window)).last().unwrap_or(best);
        let last =
            (best + 1..windows.len()).take_while(|&window| touch(window - 1) && goes_on(window)).last().unwrap_or(best);
        let all = self.memory.keyframes();
        let last = windows[last][windows[last].len() - 1];
        let end = all.get(last + 1).map_or(all[last].until, |next| (all[last].until + next.t) / 2.0);
        Ok([all[windows[first][0]].t, end])
    }

    fn span(&mut self, time: &Time) -> Result<[f64; 2], Halt> {
        let keyframes = self.memory.keyframes();
        let first = keyframes[0].t;
        let now = self.memory.movements.t.max(keyframes[keyframes.len() - 1].until);
        let span @ [start, end] = match time {
            Time::Span(span) => *span,
            Time::Recent(seconds) => [(now - seconds).max(first), now],
            Time::Seen(thing) => {
                let object = self.seek(thing, &self.scope())?[0].object(self.memory);
                [object.start, object.end]
            }
            Time::Action(text) => self.action(text)?,
            Time::Movement(subject, direction) => {
                let such = self.memory.movements.of(*subject);
                let such = such.filter(|event| direction.is_none_or(|way| way == event.direction));
                let latest = such.max_by(|a, b| a.end.total_cmp(&b.end)).ok_or(Missing::Movement)?;
                [latest.start, latest.end]
            }
            Time::Before(of) => [first, self.time(of)?[0] - INSTANT_S],
            Time::After(of) => [self.time(of)?[1] + INSTANT_S, now],
            Time::Between(from, to) => {
                let from = self.time(from)?;
                let to = self.time(to)?;
                [from[1].min(to[1]) + INSTANT_S, from[0].max(to[0]) - INSTANT_S]
            }
        };
        if start <= end { Ok(span) } else { Err(Missing::Time.into()) }
    }

    pub fn time(&mut self, time: &Time) -> Result<[f64; 2], Halt> {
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
        let span = self.step(module, text, |run| run.span(time), |[start, end], _| format!("{start:.1} to {end:.1} s"));
        span.map_err(Halt::undecided)
    }

    pub fn when(&mut self, time: &Time) -> Result<Outcome, Halt> {
        if let Time::Seen(thing) = time {
            let thing = Thing { role: Role::Target, ..*thing.clone() };
            let found = self.seek(&thing, &self.scope_of_objects()).map_err(Halt::undecided)?;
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
