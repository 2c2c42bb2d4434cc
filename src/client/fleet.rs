//! Sends a query to every runtime, and merges their answers.

use std::time::{Duration, Instant};

use super::{Client, json};
use crate::message::{AnswerStatus, Forget, Forgotten, Robot};
use crate::{Answer, Error, Query, Result};

/// A merged answer has the first of these statuses that any runtime gave.
const PRECEDENCE: [AnswerStatus; 4] =
    [AnswerStatus::Found, AnswerStatus::Answered, AnswerStatus::NotFound, AnswerStatus::Busy];

fn merge(query: &Query, mut answers: Vec<(String, Answer)>) -> Answer {
    let best = |answer: &Answer| answer.objects.first().map_or(0.0, |object| object.score);
    let rank = |answer: &Answer| PRECEDENCE.iter().position(|status| *status == answer.status).unwrap_or(usize::MAX);
    answers.sort_by(|(_, a), (_, b)| rank(a).cmp(&rank(b)).then(best(b).total_cmp(&best(a))));
    let lines: Vec<String> = answers.iter().map(|(name, answer)| format!("{name}: {}", answer.text)).collect();
    let status = answers.first().map_or(AnswerStatus::Error, |(_, answer)| answer.status);
    let mut merged = Answer::new(query, status, lines.join("\n"));
    let read = || answers.iter().map(|(_, answer)| answer).filter(|answer| answer.intent.is_some());
    if let Some(leading) = read().next() {
        merged.intent = leading.intent;
        merged.confidence = leading.confidence;
        // Each runtime has a `t` of its own, so only the age can be compared.
        merged.age_s = read().filter_map(|answer| answer.age_s).reduce(f64::max);
        merged.reasoner = read().find_map(|answer| answer.reasoner.clone());
        // A thing is missing only if no robot has seen it.
        merged.missing = leading.missing.clone();
        merged.missing.retain(|name| read().all(|answer| answer.objects.iter().all(|object| object.label != *name)));
        merged.count = read().filter_map(|answer| answer.count).reduce(|sum, count| sum + count);
    }
    for (name, answer) in answers {
        merged.warnings.extend(answer.warnings.iter().map(|warning| format!("{name}: {warning}")));
        merged.pending += answer.pending;
        for mut object in answer.objects {
            object.robot = Some(name.clone());
            merged.objects.push(object);
        }
        merged.robots.push(Robot { name, status: answer.status, text: answer.text });
    }
    merged
        .objects
        .sort_by(|a, b| a.role.unwrap_or_default().cmp(&b.role.unwrap_or_default()).then(b.score.total_cmp(&a.score)));
    merged
}

impl Client {
    /// Sends it to every runtime that is alive, and fails if any does not confirm it.
    pub(crate) fn forget_all(&self, forget: &Forget, timeout: Duration) -> Result<Vec<Forgotten>> {
        let asked: Vec<_> =
            self.alive(None)?.iter().map(|name| self.send_request(name, "forget", json(forget)?, timeout)).collect();
        asked.into_iter().map(|asked| asked?.reply()).collect::<Vec<_>>().into_iter().collect()
    }

    /// Asks every runtime that is alive, all at once. Each object names its `robot`, and `robots` has what each said.
    /// One that does not answer in time is listed there as an error, and keeps no other's answer back.
    pub fn ask_all(&self, query: &Query, timeout: Duration) -> Result<Answer> {
        if query.watch || query.pictures {
            return Err(Error::Query("a watch or a picture is from one runtime; name it".into()));
        }
        let names = self.alive(None)?;
        let start = Instant::now();
        let asked: Vec<_> = names.iter().map(|name| self.send_request(name, "query", json(query)?, timeout)).collect();
        let answers = names
            .into_iter()
            .zip(asked)
            .map(|(name, asked)| (name, asked.and_then(|asked| asked.reply()).unwrap_or_else(Answer::refusal)));
        let merged = merge(query, answers.collect());
        Ok(Answer { latency_ms: start.elapsed().as_secs_f32() * 1e3, ..merged })
    }
}
