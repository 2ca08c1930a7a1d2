//! Plans a job that runs the failed records of an earlier result, and keeps the rest of it.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mesh_protocols::job::Stage;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{Digest, PackId};
use mesh_workload::records::{ERRORS_FILE, Inputs};
use mesh_workload::{Computation, Host, TaskError};
use serde::Deserialize;

use crate::batch::{self, Content, Item, Step};
use crate::batch_output::Kind;
use crate::index::{Entry, INDEX_FORMAT};
use crate::input_list::{InputList, share};
use crate::params::Params;
use crate::plan::Batcher;
use crate::{FILES, INDEX, STDERR, STDOUT};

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
    TaskError::Job(format!(
        "the earlier result is not one of exec, or has been changed: {cause}; retry by the job's id, or submit the job afresh"
    ))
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
    let Index { total, mut checksum, stdout } = keep_files(earlier, &mut batcher, host)?;
    let input_list = InputList::read(job, params, host)?;

    let (mut stdout, mut errors) = (Slicer::new(find(earlier, &stdout, host)?), Slicer::new(errors));
    let (mut failed, mut deleted) = (0, 0);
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
        if !matches!(input_list, InputList::Records) {
            let mended = input_list.line(number).unwrap_or(&key).clone();
            checksum ^= share(number, &key) ^ share(number, &mended);
            batcher.add(
                Digest::of(mended.as_bytes()),
                Step::Run(Item { number, key: mended, content: Content::None }),
                host,
            )?;
        } else if let Some(record) = batch::find(job, &key, host)? {
            batcher.add(record.identity(), Step::Run(Item::of_record(number, record)), host)?;
        } else {
            deleted += 1;
            host.note(&format!("{key:?} failed before, and is left out as the input no longer has it"));
        }
    }
    check_same(job, &input_list, total.saturating_sub(deleted), checksum, host)?;
    keep(&STDOUT.into(), Kind::Bytes, stdout.spans.make_contiguous(), &mut batcher, host)?;
    let kept = total.saturating_sub(failed);
    batcher.add(Digest::of_value("kept", &kept), Step::Kept(kept), host)?;
    batcher.finish(host)
}

/// A retry would leave new records out, and keep the output of lines that are gone.
fn check_same(
    job: &Computation,
    input_list: &InputList,
    total: u64,
    checksum: u64,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let count = match input_list {
        // Files that passed may have been deleted.
        InputList::Records => Inputs::open(job, host)?.records.max(total),
        InputList::Range { count, .. } => *count,
        InputList::List(lines) => lines.len() as u64,
    };
    let change = if count != total {
        format!("the retry should have {total} records, but has {count}")
    } else if input_list.checksum() != checksum {
        "the lines or numbers that passed before have changed or moved".into()
    } else {
        return Ok(());
    };
    Err(TaskError::Job(format!("{change}: give the same ones, or submit the job afresh")))
}

/// What the earlier run says of itself.
struct Index {
    total: u64,
    checksum: u64,
    /// Where its collected standard output is.
    stdout: Key,
}

fn keep_files(earlier: PackId, batcher: &mut Batcher, host: &mut dyn Host) -> Result<Index, TaskError> {
    let (mut found, mut owners) = (Index { total: 0, checksum: 0, stdout: STDOUT.into() }, BTreeMap::new());
    let index = read_listing(&find(earlier, &INDEX.into(), host)?, host)?;
    for entry in serde_json::Deserializer::from_slice(&index).into_iter() {
        match entry.map_err(|error| unfit(format_args!("{INDEX}: {error}")))? {
            Entry::File { path, key, made } => drop(owners.insert(path, (key, made))),
            Entry::Total { format: INDEX_FORMAT, records, checksum } => {
                (found.total, found.checksum) = (records, u64::from_str_radix(&checksum, 16).map_err(unfit)?)
            }
            Entry::Total { format, .. } => {
                return Err(TaskError::Job(format!(
                    "{INDEX} has format {format}, but this node reads format {INDEX_FORMAT}: upgrade it"
                )));
            }
            Entry::Stopped { stopped_after } => {
                return Err(TaskError::Job(format!(
                    "the earlier job was stopped after {stopped_after} records, so it has no whole result to mend: submit the job afresh"
                )));
            }
            Entry::Unmerged { stdout } => found.stdout = stdout,
        }
    }
    let mut cursor = PackCursor::open(host, earlier)?;
    while let Some(Record { key, spans }) = cursor.next(host)? {
        let (key, kind) = match owners.remove(&key) {
            Some((owner, None)) => (key, Kind::Opens(owner)),
            // The records that run now may make its path too.
            Some((owner, Some(made))) => (made.wrapped(FILES, ""), Kind::Made(owner)),
            None if key == STDERR.into() => (key, Kind::Bytes),
            None => continue,
        };
        keep(&key, kind, &spans, batcher, host)?;
    }
    owners.keys().next().map_or(Ok(found), |path| Err(unfit(format_args!("it has no {path:?}"))))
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
