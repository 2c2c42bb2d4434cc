//! Asks a runtime in another process.

use std::time::{Duration, Instant};

use zenoh::Wait;
use zenoh::bytes::Encoding;

use super::{DEFAULT_ENDPOINT, Endpoints, ROOT, cause, check_name, failed, open};
use crate::{Answer, Error, Query, Result};

/// How long a runtime may take to show itself: one that is starting listens before it serves.
const DISCOVERY: Duration = Duration::from_secs(3);

/// A connection to a runtime, or to a router in front of several.
pub struct Client {
    pub(crate) session: zenoh::Session,
    place: String,
}

impl Client {
    /// Uses only `endpoints.connect`.
    pub fn connect(endpoints: &Endpoints) -> Result<Self> {
        let connect = if endpoints.connect.is_empty() { &vec![DEFAULT_ENDPOINT.into()] } else { &endpoints.connect };
        let place = connect.join(", ");
        let explain = |_| {
            format!("no runtime answers at {place}; start one with `egosense run SOURCE`, or ask with --source FILE")
        };
        Ok(Self { session: open("client", &[], connect, explain)?, place })
    }

    /// The names of the runtimes that are alive, sorted.
    pub fn runtimes(&self) -> Result<Vec<String>> {
        let replies = self.session.liveliness().get(format!("{ROOT}/*")).timeout(DISCOVERY).wait().map_err(failed)?;
        let name = |reply: zenoh::query::Reply| Some(reply.result().ok()?.key_expr().rsplit('/').next()?.to_owned());
        let mut names: Vec<String> = replies.iter().filter_map(name).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn choose(&self, name: Option<&str>) -> Result<String> {
        name.map(check_name).transpose()?;
        let tokens = self.session.liveliness().declare_subscriber(format!("{ROOT}/{}", name.unwrap_or("*")));
        let tokens = tokens.history(true).wait().map_err(failed)?;
        let _ = tokens.recv_timeout(DISCOVERY);
        drop(tokens);
        let alive = self.runtimes()?;
        match (name, &alive[..]) {
            (_, []) => Err(Error::Bus(format!("no runtime is alive at {}", self.place))),
            (None, [only]) => Ok(only.clone()),
            (None, _) => {
                Err(Error::Setting(format!("several runtimes are alive; choose one with --name: {}", alive.join(", "))))
            }
            (Some(name), _) if alive.iter().any(|known| known == name) => Ok(name.into()),
            (Some(name), _) => Err(Error::Bus(format!("no runtime is named {name}; alive: {}", alive.join(", ")))),
        }
    }

    /// Asks the runtime `name`, or the only one alive.
    pub fn ask(&self, name: Option<&str>, query: &Query, timeout: Duration) -> Result<Answer> {
        let (name, start) = (self.choose(name)?, Instant::now());
        let payload = serde_json::to_vec(query).map_err(|error| Error::Query(error.to_string()))?;
        let get =
            self.session.get(format!("{ROOT}/{name}/query")).payload(payload).encoding(Encoding::APPLICATION_JSON);
        let reply = get.timeout(timeout).wait().map_err(failed)?.recv();
        match reply.as_ref().map(|reply| reply.result()) {
            Ok(Ok(sample)) => serde_json::from_slice(&sample.payload().to_bytes())
                .map_err(|error| Error::Bus(format!("the answer from {name} cannot be read: {}", cause(&error)))),
            _ if start.elapsed() >= timeout.mul_f32(0.9) => {
                Err(Error::Bus(format!("{name} did not answer within {} s; raise --timeout", timeout.as_secs_f64())))
            }
            _ => Err(Error::Bus(format!("{name} went away before it answered"))),
        }
    }
}
