//! Reads records out of a pack. Bytes that the folder already has are not fetched, so a second try resumes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use mesh_in_place::Bucket;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{ChunkSource, PackId};
use mesh_workload::{is_executable, make_executable};
use rustix::io::{ReadWriteFlags, pwritev2};

use super::client::Client;
use super::out::folder::OutFolder;
use super::out::in_folder::{ResultList, consists_of, has_part, parts_of};
use super::out::{SUCCESS, Worth, is_bookkeeping};
use super::read_ahead::{ReadAhead, next_window};
use super::s3;
use super::text::{byte_bar, counted, tell};
use crate::api::{JobQuery, JobStatus};
use crate::recent::Recent;

/// Stands for the nothing between two slashes.
const EMPTY_PART: &[u8] = b"_";
const RECENT_MANIFESTS: usize = 16;
/// A smaller file stays in the page cache, for whoever reads it next.
const MIN_UNCACHED_BYTES: u64 = 256 << 20;
/// `RWF_DONTCACHE`, of Linux 6.14.
const UNCACHED: ReadWriteFlags = ReadWriteFlags::from_bits_retain(0x80);

pub fn cat(mut client: &Client, pack: &str, key: OsString) -> anyhow::Result<()> {
    let id = client.resolve(pack)?;
    let (as_listed, as_typed) = (key.to_str().map(Key::from_text), Key::new(key.into_vec()));
    let record = match (PackCursor::find(&mut client, id, &as_typed)?, as_listed) {
        (None, Some(key)) if key != as_typed => PackCursor::find(&mut client, id, &key)?,
        (found, _) => found,
    };
    let record = record.with_context(|| {
        format!("the pack has no record {as_typed:?}: `meshctl ls {pack}` lists its keys")
    })?;
    let mut chunks = ReadAhead::new(client, &record.spans);
    let mut out = io::stdout().lock();
    for span in &record.spans {
        out.write_all(&span.read(&mut chunks)?)?;
    }
    Ok(out.flush()?)
}

/// Fails early if a result could not be written there. With `must_be_empty`, it may hold nothing yet.
pub fn check_out(path: &Path, must_be_empty: bool) -> anyhow::Result<()> {
    let is_used = match s3::location(path)? {
        Some(location) => {
            Bucket::open(location)?.list_if_allowed()?.iter().any(|(key, _)| !is_bookkeeping(key.as_bytes()))
        }
        None => {
            open_out(path)?;
            let mut entries = path.read_dir().into_iter().flatten().flatten();
            entries.any(|entry| !is_bookkeeping(entry.file_name().as_encoded_bytes()))
        }
    };
    if is_used && must_be_empty {
        bail!(
            "the output folder {} already exists and is not empty: remove it, or name another",
            path.display()
        );
    }
    Ok(())
}

fn open_out(path: &Path) -> anyhow::Result<OutFolder> {
    OutFolder::create(path).with_context(|| unwritable(path))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write to {} (choose another --out)", path.display())
}

/// The job that gave the pack.
pub fn job_of(client: &Client, pack: PackId) -> anyhow::Result<Option<JobStatus>> {
    Ok(client.jobs(&JobQuery { result: Some(pack), limit: Some(1), ..JobQuery::default() })?.pop())
}

/// The result of a `job` takes the place of any earlier one. Another pack's files are written over those of their names.
pub fn get(mut client: &Client, pack: PackId, job: Option<&JobStatus>, out: &Path) -> anyhow::Result<()> {
    let worth = job.map(Worth::of);
    let failures = match s3::location(out)? {
        Some(location) => s3::upload(client, pack, worth, location)?,
        None => {
            let (folder, mut manifests) = (open_out(out)?, Recent::new(client, RECENT_MANIFESTS));
            let mut cursor = PackCursor::open(&mut client, pack)?;
            let next =
                || cursor.next(&mut client)?.map(|record| placed(record, pack, &mut manifests)).transpose();
            let list = worth.map(|worth| ResultList::begin(&folder, out, worth, next)).transpose();
            let (list, bar) =
                (list.with_context(|| unwritable(out))?, byte_bar("fetching", client.pack_info(pack)?.bytes));
            Download { client, folder: &folder, list, bar, failures: 0 }.run(pack)?
        }
    };
    if failures > 0 {
        bail!(
            "{} could not be written: read them with `meshctl cat {pack} KEY`",
            counted(failures, "records")
        );
    }
    Ok(())
}

struct Download<'a> {
    client: &'a Client,
    folder: &'a OutFolder,
    list: Option<ResultList<'a>>,
    bar: ProgressBar,
    failures: u64,
}

