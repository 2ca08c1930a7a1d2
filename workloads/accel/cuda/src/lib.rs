//! What every workload's CUDA kernels share.
//!
//! A crate's build script compiles its kernels to PTX with `mesh-cuda-build`. Its host code queues copies and
//! launches on a [`Stream`], which is either a GPU's or, in tests, the host shim's. The NVIDIA driver is
//! loaded at run time, so a program starts without one. `docs/internals/gpu.md` has the design.

mod backend;
mod buffer;
mod driver;
#[cfg(feature = "shim")]
mod shim;
mod stream;

pub use buffer::{DeviceBuffer, MirroredBuffer, PinnedBuffer};
pub use driver::devices;
#[cfg(feature = "shim")]
pub use shim::{ShimKernel, inexact_instructions};
pub use stream::{BLOCK_THREADS, Stream, WARP_THREADS};

/// Why a GPU could not be used. After any of these, drop the stream and all that was made from it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GpuError {
    #[error("no NVIDIA driver is installed (libcuda.so.1 cannot be loaded)")]
    NoDriver,
    #[error("CUDA could not {action}: {cause}")]
    Failed { action: String, cause: String },
}

impl GpuError {
    /// `action` completes "CUDA could not".
    pub fn failed(action: impl Into<String>, cause: impl ToString) -> Self {
        Self::Failed { action: action.into(), cause: cause.to_string() }
    }
}

pub type Result<T> = std::result::Result<T, GpuError>;
