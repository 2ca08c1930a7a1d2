//! Inverse-distance gridding, with the same bytes on every CPU and GPU.
//!
//! Places are whole numbers of a small unit, so whether a point reaches a cell never depends on rounding. Points are
//! sorted by cell, and each cell adds up those around it in that order, in `f64`. `docs/internals/gridding.md` has the design.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod bins;
pub mod check;
mod cpu;
mod extent;
mod gpu;
mod gridder;
mod rect;
mod sum;
mod weighting;

pub use extent::Extent;
pub use gridder::Gridder;
use mesh_cuda::Stream;
pub use rect::Rect;
pub use sum::Sum;
pub use weighting::Weighting;

/// The cells along a side of the square that is gridded at once.
pub const TILE_SIDE: i32 = 256;
/// The units along a cell's side. The factor 3 makes hundredths of a foot whole on cells of a yard.
pub const CELL_UNITS: i32 = 3_000_000;

/// A point, in units east and north of a tile's south-west corner.
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Point {
    pub x: i32,
    pub y: i32,
    pub z: f32,
}

impl Point {
    /// The column and row of the cell that holds it.
    #[inline]
    pub fn cell(self) -> (i32, i32) {
        (self.x.div_euclid(CELL_UNITS), self.y.div_euclid(CELL_UNITS))
    }

    /// Its place within that cell.
    #[inline]
    pub fn place(self) -> (i32, i32) {
        (self.x.rem_euclid(CELL_UNITS), self.y.rem_euclid(CELL_UNITS))
    }

    #[inline]
    pub fn is_on_centre(self) -> bool {
        [self.x, self.y].iter().all(|place| place.unsigned_abs() % CELL_UNITS as u32 == CELL_UNITS as u32 / 2)
    }
}

/// The kernel, as the driver takes it.
pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/idw.ptx"));

/// A new stream for the kernel on GPU `ordinal`.
pub fn gpu_stream(ordinal: u16) -> mesh_cuda::Result<Stream> {
    Stream::on_gpu(ordinal, PTX)
}

/// A stream that runs the kernel on the CPU, for tests.
#[cfg(feature = "shim")]
pub fn shim_stream() -> Stream {
    Stream::on_shim(include!(concat!(env!("OUT_DIR"), "/idw_shim.rs")))
}
