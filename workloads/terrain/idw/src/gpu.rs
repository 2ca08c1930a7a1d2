//! Runs the CUDA kernel.

use mesh_cuda::{MirroredBuffer, Result, Stream};

use crate::bins::Bins;
use crate::{CELL_UNITS, Rect, Sum, Weighting};

/// Mirrors the kernel's struct.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Pass {
    samples: u64,
    starts: u64,
    half_widths: u64,
    sums: u64,
    bins: Rect,
    cells: Rect,
    radius_squared: f64,
    cell_units: f64,
    margin: i32,
    power: u32,
}

/// A point's x, y and z. Each of many threads would otherwise convert them.
type Sample = [f64; 3];

pub(crate) struct GpuKernel {
    stream: Stream,
    power: u32,
    widened: Vec<Sample>,
    samples: MirroredBuffer<Sample>,
    starts: MirroredBuffer<u32>,
    half_widths: MirroredBuffer<i32>,
    sums: MirroredBuffer<Sum>,
}

impl GpuKernel {
    pub fn new(stream: &Stream, power: u32) -> Self {
        Self {
            stream: stream.clone(),
            power,
            widened: Vec::new(),
            samples: MirroredBuffer::new(stream),
            starts: MirroredBuffer::new(stream),
            half_widths: MirroredBuffer::new(stream),
            sums: MirroredBuffer::new(stream),
        }
    }

    /// An array over `cells`.
    pub fn sum(&mut self, weighting: &Weighting, bins: &Bins, cells: Rect) -> Result<&[Sum]> {
        self.sums.device.reserve(cells.area())?;
        self.widened.clear();
        self.widened.extend(bins.points.iter().map(|point| [point.x.into(), point.y.into(), point.z.into()]));
        let pass = Pass {
            samples: self.samples.send(&self.widened)?,
            starts: self.starts.send(&bins.starts)?,
            half_widths: self.half_widths.send(&weighting.half_widths)?,
            sums: self.sums.device.address(),
            bins: bins.cells,
            cells,
            radius_squared: weighting.radius_squared,
            cell_units: CELL_UNITS.into(),
            margin: weighting.margin(),
            power: self.power,
        };
        // SAFETY: `Pass` mirrors the kernel's struct. The starts cover `bins` and lie within the samples, which
        // are whole pairs. There is a half-width for each row up to the margin, and the sums have room for `cells`.
        unsafe { self.stream.launch("idw_gather", cells.area() as u64, &pass)? };
        self.sums.fetch(cells.area())
    }
}
