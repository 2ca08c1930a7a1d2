//! Keeps the last few chunks, for readers that come back to them.

use std::collections::VecDeque;

use bytes::Bytes;
use mesh_protocols::pack::Link;
use mesh_protocols::{ChunkId, ChunkSource, DataError};

pub struct Recent<S> {
    source: S,
    chunks: VecDeque<(ChunkId, Bytes)>,
    capacity: usize,
}

impl<S> Recent<S> {
    pub fn new(source: S, capacity: usize) -> Self {
        Self { source, chunks: VecDeque::new(), capacity }
    }
}

impl<S: ChunkSource> ChunkSource for Recent<S> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        if let Some((_, bytes)) = self.chunks.iter().find(|(kept, _)| *kept == id) {
            return Ok(bytes.clone());
        }
        let bytes = self.source.read(id)?;
        self.chunks.truncate(self.capacity - 1);
        self.chunks.push_front((id, bytes.clone()));
        Ok(bytes)
    }

    fn read_link(&mut self, link: &Link) -> Result<Bytes, DataError> {
        self.source.read_link(link)
    }
}