impl Download<'_> {
    /// Returns how many records could not be written.
    fn run(mut self, pack: PackId) -> anyhow::Result<u64> {
        let mut cursor = PackCursor::open(&mut self.client, pack)?;
        let (mut manifests, mut marks) = (Recent::new(self.client, RECENT_MANIFESTS), Vec::new());
        while let mut window = next_window(self.client, &mut cursor)?
            && !window.is_empty()
        {
            marks.extend(window.extract_if(.., |record| record.key == SUCCESS.into()));
            let window = window.into_iter().map(|record| placed(record, pack, &mut manifests));
            self.write_all(window.collect::<anyhow::Result<_>>()?)?;
        }
        if self.failures == 0 {
            self.write_all(marks)?;
            self.list.map(ResultList::finish).transpose()?;
        }
        Ok(self.failures)
    }

    fn write_all(&mut self, records: Vec<Record>) -> anyhow::Result<()> {
        let window =
            Vec::from_iter(records.into_iter().map(|record| (lacking(self.folder, &record), record)));
        let wanted = window.iter().flat_map(|(lacking, _)| lacking).flatten().map(|(_, span)| span);
        let mut chunks = ReadAhead::new(self.client, wanted);
        for (lacking, record) in &window {
            let end = self.bar.position() + record.size();
            let written = lacking.as_ref().map_or(Ok(()), |spans| self.write(record, spans, &mut chunks));
            self.bar.set_position(end);
            let Err(error) = written else { continue };
            // A fault of one name spares the others; a full disk or a lost node would fail them all.
            match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                None | Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    return Err(error
                        .context(format!("stopped at {:?} (run the command again to resume)", record.key)));
                }
                Some(_) => self.bar.suspend(|| tell(format_args!("cannot write {:?}: {error}", record.key))),
            }
            self.failures += 1;
        }
        Ok(())
    }

    fn write(
        &mut self,
        record: &Record,
        spans: &[(u64, Span)],
        chunks: &mut ReadAhead<'_>,
    ) -> anyhow::Result<()> {
        let target = self.folder.target(&record.key)?;
        let file = target.begin()?;
        let write = if record.size() < MIN_UNCACHED_BYTES { File::write_all_at } else { write_uncached };
        for (offset, span) in spans {
            write(&file, &span.read(chunks)?, *offset)?;
            self.bar.inc(span.len.into());
        }
        file.set_len(record.size())?;
        mark(&file, record);
        self.list.as_mut().map(|list| list.make_way(&record.key, &target)).transpose()?;
        Ok(target.finish()?)
    }
}

/// Not every file system keeps permissions.
fn mark(file: &File, record: &Record) {
    if record.is_executable && file.metadata().is_ok_and(|file| !is_executable(&file)) {
        drop(make_executable(file));
    }
}

/// The kernel frees the pages once they are on the disk. Using the same few again costs less than taking new ones.
fn write_uncached(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    // Not every kernel and file system takes the flag. Any other error comes again.
    let written = pwritev2(file, &[IoSlice::new(bytes)], offset, UNCACHED).unwrap_or(0);
    file.write_all_at(&bytes[written..], offset + written as u64)
}

/// With its path for its key.
fn placed(mut record: Record, pack: PackId, manifests: &mut dyn ChunkSource) -> anyhow::Result<Record> {
    if let Some(path) = with_empty_parts_named(&record.key)
        && PackCursor::find(manifests, pack, &path)?.is_none()
    {
        record.key = path;
    }
    Ok(record)
}

/// SequenceFiles often have keys such as `hdfs://host/a.jpg`. No two keys give one path.
fn with_empty_parts_named(key: &Key) -> Option<Key> {
    let parts = || key.as_bytes().split(|&byte| byte == b'/');
    let applies = !key.as_bytes().starts_with(b"/")
        && parts().any(<[u8]>::is_empty)
        && parts().all(|part| part != EMPTY_PART);
    let named = parts().map(|part| if part.is_empty() { EMPTY_PART } else { part });
    applies.then(|| Key::new(named.collect::<Vec<_>>().join(&b'/')))
}

/// The spans to fetch, with their offsets, or `None` if the record's file has its bytes already.
fn lacking(folder: &OutFolder, record: &Record) -> Option<Vec<(u64, Span)>> {
    // Writing reports a target that cannot be had.
    let Ok(target) = folder.target(&record.key) else { return Some(Vec::new()) };
    if let Some(file) = target.finished().filter(|file| consists_of(file, &parts_of(record))) {
        mark(&file, record);
        return None;
    }
    let unfinished = target.unfinished();
    let placed = record
        .spans
        .iter()
        .scan(0, |end, span| Some((std::mem::replace(end, *end + u64::from(span.len)), span)));
    let lacking = placed.filter(|&(offset, span)| {
        !unfinished.as_ref().is_some_and(|file| has_part(file, offset, (span.len, span.digest)))
    });
    Some(lacking.map(|(offset, span)| (offset, span.clone())).collect())
}
