//! Goes through the sources once, and notes each record's key and where its value is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufWriter, Read, Write};

use anyhow::{Context, ensure};
use bytes::Bytes;
use indicatif::ProgressBar;
use mesh_hadoop::seqfile::{Header, Place, Reader, Writable};
use mesh_protocols::pack::{Key, MAX_KEY_BYTES};

use super::entry::{Entry, Stored};
use super::{SortedRecords, no_scratch, refused};
use crate::ctl::contents::unreadable;
use crate::ctl::sorter::Sorter;
use crate::ctl::sources::Source;
use crate::ctl::text::{byte_bar, tell};

/// Copying a smaller value costs less than seeking it later.
const SMALL_VALUE_BYTES: u64 = 16 << 10;

struct Scan {
    sorter: Sorter<Entry>,
    spool: BufWriter<File>,
    spooled_bytes: u64,
    records: u64,
    size: u64,
    buffer: Vec<u8>,
    bar: ProgressBar,
}

pub fn scan(sources: &[Source]) -> anyhow::Result<SortedRecords<'_>> {
    let opened = sources.iter().filter(|source| source.records_prefix.is_some());
    let mut scan = Scan {
        sorter: Sorter::default(),
        spool: BufWriter::new(tempfile::tempfile().with_context(no_scratch)?),
        spooled_bytes: 0,
        records: 0,
        size: 0,
        buffer: Vec::new(),
        bar: byte_bar("sorting", opened.map(|source| source.size).sum()),
    };
    let mut headers = BTreeMap::new();
    for (index, source) in sources.iter().enumerate() {
        if let Some(prefix) = &source.records_prefix {
            headers.insert(index, scan.sequence_file(index, source, prefix)?);
        } else {
            scan.size += source.size;
            scan.push(source.key.clone(), 0, Stored::WholeFile { source: index })?;
        }
    }
    scan.bar.finish_and_clear();
    tell_of_unknown_classes(headers.values());
    let spool = scan.spool.into_inner().with_context(no_scratch)?;
    let entries = scan.sorter.finish().with_context(no_scratch)?;
    Ok(SortedRecords { sources, headers, entries, spool, size: scan.size })
}

fn tell_of_unknown_classes<'a>(headers: impl Iterator<Item = &'a Header>) {
    let classes: BTreeSet<_> = headers.flat_map(|header| [&header.key_class, &header.value_class]).collect();
    for class in classes.into_iter().filter(|class| Writable::of_class(class) == Writable::Unknown) {
        tell(format_args!("the class {class} is unknown, so its bytes are stored as Java wrote them"));
    }
}

impl Scan {
    fn sequence_file(&mut self, index: usize, source: &Source, prefix: &Key) -> anyhow::Result<Header> {
        let (refused, start) = (|| refused(&source.path), self.bar.position());
        let file = File::open(&source.path).with_context(|| unreadable(&source.path))?;
        let mut reader = Reader::open(&file).with_context(refused)?;
        let has_keys = Writable::of_class(&reader.header().key_class) != Writable::Null;
        while let Some(key) = reader.next_key().with_context(refused)? {
            // The zeros keep the file's order.
            let key = if has_keys { key } else { format!("{:012}", self.records).into_bytes() };
            let key = [prefix.as_bytes(), &key].concat();
            ensure!(
                key.len() <= MAX_KEY_BYTES,
                "{} has a key of {} bytes at offset {}, and the limit is {MAX_KEY_BYTES}: shorten it, or store the file unopened with `put --raw`",
                source.path.display(),
                key.len(),
                reader.offset()
            );
            let value = match reader.place() {
                Some(Place { record_offset, offset, len }) if len > SMALL_VALUE_BYTES => {
                    self.size += len;
                    Stored::InFile { source: index, record_offset, offset, len }
                }
                _ => self.copy(reader.value().with_context(refused)?, refused)?,
            };
            self.records += 1;
            self.push(Key::new(key), self.records, value)?;
            self.bar.set_position(start + reader.offset());
        }
        self.bar.set_position(start + source.size);
        Ok(reader.header().clone())
    }

    fn copy(&mut self, mut value: impl Read, refused: impl Fn() -> String) -> anyhow::Result<Stored> {
        let offset = self.spooled_bytes;
        loop {
            self.buffer.clear();
            let read = value.by_ref().take(SMALL_VALUE_BYTES).read_to_end(&mut self.buffer);
            let len = read.with_context(&refused)? as u64;
            self.size += len;
            if len < SMALL_VALUE_BYTES && self.spooled_bytes == offset {
                return Ok(Stored::Here(Bytes::copy_from_slice(&self.buffer)));
            }
            self.spool.write_all(&self.buffer).with_context(no_scratch)?;
            self.spooled_bytes += len;
            if len < SMALL_VALUE_BYTES {
                return Ok(Stored::Spooled { offset, len: self.spooled_bytes - offset });
            }
        }
    }

    fn push(&mut self, key: Key, number: u64, value: Stored) -> anyhow::Result<()> {
        self.sorter.push(Entry { key, renamings: 0, number, value }).with_context(no_scratch)
    }
}
