//! The built-in detector on a GPU.

use mesh_cuda::GpuError;
use mesh_haar::{Detection, GreyImage};
use mesh_haar_cuda::GpuDetector;
use mesh_workload::TaskError;

use super::Finder;

pub fn gpu_error(error: GpuError) -> TaskError {
    TaskError::Gpu(error.to_string())
}

impl Finder for GpuDetector {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError> {
        GpuDetector::submit(self, image).map_err(gpu_error)
    }

    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError> {
        GpuDetector::collect(self).map_err(gpu_error)
    }
}
