//! The half of `terrain` that runs in `mesh-worker-gdal`.

use mesh_cuda::{GpuError, Stream};
use mesh_idw::{Gridder, Weighting, check};
use mesh_isa::{Isa, Verified};
use mesh_lidar::Rules;
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_protocols::{Blob, codec};
use mesh_terrain_cli::Params;
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_params};

use crate::payload::TaskPayload;
use crate::{CLI, gdal_setup, plan, tasks};

/// How finely work is cut. Other values give other last bits, so only tests change them.
#[derive(Clone, Copy, Debug)]
pub struct Cuts {
    /// What a task reads.
    pub section_points: u64,
    /// A shuffle block ends after the tile that brings it to this size.
    pub block_bytes: usize,
    /// The side of the region that a task derives.
    pub region_tiles: i32,
}

impl Default for Cuts {
    fn default() -> Self {
        Self { section_points: 1 << 20, block_bytes: 256 << 10, region_tiles: 4 }
    }
}

/// A job of version 1 shares its tasks with nodes that know no other, and its flags cannot be changed. So it emits only
/// what those decode, and is spared every later check.
pub fn is_strict(job: &Computation) -> bool {
    job.version > 1
}

pub fn rules(job: &Computation) -> Rules {
    if is_strict(job) { Rules::Strict } else { Rules::Lenient }
}

pub fn workload() -> Box<dyn Workload> {
    workload_with(mesh_idw::gpu_stream, Cuts::default())
}

/// Lets tests supply the shim's streams, and cut a small survey as a big one is.
pub fn workload_with(open_stream: fn(u16) -> Result<Stream, GpuError>, cuts: Cuts) -> Box<dyn Workload> {
    Box::new(Terrain { open_stream, cuts, isa: Verified::default() })
}

struct Terrain {
    open_stream: fn(u16) -> Result<Stream, GpuError>,
    cuts: Cuts,
    isa: Verified,
}

impl Terrain {
    fn runner(&self, job: &Computation, device: Device, host: &mut dyn Host) -> Result<Runner, TaskError> {
        let params: Params = read_params(job)?;
        let stream = match device {
            Device::Cpu => None,
            Device::Gpu(ordinal) => Some((self.open_stream)(ordinal).map_err(TaskError::gpu)?),
        };
        let isa = self.isa.get(|isa| check::self_test(isa, None).is_ok(), |note| host.note(note));
        let gridder = Gridder::new(weighting(&params)?, isa.map_err(TaskError::Node)?, stream.as_ref());
        Ok(Runner { job: job.clone(), params, cuts: self.cuts, gridder })
    }
}

impl Workload for Terrain {
    fn capability(&self) -> Capability {
        CLI.capability(gdal_setup::versions())
    }

    fn test_gpu(&self, ordinal: u16) -> Option<Result<(), String>> {
        let stream = (self.open_stream)(ordinal).map_err(check::CheckError::from);
        let compared = stream.and_then(|stream| check::self_test(Isa::Portable, Some(&stream)));
        Some(compared.map(drop).map_err(|error| error.to_string()))
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        plan::plan(job, self.cuts, state, outputs, host)
    }

    fn mapper(
        &self,
        job: &Computation,
        device: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        Ok(Box::new(self.runner(job, device, host)?))
    }

    fn merge(&self, job: &Computation, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        self.runner(job, Device::Cpu, host)?.map(task, host)
    }
}

struct Runner {
    job: Computation,
    params: Params,
    cuts: Cuts,
    gridder: Gridder,
}

impl Mapper for Runner {
    fn map(&mut self, task: &Task, host: &mut dyn Host) -> Result<Blob, TaskError> {
        let Self { job, params, cuts, gridder } = self;
        let output = match codec::decode(&task.payload)? {
            TaskPayload::Survey(keys) => codec::encode(&tasks::survey(job, &keys, params, *cuts, host)?),
            TaskPayload::Read(reading) => {
                codec::encode(&tasks::read(&reading, params, rules(job), *cuts, gridder, host)?)
            }
            TaskPayload::Regroup(shuffle_input) => {
                codec::encode(&tasks::regroup(&shuffle_input, *cuts, host)?)
            }
            TaskPayload::Add(adding) => codec::encode(&tasks::add(&adding, params, gridder, host)?),
            TaskPayload::Derive(deriving) => codec::encode(&tasks::derive(&deriving, params, host)?),
            TaskPayload::Write(writing) => codec::encode(&tasks::write(&writing, host)?),
        };
        Ok(Blob::write(host, output, Blob::MAX_INLINE_OUTPUT)?)
    }
}

pub fn weighting(params: &Params) -> Result<Weighting, TaskError> {
    // The division may round a radius at the limit to just above it.
    let radius = (params.radius / params.cell).min(Weighting::MAX_RADIUS_CELLS);
    let is_sound =
        params.cell.is_normal() && params.cell > 0.0 && params.radius / params.cell < radius + 1e-6;
    Weighting::new(radius, params.power)
        .filter(|_| is_sound)
        .ok_or_else(|| TaskError::Job("the cell, radius or power is out of range".into()))
}
