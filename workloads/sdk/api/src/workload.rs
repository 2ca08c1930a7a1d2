//! The half of a workload that runs in a worker.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use mesh_protocols::job::{Computation, Output, Table, Task};
use mesh_protocols::pack::PackCursor;
use mesh_protocols::worker::{Attempt, AttemptReport, Capability, Device, Order, TaskError, Work};
use mesh_protocols::{Blob, ChunkId, ChunkSink, ChunkSource, DataError, JobId};
use serde::de::DeserializeOwned;

/// A slot that alternates between more jobs sets each up anew.
const MAX_MAPPERS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// All that a task sees of the mesh. The last eight methods serve only workloads that run users' programs.
pub trait Host: ChunkSource + ChunkSink + Send {
    /// Adds a line to the job's log. Equal lines appear once.
    fn note(&mut self, line: &str);

    /// Call before touching the task's record at `position`, so that a failure is blamed on it alone. If the
    /// task keeps failing at the record, this returns the error to list for it, and it must be skipped.
    fn enter_record(&mut self, position: u32) -> Result<(), String>;

    /// Call once no record is being touched.
    fn leave_records(&mut self);

    /// Call during long work that neither reads, writes nor enters a record, or the task is taken to hang.
    fn show_progress(&mut self) {}

    /// Call for each chunk of an earlier task that the output refers to unread. The task ends once it has its copies.
    fn keep(&mut self, _id: ChunkId) -> Result<(), DataError> {
        Ok(())
    }

    fn attempt(&self) -> Attempt {
        Attempt::default()
    }

    /// The node's, which programs must not read.
    fn data_folder(&self) -> Option<&Path> {
        None
    }

    /// Passes a program's standard error on to `meshctl logs`.
    fn say(&mut self, _lines: Vec<String>) {}

    /// Names a record that is taking a while, for `meshctl status`. Call twice a second.
    fn report_slow(&mut self, _key: String, _so_far: Duration) {}

    /// Gives a draft of the output. It is kept if the job is stopped, and is [`Attempt::earlier`] if the node is lost.
    fn checkpoint(&mut self, _draft: Blob) {}

    /// Whether the job is stopped. The task is then to return a draft at once.
    fn is_stopped(&mut self) -> bool {
        false
    }

    /// Says what the task's programs have resident. It counts as progress.
    fn report_memory(&mut self, _bytes: u64) {}

    /// Call before returning an output. Unless the report is final, the task is run again, on another node if there
    /// is one, with that output as [`Attempt::earlier`].
    fn report_attempt(&mut self, _trial: AttemptReport) {}
}

/// How work is cut and merged must depend on the job alone, and every device must give the same bytes.
pub trait Workload: Send + Sync {
    fn capability(&self) -> Capability;

    /// Every worker asks, so it must be quick even where finding the libraries is not.
    fn name(&self) -> String {
        self.capability().workload
    }

    /// Whether the machine has the programs that it runs.
    fn is_installed(&self) -> bool {
        true
    }

    /// Checks the GPU's kernels against the CPU's, if it has any. No task runs on a GPU that fails.
    fn test_gpu(&self, _ordinal: u16) -> Option<Result<(), String>> {
        None
    }

    /// Returns the next stage or the result. `state` and `outputs` are those of the stage just finished, and
    /// both are empty at the start.
    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError>;

    /// Does the set-up that a job's map tasks share. A GPU has several mappers at once, each on a thread.
    fn mapper(
        &self,
        job: &Computation,
        device: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError>;

    /// A workload whose merges are not those that [`crate::records`] plans has its own.
    fn merge(&self, _job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        crate::records::merge(task, host)
    }
}

/// Kept from task to task of one job, and dropped after an error or once the job ends.
pub trait Mapper {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError>;
}

pub fn read_params<T: DeserializeOwned>(job: &Computation) -> Result<T, TaskError> {
    serde_json::from_str(&job.params)
        .map_err(|error| TaskError::Job(format!("the parameters do not suit {}: {error}", job.workload)))
}

/// Reads a file that travels with the job, refusing one over `max_bytes`.
pub fn read_file(
    job: &Computation,
    name: &str,
    max_bytes: u64,
    host: &mut dyn Host,
) -> Result<Bytes, TaskError> {
    let record = job.files.map(|files| PackCursor::find(host, files, &name.into())).transpose()?.flatten();
    let record = record.ok_or_else(|| TaskError::Job(format!("the job came without its file {name:?}")))?;
    if record.size() > max_bytes {
        return Err(TaskError::Job(format!(
            "the job's file {name:?} is over the limit of {max_bytes} bytes"
        )));
    }
    Ok(record.read(host)?)
}

/// Carries out orders one after another, keeping the mappers of its last few jobs.
pub(crate) struct MapperCache {
    device: Device,
    mappers: LruCache<JobId, Box<dyn Mapper>>,
}

impl MapperCache {
    pub fn new(device: Device) -> Self {
        Self { device, mappers: LruCache::new(MAX_MAPPERS) }
    }

    pub fn release(&mut self, job: JobId) {
        self.mappers.pop(&job);
    }

    pub fn run(
        &mut self,
        workload: &dyn Workload,
        order: &Order,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        let job = &order.computation;
        match &order.work {
            Work::Plan { state, outputs } => workload.plan(job, state, outputs, host),
            Work::Merge(task) => workload.merge(job, task, host).map(Output::Data),
            Work::Map(task) => {
                let mut mapper = match self.mappers.pop(&order.attempt.job) {
                    Some(mapper) => mapper,
                    None => {
                        // The oldest gives its memory back first.
                        if self.mappers.len() == MAX_MAPPERS.get() {
                            self.mappers.pop_lru();
                        }
                        workload.mapper(job, self.device, host)?
                    }
                };
                let output = mapper.map(task, host)?;
                self.mappers.put(order.attempt.job, mapper);
                Ok(Output::Data(output))
            }
        }
    }
}
