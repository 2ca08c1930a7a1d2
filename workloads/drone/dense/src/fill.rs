//! Spans each hole as a membrane would, from its rim alone. So a blank roof stays at its eaves, and water at its shore.

use mesh_ground::Raster;
use mesh_idw::Rect;

/// At each scale. A cell's value thus depends on no cell over about `(SWEEPS + 2) * factor` away.
const SWEEPS: usize = 4;

fn beside((x, y): (i32, i32)) -> [(i32, i32); 4] {
    [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)]
}

/// Makes cells `factor` times as wide, which is a power of two. Those on a rim speak for the others.
pub fn shrink(known: &Raster, factor: i32) -> Raster {
    (0..factor.ilog2()).fold(known.clone(), |known, _| halve(&known))
}

fn halve(known: &Raster) -> Raster {
    Raster::from_fn(known.cells.squares(2), |square| {
        let [mut all, mut rim] = [(0.0, 0.0); 2];
        for cell in Rect::of_cell(square).scaled(2).cells() {
            let value = known.get(cell);
            if !value.is_nan() {
                let is_on_rim = beside(cell).iter().any(|&other| known.get(other).is_nan());
                let sums = if is_on_rim { &mut rim } else { &mut all };
                *sums = (sums.0 + value, sums.1 + 1.0);
            }
        }
        if rim.1 > 0.0 { rim.0 / rim.1 } else { all.0 / all.1 }
    })
}

/// `coarse` has a value for every cell that is `factor` times as wide, for the holes that are wider than that.
pub fn fill(known: &Raster, factor: i32, coarse: &dyn Fn((i32, i32)) -> f32) -> Raster {
    let (cells, mut filled) = (known.cells, known.clone());
    let holes = Vec::from_iter(
        cells.cells().zip(&known.values).filter_map(|(cell, value)| value.is_nan().then_some(cell)),
    );
    if factor <= 1 || holes.is_empty() {
        holes.iter().for_each(|&cell| filled.values[cells.index(cell)] = coarse(cell));
        return filled;
    }
    let wider = fill(&halve(known), factor / 2, coarse);
    for &(x, y) in &holes {
        let [(near_x, far_x), (near_y, far_y)] = [x, y].map(|at| (at >> 1, (at >> 1) + 2 * (at & 1) - 1));
        let along = |y| 0.75 * nearest(&wider, (near_x, y)) + 0.25 * nearest(&wider, (far_x, y));
        filled.values[cells.index((x, y))] = 0.75 * along(near_y) + 0.25 * along(far_y);
    }
    for _ in 0..SWEEPS {
        let mean =
            |&cell: &(i32, i32)| beside(cell).iter().map(|&other| nearest(&filled, other)).sum::<f32>() / 4.0;
        for (&cell, mean) in holes.iter().zip(Vec::from_iter(holes.iter().map(mean))) {
            filled.values[cells.index(cell)] = mean;
        }
    }
    filled
}

#[inline]
fn nearest(Raster { cells, values }: &Raster, (x, y): (i32, i32)) -> f32 {
    values[cells.index((x.min(cells.east - 1).max(cells.west), y.min(cells.north - 1).max(cells.south)))]
}
