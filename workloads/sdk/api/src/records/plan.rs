//! Cuts records into batches, and outputs into a tree of merges. Both cuts depend on content, so one new record
//! changes one batch and the merges above it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use mesh_protocols::chunk::read_value;
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Computation, Output, Stage, StageKind, Table, TableWriter, Task};
use mesh_protocols::pack::{Key, Manifest, PackCursor, Record, Span};
use mesh_protocols::worker::TaskError;
use mesh_protocols::{Blob, Cutter, DataError, Digest};
use serde::{Deserialize, Serialize};

use super::merge::{Merge, Product, read_finish};
use crate::Host;

/// A job this large spreads well anyway, so its batches are doubled, which halves the mesh's cost.
const LARGE_JOB_RECORDS: u64 = 4096;
pub(super) const MAX_FAN_IN: u32 = 128;
const MERGE_GROUPS: Cutter = Cutter::new(16, 48, MAX_FAN_IN as u64);

/// How a workload wants its records cut into tasks.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// The mean size of a small job's batches. None has over three times the mean.
    pub records: u64,
    /// A record counts once more for each this many of its bytes.
    pub bytes_per_record: u64,
    /// Bigger records are never fetched.
    pub max_record_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BatchRecord {
    Readable(Record),
    /// Over [`Batching::max_record_bytes`].
    TooLarge {
        key: Key,
        size: u64,
    },
}

impl BatchRecord {
    pub fn key(&self) -> &Key {
        match self {
            Self::Readable(Record { key, .. }) | Self::TooLarge { key, .. } => key,
        }
    }

