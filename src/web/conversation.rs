//! The latest queries, answers and alerts of all clients. Every browser is shown the same ones.

use std::collections::VecDeque;

use serde::Serialize;

use crate::Answer;
use crate::message::{Alert, Object};

const MAX_TURNS: usize = 100;

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// A query from a page that has no answer yet, with its text unless it was spoken.
    Waiting(Option<String>),
    Answer(Box<Answer>),
    Alert(Alert),
    /// Memory was erased, and so were the earlier turns.
    Erased(()),
}

/// One entry of the conversation.
#[derive(Clone, Serialize)]
pub struct Turn {
    number: u64,
    /// The revision at which this turn last changed.
    #[serde(skip)]
    revision: u64,
    /// The conversation ID of the browser tab that asked, or `None` for any other client.
    page: Option<String>,
    #[serde(flatten)]
    content: Content,
}

#[derive(Default)]
pub struct Conversation {
    /// Oldest first.
    turns: VecDeque<Turn>,
    /// Goes up by one with each change, so that a page can fetch only what is new to it.
    pub revision: u64,
}

/// The `id` of a page's query.
pub fn query_id(turn: u64) -> String {
    format!("page {turn}")
}

/// Drops the objects' tracks (a box for each frame), which are most of their size and are not shown.
pub fn drop_tracks(objects: &mut [Object]) {
    for object in objects {
        object.track = Vec::new();
        for appearance in &mut object.other_appearances {
            appearance.track = Vec::new();
        }
    }
}

impl Conversation {
    /// Appends a turn, and returns its number.
    pub fn push(&mut self, page: Option<String>, mut content: Content) -> u64 {
        match &mut content {
            Content::Answer(answer) => drop_tracks(&mut answer.objects),
            Content::Alert(alert) => drop_tracks(&mut alert.objects),
            Content::Waiting(_) | Content::Erased(()) => {}
        }
        self.revision += 1;
        self.turns.push_back(Turn { number: self.revision, revision: self.revision, page, content });
        if self.turns.len() > MAX_TURNS {
            self.turns.pop_front();
        }
        self.revision
    }

    /// Appends a published answer, unless a page's turn is waiting for it. Those go through [`Self::complete`], which
    /// also receives refusals.
    pub fn record_answer(&mut self, answer: &Answer) {
        let awaits_it = |turn: &Turn| matches!(turn.content, Content::Waiting(_)) && answer.id == query_id(turn.number);
        if !self.turns.iter().any(awaits_it) {
            self.push(None, Content::Answer(answer.clone().into()));
        }
    }

    /// Gives a waiting turn its answer.
    pub fn complete(&mut self, number: u64, mut answer: Answer) {
        if let Some(turn) = self.turns.iter_mut().find(|turn| turn.number == number) {
            drop_tracks(&mut answer.objects);
            answer.pictures = Vec::new();
            self.revision += 1;
            turn.revision = self.revision;
            turn.content = Content::Answer(answer.into());
        }
    }

    /// Removes all but the waiting turns. Answers describe what was seen, so they must not outlast an erasure of memory.
    pub fn erase(&mut self) {
        self.turns.retain(|turn| matches!(turn.content, Content::Waiting(_)));
        self.push(None, Content::Erased(()));
    }

    pub fn turn_numbers(&self) -> Vec<u64> {
        self.turns.iter().map(|turn| turn.number).collect()
    }

    pub fn changed_since(&self, revision: u64) -> Vec<Turn> {
        self.turns.iter().filter(|turn| turn.revision > revision).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pages_answer_is_kept_once_and_an_erasure_spares_only_what_waits() {
        let mut conversation = Conversation::default();
        let first = conversation.push(Some("tab".into()), Content::Waiting(None));
        let second = conversation.push(Some("tab".into()), Content::Waiting(None));
        let answer = Answer { id: query_id(first).into(), ..Answer::default() };
        let before = conversation.revision;
        conversation.record_answer(&answer);
        conversation.complete(first, answer);
        assert_eq!(Vec::from_iter(conversation.changed_since(before).iter().map(|turn| turn.number)), [first]);
        conversation.erase();
        assert_eq!(conversation.turn_numbers(), [second, conversation.revision]);
        for _ in 0..2 * MAX_TURNS {
            conversation.record_answer(&Answer::default());
        }
        assert_eq!(conversation.turn_numbers().len(), MAX_TURNS);
    }
}
