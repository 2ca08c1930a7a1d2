//! A task's output or draft, as JSON for the package.

use data_encoding::BASE64;
use mesh_protocols::chunk::{MAX_CHUNK_BYTES, write_bytes};
use mesh_protocols::{Blob, ChunkRef};
use mesh_workload::{Host, TaskError};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Of a stream, in the output itself.
const MAX_TAIL_BYTES: usize = 64 << 10;

/// The first `answered` calls have answers. Of the others, a draft still holds the next, and the rest go back to the client.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub answered: u32,
    /// How often the next call has failed.
    pub tries: u32,
    /// Why the next call has failed for good.
    pub failure: Option<String>,
    /// The positions of the inputs that no node has.
    pub lost: Vec<u32>,
    pub answers: Stream,
    /// What is too large for an answer, which gives its place here.
    pub values: Stream,
    pub stdout: Stream,
    pub stderr: Stream,
}

/// The bytes of the chunks, and then the tail.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chunks: Vec<ChunkRef>,
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "to_text",
        deserialize_with = "from_text"
    )]
    tail: Vec<u8>,
}

fn to_text<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64.encode(bytes))
}

fn from_text<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64.decode(String::deserialize(deserializer)?.as_bytes()).map_err(serde::de::Error::custom)
}

impl Stream {
    pub fn of(chunks: Vec<ChunkRef>) -> Self {
        Self { chunks, tail: Vec::new() }
    }

    pub fn len(&self) -> u64 {
        self.chunks.iter().map(|chunk| u64::from(chunk.size)).sum::<u64>() + self.tail.len() as u64
    }

    pub fn add(&mut self, bytes: &[u8], host: &mut dyn Host) -> Result<(), TaskError> {
        self.tail.extend(bytes);
        if self.tail.len() > MAX_TAIL_BYTES {
            for part in std::mem::take(&mut self.tail).chunks(MAX_CHUNK_BYTES) {
                self.chunks.push(write_bytes(host, part.to_vec())?);
            }
        }
        Ok(())
    }
}

impl Outcome {
    pub fn read(output: &Blob, host: &mut dyn Host) -> Result<Self, TaskError> {
        serde_json::from_slice(&output.read(host)?)
            .map_err(|error| TaskError::Job(format!("a task's output is not python's: {error}")))
    }

    pub fn write(&self, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let json = serde_json::to_vec(self).map_err(|error| TaskError::Job(error.to_string()))?;
        Ok(Blob::write(host, json, Blob::MAX_INLINE_OUTPUT)?)
    }
}
