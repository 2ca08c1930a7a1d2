//! A picture of a surface in a low sun.

use std::f32::consts::FRAC_1_SQRT_2;

use mesh_idw::Rect;

use crate::Raster;

/// Brightness from 1 to 255, with the sun in the north-west at 45 degrees. `cell` is a cell's side in the unit of the
/// heights. Slopes are Horn's, with a reach of one cell.
pub fn hillshade(surface: &Raster, cells: Rect, cell: f64) -> Raster {
    let (around, run) = (surface.cropped(cells.grown(1)), 8.0 * cell as f32);
    let width = around.cells.width();
    Raster::from_fn(cells, |cell| {
        let index = around.cells.index(cell);
        let centre = around.values[index];
        let rise =
            |index: usize| Some(around.values[index] - centre).filter(|rise| !rise.is_nan()).unwrap_or(0.0);
        let side =
            |middle: usize, step: usize| rise(middle - step) + 2.0 * rise(middle) + rise(middle + step);
        let east = (side(index + 1, width) - side(index - 1, width)) / run;
        let north = (side(index + width, 1) - side(index - width, 1)) / run;
        let light = (0.5 * (east - north) + FRAC_1_SQRT_2) / (1.0 + east * east + north * north).sqrt();
        if centre.is_nan() { f32::NAN } else { f32::from((1.5 + 254.0 * light.max(0.0)) as u8) }
    })
}
