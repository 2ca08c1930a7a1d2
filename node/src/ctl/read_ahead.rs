//! Spares a pack's readers from waiting for one chunk after another.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mesh_protocols::pack::{PackCursor, Record, Span};
use mesh_protocols::{ChunkId, ChunkSource, DataError};

use super::client::Client;
use super::endpoint::PARALLEL_TRANSFERS;

const WINDOW_BYTES: u64 = 64 << 20;
const WINDOW_RECORDS: usize = 4096;

/// As many records as are worth planning for at once. There are none at the pack's end.
pub fn next_window(mut client: &Client, cursor: &mut PackCursor) -> Result<Vec<Record>, DataError> {
    window_of(|| cursor.next(&mut client))
}

pub fn window_of(
    mut next: impl FnMut() -> Result<Option<Record>, DataError>,
) -> Result<Vec<Record>, DataError> {
    let (mut window, mut bytes) = (Vec::new(), 0);
    while bytes < WINDOW_BYTES
        && window.len() < WINDOW_RECORDS
        && let Some(record) = next()?
    {
        bytes += record.size();
        window.push(record);
    }
    Ok(window)
}

/// Fetches chunks several at a time, knowing the order in which they will be read.
pub struct ReadAhead<'a> {
    client: &'a Client,
    upcoming: VecDeque<ChunkId>,
    fetched: BTreeMap<ChunkId, Result<Bytes, DataError>>,
}

impl<'a> ReadAhead<'a> {
    pub fn new<'s>(client: &'a Client, spans: impl IntoIterator<Item = &'s Span>) -> Self {
        let mut upcoming: Vec<_> = spans.into_iter().map(|span| span.chunk.id).collect();
        upcoming.dedup();
        Self { client, upcoming: upcoming.into(), fetched: BTreeMap::new() }
    }
}

impl ChunkSource for ReadAhead<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        if !self.fetched.contains_key(&id) {
            while self.upcoming.pop_front().is_some_and(|passed| passed != id) {}
            let others = self.upcoming.drain(..self.upcoming.len().min(PARALLEL_TRANSFERS - 1));
            let client = self.client;
            self.fetched = std::thread::scope(|scope| {
                let fetches: Vec<_> = others.map(|id| scope.spawn(move || (id, client.chunk(id)))).collect();
                let first = (id, client.chunk(id));
                fetches.into_iter().filter_map(|fetch| fetch.join().ok()).chain([first]).collect()
            });
        }
        self.fetched[&id].clone()
    }
}
