//! `--reasoner`: a larger model names what a task needs, and answers open questions. The boxes stay ours.

mod client;

use base64::Engine;
pub use client::{Reasoner, Reply};
use serde_json::{Value, json};

use super::nouns::is_kind_of;
use super::outcome::{Found, Missing, Warning};
use super::plan::Purpose;
use super::run::{Halt, Run};
use super::scope::Scope;
use crate::Result;

/// The instruction, and then worked examples: each a task on one line, and its reply.
const NEEDS: &str = include_str!("../../../models/prompts/reasoner.txt");
/// Things that a task may need, and names that may do for each.
const MOST_THINGS: usize = 2;
const MOST_NAMES: usize = 3;
/// More words than this are a sentence, and no name.
const MOST_WORDS: usize = 4;
/// A name keeps this share of its score for each that the reasoner put before it. It is not fitted.
const NEXT_BEST: f32 = 0.8;

/// A tag, such as `<think>`, is none.
fn name_in(words: &str) -> Option<String> {
    let words = words.trim_matches(|c: char| !c.is_alphabetic() && c != '<').split_whitespace();
    let words = Vec::from_iter(words.skip_while(|word| ["a", "an", "the", "some"].contains(word)));
    let is_plain = words.concat().chars().all(|c| c.is_alphabetic() || "-'".contains(c));
    let is_refusal = words.first().is_some_and(|first| ["i", "i'm", "no", "none", "nothing", "sorry"].contains(first));
    (is_plain && !is_refusal && (1..=MOST_WORDS).contains(&words.len())).then(|| words.join(" "))
}

/// For each thing, the names that would do. Models add bullets, quotes and a heading, however they are asked.
fn needs_in(reply: &str) -> Vec<Vec<String>> {
    let names = |line: &str| {
        let line = line.rsplit(':').next().unwrap_or_default().to_lowercase().replace(" or ", ",");
        let parts = line.split([',', ';', '/']).filter(|part| part.chars().any(char::is_alphabetic));
        // "Okay, the user wants…" does not name an okay.
        let names: Vec<String> = parts.map(name_in).collect::<Option<_>>().unwrap_or_default();
        Vec::from_iter(names.into_iter().take(MOST_NAMES))
    };
    let things = reply.lines().flat_map(|line| line.split(" and "));
    things.map(names).filter(|names| !names.is_empty()).take(MOST_THINGS).collect()
}

fn message(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

impl Run<'_> {
    /// There is nothing if there is no reasoner, or with a warning if it fails or `read` refuses its reply.
    fn ask_reasoner<T>(&mut self, messages: Vec<Value>, read: impl FnOnce(&Reply) -> Option<T>) -> Option<T> {
        let reply = self.models.reasoner.as_mut()?.chat(messages.into());
        match reply.and_then(|reply| Ok((read(&reply).ok_or_else(|| reply.fault())?, reply))) {
            Ok((read, reply)) => {
                self.note("reasoned", reply.text.into());
                self.reasoner = Some(reply.model);
                Some(read)
            }
            Err(why) => {
                self.warn(Warning::NoReasoner(why));
                None
            }
        }
    }

    /// What the reasoner says that a purpose needs, less what the query names or excludes.
    pub fn reasoned_needs(&mut self, purpose: &Purpose, scope: &Scope) -> Option<Vec<Vec<String>>> {
        let (instruction, examples) = NEEDS.trim().split_once("\n\n")?;
        let mut messages = vec![message("system", instruction)];
        for (task, reply) in examples.split("\n\n").filter_map(|example| example.split_once('\n')) {
            messages.extend([message("user", task), message("assistant", reply)]);
        }
        messages.push(message("user", &*purpose.text));
        let is_named = |name: &String| {
            purpose.besides.iter().any(|named| is_kind_of(named, name))
                || scope.besides.iter().any(|named| is_kind_of(name, named))
        };
        self.ask_reasoner(messages, |reply| {
            // A small model may repeat its names without end. Thinking does not start with a line of names.
            let mut needs = needs_in(if reply.is_cut { reply.text.lines().next()? } else { &reply.text });
            needs.iter_mut().for_each(|names| names.retain(|name| !is_named(name)));
            needs.retain(|names| !names.is_empty());
            (!needs.is_empty()).then_some(needs)
        })
    }

    fn best_of(&mut self, names: &[String], scope: &Scope) -> Result<Option<Found>> {
        let mut best: Option<Found> = None;
        for (name, rank) in names.iter().zip(0..) {
            let share = NEXT_BEST.powi(rank);
            if best.as_ref().is_some_and(|best| best.score >= share) {
                break;
            }
            let name = self.name(name)?;
            let found =
                self.best_for(&[(name, None)], scope)?.map(|found| Found { score: share * found.score, ..found });
            best = best.into_iter().chain(found).max_by(|a, b| a.score.total_cmp(&b.score));
        }
        best.filter(|best| best.score >= scope.least).map_or(Ok(None), |best| self.choose(best, scope))
    }

    /// Finds what [`Self::reasoned_needs`] gave. The first thing must have been seen.
    pub fn serve_needs(&mut self, needs: &[Vec<String>], scope: &Scope) -> Result<Vec<Found>, Halt> {
        let mut scope = scope.clone();
        let mut all = Vec::new();
        for names in needs {
            match self.best_of(names, &scope)? {
                Some(found) => {
                    scope.rule_out(self.memory, &found.tube(self.memory).places);
                    all.push(found);
                }
                None if all.is_empty() => Err(Missing::Purpose(names.first().cloned(), scope.bound(self.memory)))?,
                None => self.unseen.push(Missing::Purpose(names.first().cloned(), scope.bound(self.memory))),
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
        self.ask_reasoner(vec![message("user", content)], |reply| (!reply.is_cut).then(|| reply.clone()))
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
            assert_eq!(needs_in(reply), [vec!["mop", "broom"], vec!["bucket"]], "{reply}");
        }
        assert!(needs_in("Sorry, that is not something that I can help with.\nNone").is_empty());
        assert!(needs_in("Unfortunately, that is not something that I can help with.\nNone").is_empty());
    }
}
