//! A runtime's side of zenoh: its keys, its link with glasses, and ROS 2.

mod attachments;
mod frames;
mod publish;
mod relay;
mod requests;
pub mod ros;
mod server;
mod uplink;

pub use relay::Relay;
pub use server::Bus;
pub use uplink::Uplink;

pub(crate) use crate::client::Role;
