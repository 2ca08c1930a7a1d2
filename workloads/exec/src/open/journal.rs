//! What each command of an open job did, as a stream of entries.
//!
//! It is a file of each task's output, and so of the result. A client thus reads a running job and an ended one alike.
//! It refers to large outputs by the chunks that the result's other files have.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};
use std::vec;

use bytes::{Buf, Bytes, BytesMut};
use mesh_command::{Ending, Folder, Given, os_text, word};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::pack::{Key, PackCursor, Span};
use mesh_protocols::worker::{frame, frame_len};
use mesh_protocols::{Blob, ChunkSource, DataError, NodeId, PackId};
use mesh_workload::TaskError;
use mesh_workload::records::{MergedParts, Part};
use serde::{Deserialize, Serialize};

use super::Placer;
use super::task::{Line, Stamp};
use crate::batch_output::{BatchOutput, Kind, Tag};
use crate::capture::Failure;
use crate::paths::below;
use crate::{FAILED, FILES, JOURNAL, STDERR, STDOUT};

/// As GNU parallel logs a command that it has had to end.
const ENDED_BY_FORCE: (i32, i32) = (-1, 15);

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    Begin(Ran),
    Stdout(Blob),
    Stderr(Blob),
    File(Made),
    /// Of the last file.
    Bytes(Blob),
    EmptyFolder(Key),
    Deleted(Key),
    End,
}

impl Format for Entry {
    const NAME: &'static str = "an entry of the commands' journal";
}

/// A command's last try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ran {
    pub number: u64,
    pub script: Key,
    pub tag: Key,
    pub node: NodeId,
    /// By its node's clock.
    pub start: SystemTime,
    pub took: Duration,
    pub status: i32,
    pub signal: i32,
    /// Why it failed, if it could not say so itself.
    pub error: Option<String>,
    pub sent_bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Made {
    pub path: Key,
    pub mode: u32,
    /// If the command gave it a time of its own, as `cp -p` does.
    pub stamp: Option<Stamp>,
    pub before: Before,
}

/// What the client had said of a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Before {
    Unknown,
    Stamped(Stamp),
    AppendedTo,
}

impl Ran {
    pub(crate) fn new(
        line: &Line,
        node: NodeId,
        took: Duration,
        ending: Option<Ending>,
        failure: Option<&Failure>,
    ) -> Self {
        let error = failure.map(|failure| failure.error.clone());
        let ((status, signal), error) = match (ending, failure) {
            (_, None) => ((0, 0), None),
            (Some(Ending::Exited(status @ 1..)), _) => ((status, 0), None),
            (Some(Ending::Signalled(signal)), _) => ((0, signal), None),
            (Some(ending @ (Ending::TimedOut(_) | Ending::OverMemory(_))), _) => {
                (ENDED_BY_FORCE, Some(ending.to_string()))
            }
            (_, Some(failure)) => ((failure.status.unwrap_or(1), 0), error),
        };
        let (script, tag, start) = (line.script.clone(), line.tag.clone(), SystemTime::now() - took);
        Self { number: line.number, script, tag, node, start, took, status, signal, error, sent_bytes: 0 }
    }

    pub fn has_passed(&self) -> bool {
        (self.status, self.signal) == (0, 0)
    }
}

/// Call once the command's capture has been added, as the parts from `first_part` on.
pub(crate) fn add(
    output: &mut BatchOutput,
    (position, first_part): (u32, usize),
    ran: Ran,
    (folder, given, placer): (&Folder, &Given, &Placer),
) -> Result<(), TaskError> {
    let write = |output: &mut BatchOutput, entry: Entry| {
        output.add_small(JOURNAL.into(), Tag { position, kind: Kind::Bytes }, &frame(&entry))
    };
    let size = |before: &Before| if let Before::Stamped(stamp) = before { stamp.size } else { 0 };
    // File times are coarse.
    let (parts, start) = (first_part..output.part_count(), ran.start - Duration::from_secs(1));
    write(output, Entry::Begin(Ran { sent_bytes: placer.before.values().map(size).sum(), ..ran }))?;
    for index in parts {
        let Part { key, tag, body } = output.part(index)?;
        let key = below(&key, FAILED).unwrap_or(key);
        match below(&key, FILES) {
            _ if matches!(tag.kind, Kind::Executable) => {}
            Some(path) if !matches!(tag.kind, Kind::Bytes) => {
                let file = [&folder.current, &folder.out]
                    .iter()
                    .find_map(|top| top.join(os_text(&path)).metadata().ok());
                let mode = file.as_ref().map_or(0o644, |file| file.permissions().mode());
                let stamp = file
                    .map(|file| Stamp::of(&file))
                    .filter(|stamp| !(start..=SystemTime::now()).contains(&stamp.modified()));
                let before = placer.before.get(&path).copied().unwrap_or(Before::Unknown);
                write(output, Entry::File(Made { path, mode, stamp, before }))?;
                write(output, Entry::Bytes(body))?
            }
            Some(_) => write(output, Entry::Bytes(body))?,
            None if body.size() == 0 => {}
            None if key == STDOUT.into() => write(output, Entry::Stdout(body))?,
            None if key == STDERR.into() => write(output, Entry::Stderr(body))?,
            None => {}
        }
    }
    let folders = folder.empty_folders(given).into_iter().map(word).map(Entry::EmptyFolder);
    let deletions = folder.deletions(given).into_iter().map(word).map(Entry::Deleted);
    folders.chain(deletions).chain([Entry::End]).try_for_each(|entry| write(output, entry))
}

enum Rest {
    Parts(MergedParts<Tag>),
    Spans(vec::IntoIter<Span>),
}

pub struct Journal {
    rest: Rest,
    unread: BytesMut,
}

impl Journal {
    pub fn of_output(output: Blob, source: &mut dyn ChunkSource) -> Result<Self, DataError> {
        Ok(Self { rest: Rest::Parts(MergedParts::open(source, &[output])?.0), unread: BytesMut::new() })
    }

    pub fn of_result(result: PackId, source: &mut dyn ChunkSource) -> Result<Self, DataError> {
        let spans = PackCursor::find(source, result, &JOURNAL.into())?.map(|record| record.spans);
        Ok(Self { rest: Rest::Spans(spans.unwrap_or_default().into_iter()), unread: BytesMut::new() })
    }

    pub fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Entry>, DataError> {
        let damaged = || DataError::Invalid("the commands' journal is damaged".into());
        loop {
            if let Some(&header) = self.unread.first_chunk()
                && let len = frame_len(header).ok_or_else(damaged)?
                && let Some(bytes) = self.unread.get(header.len()..header.len() + len)
            {
                let entry = codec::decode(bytes)?;
                self.unread.advance(header.len() + len);
                return Ok(Some(entry));
            }
            match self.more(source)? {
                Some(bytes) => self.unread.extend_from_slice(&bytes),
                None if self.unread.is_empty() => return Ok(None),
                None => return Err(damaged()),
            }
        }
    }

    fn more(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Bytes>, DataError> {
        match &mut self.rest {
            // Its key is the first.
            Rest::Parts(parts) => parts
                .next(source)?
                .filter(|part| part.key == JOURNAL.into())
                .map(|part| part.body.read(source)),
            Rest::Spans(spans) => spans.next().map(|span| span.read(source)),
        }
        .transpose()
    }
}
