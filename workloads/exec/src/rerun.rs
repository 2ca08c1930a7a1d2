//! Plans a job that runs the failed records of an earlier result, and keeps the rest of it.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mesh_protocols::job::Stage;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{Digest, PackId};
use mesh_workload::records::{ERRORS_FILE, Inputs};
use mesh_workload::{Computation, Host, TaskError, read_file};
use serde::Deserialize;

use crate::batch::{self, Content, Item, Step};
use crate::harvest::Kind;
use crate::index::Entry;
use crate::list::MAX_LIST_BYTES;
use crate::params::{LIST_FILE, Params, Source};
use crate::plan::Batcher;
use crate::{INDEX, STDERR, STDOUT};

const MAX_LISTING_BYTES: u64 = 1 << 30;
const SPANS_A_STEP: usize = 16;

/// A line of `errors.jsonl`. That of a conflict has no place, as its command passed.
#[derive(Deserialize)]
struct Listed {
    key: Key,
    number: Option<u64>,
    stdout_at: Option<u64>,
}

fn unfit(cause: impl std::fmt::Display) -> TaskError {
    TaskError::Job(format!("the earlier result is not one of exec, or has been changed: {cause}"))
}

fn find(earlier: PackId, key: &Key, host: &mut dyn Host) -> Result<Record, TaskError> {
    PackCursor::find(host, earlier, key)?.ok_or_else(|| unfit(format_args!("it has no {key:?}")))
}

fn read_listing(record: &Record, host: &mut dyn Host) -> Result<Bytes, TaskError> {
    if record.size() > MAX_LISTING_BYTES {
        return Err(TaskError::Job(format!(
            "{:?} is over the limit of 1 GiB: submit the job afresh",
            record.key
        )));
    }
    Ok(record.read(host)?)
}

pub fn plan(
    job: &Computation,
    params: &Params,
    earlier: PackId,
    host: &mut dyn Host,
) -> Result<Stage, TaskError> {
    let errors = find(earlier, &ERRORS_FILE.into(), host)?;
    let lines = read_listing(&errors, host)?;
    let lines = lines.split_inclusive(|&byte| byte == b'\n');
    let mut batcher = Batcher::new(params, lines.clone().count() as u64);
    let (total, stdout) = keep_files(earlier, &mut batcher, host)?;
    let list = check_source(job, params, total, host)?;

    let (mut stdout, mut errors, mut failed) =
        (Slicer::new(find(earlier, &stdout, host)?), Slicer::new(errors), 0);
    for line in lines {
        let spans = errors.up_to(errors.at + line.len() as u64).unwrap_or_default();
        if line.trim_ascii().is_empty() {
            continue;
        }
        let listed =
            serde_json::from_slice(line).map_err(|error| unfit(format_args!("{ERRORS_FILE}: {error}")))?;
        let Listed { key, number: Some(number), stdout_at: Some(at) } = listed else {
            host.note("commands that wrote one path have passed, so they are not run again: submit the job afresh to part them");
            keep(&ERRORS_FILE.into(), Kind::Listed, &spans, &mut batcher, host)?;
            continue;
        };
        failed += 1;
        let before =
            stdout.up_to(at).ok_or_else(|| unfit(format_args!("{key:?} has no place in its {STDOUT}")))?;
        keep(&STDOUT.into(), Kind::Bytes, &before, &mut batcher, host)?;
        if params.source != Source::Records {
            // The line may have been mended.
            let key = list.get((number as usize).wrapping_sub(1)).cloned().unwrap_or(key);
            batcher.add(
                Digest::of(key.as_bytes()),
                Step::Run(Item { number, key, content: Content::None }),
                host,
            )?;
        } else if let Some(record) = batch::find(job, &key, host)? {
            batcher.add(record.identity(), Step::Run(Item::of_record(number, record)), host)?;
        } else {
            host.note(&format!("{key:?} failed before, and is left out as the input no longer has it"));
        }
    }
    keep(&STDOUT.into(), Kind::Bytes, stdout.spans.make_contiguous(), &mut batcher, host)?;
    let kept = total.saturating_sub(failed);
    batcher.add(Digest::of_value("kept", &kept), Step::Kept(kept), host)?;
    batcher.finish(host)
}

