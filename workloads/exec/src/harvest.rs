//! What a batch's records have given so far. It becomes the task's fragment, and a draft is read back into one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;

use mesh_command::Folder;
use mesh_protocols::chunk::write_bytes;
use mesh_protocols::pack::{Key, MAX_CUT_BYTES, next_cut};
use mesh_protocols::{Blob, ChunkRef};
use mesh_workload::records::{self, Counts, FragmentWriter, MergedParts, Part};
use mesh_workload::{Host, TaskError, node_fault};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::capture::{Capture, Failure};
use crate::{FILES, STDERR, STDOUT};

/// Smaller outputs travel within the fragment's pages, so that many small files make few chunks.
const MAX_INLINE_BYTES: usize = 128 << 10;
const IN_MEMORY_BYTES: usize = 4 << 20;
const SPOOLING: &str = "spool a task's output";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tag {
    /// Of the step within its batch.
    pub position: u32,
    pub kind: Kind,
}

impl records::Tag for Tag {}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kind {
    Bytes,
    /// The start of a file that this record wrote.
    Opens(Key),
    /// Lies in `stdout`, where the record's output would.
    Failed(Box<Failed>),
    /// A line of an earlier `errors.jsonl` that still holds.
    Listed,
    /// In a draft: no step from here on has been tried.
    Untried,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failed {
    pub key: Key,
    pub number: u64,
    pub failure: Failure,
    pub tries: u32,
}

enum Body {
    Spooled { at: u64, len: usize },
    Stored(ChunkRef),
}

pub struct Harvest {
    parts: Vec<(Key, Tag, Body)>,
    spool: SpooledTempFile,
    spooled_bytes: u64,
}

impl Harvest {
    pub fn new(folder: &Folder) -> Self {
        Self {
            parts: Vec::new(),
            spool: SpooledTempFile::new_in(IN_MEMORY_BYTES, &folder.spool),
            spooled_bytes: 0,
        }
    }

    /// Takes in a draft's bytes. Returns its counts, and the tags that say what is left to do.
    pub fn resume(&mut self, draft: Blob, host: &mut dyn Host) -> Result<(Counts, Vec<Tag>), TaskError> {
        let ((mut parts, counts), mut open) = (MergedParts::<Tag>::open(host, &[draft])?, Vec::new());
        while let Some(Part { key, tag, body }) = parts.next(host)? {
            match (&tag.kind, body) {
                (Kind::Failed(_) | Kind::Untried, _) => open.push(tag),
                (_, Blob::Inline(bytes)) => self.add_small(key, tag, &bytes)?,
                (_, Blob::Stored(chunk)) => self.parts.push((key, tag, Body::Stored(chunk))),
            }
        }
        Ok((counts, open))
    }

    pub fn mark(&mut self, tag: Tag) {
        self.parts.push((STDOUT.into(), tag, Body::Spooled { at: 0, len: 0 }));
    }

    pub fn add_capture(
        &mut self,
        position: u32,
        owner: &Key,
        capture: Capture,
        folder: &Folder,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        for (name, mut spooled) in [(STDOUT, capture.stdout), (STDERR, capture.stderr)] {
            if spooled.stream_position().map_err(node_fault(SPOOLING))? > 0 {
                spooled.rewind().map_err(node_fault(SPOOLING))?;
                self.add(&name.into(), Tag { position, kind: Kind::Bytes }, spooled, host)?;
            }
        }
        for path in capture.files {
            let file = File::open(folder.out.join(&path)).map_err(node_fault(SPOOLING))?;
            let key = Key::new([FILES.as_bytes(), path.as_os_str().as_bytes()].concat());
            self.add(&key, Tag { position, kind: Kind::Opens(owner.clone()) }, file, host)?;
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        key: &Key,
        mut tag: Tag,
        mut source: impl Read,
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let mut rest = Vec::new();
        let mut refill = |rest: &mut Vec<u8>| {
            let wanted = MAX_CUT_BYTES + 1 - rest.len();
            source.by_ref().take(wanted as u64).read_to_end(rest).map_err(node_fault(SPOOLING))
        };
        if refill(&mut rest)? <= MAX_INLINE_BYTES {
            return self.add_small(key.clone(), tag, &rest);
        }
        while !rest.is_empty() {
            let after = rest.split_off(next_cut(&rest));
            let chunk = write_bytes(host, std::mem::replace(&mut rest, after))?;
            let continued = Tag { position: tag.position, kind: Kind::Bytes };
            self.parts.push((key.clone(), std::mem::replace(&mut tag, continued), Body::Stored(chunk)));
            refill(&mut rest)?;
        }
        Ok(())
    }

    fn add_small(&mut self, key: Key, tag: Tag, bytes: &[u8]) -> Result<(), TaskError> {
        self.spool.write_all(bytes).map_err(node_fault(SPOOLING))?;
        self.parts.push((key, tag, Body::Spooled { at: self.spooled_bytes, len: bytes.len() }));
        self.spooled_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Only a draft needs to know which record gave which bytes, so a final fragment joins them.
    pub fn store(mut self, counts: Counts, is_final: bool, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.parts.sort_by(|left, right| (&left.0, left.1.position).cmp(&(&right.0, right.1.position)));
        let (mut writer, mut parts) = (FragmentWriter::default(), self.parts.into_iter().peekable());
        while let Some((key, tag, body)) = parts.next() {
            let mut bytes = Vec::new();
            let mut append = |bytes: &mut Vec<u8>, at, len: usize| {
                let read = self
                    .spool
                    .seek(SeekFrom::Start(at))
                    .and_then(|_| Read::by_ref(&mut self.spool).take(len as u64).read_to_end(bytes));
                read.map_err(node_fault(SPOOLING))
            };
            let body = match body {
                Body::Stored(chunk) => Blob::Stored(chunk),
                Body::Spooled { at, len } => {
                    append(&mut bytes, at, len)?;
                    while is_final
                        && matches!(tag.kind, Kind::Bytes)
                        && bytes.len() < MAX_INLINE_BYTES
                        && let Some((next, Tag { kind: Kind::Bytes, .. }, Body::Spooled { at, len })) =
                            parts.peek()
                        && *next == key
                    {
                        append(&mut bytes, *at, *len)?;
                        parts.next();
                    }
                    Blob::Inline(bytes.into())
                }
            };
            writer.push(host, Part { key, tag, body })?;
        }
        Ok(writer.finish(host, counts, Blob::MAX_INLINE_OUTPUT)?)
    }
}
