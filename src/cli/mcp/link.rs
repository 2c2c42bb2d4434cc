//! The MCP server's connection to a runtime, and the messages that it has received.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::Value;

use crate::{Client, Endpoints, Result};

/// How many motion events, and how many fired alerts, are kept for the planner.
const MAX_BUFFERED: usize = 32;

/// The latest messages from the runtime.
#[derive(Default)]
pub struct Inbox {
    /// The newest motion message, with the time of its arrival.
    motion: Option<(Instant, Value)>,
    pub events: VecDeque<Value>,
    pub fired_alerts: VecDeque<Value>,
}

impl Inbox {
    fn push(&mut self, message: Value) {
        let buffer = match message["type"].as_str() {
            Some("motion") => {
                self.motion = Some((Instant::now(), message));
                return;
            }
            Some("event") => &mut self.events,
            _ => &mut self.fired_alerts,
        };
        buffer.push_back(message);
        if buffer.len() > MAX_BUFFERED {
            buffer.pop_front();
        }
    }

    /// The newest motion message, unless it arrived before `time`.
    pub fn motion_since(&self, time: Instant) -> Option<&Value> {
        let (arrived, motion) = self.motion.as_ref()?;
        (*arrived >= time).then_some(motion)
    }
}

/// The inbox, as the zenoh subscribers and the tools share it.
#[derive(Default)]
struct SharedInbox {
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

/// A client, and the name of the runtime that it found.
pub struct Connection {
    pub client: Client,
    pub name: String,
    _subscribers: Vec<zenoh::pubsub::Subscriber<()>>,
}

/// Connects to a runtime on demand, so the runtime may start after the planner, or restart.
pub struct RuntimeLink {
    endpoints: Endpoints,
    name: Option<String>,
    pub timeout: Duration,
    connection: Mutex<Option<Arc<Connection>>>,
    shared: Arc<SharedInbox>,
}

impl RuntimeLink {
    pub fn new(endpoints: Endpoints, name: Option<String>, timeout: Duration) -> Self {
        Self { endpoints, name, timeout, connection: Mutex::default(), shared: Arc::default() }
    }

    /// The existing connection if its runtime is still alive, or else a new one.
    pub fn connection(&self) -> Result<Arc<Connection>> {
        let mut slot = self.connection.lock();
        let is_alive = |known: &Arc<Connection>| known.client.runtimes().is_ok_and(|names| names.contains(&known.name));
        if let Some(known) = slot.take().filter(is_alive) {
            return Ok(slot.insert(known).clone());
        }
        let client = Client::connect(&self.endpoints)?;
        let name = client.choose(self.name.as_deref())?;
        let shared = self.shared.clone();
        let _subscribers = client.subscribe(&name, &["motion", "event", "alert"], move |sample| {
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&sample.payload().to_bytes()) {
                shared.inbox.lock().push(message);
                shared.changed.notify_all();
            }
        })?;
        Ok(slot.insert(Arc::new(Connection { client, name, _subscribers })).clone())
    }

    /// Connects if need be, waits until `condition` holds or `timeout` has passed, and returns the locked inbox.
    pub fn wait_for(&self, timeout: Duration, condition: impl Fn(&Inbox) -> bool) -> Result<MutexGuard<'_, Inbox>> {
        self.connection()?;
        let mut inbox = self.shared.inbox.lock();
        self.shared.changed.wait_while_for(&mut inbox, |inbox| !condition(inbox), timeout);
        Ok(inbox)
    }
}