/// A retry would leave new records out. Returns the lines, if they are a list's.
fn check_source(
    job: &Computation,
    params: &Params,
    total: u64,
    host: &mut dyn Host,
) -> Result<Vec<Key>, TaskError> {
    let mut lines = Vec::new();
    let count = match params.source {
        // Bad files may have been deleted.
        Source::Records => Inputs::open(job, host)?.records.max(total),
        Source::Range(first, last) => first.abs_diff(last).saturating_add(1),
        Source::List => {
            let list = read_file(job, LIST_FILE, MAX_LIST_BYTES, host)?;
            lines.extend(
                list.split(|&byte| byte == 0)
                    .filter(|line| !line.is_empty())
                    .map(|line| Key::new(list.slice_ref(line))),
            );
            lines.len() as u64
        }
    };
    if count == total {
        return Ok(lines);
    }
    Err(TaskError::Job(format!(
        "the earlier run had {total} records, but this has {count}: give the same ones, or submit the job afresh"
    )))
}

/// Returns how many records the earlier run had, and where its collected standard output is.
fn keep_files(earlier: PackId, batcher: &mut Batcher, host: &mut dyn Host) -> Result<(u64, Key), TaskError> {
    let (mut total, mut collected, mut owners) = (0, Key::from(STDOUT), BTreeMap::new());
    let index = read_listing(&find(earlier, &INDEX.into(), host)?, host)?;
    for entry in serde_json::Deserializer::from_slice(&index).into_iter() {
        match entry.map_err(|error| unfit(format_args!("{INDEX}: {error}")))? {
            Entry::File { path, key } => drop(owners.insert(path, key)),
            Entry::Total { records } => total = records,
            Entry::Unmerged { stdout } => collected = stdout,
        }
    }
    let mut cursor = PackCursor::open(host, earlier)?;
    while let Some(Record { key, spans }) = cursor.next(host)? {
        if let Some(owner) = owners.remove(&key) {
            keep(&key, Kind::Opens(owner), &spans, batcher, host)?;
        } else if key == STDERR.into() {
            keep(&key, Kind::Bytes, &spans, batcher, host)?;
        }
    }
    owners.keys().next().map_or(Ok((total, collected)), |path| Err(unfit(format_args!("it has no {path:?}"))))
}

fn keep(
    key: &Key,
    mut kind: Kind,
    spans: &[Span],
    batcher: &mut Batcher,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    for spans in spans.chunks(SPANS_A_STEP) {
        let step = Step::Keep {
            key: key.clone(),
            kind: std::mem::replace(&mut kind, Kind::Bytes),
            spans: spans.to_vec(),
        };
        batcher.add(Digest::of_value("kept", &step), step, host)?;
    }
    Ok(())
}

/// Hands out a record's bytes from the front.
struct Slicer {
    spans: VecDeque<Span>,
    at: u64,
}

impl Slicer {
    fn new(record: Record) -> Self {
        Self { spans: record.spans.into(), at: 0 }
    }

    fn up_to(&mut self, end: u64) -> Option<Vec<Span>> {
        let mut taken = Vec::new();
        while let left @ 1.. = end.checked_sub(self.at)? {
            let span = self.spans.front_mut()?;
            let len = left.min(span.len.into()) as u32;
            taken.push(Span { len, ..span.clone() });
            (span.at, span.len, self.at) =
                (span.at.saturating_add(len), span.len - len, self.at + u64::from(len));
            self.spans.pop_front_if(|span| span.len == 0);
        }
        Some(taken)
    }
}
