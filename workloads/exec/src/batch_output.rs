//! What a batch's records have given so far. It becomes the task's fragment, and a draft is read back into one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use mesh_command::{Folder, word};
use mesh_protocols::chunk::write_bytes;
use mesh_protocols::pack::{Key, MAX_CUT_BYTES, PackBuilder, next_cut};
use mesh_protocols::{Blob, ChunkRef, DataError};
use mesh_workload::records::{self, Counts, FragmentWriter, MergedParts, Part};
use mesh_workload::{Host, TaskError, is_executable, node_fault};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::capture::{Capture, Failure, Tails};
use crate::{FAILED, FILES, STDERR, STDOUT};

/// Smaller outputs travel within the fragment's pages, so that many small files make few chunks.
const MAX_INLINE_BYTES: usize = 128 << 10;
/// Each merge copies what is inline, and the streams may be most of a result.
const MAX_INLINE_STREAM_BYTES: usize = 16 << 10;
const MAX_JOINED_BYTES: usize = 1 << 20;
const IN_MEMORY_BYTES: usize = 4 << 20;
/// An earlier job gives the result that it always gave.
pub const MARKS_EXECUTABLES_FROM: u32 = 3;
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
    /// The start of a file that this record wrote under `$MESH_OUT`.
    Opens(Key),
    /// Lies in `stdout`, where the record's output would.
    Failed(Box<Failed>),
    /// A line of an earlier `errors.jsonl` that still holds.
    Listed,
    /// In a draft: no step from here on has been tried.
    Untried,
    /// The start of a file that this record made or changed in its current folder.
    Made(Key),
    /// The start of a stream or a file of this record's last try, which failed.
    Left(Key),
    /// Comes before a `Failed` of the last try.
    Tails(Box<Tails>),
    /// Lies in `stdout`, where the output of these records would.
    Unrun(Box<Unrun>),
    /// Follows the bytes of a file that is.
    Executable,
}

impl Kind {
    /// For a part that is moved to where it has no owner.
    pub fn of_copy(&self) -> Self {
        if matches!(self, Self::Executable) { Self::Executable } else { Self::Bytes }
    }
}

/// Records that follow each other in the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unrun {
    pub first: Key,
    pub last: Key,
    /// Of the first.
    pub number: u64,
    pub count: u64,
}

