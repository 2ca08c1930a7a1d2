//! Puts the records of SequenceFiles in key order, with bounded memory.
//!
//! Keys are sorted on disk, and small values with them. A big value stays in its file until its turn, unless it
//! lies in a compressed block: then it waits in a spool.

mod entry;
mod repeats;
mod scan;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Context;
use mesh_hadoop::seqfile::{Header, Place};

use self::entry::{Entry, Stored};
use super::contents::{PackWriter, unreadable};
use super::sorter::Runs;
use super::sources::Source;

pub struct SortedRecords<'a> {
    sources: &'a [Source],
    headers: BTreeMap<usize, Header>,
    entries: Runs<Entry>,
    spool: File,
    size: u64,
}

impl<'a> SortedRecords<'a> {
    /// Each of the other sources is one record.
    pub fn of(sources: &'a [Source]) -> anyhow::Result<Self> {
        let mut records = scan::scan(sources)?;
        repeats::rename(&mut records.entries)?;
        Ok(records)
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn write(&self, pack: &mut PackWriter<'_>) -> anyhow::Result<()> {
        let mut last_key = None;
        for entry in self.entries.merged().with_context(no_scratch)? {
            let Entry { key, value, .. } = entry.with_context(no_scratch)?;
            // It comes again under a new key.
            if last_key.replace(key.clone()).is_some_and(|last| last == key) {
                continue;
            }
            match value {
                Stored::Here(bytes) => pack.add(&key, &bytes[..], no_scratch)?,
                Stored::Spooled { offset, len } => {
                    (&self.spool).seek(SeekFrom::Start(offset)).with_context(no_scratch)?;
                    pack.add(&key, (&self.spool).take(len), no_scratch)?;
                }
                Stored::WholeFile { source } => pack.add_source(&key, &self.sources[source])?,
                Stored::InFile { source, record_offset, offset, len } => {
                    let (path, place) = (&self.sources[source].path, Place { record_offset, offset, len });
                    let file = File::open(path).with_context(|| unreadable(path))?;
                    let value =
                        self.headers[&source].value_at(&file, place).with_context(|| refused(path))?;
                    pack.add(&key, value, || refused(path))?;
                }
            }
        }
        Ok(())
    }
}

fn refused(path: &Path) -> String {
    let path = path.display();
    format!("cannot open the SequenceFile {path} (get a sound copy, or store it unopened with `put --raw`)")
}

fn no_scratch() -> String {
    let folder = std::env::temp_dir();
    format!("cannot sort the records in {} (set TMPDIR to a folder with room)", folder.display())
}
