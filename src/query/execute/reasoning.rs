//! Prompts the optional `--reasoner` to name what a task needs, and to answer open questions. Boxes still come from the
//! detector.

use base64::Engine;
use serde_json::{Value, json};

use super::candidates::SearchTerm;
use super::executor::{Executor, StepError};
use super::scope::SearchScope;
use crate::Result;
use crate::query::found::Found;
use crate::query::nouns::is_kind_of;
use crate::query::outcome::{Missing, Warning};
use crate::query::plan::Purpose;
use crate::query::reasoner::Reply;

/// The system prompt, and then few-shot examples. Each example is a task on one line, followed by its reply.
const NEEDS_PROMPT: &str = include_str!("../../../models/prompts/reasoner.txt");
/// The most things that a task may need.
const MAX_THINGS: usize = 2;
/// The most alternative names for each thing.
const MAX_NAMES: usize = 3;
/// More words than this are a sentence, not a name.
const MAX_WORDS: usize = 4;
/// A name's score is multiplied by this for each name that the reasoner put before it. The value is not fitted.
const RANK_DISCOUNT: f32 = 0.8;

/// Extracts an object name from a fragment of a reply. A refusal, a sentence or a tag such as `<think>` gives `None`.
fn parse_name(words: &str) -> Option<String> {
    let words = words.trim_matches(|c: char| !c.is_alphabetic() && c != '<').split_whitespace();
    let words = Vec::from_iter(words.skip_while(|word| ["a", "an", "the", "some"].contains(word)));
    let is_alphabetic = words.concat().chars().all(|c| c.is_alphabetic() || "-'".contains(c));
    let is_refusal = words.first().is_some_and(|first| ["i", "i'm", "no", "none", "nothing", "sorry"].contains(first));
    (is_alphabetic && !is_refusal && (1..=MAX_WORDS).contains(&words.len())).then(|| words.join(" "))
}

/// Parses a reply into the alternative names for each needed thing. Models add bullets, quotes and a heading, however
/// they are prompted.
fn parse_needs(reply: &str) -> Vec<Vec<String>> {
    let names = |line: &str| {
        let line = line.rsplit(':').next().unwrap_or_default().to_lowercase().replace(" or ", ",");
        let parts = line.split([',', ';', '/']).filter(|part| part.chars().any(char::is_alphabetic));
        // "Okay, the user wants…" does not name an okay.
        let names: Vec<String> = parts.map(parse_name).collect::<Option<_>>().unwrap_or_default();
        Vec::from_iter(names.into_iter().take(MAX_NAMES))
    };
    let things = reply.lines().flat_map(|line| line.split(" and "));
    things.map(names).filter(|names| !names.is_empty()).take(MAX_THINGS).collect()
}

fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

