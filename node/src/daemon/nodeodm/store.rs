//! Moves files into the mesh as they arrive.

use bytes::BytesMut;
use mesh_actors::Client;
use mesh_protocols::client::{Refusal, Request};
use mesh_protocols::pack::{MAX_CUT_BYTES, next_cut};
use mesh_protocols::{Chunk, ChunkRef, UploadId};

use super::failure::{Failure, Handled};

const MAX_FILE_BYTES: u64 = 256 << 30;

#[derive(Clone, Copy)]
pub struct Store<'a> {
    pub node: &'a Client,
    pub upload: UploadId,
    pub replicas: u8,
}

impl Store<'_> {
    pub async fn request(&self, request: Request) -> Result<(), Refusal> {
        self.node.request(Request::Within(self.upload, Box::new(request))).await.map(drop)
    }

    pub async fn put(&self, chunk: Chunk) -> Handled<()> {
        if self
            .request(Request::Holds { id: chunk.id(), replicas: self.replicas, verify: true })
            .await
            .is_err()
        {
            let put = self.request(Request::Put { chunk, replicas: self.replicas }).await;
            put.map_err(|refusal| refusal.to_string().replace("--replicas", "--nodeodm-replicas"))?;
        }
        Ok(())
    }
}

/// Gives a file chunks of its own, so that a pack can take it later without reading it.
pub struct FileWriter<'a> {
    store: Store<'a>,
    unwritten: BytesMut,
    chunks: Vec<ChunkRef>,
    size: u64,
}

impl<'a> FileWriter<'a> {
    pub fn new(store: Store<'a>) -> Self {
        Self { store, unwritten: BytesMut::new(), chunks: Vec::new(), size: 0 }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Handled<()> {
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

    pub async fn finish(mut self) -> Handled<Vec<ChunkRef>> {
        while !self.unwritten.is_empty() || self.chunks.is_empty() {
            self.cut().await?;
        }
        Ok(self.chunks)
    }

    async fn cut(&mut self) -> Handled<()> {
        let chunk = Chunk::new(self.unwritten.split_to(next_cut(&self.unwritten)))?;
        self.chunks.push(chunk.reference());
        self.store.put(chunk).await
    }
}
