//! Plans a job that runs the failed and unrun records of an earlier result, and keeps the rest of it.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use mesh_protocols::job::Stage;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{Digest, PackId};
use mesh_workload::records::{ERRORS_FILE, Inputs};
use mesh_workload::{Computation, Host, TaskError};
use serde::Deserialize;

use crate::batch::{self, Content, Item, Step};
use crate::batch_output::{Kind, Unrun};
use crate::index::{Entry, INDEX_FORMAT};
use crate::input_list::{InputList, share};
use crate::params::{Params, Source};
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
    let mut index = Index::read(earlier, host)?;
    let to_run = index
        .unrun
        .iter()
        .fold(lines.clone().count() as u64, |sum, (unrun, _)| sum.saturating_add(unrun.count));
    let mut batcher = Batcher::new(job, params, to_run);
    keep_files(earlier, std::mem::take(&mut index.owners), &mut batcher, host)?;
    let (stdout, mut errors) = (Slicer::new(find(earlier, &index.stdout, host)?), Slicer::new(errors));
    let (input_list, inputs) = (InputList::read(job, params, host)?, Inputs::open(job, host)?);
    let mut rerun = Rerun { job, params, batcher, input_list, inputs, stdout, index, again: 0, deleted: 0 };
    for line in lines {
        let spans = errors.up_to(errors.at + line.len() as u64).unwrap_or_default();
        if line.trim_ascii().is_empty() {
            continue;
        }
        let listed =
            serde_json::from_slice(line).map_err(|error| unfit(format_args!("{ERRORS_FILE}: {error}")))?;
        let Listed { key, number: Some(number), stdout_at: Some(at) } = listed else {
            host.note("commands that wrote one path have passed, so they are not run again: submit the job afresh to part them");
            keep(&ERRORS_FILE.into(), Kind::Listed, &spans, &mut rerun.batcher, host)?;
            continue;
        };
        rerun.add_unrun_before(number, host)?;
        rerun.add_failed(key, number, at, host)?;
    }
    rerun.add_unrun_before(u64::MAX, host)?;
    let Rerun { mut batcher, input_list, mut stdout, index, again, deleted, .. } = rerun;
    check_same(job, &input_list, index.total.saturating_sub(deleted), index.checksum, host)?;
    keep(&STDOUT.into(), Kind::Bytes, stdout.spans.make_contiguous(), &mut batcher, host)?;
    let kept = index.total.saturating_sub(again);
    batcher.add(Digest::of_value("kept", &kept), Step::Kept(kept), host)?;
    batcher.finish(host)
}

/// Takes the records that are to run, in the job's order, with the earlier output between them.
struct Rerun<'a> {
    job: &'a Computation,
    params: &'a Params,
    batcher: Batcher,
    input_list: InputList,
    inputs: Inputs<'a>,
    stdout: Slicer,
    index: Index,
    /// How many had failed or not run, and how many of those the input no longer has.
    again: u64,
    deleted: u64,
}

