//! `egosense mcp`: a Model Context Protocol server on stdio, whose tools query a running runtime.
//!
//! The doc comments on the tools and on their parameters are sent to the planner as their descriptions.

mod link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use link::RuntimeLink;
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock, Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::remote::{RemoteArgs, client_endpoints};
use crate::message::AnswerStatus;
use crate::{Error, Query, Result, Settings};

const INSTRUCTIONS: &str = "These tools are a robot's camera and its memory of what it has seen. A box is \
    [x0, y0, x1, y1] in fractions of the picture, `t` is seconds from the first frame, and `position` and `place` are in \
    metres. Scores and confidences go from 0 to 1. Heed `missing` and `warnings`.";
/// How long the `motion` tool waits for the next frame.
const NEXT_FRAME_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest wait for an alert. MCP clients time a tool call out after about a minute.
const MAX_WAIT_S: f32 = 50.0;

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

/// Removes long fields that are of no use to a planner, such as a box for every frame, and rounds the numbers.
fn strip_details(message: &mut Value) {
    match message {
        Value::Object(fields) => {
            fields.retain(|name, _| !["plan", "track", "pictures"].contains(&name.as_str()));
            fields.values_mut().for_each(strip_details);
        }
        Value::Array(items) => items.iter_mut().for_each(strip_details),
        // An f32 that was widened to f64 would print with many meaningless digits.
        Value::Number(number) if number.is_f64() => {
            *message = json!(number.as_f64().map(|value| (value * 1e4).round() / 1e4))
        }
        _ => {}
    }
}

fn reply(mut message: Value) -> CallToolResult {
    strip_details(&mut message);
    CallToolResult::structured(message)
}

#[derive(Clone)]
struct Server {
    link: Arc<RuntimeLink>,
    conversation: String,
}

impl Server {
    /// Runs `work` on a blocking thread, since zenoh's calls block. A failure becomes a tool error, for the planner to read.
    async fn call(&self, work: impl FnOnce(&RuntimeLink) -> Result<CallToolResult> + Send + 'static) -> CallToolResult {
        let link = self.link.clone();
        let message = match tokio::task::spawn_blocking(move || work(&link)).await {
            Ok(Ok(result)) => return result,
            Ok(Err(error)) => error.to_string(),
            Err(panicked) => panicked.to_string(),
        };
        CallToolResult::error(vec![ContentBlock::text(message)])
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
            let query = query.in_conversation(&self.conversation);
            match min_score {
                Some(score) => query.with_min_score(score),
                None => Ok(query),
            }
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
            let inbox = link.wait_for(NEXT_FRAME_TIMEOUT, |inbox| inbox.motion_since(asked).is_some())?;
            match inbox.motion_since(asked) {
                Some(motion) => Ok(reply(json!({"motion": motion, "events": inbox.events}))),
                None => Err(Error::Source("no frame has come: the source has ended or is down".into())),
            }
        })
        .await
    }

    /// Lists the alerts that are set, and gives those that have fired since the last call. Set one with `ask`.
    #[tool]
    async fn alerts(&self, Parameters(Wait { wait_s }): Parameters<Wait>) -> CallToolResult {
        self.call(move |link| {
            let timeout = Duration::try_from_secs_f32(wait_s.min(MAX_WAIT_S)).unwrap_or_default();
            // The inbox is unlocked again, so that messages can arrive while the runtime is asked.
            drop(link.wait_for(timeout, |inbox| !inbox.fired_alerts.is_empty())?);
            let runtime = link.connection()?;
            let alerts = runtime.client.alerts(Some(&runtime.name), link.timeout)?.alerts;
            // The fired alerts are taken last, so that a failure loses none.
            let fired = std::mem::take(&mut link.wait_for(Duration::ZERO, |_| true)?.fired_alerts);
            Ok(reply(json!({"alerts": alerts, "fired": fired})))
        })
        .await
    }

    /// Ends an alert.
    #[tool]
    async fn cancel_alert(&self, Parameters(Cancel { alert }): Parameters<Cancel>) -> CallToolResult {
        self.call(move |link| {
            let runtime = link.connection()?;
            let existed = runtime.client.cancel(Some(&runtime.name), alert, link.timeout)?;
            if !existed {
                return Err(Error::Query(format!("no alert has the number {alert}")));
            }
            Ok(reply(json!({"cancelled": alert})))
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
pub fn run(RemoteArgs { name, connect, timeout }: RemoteArgs, settings: &Settings) -> Result<()> {
    let link = Arc::new(RuntimeLink::new(client_endpoints(connect, settings), name, timeout));
    let server = Server { link: link.clone(), conversation: format!("mcp-{:x}", fastrand::u64(..)) };
    // Zenoh refuses to block within tokio's current-thread scheduler.
    let executor = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(Error::at("a new thread"))?;
    // Connect at once, so that alerts and motion events from before the first tool call are received.
    executor.spawn_blocking(move || {
        if let Err(error) = link.connection() {
            tracing::warn!("{error}");
        }
    });
    let failed = |error: &dyn std::fmt::Display| Error::Bus(format!("the MCP client cannot be served: {error}"));
    let result = executor.block_on(async {
        let service = server.serve(rmcp::transport::stdio()).await.map_err(|error| failed(&error))?;
        service.waiting().await.map_err(|error| failed(&error))?;
        Ok(())
    });
    // A tool call may still be blocked on the egosense runtime.
    executor.shutdown_background();
    result
}
