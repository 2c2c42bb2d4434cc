//! `egosense mcp`: a running runtime as tools of the Model Context Protocol, on stdio.

mod link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use link::{Heard, Link};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Remote;
use crate::message::AnswerStatus;
use crate::{Endpoints, Error, Query, Result, Settings};

const INSTRUCTIONS: &str = "These tools are a robot's camera and its memory of what it has seen. A box is \
    [x0, y0, x1, y1] in fractions of the picture, `t` is seconds from the first frame, and `position` and `place` are in \
    metres. Scores and confidences go from 0 to 1. Heed `missing` and `warnings`.";
/// How long the next frame's motion is waited for.
const NEXT_FRAME: Duration = Duration::from_secs(2);
/// Clients give a tool about a minute.
const LONGEST_WAIT_S: f32 = 50.0;

#[derive(Deserialize, JsonSchema)]
struct Ask {
    /// A task or a question in English, such as "Get what I need to clean the floor" or "Where did I leave the keys?".
    text: String,
    /// Answer from a frame captured now, and not from memory.
    #[serde(default)]
    fresh: bool,
    /// Also give the pictures that the answer rests on.
    #[serde(default)]
    pictures: bool,
    /// Leave out objects that score less than this, from 0 to 1.
    min_score: Option<f32>,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    /// Wait up to so many seconds, and at most 50, for one to fire.
    #[serde(default)]
    wait_s: f32,
}

#[derive(Deserialize, JsonSchema)]
struct Cancel {
    /// The alert's number.
    alert: u64,
}

/// Leaves out what is long and of no use to a planner, such as a box for every frame.
fn abridge(message: &mut Value) {
    match message {
        Value::Object(fields) => {
            fields.retain(|name, _| !["plan", "track", "pictures"].contains(&name.as_str()));
            fields.values_mut().for_each(abridge);
        }
        Value::Array(items) => items.iter_mut().for_each(abridge),
        // The digits of an f32, and not those of the nearest f64.
        Value::Number(number) if number.is_f64() => {
            *message = json!(number.as_f64().map(|value| (value * 1e4).round() / 1e4))
        }
        _ => {}
    }
}

fn reply(mut message: Value) -> CallToolResult {
    abridge(&mut message);
    CallToolResult::structured(message)
}

#[derive(Clone)]
struct Server {
    link: Arc<Link>,
    conversation: String,
}

impl Server {
    /// Zenoh's calls block, so they are made off the protocol's thread. A failure is the tool's, for the model to read.
    async fn call(&self, work: impl FnOnce(&Link) -> Result<CallToolResult> + Send + 'static) -> CallToolResult {
        let link = self.link.clone();
        let done = tokio::task::spawn_blocking(move || work(&link).map_err(|error| error.to_string())).await;
        done.unwrap_or_else(|error| Err(error.to_string()))
            .unwrap_or_else(|why| CallToolResult::error(vec![ContentBlock::text(why)]))
    }

    async fn query(&self, query: Result<Query>) -> CallToolResult {
        self.call(|link| {
            let query = query?;
            let runtime = link.connection()?;
            let answer = runtime.client.ask(Some(&runtime.name), &query, link.timeout)?;
            if matches!(answer.status, AnswerStatus::Error | AnswerStatus::Busy) {
                return Err(Error::Query(answer.text));
            }
            let mut result = reply(json!(answer));
            for picture in answer.pictures {
                result.content.push(ContentBlock::text(format!("The picture at t = {:.2}:", picture.t)));
                result.content.push(ContentBlock::image(picture.jpeg, "image/jpeg"));
            }
            Ok(result)
        })
        .await
    }
}

#[tool_router]
impl Server {
    /// Finds what a task needs, or answers a question about what the camera has seen or how things moved. It gives
    /// objects with boxes, times and scores. "It" refers to the last answer. "Tell me when you see a person" sets an alert.
    #[tool]
    async fn ask(&self, Parameters(Ask { text, fresh, pictures, min_score }): Parameters<Ask>) -> CallToolResult {
        let query = Query::new(&text).and_then(|mut query| {
            query.fresh = fresh;
            query.pictures = pictures;
            min_score.into_iter().try_fold(query.in_conversation(&self.conversation), Query::with_min_score)
        });
        self.query(query).await
    }

