//! Reads records out of a pack. Bytes that the folder already has are not fetched, so a second try resumes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail};
use mesh_external::Bucket;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{Digest, PackId};

use super::client::Client;
use super::out_folder::OutFolder;
use super::read_ahead::{ReadAhead, next_window};
use super::s3;
use super::text::{byte_bar, counted, tell};
use crate::recent::Recent;

/// Stands for the nothing between two slashes.
const EMPTY_PART: &[u8] = b"_";
const RECENT_MANIFESTS: usize = 16;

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

/// Fails early if a result could not be written there.
pub fn check_out(path: &Path) -> anyhow::Result<()> {
    match s3::location(path)? {
        Some(location) => Ok(Bucket::open(location)?.check()?),
        None => open_out(path).map(drop),
    }
}

fn open_out(path: &Path) -> anyhow::Result<OutFolder> {
    OutFolder::create(path)
        .with_context(|| format!("cannot write to {} (choose another --out)", path.display()))
}

pub fn get(mut client: &Client, pack: PackId, out: &Path) -> anyhow::Result<()> {
    if let Some(location) = s3::location(out)? {
        return s3::upload(client, pack, location);
    }
    let bar = byte_bar("fetching", client.pack_info(pack)?.bytes);
    let (mut cursor, folder) = (PackCursor::open(&mut client, pack)?, open_out(out)?);
    let (mut failures, mut manifests) = (0, Recent::new(client, RECENT_MANIFESTS));
    loop {
        let mut window = Vec::new();
        for mut record in next_window(client, &mut cursor)? {
            if let Some(path) = with_empty_parts_named(&record.key)
                && PackCursor::find(&mut manifests, pack, &path)?.is_none()
            {
                record.key = path;
            }
            window.push((lacking(&folder, &record), record));
        }
        if window.is_empty() {
            break;
        }
        let wanted = window.iter().flat_map(|(lacking, _)| lacking).flatten().map(|(_, span)| span);
        let mut chunks = ReadAhead::new(client, wanted);
        for (lacking, record) in &window {
            let end = bar.position() + record.size();
            let written =
                lacking.as_ref().map_or(Ok(()), |spans| write(&folder, record, spans, &mut chunks, &bar));
            bar.set_position(end);
            let Err(error) = written else { continue };
            // A fault of one name spares the others; a full disk or a lost node would fail them all.
            match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                None | Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    return Err(error
                        .context(format!("stopped at {:?} (run the command again to resume)", record.key)));
                }
                Some(_) => bar.suspend(|| tell(format_args!("cannot write {:?}: {error}", record.key))),
            }
            failures += 1;
        }
    }
    if failures > 0 {
        bail!(
            "{} could not be written: read them with `meshctl cat {pack} KEY`",
            counted(failures, "records")
        );
    }
    Ok(())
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

/// The spans to fetch, with their offsets, or `None` if the record's file is already right.
fn lacking(folder: &OutFolder, record: &Record) -> Option<Vec<(u64, Span)>> {
    let placed = || {
        record
            .spans
            .iter()
            .scan(0, |end, span| Some((std::mem::replace(end, *end + u64::from(span.len)), span)))
    };
    let holds = |file: &File, (offset, span): (u64, &Span)| {
        let mut bytes = vec![0; span.len.min(span.chunk.size) as usize];
        file.read_exact_at(&mut bytes, offset).is_ok() && Digest::of(&bytes) == span.digest
    };
    // Writing reports a target that cannot be had.
    let Ok(target) = folder.target(&record.key) else { return Some(Vec::new()) };
    if let Some(file) = target.finished()
        && file.metadata().is_ok_and(|metadata| metadata.len() == record.size())
        && placed().all(|span| holds(&file, span))
    {
        return None;
    }
    let unfinished = target.unfinished();
    let lacking = placed().filter(|&span| !unfinished.as_ref().is_some_and(|file| holds(file, span)));
    Some(lacking.map(|(offset, span)| (offset, span.clone())).collect())
}

fn write(
    folder: &OutFolder,
    record: &Record,
    spans: &[(u64, Span)],
    chunks: &mut ReadAhead<'_>,
    bar: &indicatif::ProgressBar,
) -> anyhow::Result<()> {
    let target = folder.target(&record.key)?;
    let file = target.begin()?;
    for (offset, span) in spans {
        file.write_all_at(&span.read(chunks)?, *offset)?;
        bar.inc(span.len.into());
    }
    file.set_len(record.size())?;
    Ok(target.finish()?)
}
