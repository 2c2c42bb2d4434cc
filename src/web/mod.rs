//! The live page, and Prometheus's metrics. docs/web.md lists the routes.

mod guard;
mod metrics;
mod view;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use guard::Guard;
use tokio::sync::broadcast::error::RecvError;
pub use view::View;

use crate::message::{AnswerStatus, MOST_QUERY_BYTES, MOST_RECORDING_BYTES, Message};
use crate::runtime::Asker;
use crate::{Answer, Error, Handle, Query, Result};

const FILES: [(&str, &str, &str); 4] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css", include_str!("page/page.css")),
    ("/page.js", "text/javascript", include_str!("page/page.js")),
    ("/draw.js", "text/javascript", include_str!("page/draw.js")),
];
/// A request for a picture gets the last one, if no newer comes within this.
const PICTURE_PATIENCE: Duration = Duration::from_secs(1);
/// How long a request's body may take to come.
const BODY_PATIENCE: Duration = Duration::from_secs(30);
/// Recordings that may be on their way in at once.
static UPLOADS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(4);

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Live page")]
#[group(id = "page")]
pub struct Options {
    /// Serve the live page and /metrics, at a port or at IP:PORT [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "8080", value_parser = address)]
    web: Option<SocketAddr>,
    /// What a browser must give, if the page is not on loopback. Other users can read a flag, so use the variable.
    #[arg(long, value_name = "TOKEN")]
    web_token: Option<String>,
    /// Another host name by which the page is reached, such as a proxy's.
    #[arg(long, value_name = "NAME")]
    web_host: Vec<String>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse::<u16>();
    (port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()))
        .map_err(|_| "give PORT or IP:PORT; the source goes before --web")
}

type Views = State<Arc<[View]>>;

fn find(views: &[View], camera: usize) -> Result<&view::Inner, StatusCode> {
    views.get(camera).map(|view| &*view.0).ok_or(StatusCode::NOT_FOUND)
}

fn typed(kind: &'static str, body: impl IntoResponse) -> Response {
    ([(header::CONTENT_TYPE, kind)], body).into_response()
}

async fn cameras(State(views): Views) -> Response {
    typed("application/json", serde_json::Value::from_iter(views.iter().map(|view| &*view.0.name)).to_string())
}

async fn scrape(State(views): Views) -> Response {
    let all: Vec<_> = views.iter().map(|view| (&*view.0.name, view.0.metrics.lock().clone())).collect();
    typed("text/plain; version=0.0.4; charset=utf-8", metrics::render(&all))
}

