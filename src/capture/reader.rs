//! The interface that each kind of source implements.

use crate::{Error, Frame, Result};

/// The result of waiting for a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// The frame has been filled.
    Frame,
    /// No frame has come yet, so the caller should ask again.
    Waiting,
    /// The source has no more frames.
    End,
}

/// An open source of frames.
pub trait FrameReader: Send {
    /// Fills `frame`, whose `t` may count from any moment.
    fn read(&mut self, frame: &mut Frame) -> Result<Read>;

    /// Whether frames come at their own pace, rather than as fast as they are read.
    fn is_live(&self) -> bool;

    /// Whether its frames come from another program, which may close and come back. That is known after the first.
    fn has_sender(&self) -> bool {
        false
    }

    /// The number of frames that it has lost or skipped since the last call.
    fn skipped(&mut self) -> u64 {
        0
    }

    /// Whether its frames have been rotated for their camera's mounting already.
    fn is_upright(&self) -> bool {
        false
    }
}

/// An I/O error, as the rest of a sentence that starts with the source's name.
pub fn unreadable(error: std::io::Error) -> Error {
    Error::Source(match error.kind() {
        std::io::ErrorKind::NotFound => "does not exist".into(),
        _ => format!("cannot be read: {error}"),
    })
}
