//! What programs read: a split's lines, or sorted records as lines.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use mesh_hadoop::{Codec, seqfile};
use mesh_protocols::pack::{Key, Span};
use mesh_workload::{Host, TaskError, write_spans};

use crate::contract::{Fields, LineEnds, Lines};
use crate::shuffle::Sorted;
use crate::splits::Split;

const BLOCK_BYTES: usize = 256 << 10;
/// Hadoop would read these as lines too, and give nonsense.
const NOT_LINES: [(&[u8], &str); 6] = [
    (b"\xff\xfe", "UTF-16: save it as UTF-8"),
    (b"\xfe\xff", "UTF-16: save it as UTF-8"),
    (b"\x1f\x8b", "gzip: end its name with .gz"),
    (b"\x28\xb5\x2f\xfd", "zstd: end its name with .zst"),
    (b"\xfd7zXZ", "xz: unpack it first"),
    (b"PK\x03\x04", "a zip file: unpack it first"),
];

/// Lines that each end with LF, in blocks that need not end with a line.
pub trait Text {
    /// A block may be empty.
    fn next_block(&mut self, host: &mut dyn Host) -> Result<Option<&[u8]>, TaskError>;
}

pub fn codec_of(file: &Key) -> Option<Codec> {
    Codec::of_extension(file.as_bytes())
}

pub struct SplitText<'a> {
    split: &'a Split,
    source: Source,
    block: Bytes,
    starts_file: bool,
    is_strict: bool,
    ends: LineEnds,
    pub lines: u64,
}

enum Source {
    /// The bytes that are left.
    Plain(Range<u64>),
    Compressed(Box<dyn Read>),
}

impl<'a> SplitText<'a> {
    pub fn open(
        split: &'a Split,
        folder: &Path,
        is_strict: bool,
        host: &mut dyn Host,
    ) -> Result<Self, TaskError> {
        let source = match codec_of(&split.file).filter(|_| split.size() > 0) {
            Some(codec) => {
                let reader = codec.reader(BufReader::new(copy_to_disk(split, folder, host)?));
                Source::Compressed(reader.map_err(|error| damaged(split, &error))?)
            }
            None if split.bytes.start == 0 => Source::Plain(0..end_of_line(split, split.bytes.end, host)?),
            None => {
                let start = end_of_line(split, split.bytes.start, host)?;
                Source::Plain(start..end_of_line(split, split.bytes.end, host)?)
            }
        };
        // Input that is refused must fail here, before a mapper starts. The host keeps the last link that it read.
        if let (Source::Plain(bytes), Some(_)) = (&source, split.spans.first().and_then(|span| span.link)) {
            read_some(split, bytes.clone(), host)?;
        }
        let (starts_file, ends) = (split.bytes.start == 0, LineEnds::new(split.file.to_string()));
        Ok(Self { split, source, block: Bytes::new(), starts_file, is_strict, ends, lines: 0 })
    }
}

impl Text for SplitText<'_> {
    fn next_block(&mut self, host: &mut dyn Host) -> Result<Option<&[u8]>, TaskError> {
        self.block = match &mut self.source {
            Source::Plain(left) => {
                let block = read_some(self.split, left.clone(), host)?;
                left.start += block.len() as u64;
                block
            }
            Source::Compressed(reader) => {
                let mut block = Vec::with_capacity(BLOCK_BYTES);
                let read = reader.take(BLOCK_BYTES as u64).read_to_end(&mut block);
                read.map_err(|error| damaged(self.split, &error))?;
                host.show_progress();
                block.into()
            }
        };
        let start = if std::mem::take(&mut self.starts_file) { &self.block[..] } else { &[] };
        let known =
            NOT_LINES.iter().find(|(signature, _)| start.starts_with(signature)).map(|(_, advice)| *advice);
        let sequence =
            seqfile::is_sequence_file(start).then_some("a SequenceFile: run `exec` on its records");
        if let Some(advice) = known.or(sequence).filter(|_| self.is_strict) {
            return Err(TaskError::Job(format!("{} is not lines of text, but {advice}", self.split.file)));
        }
        let has_mark = start.starts_with(mesh_bom::MARK.as_bytes());
        let block = match &self.block[..] {
            [] => Some(self.ends.finish()).filter(|end| !end.is_empty()),
            block => Some(self.ends.unify(if has_mark { mesh_bom::strip(block) } else { block })?),
        };
        self.lines += memchr::memchr_iter(b'\n', block.unwrap_or_default()).count() as u64;
        Ok(block)
    }
}

