//! Finds, in large cells, what a tile cannot see by itself: the ground under wide objects, and the heights in wide holes.

use mesh_dense::fill;
use mesh_ground::{Opening, Raster, Samples};
use mesh_workload::{Host, TaskError};

use crate::grid::{Grid, Sheet};
use crate::payload::{Backdrop, Region};

/// Objects that are up to this wide are taken off the ground.
const WINDOW_METRES: f64 = 30.0;
/// Less than for LiDAR, as matched walls are ramps that a roof comes down by in several steps.
const OBJECT_SLOPE: f64 = 0.13;
const MAX_HALF_WINDOW: i32 = 64;
/// In large cells. A wider hole takes the cameras' idea of the ground.
const WIDEST_HOLE: i32 = 256;

pub fn opening(grid: &Grid) -> Opening {
    let cell = grid.cell * f64::from(grid.coarse);
    Opening {
        half_window: ((WINDOW_METRES / 2.0 / cell).ceil() as i32).min(MAX_HALF_WINDOW),
        cell,
        metre: 1.0,
        slope: OBJECT_SLOPE,
    }
}

pub fn find_ground(
    Region { grid, cells, around, lowest, rims, level }: &Region,
    host: &mut dyn Host,
) -> Result<Backdrop, TaskError> {
    let (lowest, rims) = (Sheet::gather(lowest, *around, host)?, Sheet::gather(rims, *around, host)?);
    let mut ground =
        opening(grid).ground(&lowest, &Raster::from_fn(*around, |_| Samples::place([128; 2])), *around);
    // A plane that is carried out over water would run away.
    ground.mask(&lowest);
    host.show_progress();
    let [surface, ground] =
        [rims, ground].map(|known| fill(&known, WIDEST_HOLE, &|_| *level).cropped(*cells));
    Ok(Backdrop {
        surface: Vec::from_iter(Sheet::of(&surface, host)?),
        ground: Vec::from_iter(Sheet::of(&ground, host)?),
    })
}
