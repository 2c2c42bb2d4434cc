//! ROS's graph, as the liveliness tokens of `rmw_zenoh` and of the bridge show it, and our own tokens in it.

use std::collections::BTreeSet;
use std::time::Duration;

use zenoh::Wait;

use crate::Result;
use crate::client::error::zenoh_error;
use crate::message::ros::Kind;

/// The tokens of `rmw_zenoh` in every domain, and those of bridges.
pub const TOKENS: [&str; 2] = ["@ros2_lv/**", "@/*/@ros2_lv/**"];
/// How long a peer may take to reply.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
const NAMESPACE: &str = "%egosense";
const NO_HASH: &str = "TypeHashNotSupported";

/// How ROS 2 topics are mapped to zenoh keys. The mappings are not compatible with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Dialect {
    /// Each of these that a peer is seen to speak.
    Auto,
    /// rmw_zenoh on Jazzy, from 0.2.4, or on a later ROS.
    Rmw,
    /// rmw_zenoh on Humble, from 0.1.2, which has no type hashes.
    Humble,
    /// zenoh-bridge-ros2dds.
    Bridge,
}

/// The first entry that any bridge has under `key`.
fn ask_admin_space(session: &zenoh::Session, key: &str) -> Option<serde_json::Value> {
    let replies = session.get(format!("@/*/ros2/{key}")).timeout(REPLY_TIMEOUT).wait().ok()?;
    let reply = replies.iter().find_map(|reply| reply.into_result().ok())?;
    serde_json::from_slice(&reply.payload().to_bytes()).ok()
}

/// A publisher or a subscription.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    pub dialect: Dialect,
    /// Without its first slash.
    pub topic: String,
    /// In the dialect's own form.
    pub type_name: String,
    /// It may be empty for the bridge.
    pub hash: String,
    pub is_reliable: bool,
    pub is_latched: bool,
}

/// Our node, in ROS's graph.
pub struct Identity {
    pub zid: String,
    pub domain: u32,
    pub name: String,
}

impl Identity {
    /// `entity` is `NN` for the node itself, whose `number` is 0.
    pub fn token(&self, entity: &str, number: usize) -> String {
        let Self { zid, domain, name } = self;
        // Several nodes may share a session, and their numbers must differ.
        let node = u64::from(xxhash_rust::xxh3::xxh3_64(name.as_bytes()) as u32) << 8;
        format!("@ros2_lv/{domain}/{zid}/{node}/{}/{entity}/%/{NAMESPACE}/{name}", node + number as u64)
    }
}

impl Endpoint {
    /// A reliable, volatile endpoint with the type hash that is built in.
    pub fn new(dialect: Dialect, topic: &str, Kind { package, name, hash }: Kind) -> Self {
        let type_name = match dialect {
            Dialect::Bridge => format!("{package}/msg/{name}"),
            _ => format!("{package}::msg::dds_::{name}_"),
        };
        let hash = if dialect == Dialect::Humble { NO_HASH.into() } else { format!("RIHS01_{hash}") };
        Self { dialect, topic: topic.into(), type_name, hash, is_reliable: true, is_latched: false }
    }

    /// The key of its messages.
    pub fn key(&self, domain: u32) -> String {
        let Self { dialect, topic, type_name, hash, .. } = self;
        if *dialect == Dialect::Bridge { topic.clone() } else { format!("{domain}/{topic}/{type_name}/{hash}") }
    }

    /// `entity` is `MP` for a publisher and `MS` for a subscription. The history is of the last ten messages.
    pub fn token(&self, node: &Identity, entity: &str, number: usize) -> String {
        let Self { dialect, topic, type_name, hash, is_reliable, is_latched } = self;
        if *dialect == Dialect::Bridge {
            let [topic, type_name] = [topic, type_name].map(|text| text.replace('/', "§"));
            let [reliability, durability] = [*is_reliable, *is_latched].map(u8::from);
            let user_data = if hash.is_empty() { String::new() } else { format!(":typehash={hash};") };
            return format!(
                "@/{}/@ros2_lv/{entity}/{topic}/{type_name}/:{reliability}:{durability}:0,10{user_data}",
                node.zid
            );
        }
        // A volatile subscription at best effort matches any publisher.
        let reliability = if entity == "MP" { 1 } else { 2 };
        let start = node.token(entity, 2 * number + usize::from(*dialect == Dialect::Humble));
        format!("{start}/%{}/{type_name}/{hash}/{reliability}:2:1,10:,:,:,,", topic.replace('/', "%"))
    }

    /// A DDS writer that is not of a ROS node has no token, but the bridge lists it in its admin space.
    pub fn ask_bridge(session: &zenoh::Session, topic: &str) -> Option<Self> {
        let writer = ask_admin_space(session, &format!("dds/*/writer/*/rt/{topic}"))?;
        Some(Self {
            dialect: Dialect::Bridge,
            topic: topic.into(),
            type_name: writer["type_name"].as_str()?.trim_end_matches('_').replace("::dds_", "").replace("::", "/"),
            hash: String::new(),
            is_reliable: writer["qos"]["reliability"]["kind"] != "BEST_EFFORT",
            is_latched: writer["qos"]["durability"]["kind"] == "TRANSIENT_LOCAL",
        })
    }
}

