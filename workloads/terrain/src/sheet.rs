//! Finished parts of rasters, kept in chunks.

use std::collections::BTreeMap;

use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_protocols::chunk::{read_slice, write_bytes};
use mesh_protocols::job::Row;
use mesh_protocols::{ChunkRef, DataError};
use mesh_terrain_cli::Layer;
use mesh_workload::Host;
use serde::{Deserialize, Serialize};

/// Four tiles, so that reading a halo fetches little else.
const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    /// The values of [`Layer::Count`] are the bits of a `u32`.
    Layer(Layer),
    /// The points classed as ground, gridded.
    ClassGround,
    Lowest,
    LowestPlaces,
    Highest,
    /// The means of a cell's own points of these classes.
    Ground,
    GroundPlaces,
    Water,
}

/// An `f32` for each of some cells of one tile.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sheet {
    pub subject: Subject,
    pub cells: Rect,
    pub chunk: ChunkRef,
    at: u32,
}

impl Row for Sheet {
    const PAGE_NAME: &'static str = "a list of sheets";
}

impl Sheet {
    pub fn read(&self, host: &mut dyn Host) -> Result<Raster, DataError> {
        let len = u32::try_from(self.cells.area().saturating_mul(4)).unwrap_or(u32::MAX);
        let bytes = read_slice(host, self.chunk.id, self.at, len)?;
        Ok(Raster {
            cells: self.cells,
            values: bytes.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect(),
        })
    }
}

#[derive(Default)]
pub struct SheetWriter {
    unwritten: BTreeMap<Subject, Vec<Raster>>,
    sheets: Vec<Sheet>,
}

impl SheetWriter {
    /// Takes a raster that lies within one tile.
    pub fn push(
        &mut self,
        subject: Subject,
        mut raster: Raster,
        host: &mut dyn Host,
    ) -> Result<(), DataError> {
        if raster.is_blank() {
            return Ok(());
        }
        // Processors differ in the NaN that they compute.
        raster.values.iter_mut().for_each(|value| *value = if value.is_nan() { f32::NAN } else { *value });
        let cells: usize = self
            .unwritten
            .get(&subject)
            .into_iter()
            .flatten()
            .chain([&raster])
            .map(|part| part.values.len())
            .sum();
        if 4 * cells > CHUNK_BYTES {
            self.write(subject, host)?;
        }
        self.unwritten.entry(subject).or_default().push(raster);
        Ok(())
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<Vec<Sheet>, DataError> {
        while let Some(&subject) = self.unwritten.keys().next() {
            self.write(subject, host)?;
        }
        Ok(self.sheets)
    }

    fn write(&mut self, subject: Subject, host: &mut dyn Host) -> Result<(), DataError> {
        let rasters = self.unwritten.remove(&subject).unwrap_or_default();
        let parts: Vec<&[u8]> = rasters.iter().map(|raster| bytemuck::cast_slice(&raster.values)).collect();
        let (chunk, mut at) = (write_bytes(host, parts.concat())?, 0);
        for (raster, part) in rasters.iter().zip(parts) {
            self.sheets.push(Sheet { subject, cells: raster.cells, chunk, at });
            at += part.len() as u32;
        }
        Ok(())
    }
}
