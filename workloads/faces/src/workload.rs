//! The half of `faces` that runs in `mesh-worker`.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use mesh_faces_front::{CASCADE_FILE, Params};
use mesh_haar::{Cascade, CascadeError, Settings};
use mesh_protocols::job::{Output, Table, Task};
use mesh_protocols::worker::Capability;
use mesh_protocols::{ChunkRef, PackId};
use mesh_workload::records::{self, Batching};
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_file, read_params};

use crate::finder::{CpuFinder, Finder, OpenCvFinder};
use crate::mapper::{FacesMapper, MAX_FILE_BYTES};
use crate::{FRONT, codec};

const BATCHING: Batching =
    Batching { records: 8, bytes_per_record: 1 << 20, max_record_bytes: MAX_FILE_BYTES };

pub fn workload() -> Box<dyn Workload> {
    Box::new(Faces::default())
}

#[derive(Default)]
struct Faces {
    /// The last job's cascade, by the pack that it came in. The plan and every mapper share one parse.
    last_model: Mutex<Option<(Option<PackId>, Arc<Model>)>>,
}

/// A cascade, by which detector takes it.
enum Model {
    BuiltIn(Cascade),
    OpenCv { file: Bytes, kind: String },
}

impl Faces {
    fn model(&self, job: &Computation, host: &mut dyn Host) -> Result<Arc<Model>, TaskError> {
        let last_model = || self.last_model.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, model)) = last_model().as_ref().filter(|(files, _)| *files == job.files) {
            return Ok(model.clone());
        }
        let file = read_file(job, CASCADE_FILE, Cascade::MAX_FILE_BYTES as u64, host)?;
        let model = Arc::new(match Cascade::parse(&file) {
            Ok(cascade) => Model::BuiltIn(cascade),
            Err(CascadeError::Unsupported(kind)) => Model::OpenCv { file, kind },
            Err(error) => {
                return Err(TaskError::Job(format!("the file is {error}; give --cascade another one")));
            }
        });
        *last_model() = Some((job.files, model.clone()));
        Ok(model)
    }
}

impl Workload for Faces {
    fn capability(&self) -> Capability {
        let libraries = format!("OpenCV {}", codec::opencv_version());
        Capability { workload: FRONT.name.into(), version: FRONT.version, libraries }
    }

    fn plan(
        &self,
        job: &Computation,
        carry: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        if carry.is_empty() {
            let (_, settings) = read_settings(job)?;
            if let Model::OpenCv { file, kind } = &*self.model(job, host)? {
                codec::set_up_opencv();
                OpenCvFinder::new(file, settings)?;
                host.note(&format!(
                    "the built-in detector does not take {kind}, so OpenCV's slower one is used, on CPUs"
                ));
            }
        }
        records::plan(job, BATCHING, carry, outputs, host)
    }

    fn mapper(
        &self,
        job: &Computation,
        _device: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        let (params, settings) = read_settings(job)?;
        codec::set_up_opencv();
        let finder: Box<dyn Finder> = match &*self.model(job, host)? {
            Model::BuiltIn(cascade) => Box::new(CpuFinder::new(cascade, settings, host)?),
            Model::OpenCv { file, .. } => Box::new(OpenCvFinder::new(file, settings)?),
        };
        Ok(Box::new(FacesMapper::new(params, finder)))
    }

    fn merge(&self, _job: &Computation, task: &Task, host: &mut dyn Host) -> Result<ChunkRef, TaskError> {
        records::merge(task, host)
    }
}

fn read_settings(job: &Computation) -> Result<(Params, Settings), TaskError> {
    let params: Params = read_params(job)?;
    Ok((params, params.settings().map_err(|error| TaskError::Job(error.to_string()))?))
}
