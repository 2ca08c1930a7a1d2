//! What the package appends.

use mesh_command::Piece;
use mesh_protocols::job::{Assembled, Task};
use mesh_protocols::{Blob, ChunkRef, codec};
use mesh_workload::{Host, TaskError};
use serde::Deserialize;

const MAX_STORED_CHUNKS: usize = 64;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    Calls(Batch),
    /// The last task. It names the chunks that the job's result is to keep.
    Keep(Vec<ChunkRef>),
}

#[derive(Deserialize)]
struct Stored {
    /// They hold a payload that is too large to append.
    stored: Vec<ChunkRef>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// Passed to the interpreter as it is.
    pub pickled: serde_json::Value,
    pub count: u32,
    /// The interpreter finds each as a file, named by its position.
    pub inputs: Vec<Input>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Input {
    pub pieces: Vec<Piece>,
    /// If no node has it, the client is told, and can make it again. Otherwise the job waits for it.
    pub may_be_lost: bool,
}

impl Payload {
    pub fn of(task: &Task, host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut json = codec::decode::<Assembled>(&task.payload)?.payload.to_vec();
        if let Ok(Stored { stored }) = serde_json::from_slice(&json) {
            let parts =
                stored.into_iter().take(MAX_STORED_CHUNKS).map(|chunk| Blob::Stored(chunk).read(host));
            json = parts.collect::<Result<Vec<_>, _>>()?.concat();
        }
        serde_json::from_slice(&json)
            .map_err(|error| TaskError::Job(format!("an appended task does not suit python: {error}")))
    }
}
