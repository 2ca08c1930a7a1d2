//! A mapper's lines in memory, each distinct one stored once with its count.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Record, Scheme};

/// The count, and the lengths of the line, its key and its rank. The line and the rank follow.
type Header = [u32; 4];
const HEADER_BYTES: usize = size_of::<Header>();
/// A line's entry, and its share of a hash table that is being doubled.
const BOOKKEEPING_BYTES: usize = size_of::<Entry>() + 32;
/// After this many distinct lines, looking for repeats goes on only if it has paid.
const TRIAL_LINES: usize = 1 << 15;
/// Lines that agree for longer are compared whole.
const MAX_DIGIT_DEPTH: usize = 128;
const MIN_DIGIT_GROUP: usize = 8;

#[derive(Clone, Copy)]
struct Entry {
    partition: u32,
    at: u32,
    /// Lets most comparisons go without a look at the line.
    digit: u64,
}

pub(super) struct Buffer<'a> {
    arena: Arena<'a>,
    entries: Vec<Entry>,
    /// Each line's hash and place.
    known: HashTable<(u32, u32)>,
    hasher: RandomState,
    repeats: usize,
}

struct Arena<'a> {
    scheme: &'a Scheme,
    bytes: Vec<u8>,
}

impl<'a> Buffer<'a> {
    pub fn new(scheme: &'a Scheme) -> Self {
        Self {
            arena: Arena { scheme, bytes: Vec::new() },
            entries: Vec::new(),
            known: HashTable::new(),
            hasher: RandomState::default(),
            repeats: 0,
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.arena.bytes.len() + self.entries.len() * BOOKKEEPING_BYTES
    }

    pub fn push(&mut self, line: &[u8]) {
        if self.entries.len() < TRIAL_LINES || self.repeats >= TRIAL_LINES / 16 {
            let hash = self.hasher.hash_one(line) as u32;
            let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
            let arena = &mut self.arena;
            if self
                .known
                .find(widen(hash), |&(other, at)| other == hash && arena.count_if_equal(at, line))
                .is_some()
            {
                self.repeats += 1;
                return;
            }
            self.known.insert_unique(widen(hash), (hash, arena.bytes.len() as u32), |&(hash, _)| widen(hash));
        }
        self.entries.push(self.arena.add(line));
    }

    pub fn sort(&mut self) {
        self.entries
            .sort_unstable_by_key(|entry| u128::from(entry.partition) << 64 | u128::from(entry.digit));
        self.arena.sort_ties(&mut self.entries, 8);
    }

    pub fn get(&self, place: usize) -> Option<Record<'_>> {
        self.entries.get(place).map(|entry| self.arena.record(entry))
    }

    pub fn clear(&mut self) {
        self.arena.bytes.clear();
        self.entries.clear();
        self.known.clear();
        self.repeats = 0;
    }
}

impl Arena<'_> {
    fn add(&mut self, line: &[u8]) -> Entry {
        let Scheme { fields, order, partitioner, reducers } = self.scheme;
        let (at, key) = (self.bytes.len(), fields.split(line).0);
        self.bytes.extend_from_slice(&[0; HEADER_BYTES]);
        self.bytes.extend_from_slice(line);
        let rank_at = self.bytes.len();
        order.append_rank(key, &mut self.bytes);
        let header = [1, line.len(), key.len(), self.bytes.len() - rank_at].map(|number| number as u32);
        self.bytes[at..at + HEADER_BYTES].copy_from_slice(header.map(u32::to_ne_bytes).as_flattened());
        let record = Record { partition: 0, rank: &self.bytes[rank_at..], key, value: &[], count: 1 };
        Entry { partition: partitioner.partition(key, *reducers), at: at as u32, digit: record.digit(0) }
    }

    fn header(&self, at: u32) -> (Header, &[u8]) {
        let (header, rest) = self.bytes[at as usize..].split_at(HEADER_BYTES);
        let numbers = header.as_chunks().0;
        (std::array::from_fn(|place| u32::from_ne_bytes(numbers[place])), rest)
    }

    /// A line whose count is full is stored again.
    fn count_if_equal(&mut self, at: u32, line: &[u8]) -> bool {
        let ([count, len, ..], rest) = self.header(at);
        let counts = &rest[..len as usize] == line && count < u32::MAX;
        if counts {
            self.bytes[at as usize..][..4].copy_from_slice(&(count + 1).to_ne_bytes());
        }
        counts
    }

    fn record(&self, entry: &Entry) -> Record<'_> {
        let ([count, line_len, key_len, rank_len], rest) = self.header(entry.at);
        let (line, rest) = rest.split_at(line_len as usize);
        let (key, after_key) = line.split_at(key_len as usize);
        let value = after_key.get(self.scheme.fields.separator.len()..).unwrap_or_default();
        Record {
            partition: entry.partition,
            rank: &rest[..rank_len as usize],
            key,
            value,
            count: count.into(),
        }
    }

    /// Orders the entries that agree on their first `depth` bytes, by the next eight at a time.
    fn sort_ties(&self, entries: &mut [Entry], depth: usize) {
        let is_tie =
            |one: &Entry, other: &Entry| (one.partition, one.digit) == (other.partition, other.digit);
        for ties in entries.chunk_by_mut(is_tie).filter(|ties| ties.len() > 1) {
            if ties.len() < MIN_DIGIT_GROUP
                || depth >= MAX_DIGIT_DEPTH
                || ties.iter().all(|entry| self.record(entry).leading().len() <= depth)
            {
                ties.sort_unstable_by(|one, other| self.record(one).cmp(&self.record(other)));
                continue;
            }
            ties.iter_mut().for_each(|entry| entry.digit = self.record(entry).digit(depth));
            ties.sort_unstable_by_key(|entry| entry.digit);
            self.sort_ties(ties, depth + 8);
        }
    }
}
