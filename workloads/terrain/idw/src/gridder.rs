//! Turns a batch of a tile's points into sums, on either device.

use mesh_cuda::{GpuError, Stream};
use mesh_isa::Isa;

use crate::bins::Bins;
use crate::gpu::GpuKernel;
use crate::{Point, Rect, Sum, Weighting, cpu};

pub struct Gridder {
    weighting: Weighting,
    isa: Isa,
    gpu: Option<GpuKernel>,
    bins: Bins,
    sums: Vec<Sum>,
}

impl Gridder {
    /// A fractional power stays on the CPU even with a stream, since a GPU's `pow` rounds differently.
    pub fn new(weighting: Weighting, isa: Isa, stream: Option<&Stream>) -> Self {
        let gpu = stream.zip(weighting.whole_power()).map(|(stream, power)| GpuKernel::new(stream, power));
        Self { weighting, isa, gpu, bins: Bins::default(), sums: Vec::new() }
    }

    pub fn weighting(&self) -> &Weighting {
        &self.weighting
    }

    /// Whether a point of the last batch lay on a cell's centre.
    pub fn met_centre(&self) -> bool {
        !self.bins.centred.is_empty()
    }

    /// The cells of the tile that the points reach, and an array of their sums. A cell on whose centre a point lies
    /// gets none, as that point decides it: see [`Sum::of_point_on_centre`].
    pub fn sum(&mut self, points: &[Point]) -> Result<(Rect, &[Sum]), GpuError> {
        self.bins.fill(points);
        let cells = self.weighting.reach(self.bins.cells);
        if cells.is_empty() {
            return Ok((cells, &[]));
        }
        self.sums.resize(cells.area(), Sum::default());
        match &mut self.gpu {
            Some(gpu) => self.sums.copy_from_slice(gpu.sum(&self.weighting, &self.bins, cells)?),
            None => cpu::sum(self.isa, &self.weighting, &self.bins, cells, &mut self.sums),
        }
        // The kernels divide by zero there.
        for &cell in self.bins.centred.iter().filter(|&&cell| cells.contains(cell)) {
            self.sums[cells.index(cell)] = Sum::default();
        }
        Ok((cells, &self.sums))
    }
}
