//! Cuts a job's records into batches.
//!
//! A command may take a millisecond or a day, and the cut cannot know which. So a small job has a task for each record,
//! and a large one has batches that shrink towards its end, where they would otherwise leave nodes idle.

use std::collections::BTreeSet;
use std::mem::take;

use mesh_protocols::job::{Stage, TableWriter, Task};
use mesh_protocols::pack::{Key, Record};
use mesh_protocols::{Cutter, Digest, codec};
use mesh_workload::records::{self, Inputs};
use mesh_workload::{Computation, Host, TaskError};

use crate::batch::{Batch, Content, Item, Step};
use crate::input_list::read_list;
use crate::params::{Params, Source};
use crate::rerun;
use crate::template::Template;

pub const MAX_BATCH: u64 = 1024;
pub const MAX_NUMBERS: u64 = 100_000_000;
/// A batch takes this share of the records that are left.
pub const COMMAND_SHARES: u64 = 512;
/// Starting a program is worth it only where each slot gets many records.
const WORKER_SHARES: u64 = 128;
pub const MAX_INPUT_BYTES: u64 = 32 << 20;
const MAX_PAYLOAD_BYTES: usize = 128 << 10;
/// The cache keeps tasks, so a job that uses it has a task for each record, up to twice this many. An earlier job is cut as
/// it always was.
const CACHED_TASKS: u64 = 1 << 19;
const CACHES_BY_RECORD_FROM: u32 = 3;

pub fn plan(job: &Computation, params: &Params, host: &mut dyn Host) -> Result<Stage, TaskError> {
    if params.command.is_empty() != (params.source == Source::Appended) {
        return Err(TaskError::Job(
            "the parameters need a command and its source, unless the job is open".into(),
        ));
    }
    if let Some(earlier) = job.earlier.filter(|_| params.source != Source::Appended) {
        return rerun::plan(job, params, earlier, host);
    }
    match params.source {
        Source::Appended => Ok(records::open_stage()),
        Source::Range(first, last) if first > last || first.abs_diff(last) >= MAX_NUMBERS => {
            Err(TaskError::Job(format!("a range must have 1 to {MAX_NUMBERS} numbers")))
        }
        Source::Range(first, last) => {
            let mut batcher = Batcher::new(job, params, first.abs_diff(last) + 1);
            (first..=last)
                .zip(1..)
                .try_for_each(|(value, number)| batcher.add_number(value, number, host))?;
            batcher.finish(host)
        }
        Source::List => {
            let list = read_list(job, host)?;
            let lines = list.split(|&byte| byte == 0).filter(|line| !line.is_empty());
            let mut batcher = Batcher::new(job, params, lines.clone().count() as u64);
            for (line, number) in lines.zip(1..) {
                let item = Item { number, key: Key::new(list.slice_ref(line)), content: Content::None };
                batcher.add(Digest::of(line), Step::Run(item), host)?;
            }
            batcher.finish(host)
        }
        Source::Records => {
            let mut inputs = Inputs::open(job, host)?;
            let (mut batcher, mut number) = (Batcher::new(job, params, inputs.records), 0);
            while let Some(record) = inputs.next(host)? {
                number += 1;
                batcher.add_record(number, record, host)?;
            }
            batcher.finish(host)
        }
    }
}

pub struct Batcher {
    total: u64,
    planned: u64,
    shares: u64,
    /// Of every batch, or of the mean one if they are cut by content.
    size: Option<u64>,
    cutter: Option<Cutter>,
    names_number: bool,
    is_by_record: bool,
    table: TableWriter<Task>,
    has_task: bool,
    open: Open,
}

#[derive(Default)]
struct Open {
    steps: Vec<Step>,
    identities: Vec<(Digest, u64)>,
    inputs: BTreeSet<mesh_protocols::ChunkRef>,
    records: u64,
    input_bytes: u64,
    payload_bytes: usize,
}

