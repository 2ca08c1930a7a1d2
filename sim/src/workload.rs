//! The simulated job: it lists each record's hash. It has a real job's shape (plan, maps, a tree of merges) but
//! takes only virtual time, and some records are bad for the worker that reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use mesh_protocols::chunk::{write_bytes, write_value};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{
    Assembled, Computation, DeviceChoice, Finish, JobSpec, Limits, Needs, Output, Scheduling, Stage,
    StageKind, Table, TableWriter, Task,
};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, PackInfo, Record};
use mesh_protocols::worker::{AttemptReport, ByKind, Capability, Device, Order, Work};
use mesh_protocols::{
    Blob, Chunk, ChunkId, ChunkRef, ChunkSink, ChunkSource, Cutter, DataError, Digest, PackId,
};
use serde::{Deserialize, Serialize};

use crate::users::Input;
use crate::{open, program, stand_in, study};

pub const RESULT_KEY: &str = "hashes.txt";
/// Stands for the hash of a record that was skipped.
pub const FAILED: &str = "failed";
pub const NODE_MEMORY: u64 = 100 << 20;
/// A record of these bytes is sound, but two at once are too much for a node.
pub const HEAVY: &[u8] = b"heavy";
const NAME: &str = "hashes";
const BATCHES: Cutter = Cutter::new(1, 2, 3);
const FAN_IN: usize = 8;
/// As the built-in jobs have it.
const STUDY_FAN_IN: usize = 64;
/// Keeps every merge's output but the last within one chunk.
const RANGE_LAST_FAN_IN: usize = 256;
const RANGE: &str = " range ";
const WITH_DATA: &str = " with data";
const GPU_GAIN: u32 = 4;
const OTHER_TIME: Duration = Duration::from_millis(20);
/// Over the time of the slowest task on the slowest node.
const TIME_LIMIT_MS: u64 = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordFault {
    Crash,
    Hang,
    Fail,
    Leak,
}

impl RecordFault {
    pub const ALL: [Self; 4] = [Self::Crash, Self::Hang, Self::Fail, Self::Leak];

    /// The bytes of a record that always does this.
    pub fn poison(self) -> Vec<u8> {
        vec![b'!', self as u8]
    }

    pub fn of(bytes: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|&record_fault| bytes == [b'!', record_fault as u8])
    }
}

#[derive(Serialize, Deserialize)]
struct Batch(Vec<Record>);

impl Format for Batch {
    const NAME: &'static str = "a batch";
}

/// Whether it is the last, and what it joins.
#[derive(Serialize, Deserialize)]
struct Merge(bool, Vec<Blob>);

impl Format for Merge {
    const NAME: &'static str = "a merge";
}

#[derive(Serialize, Deserialize)]
struct Merged(PackInfo);

impl Format for Merged {
    const NAME: &'static str = "a merge's output";
}

pub fn capability() -> Capability {
    Capability { workload: NAME.into(), version: 1, libraries: String::new() }
}

pub fn spec(input: PackId, record_time: Duration) -> JobSpec {
    let params = record_time.as_millis().to_string();
    JobSpec {
        computation: Computation {
            workload: NAME.into(),
            version: 1,
            params,
            files: None,
            inputs: vec![input],
            earlier: None,
        },
        device: DeviceChoice::Auto,
        use_cache: true,
        replicas: 2,
        priority: 0,
        limits: Limits { time_ms: TIME_LIMIT_MS, memory_bytes: None },
        needs: Needs::default(),
        scheduling: Scheduling::default(),
        speculates: true,
        extensions: Default::default(),
        title: String::new(),
        submitted_unix_ms: 0,
    }
}

/// As `exec --range`: a task for each number. If it `moves_data`, each reads one stand-in and writes another.
pub(crate) fn range_params(count: u32, task_time: Duration, moves_data: bool) -> String {
    format!("{}{}{RANGE}{count}", task_time.as_millis(), if moves_data { WITH_DATA } else { "" })
}

/// As a plan would cut it.
pub(crate) fn batches_of(input: &Input) -> Vec<Task> {
    let chunks = input.chunks.0.iter().map(|(&id, chunk)| (id, chunk.bytes().clone())).collect();
    Host { chunks, ..Host::default() }.batches(input.pack.id).expect("an input has all its chunks")
}

pub(crate) fn range_key(number: u32) -> Key {
    Key::new(format!("{number:07}"))
}

/// A worker cannot block here, so a run starts again from the top each time a chunk arrives.
pub(crate) struct Attempt {
    pub device: Device,
    pub order: Order,
    host: Host,
    awaited: Option<ChunkId>,
}

#[derive(Default)]
struct Host {
    chunks: BTreeMap<ChunkId, Bytes>,
    writes: Vec<Chunk>,
    keys: Vec<Key>,
    is_heavy: bool,
    lacks_program: bool,
    is_study: bool,
    range: Option<u32>,
    moves_data: bool,
    is_open: bool,
    checkpoint: Option<Blob>,
    report: Option<(AttemptReport, Vec<Key>)>,
}

