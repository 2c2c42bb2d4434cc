//! How messages and audio are put on zenoh.

use zenoh::Wait;
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};

use crate::Result;
use crate::client::error::zenoh_error;
use crate::message::{MAX_RECORDING_BYTES, Message};

/// A subscriber that does not keep up loses messages; it never holds a lane back.
pub fn publisher(session: &zenoh::Session, key: String, priority: Priority) -> Result<Publisher<'static>> {
    let builder = session.declare_publisher(key).encoding(Encoding::APPLICATION_JSON);
    builder.congestion_control(CongestionControl::Drop).priority(priority).express(true).wait().map_err(zenoh_error)
}

pub fn put(publisher: &Publisher, message: &impl Message) {
    // Zenoh takes the bytes for its own, so they cannot come from a pool.
    let mut bytes = Vec::with_capacity(512);
    message.write_json(&mut bytes);
    if let Err(error) = publisher.put(bytes).wait() {
        tracing::debug!("a message was not published: {error}");
    }
}

/// Sound travels as 16-bit little-endian samples.
pub fn to_pcm(samples: &[f32]) -> Vec<u8> {
    samples.iter().flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes()).collect()
}

pub fn from_pcm(payload: &ZBytes) -> Option<Vec<f32>> {
    let sample = |&value: &[u8; 2]| f32::from(i16::from_le_bytes(value)) / 32768.0;
    (payload.len().is_multiple_of(2) && payload.len() <= MAX_RECORDING_BYTES)
        .then(|| payload.to_bytes().as_chunks().0.iter().map(sample).collect())
}
