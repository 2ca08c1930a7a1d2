//! Sorted records, in a file of the task's or in chunks.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::vec;

use mesh_protocols::ChunkRef;
use mesh_protocols::chunk::read_slice;
use mesh_workload::{Host, TaskError};
use tempfile::{NamedTempFile, TempPath};

use super::record::Layout;
use super::{Record, SortLimits};

const FILE_BLOCK_BYTES: usize = 128 << 10;
/// A mapper that never stops must not take the last of the disk from its node.
const MIN_FREE_DISK_BYTES: u64 = 256 << 20;

/// It holds no memory or descriptor until it is opened.
pub struct Run {
    place: Place,
    longest_record: usize,
}

enum Place {
    File(TempPath),
    Chunks(vec::IntoIter<(ChunkRef, Range<u32>)>),
}

impl Run {
    pub(super) fn in_chunks(pieces: Vec<(ChunkRef, Range<u32>)>, longest_record: usize) -> Self {
        Self { place: Place::Chunks(pieces.into_iter()), longest_record }
    }

    pub fn chunks(&self) -> impl Iterator<Item = ChunkRef> {
        self.pieces().iter().map(|(chunk, _)| *chunk)
    }

    pub fn stored_bytes(&self) -> u64 {
        self.pieces().iter().map(|(_, range)| range.len() as u64).sum()
    }

    /// The most memory that its reader takes.
    pub(super) fn reader_bytes(&self) -> usize {
        let block = self.pieces().iter().map(|(_, range)| range.len()).max();
        block.unwrap_or(FILE_BLOCK_BYTES) + self.longest_record
    }

    fn pieces(&self) -> &[(ChunkRef, Range<u32>)] {
        if let Place::Chunks(pieces) = &self.place { pieces.as_slice() } else { &[] }
    }
}

pub(super) struct RunWriter {
    file: NamedTempFile,
    unwritten: Vec<u8>,
    longest_record: usize,
}

impl RunWriter {
    pub fn new(limits: &SortLimits) -> Result<Self, TaskError> {
        let file = NamedTempFile::with_prefix_in("run-", &limits.folder).map_err(disk_error)?;
        Ok(Self { file, unwritten: Vec::new(), longest_record: 0 })
    }

    pub fn push(&mut self, record: Record<'_>, host: &mut dyn Host) -> Result<(), TaskError> {
        let before = self.unwritten.len();
        record.encode(&mut self.unwritten);
        self.longest_record = self.longest_record.max(self.unwritten.len() - before);
        if self.unwritten.len() >= FILE_BLOCK_BYTES {
            self.write_block().map_err(disk_error)?;
            host.show_progress();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Run, TaskError> {
        self.write_block().map_err(disk_error)?;
        Ok(Run { place: Place::File(self.file.into_temp_path()), longest_record: self.longest_record })
    }

    fn write_block(&mut self) -> io::Result<()> {
        let disk = rustix::fs::fstatvfs(&self.file)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_DISK_BYTES {
            return Err(io::Error::other(
                "it is nearly full, so make room, or use a combiner or more reducers",
            ));
        }
        self.file.write_all(&self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }
}

pub(super) struct RunReader {
    run: Run,
    file: Option<File>,
    buffer: Vec<u8>,
    layout: Layout,
    /// The current record's partition and first digit. It is the greatest number once the run has ended.
    pub prefix: u128,
}

impl RunReader {
    pub fn open(run: Run, host: &mut dyn Host) -> Result<Self, TaskError> {
        let file = match &run.place {
            Place::File(path) => Some(File::open(path).map_err(disk_error)?),
            Place::Chunks(_) => None,
        };
        let mut reader = Self { run, file, buffer: Vec::new(), layout: Layout::default(), prefix: 0 };
        reader.advance(host)?;
        Ok(reader)
    }

    pub fn record(&self) -> Option<Record<'_>> {
        (self.prefix != u128::MAX).then(|| self.layout.record(&self.buffer))
    }

    pub fn advance(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        let mut at = self.layout.end();
        loop {
            if let Some(layout) =
                Layout::parse(&self.buffer, at).filter(|next| next.end() <= self.buffer.len())
            {
                let record = layout.record(&self.buffer);
                self.prefix = u128::from(record.partition) << 64 | u128::from(record.digit(0));
                self.layout = layout;
                return Ok(());
            }
            self.buffer.drain(..std::mem::take(&mut at));
            if self.buffer.len() > self.run.longest_record || !self.read_block(host)? {
                (self.layout, self.prefix) = (Layout::default(), u128::MAX);
                let is_whole = std::mem::take(&mut self.buffer).is_empty();
                return if is_whole {
                    Ok(())
                } else {
                    Err(TaskError::Node("sorted records are damaged".into()))
                };
            }
        }
    }

    fn read_block(&mut self, host: &mut dyn Host) -> Result<bool, TaskError> {
        if let Some(file) = &self.file {
            host.show_progress();
            self.buffer.reserve_exact(FILE_BLOCK_BYTES);
            return Ok(file
                .take(FILE_BLOCK_BYTES as u64)
                .read_to_end(&mut self.buffer)
                .map_err(disk_error)?
                > 0);
        }
        let Place::Chunks(pieces) = &mut self.run.place else { return Ok(false) };
        let Some((chunk, range)) = pieces.next() else { return Ok(false) };
        let block = read_slice(host, chunk.id, range.start, range.len() as u32)?;
        self.buffer.reserve_exact(block.len());
        self.buffer.extend_from_slice(&block);
        Ok(true)
    }
}

fn disk_error(error: io::Error) -> TaskError {
    TaskError::Node(format!("cannot keep sorted records on the node's disk: {error}"))
}
