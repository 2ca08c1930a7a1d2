//! What is sorted for each record.

use bytes::Bytes;
use mesh_protocols::codec::Format;
use mesh_protocols::pack::Key;
use serde::{Deserialize, Serialize};

use crate::ctl::sorter::Item;

/// What an allocator adds for a key and a value.
const ALLOCATION_BYTES: usize = 48;

/// Of entries with one key, the least keeps it.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub key: Key,
    pub renamings: u32,
    /// Counts records from 1 in the order of reading. Whole files have 0.
    pub number: u64,
    pub value: Stored,
}

/// A `source` is an index into the sources.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stored {
    Here(Bytes),
    Spooled { offset: u64, len: u64 },
    InFile { source: usize, record_offset: u64, offset: u64, len: u64 },
    WholeFile { source: usize },
}

impl Format for Entry {
    const NAME: &'static str = "a record that is being sorted";
}

impl Item for Entry {
    fn weight(&self) -> usize {
        let value_bytes = if let Stored::Here(bytes) = &self.value { bytes.len() } else { 0 };
        size_of::<Self>() + ALLOCATION_BYTES + self.key.as_bytes().len() + value_bytes
    }
}
