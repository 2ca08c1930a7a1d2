//! Actors that drive the mesh's state machines with sockets, disks and processes.
//!
//! The driver owns the [`mesh_protocols::Node`]. It hands each effect to the actor that can carry it out, and
//! those report back with events. None of them decides anything, so the simulator misses no decision.

mod chunk_store;
mod counters;
mod daemon;
mod driver;
mod executor;
mod network;
mod provider;
mod reserve;
mod row_store;
mod shard;
mod user_namespace;

pub use counters::Counters;
pub use daemon::{Daemon, DaemonConfig, StartError, Stopped, disk_capacity, memory_capacity, unix_ms};
pub use driver::Client;
pub use executor::{WorkerConfig, WorkerProgram};
pub use network::{JoinError, public_key};
pub use provider::Provider;
pub use reserve::release_reserve;
pub use row_store::{ROWS_FILE, damage_to_rows};
