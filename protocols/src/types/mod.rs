//! What is stored or sent, and what clients and workers exchange with their node. Nothing here has a timer.

pub mod chunk;
pub mod chunk_file;
pub mod client;
pub(crate) mod cutter;
pub mod extensions;
pub(crate) mod ids;
pub(crate) mod item;
pub mod job;
pub(crate) mod member;
pub(crate) mod names;
pub mod pack;
pub(crate) mod profile;
pub(crate) mod provider;
pub(crate) mod ticket;
pub(crate) mod timing;
pub mod worker;

/// Monotonic time since a service started. It is never sent to another, even on the same node.
pub type Time = std::time::Duration;
