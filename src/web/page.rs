//! The page's files, and the routes that only it uses.
//!
//! A browser opens six connections to a host, for all its tabs together. So no route here holds one for long: the page
//! polls for updates, and gets its answers by way of the conversation. That also passes any proxy as it is.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Query as Parameters;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use base64::Engine;
use serde::Deserialize;
use serde_json::{Value, json};

use super::conversation::{Content, query_id};
use super::request::{Camera, Refusal, Views, conversation, json, read_json, read_query, read_recording, typed};
use super::video::EncodedFrame;
use crate::Query;
use crate::message::{Chosen, MAX_QUERY_CHARS};
use crate::runtime::Requester;

const SCRIPT: &str = "text/javascript";
const FILES: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", SCRIPT, include_str!("page/page.js")),
    ("/cards.js", SCRIPT, include_str!("page/cards.js")),
    ("/conversation.js", SCRIPT, include_str!("page/conversation.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/draw.js", SCRIPT, include_str!("page/draw.js")),
    ("/form.js", SCRIPT, include_str!("page/form.js")),
    ("/link.js", SCRIPT, include_str!("page/link.js")),
    ("/memory.js", SCRIPT, include_str!("page/memory.js")),
    ("/standing.js", SCRIPT, include_str!("page/standing.js")),
    ("/video.js", SCRIPT, include_str!("page/video.js")),
];
/// How long a request for an update waits for news.
const UPDATE_PATIENCE: Duration = Duration::from_millis(300);
/// Tells a page that the runtime has been started again, and so counts anew.
static PROCESS: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));

/// What a page has been sent already.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Cursor {
    process: Option<u32>,
    revision: u64,
    frame: u64,
    /// A hidden tab wants none.
    video: bool,
}

fn describe(frame: &EncodedFrame, is_new: bool) -> Value {
    json!({
        "number": frame.number,
        "age_s": frame.captured.elapsed().as_secs_f64(),
        "jpeg": is_new.then(|| base64::prelude::BASE64_STANDARD.encode(&frame.jpeg)),
        "overlay": frame.overlay,
    })
}

async fn update(Camera { view, runtime }: Camera, Parameters(mut cursor): Parameters<Cursor>) -> Response {
    if cursor.process != Some(*PROCESS) {
        cursor = Cursor { video: cursor.video, ..Cursor::default() };
    }
    if cursor.video {
        view.video.request();
    }
    // The last frame may be from when someone last looked, hours ago.
    let is_fresh = |frame: &EncodedFrame| frame.number != cursor.frame && frame.captured.elapsed() < UPDATE_PATIENCE;
    let has_frame = || cursor.video && view.video.newest().is_some_and(|frame| is_fresh(&frame));
    view.wait_for(UPDATE_PATIENCE, || has_frame() || view.conversation.lock().revision != cursor.revision).await;

    let (revision, numbers, turns) = {
        let conversation = view.conversation.lock();
        (conversation.revision, conversation.numbers(), conversation.changed_since(cursor.revision))
    };
    let (fps, latencies) = {
        let pace = view.pace.lock();
        (pace.fps, Vec::from_iter(pace.latencies.iter().map(|milliseconds| milliseconds.ceil() as u32)))
    };
    let label = |watch: u64| json!({"watch": watch, "label": view.watch_labels.lock().get(&watch)});
    let status = view.metrics.lock().status.clone();
    json(&json!({
        "process": *PROCESS,
        "now_ms": crate::frame::unix_ns() / 1_000_000,
        "most_characters": MAX_QUERY_CHARS,
        "faults": Vec::from_iter(status.faults()),
        "status": status,
        "fps": fps,
        "latencies": latencies,
        "frame": view.video.newest().map(|frame| describe(&frame, cursor.video && frame.number != cursor.frame)),
        "revision": revision,
        "numbers": numbers,
        "turns": turns,
        "watches": Value::from_iter(runtime.watches().into_iter().map(label)),
        "alerts": runtime.alerts().alerts,
    }))
}

/// Adds a turn that waits for its answer.
fn begin_turn(camera: &Camera, headers: &HeaderMap, text: Option<&str>) -> Requester {
    let view = camera.view.clone();
    let page = conversation(headers);
    let waiting = Content::Waiting(text.map(String::from));
    let turn = view.change_conversation(|conversation| conversation.push(page.map(String::from), waiting));
    let complete = move |answer| view.change_conversation(|conversation| conversation.complete(turn, answer));
    Requester::new(complete).in_conversation(page).with_id(query_id(turn))
}

fn submit(camera: &Camera, headers: &HeaderMap, query: Query) -> StatusCode {
    let requester = begin_turn(camera, headers, Some(query.text()));
    camera.runtime.submit_for(query, requester);
    StatusCode::ACCEPTED
}

async fn query(camera: Camera, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    Ok(submit(&camera, &headers, read_query(body).await?))
}

async fn voice(camera: Camera, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    let file = read_recording(body).await?;
    camera.runtime.submit_recording(file, begin_turn(&camera, &headers, None));
    Ok(StatusCode::ACCEPTED)
}

async fn watch(camera: Camera, headers: HeaderMap, body: Body) -> Result<StatusCode, Refusal> {
    let chosen: Chosen = read_json(body).await?;
    Ok(submit(&camera, &headers, Query::watching(chosen).map_err(Refusal::new)?))
}

/// Ends a watch or an alert. One that has ended already is no error.
async fn cancel(camera: Camera, body: Body) -> Result<StatusCode, Refusal> {
    camera.runtime.cancel(read_json(body).await?);
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Moment {
    t: f64,
}

async fn keyframe(camera: Camera, Parameters(Moment { t }): Parameters<Moment>) -> Result<Response, StatusCode> {
    camera.runtime.keyframe_jpeg(t).map(|jpeg| typed("image/jpeg", jpeg)).ok_or(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Search {
    name: Option<String>,
}

/// It gives null until the list has been made.
async fn objects(camera: Camera, Parameters(Search { name }): Parameters<Search>) -> Result<Response, Refusal> {
    let name = name.map(|name| Query::new(&name)).transpose().map_err(Refusal::new)?;
    match camera.view.catalogue.get(&camera.runtime, name.map(|name| name.text().to_lowercase())).as_deref() {
        Some(Ok(objects)) => Ok(json(&json!(objects))),
        Some(Err(why)) => Err(Refusal::new(why)),
        None => Ok(json(&Value::Null)),
    }
}

pub fn routes() -> Router<Views> {
    (FILES.into_iter())
        .fold(Router::new(), |routes, (path, kind, text)| routes.route(path, get(async move || typed(kind, text))))
        .route("/page/{camera}/update", get(update))
        .route("/page/{camera}/keyframe", get(keyframe))
        .route("/page/{camera}/objects", get(objects))
        .route("/page/{camera}/query", post(query))
        .route("/page/{camera}/voice", post(voice))
        .route("/page/{camera}/watch", post(watch))
        .route("/page/{camera}/cancel", post(cancel))
}
