//! A ROS 2 node on zenoh. It follows the graph, and speaks the dialects that its peers do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::Serialize;
use zenoh::Wait;
use zenoh::bytes::ZBytes;
use zenoh::liveliness::LivelinessToken;
use zenoh::qos::CongestionControl;
use zenoh::sample::SampleKind;

use super::graph::{Dialect, Endpoint, Identity, Peers, TOKENS};
use super::subscription::{Origin, Subscription};
use crate::client::error::zenoh_error;
use crate::message::ros::{self, Kind};
use crate::{Error, Result};

/// How often it polls for what no liveliness token announces.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A topic's publisher in one dialect.
struct DialectPublisher {
    publisher: zenoh::pubsub::Publisher<'static>,
    /// The publisher's GID for `rmw_zenoh`'s attachment. The bridge takes no attachment.
    id: Option<[u8; 16]>,
}

pub struct Publisher {
    topic: String,
    kind: Kind,
    wires: RwLock<Vec<DialectPublisher>>,
    sent: AtomicU64,
}

impl Publisher {
    pub fn put(&self, message: &impl Serialize) {
        let sequence = self.sent.fetch_add(1, Ordering::Relaxed) + 1;
        for DialectPublisher { publisher, id } in self.wires.read().iter() {
            let attachment = id.map(|id| {
                [&sequence.to_le_bytes()[..], &crate::frame::unix_ns().to_le_bytes(), &[id.len() as u8], &id].concat()
            });
            if let Err(error) = publisher.put(ros::encode(message)).attachment(attachment).wait() {
                tracing::debug!("a ROS message was not published: {error}");
            }
        }
    }
}

