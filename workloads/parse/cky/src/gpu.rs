//! Runs the CUDA kernels.

use bytemuck::Pod;
use mesh_cuda::{BLOCK_THREADS, DeviceBuffer, GpuError, MirroredBuffer, Result, Stream};
use mesh_grammar::{Lists, Rules};

use crate::chart::{LANES, Layout, Origin};

/// Mirrors the kernels' struct.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Pass {
    /// The starts and the items of the pairs, the parents, the terms and the unary rules.
    lists: [[u64; 2]; 4],
    first_rows: u64,
    origins: u64,
    chart: u64,
    bottom: u64,
    tiles: u32,
    wide: u32,
    symbols: u32,
    width: u32,
    spans: u32,
    blocks: u32,
}

pub struct GpuKernel {
    stream: Stream,
    /// With the grammar's part filled in.
    pass: Pass,
    _tables: Vec<DeviceBuffer<u32>>,
    first_rows: MirroredBuffer<u32>,
    origins: MirroredBuffer<Origin>,
    chart: MirroredBuffer<i32>,
    bottom: DeviceBuffer<i32>,
}

impl GpuKernel {
    pub fn new(stream: &Stream, rules: &Rules) -> Result<Self> {
        fn words<T: Pod>(lists: &Lists<T>) -> [&[u32]; 2] {
            [&lists.starts, bytemuck::cast_slice(&lists.items)]
        }
        let (mut pass, mut tables): (Pass, _) = (bytemuck::Zeroable::zeroed(), Vec::new());
        let arrays = [words(&rules.pairs), words(&rules.parents), words(&rules.terms), words(&rules.unary)];
        for (address, array) in pass.lists.as_flattened_mut().iter_mut().zip(arrays.as_flattened()) {
            let mut table = MirroredBuffer::new(stream);
            *address = table.send(array)?;
            tables.push(table.device);
        }
        (pass.tiles, pass.wide, pass.symbols) =
            (rules.pairs.count() as u32, rules.wide, rules.symbol_count() as u32);
        Ok(Self {
            stream: stream.clone(),
            pass,
            _tables: tables,
            first_rows: MirroredBuffer::new(stream),
            origins: MirroredBuffer::new(stream),
            chart: MirroredBuffer::new(stream),
            bottom: DeviceBuffer::new(stream),
        })
    }

    /// The whole chart, from its first layer. The layout must be for this kernel's rules.
    pub fn fill(&mut self, layout: &Layout, first_layer: &[i32]) -> Result<&[i32]> {
        let (len, widths) = (layout.rows() * LANES, 2..=layout.layers.len());
        u32::try_from(len).map_err(|_| GpuError::failed("hold a chart", "it is too big"))?;
        self.chart.device.reserve(len)?;
        let first_rows = Vec::from_iter(layout.layers.iter().map(|layer| layer.first_row as u32));
        let mut pass = Pass {
            first_rows: self.first_rows.send(&first_rows)?,
            origins: self
                .origins
                .send(&Vec::from_iter(widths.clone().flat_map(|width| layout.origins(width))))?,
            chart: self.chart.send(first_layer)?,
            ..self.pass
        };
        for width in widths.filter(|_| self.pass.wide > 0) {
            let layer = layout.layer(width);
            let scores = layer.blocks() * layer.symbols * LANES;
            self.bottom.zero(scores)?;
            (pass.bottom, pass.width) = (self.bottom.address(), width as u32);
            (pass.spans, pass.blocks) = (layer.spans as u32, layer.blocks() as u32);
            let threads = u64::from(pass.blocks) * u64::from(pass.tiles) * u64::from(BLOCK_THREADS);
            // SAFETY: `Pass` mirrors the kernels' struct. A grammar's indexes are checked when it is loaded, the origins
            // are this layer's, and the chart and the bottom have room for the layout.
            unsafe {
                self.stream.launch("cky_binary", threads, &pass)?;
                self.stream.launch("cky_unary", scores as u64, &pass)?;
            }
            pass.origins += (layer.spans * size_of::<Origin>()) as u64;
        }
        self.chart.fetch(len)
    }
}
