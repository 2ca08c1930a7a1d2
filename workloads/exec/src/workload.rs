//! The half of `exec` that runs in `mesh-worker`.

use mesh_protocols::Blob;
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_params, records};

use crate::batch_output::Tag;
use crate::input_list::InputList;
use crate::mapper::ExecMapper;
use crate::params::Params;
use crate::{CLI, collect, plan, reduce, stopped};

/// An earlier job that is stopped does not know which records it has left.
const LISTS_UNRUN_FROM: u32 = 3;

pub fn workload() -> Box<dyn Workload> {
    Box::new(Exec)
}

struct Exec;

fn whole(
    job: &Computation,
    params: &Params,
    outputs: &Table,
    host: &mut dyn Host,
) -> Result<Table, TaskError> {
    if host.attempt().stop.is_some() {
        stopped::fill_gaps(job, params, outputs, host)
    } else {
        Ok(outputs.clone())
    }
}

impl Workload for Exec {
    fn capability(&self) -> Capability {
        CLI.capability(String::new())
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        let params: Params = read_params(job)?;
        let stage = match state {
            [] => plan::plan(job, &params, host)?,
            reduce::MARK => return Ok(Output::Finish(Box::new(records::read_finish(host, outputs)?))),
            _ => match records::plan_after_maps(state, &whole(job, &params, outputs, host)?, host)? {
                Output::Finish(collected) if params.merge.is_some() && collected.failure.is_none() => {
                    reduce::stage(*collected, host)?
                }
                output => return Ok(output),
            },
        };
        Ok(Output::Next(Box::new(stage)))
    }

    fn mapper(
        &self,
        job: &Computation,
        _: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(ExecMapper::new(job, read_params(job)?, host)?))
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        match task.payload.strip_prefix(reduce::MARK) {
            Some(payload) => reduce::run(job, &read_params(job)?, payload, host),
            None => records::merge_with::<Tag>(task, host, |fragments, host| {
                let is_listed = host.attempt().stop.is_none() || job.version >= LISTS_UNRUN_FROM;
                let checksum = InputList::read(job, &read_params(job)?, host)?.checksum();
                collect::collect(fragments, Some(checksum).filter(|_| is_listed), host)
            }),
        }
    }
}
