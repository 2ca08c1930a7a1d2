//! Moves files into the mesh as they arrive, and finds them there.

use bytes::{Bytes, BytesMut};
use mesh_actors::Client;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::client::Request;
use mesh_protocols::pack::{MAX_CUT_BYTES, PackCursor, Record, next_cut};
use mesh_protocols::{Chunk, ChunkRef, DataError, PackId, UploadId};

use super::failure::{Failure, Outcome};
use crate::api::DEFAULT_REPLICAS;
use crate::daemon::ask::ask;

const MAX_FILE_BYTES: u64 = 256 << 30;

pub async fn put(node: &Client, upload: UploadId, chunk: Chunk) -> Outcome<()> {
    let within = |request| node.request(Request::Within(upload, Box::new(request)));
    if within(Request::Holds { id: chunk.id(), replicas: DEFAULT_REPLICAS, verify: true }).await.is_err() {
        within(Request::Put { chunk, replicas: DEFAULT_REPLICAS }).await?;
    }
    Ok(())
}

/// Gives a file chunks of its own, so that a pack can take it later without reading it.
pub struct FileWriter<'a> {
    node: &'a Client,
    upload: UploadId,
    unwritten: BytesMut,
    chunks: Vec<ChunkRef>,
    size: u64,
}

impl<'a> FileWriter<'a> {
    pub fn new(node: &'a Client, upload: UploadId) -> Self {
        Self { node, upload, unwritten: BytesMut::new(), chunks: Vec::new(), size: 0 }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.size += bytes.len() as u64;
        if self.size > MAX_FILE_BYTES {
            return Err(Failure::for_good("a file is over the limit of 256 GiB"));
        }
        self.unwritten.extend_from_slice(bytes);
        while self.unwritten.len() > MAX_CUT_BYTES {
            self.cut().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Outcome<Vec<ChunkRef>> {
        while !self.unwritten.is_empty() || self.chunks.is_empty() {
            self.cut().await?;
        }
        Ok(self.chunks)
    }

    async fn cut(&mut self) -> Outcome<()> {
        let chunk = Chunk::new(self.unwritten.split_to(next_cut(&self.unwritten)))?;
        self.chunks.push(chunk.reference());
        put(self.node, self.upload, chunk).await
    }
}

/// A cursor cannot wait for a chunk, so it starts again with each that it lacked. Results have few files.
pub async fn find(node: &Client, pack: PackId, key: &str) -> Outcome<Option<Record>> {
    let mut known = MemoryChunks::default();
    loop {
        match PackCursor::find(&mut known, pack, &key.into()) {
            Err(DataError::Missing(id)) => drop(known.0.insert(id, ask!(node, Request::Get(id), Chunk))),
            other => return Ok(other?),
        }
    }
}

pub async fn read(node: &Client, span: &mesh_protocols::pack::Span) -> Outcome<Bytes> {
    let chunk = ask!(node, Request::Get(span.chunk.id), Chunk);
    Ok(span.read(&mut MemoryChunks([(chunk.id(), chunk)].into()))?)
}
