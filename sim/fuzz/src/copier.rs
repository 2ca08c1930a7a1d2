//! The smallest workload on the real planner and merges: it copies each record.

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Computation, Task};
use mesh_protocols::pack::{PackBuilder, PackInfo};
use mesh_protocols::worker::TaskError;
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkSink, ChunkSource, DataError, PackId};
use mesh_workload::records::{self, BatchRecord, Batching, Fragment, PerRecord};
use mesh_workload::{Cli, Host, Mapper, Prepared};

const BATCHING: Batching = Batching { records: 2, bytes_per_record: 1 << 20, max_record_bytes: 1 << 20 };

pub struct Copier;

pub fn computation(input: PackId) -> Computation {
    Computation {
        earlier: None,
        workload: "copy".into(),
        version: 1,
        params: "{}".into(),
        files: None,
        inputs: vec![input],
    }
}

pub fn input(records: u8, chunks: &mut MemoryChunks) -> PackInfo {
    let mut pack = PackBuilder::default();
    for number in 0..records {
        pack.append(chunks, &format!("{number:03}").as_str().into(), &[number; 5]).expect("keys ascend");
    }
    pack.finish(chunks).expect("memory takes every chunk")
}

pub fn workload() -> PerRecord {
    let cli = Cli::new("copy", 1, std::convert::identity, |_| Ok(Prepared::default()));
    PerRecord::new(cli, BATCHING, |_| Ok(Box::new(Copier)))
}

impl Mapper for Copier {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let mut fragment = Fragment::default();
        for record in records::batch(task)? {
            match record {
                BatchRecord::TooLarge { key, .. } => fragment.fail(&key, "too large"),
                BatchRecord::Readable(record) => {
                    fragment.append(record.key.clone(), &record.read(host)?);
                    fragment.tally("records", 1);
                }
            }
        }
        Ok(fragment.store(host)?)
    }
}

/// Lets a task read any chunk at once, and lists what it touches.
pub struct Workbench<'a> {
    pub chunks: &'a mut MemoryChunks,
    pub reads: Vec<ChunkId>,
    pub writes: Vec<Chunk>,
}

impl<'a> Workbench<'a> {
    pub fn new(chunks: &'a mut MemoryChunks) -> Self {
        Self { chunks, reads: Vec::new(), writes: Vec::new() }
    }
}

impl ChunkSource for Workbench<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.reads.push(id);
        self.chunks.read(id)
    }
}

impl ChunkSink for Workbench<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.writes.push(chunk.clone());
        self.chunks.write(chunk)
    }
}

impl Host for Workbench<'_> {
    fn note(&mut self, _line: &str) {}

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}
}
