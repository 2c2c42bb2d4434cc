//! Zenoh's errors, as the crate's.

use crate::Error;

/// The error's message, without the source file and line that zenoh appends.
pub fn cause(error: &dyn std::fmt::Display) -> String {
    error.to_string().split(" at /").next().unwrap_or_default().trim_end_matches(['.', '!']).into()
}

pub fn zenoh_error(error: zenoh::Error) -> Error {
    Error::Bus(format!("zenoh failed: {}", cause(&error)))
}