/// The first of these bytes of the file, as far as they lie in one chunk.
fn read_some(split: &Split, wanted: Range<u64>, host: &mut dyn Host) -> Result<Bytes, TaskError> {
    let found = split.placed_spans().find(|(place, _)| place.contains(&wanted.start) && !wanted.is_empty());
    let Some((place, span)) = found else { return Ok(Bytes::new()) };
    let [start, end] = [wanted.start, wanted.end.min(place.end)].map(|at| (at - place.start) as usize);
    Ok(span.read(host)?.slice(start..end))
}

/// The place after the first line end at or after `at`. If the split's spans end before that, so does the file,
/// or else the line is found to be too long when it is read.
fn end_of_line(split: &Split, mut at: u64, host: &mut dyn Host) -> Result<u64, TaskError> {
    loop {
        let block = read_some(split, at..u64::MAX, host)?;
        let found = memchr::memchr2(b'\n', b'\r', &block);
        at += found.map_or(block.len(), |place| place + 1) as u64;
        match found {
            Some(place) if block[place] == b'\r' && read_some(split, at..at + 1, host)? == "\n" => {
                return Ok(at + 1);
            }
            None if !block.is_empty() => {}
            _ => return Ok(at),
        }
    }
}

/// A decoder pulls its input, which it cannot do from the host while the mapper's output goes there.
fn copy_to_disk(split: &Split, folder: &Path, host: &mut dyn Host) -> Result<File, TaskError> {
    let disk_error =
        |error| TaskError::Node(format!("cannot copy {} to the node's disk: {error}", split.file));
    let mut file = tempfile::tempfile_in(folder).map_err(disk_error)?;
    Span::foresee(&split.spans, host)?;
    write_spans(&split.spans, &mut file, host)?;
    file.rewind().map_err(disk_error)?;
    Ok(file)
}

fn damaged(split: &Split, error: &io::Error) -> TaskError {
    match error.raw_os_error() {
        Some(_) => TaskError::Node(format!("cannot read {} from the node's disk: {error}", split.file)),
        None => TaskError::Job(format!(
            "cannot decompress {}: {error}; mend it, or rename it if it is not compressed",
            split.file
        )),
    }
}

/// `KeyValueTextInputFormat`: each line is cut into a key and a value, which are joined again.
pub struct KeyValueText<'a> {
    text: &'a mut dyn Text,
    format: &'a (Fields, Vec<u8>),
    lines: Lines,
    block: Vec<u8>,
}

impl<'a> KeyValueText<'a> {
    pub fn new(text: &'a mut dyn Text, format: &'a (Fields, Vec<u8>)) -> Self {
        Self { text, format, lines: Lines::new("the input"), block: Vec::new() }
    }
}

impl Text for KeyValueText<'_> {
    fn next_block(&mut self, host: &mut dyn Host) -> Result<Option<&[u8]>, TaskError> {
        let Some(block) = self.text.next_block(host)? else { return Ok(None) };
        let (fields, joint) = self.format;
        self.block.clear();
        self.lines.push(block, |line| {
            append_line(&mut self.block, fields.split(line), joint);
            Ok(())
        })?;
        Ok(Some(&self.block))
    }
}

/// A reducer's or a combiner's input.
pub struct SortedText<'a> {
    records: Sorted<'a>,
    separator: &'a [u8],
    block: Vec<u8>,
    /// A line that is yet to be repeated this often.
    repeated: (Vec<u8>, u64),
}

impl<'a> SortedText<'a> {
    pub fn new(records: Sorted<'a>, separator: &'a [u8]) -> Self {
        Self { records, separator, block: Vec::new(), repeated: (Vec::new(), 0) }
    }
}

impl Text for SortedText<'_> {
    fn next_block(&mut self, host: &mut dyn Host) -> Result<Option<&[u8]>, TaskError> {
        self.block.clear();
        while self.block.len() < BLOCK_BYTES {
            let (line, left) = &mut self.repeated;
            if *left > 0 {
                self.block.extend_from_slice(line);
                *left -= 1;
                continue;
            }
            let Some(record) = self.records.next(host)? else { break };
            let out = if record.count == 1 { &mut self.block } else { line };
            if record.count != 1 {
                out.clear();
                *left = record.count;
            }
            append_line(out, (record.key, record.value), self.separator);
        }
        Ok(Some(&self.block[..]).filter(|block| !block.is_empty()))
    }
}

/// The separator is there even if the value is empty.
pub fn append_line(out: &mut Vec<u8>, (key, value): (&[u8], &[u8]), separator: &[u8]) {
    out.extend_from_slice(key);
    out.extend_from_slice(separator);
    out.extend_from_slice(value);
    out.push(b'\n');
}
