//! The scheduling priority of a compute stream.

/// Which of the runtime's two lanes a compute stream serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// The motion lane, which has a deadline on every frame.
    Motion,
    /// The query lane, which handles keyframes and queries in the time that is left.
    Query,
}
