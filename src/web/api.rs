//! The HTTP API for programs, and `/metrics`. docs/web.md lists the routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use tokio::sync::broadcast::error::RecvError;

use super::live_page::LivePage;
use super::metrics;
use super::request::{
    Camera, LivePages, Refusal, answer_response, conversation_id, json, read_query, read_recording, with_content_type,
};
use crate::runtime::Requester;
use crate::{Answer, Error};

/// How long a request for a picture waits for a new frame, before it gets the previous one.
const PICTURE_TIMEOUT: Duration = Duration::from_secs(1);

async fn cameras(State(pages): State<LivePages>) -> Response {
    json(&pages.iter().map(|LivePage(page)| page.name.as_str()).collect())
}

async fn scrape(State(pages): State<LivePages>) -> Response {
    let runtimes = pages.iter().map(|LivePage(page)| (&page.metrics, page.status.lock().clone()));
    match metrics::encode(runtimes) {
        Ok(text) => with_content_type(metrics::CONTENT_TYPE, text),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Streams server-sent events. A client that lags skips the messages that it missed.
async fn messages(camera: Camera) -> Response {
    let events = futures_util::stream::unfold(camera.page.messages.subscribe(), async |mut messages| {
        loop {
            match messages.recv().await {
                Ok(json) => return Some((Ok::<_, Infallible>(Event::default().data(json)), messages)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    });
    Sse::new(events).into_response()
}

async fn picture(Camera { page, .. }: Camera) -> Result<Response, StatusCode> {
    let newest_number = || page.video.newest().map(|frame| frame.number);
    let previous = newest_number();
    page.video.request();
    page.wait_for(PICTURE_TIMEOUT, || newest_number() > previous).await;
    page.video.newest().map(|frame| with_content_type("image/jpeg", frame.jpeg.clone())).ok_or(StatusCode::NO_CONTENT)
}

/// Submits a query and waits for its answer. If the client disconnects, this future is dropped, which cancels the query.
async fn ask(submit: impl FnOnce(Requester)) -> Response {
    let (sender, answer) = tokio::sync::oneshot::channel();
    let connection = Arc::new(());
    let weak_connection = Arc::downgrade(&connection);
    let has_disconnected = move || weak_connection.strong_count() == 0;
    let mut requester = Requester::new(|answer| drop(sender.send(answer))).cancel_when(has_disconnected);
    requester.pictures = true;
    submit(requester);
    answer_response(&answer.await.unwrap_or_else(|_| Answer::refusal(Error::Stopped)))
}

async fn query(camera: Camera, body: Body) -> Result<Response, Refusal> {
    let query = read_query(body).await?;
    Ok(ask(|requester| camera.runtime.submit_for(query, requester)).await)
}

async fn voice(camera: Camera, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    let file = read_recording(body).await?;
    Ok(ask(|requester| camera.runtime.submit_recording(file, requester.in_conversation(conversation_id(&headers))))
        .await)
}

pub fn routes() -> Router<LivePages> {
    Router::new()
        .route("/cameras", get(cameras))
        .route("/metrics", get(scrape))
        .route("/cameras/{camera}/messages", get(messages))
        .route("/cameras/{camera}/picture", get(picture))
        .route("/cameras/{camera}/query", post(query))
        .route("/cameras/{camera}/voice", post(voice))
}
