//! Turns measured movements into the answer to a motion question. Nothing here runs a network.
//!
//! The motion lane reports each movement as an [`Event`](crate::Event). [`trajectory`] joins the events of one moving
//! thing, and [`instance`] picks out those of one detected box. [`record`] sums up one subject's events, and
//! [`verdict`] evaluates the question against the records. `execute/motion.rs` drives these steps.

pub mod instance;
pub mod record;
pub mod trajectory;
pub mod verdict;
