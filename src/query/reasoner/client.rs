//! A model behind an OpenAI-compatible server.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use url::Url;

use crate::{Error, Result, http, text};

/// A query may ask more than once, and the query lane is taken to have hung after ten minutes.
const MOST_TIMEOUT_S: f32 = 120.0;
/// After a server has been slow or out of reach it is left alone for this long, so that not every query waits for it.
const REST: Duration = Duration::from_secs(30);
const MOST_TOKENS: usize = 128;
const MOST_REPLY_BYTES: u64 = 1 << 20;
/// The confidence of a reply from a server that gives no log-probabilities.
const UNKNOWN_CONFIDENCE: f32 = 0.5;

#[derive(Clone)]
pub struct Reply {
    pub model: String,
    pub text: String,
    /// It did not end. So it may be all thinking, with no mark of where that began.
    pub is_cut: bool,
    /// The geometric mean of its tokens' probabilities.
    pub confidence: f32,
}

impl Reply {
    /// Why it was of no use.
    pub fn fault(&self) -> String {
        match self.is_cut {
            true => format!("its reply did not end within {MOST_TOKENS} tokens; switch off the model's thinking"),
            false => "its reply names no object".into(),
        }
    }
}

pub struct Reasoner {
    /// It ends in a slash, usually after `v1`.
    base: Url,
    agent: ureq::Agent,
    timeout: Duration,
    model: Option<String>,
    /// When it last could not be reached, and why.
    outage: Option<(Instant, String)>,
    /// The present query's requests, since a plan may be run more than once.
    replies: Vec<(Value, Result<Reply, String>)>,
}

impl Reasoner {
    /// `url` is that of the server, of its `/v1`, or of its chat completions.
    pub fn new(url: &str, model: Option<String>, timeout_s: f32) -> Result<Self> {
        let parsed = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut base = parsed.ok_or_else(|| {
            let url = text::without_passwords(url);
            Error::Setting(format!("the reasoner {url:?} is not a URL such as http://127.0.0.1:8000/v1"))
        })?;
        let path = base.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        base.set_path(&format!("{}/", if path.is_empty() { "/v1" } else { path }));
        if !(timeout_s > 0.0 && timeout_s <= MOST_TIMEOUT_S) {
            let why = format!("the reasoner's timeout must be above 0 and at most {MOST_TIMEOUT_S} s, not {timeout_s}");
            return Err(Error::Setting(why));
        }
        let timeout = Duration::from_secs_f32(timeout_s);
        // A server may close an idle connection just as it is used again.
        let agent = http::config_for(&base).timeout_global(Some(timeout)).max_idle_connections(0).build().new_agent();
        Ok(Self { base, agent, timeout, model, outage: None, replies: Vec::new() })
    }

    pub fn begin_query(&mut self) {
        self.replies.clear();
    }

    /// With a `body` it is a POST.
    fn call(&mut self, route: &str, body: Option<Value>) -> Result<Value, String> {
        if let Some((_, why)) = self.outage.as_ref().filter(|(since, _)| since.elapsed() < REST) {
            return Err(format!("{why}, a moment ago"));
        }
        let url = self.base.join(route).map_err(|error| error.to_string())?;
        let mut request = ureq::http::Request::builder().uri(url.as_str());
        if let Some(key) = crate::cache::variable("EGOSENSE_REASONER_KEY") {
            request = request.header("Authorization", format!("Bearer {}", key.to_string_lossy().trim()));
        }
        let exchange = || -> Result<_, ureq::Error> {
            let mut response = match body {
                Some(body) => self
                    .agent
                    .run(request.method("POST").header("Content-Type", "application/json").body(body.to_string())?),
                None => self.agent.run(request.body(())?),
            }?;
            Ok((response.status(), response.body_mut().with_config().limit(MOST_REPLY_BYTES).read_to_vec()?))
        };
        let (status, bytes) = exchange().map_err(|error| match error {
            ureq::Error::Timeout(_) => {
                let why = format!("it did not reply within {} s", self.timeout.as_secs_f32());
                self.outage.insert((Instant::now(), why)).1.clone()
            }
            other => format!("it cannot be reached: {}", text::without_passwords(&other.to_string())),
        })?;
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() {
            return Ok(reply);
        }
        let message =
            [&reply["error"]["message"], &reply["error"], &reply["message"]].into_iter().find_map(Value::as_str);
        let message = message.map(|message| format!(": {}", String::from_iter(message.chars().take(200))));
        Err(format!("it replied {status}{}", message.unwrap_or_default()))
    }

    fn complete(&mut self, messages: &Value) -> Result<Reply, String> {
        let model = match self.model.clone() {
            Some(model) => model,
            None => {
                let listed = self.call("models", None)?;
                listed["data"][0]["id"].as_str().ok_or("it lists no model; name one with --reasoner-model")?.into()
            }
        };
        let request = json!({"model": model, "messages": messages, "temperature": 0, "max_tokens": MOST_TOKENS, "logprobs": true});
        let reply = self.call("chat/completions", Some(request))?;
        let choice = &reply["choices"][0];
        let content = choice["message"]["content"].as_str().ok_or("its reply is not a chat completion")?;
        let text = content.rsplit("</think>").next().unwrap_or_default().trim();
        let is_cut = choice["finish_reason"] == "length" || text.starts_with("<think>");
        if !is_cut && !text.chars().any(char::is_alphanumeric) {
            return Err("its reply is empty".into());
        }
        let tokens = choice["logprobs"]["content"].as_array().into_iter().flatten();
        let logs = Vec::from_iter(tokens.filter_map(|token| token["logprob"].as_f64()));
        let confidence = match logs.len() {
            0 => UNKNOWN_CONFIDENCE,
            count => (logs.iter().sum::<f64>() / count as f64).exp().min(1.0) as f32,
        };
        Ok(Reply { model, text: text.into(), is_cut, confidence })
    }

    /// The error says why it gave no reply.
    pub fn chat(&mut self, messages: Value) -> Result<Reply, String> {
        if let Some((_, reply)) = self.replies.iter().find(|(asked, _)| *asked == messages) {
            return reply.clone();
        }
        let reply = self.complete(&messages);
        reply.as_ref().err().inspect(|why| tracing::warn!("the reasoner is not used: {why}"));
        self.replies.push((messages, reply.clone()));
        reply
    }
}
