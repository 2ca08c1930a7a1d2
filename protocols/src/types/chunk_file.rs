//! A chunk as a file of the data folder: `replicas/ab/abcd…` or `cache/ab/abcd…`, a short header and then the bytes.
//!
//! The daemon writes these. It and its workers read them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::chunk::MAX_CHUNK_BYTES;
use crate::{Chunk, ChunkId};

/// A name, the format's version, and how the bytes are compressed: 0 for not at all.
pub const HEADER: &[u8; 8] = b"meshck\x01\x00";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A copy that may be dropped at any time.
    Cached,
    /// A copy that the mesh counts on.
    Replica,
}

pub fn folder(data_dir: &Path, role: Role) -> PathBuf {
    data_dir.join(match role {
        Role::Replica => "replicas",
        Role::Cached => "cache",
    })
}

pub fn shard(data_dir: &Path, id: ChunkId, role: Role) -> PathBuf {
    folder(data_dir, role).join(format!("{id:.2}"))
}

pub fn path(data_dir: &Path, id: ChunkId, role: Role) -> PathBuf {
    shard(data_dir, id, role).join(id.to_string())
}

/// `None` if the file is no chunk at all. The caller compares the id.
pub fn read(file: impl Read, size: u64) -> io::Result<Option<Chunk>> {
    let size = size.min((HEADER.len() + MAX_CHUNK_BYTES) as u64);
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes.starts_with(HEADER).then(|| Chunk::new(Bytes::from(bytes).slice(HEADER.len()..)).ok()).flatten())
}
