//! The mesh's logic as pure state machines, and every wire and stored type.

pub mod chunk;
pub mod codec;
mod cutter;
mod ids;
pub mod job;
pub mod pack;
pub mod worker;

pub use chunk::{Chunk, ChunkRef, ChunkSink, ChunkSource, DataError};
pub use cutter::Cutter;
pub use ids::{BadId, ChunkId, Digest, JobId, NodeId, PackId, RequestId, RunId, StageId};
