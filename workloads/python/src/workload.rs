//! The half of `python` that runs in `mesh-worker`.

use std::collections::BTreeMap;

use mesh_protocols::Blob;
use mesh_protocols::job::{Finish, Output, Stage, Table};
use mesh_protocols::pack::PackBuilder;
use mesh_protocols::worker::Capability;
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_params};

use crate::CLI;
use crate::mapper::PythonMapper;
use crate::outcome::Outcome;

const AFTER_CALLS: &[u8] = b"calls";
/// The result's one record. It is there so that futures can fetch their values after the job.
const VALUES: &str = "values";

pub fn workload() -> Box<dyn Workload> {
    Box::new(Python)
}

struct Python;

impl Workload for Python {
    fn capability(&self) -> Capability {
        CLI.capability(String::new())
    }

    fn plan(
        &self,
        _: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        if state.is_empty() {
            return Ok(Output::Next(Box::new(Stage::open(AFTER_CALLS.into()))));
        }
        // The client of a stopped job has not said which values it still wants.
        let count = if host.attempt().stop.is_some() { usize::MAX } else { 1 };
        let mut pack = PackBuilder::default();
        for page in outputs.pages.iter().rev().take(count) {
            for output in page.read::<Blob>(host)?.iter().rev().take(count) {
                for chunk in Outcome::read(output, host)?.values.chunks {
                    pack.adopt(host, &VALUES.into(), chunk)?;
                }
            }
        }
        let finish =
            Finish { result: pack.finish(host)?, failed_records: 0, tallies: BTreeMap::new(), failure: None };
        Ok(Output::Finish(Box::new(finish)))
    }

    fn mapper(
        &self,
        job: &Computation,
        _: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(PythonMapper::new(job, read_params(job)?, host)?))
    }
}
