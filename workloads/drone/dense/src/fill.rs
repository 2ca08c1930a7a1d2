//! Spans each hole as a membrane would, from its rim alone. So a blank roof stays at its eaves, and water at its shore.

use mesh_ground::Raster;

/// At each scale.
const SWEEPS: i32 = 4;
/// A cell's value depends on no cell further away than about this many of the widest.
pub const FILL_REACH: i32 = SWEEPS + 2;

/// Makes cells `factor` times as wide, which is a power of two. Those on a rim speak for the others.
pub fn shrink(known: &Raster, factor: i32) -> Raster {
    (0..factor.ilog2()).fold(known.clone(), |known, _| halve(&known))
}

fn halve(known: &Raster) -> Raster {
    let squares = known.cells.squares(2);
    let padded = known.cropped(squares.scaled(2).grown(1));
    let width = padded.cells.width();
    Raster::from_fn(squares, |(x, y)| {
        let (first, [mut all, mut rim]) = (padded.cells.index((2 * x, 2 * y)), [(0.0, 0.0); 2]);
        for at in [first, first + 1, first + width, first + width + 1] {
            let (value, values) = (padded.values[at], &padded.values);
            if !value.is_nan() {
                let is_on_rim =
                    (values[at - 1] + values[at + 1] + values[at - width] + values[at + width]).is_nan();
                let sums = if is_on_rim { &mut rim } else { &mut all };
                *sums = (sums.0 + value, sums.1 + 1.0);
            }
        }
        if rim.1 > 0.0 { rim.0 / rim.1 } else { all.0 / all.1 }
    })
}

/// `coarse` has a value for every cell that is `factor` times as wide, for the holes that are wider than that.
pub fn fill(known: &Raster, factor: i32, coarse: &dyn Fn((i32, i32)) -> f32) -> Raster {
    let cells = known.cells;
    if factor <= 1 || !known.values.iter().any(|value| value.is_nan()) {
        return Raster::from_fn(cells, |cell| {
            Some(known.get(cell)).filter(|value| !value.is_nan()).unwrap_or_else(|| coarse(cell))
        });
    }
    let wider = padded(&fill(&halve(known), factor / 2, coarse));
    let mut filled = Raster::from_fn(cells, |(x, y)| {
        let [(near_x, far_x), (near_y, far_y)] = [x, y].map(|at| (at >> 1, (at >> 1) + 2 * (at & 1) - 1));
        let value = |cell| wider.values[wider.cells.index(cell)];
        let along = |y| 0.75 * value((near_x, y)) + 0.25 * value((far_x, y));
        let own = known.values[cells.index((x, y))];
        if own.is_nan() { 0.75 * along(near_y) + 0.25 * along(far_y) } else { own }
    });
    let width = cells.width();
    for _ in 0..SWEEPS {
        let before = padded(&filled);
        for (row, (filled, known)) in
            filled.values.chunks_mut(width).zip(known.values.chunks(width)).enumerate()
        {
            let from =
                |east: usize, north: usize| &before.values[(row + north) * (width + 2) + east..][..width];
            let (west, east, south, north, known) =
                (from(0, 1), from(2, 1), from(1, 0), from(1, 2), &known[..width]);
            for (at, filled) in filled[..width].iter_mut().enumerate() {
                let mean = (west[at] + east[at] + south[at] + north[at]) / 4.0;
                *filled = if known[at].is_nan() { mean } else { known[at] };
            }
        }
    }
    filled
}

/// With its outer cells repeated once.
fn padded(Raster { cells, values }: &Raster) -> Raster {
    let (mut padded, rows) = (Vec::with_capacity(cells.grown(1).area()), || values.chunks(cells.width()));
    for row in rows().take(1).chain(rows()).chain(rows().next_back()) {
        [&row[..1], row, &row[row.len() - 1..]].into_iter().for_each(|part| padded.extend_from_slice(part));
    }
    Raster { cells: cells.grown(1), values: padded }
}
