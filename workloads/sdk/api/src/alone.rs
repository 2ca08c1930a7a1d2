//! Runs a whole job on the calling thread, with no mesh: for tests, and as the benchmarks' bare worker.

use std::collections::BTreeMap;

use bytes::Bytes;
use mesh_protocols::chunk::MemoryChunks;
use mesh_protocols::job::{Computation, Finish, Output, Stage, StageKind, Table, TableWriter, Task};
use mesh_protocols::pack::{Key, PackBuilder};
use mesh_protocols::worker::{Attempt, AttemptReport, Device, Order, TaskError, Work};
use mesh_protocols::{Blob, Chunk, ChunkId, ChunkSink, ChunkSource, DataError, PackId};

use crate::cli::{Cli, Prepared};
use crate::workload::{Host, MapperCache, Workload};

/// The job that `meshctl` would submit, with its packs in `chunks`. The input's keys must rise.
pub fn job_alone<'a>(
    cli: &Cli,
    prepared: &Prepared,
    input: impl IntoIterator<Item = (Key, &'a [u8])>,
    chunks: &mut MemoryChunks,
) -> Result<Computation, DataError> {
    let files = prepared.files.iter().map(|(&name, bytes)| (name.into(), &bytes[..]));
    let input_file =
        prepared.input_file.as_ref().map(|(name, bytes)| store([((*name).into(), &bytes[..])], chunks));
    Ok(Computation {
        workload: cli.name.into(),
        version: cli.version,
        params: prepared.params.to_string(),
        files: (!prepared.files.is_empty()).then(|| store(files, chunks)).transpose()?,
        inputs: vec![input_file.unwrap_or_else(|| store(input, chunks))?],
        earlier: None,
    })
}

fn store<'a>(
    records: impl IntoIterator<Item = (Key, &'a [u8])>,
    chunks: &mut MemoryChunks,
) -> Result<PackId, DataError> {
    let mut pack = PackBuilder::default();
    records.into_iter().try_for_each(|(key, bytes)| pack.append(chunks, &key, bytes))?;
    Ok(pack.finish(chunks)?.id)
}

/// Reads the job's packs from `chunks` and adds the result's there. Returns the notes beside the result.
pub fn run_alone(
    workload: &dyn Workload,
    job: &Computation,
    device: Device,
    chunks: &mut MemoryChunks,
) -> Result<(Finish, Vec<String>), TaskError> {
    run_watched(workload, job, device, chunks, |_, _| {})
}

/// All that the job's nodes would pass each other, for a golden file. Chunks are in it by their hashes.
pub fn transcript(
    workload: &dyn Workload,
    job: &Computation,
    chunks: &mut MemoryChunks,
) -> Result<Vec<String>, TaskError> {
    let files = job.files.map(|files| format!("files {files}"));
    let mut lines = Vec::from_iter([format!("params {}", job.params)].into_iter().chain(files));
    run_watched(workload, job, Device::Cpu, chunks, |work, output| {
        lines.push(match work {
            Work::Plan { state, .. } => format!("carry {state:x}").trim_end().into(),
            Work::Map(task) | Work::Merge(task) => format!("task {:x}", task.payload),
        });
        match output {
            Output::Data(Blob::Inline(bytes)) => lines.push(format!("gives {bytes:x}")),
            Output::Data(Blob::Stored(chunk)) => lines.push(format!("gives chunk {}", chunk.id)),
            Output::Next(_) | Output::Finish(_) => {}
        }
    })?;
    Ok(lines)
}

fn run_watched(
    workload: &dyn Workload,
    job: &Computation,
    device: Device,
    chunks: &mut MemoryChunks,
    mut watch: impl FnMut(&Work, &Output),
) -> Result<(Finish, Vec<String>), TaskError> {
    let mut host = MemoryHost { chunks, notes: Vec::new(), attempt: Attempt::default(), report: None };
    let mut mappers = MapperCache::new(device);
    let mut run = |work, host: &mut MemoryHost<'_>| {
        let order =
            Order { computation: job.clone(), work, condemned: BTreeMap::new(), attempt: Attempt::default() };
        host.attempt.earlier = None;
        loop {
            let output = mappers.run(workload, &order, host)?;
            watch(&order.work, &output);
            match (output, host.report.take()) {
                (Output::Data(draft), Some(AttemptReport { is_final: false, .. })) => {
                    host.attempt.earlier = Some(draft)
                }
                (output, _) => return Ok::<_, TaskError>(output),
            }
        }
    };
    let mut plan = Stage::plan(None, Table::default());
    loop {
        let stage = match run(Work::Plan { state: plan.state, outputs: plan.table }, &mut host)? {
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
    report: Option<AttemptReport>,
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

    fn report_attempt(&mut self, report: AttemptReport) {
        self.report = Some(report);
    }
}
