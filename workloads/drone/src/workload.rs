//! The half of `drone` that runs in `mesh-worker-gdal`.

use mesh_drone_cli::{Engine, Params};
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_protocols::{Blob, codec};
use mesh_terrain::is_strict;
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_params};

use crate::colmap::{self, Colmap, Installed};
use crate::odm::Installation;
use crate::payload::TaskPayload;
use crate::{CLI, plan, tasks};

const _: () = assert!(mesh_terrain::CLI.version == 2, "drone runs terrain's tasks, so raise its version too");

pub fn sparse() -> Box<dyn Workload> {
    Box::new(Drone(Engine::Sparse))
}

pub fn dense() -> Box<dyn Workload> {
    Box::new(Drone(Engine::Dense))
}

pub fn odm() -> Box<dyn Workload> {
    Box::new(Drone(Engine::Odm))
}

struct Drone(Engine);

impl Workload for Drone {
    fn capability(&self) -> Capability {
        let versions = match self.0 {
            Engine::Odm => [Installation::find().map(|odm| odm.version()), None],
            Engine::Sparse | Engine::Dense => [colmap::build(), Some(mesh_terrain::files::gdal_versions())],
        };
        let libraries = Vec::from_iter(versions.into_iter().flatten()).join(", ");
        Capability { workload: self.0.workload().into(), version: CLI.version, libraries }
    }

    fn name(&self) -> String {
        self.0.workload().into()
    }

    fn is_installed(&self) -> bool {
        match self.0 {
            Engine::Sparse => Installed::find().is_some(),
            Engine::Dense => colmap::has_cuda(),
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
        Ok(Box::new(Runner { params: params(job)?, is_strict: is_strict(job), terrain: None }))
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.mapper(job, Device::Cpu, host)?.map(task, host)
    }
}

fn params(job: &Computation) -> Result<Params, TaskError> {
    let params: Params = read_params(job)?;
    params.check().map(|()| params).map_err(TaskError::Job)
}

struct Runner {
    params: Params,
    is_strict: bool,
    terrain: Option<(Computation, Box<dyn Mapper>)>,
}

impl Mapper for Runner {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let output = match codec::decode(&task.payload)? {
            TaskPayload::Examine(record) => codec::encode(&tasks::examine(
                record,
                &self.params,
                &Colmap::new(self.is_strict, host)?,
                host,
            )?),
            TaskPayload::Match(matching) => {
                codec::encode(&tasks::match_pairs(&matching, &Colmap::new(self.is_strict, host)?, host)?)
            }
            TaskPayload::Reconstruct(submodel) => {
                codec::encode(&tasks::reconstruct(&submodel, &Colmap::new(self.is_strict, host)?, host)?)
            }
            TaskPayload::Adjust(adjusting) => {
                codec::encode(&tasks::adjust(&adjusting, &Colmap::new(self.is_strict, host)?, host)?)
            }
            TaskPayload::Align(aligning) => codec::encode(&tasks::align(&aligning, self.is_strict, host)?),
            TaskPayload::Paint(painting) => codec::encode(&tasks::paint(&painting, host)?),
            TaskPayload::WriteOrthophoto(mosaic) => codec::encode(&tasks::write_orthophoto(&mosaic, host)?),
            TaskPayload::WriteCloud(frame, patches) => {
                codec::encode(&tasks::write_cloud(&frame, &patches, host)?)
            }
            TaskPayload::Locate(record) => codec::encode(&tasks::locate(record, host)?),
            TaskPayload::Odm(run) => codec::encode(&tasks::run_odm(&run, host)?),
            TaskPayload::Terrain(job, inner) => {
                let mapper = match self.terrain.take().filter(|(known, _)| *known == job) {
                    Some((_, mapper)) => mapper,
                    None => mesh_terrain::workload().mapper(&job, Device::Cpu, host)?,
                };
                return self.terrain.insert((job, mapper)).1.map(&inner, host);
            }
        };
        Ok(Blob::write(host, output, Blob::MAX_INLINE_OUTPUT)?)
    }
}
