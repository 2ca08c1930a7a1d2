//! A map task's sorted output in chunks, and which of their bytes belong to which reducer.

use std::ops::Range;

use mesh_protocols::ChunkRef;
use mesh_protocols::chunk::write_bytes;
use mesh_workload::{Host, TaskError};
use serde::{Deserialize, Serialize};

use super::{Run, Sorted};

const CHUNK_BYTES: usize = 1 << 20;
/// Smaller partitions share a chunk, which each of their reducers then fetches whole.
const MIN_OWN_CHUNK_BYTES: usize = 128 << 10;

/// The format that holds it also gives the version of the records in its chunks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Index {
    /// In order, with those that are empty left out.
    partitions: Vec<Partition>,
    /// Each with where it starts among the bytes of all. A record may lie across several.
    chunks: Vec<(u64, ChunkRef)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Partition {
    number: u32,
    bytes: Range<u64>,
    longest_record: u32,
}

impl Index {
    pub fn store(mut records: Sorted<'_>, host: &mut dyn Host) -> Result<Self, TaskError> {
        let (mut index, mut unwritten, mut end) = (Self::default(), Vec::new(), 0);
        while let Some(record) = records.next(host)? {
            if index.partitions.last().is_none_or(|last| last.number != record.partition) {
                if unwritten.len() >= MIN_OWN_CHUNK_BYTES {
                    index.add_chunks(&mut unwritten, 1, host)?;
                }
                index.partitions.push(Partition {
                    number: record.partition,
                    bytes: end..end,
                    longest_record: 0,
                });
            }
            let before = unwritten.len();
            record.encode(&mut unwritten);
            let len = unwritten.len() - before;
            end += len as u64;
            if let Some(last) = index.partitions.last_mut() {
                (last.bytes.end, last.longest_record) = (end, last.longest_record.max(len as u32));
            }
            if unwritten.len() >= CHUNK_BYTES {
                index.add_chunks(&mut unwritten, CHUNK_BYTES, host)?;
            }
        }
        index.add_chunks(&mut unwritten, 1, host)?;
        Ok(index)
    }

    /// Leaves a remainder of under `min_bytes` unwritten.
    fn add_chunks(
        &mut self,
        bytes: &mut Vec<u8>,
        min_bytes: usize,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let mut written = 0;
        for piece in bytes.chunks(CHUNK_BYTES).filter(|piece| piece.len() >= min_bytes) {
            let start = self.chunks.last().map_or(0, |(start, chunk)| start + u64::from(chunk.size));
            self.chunks.push((start, write_bytes(host, piece.to_vec())?));
            written += piece.len();
        }
        bytes.drain(..written);
        Ok(())
    }

    pub fn runs(&self) -> impl Iterator<Item = (u32, Run)> {
        self.partitions.iter().map(|partition| (partition.number, self.run_of(partition)))
    }

    pub fn run(&self, partition: u32) -> Option<Run> {
        self.partitions.iter().find(|known| known.number == partition).map(|found| self.run_of(found))
    }

    fn run_of(&self, Partition { bytes, longest_record, .. }: &Partition) -> Run {
        let first = self.chunks.partition_point(|&(start, _)| start <= bytes.start).saturating_sub(1);
        let pieces = self.chunks[first..].iter().take_while(|&&(start, _)| start < bytes.end);
        let pieces = pieces.map(|&(start, chunk)| {
            let within = |position: u64| position.saturating_sub(start).min(chunk.size.into()) as u32;
            (chunk, within(bytes.start)..within(bytes.end))
        });
        Run::in_chunks(pieces.collect(), *longest_record as usize)
    }
}
