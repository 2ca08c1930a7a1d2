//! Reads packs for the modules that serve HTTP. Cursors and decoders block, so they get threads of their own.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, stream};
use mesh_actors::Client;
use mesh_in_place::Reader;
use mesh_protocols::client::{Refusal, Reply, Request};
use mesh_protocols::pack::{Key, Link, LinkReader, PackCursor, Record, Span};
use mesh_protocols::{ChunkId, ChunkSource, DataError, PackId};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::recent::Recent;

/// Each holds a few chunks in memory.
const MAX_READERS: usize = 12;
const MAX_DOWNLOADS: usize = 256;
const CHUNKS_AHEAD: usize = 2;
const RECENT_CHUNKS: usize = 3;

#[derive(Clone)]
pub struct Packs {
    node: Client,
    data_dir: Arc<PathBuf>,
    readers: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
}

struct NodeChunks {
    node: Client,
    runtime: Handle,
    links: Reader,
}

impl ChunkSource for NodeChunks {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        match self.runtime.block_on(self.node.request(Request::Get(id))) {
            Ok(Reply::Chunk(chunk)) => Ok(chunk.bytes().clone()),
            Ok(_) | Err(Refusal::NotFound(_)) => Err(DataError::Missing(id)),
            Err(refusal) => Err(DataError::Unavailable(refusal.to_string())),
        }
    }

    fn read_link(&mut self, link: &Link) -> Result<Bytes, DataError> {
        self.links.read(link)
    }
}

impl Packs {
    pub fn new(node: Client, data_dir: PathBuf) -> Self {
        let [readers, downloads] =
            [MAX_READERS, MAX_DOWNLOADS].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { node, data_dir: data_dir.into(), readers, downloads }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn ChunkSource) -> Result<T, DataError> + Send + 'static,
    ) -> Result<T, DataError> {
        let (turn, links) =
            (self.readers.clone().acquire_owned().await, Reader::beside(Some((*self.data_dir).clone())));
        let mut source = Recent::new(
            NodeChunks { node: self.node.clone(), runtime: Handle::current(), links },
            RECENT_CHUNKS,
        );
        let outcome = tokio::task::spawn_blocking(move || (read(&mut source), turn).0).await;
        outcome.map_err(|_| DataError::Invalid("the file is too damaged to read".into()))?
    }

    pub async fn find(&self, pack: PackId, key: Key) -> Result<Option<Record>, DataError> {
        self.read(move |source| PackCursor::find(source, pack, &key)).await
    }

    /// The record, or the one range of it that the request asks for.
    pub async fn send(&self, record: Record, asked: &HeaderMap) -> Result<Response, DataError> {
        let (size, tag) = (record.size(), format!("\"{}\"", record.identity()));
        // Several ranges may be answered with the whole, and so is a header that makes no sense.
        let ranges =
            asked.get(header::RANGE).filter(|_| asked.get(header::IF_RANGE).is_none_or(|held| *held == tag));
        let ranges = ranges.and_then(|text| http_range_header::parse_range_header(text.to_str().ok()?).ok());
        let part =
            match ranges.filter(|ranges| ranges.len() == 1).map(|ranges| ranges.validate(size).ok()?.pop()) {
                Some(None) => {
                    let whole = [(header::CONTENT_RANGE, format!("bytes */{size}"))];
                    return Ok((StatusCode::RANGE_NOT_SATISFIABLE, whole).into_response());
                }
                part => part.flatten(),
            };
        let range = part.as_ref().map_or(0..size, |part| *part.start()..part.end() + 1);
        let busy = |_| DataError::Unavailable("this node is busy with downloads: try again".into());
        let (turn, packs) = (self.downloads.clone().try_acquire_owned().map_err(busy)?, self.clone());
        let read = move |span: Span| {
            let (packs, _held) = (packs.clone(), &turn);
            async move { packs.read(move |source| span.read(source)).await }
        };
        let mut parts = Box::pin(
            stream::iter(Vec::from_iter(spans_within(&record, &range))).map(read).buffered(CHUNKS_AHEAD),
        );
        // A fault at the start can still be told in words.
        let first = parts.next().await.transpose()?;
        let headers = [
            (header::CONTENT_LENGTH, (range.end - range.start).to_string()),
            (header::ACCEPT_RANGES, "bytes".into()),
            (header::ETAG, tag),
        ];
        let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let place = part
            .map(|part| [(header::CONTENT_RANGE, format!("bytes {}-{}/{size}", part.start(), part.end()))]);
        Ok((status, headers, place, Body::from_stream(stream::iter(first.map(Ok)).chain(parts)))
            .into_response())
    }
}

fn spans_within(record: &Record, range: &Range<u64>) -> impl Iterator<Item = Span> {
    let mut start = 0;
    let cut = move |span: &Span| {
        let [from, to] =
            [range.start, range.end].map(|edge| edge.saturating_sub(start).min(span.len.into()) as u32);
        start += u64::from(span.len);
        (from < to).then(|| Span { at: span.at.saturating_add(from), len: to - from, ..span.clone() })
    };
    record.spans.iter().filter_map(cut)
}
