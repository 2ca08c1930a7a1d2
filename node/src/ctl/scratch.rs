//! Chunks that `meshctl` makes for itself, in a file that goes with it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use mesh_protocols::{Chunk, ChunkId, DataError};

pub struct Scratch {
    file: File,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// Where each chunk starts, and how long it is.
    places: BTreeMap<ChunkId, (u64, usize)>,
    end: u64,
}

fn fault(error: io::Error) -> DataError {
    DataError::Unavailable(format!("cannot use a temporary file (set TMPDIR): {error}"))
}

impl Scratch {
    pub fn new() -> Result<Self, DataError> {
        Ok(Self { file: tempfile::tempfile().map_err(fault)?, index: Mutex::default() })
    }

    pub fn write(&self, chunk: &Chunk) -> Result<(), DataError> {
        let Index { places, end } = &mut *self.index.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.write_all_at(chunk.bytes(), *end).map_err(fault)?;
        places.insert(chunk.id(), (*end, chunk.bytes().len()));
        *end += chunk.bytes().len() as u64;
        Ok(())
    }

    pub fn read(&self, id: ChunkId) -> Option<Result<Bytes, DataError>> {
        let &(at, len) = self.index.lock().unwrap_or_else(PoisonError::into_inner).places.get(&id)?;
        let mut bytes = vec![0; len];
        Some(self.file.read_exact_at(&mut bytes, at).map(|()| bytes.into()).map_err(fault))
    }
}