impl Batcher {
    pub fn new(job: &Computation, params: &Params, total: u64) -> Self {
        let shares = if params.worker { WORKER_SHARES } else { COMMAND_SHARES };
        let is_by_record = job.version >= CACHES_BY_RECORD_FROM;
        let tasks = if is_by_record { CACHED_TASKS } else { 2 * shares };
        // A power of two stays the same as the input grows a little.
        let steady = params.caches.then(|| 1 << (total / tasks).max(1).ilog2());
        let size = params.batch.map(u64::from).or(steady).map(|size| size.clamp(1, MAX_BATCH));
        let cutter = size.filter(|&mean| mean > 1 && params.batch.is_none());
        let mut commands = [&params.command].into_iter().chain(&params.gpu_command);
        Self {
            total,
            planned: 0,
            shares,
            size,
            cutter: cutter.map(|mean| Cutter::new(mean / 2, mean / 2 + 1, MAX_BATCH.min(3 * mean))),
            names_number: commands.any(|words| Template::new(words, params.replace.as_ref()).names_number()),
            is_by_record,
            table: TableWriter::default(),
            has_task: false,
            open: Open::default(),
        }
    }

    /// `identity` covers the step's key and bytes.
    pub fn add(&mut self, identity: Digest, step: Step, host: &mut dyn Host) -> Result<(), TaskError> {
        let (spans, number) = match &step {
            Step::Run(Item { content: Content::Listed(spans), number, .. }) => (&spans[..], Some(*number)),
            Step::Run(Item { number, .. }) | Step::Numbers { number, .. } => (&[][..], Some(*number)),
            Step::Keep { spans, .. } => (&spans[..], None),
            Step::Kept(_) => (&[][..], None),
        };
        let open = &mut self.open;
        open.identities.push((identity, number.filter(|_| self.names_number).unwrap_or(0)));
        open.inputs.extend(spans.iter().map(|span| span.chunk));
        open.input_bytes += spans.iter().map(|span| u64::from(span.len)).sum::<u64>();
        open.payload_bytes += codec::encoded_len(&step);
        open.records += u64::from(number.is_some());
        let is_large = matches!(step, Step::Run(Item { content: Content::Large, .. }));
        open.steps.push(step);
        let is_heavy =
            is_large || open.input_bytes >= MAX_INPUT_BYTES || open.payload_bytes >= MAX_PAYLOAD_BYTES;
        let is_full = number.is_some()
            && match &mut self.cutter {
                Some(cutter) => cutter.cuts_after(&identity, 1),
                None => self.open.records >= self.batch_size(),
            };
        if is_heavy || is_full { self.end_batch(host) } else { Ok(()) }
    }

    pub fn add_record(&mut self, number: u64, record: Record, host: &mut dyn Host) -> Result<(), TaskError> {
        let identity = record.identity();
        let identity =
            if record.is_executable { Digest::of_value("executable", &identity) } else { identity };
        self.add(identity, Step::Run(Item::of_record(number, record)), host)
    }

    fn add_number(&mut self, value: i64, number: u64, host: &mut dyn Host) -> Result<(), TaskError> {
        // The range is no part of the cache key, and another may give this value another place.
        if self.open.steps.is_empty() && self.names_number && self.is_by_record {
            self.open.identities.push((Digest::default(), number));
        }
        match self.open.steps.last_mut() {
            Some(Step::Numbers { count, .. }) => *count += 1,
            _ => self.open.steps.push(Step::Numbers { first: value, number, count: 1 }),
        }
        self.open.records += 1;
        let is_full = self.open.records >= self.batch_size();
        if is_full { self.end_batch(host) } else { Ok(()) }
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<Stage, TaskError> {
        if !self.open.steps.is_empty() || !self.has_task {
            self.end_batch(host)?;
        }
        Ok(records::stage_of_maps(self.table.finish(host)?, self.planned))
    }

    fn batch_size(&self) -> u64 {
        self.size
            .unwrap_or_else(|| (self.total.saturating_sub(self.planned) / self.shares).clamp(1, MAX_BATCH))
    }

    fn end_batch(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        let Open { steps, identities, inputs, records, .. } = take(&mut self.open);
        let numbers = match steps.first() {
            Some(&Step::Numbers { first, count, .. }) => Some((first, count)),
            _ => None,
        };
        (self.planned, self.has_task) = (self.planned + records, true);
        self.cutter.iter_mut().for_each(Cutter::restart);
        let task = Task {
            identity: Digest::of_value("commands", &(identities, numbers)),
            inputs: inputs.into_iter().collect(),
            payload: codec::encode(&Batch(steps)).into(),
            cost: records.max(1),
            records: records as u32,
        };
        Ok(self.table.push(host, task)?)
    }
}
