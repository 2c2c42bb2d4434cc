//! The latest queries, answers and alerts, whoever asked. Every browser is shown the same ones.

use std::collections::VecDeque;

use serde::Serialize;

use crate::Answer;
use crate::message::{Alert, Object};

const MOST_TURNS: usize = 100;

#[derive(Clone, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// A page's query that has no answer yet. A spoken one has no text.
    Waiting(Option<String>),
    Answer(Box<Answer>),
    Alert(Alert),
    /// Memory was erased, and the turns before went with it.
    Erased(()),
}

#[derive(Clone, Serialize)]
pub struct Turn {
    number: u64,
    #[serde(skip)]
    revision: u64,
    /// The conversation of the page that asked, if a page did.
    page: Option<String>,
    #[serde(flatten)]
    content: Content,
}

#[derive(Default)]
pub struct Conversation {
    /// Oldest first.
    turns: VecDeque<Turn>,
    /// Counts its changes.
    pub revision: u64,
}

/// The `id` of a page's query.
pub fn query_id(turn: u64) -> String {
    format!("page {turn}")
}

/// Drops the box of every frame, which is most of an object and is not shown.
pub fn drop_tracks(objects: &mut [Object]) {
    for object in objects {
        object.track = Vec::new();
        object.other_appearances.iter_mut().for_each(|other| other.track = Vec::new());
    }
}

impl Conversation {
    /// Gives the turn's number.
    pub fn push(&mut self, page: Option<String>, mut content: Content) -> u64 {
        match &mut content {
            Content::Answer(answer) => drop_tracks(&mut answer.objects),
            Content::Alert(alert) => drop_tracks(&mut alert.objects),
            Content::Waiting(_) | Content::Erased(()) => {}
        }
        self.revision += 1;
        self.turns.push_back(Turn { number: self.revision, revision: self.revision, page, content });
        if self.turns.len() > MOST_TURNS {
            self.turns.pop_front();
        }
        self.revision
    }

    /// Takes any client's answer. That of a page's query is left to [`Self::complete`], which gets refusals too.
    pub fn overhear(&mut self, answer: &Answer) {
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

    /// Answers tell what was seen, so they do not outlast an erasure.
    pub fn erase(&mut self) {
        self.turns.retain(|turn| matches!(turn.content, Content::Waiting(_)));
        self.push(None, Content::Erased(()));
    }

    /// The numbers of the turns that it holds.
    pub fn numbers(&self) -> Vec<u64> {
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
        let [first, second] = [(); 2].map(|()| conversation.push(Some("tab".into()), Content::Waiting(None)));
        let answer = Answer { id: query_id(first).into(), ..Answer::default() };
        let before = conversation.revision;
        conversation.overhear(&answer);
        conversation.complete(first, answer);
        assert_eq!(Vec::from_iter(conversation.changed_since(before).iter().map(|turn| turn.number)), [first]);
        conversation.erase();
        assert_eq!(conversation.numbers(), [second, conversation.revision]);
        (0..2 * MOST_TURNS).for_each(|_| conversation.overhear(&Answer::default()));
        assert_eq!(conversation.numbers().len(), MOST_TURNS);
    }
}
