//! A photo that is laid on a level plane. Any other level is then only scaled, about the place below the camera.

use mesh_ground::Raster;
use mesh_idw::Rect;

pub const PIXELS_A_CELL: i32 = 2;
const MAX_RATIO: f64 = 4.0;

/// In cells, and so are heights.
#[derive(Clone, Copy, Debug)]
pub struct Eye {
    pub centre: [f64; 3],
    pub plane: f64,
}

pub struct View {
    pub eye: Eye,
    /// By pixel, from -128 to 127.
    pub grey: Raster,
}

impl Eye {
    /// How much larger something at this height is on the plane.
    #[inline]
    pub fn ratio(&self, height: f64) -> f64 {
        let drop = self.centre[2] - self.plane;
        (drop / (self.centre[2] - height).max(drop / MAX_RATIO)).max(1.0 / MAX_RATIO)
    }

    /// Where a place shows on the plane, along one axis. The first pixel's centre is at 0.
    #[inline]
    pub fn pixel(&self, axis: usize, place: f64, ratio: f64) -> f64 {
        f64::from(PIXELS_A_CELL) * (self.centre[axis] + (place - self.centre[axis]) * ratio) - 0.5
    }

    /// The pixels that show the cells at any height between two.
    pub fn window(&self, cells: Rect, heights: [f64; 2]) -> Rect {
        let corners = heights.map(|height| {
            let pixel = |axis, edge: i32| self.pixel(axis, edge.into(), self.ratio(height)).floor() as i32;
            [(cells.west, cells.south), (cells.east, cells.north)].map(|(x, y)| (pixel(0, x), pixel(1, y)))
        });
        Rect::around(corners.into_iter().flatten()).grown(1)
    }
}