    /// Lists the clearest things in memory, each with when and where it was seen. Use `ask` to look for any other.
    #[tool(annotations(read_only_hint = true))]
    async fn list_seen(&self) -> CallToolResult {
        self.query(Query::new("What objects have you seen?")).await
    }

    /// Gives the camera's present picture, and the clearest things in it.
    #[tool(annotations(read_only_hint = true))]
    async fn look(&self) -> CallToolResult {
        self.query(Query::new("What objects do you see?").map(|query| query.fresh().with_pictures())).await
    }

    /// Says how the camera and the things in view move now, in picture widths a second, and lists the latest movements
    /// that have ended.
    #[tool(annotations(read_only_hint = true))]
    async fn motion(&self) -> CallToolResult {
        self.call(|link| {
            let asked = Instant::now();
            let is_current = |heard: &Heard| heard.motion.as_ref().is_some_and(|(arrived, _)| *arrived >= asked);
            link.listen(NEXT_FRAME, is_current, |heard| match heard.motion.as_ref().filter(|_| is_current(heard)) {
                Some((_, motion)) => Ok(reply(json!({"motion": motion, "events": heard.events}))),
                None => Err(Error::Source("no frame has come: the source has ended or is down".into())),
            })?
        })
        .await
    }

    /// Lists the alerts that are set, and gives those that have fired since the last call. Set one with `ask`.
    #[tool]
    async fn alerts(&self, Parameters(Wait { wait_s }): Parameters<Wait>) -> CallToolResult {
        self.call(move |link| {
            let patience = Duration::try_from_secs_f32(wait_s.min(LONGEST_WAIT_S)).unwrap_or_default();
            link.listen(patience, |heard| !heard.fired.is_empty(), |_| {})?;
            let runtime = link.connection()?;
            let set = runtime.client.alerts(Some(&runtime.name), link.timeout)?.alerts;
            // They are taken last, so that a failure loses none.
            let fired = link.listen(Duration::ZERO, |_| true, |heard| std::mem::take(&mut heard.fired))?;
            Ok(reply(json!({"alerts": set, "fired": fired})))
        })
        .await
    }

    /// Ends an alert.
    #[tool]
    async fn cancel_alert(&self, Parameters(Cancel { alert }): Parameters<Cancel>) -> CallToolResult {
        self.call(move |link| {
            let runtime = link.connection()?;
            match runtime.client.cancel(Some(&runtime.name), alert, link.timeout)? {
                true => Ok(reply(json!({"cancelled": alert}))),
                false => Err(Error::Query(format!("no alert has the number {alert}"))),
            }
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("egosense", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}

/// Serves until the client closes stdin.
pub fn run(Remote { name, connect, timeout }: Remote, settings: &Settings) -> Result<()> {
    let endpoints = Endpoints { listen: Vec::new(), connect, config: settings.zenoh_config.clone() };
    let link = Arc::new(Link::new(endpoints, name, timeout));
    let server = Server { link: link.clone(), conversation: format!("mcp-{:x}", fastrand::u64(..)) };
    // Zenoh refuses to block within a runtime of the single-threaded kind.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(Error::at("a new thread"))?;
    // Alerts and movements are heard from now on, if the runtime is there.
    runtime.spawn_blocking(move || link.connection().err().inspect(|error| tracing::warn!("{error}")).is_some());
    let failed = |error: &dyn std::fmt::Display| Error::Bus(format!("the MCP client cannot be served: {error}"));
    let served = runtime.block_on(async {
        let service = server.serve(rmcp::transport::stdio()).await.map_err(|error| failed(&error))?;
        service.waiting().await.map(drop).map_err(|error| failed(&error))
    });
    // A call may still be waiting for the runtime.
    runtime.shutdown_background();
    served
}
