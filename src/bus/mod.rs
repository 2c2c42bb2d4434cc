//! Zenoh: a runtime's keys, a client for them, glasses, and ROS 2.

mod client;
mod config;
mod fleet;
mod relay;
mod requests;
pub mod ros;
mod server;
mod uplink;

pub use client::Client;
pub use config::Endpoints;
pub(crate) use config::Role;
pub use relay::Relay;
pub use server::Bus;
pub use uplink::Uplink;
use zenoh::Wait;
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use crate::message::{MOST_RECORDING_BYTES, Message};
use crate::{Error, Result};

const ROOT: &str = "egosense";
/// Each [`Client`] has a liveliness token under this, so that its queries can be dropped when it goes.
const CLIENTS: &str = "egosense/@client";
/// The most bytes in any message. A raw 4K picture with alpha has 33 million.
const MOST_MESSAGE: usize = 64 << 20;

/// A name is one chunk of a key, and never a wildcard.
fn check_name(name: &str) -> Result<()> {
    if name.is_empty()
        || name.starts_with('@')
        || name.contains(['/', '*', '$', '?', '#'])
        || name.contains(char::is_control)
    {
        return Err(Error::Setting(format!(
            "the name {name:?} cannot be used: it must not be empty, start with @, or hold / * $ ? #"
        )));
    }
    Ok(())
}

/// Zenoh's messages end in the place in its source where they arose.
fn cause(error: &dyn std::fmt::Display) -> String {
    error.to_string().split(" at /").next().unwrap_or_default().trim_end_matches(['.', '!']).into()
}

fn failed(error: zenoh::Error) -> Error {
    Error::Bus(format!("zenoh failed: {}", cause(&error)))
}

/// Gives a session, and its endpoints in words.
fn open(endpoints: &Endpoints, role: Role) -> Result<(zenoh::Session, String)> {
    let config::Resolved { config, listen, connect, waits } = endpoints.resolve(role)?;
    let places = [&listen[..], &connect].concat().join(", ");
    if waits {
        tracing::info!("waiting for a router at {places}");
    }
    let explain = |cause: String| match role {
        Role::Requester if endpoints.config.is_none() && places.contains("tls/") => {
            format!("no runtime answers at {places}; give its certificate with --zenoh-config")
        }
        Role::Requester if endpoints.config.is_some() => {
            format!("no runtime answers at {places}, or it refuses this certificate or password")
        }
        Role::Requester => {
            format!(
                "no runtime answers at {places}; start one with `egosense run SOURCE`, or use --source FILE or --memory DIR"
            )
        }
        Role::Guest { .. } if waits => {
            format!("no router answers at {places}; start rmw_zenohd or the bridge, or name it with --connect")
        }
        _ if cause.contains("in use") => format!(
            "cannot listen on {}: the port is in use; stop what holds it, or choose another with --listen",
            listen.join(", ")
        ),
        _ => format!("cannot use {places}: {cause}"),
    };
    let session = zenoh::open(config).wait().map_err(|error| Error::Bus(explain(cause(&error))))?;
    Ok((session, places))
}

/// A subscriber that does not keep up loses messages; it never holds a lane back.
fn publisher(session: &zenoh::Session, key: String, priority: Priority) -> Result<Publisher<'static>> {
    let builder = session.declare_publisher(key).encoding(Encoding::APPLICATION_JSON);
    builder.congestion_control(CongestionControl::Drop).priority(priority).express(true).wait().map_err(failed)
}

fn put(publisher: &Publisher, message: &impl Message) {
    // Zenoh takes the bytes for its own, so they cannot come from a pool.
    let mut bytes = Vec::with_capacity(512);
    message.write_json(&mut bytes);
    if let Err(error) = publisher.put(bytes).wait() {
        tracing::debug!("a message was not published: {error}");
    }
}

/// Sound travels as 16-bit little-endian samples.
fn to_pcm(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes()).collect()
}

fn from_pcm(payload: &ZBytes) -> Option<Vec<f32>> {
    let sample = |&value: &[u8; 2]| f32::from(i16::from_le_bytes(value)) / 32768.0;
    (payload.len().is_multiple_of(2) && payload.len() <= MOST_RECORDING_BYTES)
        .then(|| payload.to_bytes().as_chunks().0.iter().map(sample).collect())
}