impl Rerun<'_> {
    fn keep_output_before(&mut self, key: &Key, at: u64, host: &mut dyn Host) -> Result<(), TaskError> {
        let before = self
            .stdout
            .up_to(at)
            .ok_or_else(|| unfit(format_args!("{key:?} has no place in its {STDOUT}")))?;
        keep(&STDOUT.into(), Kind::Bytes, &before, &mut self.batcher, host)
    }

    fn add_text(&mut self, key: Key, number: u64, host: &mut dyn Host) -> Result<(), TaskError> {
        self.batcher.add(
            Digest::of(key.as_bytes()),
            Step::Run(Item { number, key, content: Content::None }),
            host,
        )
    }

    fn add_failed(&mut self, key: Key, number: u64, at: u64, host: &mut dyn Host) -> Result<(), TaskError> {
        self.again += 1;
        self.keep_output_before(&key, at, host)?;
        if !matches!(self.input_list, InputList::Records) {
            let mended = self.input_list.line(number).unwrap_or(&key).clone();
            self.index.checksum ^= share(number, &key) ^ share(number, &mended);
            return self.add_text(mended, number, host);
        }
        match batch::find(self.job, &key, host)? {
            Some(record) => self.batcher.add_record(number, record, host)?,
            None => {
                self.deleted += 1;
                host.note(&format!("{key:?} failed before, and is left out as the input no longer has it"));
            }
        }
        Ok(())
    }

    fn add_unrun_before(&mut self, number: u64, host: &mut dyn Host) -> Result<(), TaskError> {
        while let Some((unrun, at)) = self.index.unrun.pop_front_if(|(unrun, _)| unrun.number < number) {
            self.again = self.again.saturating_add(unrun.count);
            self.keep_output_before(&unrun.first, at, host)?;
            let changed =
                || unfit(format_args!("the input lacks records from {:?} to {:?}", unrun.first, unrun.last));
            for number in unrun.number..unrun.number.saturating_add(unrun.count) {
                match self.params.source {
                    Source::Range(first, last) => {
                        let value = first
                            .checked_add_unsigned(number.saturating_sub(1))
                            .filter(|&value| value <= last);
                        self.add_text(
                            batch::key_of(value.ok_or_else(changed)?, self.params.digits),
                            number,
                            host,
                        )?
                    }
                    Source::List => self.add_text(
                        self.input_list.line(number).ok_or_else(changed)?.clone(),
                        number,
                        host,
                    )?,
                    Source::Records | Source::Appended => {
                        let mut records = std::iter::from_fn(|| self.inputs.next(host).transpose());
                        let next =
                            records.find(|next| !next.as_ref().is_ok_and(|record| record.key < unrun.first));
                        let record = next
                            .transpose()?
                            .filter(|record| record.key <= unrun.last)
                            .ok_or_else(changed)?;
                        self.batcher.add_record(number, record, host)?
                    }
                }
            }
        }
        Ok(())
    }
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

/// For each file, its record's key, and its path in the command's folder if it was made there.
type Owners = BTreeMap<Key, (Key, Option<Key>)>;

/// What the earlier run says of itself.
#[derive(Default)]
struct Index {
    total: u64,
    checksum: u64,
    /// Where its collected standard output is.
    stdout: Key,
    owners: Owners,
    /// With the places of their output.
    unrun: VecDeque<(Unrun, u64)>,
}

impl Index {
    fn read(earlier: PackId, host: &mut dyn Host) -> Result<Self, TaskError> {
        let mut found = Self { stdout: STDOUT.into(), ..Self::default() };
        let index = read_listing(&find(earlier, &INDEX.into(), host)?, host)?;
        for entry in serde_json::Deserializer::from_slice(&index).into_iter() {
            match entry.map_err(|error| unfit(format_args!("{INDEX}: {error}")))? {
                Entry::File { path, key, made } => drop(found.owners.insert(path, (key, made))),
                Entry::Unrun { unrun, stdout_at } => found.unrun.push_back((unrun, stdout_at)),
                Entry::Total { format: INDEX_FORMAT, records, checksum } => {
                    (found.total, found.checksum) =
                        (records, u64::from_str_radix(&checksum, 16).map_err(unfit)?)
                }
                Entry::Total { format, .. } => {
                    return Err(TaskError::Job(format!(
                        "{INDEX} has format {format}, but this node reads format {INDEX_FORMAT}: upgrade it"
                    )));
                }
                Entry::Stopped { stopped_after } => {
                    return Err(TaskError::Job(format!(
                        "the earlier result has only the {stopped_after} records that had ended then: retry by the job's id, or submit the job afresh"
                    )));
                }
                Entry::Unmerged { stdout } => found.stdout = stdout,
            }
        }
        Ok(found)
    }
}

fn keep_files(
    earlier: PackId,
    mut owners: Owners,
    batcher: &mut Batcher,
    host: &mut dyn Host,
) -> Result<(), TaskError> {
    let mut cursor = PackCursor::open(host, earlier)?;
    while let Some(Record { key, spans, is_executable }) = cursor.next(host)? {
        let (key, kind) = match owners.remove(&key) {
            Some((owner, None)) => (key, Kind::Opens(owner)),
            // The records that run now may make its path too.
            Some((owner, Some(made))) => (made.wrapped(FILES, ""), Kind::Made(owner)),
            None if key == STDERR.into() => (key, Kind::Bytes),
            None => continue,
        };
        keep(&key, kind, &spans, batcher, host)?;
        if let Some(last) = spans.last().filter(|_| is_executable) {
            keep(&key, Kind::Executable, &[Span { len: 0, ..last.clone() }], batcher, host)?;
        }
    }
    owners.keys().next().map_or(Ok(()), |path| Err(unfit(format_args!("it has no {path:?}"))))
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
