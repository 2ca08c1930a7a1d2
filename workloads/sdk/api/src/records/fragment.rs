//! A part of a result: what one map task makes, or a merge of several.

use std::collections::BTreeMap;
use std::mem::take;

use mesh_protocols::chunk::{write_bytes, write_value};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::Row;
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, ChunkRef, ChunkSink, DataError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const ERRORS_FILE: &str = "errors.jsonl";

/// Longer parts lie in chunks of their own, which merges pass on without copying.
const MAX_INLINE_BYTES: usize = 16 << 10;
const STORED_PART_BYTES: usize = 2 << 20;
const PAGE_BYTES: usize = 256 << 10;

/// A line of [`ERRORS_FILE`].
pub fn error_line(key: &Key, error: &str) -> Vec<u8> {
    format!("{{\"key\":{},\"error\":{}}}\n", serde_json::json!(key), serde_json::json!(error)).into()
}

/// What a workload notes on each part, for its own last merge.
pub trait Tag: Serialize + DeserializeOwned {}

impl Tag for () {}

/// Some bytes of one file of the result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part<T = ()> {
    pub key: Key,
    pub tag: T,
    pub body: Blob,
}

impl<T: Tag> Row for Part<T> {
    const PAGE_NAME: &'static str = "a page of a partial result";
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub failed_records: u64,
    pub tallies: BTreeMap<String, u64>,
}

/// Parts in key order: those in `pages`, then those in `tail`. A small fragment is thus a single chunk.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredFragment<T> {
    pub pages: Vec<ChunkRef>,
    pub tail: Vec<Part<T>>,
    pub counts: Counts,
}

impl<T: Tag> Format for StoredFragment<T> {
    const NAME: &'static str = "a partial result";
}

/// Takes parts in key order.
pub struct FragmentWriter<T = ()> {
    pages: Vec<ChunkRef>,
    tail: Vec<Part<T>>,
    tail_bytes: usize,
}

impl<T> Default for FragmentWriter<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), tail: Vec::new(), tail_bytes: 0 }
    }
}

impl<T: Tag> FragmentWriter<T> {
    pub fn push(&mut self, sink: &mut dyn ChunkSink, part: Part<T>) -> Result<(), DataError> {
        self.tail_bytes += size_of::<Part<T>>() + codec::encoded_len(&part);
        self.tail.push(part);
        if self.tail_bytes >= PAGE_BYTES {
            self.pages.push(write_value(sink, &take(&mut self.tail))?);
            self.tail_bytes = 0;
        }
        Ok(())
    }

    pub fn finish(
        self,
        sink: &mut dyn ChunkSink,
        counts: Counts,
        max_inline: usize,
    ) -> Result<Blob, DataError> {
        Blob::write(
            sink,
            codec::encode(&StoredFragment { pages: self.pages, tail: self.tail, counts }),
            max_inline,
        )
    }
}

/// What one map task adds to the result. It stays in memory until [`Self::store`].
#[derive(Default)]
pub struct Fragment {
    files: BTreeMap<Key, Vec<u8>>,
    counts: Counts,
}

impl Fragment {
    /// Adds bytes to a file of the result. Adding none still makes the file.
    pub fn append(&mut self, file: Key, bytes: &[u8]) {
        self.files.entry(file).or_default().extend_from_slice(bytes);
    }

    /// Adds a line of JSON to a file of the result.
    pub fn append_line(&mut self, file: &str, line: &impl Serialize) {
        let bytes = self.files.entry(file.into()).or_default();
        serde_json::to_writer(&mut *bytes, line).expect("result lines are plain structs");
        bytes.push(b'\n');
    }

    /// Lists a record in `errors.jsonl`. The error must follow from the record alone, as it may be cached.
    pub fn fail(&mut self, key: &Key, error: &str) {
        self.append(ERRORS_FILE.into(), &error_line(key, error));
        self.counts.failed_records += 1;
    }

    /// Adds to a count of the job's summary, named in the plural.
    pub fn tally(&mut self, name: &str, count: u64) {
        *self.counts.tallies.entry(name.into()).or_default() += count;
    }

    /// Writes the fragment, and returns the map task's output.
    pub fn store(mut self, sink: &mut dyn ChunkSink) -> Result<Blob, DataError> {
        // An empty list overwrites that of an earlier run in the same folder.
        self.append(ERRORS_FILE.into(), &[]);
        let mut writer = FragmentWriter::default();
        for (key, bytes) in self.files {
            if bytes.len() <= MAX_INLINE_BYTES {
                writer.push(sink, Part { key, tag: (), body: Blob::Inline(bytes.into()) })?;
                continue;
            }
            for slice in bytes.chunks(STORED_PART_BYTES) {
                let body = Blob::Stored(write_bytes(sink, slice.to_vec())?);
                writer.push(sink, Part { key: key.clone(), tag: (), body })?;
            }
        }
        // These jobs may have millions of tasks, which a ledger could not hold inline.
        writer.finish(sink, self.counts, 0)
    }
}
