//! Covers a surface with right triangles, which are halved where they stray from it (Evans and others, 2001).
//!
//! A vertex's error includes those of the vertices that need it. So neighbours split together, in any tile, and leave no crack.

use mesh_ground::Raster;
use mesh_idw::Rect;

/// Of the largest triangles, in cells.
const SIDE: i32 = 32;

type Cell = (i32, i32);

/// Anticlockwise triangles between the centres of `tile`'s cells and of those just east and north of it. The tile is
/// made of whole squares of 32 cells, and the surface reaches two of those beyond it.
pub fn simplify(surface: &Raster, tile: Rect, tolerance: f32) -> Vec<[Cell; 3]> {
    let area = tile.grown(2 * SIDE);
    let mut errors = Raster::empty(area);
    for half in (0..SIDE.ilog2()).map(|power| 1 << power) {
        // First the middles of the squares' sides, and then their centres.
        for is_centre in [false, true] {
            for (column, row) in area
                .squares(half)
                .cells()
                .filter(|(column, row)| (column & 1) + (row & 1) == 1 + i32::from(is_centre))
            {
                let (x, y) = (column * half, row * half);
                let (east, north) = match is_centre {
                    true if rises((column >> 1, row >> 1)) => (half, half),
                    true => (half, -half),
                    false => ((column & 1) * half, (row & 1) * half),
                };
                let between = (surface.get((x - east, y - north)) + surface.get((x + east, y + north))) / 2.0;
                let (step, ways) = match is_centre {
                    true => (half, [(1, 0), (0, 1), (-1, 0), (0, -1)]),
                    false => (half / 2, [(1, 1), (1, -1), (-1, 1), (-1, -1)]),
                };
                let finer = ways.map(|(east, north)| errors.get((x + east * step, y + north * step)));
                errors.values[area.index((x, y))] =
                    finer.into_iter().fold((surface.get((x, y)) - between).abs(), f32::max);
            }
        }
    }
    let (mut open, mut triangles) = (Vec::new(), Vec::new());
    for square in tile.squares(SIDE).cells() {
        let Rect { west, south, east, north } = Rect::of_cell(square).scaled(SIDE);
        let mut corners = [(west, south), (east, south), (east, north), (west, north)];
        corners.rotate_left(usize::from(!rises(square)));
        open.extend([[corners[2], corners[0], corners[1]], [corners[0], corners[2], corners[3]]]);
        // The first two corners are the ends of the long side.
        while let Some([one, other, apex]) = open.pop() {
            let (x, y) = (one.0 + other.0, one.1 + other.1);
            if (x | y) & 1 == 0 && errors.get((x / 2, y / 2)) > tolerance {
                open.extend([[apex, one, (x / 2, y / 2)], [other, apex, (x / 2, y / 2)]]);
            } else {
                triangles.push([one, other, apex]);
            }
        }
    }
    triangles
}

/// Whether a square is cut from its south-west corner.
fn rises((column, row): Cell) -> bool {
    (column + row) & 1 == 0
}