async fn messages(State(views): Views, Path(camera): Path<usize>) -> Result<Response, StatusCode> {
    let events = futures_util::stream::unfold(find(&views, camera)?.messages.subscribe(), async |mut messages| {
        loop {
            match messages.recv().await {
                Ok(json) => return Some((Ok::<_, Infallible>(Event::default().data(json)), messages)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    });
    Ok(Sse::new(events).into_response())
}

async fn picture(State(views): Views, Path(camera): Path<usize>) -> Result<Response, StatusCode> {
    let view = find(&views, camera)?;
    let mut newest = view.picture.subscribe();
    view.wanted.store(true, Ordering::Relaxed);
    let _ = tokio::time::timeout(PICTURE_PATIENCE, newest.changed()).await;
    let jpeg = newest.borrow().clone();
    if jpeg.is_empty() { Err(StatusCode::NO_CONTENT) } else { Ok(typed("image/jpeg", jpeg)) }
}

async fn read(body: Body, what: &str, limit: usize) -> Result<Bytes, Box<Answer>> {
    let bytes = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, limit)).await.ok().and_then(Result::ok);
    bytes.ok_or_else(|| Answer::refusal(format!("{what} did not come whole; the limit is {limit} bytes")).into())
}

fn reply(answer: &Answer) -> Response {
    let status = match answer.status {
        AnswerStatus::Busy => StatusCode::SERVICE_UNAVAILABLE,
        AnswerStatus::Error => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, typed("application/json", answer.to_json())).into_response()
}

fn busy(why: &str) -> Response {
    reply(&Answer { status: AnswerStatus::Busy, ..Answer::refusal(why) })
}

/// A browser that leaves drops this future, and so its query.
async fn ask(view: &view::Inner, submit: impl FnOnce(&Handle, Asker)) -> Response {
    let Some(runtime) = view.runtime.get() else { return busy("the runtime is starting; try again") };
    let ((sender, answer), waiting) = (tokio::sync::oneshot::channel(), Arc::new(()));
    let alive = Arc::downgrade(&waiting);
    let mut asker = Asker::new(|answer| drop(sender.send(answer))).unless(move || alive.strong_count() == 0);
    asker.pictures = true;
    submit(runtime, asker);
    reply(&answer.await.unwrap_or_else(|_| Answer::refusal(Error::Stopped)))
}

async fn query(State(views): Views, Path(camera): Path<usize>, body: Body) -> Result<Response, StatusCode> {
    let view = find(&views, camera)?;
    Ok(match read(body, "the query", MOST_QUERY_BYTES).await.and_then(|bytes| Query::from_payload(&bytes)) {
        Ok(query) => ask(view, |runtime, asker| runtime.submit_for(query, asker)).await,
        Err(refusal) => reply(&refusal),
    })
}

async fn voice(
    State(views): Views,
    Path(camera): Path<usize>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, StatusCode> {
    let view = find(&views, camera)?;
    let Ok(_turn) = UPLOADS.try_acquire() else { return Ok(busy("too many recordings are waiting; try again")) };
    let conversation = headers.get("egosense-conversation").and_then(|id| id.to_str().ok());
    Ok(match read(body, "the recording", MOST_RECORDING_BYTES).await {
        Ok(file) => {
            ask(view, |runtime, asker| runtime.submit_recording(file.into(), asker.in_conversation(conversation))).await
        }
        Err(refusal) => reply(&refusal),
    })
}

/// A port that has been taken for the page.
pub struct Server {
    listener: TcpListener,
    guard: Guard,
}

impl Server {
    /// There is none unless `--web` is given.
    pub fn bind(options: &Options) -> Result<Option<Self>> {
        let Some(address) = options.web else { return Ok(None) };
        let guard = Guard::new(address, options.web_token.clone(), &options.web_host)?;
        let bound = TcpListener::bind(address)
            .and_then(|listener| Ok((listener.set_nonblocking(true)?, listener.local_addr()?, listener)));
        let (_, address, listener) = bound.map_err(|error| {
            Error::Bus(format!("cannot serve the page at {address}: {error}; choose another with --web"))
        })?;
        tracing::info!(
            "the live page is at http://{address}/{}",
            if options.web_token.is_some() { "?token=…" } else { "" }
        );
        Ok(Some(Self { listener, guard }))
    }

    /// Serves on a thread of its own, for as long as the process lasts.
    pub fn start(self, views: Vec<View>) -> Result<()> {
        let routes = (FILES.into_iter())
            .fold(axum::Router::new(), |routes, (path, kind, text)| {
                routes.route(path, get(async move || typed(kind, text)))
            })
            .route("/cameras", get(cameras))
            .route("/metrics", get(scrape))
            .route("/cameras/{camera}/messages", get(messages))
            .route("/cameras/{camera}/picture", get(picture))
            .route("/cameras/{camera}/query", post(query))
            .route("/cameras/{camera}/voice", post(voice))
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check))
            .with_state(views.into());
        let start = || {
            let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = executor.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
            std::thread::Builder::new()
                .name("web".into())
                .spawn(move || executor.block_on(async { axum::serve(listener, routes).await }))
        };
        start().map(drop).map_err(Error::at("the page's thread"))
    }
}
