//! The interface that each storage format implements: MCAP, SQLite and ROS 1.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use super::protobuf;
use crate::message::ros::{self, Kind};

/// The most bytes in a chunk or a message, once it is decompressed.
pub const MAX_RECORD_BYTES: usize = 256 << 20;

pub struct Topic {
    pub name: String,
    pub type_name: String,
    /// `cdr`, `ros1` or `protobuf`, if it can be read.
    pub serialisation: String,
    /// Whether it belongs to a recording that `run --record` wrote.
    pub is_own_recording: bool,
}

impl Topic {
    pub fn is_any(&self, kinds: &[Kind]) -> bool {
        match &*self.serialisation {
            "cdr" | "ros1" => kinds.iter().any(|kind| kind.is(&self.type_name)),
            "protobuf" => protobuf::is_picture(&self.type_name) && kinds.contains(&ros::COMPRESSED_IMAGE),
            _ => false,
        }
    }

    /// Compares names, with or without the leading slash.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.trim_start_matches('/') == name.trim_start_matches('/')
    }
}

pub struct Message {
    pub topic: Arc<Topic>,
    pub log_ns: u64,
    pub data: Vec<u8>,
}

/// Says whether a topic's next message is wanted.
pub type Filter<'a> = &'a mut dyn FnMut(&Topic) -> bool;

/// Why a bag cannot be read, or read further.
#[derive(Debug, thiserror::Error)]
pub enum BagError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Mcap(#[from] mcap::McapError),
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Path(crate::Error),
    #[error("it cannot be decompressed into {}: {source}", folder.display())]
    Decompression { folder: PathBuf, source: std::io::Error },
    #[error("{0}")]
    Invalid(String),
}

/// One file of a bag. Its messages are read in the order in which they were written.
pub trait Storage: Send {
    fn next(&mut self, wants: Filter) -> Result<Option<Message>, BagError>;
}

/// Reads to the end, or to [`MAX_RECORD_BYTES`] bytes, which bounds what a decompressor can allocate.
pub fn read_record(reader: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_RECORD_BYTES as u64).read_to_end(&mut bytes).map(|_| bytes)
}
