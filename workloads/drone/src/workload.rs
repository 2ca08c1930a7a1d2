//! The half of `drone` that runs in `mesh-worker-gdal`.

use mesh_drone_cli::{Engine, FocalLength, Params};
use mesh_protocols::codec::Format;
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_protocols::{Blob, codec};
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_params};

use crate::colmap::{self, Colmap, Installed};
use crate::odm::Installation;
use crate::payload::{Alignment, TaskPayload};
use crate::{CLI, plan, tasks, write};

pub fn colmap() -> Box<dyn Workload> {
    Box::new(Drone(Engine::Colmap))
}

pub fn odm() -> Box<dyn Workload> {
    Box::new(Drone(Engine::Odm))
}

struct Drone(Engine);

impl Workload for Drone {
    fn capability(&self) -> Capability {
        let versions = match self.0 {
            Engine::Odm => [Installation::find().map(|odm| odm.version()), None],
            Engine::Colmap => [colmap::build(), Some(mesh_terrain::files::gdal_versions())],
        };
        let libraries = Vec::from_iter(versions.into_iter().flatten()).join(", ");
        Capability { workload: self.0.workload().into(), version: CLI.version, libraries }
    }

    fn name(&self) -> String {
        self.0.workload().into()
    }

    fn is_installed(&self) -> bool {
        match self.0 {
            Engine::Colmap => Installed::find().is_some(),
            Engine::Odm => Installation::find().is_some(),
        }
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        plan::plan(job, self.0, params(job)?, state, outputs, host)
    }

    fn mapper(
        &self,
        job: &Computation,
        _device: Device,
        _host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(Runner(params(job)?)))
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.mapper(job, Device::Cpu, host)?.map(task, host)
    }
}

fn params(job: &Computation) -> Result<Params, TaskError> {
    let mut params: Params = read_params(job)?;
    // Version 1 had no flag for this, and always did it.
    params.focal_length = params.focal_length.or((job.version == 1).then_some(FocalLength::Estimate));
    params.check().map(|()| params).map_err(TaskError::Job)
}

struct Runner(Params);

impl Mapper for Runner {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        // The plan that follows a stage of an earlier release starts the job again.
        if task.payload.first() < Some(&TaskPayload::VERSION) {
            return Ok(Blob::Inline(Default::default()));
        }
        let output = match codec::decode(&task.payload)? {
            TaskPayload::Examine(record) => {
                codec::encode(&tasks::examine(record, &self.0, &Colmap::new(host)?, host)?)
            }
            TaskPayload::Match(matching) => {
                codec::encode(&tasks::match_pairs(&matching, &Colmap::new(host)?, host)?)
            }
            TaskPayload::Reconstruct(submodel) => {
                codec::encode(&tasks::reconstruct(&submodel, &Colmap::new(host)?, host)?)
            }
            TaskPayload::Align(aligning) => codec::encode(&Alignment(tasks::align(&aligning, host)?)),
            TaskPayload::Rectify(rectifying) => codec::encode(&tasks::rectify(&rectifying, host)?),
            TaskPayload::Measure(measuring) => codec::encode(&tasks::measure(&measuring, host)?),
            TaskPayload::FindGround(region) => codec::encode(&tasks::find_ground(&region, host)?),
            TaskPayload::Finish(finishing) => codec::encode(&tasks::finish_tile(&finishing, host)?),
            TaskPayload::Write(product, mosaic) => codec::encode(&write::write(product, &mosaic, host)?),
            TaskPayload::Locate(record) => codec::encode(&tasks::locate(record, host)?),
            TaskPayload::Odm(run) => codec::encode(&tasks::run_odm(&run, host)?),
        };
        Ok(Blob::write(host, output, Blob::MAX_INLINE_OUTPUT)?)
    }
}
