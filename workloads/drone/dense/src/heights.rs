//! Picks each cell's height, and keeps only those that the photos bear out.

use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_isa::Isa;

use crate::smooth::smooth;
use crate::sweep::Sweep;
use crate::view::View;
use crate::volume::{Block, Volume};

/// In cells, over which the correlation is averaged.
const TRUST_REACH: i32 = 2;
/// Neighbours that are within this many levels belong to one surface.
const MAX_STEP: f32 = 1.5;

#[derive(Clone, Copy)]
pub struct Trust {
    pub min_correlation: f32,
    /// Smaller surfaces are taken for chance matches.
    pub min_cells: usize,
}

/// `blocks` are those of [`Block::all`]. A cell that is not trusted is empty.
pub fn find_heights(area: Rect, blocks: &[Block], views: &[View], trust: Trust, isa: Isa) -> Raster {
    let (volume, sums) = match isa {
        // SAFETY: the processor has AVX2 in either case.
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 | Isa::Avx2 if isa.is_available() => unsafe { costs_avx2(area, blocks, views) },
        _ => costs(area, blocks, views),
    };
    let (mut heights, mut correlations) = (Raster::empty(area), Raster::empty(area));
    for (index, (height, correlation)) in heights.values.iter_mut().zip(&mut correlations.values).enumerate()
    {
        if let Some(found) = pick(&volume, &sums, index % area.width(), index / area.width()) {
            (*height, *correlation) = found;
        }
    }
    let around = Raster::from_fn(area, |cell| {
        let cells = Rect::of_cell(cell).grown(TRUST_REACH).within(area);
        let known = area.rows_of(cells).flat_map(|row| &correlations.values[row]).map(|value| value.max(0.0));
        known.sum::<f32>() / cells.area() as f32
    });
    heights
        .combine(&around, |height, around| if around >= trust.min_correlation { height } else { f32::NAN });
    let mut heights = median(&heights);
    drop_specks(&mut heights, trust.min_cells);
    heights
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn costs_avx2(area: Rect, blocks: &[Block], views: &[View]) -> (Volume, Vec<i16>) {
    costs(area, blocks, views)
}

#[inline(always)]
fn costs(area: Rect, blocks: &[Block], views: &[View]) -> (Volume, Vec<i16>) {
    let (mut volume, mut sweep) = (Volume::new(area, blocks), Sweep::new());
    for ((cells, block), &span) in Block::all(area).zip(blocks).zip(&volume.spans) {
        let views = Vec::from_iter(block.views.iter().map(|&view| &views[view]));
        sweep.block(cells, &views, span, &mut volume.costs);
    }
    let sums = smooth(&volume);
    (volume, sums)
}

/// The height and its correlation. There is none if the best level is the first or the last, as a better may lie beyond.
fn pick(volume: &Volume, sums: &[i16], column: usize, row: usize) -> Option<(f32, f32)> {
    let span = volume.span(column, row);
    let sums = &sums[span.at..span.at + span.levels];
    let least = sums.iter().copied().min()?;
    let best =
        sums.iter().position(|&sum| sum == least).filter(|&best| best > 0 && best + 1 < span.levels)?;
    // The sums lean towards whole levels, so the parabola goes through the costs themselves.
    let (level, mut three) = (span.first_level + best as i32, [0; 3]);
    for row in row.saturating_sub(1)..(row + 2).min(volume.size[1]) {
        for column in column.saturating_sub(1)..(column + 2).min(volume.size[0]) {
            let near = volume.span(column, row);
            if let Ok(below) = usize::try_from(level - 1 - near.first_level)
                && below + 2 < near.levels
            {
                (0..3).for_each(|at| three[at] += i32::from(volume.costs[near.at + below + at]));
            }
        }
    }
    let curve = (three[0] - 2 * three[1] + three[2]).max(1);
    let fraction = ((three[0] - three[2]) as f32 / (2 * curve) as f32).clamp(-0.75, 0.75);
    Some((level as f32 + fraction, 1.0 - f32::from(volume.costs[span.at + best]) / 127.0))
}

/// Of each three by three, for the cells that have a height.
fn median(heights: &Raster) -> Raster {
    let sorted = |[a, b, c]: [f32; 3]| [a.min(b).min(c), a.min(b).max(a.max(b).min(c)), a.max(b).max(c)];
    Raster::from_fn(heights.cells, |(x, y)| {
        let own = heights.get((x, y));
        if own.is_nan() {
            return own;
        }
        let known = |cell| Some(heights.get(cell)).filter(|height| !height.is_nan()).unwrap_or(own);
        let rows = [y - 1, y, y + 1].map(|y| sorted([x - 1, x, x + 1].map(|x| known((x, y)))));
        sorted([0, 1, 2].map(|rank| sorted(rows.map(|row| row[rank]))[2 - rank]))[1]
    })
}

fn drop_specks(heights: &mut Raster, min_cells: usize) {
    let (area, mut is_reached, mut surface) = (heights.cells, vec![false; heights.values.len()], Vec::new());
    for start in area.cells() {
        surface.clear();
        surface.extend((!std::mem::replace(&mut is_reached[area.index(start)], true)).then_some(start));
        let mut visited = 0;
        while let Some(&(x, y)) = surface.get(visited) {
            for next in [(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)] {
                if (heights.get(next) - heights.get((x, y))).abs() <= MAX_STEP
                    && !std::mem::replace(&mut is_reached[area.index(next)], true)
                {
                    surface.push(next);
                }
            }
            visited += 1;
        }
        if surface.len() < min_cells {
            surface.iter().for_each(|&cell| heights.values[area.index(cell)] = f32::NAN);
        }
    }
}
