//! The zenoh session and the key space, which clients and runtimes share.

use zenoh::Wait;

use super::endpoints::{Endpoints, Resolved, Role};
use super::error::cause;
use crate::{Error, Result};

/// The first chunk of every runtime's keys.
pub const ROOT: &str = "egosense";
/// Each client has a liveliness token under this, so that its queries can be dropped when it goes.
pub const CLIENTS: &str = "egosense/@client";

/// A runtime's name is one chunk of a key, and never a wildcard.
pub fn check_name(name: &str) -> Result<()> {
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

/// Opens a session. It also returns the endpoints as text, for messages.
pub fn open(endpoints: &Endpoints, role: Role) -> Result<(zenoh::Session, String)> {
    let Resolved { config, listen, connect, waits } = endpoints.resolve(role)?;
    let endpoints_text = [&listen[..], &connect].concat().join(", ");
    if waits {
        tracing::info!("waiting for a router at {endpoints_text}");
    }
    let explain = |cause: String| match role {
        Role::Client if endpoints.config.is_none() && endpoints_text.contains("tls/") => {
            format!("no runtime answers at {endpoints_text}; give its certificate with --zenoh-config")
        }
        Role::Client if endpoints.config.is_some() => {
            format!("no runtime answers at {endpoints_text}, or it refuses this certificate or password")
        }
        Role::Client => {
            format!(
                "no runtime answers at {endpoints_text}; start one with `egosense run SOURCE`, or use --source FILE or --memory DIR"
            )
        }
        Role::Guest { .. } if waits => {
            format!("no router answers at {endpoints_text}; start rmw_zenohd or the bridge, or name it with --connect")
        }
        _ if cause.contains("in use") => format!(
            "cannot listen on {}: the port is in use; stop what holds it, or choose another with --listen",
            listen.join(", ")
        ),
        _ => format!("cannot use {endpoints_text}: {cause}"),
    };
    let session = zenoh::open(config).wait().map_err(|error| Error::Bus(explain(cause(&error))))?;
    Ok((session, endpoints_text))
}
