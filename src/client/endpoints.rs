//! A zenoh session's configuration: the user's file, our defaults beneath it, and the flags above it.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::cause;
use crate::{Error, Result};

/// The largest message that is accepted. A raw 4K picture with alpha has 33 million bytes.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
const DEFAULT_ENDPOINT: &str = "tcp/127.0.0.1:7447";

/// How to reach other zenoh nodes. With no endpoint here or in `config`, a runtime listens on
/// `tcp/127.0.0.1:7447` and a client connects there.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Endpoints {
    /// Where a runtime accepts connections.
    pub listen: Vec<String>,
    /// Routers or peers to connect to.
    pub connect: Vec<String>,
    /// A zenoh configuration file in JSON5, for TLS, passwords and access rules.
    pub config: Option<PathBuf>,
}

/// How a session joins the network.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Connects once, or fails.
    Client,
    /// Serves at once, and connects when it can.
    Server,
    /// Waits for its router, unless it listens. A router does not pass one peer's messages to another, so glasses and
    /// ROS 2 need this.
    Guest {
        /// How long to wait for the router. `None` waits for ever.
        timeout_ms: Option<i32>,
    },
}

fn check(endpoint: &str) -> Result<()> {
    let port = endpoint.parse::<zenoh::config::EndPoint>().ok().and_then(|parsed| {
        let known = ["tcp", "udp", "tls"].contains(&parsed.protocol().as_str());
        parsed.address().as_str().rsplit_once(':').filter(|_| known)?.1.parse::<u16>().ok()
    });
    port.map(drop).ok_or_else(|| {
        Error::Setting(format!(
            "the endpoint {endpoint:?} is not of the form tcp/HOST:PORT, or the same with udp or tls"
        ))
    })
}

/// Merges `over` into `under`, recursively. Where both have a value, `over` wins.
fn overlay(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| overlay(under.entry(key).or_insert(Value::Null), value));
        }
        (_, Value::Null) => {}
        (under, over) => *under = over,
    }
}

/// A complete zenoh configuration, with the endpoints that it ended up with.
pub(super) struct Resolved {
    pub config: zenoh::Config,
    pub listen: Vec<String>,
    pub connect: Vec<String>,
    /// Opening it blocks until it has connected.
    pub waits: bool,
}

impl Endpoints {
    fn config_error(&self, why: impl std::fmt::Display) -> Error {
        let file = self.config.as_ref().map_or(String::new(), |path| format!(" {}", path.display()));
        Error::Setting(format!("the zenoh configuration{file} cannot be used: {why}"))
    }

    fn read_config(&self) -> Result<Value> {
        let Some(path) = &self.config else { return Ok(json!({})) };
        let text = std::fs::read_to_string(path).map_err(|error| self.config_error(error))?;
        // The parser's own message quotes the line, which may hold a password.
        let read = json5::from_str(&text).map_err(|json5::Error::Message { location, .. }| {
            self.config_error(format!("line {} is not JSON5", location.map_or(1, |at| at.line)))
        });
        read.map(Value::Object)
    }

    pub(super) fn resolve(&self, role: Role) -> Result<Resolved> {
        self.listen.iter().chain(&self.connect).try_for_each(|endpoint| check(endpoint))?;
        let mut file = self.read_config()?;
        let tls = file["transport"]["link"]["tls"].as_object().into_iter().flatten();
        let paths = tls.filter(|(key, _)| key.ends_with("_certificate") || key.ends_with("_key")).map(|(_, path)| path);
        for path in paths.chain([&file["transport"]["auth"]["usrpwd"]["dictionary_file"]]).filter_map(Value::as_str) {
            std::fs::File::open(path).map_err(|error| self.config_error(format!("{path}: {error}")))?;
        }
        let [mut listen, mut connect] = [("listen", &self.listen), ("connect", &self.connect)].map(|(key, flags)| {
            // Zenoh also takes a list for each mode.
            let named = &file[key]["endpoints"];
            let mode = file["mode"].as_str().unwrap_or(if role == Role::Client { "client" } else { "peer" });
            let named = serde_json::from_value(named.get(mode).unwrap_or(named).clone()).unwrap_or_default();
            if flags.is_empty() { named } else { flags.clone() }
        });
        if role == Role::Client {
            // One file then serves a runtime and the commands that ask it.
            let own = std::mem::take(&mut listen);
            connect = if connect.is_empty() { own } else { connect };
            file["mode"] = "client".into();
        }
        if listen.is_empty() && connect.is_empty() {
            if role == Role::Server { &mut listen } else { &mut connect }.push(DEFAULT_ENDPOINT.into());
        }
        let timeout_ms = match role {
            Role::Client => 0,
            Role::Guest { timeout_ms: Some(timeout_ms) } if listen.is_empty() => timeout_ms,
            _ => -1,
        };
        let mut settings = json!({
            "mode": if role != Role::Server && listen.is_empty() { "client" } else { "peer" },
            "scouting": {"multicast": {"enabled": false}, "delay": 0},
            "connect": {"timeout_ms": timeout_ms, "retry": {"period_init_ms": 500, "period_max_ms": 1000}},
            "transport": {"link": {"rx": {"max_message_size": MAX_MESSAGE_BYTES}}},
        });
        overlay(&mut settings, file);
        overlay(&mut settings, json!({"listen": {"endpoints": listen}, "connect": {"endpoints": connect}}));
        let config = zenoh::Config::deserialize(&settings).map_err(|error| {
            // It would quote the value, which may be a password.
            let why = cause(&error);
            let wanted = why.strip_prefix("invalid type").and_then(|rest| rest.rsplit_once(", expected "));
            self.config_error(wanted.map_or(why.clone(), |(_, wanted)| format!("a value is not {wanted}")))
        })?;
        Ok(Resolved { config, listen, connect, waits: role != Role::Client && settings["mode"] == "client" })
    }
}