impl Unrun {
    /// Takes in the records that follow, or gives them back.
    pub fn extend(&mut self, next: Self) -> Option<Self> {
        if self.number.checked_add(self.count) != Some(next.number) {
            return Some(next);
        }
        (self.last, self.count) = (next.last, self.count.saturating_add(next.count));
        None
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failed {
    pub key: Key,
    pub number: u64,
    pub failure: Failure,
    pub tries: u32,
}

#[derive(Clone)]
enum Body {
    Spooled { at: u64, len: usize },
    Stored(ChunkRef),
}

pub struct BatchOutput {
    pub marks_executables: bool,
    parts: Vec<(Key, Tag, Body)>,
    spool: SpooledTempFile,
    spooled_bytes: u64,
}

/// The result refers to a stored chunk, and does not copy it.
pub fn add_to_result(
    pack: &mut PackBuilder,
    key: &Key,
    (kind, body): (&Kind, Blob),
    host: &mut dyn Host,
) -> Result<(), DataError> {
    match body {
        _ if matches!(kind, Kind::Executable) => pack.append(host, key, &[]).map(|()| pack.mark_executable()),
        Blob::Inline(bytes) => pack.append(host, key, &bytes),
        Blob::Stored(chunk) => host.keep(chunk.id).and_then(|()| pack.adopt(host, key, chunk)),
    }
}

fn mark(tag: Tag) -> (Key, Tag, Body) {
    (STDOUT.into(), tag, Body::Spooled { at: 0, len: 0 })
}

impl BatchOutput {
    pub fn new(spool_folder: &Path) -> Self {
        Self {
            marks_executables: false,
            parts: Vec::new(),
            spool: SpooledTempFile::new_in(IN_MEMORY_BYTES, spool_folder),
            spooled_bytes: 0,
        }
    }

    /// Takes in a draft's bytes. Returns its counts, and the tags that say what is left to do.
    pub fn resume(&mut self, draft: Blob, host: &mut dyn Host) -> Result<(Counts, Vec<Tag>), TaskError> {
        let ((mut parts, counts), mut open) = (MergedParts::<Tag>::open(host, &[draft])?, Vec::new());
        while let Some(part) = parts.next(host)? {
            match part.tag.kind {
                Kind::Failed(_) | Kind::Untried | Kind::Unrun(_) => open.push(part.tag),
                _ => self.add_part(part)?,
            }
        }
        Ok((counts, open))
    }

    pub fn add_part(&mut self, Part { key, tag, body }: Part<Tag>) -> Result<(), TaskError> {
        match body {
            Blob::Inline(bytes) => return self.add_small(key, tag, &bytes),
            Blob::Stored(chunk) => self.parts.push((key, tag, Body::Stored(chunk))),
        }
        Ok(())
    }

    pub fn mark(&mut self, tag: Tag) {
        self.parts.push(mark(tag));
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    pub fn inline_bytes(&self) -> u64 {
        self.spooled_bytes
    }

    /// By the order in which they were added.
    pub fn part(&mut self, index: usize) -> Result<Part<Tag>, TaskError> {
        let (key, tag, body) = self.parts[index].clone();
        Ok(Part { key, tag, body: self.blob(body)? })
    }

    fn blob(&mut self, body: Body) -> Result<Blob, TaskError> {
        let mut bytes = Vec::new();
        match body {
            Body::Stored(chunk) => Ok(Blob::Stored(chunk)),
            Body::Spooled { at, len } => {
                self.read_spooled(&mut bytes, at, len).map(|_| Blob::Inline(bytes.into()))
            }
        }
    }

    /// `aside` is a folder of the current one that the paths of its files are not to start with.
    pub fn add_capture(
        &mut self,
        (position, owner): (u32, &Key),
        has_passed: bool,
        capture: Capture,
        (folder, aside): (&Folder, &Path),
        host: &mut dyn Host,
    ) -> Result<(), TaskError> {
        let top = if has_passed { "" } else { FAILED };
        let tag = |kind| Tag { position, kind: if has_passed { kind } else { Kind::Left(owner.clone()) } };
        for (name, mut spooled) in [(STDOUT, capture.stdout), (STDERR, capture.stderr)] {
            if spooled.stream_position().map_err(node_fault(SPOOLING))? > 0 || !has_passed {
                spooled.rewind().map_err(node_fault(SPOOLING))?;
                self.add(&Key::from(name).wrapped(top, ""), tag(Kind::Bytes), spooled, host)?;
            }
        }
        let sources = [
            (capture.files, &folder.out, Path::new(""), Kind::Opens(owner.clone())),
            (capture.made, &folder.current, aside, Kind::Made(owner.clone())),
        ];
        for (paths, source, aside, kind) in sources {
            for path in paths {
                let file = File::open(source.join(&path)).map_err(node_fault(SPOOLING))?;
                let name =
                    path.strip_prefix(aside).ok().filter(|rest| *rest != Path::new("")).unwrap_or(&path);
                let key = word(name).wrapped(&format!("{top}{FILES}"), "");
                self.add(&key, tag(kind.clone()), &file, host)?;
                if self.marks_executables && is_executable(&file.metadata().map_err(node_fault(SPOOLING))?) {
                    self.add_small(key, Tag { position, kind: Kind::Executable }, &[])?;
                }
            }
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

    pub fn add_small(&mut self, key: Key, tag: Tag, bytes: &[u8]) -> Result<(), TaskError> {
        self.spool.seek(SeekFrom::Start(self.spooled_bytes)).map_err(node_fault(SPOOLING))?;
        self.spool.write_all(bytes).map_err(node_fault(SPOOLING))?;
        self.parts.push((key, tag, Body::Spooled { at: self.spooled_bytes, len: bytes.len() }));
        self.spooled_bytes += bytes.len() as u64;
        Ok(())
    }

    fn sorted_parts(&self, marks: Vec<Tag>) -> Vec<(Key, Tag, Body)> {
        let mut parts = Vec::from_iter(self.parts.iter().cloned().chain(marks.into_iter().map(mark)));
        parts.sort_by(|left, right| (&left.0, left.1.position).cmp(&(&right.0, right.1.position)));
        parts
    }

    fn read_spooled(&mut self, bytes: &mut Vec<u8>, at: u64, len: usize) -> Result<usize, TaskError> {
        self.spool.seek(SeekFrom::Start(at)).map_err(node_fault(SPOOLING))?;
        Read::by_ref(&mut self.spool).take(len as u64).read_to_end(bytes).map_err(node_fault(SPOOLING))
    }

    /// Adds its files to a result.
    pub fn append_to(mut self, pack: &mut PackBuilder, host: &mut dyn Host) -> Result<(), TaskError> {
        for (key, tag, body) in self.sorted_parts(Vec::new()) {
            add_to_result(pack, &key, (&tag.kind, self.blob(body)?), host)?;
        }
        Ok(())
    }

    /// Only a draft needs to know which record gave which bytes, so a final fragment joins them.
    pub fn store(
        &mut self,
        counts: Counts,
        marks: Vec<Tag>,
        is_final: bool,
        host: &mut dyn Host,
    ) -> Result<Blob, TaskError> {
        let (mut writer, mut parts) =
            (FragmentWriter::default(), self.sorted_parts(marks).into_iter().peekable());
        while let Some((key, tag, body)) = parts.next() {
            let mut bytes = Vec::new();
            let body = match body {
                Body::Stored(chunk) => Blob::Stored(chunk),
                Body::Spooled { at, len } => {
                    self.read_spooled(&mut bytes, at, len)?;
                    while is_final
                        && matches!(tag.kind, Kind::Bytes)
                        && bytes.len() < MAX_JOINED_BYTES
                        && let Some((next, Tag { kind: Kind::Bytes, .. }, Body::Spooled { at, len })) =
                            parts.peek()
                        && *next == key
                    {
                        self.read_spooled(&mut bytes, *at, *len)?;
                        parts.next();
                    }
                    let is_stream = is_final && [STDOUT, STDERR].map(Key::from).contains(&key);
                    Blob::write(host, bytes, if is_stream { MAX_INLINE_STREAM_BYTES } else { usize::MAX })?
                }
            };
            writer.push(host, Part { key, tag, body })?;
        }
        Ok(writer.finish(host, counts, Blob::MAX_INLINE_OUTPUT)?)
    }
}
