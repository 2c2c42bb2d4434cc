//! A runtime on zenoh.

use std::sync::Arc;

use zenoh::Wait;
use zenoh::pubsub::Publisher;
use zenoh::qos::Priority;

use super::publish::{self, put};
use crate::client::error::zenoh_error;
use crate::client::session::{ROOT, check_name, open};
use crate::client::{Endpoints, Role};
use crate::message::{Alert, Status, Tracks, Watch};
use crate::{Answer, Event, Handle, Motion, Result, Sink, Source};

struct Inner {
    session: zenoh::Session,
    prefix: String,
    endpoints_text: String,
    motion: Publisher<'static>,
    event: Publisher<'static>,
    answer: Publisher<'static>,
    watch: Publisher<'static>,
    tracks: Publisher<'static>,
    alert: Publisher<'static>,
    status: Publisher<'static>,
    alive: parking_lot::Mutex<Option<zenoh::liveliness::LivelinessToken>>,
}

/// Publishes a runtime's messages under `egosense/NAME`. Give a clone to
/// [`Runtime::start`](crate::Runtime::start) as its sink, then call [`Bus::serve`].
#[derive(Clone)]
pub struct Bus(Arc<Inner>);

impl Bus {
    /// Opens a zenoh session for the runtime `name`. It fails if an endpoint to listen on is taken.
    pub fn open(name: &str, endpoints: &Endpoints) -> Result<Self> {
        Self::open_as(name, endpoints, Role::Server)
    }

    pub(crate) fn open_as(name: &str, endpoints: &Endpoints, role: Role) -> Result<Self> {
        check_name(name)?;
        let (session, endpoints_text) = open(endpoints, role)?;
        Self::on(session, endpoints_text, name)
    }

    /// Returns a bus with another name on the same session, for [`Runtime::beside`](crate::Runtime::beside).
    pub fn beside(&self, name: &str) -> Result<Self> {
        check_name(name)?;
        Self::on(self.0.session.clone(), self.0.endpoints_text.clone(), name)
    }

    pub(super) fn session(&self) -> &zenoh::Session {
        &self.0.session
    }

    pub(super) fn name(&self) -> &str {
        &self.0.prefix[ROOT.len() + 1..]
    }

    /// Subscribes to a `zenoh:KEY` source, so that a runtime can start on it. It leaves any other source alone.
    pub fn receive(&self, source: &Source) -> Result<()> {
        if let Source::Zenoh(subscription) = source {
            super::frames::receive(&self.0.session, subscription)
        } else {
            Ok(())
        }
    }

    fn on(session: zenoh::Session, endpoints_text: String, name: &str) -> Result<Self> {
        let prefix = format!("{ROOT}/{name}");
        let publisher = |topic: &str, priority| publish::publisher(&session, format!("{prefix}/{topic}"), priority);
        Ok(Self(Arc::new(Inner {
            motion: publisher("motion", Priority::RealTime)?,
            watch: publisher("watch", Priority::InteractiveHigh)?,
            tracks: publisher("tracks", Priority::InteractiveHigh)?,
            alert: publisher("alert", Priority::DataHigh)?,
            event: publisher("event", Priority::DataHigh)?,
            answer: publisher("answer", Priority::Data)?,
            status: publisher("status", Priority::DataLow)?,
            alive: None.into(),
            session,
            prefix,
            endpoints_text,
        })))
    }

    /// Takes queries for `runtime`, and tells clients that it is alive. It does so until [`Bus::close`].
    pub fn serve(&self, runtime: Handle) -> Result<()> {
        super::requests::serve(&self.0.session, &self.0.prefix, &runtime)?;
        *self.0.alive.lock() =
            Some(self.0.session.liveliness().declare_token(self.0.prefix.clone()).wait().map_err(zenoh_error)?);
        tracing::info!("serving {} at {}", self.0.prefix, self.0.endpoints_text);
        Ok(())
    }

    /// Withdraws the liveliness token, and closes the session.
    pub fn close(&self) -> Result<()> {
        self.0.alive.lock().take();
        self.0.session.close().wait().map_err(zenoh_error)
    }
}

impl Sink for Bus {
    fn reads_data(&self) -> bool {
        false
    }

    fn motion(&self, motion: &Motion) {
        put(&self.0.motion, motion);
    }

    fn event(&self, event: &Event) {
        put(&self.0.event, event);
    }

    fn answer(&self, answer: &Answer) {
        put(&self.0.answer, answer);
    }

    fn watch(&self, watch: &Watch) {
        put(&self.0.watch, watch);
    }

    fn tracks(&self, tracks: &Tracks) {
        put(&self.0.tracks, tracks);
    }

    fn alert(&self, alert: &Alert) {
        put(&self.0.alert, alert);
    }

    fn status(&self, status: &Status) {
        put(&self.0.status, status);
    }
}
