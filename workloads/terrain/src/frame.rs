//! The grid that is fixed for a whole job.

use mesh_idw::{CELL_UNITS, Rect};
use mesh_terrain_cli::Params;
use mesh_workload::TaskError;
use serde::{Deserialize, Serialize};

use crate::crs::Reference;

/// No cell is further from the origin, which leaves an `i32` room for halos.
const MAX_CELL: f64 = 1e9;
const MAX_RASTER_CELLS: usize = 1 << 33;
/// GDAL holds whole rows of blocks.
const MAX_RASTER_SIDE: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub reference: Reference,
    /// The south-west corner of cell (0, 0), and a cell's side, in the rasters' coordinates.
    origin: (f64, f64),
    pub cell: f64,
    /// The cells that `--bounds` names.
    pub bounds: Option<Rect>,
}

impl Frame {
    pub fn new(params: &Params, reference: Reference) -> Result<Self, TaskError> {
        // Ten digits, so that 3 ft on a survey in feet is exactly 3.
        let cell = format!("{:.9e}", params.cell / reference.across).parse().unwrap_or(f64::NAN);
        let Some([west, south, east, north]) = params.bounds else {
            return Ok(Self { reference, origin: (0.0, 0.0), cell, bounds: None });
        };
        let [width, height] =
            [east - west, north - south].map(|span| (span / cell - 1e-6).ceil().clamp(1.0, MAX_CELL) as i32);
        let bounds = Rect::sized(width, height);
        if !fits_a_file(bounds) {
            return Err(TaskError::Job(format!(
                "--bounds covers {width} by {height} cells, which is too many: narrow it, or raise --cell"
            )));
        }
        Ok(Self { reference, origin: (west, south), cell, bounds: Some(bounds) })
    }

    /// Gives a place in units from the origin, or `None` if it is impossibly far or no number.
    #[inline]
    pub fn to_units(&self) -> impl Fn(f64, f64) -> Option<(i64, i64)> + use<> {
        let (scale, limit) = (f64::from(CELL_UNITS) / self.cell, MAX_CELL * f64::from(CELL_UNITS));
        let (origin, nearest) = (self.origin, |units: f64| (units + 0.5f64.copysign(units)) as i64);
        move |x, y| {
            let (x, y) = ((x - origin.0) * scale, (y - origin.1) * scale);
            (x.abs() < limit && y.abs() < limit).then(|| (nearest(x), nearest(y)))
        }
    }

    /// West, south, east and north, in the rasters' coordinates.
    pub fn edges(&self, cells: Rect) -> [f64; 4] {
        let (x, y) = (
            |column| self.origin.0 + f64::from(column) * self.cell,
            |row| self.origin.1 + f64::from(row) * self.cell,
        );
        [x(cells.west), y(cells.south), x(cells.east), y(cells.north)]
    }

    /// As `--bounds` takes them.
    pub fn spell(&self, cells: Rect) -> String {
        self.edges(cells).map(|edge| ((edge * 100.0).round() / 100.0).to_string()).join(",")
    }
}

pub fn fits_a_file(cells: Rect) -> bool {
    cells.area() <= MAX_RASTER_CELLS && cells.width().max(cells.height()) <= MAX_RASTER_SIDE
}
