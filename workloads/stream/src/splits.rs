//! Cuts input files into splits, each of which is one mapper's input.

use std::ops::Range;

use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{ChunkRef, Digest};
use mesh_workload::{Computation, Host, Named, TaskError};
use serde::{Deserialize, Serialize};

use crate::contract::MAX_LINE_BYTES;
use crate::input::codec_of;
use crate::settings::SplitHints;

/// Enough to spread a job, and few enough for a reducer to merge at once.
pub const WANTED_TASKS: u64 = 64;
const SPLIT_BYTES: Range<u64> = 4 << 20..64 << 20;
/// A task lists where its bytes are, and has to fit in a chunk.
const MAX_SPLIT_BYTES: u64 = 16 << 30;
/// However small the user wants them, since each costs the plan some memory and the job a process.
const MAX_EXTRA_SPLITS: u64 = 100_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    /// Among all of the job's.
    pub number: u32,
    pub file: Key,
    /// It has the lines that start after the first of these bytes, up to one that starts right at their end.
    /// The first split of a file also has its first line.
    pub bytes: Range<u64>,
    /// The file from `spans_at`, to as far as the last line may reach.
    pub spans: Vec<Span>,
    pub spans_at: u64,
}

impl Split {
    pub fn size(&self) -> u64 {
        self.bytes.end.saturating_sub(self.bytes.start)
    }

    pub fn identity(&self) -> Digest {
        let digests = Vec::from_iter(self.spans.iter().map(|span| span.digest));
        Digest::of_value("split", &(self.number, &self.file, &self.bytes, self.spans_at, digests))
    }

    /// Each span with its place in the file.
    pub fn placed_spans(&self) -> impl Iterator<Item = (Range<u64>, &Span)> {
        self.spans.iter().scan(self.spans_at, |at, span| {
            let start = std::mem::replace(at, at.saturating_add(span.len.into()));
            Some((start..*at, span))
        })
    }

    /// Those that it is sure to read.
    pub fn chunks(&self) -> impl Iterator<Item = ChunkRef> {
        self.placed_spans().take_while(|(place, _)| place.start < self.bytes.end).map(|(_, span)| span.chunk)
    }
}

/// The size of a job's input.
#[derive(Clone, Copy, Debug, Default)]
pub struct InputSize {
    pub files: u64,
    pub bytes: u64,
    pub hidden_files: u64,
    pub hidden_bytes: u64,
}

impl InputSize {
    pub fn measure(job: &Computation, named: &Named, host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut input_size = Self::default();
        (input_size.hidden_files, input_size.hidden_bytes) = visit_files(job, named, host, |file, _| {
            (input_size.files, input_size.bytes) =
                (input_size.files + 1, input_size.bytes.saturating_add(file.size()));
            Ok(())
        })?;
        Ok(input_size)
    }

    /// A power of two unless the user says otherwise, so that a little more input moves no cut.
    pub fn split_bytes(&self, hints: SplitHints) -> u64 {
        let usual = (self.bytes / WANTED_TASKS).next_power_of_two().clamp(SPLIT_BYTES.start, SPLIT_BYTES.end);
        let wanted = self.bytes.checked_div(hints.mappers).unwrap_or(usual).min(usual).min(hints.max_bytes);
        let least = (self.bytes / MAX_EXTRA_SPLITS).clamp(1, usual);
        wanted.max(hints.min_bytes).clamp(least, MAX_SPLIT_BYTES / 2)
    }
}

pub fn is_hidden(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/').any(|name| matches!(name, [b'_' | b'.', ..]))
}

/// A shell's `result/*` also names what Hadoop and Spark keep beside the parts, and that is never input.
pub fn is_read_if_named(path: &[u8]) -> bool {
    const OWN: [&str; 9] = [
        "_SUCCESS",
        "_logs",
        "_temporary",
        "_metadata",
        "_common_metadata",
        "_spark_metadata",
        "_delta_log",
        "_started_",
        "_committed_",
    ];
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    is_hidden(path) && !name.ends_with(b".crc") && !OWN.iter().any(|own| name.starts_with(own.as_bytes()))
}

/// Visits the input's files but for the hidden ones, and returns their number and size.
pub fn visit_files(
    job: &Computation,
    named: &Named,
    host: &mut dyn Host,
    mut visit: impl FnMut(Record, &mut dyn Host) -> Result<(), TaskError>,
) -> Result<(u64, u64), TaskError> {
    let mut hidden = (0, 0u64);
    for &pack in &job.inputs {
        let mut cursor = PackCursor::open(host, pack)?;
        while let Some(file) = cursor.next(host)? {
            if is_hidden(named.rest_of(&file.key)) {
                hidden = (hidden.0 + 1, hidden.1.saturating_add(file.size()));
            } else {
                visit(file, host)?;
            }
        }
    }
    Ok(hidden)
}

/// An empty file has one split, and a file's last split may be a tenth longer than the others.
pub fn cut(
    file: &Record,
    split_bytes: u64,
    first_number: u32,
) -> Result<impl Iterator<Item = Split>, TaskError> {
    let size = file.size();
    let split_bytes = if codec_of(&file.key).is_some() { size.max(1) } else { split_bytes };
    if split_bytes > MAX_SPLIT_BYTES {
        return Err(TaskError::Job(format!(
            "{} is compressed, so it cannot be split, and is over the limit of {} GiB: decompress it first",
            file.key,
            MAX_SPLIT_BYTES >> 30
        )));
    }
    let count = size.saturating_sub(split_bytes / 10).div_ceil(split_bytes).max(1);
    let mut starts = vec![0];
    file.spans.iter().for_each(|span| starts.push(starts[starts.len() - 1] + u64::from(span.len)));
    starts.pop();
    Ok((0..count).map(move |place| {
        let bytes = place * split_bytes..if place + 1 == count { size } else { (place + 1) * split_bytes };
        let first = starts.partition_point(|&start| start <= bytes.start).saturating_sub(1);
        let last = starts.partition_point(|&start| start <= bytes.end + MAX_LINE_BYTES as u64 + 1);
        Split {
            number: first_number.wrapping_add(place as u32),
            file: file.key.clone(),
            bytes,
            spans: file.spans[first..last].to_vec(),
            spans_at: starts.get(first).copied().unwrap_or_default(),
        }
    }))
}
