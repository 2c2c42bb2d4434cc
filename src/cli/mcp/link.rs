//! The MCP server's connection to a runtime, and what it has heard on it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde_json::Value;

use crate::{Client, Endpoints, Error, Result};

/// Movements, and alerts that have fired, that are kept for the planner.
const MOST_KEPT: usize = 32;

#[derive(Default)]
pub struct Heard {
    pub motion: Option<(Instant, Value)>,
    pub events: VecDeque<Value>,
    pub fired: VecDeque<Value>,
}

impl Heard {
    fn take(&mut self, message: Value) {
        let list = match message["type"].as_str() {
            Some("motion") => return self.motion = Some((Instant::now(), message)),
            Some("event") => &mut self.events,
            _ => &mut self.fired,
        };
        list.push_back(message);
        list.drain(..list.len().saturating_sub(MOST_KEPT));
    }
}

/// A client, and the runtime that it found.
pub struct Connection {
    pub client: Client,
    pub name: String,
    _subscribers: Vec<zenoh::pubsub::Subscriber<()>>,
}

/// It connects when it is needed, so the runtime may start later than the planner, or start again.
pub struct Link {
    endpoints: Endpoints,
    name: Option<String>,
    pub timeout: Duration,
    connection: Mutex<Option<Arc<Connection>>>,
    heard: Arc<(Mutex<Heard>, Condvar)>,
}

impl Link {
    pub fn new(endpoints: Endpoints, name: Option<String>, timeout: Duration) -> Self {
        Self { endpoints, name, timeout, connection: Mutex::default(), heard: Arc::default() }
    }

    pub fn connection(&self) -> Result<Arc<Connection>> {
        let mut slot = self.connection.lock();
        let is_alive = |known: &Arc<Connection>| known.client.runtimes().is_ok_and(|names| names.contains(&known.name));
        if let Some(known) = slot.take().filter(is_alive) {
            return Ok(slot.insert(known).clone());
        }
        let client = Client::connect(&self.endpoints)?;
        let name = client.choose(self.name.as_deref())?;
        let heard = self.heard.clone();
        let _subscribers = client.subscribe(&name, &["motion", "event", "alert"], move |sample| {
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&sample.payload().to_bytes()) {
                heard.0.lock().take(message);
                heard.1.notify_all();
            }
        })?;
        Ok(slot.insert(Arc::new(Connection { client, name, _subscribers })).clone())
    }

    /// Waits up to `patience` for `is_enough`, and then gives `read` what has been heard.
    pub fn listen<T>(
        &self,
        patience: Duration,
        is_enough: impl Fn(&Heard) -> bool,
        read: impl FnOnce(&mut Heard) -> T,
    ) -> Result<T, Error> {
        self.connection()?;
        let mut heard = self.heard.0.lock();
        self.heard.1.wait_while_for(&mut heard, |heard| !is_enough(heard), patience);
        Ok(read(&mut heard))
    }
}