impl Executor<'_> {
    /// Sends `messages`, and parses the reply. It returns `None` if there is no reasoner and, with a warning, if the
    /// request fails or `parse` rejects the reply.
    fn ask_reasoner<T>(&mut self, messages: Vec<Value>, parse: impl FnOnce(&Reply) -> Option<T>) -> Option<T> {
        let reply = match self.models.reasoner.as_mut()?.chat(messages.into()) {
            Ok(reply) => reply,
            Err(error) => {
                self.warn(Warning::NoReasoner(error.to_string()));
                return None;
            }
        };
        let Some(parsed) = parse(&reply) else {
            self.warn(Warning::NoReasoner(reply.rejection().to_string()));
            return None;
        };
        self.note("reasoned", reply.text.into());
        self.reasoner = Some(reply.model);
        Some(parsed)
    }

    /// The names that the reasoner proposes for a purpose, without those that the query mentions or excludes.
    pub fn reasoned_needs(&mut self, purpose: &Purpose, scope: &SearchScope) -> Option<Vec<Vec<String>>> {
        let (instruction, examples) = NEEDS_PROMPT.trim().split_once("\n\n")?;
        let mut messages = vec![message("system", instruction)];
        for (task, reply) in examples.split("\n\n").filter_map(|example| example.split_once('\n')) {
            messages.extend([message("user", task), message("assistant", reply)]);
        }
        messages.push(message("user", &*purpose.text));
        let is_named = |name: &String| {
            purpose.mentioned_names.iter().any(|named| is_kind_of(named, name))
                || scope.mentioned_names.iter().any(|named| is_kind_of(name, named))
        };
        self.ask_reasoner(messages, |reply| {
            // A small model may repeat its names without end, so a truncated reply's first line is used. Reasoning text
            // never starts with a line of names.
            let mut needs = parse_needs(if reply.is_truncated { reply.text.lines().next()? } else { &reply.text });
            needs.iter_mut().for_each(|names| names.retain(|name| !is_named(name)));
            needs.retain(|names| !names.is_empty());
            (!needs.is_empty()).then_some(needs)
        })
    }

    /// The best object for any of `names`, which are in the reasoner's order of preference.
    fn best_of(&mut self, names: &[String], scope: &SearchScope) -> Result<Option<Found>> {
        let mut best: Option<Found> = None;
        for (name, rank) in names.iter().zip(0..) {
            let discount = RANK_DISCOUNT.powi(rank);
            if best.as_ref().is_some_and(|best| best.score >= discount) {
                break;
            }
            let name = self.name(name)?;
            let found = self
                .best_for(&[SearchTerm::named(name)], scope)?
                .map(|found| Found { score: discount * found.score, ..found });
            best = best.into_iter().chain(found).max_by(|a, b| a.score.total_cmp(&b.score));
        }
        best.filter(|best| best.score >= scope.min_score).map_or(Ok(None), |best| self.choose(best, scope))
    }

    /// Finds an object for each thing that [`Self::reasoned_needs`] gave. Only the first thing is required.
    pub fn find_reasoned_needs(&mut self, needs: &[Vec<String>], scope: &SearchScope) -> Result<Vec<Found>, StepError> {
        let mut scope = scope.clone();
        let mut all = Vec::new();
        for names in needs {
            match self.best_of(names, &scope)? {
                Some(found) => {
                    scope.rule_out(self.memory, &found.tube(self.memory).box_refs);
                    all.push(found);
                }
                None if all.is_empty() => {
                    Err(Missing::Purpose(names.first().cloned(), scope.restriction(self.memory)))?
                }
                None => self.unseen.push(Missing::Purpose(names.first().cloned(), scope.restriction(self.memory))),
            }
        }
        Ok(all)
    }

    /// The reasoner's answer to a question about some keyframes.
    pub fn reasoned_answer(&mut self, question: &str, keyframes: &[usize]) -> Option<Reply> {
        let picture = |&keyframe: &usize| {
            let jpeg = base64::prelude::BASE64_STANDARD.encode(&self.memory.keyframes()[keyframe].jpeg);
            json!({"type": "image_url", "image_url": {"url": format!("data:image/jpeg;base64,{jpeg}")}})
        };
        let content = Vec::from_iter(keyframes.iter().map(picture).chain([json!({"type": "text", "text": question})]));
        self.ask_reasoner(vec![message("user", content)], |reply| (!reply.is_truncated).then(|| reply.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_from_the_forms_that_models_reply_in_and_a_sentence_is_none() {
        for reply in [
            "mop, broom\nbucket",
            "Objects:\n1. **A mop** or a broom.\n2. Bucket",
            "[\"mop\", \"broom\"] and the bucket",
        ] {
            assert_eq!(parse_needs(reply), [vec!["mop", "broom"], vec!["bucket"]], "{reply}");
        }
        assert!(parse_needs("Sorry, that is not something that I can help with.\nNone").is_empty());
        assert!(parse_needs("Unfortunately, that is not something that I can help with.\nNone").is_empty());
    }
}
