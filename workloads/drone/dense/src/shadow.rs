//! The test for occlusion: which cells the surface itself hides from a camera.

use mesh_ground::Raster;
use mesh_idw::Rect;

/// 1 for each of `cells` that lies over `tolerance` below the camera's line of sight, and 0 for the others.
///
/// The camera is at `height` over the cell `nadir`. Going outward from there, each cell passes on the flattest line so far.
pub fn shadows(surface: &Raster, cells: Rect, nadir: (i32, i32), height: f32, tolerance: f32) -> Raster {
    let area = cells.union(Rect::of_cell(nadir)).within(surface.cells);
    let (mut drops, mut shadows) = (Raster::empty(area), Raster::empty(cells));
    let outward =
        |first: i32, end: i32, middle: i32| (middle.max(first)..end).chain((first..middle.min(end)).rev());
    for y in outward(area.south, area.north, nadir.1) {
        for x in outward(area.west, area.east, nadir.0) {
            let (east, north) = (x - nadir.0, y - nadir.1);
            let (steps, back) =
                (east.abs().max(north.abs()).max(1) as f32, (x - east.signum(), y - north.signum()));
            let straight = drops.get(if east.abs() >= north.abs() { (back.0, y) } else { (x, back.1) });
            let before =
                straight + (drops.get(back) - straight) * (east.abs().min(north.abs()) as f32 / steps);
            let drop = height - surface.values[surface.cells.index((x, y))];
            // At the area's edge nothing comes before, and NaN hides nothing.
            drops.values[area.index((x, y))] = (drop / steps).min(before);
            if cells.contains((x, y)) {
                shadows.values[cells.index((x, y))] = u8::from(drop - tolerance > before * steps).into();
            }
        }
    }
    shadows
}
