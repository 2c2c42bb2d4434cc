//! A zenoh client of a runtime in another process. With `message`, it is all that the `client` feature builds.

mod endpoints;
pub(crate) mod error;
mod fleet;
pub(crate) mod session;

use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use zenoh::Wait;
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::handlers::{FifoChannelHandler, RingChannel};
use zenoh::liveliness::LivelinessToken;

pub use self::endpoints::Endpoints;
pub(crate) use self::endpoints::Role;
use self::error::{cause, zenoh_error};
use self::session::{CLIENTS, ROOT, check_name, open};
use crate::message::{Alerts, Forget, Forgotten, Watch};
use crate::{Answer, Error, Query, Result};

/// How long to wait for a runtime's liveliness token. One that is starting accepts connections before it declares it.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(3);

/// Watch messages that may wait to be read.
const BACKLOG: usize = 256;
/// How often a wait for a runtime, or for a watch message, looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A connection to a runtime, or to a router in front of several.
pub struct Client {
    pub(crate) session: zenoh::Session,
    /// For error messages.
    endpoints: String,
    /// Attached to each request, so that the runtime can drop it if this client goes away.
    token_key: String,
    _token: LivelinessToken,
}

type Replies = FifoChannelHandler<zenoh::query::Reply>;

/// A request that has been sent, and awaits its reply.
struct PendingReply {
    name: String,
    replies: Replies,
    /// Sends it again, with the time that is left.
    send: Box<dyn Fn(Duration) -> Result<Replies>>,
    start: Instant,
    timeout: Duration,
}

impl PendingReply {
    pub fn reply<T: DeserializeOwned>(self) -> Result<T> {
        let Self { name, replies, send, start, timeout } = self;
        let is_late = || start.elapsed() >= timeout.mul_f32(0.9);
        // Rarely, a request to a runtime that is alive ends with no reply. Every request is safe to repeat.
        let reply = match replies.recv() {
            Err(_) if !is_late() => send(timeout.saturating_sub(start.elapsed()))?.recv(),
            reply => reply,
        };
        match reply.as_ref().map(|reply| reply.result()) {
            Ok(Ok(sample)) => serde_json::from_slice(&sample.payload().to_bytes())
                .map_err(|error| Error::Bus(format!("the answer from {name} cannot be read: {}", cause(&error)))),
            _ if is_late() => {
                Err(Error::Bus(format!("{name} did not answer within {} s; raise --timeout", timeout.as_secs_f64())))
            }
            Ok(Err(why)) => Err(Error::Bus(String::from_utf8_lossy(&why.payload().to_bytes()).into())),
            _ => Err(Error::Bus(format!("{name} went away before it answered, or an access rule refuses the request"))),
        }
    }
}

fn json(request: &impl Serialize) -> Result<(Vec<u8>, Encoding)> {
    Ok((serde_json::to_vec(request).map_err(|error| Error::Query(error.to_string()))?, Encoding::APPLICATION_JSON))
}

impl Client {
    /// Connects to `endpoints.connect`, with the configuration in `endpoints.config`. It fails at once if nothing listens.
    pub fn connect(endpoints: &Endpoints) -> Result<Self> {
        let (session, endpoints) = open(&Endpoints { listen: Vec::new(), ..endpoints.clone() }, Role::Client)?;
        let key = format!("{CLIENTS}/{}", session.zid());
        let token = session.liveliness().declare_token(key.clone()).wait().map_err(zenoh_error)?;
        Ok(Self { session, endpoints, token_key: key, _token: token })
    }

    /// The names of the runtimes that are alive, sorted.
    pub fn runtimes(&self) -> Result<Vec<String>> {
        let replies = self
            .session
            .liveliness()
            .get(format!("{ROOT}/*"))
            .timeout(DISCOVERY_TIMEOUT)
            .wait()
            .map_err(zenoh_error)?;
        let name = |reply: zenoh::query::Reply| Some(reply.result().ok()?.key_expr().rsplit('/').next()?.to_owned());
        let mut names: Vec<String> = replies.iter().filter_map(name).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Waits for the runtime `name`, or for any, and gives all that are alive by then.
    fn alive(&self, name: Option<&str>) -> Result<Vec<String>> {
        name.map(check_name).transpose()?;
        // It polls, because zenoh leaves tokens out of a list while a subscriber to them is being given its history.
        let start = Instant::now();
        let mut alive = self.runtimes()?;
        while !alive.iter().any(|known| name.is_none_or(|name| name == known)) && start.elapsed() < DISCOVERY_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
            alive = self.runtimes()?;
        }
        if alive.is_empty() { Err(Error::Bus(format!("no runtime is alive at {}", self.endpoints))) } else { Ok(alive) }
    }

