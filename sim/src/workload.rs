//! The simulated job: it lists each record's hash. It has a real job's shape (plan, maps, merge) but takes only
//! virtual time, and some records crash the worker that reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use mesh_protocols::chunk::{read_value, write_bytes, write_value};
use mesh_protocols::codec::{self, Format};
use mesh_protocols::job::{Computation, Finish, Output, Stage, StageKind, Table, TableWriter, Task};
use mesh_protocols::pack::{Key, PackBuilder, PackCursor, PackInfo, Record};
use mesh_protocols::worker::{Capability, Order, Work};
use mesh_protocols::{Chunk, ChunkId, ChunkRef, ChunkSink, ChunkSource, DataError, Digest};
use serde::{Deserialize, Serialize};

pub const NAME: &str = "hashes";
pub const RESULT_KEY: &str = "hashes.txt";
pub const POISON: &[u8] = b"poison";
const BATCH_RECORDS: usize = 3;
const RECORD_TIME: Duration = Duration::from_millis(150);
const OTHER_TIME: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct Batch(Vec<Record>);

impl Format for Batch {
    const NAME: &'static str = "a batch";
}

#[derive(Serialize, Deserialize)]
struct Merged(PackInfo);

impl Format for Merged {
    const NAME: &'static str = "a merge's output";
}

pub fn capability() -> Capability {
    Capability { workload: NAME.into(), version: 1, libraries: String::new() }
}

/// The result's line for a record, given its bytes unless they are poison.
pub fn line(key: &Key, bytes: Option<&[u8]>) -> String {
    format!("{key} {}\n", bytes.map_or("crashes".into(), |bytes| Digest::of(bytes).to_string()))
}

/// A worker cannot block here, so a run starts again from the top each time a chunk arrives.
pub struct Attempt {
    order: Order,
    chunks: BTreeMap<ChunkId, Bytes>,
    writes: Vec<Chunk>,
    awaited: Option<ChunkId>,
}

pub enum Step {
    Read(ChunkId),
    Crash { record: u32 },
    Finish { writes: Vec<Chunk>, output: Result<Output, DataError>, takes: Duration },
}

impl ChunkSource for Attempt {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunks.get(&id).cloned().ok_or(DataError::Missing(id))
    }
}

impl ChunkSink for Attempt {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.writes.push(chunk);
        Ok(())
    }
}

impl Attempt {
    pub fn new(order: Order) -> Self {
        Self { order, chunks: BTreeMap::new(), writes: Vec::new(), awaited: None }
    }

    pub fn receive(&mut self, bytes: Bytes) {
        self.chunks.extend(self.awaited.take().map(|id| (id, bytes)));
    }

    pub fn step(&mut self) -> Step {
        self.writes.clear();
        let Order { computation, work, .. } = self.order.clone();
        let (output, takes) = match work {
            Work::Plan { carry, outputs } => (self.plan(&computation, &carry, &outputs), OTHER_TIME),
            Work::Merge(task) => (self.merge(&task).map(Output::Chunk), OTHER_TIME),
            Work::Map(task) => match self.map(&task) {
                Ok(Err(record)) => return Step::Crash { record },
                Ok(Ok(output)) => (Ok(Output::Chunk(output)), RECORD_TIME * task.records),
                Err(error) => (Err(error), OTHER_TIME),
            },
        };
        if let Err(DataError::Missing(id)) = output {
            self.awaited = Some(id);
            return Step::Read(id);
        }
        Step::Finish { writes: std::mem::take(&mut self.writes), output, takes }
    }

    fn plan(&mut self, job: &Computation, carry: &[u8], outputs: &Table) -> Result<Output, DataError> {
        let mut inputs: Vec<ChunkRef> = Vec::new();
        for page in &outputs.pages {
            inputs.extend(page.read::<ChunkRef>(self)?);
        }
        let (kind, tasks) = match carry {
            b"" => (StageKind::Map, self.batches(job)?),
            b"Map" => {
                let identity = Digest::of_value("merge", &inputs);
                (
                    StageKind::Merge,
                    vec![Task { identity, inputs, payload: Bytes::new(), cost: 1, records: 0 }],
                )
            }
            _ => {
                let Merged(result) = read_value(self, inputs[0].id)?;
                return Ok(Output::Finish(Box::new(Finish {
                    result,
                    failed_records: 0,
                    tallies: BTreeMap::new(),
                })));
            }
        };
        let (mut table, records) =
            (TableWriter::default(), tasks.iter().map(|task| u64::from(task.records)).sum());
        for task in tasks {
            table.push(self, task)?;
        }
        Ok(Output::Next(Box::new(Stage::new(kind, table.finish(self)?, records, format!("{kind:?}").into()))))
    }

    fn batches(&mut self, job: &Computation) -> Result<Vec<Task>, DataError> {
        let (mut cursor, mut records) = (PackCursor::open(self, job.inputs[0])?, Vec::new());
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
        Ok(records.chunks(BATCH_RECORDS).map(task).collect())
    }

    /// The inner error is the record at which the worker dies.
    fn map(&mut self, task: &Task) -> Result<Result<ChunkRef, u32>, DataError> {
        let mut lines = String::new();
        for (position, record) in (0..).zip(codec::decode::<Batch>(&task.payload)?.0) {
            let bytes =
                if self.order.poisoned.contains_key(&position) { None } else { Some(record.read(self)?) };
            if bytes.as_deref() == Some(POISON) {
                return Ok(Err(position));
            }
            lines += &line(&record.key, bytes.as_deref());
        }
        write_bytes(self, lines).map(Ok)
    }

    fn merge(&mut self, task: &Task) -> Result<ChunkRef, DataError> {
        let mut pack = PackBuilder::default();
        for input in &task.inputs {
            let lines = self.read(input.id)?;
            pack.append(self, &RESULT_KEY.into(), &lines)?;
        }
        let merged = Merged(pack.finish(self)?);
        write_value(self, &merged)
    }
}