    pub fn spans(&self) -> &[Span] {
        if let Self::Readable(record) = self { &record.spans } else { &[] }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Batch(Vec<BatchRecord>);

impl Format for Batch {
    const NAME: &'static str = "a batch of records";
}

/// The records of a map task, in key order. A job with no input has one task with none.
pub fn batch(task: &Task) -> Result<Vec<BatchRecord>, TaskError> {
    Ok(codec::decode::<Batch>(&task.payload)?.0)
}

/// A whole [`crate::Workload::plan`].
pub fn plan(
    job: &Computation,
    batching: Batching,
    state: &[u8],
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Output, TaskError> {
    if state.is_empty() {
        return Ok(Output::Next(Box::new(plan_batches(job, batching, host)?)));
    }
    plan_after_maps(state, outputs, host)
}

/// For a workload that cuts its own tasks, each of which is to give a fragment.
pub fn stage_of_maps(tasks: Table, records: u64) -> Stage {
    Stage::new(StageKind::Map, tasks, records, codec::encode(&Product::Fragments).into())
}

/// As [`stage_of_maps`], for an open job.
pub fn open_stage() -> Stage {
    Stage::open(codec::encode(&Product::Fragments).into())
}

/// Every plan step after [`stage_of_maps`].
pub fn plan_after_maps(state: &[u8], outputs: &Table, host: &mut dyn Host) -> Result<Output, TaskError> {
    Ok(match codec::decode(state)? {
        Product::Fragments => Output::Next(Box::new(plan_merges(outputs, host)?)),
        Product::Result => Output::Finish(Box::new(read_finish(host, outputs)?)),
    })
}

fn plan_batches(job: &Computation, batching: Batching, host: &mut dyn Host) -> Result<Stage, DataError> {
    let mut inputs = Inputs::open(job, host)?;
    let mean = if inputs.records >= LARGE_JOB_RECORDS { 2 * batching.records } else { batching.records };
    let mut cutter = Cutter::new(mean / 2, mean / 2 + 1, 3 * mean);
    let (mut table, mut batch, mut count) = (TableWriter::default(), Vec::new(), 0);
    while let Some(record) = inputs.next(host)? {
        let (identity, size) = (record.identity(), record.size());
        let readable = size <= batching.max_record_bytes;
        let record = if readable {
            BatchRecord::Readable(record)
        } else {
            BatchRecord::TooLarge { key: record.key, size }
        };
        batch.push((identity, record));
        count += 1;
        if cutter.cuts_after(&identity, 1 + size / batching.bytes_per_record) {
            table.push(host, map_task(take(&mut batch)))?;
        }
    }
    if !batch.is_empty() || count == 0 {
        table.push(host, map_task(batch))?;
    }
    Ok(stage_of_maps(table.finish(host)?, count))
}

fn map_task(batch: Vec<(Digest, BatchRecord)>) -> Task {
    let (identities, records): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
    let (mut inputs, mut cost) = (BTreeSet::new(), 1);
    for record in &records {
        if let BatchRecord::Readable(record) = record {
            inputs.extend(record.spans.iter().map(|span| span.chunk));
            cost += record.size();
        }
    }
    Task {
        identity: Digest::of_value("batch", &identities),
        inputs: inputs.into_iter().collect(),
        cost,
        records: records.len() as u32,
        payload: codec::encode(&Batch(records)).into(),
    }
}

fn plan_merges(outputs: &Table, host: &mut dyn Host) -> Result<Stage, DataError> {
    let product = if outputs.len <= MAX_FAN_IN { Product::Result } else { Product::Fragments };
    let merge_task = |fragments: Vec<Blob>| Task {
        identity: Digest::of_value("merge", &(product, &fragments)),
        cost: fragments.iter().map(Blob::size).sum(),
        inputs: fragments.iter().filter_map(Blob::chunk).collect(),
        payload: codec::encode(&Merge { product, fragments }).into(),
        records: 0,
    };
    let (mut table, mut group, mut cutter) = (TableWriter::default(), Vec::new(), MERGE_GROUPS);
    for page in &outputs.pages {
        // A task that a stop has left undone has an empty one.
        for output in page.read::<Blob>(host)?.into_iter().filter(|output| output.size() > 0) {
            let digest = Digest::of_value("output", &output);
            group.push(output);
            if product == Product::Fragments && cutter.cuts_after(&digest, 1) {
                table.push(host, merge_task(take(&mut group)))?;
            }
        }
    }
    if !group.is_empty() || product == Product::Result {
        table.push(host, merge_task(group))?;
    }
    Ok(Stage::new(StageKind::Merge, table.finish(host)?, 0, codec::encode(&product).into()))
}

/// The records of all of a job's input packs, in key order.
pub struct Inputs<'a> {
    job: &'a Computation,
    pub records: u64,
    cursors: Vec<PackCursor>,
    heads: BTreeMap<Key, (usize, Record)>,
}

impl<'a> Inputs<'a> {
    pub fn open(job: &'a Computation, host: &mut dyn Host) -> Result<Self, DataError> {
        let mut inputs = Self { job, records: 0, cursors: Vec::new(), heads: BTreeMap::new() };
        for (index, &pack) in job.inputs.iter().enumerate() {
            let root: Manifest = read_value(host, pack.root())?;
            inputs.records = inputs.records.saturating_add(root.info(pack).records);
            inputs.cursors.push(PackCursor::open(host, pack)?);
            inputs.advance(host, index)?;
        }
        Ok(inputs)
    }

    pub fn next(&mut self, host: &mut dyn Host) -> Result<Option<Record>, DataError> {
        let Some((_, (index, record))) = self.heads.pop_first() else { return Ok(None) };
        self.advance(host, index)?;
        Ok(Some(record))
    }

    fn advance(&mut self, host: &mut dyn Host, index: usize) -> Result<(), DataError> {
        let Some(record) = self.cursors[index].next(host)? else { return Ok(()) };
        match self.heads.insert(record.key.clone(), (index, record)) {
            None => Ok(()),
            Some((other, Record { key, .. })) => Err(DataError::Invalid(format!(
                "key {key:?} is in both pack {} and pack {}: submit them as separate jobs",
                self.job.inputs[other], self.job.inputs[index]
            ))),
        }
    }
}