pub(crate) enum Step {
    Read(ChunkId),
    Stumble { position: u32, record_fault: RecordFault },
    Finish(Box<Finished>),
}

pub(crate) struct Finished {
    pub writes: Vec<Chunk>,
    pub output: Result<Output, DataError>,
    pub takes: ByKind<Duration>,
    /// Of the records that it read, by position, unless it skipped some.
    pub keys: Vec<Key>,
    pub memory_bytes: Option<u64>,
    /// With the sound records that failed for lack of the program.
    pub report: Option<(AttemptReport, Vec<Key>)>,
    /// As it was halfway.
    pub checkpoint: Option<Blob>,
}

impl ChunkSource for Host {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunks.get(&id).cloned().ok_or(DataError::Missing(id))
    }
}

impl ChunkSink for Host {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.writes.push(chunk);
        Ok(())
    }
}

impl Attempt {
    pub fn new(order: Order, device: Device, lacks_program: bool) -> Self {
        let is_study = order.computation.params == study::PARAMS;
        let range = order.computation.params.split_once(RANGE).and_then(|(_, count)| count.parse().ok());
        let moves_data = order.computation.params.contains(WITH_DATA);
        let is_open = open::is_open(&order.computation);
        Self {
            device,
            order,
            host: Host { lacks_program, is_study, range, moves_data, is_open, ..Host::default() },
            awaited: None,
        }
    }

    pub fn input(&self) -> PackId {
        self.order.computation.inputs[0]
    }

    pub fn receive(&mut self, bytes: Bytes) -> &mut Self {
        self.host.chunks.extend(self.awaited.take().map(|id| (id, bytes)));
        self
    }

    pub fn step(&mut self) -> Step {
        let (host, input) = (&mut self.host, self.order.computation.inputs[0]);
        host.writes.clear();
        host.keys.clear();
        let record_ms = self.order.computation.params.split(' ').next().and_then(|time| time.parse().ok());
        let record_time = Duration::from_millis(record_ms.unwrap_or(0));
        let (output, takes) = match &self.order.work {
            Work::Plan { state, outputs } => (host.plan(input, state, outputs), OTHER_TIME),
            Work::Merge(task) => (host.merge(task).map(Blob::Stored).map(Output::Data), OTHER_TIME),
            Work::Map(task) if program::is_program(&self.order.computation) => {
                let takes =
                    if host.lacks_program { Duration::from_millis(1) } else { record_time * task.records };
                (host.run_program(task, &self.order).map(Output::Data), takes)
            }
            Work::Map(task) => match host.map(task, &self.order) {
                Ok(Err((position, record_fault))) => return Step::Stumble { position, record_fault },
                Ok(Ok(output)) => (Ok(Output::Data(output)), record_time * task.records),
                Err(error) => (Err(error), OTHER_TIME),
            },
        };
        if let Err(DataError::Missing(id)) = output {
            self.awaited = Some(id);
            return Step::Read(id);
        }
        let takes = match &self.order.work {
            Work::Map(task) if host.is_study => study::times(task.cost),
            _ => ByKind { cpu: takes, gpu: takes / GPU_GAIN },
        };
        let keys = if self.order.condemned.is_empty() { std::mem::take(&mut host.keys) } else { Vec::new() };
        let memory_bytes = host.is_heavy.then_some(NODE_MEMORY * 2 / 3);
        Step::Finish(Box::new(Finished {
            writes: std::mem::take(&mut host.writes),
            output,
            takes,
            keys,
            memory_bytes,
            report: host.report.take(),
            checkpoint: host.checkpoint.take(),
        }))
    }
}

impl Host {
    fn plan(&mut self, input: PackId, state: &[u8], outputs: &Table) -> Result<Output, DataError> {
        // Spares decoding the first pages again for each one that arrives.
        outputs.pages.iter().try_for_each(|page| self.read(page.chunk.id).map(drop))?;
        if self.is_open && state.is_empty() {
            return Ok(Output::Next(Box::new(Stage::open("lines".into()))));
        }
        let inputs: Vec<Blob> = outputs.read(self)?;
        let fan_in = match self.range {
            Some(_) if inputs.len() <= RANGE_LAST_FAN_IN => RANGE_LAST_FAN_IN,
            None if !self.is_study => FAN_IN,
            _ => STUDY_FAN_IN,
        };
        let product: &[u8] = if inputs.len() <= fan_in && !state.is_empty() { b"pack" } else { b"lines" };
        let merge = |inputs: &[Blob]| Task {
            identity: Digest::of_value("merge", &(product, inputs)),
            inputs: inputs.iter().filter_map(Blob::chunk).collect(),
            payload: codec::encode(&Merge(product == b"pack", inputs.to_vec())).into(),
            cost: 1,
            records: 0,
        };
        let (kind, tasks) = match state {
            b"" => (StageKind::Map, self.batches(input)?),
            // A stopped job may have lost its only draft.
            b"lines" if inputs.is_empty() => (StageKind::Merge, vec![merge(&[])]),
            b"lines" => (StageKind::Merge, inputs.chunks(fan_in).map(merge).collect()),
            _ => {
                let Merged(result) = inputs[0].decode(self)?;
                return Ok(Output::Finish(Box::new(Finish {
                    result,
                    failed_records: 0,
                    tallies: BTreeMap::new(),
                    failure: None,
                })));
            }
        };
        let (mut table, records) =
            (TableWriter::default(), tasks.iter().map(|task| u64::from(task.records)).sum());
        for task in tasks {
            table.push(self, task)?;
        }
        Ok(Output::Next(Box::new(Stage::new(kind, table.finish(self)?, records, product.into()))))
    }

