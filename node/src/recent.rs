//! Keeps the last few chunks, for readers that come back to them.

use std::num::NonZeroUsize;

use bytes::Bytes;
use lru::LruCache;
use mesh_protocols::pack::Link;
use mesh_protocols::{ChunkId, ChunkSource, DataError};

pub struct Recent<S> {
    source: S,
    chunks: LruCache<ChunkId, Bytes>,
}

impl<S> Recent<S> {
    pub fn new(source: S, capacity: usize) -> Self {
        Self { source, chunks: LruCache::new(NonZeroUsize::new(capacity).unwrap_or(NonZeroUsize::MIN)) }
    }
}

impl<S: ChunkSource> ChunkSource for Recent<S> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunks.try_get_or_insert(id, || self.source.read(id)).cloned()
    }

    fn read_link(&mut self, link: &Link) -> Result<Bytes, DataError> {
        self.source.read_link(link)
    }
}
