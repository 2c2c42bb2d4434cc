//! What glasses and a runtime agree on for `zenoh:KEY`: the key, and the attachments of frames and speech.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A frame's attachment, in JSON. A frame may come without one.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Stamps {
    /// Seconds, on a monotonic clock.
    pub t: Option<f64>,
    pub stamp_ns: Option<u64>,
}

/// Speech's attachment, in JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct SpeechFormat {
    pub rate: u32,
}

pub(super) fn check_key(key: &str) -> Result<()> {
    match zenoh::key_expr::keyexpr::new(key) {
        Ok(parsed) if !parsed.contains('*') => Ok(()),
        _ => Err(Error::Source(format!("{key:?} is not a zenoh key without wildcards, such as glasses/anna"))),
    }
}