    fn batches(&mut self, input: PackId) -> Result<Vec<Task>, DataError> {
        if let Some(count) = self.range {
            let task = |number: u32| Task {
                identity: Digest::of_value("number", &number),
                inputs: Vec::from_iter(self.moves_data.then(|| stand_in::input(number).reference())),
                payload: range_key(number).to_string().into(),
                cost: 1,
                records: 1,
            };
            return Ok((0..count).map(task).collect());
        }
        let (mut cursor, mut records) = (PackCursor::open(self, input)?, Vec::new());
        while let Some(record) = cursor.next(self)? {
            records.push(record);
        }
        let task = |batch: &[Record]| Task {
            identity: Digest::of_value("batch", &batch.iter().map(Record::identity).collect::<Vec<_>>()),
            inputs: batch.iter().flat_map(|record| &record.spans).map(|span| span.chunk).collect(),
            payload: codec::encode(&Batch(batch.to_vec())).into(),
            cost: batch.len() as u64,
            records: batch.len() as u32,
        };
        if self.is_study {
            let alone = |record: &Record| Task {
                cost: study::cost(&record.key),
                ..task(std::slice::from_ref(record))
            };
            return Ok(records.iter().map(alone).collect());
        }
        let mut cutter = BATCHES;
        Ok(records.split_inclusive(|record| cutter.cuts_after(&record.identity(), 1)).map(task).collect())
    }

    /// An appended task first reads the outputs of those that it comes after.
    fn records(&mut self, task: &Task) -> Result<Vec<Record>, DataError> {
        if !self.is_open {
            return Ok(codec::decode::<Batch>(&task.payload)?.0);
        }
        let Assembled { payload, outputs } = codec::decode(&task.payload)?;
        outputs.iter().try_for_each(|(_, output)| output.read(self).map(drop))?;
        Ok(codec::decode::<Batch>(&payload)?.0)
    }

    fn map(&mut self, task: &Task, order: &Order) -> Result<Result<Blob, (u32, RecordFault)>, DataError> {
        if self.range.is_some() {
            self.writes.extend(self.moves_data.then(|| stand_in::output(&task.payload)));
            let line = format!("{} {:.16}\n", String::from_utf8_lossy(&task.payload), Digest::of(&[]));
            return Blob::write(self, line.into(), Blob::MAX_INLINE_OUTPUT).map(Ok);
        }
        let mut lines = String::new();
        for (position, record) in (0..).zip(self.records(task)?) {
            if order.condemned.contains_key(&position) {
                lines += &format!("{} {FAILED}\n", record.key);
                continue;
            }
            let bytes = record.read(self)?;
            if let Some(record_fault) = RecordFault::of(&bytes) {
                return Ok(Err((position, record_fault)));
            }
            self.is_heavy |= bytes == HEAVY;
            lines += &format!("{} {:.16}\n", record.key, Digest::of(&bytes));
            self.keys.push(record.key);
        }
        let max_inline = if self.is_study { Blob::MAX_INLINE_OUTPUT } else { 0 };
        Blob::write(self, lines.into(), max_inline).map(Ok)
    }

    fn run_program(&mut self, task: &Task, order: &Order) -> Result<Blob, DataError> {
        let draft =
            order.attempt.earlier.as_ref().map(|draft| draft.read(self)).transpose()?.unwrap_or_default();
        let records = self.records(task)?.into_iter();
        let records = records
            .map(|record| Ok((record.key.clone(), record.read(self)?)))
            .collect::<Result<Vec<_>, DataError>>()?;
        let (lines, report, wronged) =
            program::attempt(&records, &String::from_utf8_lossy(&draft), self.lacks_program);
        self.report = Some((report, wronged));
        if open::is_incremental(&order.computation) && draft.is_empty() && records.len() > 1 {
            self.checkpoint =
                lines.split_inclusive('\n').next().map(|first| Blob::Inline(first.to_owned().into()));
        }
        Blob::write(self, lines.into(), if records.len() == 1 { Blob::MAX_INLINE_OUTPUT } else { 0 })
    }

    fn merge(&mut self, task: &Task) -> Result<ChunkRef, DataError> {
        let Merge(is_last, inputs) = codec::decode(&task.payload)?;
        let lines = inputs.iter().map(|input| input.read(self)).collect::<Result<Vec<_>, _>>()?.concat();
        if !is_last {
            return write_bytes(self, lines);
        }
        let mut pack = PackBuilder::default();
        pack.append(self, &RESULT_KEY.into(), &lines)?;
        let merged = Merged(pack.finish(self)?);
        write_value(self, &merged)
    }
}
