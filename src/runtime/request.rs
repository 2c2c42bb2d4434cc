//! The requests that clients queue for the query lane, each with the callback that takes its result.

use std::time::{Duration, Instant};

use crate::message::{Forget, Forgotten, Object};
use crate::{Answer, Query, Result};

/// A query that waits for the query lane.
pub(super) struct Request {
    pub query: Query,
    pub arrived: Instant,
    pub requester: Requester,
}

/// The client that waits for an answer.
pub(crate) struct Requester {
    pub(super) reply: Box<dyn FnOnce(Answer) + Send>,
    pub(super) is_disconnected: Box<dyn Fn() -> bool + Send>,
    /// Whether the answer is to include its keyframes' pictures, even if the query does not ask for them.
    pub pictures: bool,
    conversation: Option<String>,
    id: Option<String>,
}

impl Requester {
    pub fn new(reply: impl FnOnce(Answer) + Send + 'static) -> Self {
        Self {
            reply: Box::new(reply),
            is_disconnected: Box::new(|| false),
            pictures: false,
            conversation: None,
            id: None,
        }
    }

    /// Sets the conversation of a query that names none. An audio recording has no field for one.
    pub fn in_conversation(self, id: Option<&str>) -> Self {
        Self { conversation: id.map(String::from), ..self }
    }

    /// Sets the query's `id`. An audio recording has no field for that either.
    pub fn with_id(self, id: String) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Once `is_disconnected` returns true, a query that is still queued is dropped without an answer.
    pub fn cancel_when(self, is_disconnected: impl Fn() -> bool + Send + 'static) -> Self {
        Self { is_disconnected: Box::new(is_disconnected), ..self }
    }

    /// Moves the options that were set here into `query`.
    pub(super) fn apply_options(&mut self, query: &mut Query) {
        query.pictures |= self.pictures;
        if query.conversation.is_none() {
            query.conversation = self.conversation.take();
        }
        if let Some(id) = self.id.take() {
            query.id = id.into();
        }
    }
}

/// A request to erase part or all of memory.
pub(super) struct ForgetRequest {
    pub forget: Forget,
    pub reply: Box<dyn FnOnce(Result<Forgotten>) + Send>,
}

/// A request to list the objects in memory.
pub(crate) struct ListRequest {
    /// The name to search for, or `None` to list everything.
    pub name: Option<String>,
    pub reply: ListReply,
}

/// Receives the objects, and the time that the query lane spent on listing them.
type ListReply = Box<dyn FnOnce(Result<Vec<Object>>, Duration) + Send>;
