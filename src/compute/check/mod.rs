//! Test cases with generated inputs for every kernel, so that its implementations can be compared and timed.

mod case;
mod decode;
mod motion;
mod suites;

pub use case::{Case, TOLERANCE, difference};