    /// The runtime `name`, or the only one alive.
    pub(crate) fn choose(&self, name: Option<&str>) -> Result<String> {
        let alive = self.alive(name)?;
        match (name, &alive[..]) {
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
        self.call(&self.choose(name)?, "query", query, timeout)
    }

    /// Asks as [`Self::ask`] does, with the bytes of a sound file, which the runtime transcribes.
    pub fn ask_aloud(&self, name: Option<&str>, recording: &[u8], timeout: Duration) -> Result<Answer> {
        self.send_request(
            &self.choose(name)?,
            "voice",
            (recording.into(), Encoding::APPLICATION_OCTET_STREAM),
            timeout,
        )?
        .reply()
    }

    /// Erases a time span, or everything, from the runtime's memory.
    pub fn forget(&self, name: Option<&str>, forget: &Forget, timeout: Duration) -> Result<Forgotten> {
        forget.check()?;
        self.call(&self.choose(name)?, "forget", forget, timeout)
    }

    /// Lists the alerts that are set on the runtime.
    pub fn alerts(&self, name: Option<&str>, timeout: Duration) -> Result<Alerts> {
        self.call(&self.choose(name)?, "alerts", &(), timeout)
    }

    /// Cancels an alert or a watch, and returns whether there was one with that number.
    pub fn cancel(&self, name: Option<&str>, number: u64, timeout: Duration) -> Result<bool> {
        self.call(&self.choose(name)?, "cancel", &number, timeout)
    }

    /// Asks as [`Self::ask`] does, and then gives `each` the best object's box in every frame, until that returns
    /// `false` or the watch ends. While no frames come it is called with `None`, ten times a second.
    pub fn watch(
        &self,
        name: Option<&str>,
        query: &Query,
        timeout: Duration,
        answered: impl FnOnce(&Answer) -> Result<()>,
        mut each: impl FnMut(Option<&Watch>) -> Result<bool>,
    ) -> Result<()> {
        let name = self.choose(name)?;
        let boxes = self.session.declare_subscriber(format!("{ROOT}/{name}/watch")).with(RingChannel::new(BACKLOG));
        let boxes = boxes.wait().map_err(zenoh_error)?;
        let answer: Answer = self.call(&name, "query", &query.clone().watch(), timeout)?;
        let follow = || {
            answered(&answer)?;
            while let Some(number) = answer.watch {
                let sample = boxes.recv_timeout(POLL_INTERVAL).map_err(zenoh_error)?;
                if sample.is_none() {
                    self.choose(Some(&name))?;
                }
                let watch =
                    sample.and_then(|sample| serde_json::from_slice::<Watch>(&sample.payload().to_bytes()).ok());
                let watch = watch.filter(|watch| watch.watch == number);
                if !each(watch.as_ref())? || watch.is_some_and(|watch| watch.ended) {
                    break;
                }
            }
            Ok(())
        };
        let followed = follow();
        let cancelled =
            answer.watch.map(|watch| self.call::<bool>(&name, "cancel", &watch, DISCOVERY_TIMEOUT)).transpose();
        followed.and(cancelled.map(drop))
    }

    fn call<T: DeserializeOwned>(
        &self,
        name: &str,
        topic: &str,
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T> {
        self.send_request(name, topic, json(request)?, timeout)?.reply()
    }

    fn send_request(
        &self,
        name: &str,
        topic: &str,
        (payload, encoding): (Vec<u8>, Encoding),
        timeout: Duration,
    ) -> Result<PendingReply> {
        let session = self.session.clone();
        let key = format!("{ROOT}/{name}/{topic}");
        let token = self.token_key.clone();
        let payload = ZBytes::from(payload);
        let send = Box::new(move |timeout| {
            let get = session.get(&key).payload(payload.clone()).encoding(encoding.clone());
            get.attachment(&token).timeout(timeout).wait().map_err(zenoh_error)
        });
        Ok(PendingReply { name: name.into(), start: Instant::now(), replies: send(timeout)?, send, timeout })
    }

    /// Gives `take` the messages of the runtime `name` on `topics`, until the subscribers are dropped.
    pub(crate) fn subscribe(
        &self,
        name: &str,
        topics: &[&str],
        take: impl Fn(zenoh::sample::Sample) + Clone + Send + Sync + 'static,
    ) -> Result<Vec<zenoh::pubsub::Subscriber<()>>> {
        let subscribe =
            |topic| self.session.declare_subscriber(format!("{ROOT}/{name}/{topic}")).callback(take.clone()).wait();
        topics.iter().map(subscribe).collect::<Result<_, _>>().map_err(zenoh_error)
    }

    /// Gives `each` the name and the JSON of every message on `topics`, from the runtime `name` or from all, until it
    /// returns `false`.
    pub(crate) fn echo(
        &self,
        name: Option<&str>,
        topics: &[&str],
        mut each: impl FnMut(&str, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        if name.is_some() { self.choose(name).map(drop) } else { self.alive(None).map(drop) }?;
        let (sender, samples) = std::sync::mpsc::sync_channel(BACKLOG);
        let _subscribers = self.subscribe(name.unwrap_or("*"), topics, move |sample| drop(sender.try_send(sample)))?;
        for sample in samples {
            if !each(sample.key_expr().split('/').nth(1).unwrap_or_default(), &sample.payload().to_bytes())? {
                break;
            }
        }
        Ok(())
    }
}
