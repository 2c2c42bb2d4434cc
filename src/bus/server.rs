//! A runtime on zenoh.

use std::sync::Arc;

use zenoh::Wait;
use zenoh::bytes::Encoding;
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use super::{DEFAULT_ENDPOINT, Endpoints, ROOT, check_name, failed, open};
use crate::message::{Message, Status};
use crate::{Answer, Event, Handle, Motion, Query, Result, Sink};

/// Larger than any query within the length limit, with its id.
const MOST_PAYLOAD: usize = 16 << 10;

struct Inner {
    session: zenoh::Session,
    prefix: String,
    places: String,
    motion: Publisher<'static>,
    event: Publisher<'static>,
    answer: Publisher<'static>,
    status: Publisher<'static>,
    alive: parking_lot::Mutex<Option<zenoh::liveliness::LivelinessToken>>,
}

/// Publishes a runtime's messages under `egosense/NAME`. Give a clone to
/// [`Runtime::start`](crate::Runtime::start) as its sink, then call [`Bus::serve`].
#[derive(Clone)]
pub struct Bus(Arc<Inner>);

impl Bus {
    /// Fails if an endpoint to listen on is taken.
    pub fn open(name: &str, endpoints: &Endpoints) -> Result<Self> {
        check_name(name)?;
        let Endpoints { listen, connect } = endpoints;
        let listen = if listen.is_empty() && connect.is_empty() { &vec![DEFAULT_ENDPOINT.into()] } else { listen };
        let session = open("peer", listen, connect, |cause| match cause.contains("in use") {
            true => format!(
                "cannot listen on {}: the port is in use; stop what holds it, or choose another with --listen",
                listen.join(", ")
            ),
            false => format!("cannot listen on {}: {cause}", listen.join(", ")),
        })?;
        let (prefix, places) = (format!("{ROOT}/{name}"), [&listen[..], connect].concat().join(", "));
        // A subscriber that does not keep up loses messages; it never holds a lane back.
        let publisher = |topic: &str, priority| {
            let builder = session.declare_publisher(format!("{prefix}/{topic}")).encoding(Encoding::APPLICATION_JSON);
            builder.congestion_control(CongestionControl::Drop).priority(priority).express(true).wait().map_err(failed)
        };
        let (motion, event, answer, status) = (
            publisher("motion", Priority::RealTime)?,
            publisher("event", Priority::DataHigh)?,
            publisher("answer", Priority::Data)?,
            publisher("status", Priority::DataLow)?,
        );
        Ok(Self(Arc::new(Inner { session, prefix, places, motion, event, answer, status, alive: None.into() })))
    }

    /// Takes queries for `runtime`, and tells clients that it is alive. It does so until [`Bus::close`].
    pub fn serve(&self, runtime: Handle) -> Result<()> {
        let key = format!("{}/query", self.0.prefix);
        let queryable = self.0.session.declare_queryable(key.clone()).callback(move |request| {
            let payload = request.payload().filter(|payload| !payload.is_empty());
            let query = match payload.map(|payload| payload.len()) {
                Some(bytes) if bytes > MOST_PAYLOAD => Err(Box::new(Answer {
                    text: format!("the query has {bytes} bytes; the limit is {MOST_PAYLOAD}"),
                    ..Answer::default()
                })),
                _ => Query::from_payload(&payload.map(|payload| payload.to_bytes()).unwrap_or_default()),
            };
            let key = key.clone();
            let reply = move |answer: Answer| {
                if let Err(error) = request.reply(key, answer.to_json()).encoding(Encoding::APPLICATION_JSON).wait() {
                    tracing::debug!("a reply was not sent: {error}");
                }
            };
            match query {
                Ok(query) => runtime.submit(query, reply),
                Err(refusal) => reply(*refusal),
            }
        });
        queryable.background().wait().map_err(failed)?;
        *self.0.alive.lock() =
            Some(self.0.session.liveliness().declare_token(self.0.prefix.clone()).wait().map_err(failed)?);
        tracing::info!("serving {} at {}", self.0.prefix, self.0.places);
        Ok(())
    }

    /// Leaves the network.
    pub fn close(&self) -> Result<()> {
        self.0.alive.lock().take();
        self.0.session.close().wait().map_err(failed)
    }
}

fn put(publisher: &Publisher, message: &impl Message) {
    // Zenoh takes the bytes for its own, so they cannot come from a pool.
    let mut bytes = Vec::with_capacity(512);
    message.write_json(&mut bytes);
    if let Err(error) = publisher.put(bytes).wait() {
        tracing::debug!("a message was not published: {error}");
    }
}

impl Sink for Bus {
    fn motion(&self, motion: &Motion) {
        put(&self.0.motion, motion);
    }

    fn event(&self, event: &Event) {
        put(&self.0.event, event);
    }

    fn answer(&self, answer: &Answer) {
        put(&self.0.answer, answer);
    }

    fn status(&self, status: &Status) {
        put(&self.0.status, status);
    }
}