/// A topic without its first slash.
fn relative(topic: &str) -> Result<&str> {
    let relative = topic.strip_prefix('/').unwrap_or(topic);
    let is_name = |part: &str| {
        part.starts_with(|first: char| !first.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    match relative.split('/').all(is_name) {
        true => Ok(relative),
        false => Err(Error::Setting(format!("{topic:?} is not a ROS topic, such as /camera/image_raw"))),
    }
}

pub struct Node {
    session: zenoh::Session,
    identity: Identity,
    chosen: Dialect,
    spoken: BTreeSet<Dialect>,
    /// Every liveliness token in the graph. `changes` signals that the set has changed.
    graph: Arc<Mutex<BTreeSet<String>>>,
    changes: Receiver<()>,
    publishers: Vec<Arc<Publisher>>,
    subscriptions: Vec<Subscription>,
    tokens: BTreeMap<String, LivelinessToken>,
}

impl Node {
    /// `name` is sanitised into a valid node name. The node shows in the graph once it is [started](Self::start).
    pub fn new(session: &zenoh::Session, name: &str, chosen: Dialect, domain: u32) -> Result<Self> {
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if name.starts_with(|first: char| first.is_ascii_digit()) {
            name.insert(0, 'n');
        }
        let graph = Arc::<Mutex<BTreeSet<String>>>::default();
        let (changed, changes) = sync_channel(1);
        for pattern in TOKENS {
            let graph = graph.clone();
            let changed = changed.clone();
            let subscriber = session.liveliness().declare_subscriber(pattern).callback(move |token| {
                match token.kind() {
                    SampleKind::Put => graph.lock().insert(token.key_expr().to_string()),
                    SampleKind::Delete => graph.lock().remove(token.key_expr().as_str()),
                };
                let _ = changed.try_send(());
            });
            subscriber.history(true).background().wait().map_err(zenoh_error)?;
        }
        Ok(Self {
            session: session.clone(),
            identity: Identity { zid: session.zid().to_string(), domain, name },
            chosen,
            spoken: BTreeSet::new(),
            graph,
            changes,
            publishers: Vec::new(),
            subscriptions: Vec::new(),
            tokens: BTreeMap::new(),
        })
    }

    /// The full name of one of the node's own topics.
    pub fn own(&self, topic: &str) -> String {
        format!("/egosense/{}/{topic}", self.identity.name)
    }

    /// Declares a publisher on one of the node's own topics.
    pub fn publisher(&mut self, topic: &str, kind: Kind) -> Result<Arc<Publisher>> {
        let topic = relative(&self.own(topic))?.into();
        let publisher = Arc::new(Publisher { topic, kind, wires: RwLock::default(), sent: 0.into() });
        self.publishers.push(publisher.clone());
        Ok(publisher)
    }

    /// It takes any of `kinds`, with any hash. Until a publisher appears, the graph shows the first.
    pub fn subscribe(
        &mut self,
        topic: &str,
        kinds: &[Kind],
        origin: Origin,
        take: impl Fn(&ZBytes) + Send + Sync + 'static,
    ) -> Result<()> {
        let topic = relative(topic)?;
        let mut keys = Vec::new();
        keys.extend((self.chosen != Dialect::Bridge).then(|| format!("{}/{topic}/*/*", self.identity.domain)));
        keys.extend(matches!(self.chosen, Dialect::Auto | Dialect::Bridge).then(|| topic.into()));
        self.subscriptions.push(Subscription::open(&self.session, keys, topic, kinds, origin, take)?);
        Ok(())
    }

    /// Each publisher in one dialect, with its token.
    fn endpoints(&self, dialect: Dialect) -> impl Iterator<Item = (Endpoint, String)> {
        self.publishers.iter().zip(1..).map(move |(publisher, number)| {
            let endpoint = Endpoint::new(dialect, &publisher.topic, publisher.kind);
            let token = endpoint.token(&self.identity, "MP", number);
            (endpoint, token)
        })
    }

    fn declare_publishers(&mut self, dialects: BTreeSet<Dialect>) -> Result<()> {
        let mut wires = Vec::from_iter(self.publishers.iter().map(|_| Vec::new()));
        for &dialect in &dialects {
            for ((endpoint, token), wires) in self.endpoints(dialect).zip(&mut wires) {
                let publisher = self.session.declare_publisher(endpoint.key(self.identity.domain));
                let publisher =
                    publisher.congestion_control(CongestionControl::Drop).express(true).wait().map_err(zenoh_error)?;
                let id =
                    (dialect != Dialect::Bridge).then(|| xxhash_rust::xxh3::xxh3_128(token.as_bytes()).to_le_bytes());
                wires.push(DialectPublisher { publisher, id });
            }
        }
        for (publisher, mut wires) in self.publishers.iter().zip(wires) {
            // The old ones are undeclared outside the lock, which the motion lane takes.
            std::mem::swap(&mut *publisher.wires.write(), &mut wires);
        }
        self.spoken = dialects;
        Ok(())
    }

    fn announce(&mut self, peers: &Peers) -> Result<()> {
        let has_node = self.spoken.iter().any(|dialect| *dialect != Dialect::Bridge);
        let mut wanted = Vec::from_iter(has_node.then(|| self.identity.token("NN", 0)));
        for &dialect in &self.spoken {
            wanted.extend(self.endpoints(dialect).map(|(_, token)| token));
            for (subscription, number) in self.subscriptions.iter().zip(self.publishers.len() + 1..) {
                wanted.extend(subscription.endpoint(dialect, peers).map(|own| own.token(&self.identity, "MS", number)));
            }
        }
        self.tokens.retain(|key, _| wanted.contains(key));
        wanted.retain(|key| !self.tokens.contains_key(key));
        for key in wanted {
            self.tokens.insert(key.clone(), self.session.liveliness().declare_token(key).wait().map_err(zenoh_error)?);
        }
        Ok(())
    }

    /// Brings the node up to date with the graph. It gives what its peers speak, or what keeps messages from passing.
    fn sync_with_graph(&mut self) -> Result<String, String> {
        let tokens = self.graph.lock().clone();
        let peers = Peers::of(&self.session, &tokens, self.identity.domain);
        let dialects = match self.chosen {
            Dialect::Auto if !peers.dialects.is_empty() => peers.dialects.clone(),
            Dialect::Auto if !self.spoken.is_empty() => self.spoken.clone(),
            Dialect::Auto => [Dialect::Rmw].into(),
            chosen => [chosen].into(),
        };
        if dialects != self.spoken {
            self.declare_publishers(dialects).map_err(|error| error.to_string())?;
        }
        for subscription in &mut self.subscriptions {
            if self.spoken.contains(&Dialect::Bridge) {
                subscription.discover(&self.session, &peers);
            }
            subscription.fetch(&self.session, &peers);
        }
        self.announce(&peers).map_err(|error| error.to_string())?;
        let mistyped = self.subscriptions.iter().find_map(|subscription| subscription.fault(&peers));
        mistyped.map_or_else(|| peers.describe(self.chosen, self.identity.domain), Err)
    }

    /// Joins the graph, and follows it until the session closes. `report` is given each change of the node's fault.
    pub fn start(mut self, report: impl Fn(Option<String>) + Send + 'static) -> Result<()> {
        let mut last = None;
        let mut sync_with_graph = move |node: &mut Self| {
            let state = node.sync_with_graph();
            if last.as_ref() != Some(&state) && !node.session.is_closed() {
                match &state {
                    Ok(peers) => tracing::info!("ROS topics are under {}, and {peers}", node.own("")),
                    Err(fault) => tracing::warn!("{fault}"),
                }
                report(state.clone().err());
                last = Some(state);
            }
        };
        sync_with_graph(&mut self);
        let follow = move || {
            while !self.session.is_closed() {
                let _ = self.changes.recv_timeout(POLL_INTERVAL);
                sync_with_graph(&mut self);
            }
        };
        std::thread::Builder::new().name("ros".into()).spawn(follow).map(drop).map_err(Error::at("a new thread"))
    }
}
