//! The mesh's logic as pure state machines, and every wire and stored type.
//!
//! A [`Service`] takes an [`Input`] and the time, and returns [`Effect`]s and mail for its node's other services. It
//! touches no socket, file or clock, so the daemon and the simulator drive the very same code.
//! `docs/internals/architecture.md` describes the machines.

// Each paragraph's modules use only those above them. `node/tests/layers.rs` reads the order from here.
mod types;
mod wire;

mod machine;

mod rpc;

pub mod membership;

pub mod catalog;

mod storage;

mod coordinator;

mod scheduler;

pub mod autoscale;

mod node;

pub use machine::{
    DiskOp, Effect, Event, Exit, LogLine, OwnRow, Pace, RowOp, RowTable, Settings, Stored, TICK, testing,
};
pub use node::{Input, Mail, Node, Response, Service, ServiceKind};
pub use scheduler::MAX_EXTRA_RUNS;
pub use storage::{CacheOwner, CachedOutput, OwnedOutput, TempPin};
pub use types::chunk::{Blob, Chunk, ChunkRef, ChunkSink, ChunkSource, DataError};
pub use types::chunk_file::Role;
pub use types::cutter::Cutter;
pub use types::ids::{BadId, ChunkId, Digest, JobId, NodeId, PackId, RequestId, RunId, StageId, UploadId};
pub use types::ticket::{BadTicket, Secret, Ticket};
pub use types::{Time, chunk, chunk_file, client, extensions, job, pack, worker};
pub use wire::{codec, connections, message, version};
