//! Actors that drive the mesh's state machines with sockets, disks and processes.
//!
//! Membership, storage and the scheduler are actors that each own a [`mesh_protocols::Service`]. They hand its effects to
//! the network, the disk's actors and the executors, and those report back with events. One supervisor watches all. No
//! code here decides anything, so the simulator misses no decision.

mod chunk_files;
mod counters;
mod daemon;
mod executor;
mod inbox;
mod memory;
mod network;
mod outlets;
mod provider;
mod reserve;
mod row_store;
mod service;
mod shard;
mod supervisor;
mod user_namespace;

pub use counters::Counters;
pub use daemon::{Daemon, DaemonConfig, StartError, Stopped, disk_capacity, unix_ms};
pub use executor::{WorkerConfig, WorkerProgram};
pub use inbox::Client;
pub use memory::memory_capacity;
pub use network::{JoinError, public_key};
pub use provider::Provider;
pub use reserve::release_reserve;
pub use row_store::{Migration, ROWS_FILE, damage_to_rows};
