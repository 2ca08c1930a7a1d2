//! The half of `faces` that runs in `mesh-worker-opencv`.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use mesh_cuda::{GpuError, Stream};
use mesh_faces_cli::{CASCADE_FILE, MAX_MODEL_BYTES, MODEL_FILE, ModelParams, Params};
use mesh_haar::{Cascade, CascadeError, Settings};
use mesh_haar_cuda::{GpuDetector, Limits};
use mesh_protocols::PackId;
use mesh_protocols::job::{Output, Table};
use mesh_protocols::worker::Capability;
use mesh_workload::records::{self, Batching};
use mesh_workload::{Computation, Device, Host, Mapper, TaskError, Workload, read_file, read_params};

use crate::finder::{CascadeFinder, CpuFinder, Finder, OpenCvFinder, YuNet};
use crate::mapper::{FacesMapper, MAX_FILE_BYTES, SKIPPED_TALLY};
use crate::{CLI, codec};

const BATCHING: Batching =
    Batching { records: 8, bytes_per_record: 1 << 20, max_record_bytes: MAX_FILE_BYTES };

pub fn workload() -> Box<dyn Workload> {
    workload_on(mesh_haar_cuda::gpu_stream)
}

/// The workload with another source of streams for `Device::Gpu`, so that tests can supply the shim's.
pub fn workload_on(open_stream: fn(u16) -> Result<Stream, GpuError>) -> Box<dyn Workload> {
    Box::new(Faces { open_stream, last_model: Mutex::default() })
}

struct Faces {
    open_stream: fn(u16) -> Result<Stream, GpuError>,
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
        CLI.capability(libraries)
    }

    fn test_gpu(&self, ordinal: u16) -> Option<Result<(), String>> {
        let stream = (self.open_stream)(ordinal).map_err(|error| error.to_string());
        Some(stream.and_then(|stream| {
            mesh_haar_cuda::self_test(&stream).map(drop).map_err(|error| error.to_string())
        }))
    }

    fn plan(
        &self,
        job: &Computation,
        state: &[u8],
        outputs: &Table,
        host: &mut dyn Host,
    ) -> Result<Output, TaskError> {
        if state.is_empty() {
            let (params, settings) = read_settings(job)?;
            if let Some(model) = params.model {
                load_yunet(job, &params, model, host)?;
            } else if let Model::OpenCv { file, kind } = &*self.model(job, host)? {
                codec::set_up_opencv();
                OpenCvFinder::new(file, settings)?;
                host.note(&format!(
                    "the built-in detector does not take {kind}, so OpenCV's slower one is used, on CPUs"
                ));
            }
        }
        let mut output = records::plan(job, BATCHING, state, outputs, host)?;
        if let Output::Finish(finish) = &mut output
            && finish.failed_records == 0
            && finish
                .tallies
                .iter()
                .filter(|(_, count)| **count > 0)
                .map(|(name, _)| name)
                .eq([SKIPPED_TALLY])
        {
            finish.failure =
                Some("every file was skipped, as skipped.jsonl says: --all-files reads them".into());
        }
        Ok(output)
    }

    fn mapper(
        &self,
        job: &Computation,
        device: Device,
        host: &mut dyn Host,
    ) -> Result<Box<dyn Mapper>, TaskError> {
        let (params, settings) = read_settings(job)?;
        if let Some(model) = params.model {
            let yunet = load_yunet(job, &params, model, host)?;
            return Ok(Box::new(FacesMapper::new(params, Box::new(yunet))));
        }
        codec::set_up_opencv();
        let finder: Box<dyn Finder> = match (&*self.model(job, host)?, device) {
            (Model::BuiltIn(cascade), Device::Cpu) => Box::new(CpuFinder::new(cascade, settings, host)?),
            (Model::BuiltIn(cascade), Device::Gpu(ordinal)) => {
                let stream = (self.open_stream)(ordinal).map_err(TaskError::gpu)?;
                Box::new(
                    GpuDetector::new(&stream, cascade, settings, Limits::default())
                        .map_err(TaskError::gpu)?,
                )
            }
            (Model::OpenCv { file, .. }, _) => Box::new(OpenCvFinder::new(file, settings)?),
        };
        Ok(Box::new(FacesMapper::new(params, Box::new(CascadeFinder::new(finder)))))
    }
}

fn load_yunet(
    job: &Computation,
    params: &Params,
    model: ModelParams,
    host: &mut dyn Host,
) -> Result<YuNet, TaskError> {
    if !model.is_sound() {
        return Err(TaskError::Job("the model's lowest score or its size is out of range".into()));
    }
    codec::set_up_opencv();
    YuNet::new(&read_file(job, MODEL_FILE, MAX_MODEL_BYTES, host)?, params, model)
}

fn read_settings(job: &Computation) -> Result<(Params, Settings), TaskError> {
    let params: Params = read_params(job)?;
    let settings = params.settings().map_err(|error| TaskError::Job(error.to_string()))?;
    Ok((params, settings))
}
