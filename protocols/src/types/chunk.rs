//! Chunks: the unit that is stored, replicated and sent.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::{self, CodecError, Format};
use crate::pack::Link;
use crate::{ChunkId, Digest};

pub const MAX_CHUNK_BYTES: usize = 4 << 20;

/// Bytes with their hash. Every way to make one, decoding included, computes the hash.
#[derive(Clone, PartialEq, Eq)]
pub struct Chunk {
    id: ChunkId,
    bytes: Bytes,
}

/// Names a chunk and says how big it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChunkRef {
    pub id: ChunkId,
    pub size: u32,
}

/// Some bytes: the bytes themselves if they are few, or else their chunk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Blob {
    Stored(ChunkRef),
    Inline(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DataError {
    /// Trying again may help, once a holder is back.
    #[error("no reachable node holds chunk {0}: start any node that is down, or store the data again")]
    Missing(ChunkId),
    /// The fault of a node or a connection, not of the data.
    #[error("{0}")]
    Unavailable(String),
    /// The data itself is at fault, so it fails the same way everywhere.
    #[error("{0}")]
    Invalid(String),
}

impl From<CodecError> for DataError {
    fn from(error: CodecError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Chunk {
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, DataError> {
        let bytes = bytes.into();
        if bytes.len() > MAX_CHUNK_BYTES {
            let size = bytes.len();
            return Err(DataError::Invalid(format!(
                "a chunk of {size} bytes is over the limit of {MAX_CHUNK_BYTES}"
            )));
        }
        Ok(Self { id: ChunkId(Digest::of(&bytes).0), bytes })
    }

    pub fn id(&self) -> ChunkId {
        self.id
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn reference(&self) -> ChunkRef {
        ChunkRef { id: self.id, size: self.bytes.len() as u32 }
    }
}

impl Blob {
    /// A task's output may lie in the ledger up to this size, which spares a short task a synced write.
    pub const MAX_INLINE_OUTPUT: usize = 1 << 10;

    pub fn write(sink: &mut dyn ChunkSink, bytes: Vec<u8>, max_inline: usize) -> Result<Self, DataError> {
        if bytes.len() <= max_inline {
            Ok(Self::Inline(bytes.into()))
        } else {
            write_bytes(sink, bytes).map(Self::Stored)
        }
    }

    pub fn read(&self, source: &mut dyn ChunkSource) -> Result<Bytes, DataError> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::Stored(chunk) => read_slice(source, chunk.id, 0, chunk.size),
        }
    }

    pub fn decode<T: Format>(&self, source: &mut dyn ChunkSource) -> Result<T, DataError> {
        Ok(codec::decode(&self.read(source)?)?)
    }

    pub fn chunk(&self) -> Option<ChunkRef> {
        if let Self::Stored(chunk) = self { Some(*chunk) } else { None }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Stored(chunk) => chunk.size.into(),
        }
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Chunk({:?}, {} bytes)", self.id, self.bytes.len())
    }
}

impl Serialize for Chunk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.bytes.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Chunk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Bytes::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// Somewhere to read chunks from. It returns only bytes that match the id.
pub trait ChunkSource {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError>;

    /// Returns all of the link's bytes, and only if its original is unchanged.
    fn read_link(&mut self, _link: &Link) -> Result<Bytes, DataError> {
        Err(DataError::Invalid(
            "the pack only lists files in S3 or on a shared disk: read them there, or `meshctl put` them"
                .into(),
        ))
    }

    /// A hint that these are read next, in this order.
    fn foresee(&mut self, _links: Vec<Link>) {}
}

/// Somewhere to write chunks to.
pub trait ChunkSink {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError>;
}

pub fn read_value<T: Format>(source: &mut dyn ChunkSource, id: ChunkId) -> Result<T, DataError> {
    Ok(codec::decode(&source.read(id)?)?)
}

pub fn write_bytes(sink: &mut dyn ChunkSink, bytes: impl Into<Bytes>) -> Result<ChunkRef, DataError> {
    let chunk = Chunk::new(bytes)?;
    let reference = chunk.reference();
    sink.write(chunk)?;
    Ok(reference)
}

pub fn write_value<T: Format>(sink: &mut dyn ChunkSink, value: &T) -> Result<ChunkRef, DataError> {
    write_bytes(sink, codec::encode(value))
}

/// Reads `len` bytes of a chunk, starting `at` bytes in.
pub fn read_slice(source: &mut dyn ChunkSource, id: ChunkId, at: u32, len: u32) -> Result<Bytes, DataError> {
    let bytes = source.read(id)?;
    let range = at as usize..at as usize + len as usize;
    if range.end > bytes.len() {
        return Err(DataError::Invalid(format!("chunk {id} is shorter than its index says")));
    }
    Ok(bytes.slice(range))
}

/// Chunks held in memory.
#[derive(Clone, Debug, Default)]
pub struct MemoryChunks(pub BTreeMap<ChunkId, Chunk>);

impl ChunkSource for MemoryChunks {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.0.get(&id).map(|chunk| chunk.bytes.clone()).ok_or(DataError::Missing(id))
    }
}

impl ChunkSink for MemoryChunks {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.0.insert(chunk.id, chunk);
        Ok(())
    }
}
