//! The built-in detector on a GPU.

use mesh_haar::{Detection, GreyImage};
use mesh_haar_cuda::GpuDetector;
use mesh_workload::TaskError;

use super::Finder;

impl Finder for GpuDetector {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError> {
        GpuDetector::submit(self, image).map_err(TaskError::gpu)
    }

    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError> {
        GpuDetector::collect(self).map_err(TaskError::gpu)
    }
}
