//! Plans a job that runs the failed records of an earlier result, and keeps the rest of it.

use std::collections::VecDeque;

use mesh_protocols::job::Stage;
use mesh_protocols::pack::{Key, PackCursor, Record, Span};
use mesh_protocols::{Digest, PackId};
use mesh_workload::records::ERRORS_FILE;
use mesh_workload::{Computation, Host, TaskError};
use serde::Deserialize;

use crate::batch::{self, Content, Item, Step};
use crate::harvest::Kind;
use crate::params::{Params, Source};
use crate::plan::Batcher;
use crate::{CONFLICTS, FILES, STDERR, STDOUT, UNMERGED};

const MAX_ERRORS_BYTES: u64 = 1 << 30;
const SPANS_A_STEP: usize = 16;

/// A line of `errors.jsonl`. That of a conflict has no place, as its command passed.
#[derive(Deserialize)]
struct Listed {
    key: Key,
    number: Option<u64>,
    stdout_at: Option<u64>,
}

pub fn plan(
    job: &Computation,
    params: &Params,
    earlier: PackId,
    host: &mut dyn Host,
) -> Result<Stage, TaskError> {
    let unfit = |cause: String| {
        TaskError::Job(format!("the earlier result is not one of exec, or has been changed: {cause}"))
    };
    let mut find = |name: &str| PackCursor::find(host, earlier, &name.into());
    let stdout = find(UNMERGED)?.or(find(STDOUT)?).ok_or_else(|| unfit(format!("it has no {STDOUT}")))?;
    let errors = find(ERRORS_FILE)?.filter(|errors| errors.size() <= MAX_ERRORS_BYTES);
    let errors = errors.ok_or_else(|| unfit(format!("its {ERRORS_FILE} is missing, or over 1 GiB")))?;
    let lines = errors.read(host)?;
    let lines = lines.split_inclusive(|&byte| byte == b'\n');
    let mut batcher = Batcher::new(params, lines.clone().count() as u64);
    keep_files(earlier, &mut batcher, host)?;

    let (mut stdout, mut errors) = (Slicer::new(stdout), Slicer::new(errors));
    for line in lines {
        let spans = errors.up_to(errors.at + line.len() as u64).unwrap_or_default();
        if line.trim_ascii().is_empty() {
            continue;
        }
        let listed =
            serde_json::from_slice(line).map_err(|error| unfit(format!("{ERRORS_FILE}: {error}")))?;
        let Listed { key, number: Some(number), stdout_at: Some(at) } = listed else {
            keep(&ERRORS_FILE.into(), Kind::Listed, &spans, &mut batcher, host)?;
            continue;
        };
        let before =
            stdout.up_to(at).ok_or_else(|| unfit(format!("{key:?} has no place in its {STDOUT}")))?;
        keep(&STDOUT.into(), Kind::Bytes, &before, &mut batcher, host)?;
        if params.source != Source::Records {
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
    batcher.finish(host)
}

fn keep_files(earlier: PackId, batcher: &mut Batcher, host: &mut dyn Host) -> Result<(), TaskError> {
    let mut cursor = PackCursor::open(host, earlier)?;
    while let Some(Record { key, spans }) = cursor.next(host)? {
        if [CONFLICTS, FILES].iter().any(|folder| key.as_bytes().starts_with(folder.as_bytes())) {
            keep(&key, Kind::Opens(None), &spans, batcher, host)?;
        } else if key == STDERR.into() {
            keep(&key, Kind::Bytes, &spans, batcher, host)?;
        }
    }
    Ok(())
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