/// The peers in one domain. Other egosense runtimes are left out, since their dialect is itself a guess.
#[derive(Default)]
pub struct Peers {
    /// A node shows its dialect only by its topics.
    has_nodes: bool,
    pub dialects: BTreeSet<Dialect>,
    /// Each publisher, with its liveliness token.
    pub publishers: Vec<(String, Endpoint)>,
    other_domains: BTreeSet<u32>,
    /// The zenoh ids of bridges, and of all that announce a topic as a bridge does.
    bridges: BTreeSet<String>,
    announcers: BTreeSet<String>,
    /// The only peers are bridges, and no DDS participant is behind them.
    is_bridge_alone: bool,
}

impl Peers {
    pub fn of(session: &zenoh::Session, tokens: &BTreeSet<String>, domain: u32) -> Self {
        let mut peers = Self::default();
        tokens.iter().for_each(|token| peers.add(token, domain));
        let is_quiet = !peers.has_nodes && !peers.bridges.is_empty() && peers.bridges.is_disjoint(&peers.announcers);
        peers.is_bridge_alone = is_quiet && ask_admin_space(session, "dds/*").is_none();
        peers
    }

    /// Queries the liveliness tokens that exist now.
    pub fn ask(session: &zenoh::Session, domain: u32) -> Result<Self> {
        let mut tokens = BTreeSet::new();
        for pattern in TOKENS {
            let replies = session.liveliness().get(pattern).timeout(REPLY_TIMEOUT).wait().map_err(zenoh_error)?;
            tokens.extend(replies.iter().filter_map(|reply| Some(reply.result().ok()?.key_expr().to_string())));
        }
        Ok(Self::of(session, &tokens, domain))
    }

    fn add(&mut self, token: &str, domain: u32) {
        match Vec::from_iter(token.split('/'))[..] {
            ["@", zid, "@ros2_lv"] => {
                self.bridges.insert(zid.into());
                self.dialects.insert(Dialect::Bridge);
            }
            ["@", zid, "@ros2_lv", "MP", topic, type_name, qos] => {
                self.announcers.insert(zid.into());
                let policy = |index| qos.split(':').nth(index);
                let publisher = Endpoint {
                    dialect: Dialect::Bridge,
                    topic: topic.replace('§', "/"),
                    type_name: type_name.replace('§', "/"),
                    hash: String::new(),
                    is_reliable: policy(1) != Some("0"),
                    is_latched: policy(2) == Some("1"),
                };
                self.publishers.push((token.into(), publisher));
            }
            ["@ros2_lv", theirs, _, _, _, entity, _, namespace, _, ref about @ ..] if namespace != NAMESPACE => {
                if theirs.parse() != Ok(domain) {
                    return self.other_domains.extend(theirs.parse::<u32>());
                }
                self.has_nodes = true;
                let [topic, type_name, hash, ..] = *about else { return };
                let dialect = if hash.starts_with("RIHS01_") { Dialect::Rmw } else { Dialect::Humble };
                self.dialects.insert(dialect);
                let topic = topic.trim_start_matches('%').replace('%', "/");
                let type_name = type_name.into();
                let hash = hash.into();
                let publisher = Endpoint { dialect, topic, type_name, hash, is_reliable: true, is_latched: false };
                self.publishers.extend((entity == "MP").then(|| (token.into(), publisher)));
            }
            _ => {}
        }
    }

    /// What they speak, or why nothing that is published in `chosen` would reach them.
    pub fn describe(&self, chosen: Dialect, domain: u32) -> Result<String, String> {
        let name = |dialect: &Dialect| format!("{dialect:?}").to_lowercase();
        let spoken = Vec::from_iter(self.dialects.iter().map(name)).join(" and ");
        match self.other_domains.first() {
            _ if self.is_bridge_alone => {
                Err("no ROS peer is seen behind the bridge; check that it has the robot's ROS_DOMAIN_ID".into())
            }
            _ if self.dialects.iter().any(|dialect| [*dialect, Dialect::Auto].contains(&chosen)) => {
                Ok(format!("its peers speak the {spoken} dialect"))
            }
            _ if !spoken.is_empty() => {
                Err(format!("no ROS peer speaks the {} dialect, but {spoken}; use --ros auto", name(&chosen)))
            }
            _ if self.has_nodes => Ok("its peers have no topics yet".into()),
            Some(other) => {
                Err(format!("no ROS peer is seen in domain {domain}, but some are in {other}; set --ros-domain"))
            }
            None => Err("no ROS peer is seen; start nodes with rmw_zenoh, or zenoh-bridge-ros2dds beside DDS".into()),
        }
    }
}
