//! The whole [`Workload`] of a job that needs only a mapper.

use mesh_protocols::Blob;
use mesh_protocols::job::{Computation, Output, Table, Task};
use mesh_protocols::worker::{Capability, Device, TaskError};

use super::Batching;
use crate::{Cli, Host, Mapper, Workload};

type NewMapper = fn(&Computation) -> Result<Box<dyn Mapper>, TaskError>;

/// Runs on CPUs, and with no library that its results depend on.
pub struct PerRecord {
    pub cli: Cli,
    pub batching: Batching,
    pub mapper: NewMapper,
    pub merge: fn(&Computation, &Task, &mut dyn Host) -> Result<Blob, TaskError>,
}

impl PerRecord {
    /// Its result is the mappers' fragments, joined.
    pub fn new(cli: Cli, batching: Batching, mapper: NewMapper) -> Self {
        Self { cli, batching, mapper, merge: |_, task, host| super::merge(task, host) }
    }
}

impl Workload for PerRecord {
    fn capability(&self) -> Capability {
        self.cli.capability(String::new())
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        super::plan(job, self.batching, state, outputs, host)
    }

    fn mapper(&self, job: &Computation, _: Device, _: &mut dyn Host) -> Result<Box<dyn Mapper>, TaskError> {
        (self.mapper)(job)
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        (self.merge)(job, task, host)
    }
}
