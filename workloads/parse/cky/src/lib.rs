//! Exact and pruned CKY parsing, with the same trees on every CPU and GPU.
//!
//! A device only fills a chart with best scores, which are whole numbers. The CPU then reads the tree off the chart, so
//! one rule breaks all ties. `docs/internals/cky.md` has the design.

mod backtrace;
mod chart;
pub mod check;
mod cpu;
mod gpu;
mod inside;
mod parser;
mod pruned;
mod simd;
mod tree;

use mesh_cuda::Stream;
pub use parser::{Cost, Parser};
pub use tree::{Node, Parse};

/// The kernels, as the driver takes them.
pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/cky.ptx"));

/// A new stream for the kernels on GPU `ordinal`.
pub fn gpu_stream(ordinal: u16) -> mesh_cuda::Result<Stream> {
    Stream::on_gpu(ordinal, PTX)
}

/// A stream that runs the kernels on the CPU, for tests.
#[cfg(feature = "shim")]
pub fn shim_stream() -> Stream {
    Stream::on_shim(include!(concat!(env!("OUT_DIR"), "/cky_shim.rs")))
}
