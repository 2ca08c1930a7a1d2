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

/// Unrelated patches correlate by chance, but only a little and only over a few cells.
#[derive(Clone, Copy)]
pub struct Trust {
    pub min_correlation: f32,
    /// What a surface needs of the sum of its cells' correlations beyond that.
    pub min_evidence: f32,
}

/// `blocks` are those of [`Block::all`]. A cell that is not trusted is empty.
pub fn find_heights(area: Rect, blocks: &[Block], views: &[View], trust: Trust, isa: Isa) -> Raster {
    let (volume, sums) = isa.vectorise(
        #[inline(always)]
        || costs(area, blocks, views),
    );
    let (mut heights, mut correlations) =
        (Raster::empty(area), Raster::from_fn(area.grown(TRUST_REACH), |_| 0.0));
    for (cell, height) in area.cells().zip(&mut heights.values) {
        if let Some(found) =
            pick(&volume, &sums, (cell.0 - area.west) as usize, (cell.1 - area.south) as usize)
        {
            (*height, correlations.values[correlations.cells.index(cell)]) = (found.0, found.1.max(0.0));
        }
    }
    let evidence = Raster::from_fn(area, |cell| {
        let cells = Rect::of_cell(cell).grown(TRUST_REACH);
        let sum: f32 =
            correlations.cells.rows_of(cells).map(|row| correlations.values[row].iter().sum::<f32>()).sum();
        sum / cells.area() as f32 - trust.min_correlation
    });
    heights.combine(&evidence, |height, evidence| if evidence >= 0.0 { height } else { f32::NAN });
    let mut heights = median(&heights);
    drop_specks(&mut heights, &evidence, trust.min_evidence);
    heights
}

#[inline(always)]
fn costs(area: Rect, blocks: &[Block], views: &[View]) -> (Volume, Vec<i16>) {
    let (mut volume, mut sweep) = (Volume::new(area, blocks), Sweep::new());
    for ((cells, block), &span) in Block::all(area).zip(blocks).zip(&volume.spans) {
        let views = Vec::from_iter(block.views.iter().map(|&view| &views[view]));
        sweep.block(cells, &views, block, span, &mut volume.costs);
    }
    let sums = smooth(&volume);
    (volume, sums)
}

/// The height and its correlation. There is none if a level beside the best was not tried, as a better may lie there.
fn pick(volume: &Volume, sums: &[i16], column: usize, row: usize) -> Option<(f32, f32)> {
    let span = volume.span(column, row);
    let sums = &sums[span.at..span.at + span.levels];
    let least = sums.iter().copied().min()?;
    let best = sums.iter().position(|&sum| sum == least)?;
    let level = span.first_level + best as i32;
    volume.costs_around(span, level)?;
    // The sums lean towards whole levels, so the parabola goes through the costs themselves.
    let mut three = [0; 3];
    for row in row.saturating_sub(1)..(row + 2).min(volume.size[1]) {
        for column in column.saturating_sub(1)..(column + 2).min(volume.size[0]) {
            if let Some(costs) = volume.costs_around(volume.span(column, row), level) {
                (0..3).for_each(|at| three[at] += i32::from(costs[at]));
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

/// Keeps the surfaces whose `evidence` adds up to `least`.
fn drop_specks(heights: &mut Raster, evidence: &Raster, least: f32) {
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
        if surface.iter().map(|&cell| evidence.get(cell)).sum::<f32>() < least {
            surface.iter().for_each(|&cell| heights.values[area.index(cell)] = f32::NAN);
        }
    }
}
