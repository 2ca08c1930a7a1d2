//! The mesh's logic as pure state machines, and every wire and stored type.
//!
//! A [`Node`] takes an [`Event`] and the time, and returns [`Effect`]s. It touches no socket, file or clock, so
//! the daemon and the simulator drive the very same code. `docs/internals/architecture.md` describes the machines.

mod canvass;
pub mod catalog;
pub mod chunk;
pub mod chunk_file;
pub mod client;
pub mod codec;
pub mod connections;
mod cutter;
mod data;
pub mod fleet;
mod ids;
pub mod job;
mod keeper;
pub mod membership;
pub mod message;
mod node;
pub mod pack;
pub mod testing;
mod ticket;
mod upkeep;
pub mod version;
mod work;
pub mod worker;

pub use chunk::{Blob, Chunk, ChunkRef, ChunkSink, ChunkSource, DataError};
pub use cutter::Cutter;
pub use data::{CachedOutput, OwnedOutput};
pub use ids::{BadId, ChunkId, Digest, JobId, NodeId, PackId, RequestId, RunId, StageId, UploadId};
pub use node::{
    DiskOp, Effect, Event, Exit, LogLine, Node, OwnRow, Pace, Role, RowOp, RowTable, Settings, Stored, TICK,
    Time,
};
pub use ticket::{BadTicket, Secret, Ticket};
pub use work::CacheOwner;
