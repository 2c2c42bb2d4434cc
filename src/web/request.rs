//! What all the routes do with a request: find its camera, read its body, and type the reply.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::view::{Inner, LivePage};
use crate::message::{AnswerStatus, MOST_QUERY_BYTES, MOST_RECORDING_BYTES, Message};
use crate::{Answer, Handle, Query};

/// How long a request's body may take to come.
const BODY_PATIENCE: Duration = Duration::from_secs(30);
/// Recordings that may be on their way in at once.
static UPLOADS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

pub type Views = Arc<[LivePage]>;

/// The one that the route's `{camera}` counts.
pub struct Camera {
    pub view: Arc<Inner>,
    pub runtime: Handle,
}

impl FromRequestParts<Views> for Camera {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, views: &Views) -> Result<Self, Response> {
        let Path(camera) =
            Path::<usize>::from_request_parts(parts, views).await.map_err(IntoResponse::into_response)?;
        let LivePage(view) = views.get(camera).cloned().ok_or_else(|| StatusCode::NOT_FOUND.into_response())?;
        let runtime = view.runtime.get().cloned();
        Ok(Self { view, runtime: runtime.ok_or_else(|| Refusal::busy("the runtime is starting").into_response())? })
    }
}

/// An `error` or `busy` answer to what never became a query.
pub struct Refusal(Box<Answer>);

impl Refusal {
    pub fn new(why: impl ToString) -> Self {
        Self(Answer::refusal(why).into())
    }

    fn busy(why: &str) -> Self {
        Self(Answer { status: AnswerStatus::Busy, ..Answer::refusal(format!("{why}; try again")) }.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        reply(&self.0)
    }
}

pub fn typed(kind: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

pub fn json(value: &serde_json::Value) -> Response {
    typed("application/json", value.to_string())
}

pub fn reply(answer: &Answer) -> Response {
    let status = match answer.status {
        AnswerStatus::Busy => StatusCode::SERVICE_UNAVAILABLE,
        AnswerStatus::Error => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, typed("application/json", answer.to_json())).into_response()
}

pub fn conversation(headers: &HeaderMap) -> Option<&str> {
    headers.get("egosense-conversation")?.to_str().ok()
}

async fn read(body: Body, what: &str, limit: usize) -> Result<Bytes, Refusal> {
    let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, limit)).await.ok().and_then(Result::ok);
    bytes.ok_or_else(|| Refusal::new(format!("{what} did not come whole; the limit is {limit} bytes")))
}

pub async fn read_json<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let bytes = read(body, "the request", MOST_QUERY_BYTES).await?;
    serde_json::from_slice(&bytes).map_err(|error| Refusal::new(format!("the request cannot be read: {error}")))
}

pub async fn read_query(body: Body) -> Result<Query, Refusal> {
    Query::from_payload(&read(body, "the query", MOST_QUERY_BYTES).await?).map_err(Refusal)
}

pub async fn read_recording(body: Body) -> Result<Vec<u8>, Refusal> {
    let _turn = UPLOADS.try_acquire().map_err(|_| Refusal::busy("too many recordings are waiting"))?;
    read(body, "the recording", MOST_RECORDING_BYTES).await.map(Vec::from)
}
