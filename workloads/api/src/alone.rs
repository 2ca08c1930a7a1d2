//! Runs a whole job on the calling thread, with no mesh: for tests, and as the benchmarks' bare worker.

use std::collections::BTreeMap;

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Computation, Finish, Output, Stage, StageKind, Table, TableWriter, Task};
use mesh_protocols::worker::{Attempt, Device, Order, TaskError, Trial, Work};
use mesh_protocols::{Chunk, ChunkId, ChunkSink, ChunkSource, DataError};

use crate::workload::{Host, Lane, Workload};

/// Reads the job's packs from `chunks` and adds the result's there. Returns the notes beside the result.
pub fn run_alone(
    workload: &dyn Workload,
    job: &Computation,
    device: Device,
    chunks: &mut MemoryChunks,
) -> Result<(Finish, Vec<String>), TaskError> {
    let mut host = MemoryHost { chunks, notes: Vec::new(), attempt: Attempt::default(), trial: None };
    let mut lane = Lane::new(device);
    let mut run = |work, host: &mut MemoryHost<'_>| {
        let order =
            Order { computation: job.clone(), work, condemned: BTreeMap::new(), attempt: Attempt::default() };
        host.attempt.earlier = None;
        loop {
            match (lane.run(workload, &order, host)?, host.trial.take()) {
                (Output::Data(draft), Some(Trial { is_final: false, .. })) => {
                    host.attempt.earlier = Some(draft)
                }
                (output, _) => return Ok::<_, TaskError>(output),
            }
        }
    };
    let mut plan = Stage::plan(None, Table::default());
    loop {
        let stage = match run(Work::Plan { carry: plan.carry, outputs: plan.table }, &mut host)? {
            Output::Finish(finish) => return Ok((*finish, host.notes)),
            Output::Next(stage) => stage,
            Output::Data(_) => {
                return Err(TaskError::Job("the plan gave neither a stage nor a result".into()));
            }
        };
        let mut outputs = TableWriter::default();
        for page in &stage.table.pages {
            for task in page.read::<Task>(&mut host)? {
                let work = if stage.kind == StageKind::Merge { Work::Merge(task) } else { Work::Map(task) };
                if let Output::Data(output) = run(work, &mut host)? {
                    outputs.push(&mut host, output)?;
                }
            }
        }
        plan = Stage::plan(Some(&stage), outputs.finish(&mut host)?);
    }
}

struct MemoryHost<'a> {
    chunks: &'a mut MemoryChunks,
    notes: Vec<String>,
    attempt: Attempt,
    trial: Option<Trial>,
}

impl ChunkSource for MemoryHost<'_> {
    fn read(&mut self, id: ChunkId) -> Result<Bytes, DataError> {
        self.chunks.read(id)
    }
}

impl ChunkSink for MemoryHost<'_> {
    fn write(&mut self, chunk: Chunk) -> Result<(), DataError> {
        self.chunks.write(chunk)
    }
}

impl Host for MemoryHost<'_> {
    fn note(&mut self, line: &str) {
        if !self.notes.iter().any(|known| known == line) {
            self.notes.push(line.into());
        }
    }

    fn enter_record(&mut self, _position: u32) -> Result<(), String> {
        Ok(())
    }

    fn leave_records(&mut self) {}

    fn attempt(&self) -> Attempt {
        self.attempt.clone()
    }

    fn report_trial(&mut self, trial: Trial) {
        self.trial = Some(trial);
    }
}
