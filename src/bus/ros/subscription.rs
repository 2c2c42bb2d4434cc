//! A subscription to one topic, from publishers whose type and dialect are learnt as they appear.

use std::sync::Arc;

use parking_lot::Mutex;
use zenoh::Wait;
use zenoh::bytes::ZBytes;
use zenoh::query::{ConsolidationMode, QueryTarget, ReplyKeyExpr};
use zenoh::sample::Sample;

use super::graph::{Dialect, Endpoint, Peers, REPLY_TIMEOUT};
use crate::Result;
use crate::client::error::zenoh_error;
use crate::message::ros::Kind;

/// Who publishes a topic, and how.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// Anyone may, since it is one of the node's own.
    Clients,
    Stream,
    /// Transient-local: its last messages may have been sent long ago.
    Latched,
}

/// What the messages so far have shown.
#[derive(Default)]
struct Traffic {
    has_come: bool,
    wrong_type: Option<String>,
}

pub struct Subscription {
    topic: String,
    kinds: Vec<Kind>,
    origin: Origin,
    /// The zenoh keys of its messages, in the dialects that may be spoken.
    keys: Vec<String>,
    receive: Arc<dyn Fn(&Sample) + Send + Sync>,
    traffic: Arc<Mutex<Traffic>>,
    /// A DDS writer that only the bridge's admin space shows.
    writer: Option<Endpoint>,
    /// The tokens of the publishers whose latched messages were last asked for.
    fetched_from: Vec<String>,
}

impl Subscription {
    /// `take` gets the messages of any of `kinds`; and through the bridge, whose keys name no type, those of any other.
    pub fn open(
        session: &zenoh::Session,
        keys: Vec<String>,
        topic: &str,
        kinds: &[Kind],
        origin: Origin,
        take: impl Fn(&ZBytes) + Send + Sync + 'static,
    ) -> Result<Self> {
        let traffic = Arc::<Mutex<Traffic>>::default();
        let theirs = traffic.clone();
        let accepted = kinds.to_vec();
        let receive = Arc::new(move |sample: &Sample| {
            let type_name = sample.key_expr().split('/').find(|chunk| chunk.contains("::"));
            let wrong_type = type_name.filter(|name| !accepted.iter().any(|kind| kind.is(name)));
            *theirs.lock() = Traffic { has_come: wrong_type.is_none(), wrong_type: wrong_type.map(String::from) };
            if wrong_type.is_none() {
                take(sample.payload());
            }
        });
        for key in &keys {
            let receive = receive.clone();
            let subscriber = session.declare_subscriber(key.clone()).callback(move |sample| receive(&sample));
            subscriber.background().wait().map_err(zenoh_error)?;
        }
        let topic = topic.into();
        let kinds = kinds.into();
        Ok(Self { topic, kinds, origin, keys, receive, traffic, writer: None, fetched_from: Vec::new() })
    }

    fn publishers<'a>(&'a self, peers: &'a Peers) -> impl Iterator<Item = &'a Endpoint> {
        let with_tokens = peers.publishers.iter().map(|(_, publisher)| publisher);
        with_tokens.filter(|publisher| publisher.topic == self.topic).chain(&self.writer)
    }

    fn takes(&self, publisher: &Endpoint) -> bool {
        self.kinds.iter().any(|kind| kind.is(&publisher.type_name))
    }

    /// Asks the bridge about writers that have no token.
    pub fn discover(&mut self, session: &zenoh::Session, peers: &Peers) {
        if self.origin != Origin::Clients && !self.publishers(peers).any(|publisher| self.takes(publisher)) {
            self.writer = Endpoint::ask_bridge(session, &self.topic);
        }
    }

    /// Asks the publishers' caches for latched messages, until one has come and whenever the publishers change.
    pub fn fetch(&mut self, session: &zenoh::Session, peers: &Peers) {
        let own = peers.publishers.iter().filter(|(_, publisher)| publisher.topic == self.topic);
        let publishers = Vec::from_iter(own.map(|(token, _)| token.clone()));
        if self.origin != Origin::Latched || (self.traffic.lock().has_come && publishers == self.fetched_from) {
            return;
        }
        self.fetched_from = publishers;
        for key in &self.keys {
            let receive = self.receive.clone();
            let query = session.get(format!("{key}/@adv/**")).target(QueryTarget::All).timeout(REPLY_TIMEOUT);
            let query = query.accept_replies(ReplyKeyExpr::Any).consolidation(ConsolidationMode::None);
            let _ = query.callback(move |reply| reply.result().into_iter().for_each(|sample| receive(sample))).wait();
        }
    }

    /// How it should show in the graph. The newest `rmw_zenoh` sends only to a subscription of the publisher's own type.
    pub fn endpoint(&self, dialect: Dialect, peers: &Peers) -> Option<Endpoint> {
        let publisher = self.publishers(peers).find(|publisher| publisher.dialect == dialect && self.takes(publisher));
        // The bridge keeps the first type and QoS that it hears of for a topic, so a wrong guess would block it for all.
        let may_guess = dialect != Dialect::Bridge || self.origin == Origin::Clients;
        publisher.cloned().or_else(|| may_guess.then(|| Endpoint::new(dialect, &self.topic, self.kinds[0])))
    }

    pub fn fault(&self, peers: &Peers) -> Option<String> {
        let announced = self.publishers(peers).next().filter(|_| !self.publishers(peers).any(|one| self.takes(one)));
        let wrong = self.traffic.lock().wrong_type.clone().or(announced.map(|publisher| publisher.type_name.clone()))?;
        let wrong = wrong.trim_end_matches('_').rsplit([':', '/']).next().unwrap_or_default();
        let wanted = Vec::from_iter(self.kinds.iter().map(|kind| kind.name)).join(" or ");
        Some(format!("/{} carries {wrong}, which is not read; it must be {wanted}", self.topic))
    }
}
