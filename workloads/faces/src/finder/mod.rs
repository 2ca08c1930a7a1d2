//! The detectors that a mapper can use, behind one interface.

mod cpu;
mod gpu;
mod opencv;

pub use cpu::CpuFinder;
pub use gpu::gpu_error;
use mesh_haar::{Detection, GreyImage};
use mesh_workload::TaskError;

pub use self::opencv::OpenCvFinder;

/// Takes images one by one and answers for them together, so that a GPU can work while more are decoded.
pub trait Finder {
    fn submit(&mut self, image: GreyImage<'_>) -> Result<(), TaskError>;

    /// The sorted detections of each image submitted since the last call, in order.
    fn collect(&mut self) -> Result<Vec<Vec<Detection>>, TaskError>;
}
