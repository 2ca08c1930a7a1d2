//! The chunks that one attempt has written.
//!
//! Running a task again would repeat its program's side effects, and find no more room. So a chunk that no node takes
//! waits here, and its worker with it once the window of writes is full.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::job::{Draft, Output};
use crate::{Blob, Chunk, ChunkId, Time};

const MAX_LISTED: usize = 1024;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Writes {
    pub fewest_copies: Option<u8>,
    pub bytes: u64,
    ids: Vec<ChunkId>,
    /// By serial number. A refused one has the time of its next try.
    unstored: BTreeMap<u64, (Chunk, Option<Time>)>,
    /// Those of earlier tasks that its output refers to, while their copies are counted or fetched.
    unchecked: BTreeMap<u64, ChunkId>,
    count: u64,
    pause: Duration,
}

impl Writes {
    /// An attempt's output may name the chunks of the draft before it.
    pub fn after(draft: Option<&Draft>) -> Self {
        let ids = draft.iter().flat_map(|draft| &draft.wrote).copied().take(MAX_LISTED).collect();
        Self { ids, ..Self::default() }
    }

    /// Returns its serial number.
    pub fn add(&mut self, chunk: Chunk) -> u64 {
        let serial = self.list(chunk.id());
        self.bytes += chunk.bytes().len() as u64;
        self.unstored.insert(serial, (chunk, None));
        serial
    }

    pub fn add_kept(&mut self, id: ChunkId) -> u64 {
        let serial = self.list(id);
        self.unchecked.insert(serial, id);
        serial
    }

    pub fn unchecked(&self, serial: u64) -> Option<ChunkId> {
        self.unchecked.get(&serial).copied()
    }

    /// A kept chunk that lacks copies is written again.
    pub fn rewrite(&mut self, serial: u64, chunk: Chunk) {
        self.unchecked.remove(&serial);
        self.unstored.insert(serial, (chunk, None));
    }

    fn list(&mut self, id: ChunkId) -> u64 {
        if self.are_all_listed() {
            self.ids.push(id);
        }
        self.count += 1;
        self.count
    }

    pub fn handle_stored(&mut self, serial: u64, copies: u8) {
        self.unstored.remove(&serial);
        self.unchecked.remove(&serial);
        self.fewest_copies = Some(self.fewest_copies.map_or(copies, |fewest| fewest.min(copies)));
        self.pause = Duration::ZERO;
    }

    pub fn handle_refused(&mut self, serial: u64, now: Time) {
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.unstored.entry(serial).and_modify(|(_, retry_at)| *retry_at = Some(now + self.pause));
    }

    /// The refused chunks that are to be tried again now.
    pub fn take_due(&mut self, now: Time) -> Vec<(u64, Chunk)> {
        let unstored = self.unstored.iter_mut();
        let due = unstored.filter_map(|(&serial, (chunk, at))| {
            at.take_if(|at| now >= *at).map(|_| (serial, chunk.clone()))
        });
        due.collect()
    }

    pub fn are_stored(&self) -> bool {
        self.unstored.is_empty() && self.unchecked.is_empty()
    }

    pub fn are_all_listed(&self) -> bool {
        self.ids.len() < MAX_LISTED
    }

    pub fn beside(&self, output: &Output) -> Vec<ChunkId> {
        let is_output = |id| matches!(output, Output::Data(Blob::Stored(chunk)) if chunk.id == id);
        self.ids.iter().copied().filter(|&id| !is_output(id)).collect()
    }
}
