//! The client for `--reasoner`: a larger model behind an OpenAI-compatible server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use url::Url;

use crate::{Error, Result, http, text};

/// A query may make several requests, and the query lane is taken to have hung after ten minutes.
const MAX_TIMEOUT_S: f32 = 120.0;
/// After a timeout no request is sent for this long, so that not every query waits for a slow server.
const BACK_OFF: Duration = Duration::from_secs(30);
const MAX_TOKENS: usize = 128;
const MAX_REPLY_BYTES: u64 = 1 << 20;
/// The confidence of a reply from a server that gives no log-probabilities.
const UNKNOWN_CONFIDENCE: f32 = 0.5;

#[derive(Clone)]
pub struct Reply {
    pub model: String,
    pub text: String,
    /// The reply hit the token limit, or is still inside a `<think>` block. It may be all reasoning, with no tag to
    /// mark where that began.
    pub is_truncated: bool,
    /// The geometric mean of its tokens' probabilities.
    pub confidence: f32,
}

/// Why the reasoner was not used. Each message completes "I answered without the reasoner, since …".
#[derive(Debug, thiserror::Error)]
pub enum ReasonerError {
    #[error(transparent)]
    Url(#[from] url::ParseError),
    #[error("it did not reply within {timeout_s} s")]
    Timeout { timeout_s: f32 },
    #[error("it did not reply within {timeout_s} s, a moment ago")]
    BackingOff { timeout_s: f32 },
    #[error("it cannot be reached: {}", text::redact_passwords(&.0.to_string()))]
    Unreachable(#[source] ureq::Error),
    /// `detail` is empty, or a colon and the server's own message.
    #[error("it replied {status}{detail}")]
    Status { status: ureq::http::StatusCode, detail: String },
    #[error("it lists no model; name one with --reasoner-model")]
    NoModel,
    #[error("its reply is not a chat completion")]
    NotACompletion,
    #[error("its reply is empty")]
    Empty,
    #[error("its reply did not end within {MAX_TOKENS} tokens; switch off the model's thinking")]
    Truncated,
    #[error("its reply names no object")]
    NoObject,
}

impl Reply {
    /// The error for a reply that its caller could not use.
    pub fn rejection(&self) -> ReasonerError {
        if self.is_truncated { ReasonerError::Truncated } else { ReasonerError::NoObject }
    }
}

pub struct Reasoner {
    /// The API's base URL, which ends in a slash, usually after `v1`.
    base: Url,
    agent: ureq::Agent,
    timeout: Duration,
    model: Option<String>,
    /// When a request last timed out.
    timed_out_at: Option<Instant>,
    /// A cache of the current query's requests and their results, since a plan may be executed more than once.
    replies: Vec<(Value, Result<Reply, Arc<ReasonerError>>)>,
}

impl Reasoner {
    /// `url` may be that of the server, of its `/v1`, or of its chat completions endpoint.
    pub fn new(url: &str, model: Option<String>, timeout_s: f32) -> Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut base = parsed.ok_or_else(|| {
            let url = text::redact_passwords(url);
            Error::Setting(format!("the reasoner {url:?} is not a URL such as http://127.0.0.1:8000/v1"))
        })?;
        let path = base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        base.set_path(&format!("{}/", if path.is_empty() { "/v1" } else { path }));
        if !(timeout_s > 0.0 && timeout_s <= MAX_TIMEOUT_S) {
            let why = format!("the reasoner's timeout must be above 0 and at most {MAX_TIMEOUT_S} s, not {timeout_s}");
            return Err(Error::Setting(why));
        }
        let timeout = Duration::from_secs_f32(timeout_s);
        // A server may close an idle connection just as it is used again.
        let agent = http::config_for(&base).timeout_global(Some(timeout)).max_idle_connections(0).build().new_agent();
        Ok(Self { base, agent, timeout, model, timed_out_at: None, replies: Vec::new() })
    }

    /// Clears the cache of replies.
    pub fn begin_query(&mut self) {
        self.replies.clear();
    }

    /// Sends a POST with `body`, or a GET without one, and returns the JSON reply.
    fn call(&mut self, route: &str, body: Option<Value>) -> Result<Value, ReasonerError> {
        let timeout_s = self.timeout.as_secs_f32();
        if self.timed_out_at.is_some_and(|since| since.elapsed() < BACK_OFF) {
            return Err(ReasonerError::BackingOff { timeout_s });
        }
        let url = self.base.join(route)?;
        let mut request = ureq::http::Request::builder().uri(url.as_str());
        if let Some(key) = crate::cache::env_var("EGOSENSE_REASONER_KEY") {
            request = request.header("Authorization", format!("Bearer {}", key.to_string_lossy().trim()));
        }
        let exchange = || -> Result<_, ureq::Error> {
            let mut response = match body {
                Some(body) => self
                    .agent
                    .run(request.method("POST").header("Content-Type", "application/json").body(body.to_string())?),
                None => self.agent.run(request.body(())?),
            }?;
            Ok((response.status(), response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?))
        };
        let (status, bytes) = match exchange() {
            Ok(response) => response,
            Err(ureq::Error::Timeout(_)) => {
                self.timed_out_at = Some(Instant::now());
                return Err(ReasonerError::Timeout { timeout_s });
            }
            Err(error) => return Err(ReasonerError::Unreachable(error)),
        };
        // A body that is not JSON is reported by its status, or by the fields that it lacks.
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(reply);
        }
        let message =
            [&reply["error"]["message"], &reply["error"], &reply["message"]].into_iter().find_map(Value::as_str);
        let message = message.map(|message| format!(": {}", String::from_iter(message.chars().take(200))));
        Err(ReasonerError::Status { status, detail: message.unwrap_or_default() })
    }

    fn complete(&mut self, messages: &Value) -> Result<Reply, ReasonerError> {
        let model = match self.model.clone() {
            Some(model) => model,
            None => {
                let listed = self.call("models", None)?;
                listed["data"][0]["id"].as_str().ok_or(ReasonerError::NoModel)?.into()
            }
        };
        let request =
            json!({"model": model, "messages": messages, "temperature": 0, "max_tokens": MAX_TOKENS, "logprobs": true});
        let reply = self.call("chat/completions", Some(request))?;
        let choice = &reply["choices"][0];
        let content = choice["message"]["content"].as_str().ok_or(ReasonerError::NotACompletion)?;
        let text = content.rsplit("</think>").next().unwrap_or_default().trim();
        let is_truncated = choice["finish_reason"] == "length" || text.starts_with("<think>");
        if !is_truncated && !text.chars().any(char::is_alphanumeric) {
            return Err(ReasonerError::Empty);
        }
        let tokens = choice["logprobs"]["content"].as_array().into_iter().flatten();
        let log_probs = Vec::from_iter(tokens.filter_map(|token| token["logprob"].as_f64()));
        let confidence = match log_probs.len() {
            0 => UNKNOWN_CONFIDENCE,
            count => (log_probs.iter().sum::<f64>() / count as f64).exp().min(1.0) as f32,
        };
        Ok(Reply { model, text: text.into(), is_truncated, confidence })
    }

    /// Requests a chat completion, unless this query has already sent the same messages.
    pub fn chat(&mut self, messages: Value) -> Result<Reply, Arc<ReasonerError>> {
        if let Some((_, reply)) = self.replies.iter().find(|(asked, _)| *asked == messages) {
            return reply.clone();
        }
        let reply = self.complete(&messages).map_err(Arc::new);
        if let Err(why) = &reply {
            tracing::warn!("the reasoner is not used: {why}");
        }
        self.replies.push((messages, reply.clone()));
        reply
    }
}
