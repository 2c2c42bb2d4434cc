//! The page's static files, and the routes that only the page uses.
//!
//! A browser opens at most six connections to a host, shared by all its tabs, so no route here holds one for long. The
//! page long-polls for updates, and its answers arrive as turns of the conversation. This also works through any proxy.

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
use super::request::{
    Camera, LivePages, Refusal, conversation_id, json, read_json, read_query, read_recording, with_content_type,
};
use super::video::EncodedFrame;
use crate::Query;
use crate::message::{Chosen, MAX_QUERY_CHARS};
use crate::runtime::Requester;

const JAVASCRIPT: &str = "text/javascript";
/// The URL path, content type and content of each.
const STATIC_FILES: [(&str, &str, &str); 12] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", JAVASCRIPT, include_str!("page/page.js")),
    ("/api.js", JAVASCRIPT, include_str!("page/api.js")),
    ("/cards.js", JAVASCRIPT, include_str!("page/cards.js")),
    ("/conversation.js", JAVASCRIPT, include_str!("page/conversation.js")),
    ("/dom.js", JAVASCRIPT, include_str!("page/dom.js")),
    ("/draw.js", JAVASCRIPT, include_str!("page/draw.js")),
    ("/form.js", JAVASCRIPT, include_str!("page/form.js")),
    ("/memory.js", JAVASCRIPT, include_str!("page/memory.js")),
    ("/standing.js", JAVASCRIPT, include_str!("page/standing.js")),
    ("/video.js", JAVASCRIPT, include_str!("page/video.js")),
];
/// How long a request for an update waits for a new frame or turn.
const LONG_POLL_TIMEOUT: Duration = Duration::from_millis(300);
/// A random ID for this process. When it changes, a page knows that the runtime restarted and that its cursor is void.
static PROCESS_ID: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));

/// What a page has been sent already.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Cursor {
    process: Option<u32>,
    revision: u64,
    frame: u64,
    /// Whether to send frames. A hidden tab asks for none.
    video: bool,
}

fn frame_json(frame: &EncodedFrame, with_jpeg: bool) -> Value {
    json!({
        "number": frame.number,
        "age_s": frame.captured.elapsed().as_secs_f64(),
        "jpeg": with_jpeg.then(|| base64::prelude::BASE64_STANDARD.encode(&frame.jpeg)),
        "overlay": frame.overlay,
    })
}

/// The long poll: returns the runtime's state, and whichever frame and turns are newer than `cursor`.
async fn update(Camera { page, runtime }: Camera, Parameters(mut cursor): Parameters<Cursor>) -> Response {
    if cursor.process != Some(*PROCESS_ID) {
        cursor = Cursor { video: cursor.video, ..Cursor::default() };
    }
    if cursor.video {
        page.video.request();
    }
    // Frames are encoded only on request, so the newest one may be hours old.
    let is_fresh = |frame: &EncodedFrame| frame.number != cursor.frame && frame.captured.elapsed() < LONG_POLL_TIMEOUT;
    let has_frame = || cursor.video && page.video.newest().is_some_and(|frame| is_fresh(&frame));
    page.wait_for(LONG_POLL_TIMEOUT, || has_frame() || page.conversation.lock().revision != cursor.revision).await;

    let conversation = page.conversation.lock();
    let revision = conversation.revision;
    let numbers = conversation.turn_numbers();
    let turns = conversation.changed_since(cursor.revision);
    drop(conversation);

    let motion_stats = page.motion_stats.lock();
    let fps = motion_stats.fps;
    let latencies: Vec<u32> = motion_stats.latencies_ms.iter().map(|latency| latency.ceil() as u32).collect();
    drop(motion_stats);

    let labelled_watch = |watch: u64| json!({"watch": watch, "label": page.watch_labels.lock().get(&watch)});
    let status = page.status.lock().clone();
    json(&json!({
        "process": *PROCESS_ID,
        "now_ms": crate::frame::unix_ns() / 1_000_000,
        "most_characters": MAX_QUERY_CHARS,
        "faults": Vec::from_iter(status.faults()),
        "status": status,
        "fps": fps,
        "latencies": latencies,
        "frame": page.video.newest().map(|frame| frame_json(&frame, cursor.video && frame.number != cursor.frame)),
        "revision": revision,
        "numbers": numbers,
        "turns": turns,
        "watches": Value::from_iter(runtime.watches().into_iter().map(labelled_watch)),
        "alerts": runtime.alerts().alerts,
    }))
}

/// Adds a waiting turn to the conversation, and returns the requester that fills in its answer.
fn begin_turn(camera: &Camera, headers: &HeaderMap, text: Option<&str>) -> Requester {
    let page = camera.page.clone();
    let tab = conversation_id(headers);
    let waiting = Content::Waiting(text.map(String::from));
    let turn = page.update_conversation(|conversation| conversation.push(tab.map(String::from), waiting));
    let complete = move |answer| page.update_conversation(|conversation| conversation.complete(turn, answer));
    Requester::new(complete).in_conversation(tab).with_id(query_id(turn))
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

/// Ends a watch or an alert. It is not an error if it has ended already.
async fn cancel(camera: Camera, body: Body) -> Result<StatusCode, Refusal> {
    camera.runtime.cancel(read_json(body).await?);
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct KeyframeParameters {
    t: f64,
}

async fn keyframe(
    camera: Camera,
    Parameters(KeyframeParameters { t }): Parameters<KeyframeParameters>,
) -> Result<Response, StatusCode> {
    camera.runtime.keyframe_jpeg(t).map(|jpeg| with_content_type("image/jpeg", jpeg)).ok_or(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct SearchParameters {
    name: Option<String>,
}

/// Lists the objects in memory, or those that match `name`. Returns JSON null until the list is ready.
async fn objects(
    camera: Camera,
    Parameters(SearchParameters { name }): Parameters<SearchParameters>,
) -> Result<Response, Refusal> {
    let query = name.map(|name| Query::new(&name)).transpose().map_err(Refusal::new)?;
    let name = query.map(|query| query.text().to_lowercase());
    match camera.page.object_cache.get(&camera.runtime, name).as_deref() {
        Some(Ok(objects)) => Ok(json(&json!(objects))),
        Some(Err(error)) => Err(Refusal::new(error)),
        None => Ok(json(&Value::Null)),
    }
}

pub fn routes() -> Router<LivePages> {
    let mut router = Router::new();
    for (path, content_type, content) in STATIC_FILES {
        router = router.route(path, get(async move || with_content_type(content_type, content)));
    }
    router
        .route("/page/{camera}/update", get(update))
        .route("/page/{camera}/keyframe", get(keyframe))
        .route("/page/{camera}/objects", get(objects))
        .route("/page/{camera}/query", post(query))
        .route("/page/{camera}/voice", post(voice))
        .route("/page/{camera}/watch", post(watch))
        .route("/page/{camera}/cancel", post(cancel))
}
