//! The grids of a map. All are counted east and north from the frame's origin.

use mesh_drone_cli::Params;
use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_protocols::chunk::{read_slice, write_bytes};
use mesh_protocols::{ChunkRef, DataError};
use mesh_workload::Host;
use serde::{Deserialize, Serialize};

/// In cells.
pub const TILE: i32 = 256;
/// In ground pixels: the widest cell that is chosen unasked, and the widest at all.
const CELL_PIXELS: [f64; 2] = [4.0, 16.0];
/// A cell of a sparse map's models, in spacings of its points.
const SPARSE_CELL: f64 = 0.25;
/// In metres, and then in cells.
const COARSE_CELL: (f64, [i32; 2]) = (0.5, [4, 16]);

/// Sides are in metres.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Grid {
    /// Each has a height. A rectified photo has two pixels to one, and neither of the next two is finer than those.
    pub cell: f64,
    /// Of the orthophoto.
    pub pixel: f64,
    /// Of the surface and ground models.
    pub model_cell: f64,
    /// The cells to one of those in which the ground is found, and wide holes are filled.
    pub coarse: i32,
    pub is_dense: bool,
}

/// Four bytes for each cell, in rows from the south.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sheet {
    pub cells: Rect,
    pub chunk: ChunkRef,
}

impl Grid {
    pub fn new(params: &Params, ground_pixel: f64, spacing: f64) -> Self {
        let millimetres = |metres: f64| (metres * 1000.0).round().max(1.0);
        let (ground_pixel, wanted) = (millimetres(ground_pixel), params.dem_resolution.map(|cm| cm * 10.0));
        let (pixel, [usual, widest]) =
            (ground_pixel.max(params.pixel_cm() * 10.0), CELL_PIXELS.map(|count| count * ground_pixel));
        let cell = wanted.unwrap_or(usual).clamp(2.0 * ground_pixel, widest).min(2.0 * pixel);
        let sparse = params.sparse.then(|| (SPARSE_CELL * spacing * 100.0).ceil() * 10.0);
        let model_cell = wanted.or(sparse).unwrap_or(cell).max(cell / 2.0);
        let coarse = ((COARSE_CELL.0 * 1000.0 / cell).ceil() as u32).next_power_of_two() as i32;
        let [cell, pixel, model_cell] = [cell, pixel, model_cell].map(|side| side / 1000.0);
        Self {
            cell,
            pixel,
            model_cell,
            coarse: coarse.clamp(COARSE_CELL.1[0], COARSE_CELL.1[1]),
            is_dense: !params.sparse,
        }
    }

    pub fn cell_at(&self, place: [f64; 2]) -> (i32, i32) {
        place.map(|at| (at / self.cell).floor().clamp(-1e8, 1e8) as i32).into()
    }

    pub fn centre(&self, (x, y): (i32, i32)) -> [f64; 2] {
        [x, y].map(|at| (f64::from(at) + 0.5) * self.cell)
    }

    /// The squares of another side whose centres lie in these cells.
    pub fn centred_in(&self, cells: Rect, side: f64) -> Rect {
        let [west, south, east, north] = [cells.west, cells.south, cells.east, cells.north]
            .map(|edge| (f64::from(edge) * self.cell / side - 0.5).ceil() as i32);
        Rect { west, south, east, north }
    }
}

impl Sheet {
    /// Without the rows and columns around it that have no value. There is none if that is all of them.
    pub fn write(
        cells: Rect,
        values: &[[u8; 4]],
        has_value: impl Fn([u8; 4]) -> bool,
        host: &mut dyn Host,
    ) -> Result<Option<Self>, DataError> {
        let kept = Rect::around(
            cells.cells().zip(values).filter_map(|(cell, value)| has_value(*value).then_some(cell)),
        );
        let bytes = Vec::from_iter(cells.rows_of(kept).map(|row| values[row].as_flattened())).concat();
        (!kept.is_empty()).then(|| Ok(Self { cells: kept, chunk: write_bytes(host, bytes)? })).transpose()
    }

    pub fn of(raster: &Raster, host: &mut dyn Host) -> Result<Option<Self>, DataError> {
        // Processors differ in the NaN that they compute.
        let bytes = Vec::from_iter(
            raster.values.iter().map(|value| if value.is_nan() { f32::NAN } else { *value }.to_le_bytes()),
        );
        Self::write(raster.cells, &bytes, |bytes| !f32::from_le_bytes(bytes).is_nan(), host)
    }

    pub fn read(&self, host: &mut dyn Host) -> Result<Vec<[u8; 4]>, DataError> {
        let len = u32::try_from(self.cells.area().saturating_mul(4)).unwrap_or(u32::MAX);
        Ok(read_slice(host, self.chunk.id, 0, len)?.as_chunks().0.to_vec())
    }

    /// All that some sheets have of these cells.
    pub fn gather(sheets: &[Self], cells: Rect, host: &mut dyn Host) -> Result<Raster, DataError> {
        let mut whole = Raster::empty(cells);
        for sheet in sheets {
            whole.paste(&Raster {
                cells: sheet.cells,
                values: sheet.read(host)?.into_iter().map(f32::from_le_bytes).collect(),
            });
        }
        Ok(whole)
    }
}

/// The four cells around a place that is given in cells, and the weight of each. Beyond the edge they repeat.
#[inline]
pub fn around(cells: Rect, [x, y]: [f64; 2]) -> [(usize, f32); 4] {
    let sides = |at: f64, first: i32, len: usize| {
        let at = (at - 0.5 - f64::from(first)).max(0.0).min((len - 1) as f64);
        let share = (at - f64::from(at as i32)) as f32;
        [(at as usize, 1.0 - share), ((at as usize + 1).min(len - 1), share)]
    };
    let (columns, rows) = (sides(x, cells.west, cells.width()), sides(y, cells.south, cells.height()));
    [0, 1, 2, 3]
        .map(|at| (rows[at / 2].0 * cells.width() + columns[at % 2].0, rows[at / 2].1 * columns[at % 2].1))
}

/// Between the cells around a place, or that of the nearest if they differ by over `step`, as at a wall.
#[inline]
pub fn sample(raster: &Raster, place: [f64; 2], step: f32) -> f32 {
    let four = around(raster.cells, place).map(|(index, weight)| (raster.values[index], weight));
    let nearest = four.iter().fold(four[0], |best, &other| if other.1 > best.1 { other } else { best }).0;
    let is_smooth = four.iter().all(|(value, _)| (value - nearest).abs() <= step);
    if is_smooth { four.iter().map(|(value, weight)| value * weight).sum() } else { nearest }
}
