//! Runs the CUDA kernel.

use bytemuck::Pod;
use mesh_cuda::{DeviceBuffer, PinnedBuffer, Result, Stream};

use crate::bins::{Bins, Sample};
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

/// An array on the host and on the device.
struct Mirrored<T>(PinnedBuffer<T>, DeviceBuffer<T>);

impl<T: Pod> Mirrored<T> {
    fn new(stream: &Stream) -> Self {
        Self(PinnedBuffer::new(stream), DeviceBuffer::new(stream))
    }

    /// Returns the address of the items on the device.
    fn send(&mut self, items: &[T]) -> Result<u64> {
        self.0.clear()?;
        self.0.extend_from_slice(items)?;
        self.0.upload(&mut self.1)?;
        Ok(self.1.address())
    }
}

pub(crate) struct GpuKernel {
    stream: Stream,
    power: u32,
    samples: Mirrored<Sample>,
    starts: Mirrored<u32>,
    half_widths: Mirrored<i32>,
    sums: Mirrored<Sum>,
}

impl GpuKernel {
    pub fn new(stream: &Stream, power: u32) -> Self {
        Self {
            stream: stream.clone(),
            power,
            samples: Mirrored::new(stream),
            starts: Mirrored::new(stream),
            half_widths: Mirrored::new(stream),
            sums: Mirrored::new(stream),
        }
    }

    /// An array over `cells`.
    pub fn sum(&mut self, weighting: &Weighting, bins: &Bins, cells: Rect) -> Result<&[Sum]> {
        let Mirrored(host_sums, sums) = &mut self.sums;
        sums.reserve(cells.area())?;
        let pass = Pass {
            samples: self.samples.send(&bins.samples)?,
            starts: self.starts.send(&bins.starts)?,
            half_widths: self.half_widths.send(&weighting.half_widths)?,
            sums: sums.address(),
            bins: bins.cells,
            cells,
            radius_squared: weighting.radius_squared,
            cell_units: CELL_UNITS.into(),
            margin: weighting.margin(),
            power: self.power,
        };
        // SAFETY: `Pass` mirrors the kernel's struct. The starts cover `bins` and lie within the samples, there is a
        // half-width for each row up to the margin, and the sums have room for `cells`.
        unsafe { self.stream.launch("idw_gather", cells.area() as u64, &pass)? };
        host_sums.download(sums, cells.area())?;
        host_sums.read()
    }
}
