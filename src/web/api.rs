//! The routes for programs. docs/web.md lists them.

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

use super::metrics;
use super::request::{Camera, Refusal, Views, conversation, json, read_query, read_recording, reply, typed};
use crate::runtime::Requester;
use crate::{Answer, Error};

/// A request for a picture gets the last one, if no newer comes within this.
const PICTURE_PATIENCE: Duration = Duration::from_secs(1);

async fn cameras(State(views): State<Views>) -> Response {
    json(&views.iter().map(|view| &*view.0.name).collect())
}

async fn scrape(State(views): State<Views>) -> Response {
    let all: Vec<_> = views.iter().map(|view| (&*view.0.name, view.0.metrics.lock().clone())).collect();
    typed("text/plain; version=0.0.4; charset=utf-8", metrics::render(&all))
}

async fn messages(camera: Camera) -> Response {
    let events = futures_util::stream::unfold(camera.view.messages.subscribe(), async |mut messages| {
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

async fn picture(Camera { view, .. }: Camera) -> Result<Response, StatusCode> {
    let number = || view.video.newest().map(|frame| frame.number);
    let before = number();
    view.video.request();
    view.wait_for(PICTURE_PATIENCE, || number() > before).await;
    view.video.newest().map(|frame| typed("image/jpeg", frame.jpeg.clone())).ok_or(StatusCode::NO_CONTENT)
}

/// A client that leaves drops this future, and so its query.
async fn ask(submit: impl FnOnce(Requester)) -> Response {
    let (sender, answer) = tokio::sync::oneshot::channel();
    let waiting = Arc::new(());
    let alive = Arc::downgrade(&waiting);
    let mut requester = Requester::new(|answer| drop(sender.send(answer))).unless(move || alive.strong_count() == 0);
    requester.pictures = true;
    submit(requester);
    reply(&answer.await.unwrap_or_else(|_| Answer::refusal(Error::Stopped)))
}

async fn query(camera: Camera, body: Body) -> Result<Response, Refusal> {
    let query = read_query(body).await?;
    Ok(ask(|requester| camera.runtime.submit_for(query, requester)).await)
}

async fn voice(camera: Camera, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    let file = read_recording(body).await?;
    Ok(ask(|requester| camera.runtime.submit_recording(file, requester.in_conversation(conversation(&headers)))).await)
}

pub fn routes() -> Router<Views> {
    Router::new()
        .route("/cameras", get(cameras))
        .route("/metrics", get(scrape))
        .route("/cameras/{camera}/messages", get(messages))
        .route("/cameras/{camera}/picture", get(picture))
        .route("/cameras/{camera}/query", post(query))
        .route("/cameras/{camera}/voice", post(voice))
}
