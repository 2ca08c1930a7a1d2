//! Haar cascade detection on NVIDIA GPUs, with exactly the boxes of `mesh-haar`.
//!
//! The host plans the levels and groups the hits, by `mesh-haar`'s own code. The kernels resize, integrate and
//! run the cascade. `docs/internals/gpu.md` has the design.

mod check;
mod detector;
mod layout;
pub mod pgm;
mod picture;
mod scanner;
mod strips;

pub use check::{CheckError, compare_with_cpu, self_test};
pub use detector::{GpuDetector, Limits};
use mesh_cuda::Stream;
pub use picture::Picture;

/// The kernels, as the driver takes them.
pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/haar.ptx"));

/// A new stream for these kernels on GPU `ordinal`.
pub fn gpu_stream(ordinal: u16) -> mesh_cuda::Result<Stream> {
    Stream::on_gpu(ordinal, PTX)
}

/// A stream that runs these kernels on the CPU, for tests.
#[cfg(feature = "shim")]
pub fn shim_stream() -> Stream {
    Stream::on_shim(include!(concat!(env!("OUT_DIR"), "/haar_shim.rs")))
}
