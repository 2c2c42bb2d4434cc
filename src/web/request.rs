//! Helpers that all routes share: finding a request's camera, reading its body, and building the response.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::live_page::{LivePage, PageState};
use crate::message::{AnswerStatus, MAX_QUERY_BYTES, MAX_RECORDING_BYTES, Message};
use crate::{Answer, Handle, Query};

/// How long a request's body may take to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits how many recordings can be uploaded at once.
static UPLOAD_SLOTS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

/// The router's state: one page for each camera.
pub type LivePages = Arc<[LivePage]>;

/// Extracts the camera whose index is the route's `{camera}`.
pub struct Camera {
    pub page: Arc<PageState>,
    pub runtime: Handle,
}

impl FromRequestParts<LivePages> for Camera {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, pages: &LivePages) -> Result<Self, Response> {
        let Path(camera) =
            Path::<usize>::from_request_parts(parts, pages).await.map_err(IntoResponse::into_response)?;
        let LivePage(page) = pages.get(camera).cloned().ok_or_else(|| StatusCode::NOT_FOUND.into_response())?;
        let Some(runtime) = page.runtime.get().cloned() else {
            return Err(Refusal::busy("the runtime is starting").into_response());
        };
        Ok(Self { page, runtime })
    }
}

/// An `error` or `busy` answer to a request that never reached the runtime.
pub struct Refusal(Box<Answer>);

impl Refusal {
    pub fn new(reason: impl ToString) -> Self {
        Self(Answer::refusal(reason).into())
    }

    fn busy(reason: &str) -> Self {
        Self(Answer { status: AnswerStatus::Busy, ..Answer::refusal(format!("{reason}; try again")) }.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        answer_response(&self.0)
    }
}

pub fn with_content_type(content_type: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}

pub fn json(value: &serde_json::Value) -> Response {
    with_content_type("application/json", value.to_string())
}

pub fn answer_response(answer: &Answer) -> Response {
    let status = match answer.status {
        AnswerStatus::Busy => StatusCode::SERVICE_UNAVAILABLE,
        AnswerStatus::Error => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, with_content_type("application/json", answer.to_json())).into_response()
}

pub fn conversation_id(headers: &HeaderMap) -> Option<&str> {
    headers.get("egosense-conversation")?.to_str().ok()
}

async fn read_body(body: Body, what: &str, limit: usize) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        // The body was too long, too slow or cut short.
        _ => Err(Refusal::new(format!("{what} did not come whole; the limit is {limit} bytes"))),
    }
}

pub async fn read_json<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let bytes = read_body(body, "the request", MAX_QUERY_BYTES).await?;
    serde_json::from_slice(&bytes).map_err(|error| Refusal::new(format!("the request cannot be read: {error}")))
}

pub async fn read_query(body: Body) -> Result<Query, Refusal> {
    Query::from_payload(&read_body(body, "the query", MAX_QUERY_BYTES).await?).map_err(Refusal)
}

pub async fn read_recording(body: Body) -> Result<Vec<u8>, Refusal> {
    let _permit = UPLOAD_SLOTS.try_acquire().map_err(|_| Refusal::busy("too many recordings are waiting"))?;
    read_body(body, "the recording", MAX_RECORDING_BYTES).await.map(Vec::from)
}
