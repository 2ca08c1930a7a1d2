//! Finds the heights of one tile: first in large cells over all that may be there, and then near what those found.

use std::collections::BTreeSet;

use mesh_dense::{Block, Trust, View, find_heights, shrink};
use mesh_ground::Raster;
use mesh_idw::Rect;
use mesh_protocols::chunk::read_value;
use mesh_workload::{Host, TaskError};
use nalgebra::Point3;

use crate::geometry::median;
use crate::grid::{Grid, Sheet};
use crate::model::{Camera, Point};
use crate::payload::{Measured, Measuring};
use crate::rectified::{REDUCTION, Rectified};

/// In the cells of each pass. Paths that begin this far outside agree with those of the next tile.
const HALO: i32 = 16;
pub const REACH: i32 = HALO * REDUCTION;
/// How far below and above the sparse points a surface is sought, as shares of the flying height.
const SEARCH: [f64; 2] = [0.15, 0.35];
/// The second pass goes by the large cells this near to a block, and tries this many levels beyond them.
const NEAR: (i32, i32) = (2, 6);
const COARSE_TRUST: Trust = Trust { min_correlation: 0.35, min_evidence: 1.0 };
const TRUST: Trust = Trust { min_correlation: 0.47, min_evidence: 5.0 };
/// In cells: a block's floor is this far under the lowest sparse point that is this near.
const FLOOR: (f64, i32) = (5.0, 32);
/// Nearer photos agree at any height. It is a share of the way from a photo's middle to its corner.
const MIN_BASELINE: f64 = 0.1;
/// Of a large cell's heights, the share that may be too low by mistake.
const LOW_SHARE: usize = 10;

pub fn measure(
    Measuring { grid, tile, photos, patches }: &Measuring,
    host: &mut dyn Host,
) -> Result<Measured, TaskError> {
    let photos =
        photos.iter().map(|chunk| read_value(host, chunk.id)).collect::<Result<Vec<Rectified>, _>>()?;
    let (near, mut points) = (tile.grown(REACH), Vec::new());
    for patch in patches {
        let cells = read_value::<Vec<Point>>(host, patch.chunk.id)?.into_iter();
        let cells = cells.map(|Point([x, y, z])| (grid.cell_at([x.into(), y.into()]), z));
        points.extend(cells.filter(|(cell, _)| near.contains(*cell)));
    }
    let heights = if grid.is_dense {
        Matcher { grid, photos: &photos, points: &points, host }.heights(*tile)?
    } else {
        let mut heights = Raster::empty(near);
        points.iter().for_each(|&(cell, height)| heights.values[near.index(cell)] = height);
        heights
    };
    let coarse = tile.squares(grid.coarse);
    let lowest = Raster::from_fn(coarse, |square| {
        let rows = heights.cells.rows_of(Rect::of_cell(square).scaled(grid.coarse));
        let mut known = Vec::from_iter(
            rows.flat_map(|row| &heights.values[row]).copied().filter(|height| !height.is_nan()),
        );
        let rank = known.len() / LOW_SHARE;
        if known.is_empty() { f32::NAN } else { *known.select_nth_unstable_by(rank, f32::total_cmp).1 }
    });
    let rims = shrink(&heights.cropped(tile.grown(HALO)), grid.coarse).cropped(coarse);
    Ok(Measured {
        tile: *tile,
        heights: Sheet::of(&heights.cropped(*tile), host)?,
        lowest: Sheet::of(&lowest, host)?,
        rims: Sheet::of(&rims, host)?,
    })
}

struct Matcher<'a> {
    grid: &'a Grid,
    photos: &'a [Rectified],
    /// The sparse ones, each with its cell.
    points: &'a [((i32, i32), f32)],
    host: &'a mut dyn Host,
}

impl Matcher<'_> {
    /// In metres.
    fn heights(&mut self, tile: Rect) -> Result<Raster, TaskError> {
        let (cameras, cell) = (|| self.photos.iter().map(|photo| &photo.camera), self.grid.cell);
        let mut sparse = Vec::from_iter(self.points.iter().map(|&(_, height)| f64::from(height)));
        sparse.extend(cameras().map(|camera| camera.ground).take(if sparse.is_empty() {
            usize::MAX
        } else {
            1
        }));
        sparse.sort_by(f64::total_cmp);
        let (Some(flying), Some(&usual)) =
            (median(cameras().map(Camera::height)), sparse.get(sparse.len() / 2))
        else {
            return Ok(Raster::empty(tile));
        };
        let (low, high) = (sparse[sparse.len() / 100], sparse[sparse.len() - 1 - sparse.len() / 100]);
        let ends = [low - SEARCH[0] * flying, high + SEARCH[1] * flying]
            .map(|end| (end / cell / f64::from(REDUCTION)) as i32);
        let whole = |_| Some((usual, (ends[0]..=ends[1]).take(Block::MAX_LEVELS).collect()));
        let coarse = self.pass(tile, REDUCTION, (COARSE_TRUST, low), whole)?;
        self.pass(tile, 1, (TRUST, low), |block| {
            let near = block.squares(REDUCTION).grown(NEAR.0).cells().map(|cell| f64::from(coarse.get(cell)));
            let near = Vec::from_iter(near.filter(|height| !height.is_nan()));
            let found = BTreeSet::from_iter(near.iter().map(|height| (height / cell).round() as i32));
            let levels =
                BTreeSet::from_iter(found.into_iter().flat_map(|level| level - NEAR.1..=level + NEAR.1));
            Some((median(near)?, levels.into_iter().collect()))
        })
    }

    /// `search` gives a block's usual height and its levels. `low` stands in where no sparse point is near.
    fn pass(
        &mut self,
        tile: Rect,
        reduction: i32,
        (trust, low): (Trust, f64),
        search: impl Fn(Rect) -> Option<(f64, Vec<i32>)>,
    ) -> Result<Raster, TaskError> {
        let (area, side) = (tile.squares(reduction).grown(HALO), self.grid.cell * f64::from(reduction));
        let (mut blocks, mut windows) = (Vec::new(), vec![Rect::EMPTY; self.photos.len()]);
        for cells in Block::all(area) {
            let near = cells.scaled(reduction).grown(FLOOR.1);
            let lowest = self
                .points
                .iter()
                .filter(|(cell, _)| near.contains(*cell))
                .map(|&(_, height)| height)
                .reduce(f32::min);
            let floor = ((lowest.map_or(low, f64::from) - FLOOR.0 * self.grid.cell) / side).floor() as i32;
            let block = search(cells).map_or_else(Block::default, |(usual, levels)| Block {
                levels,
                floor,
                views: self.choose(cells.scaled(reduction), usual),
            });
            let ends = [block.levels.first(), block.levels.last()].map(|end| f64::from(*end.unwrap_or(&0)));
            for &view in &block.views {
                windows[view] = windows[view]
                    .union(self.photos[view].eye(reduction).window(cells.grown(Block::REACH), ends));
            }
            blocks.push(block);
        }
        let view = |(photo, window): (&Rectified, Rect)| {
            Ok(View { eye: photo.eye(reduction), grey: photo.grey(window, reduction, self.host)? })
        };
        let views = self.photos.iter().zip(windows).map(view).collect::<Result<Vec<_>, TaskError>>()?;
        let isa = mesh_isa::Isa::wanted().map_err(TaskError::Node)?;
        Ok(find_heights(area, &blocks, &views, trust, isa).map(|level| level * side as f32))
    }

    /// Those that see most of the block, and then those that see it most steeply.
    fn choose(&self, cells: Rect, height: f64) -> Vec<usize> {
        let Rect { west, south, east, north } = cells;
        let probes = [
            ((west + east) / 2, (south + north) / 2),
            (west, south),
            (east, south),
            (west, north),
            (east, north),
        ];
        let probes = probes.map(|cell| self.grid.centre(cell)).map(|[x, y]| Point3::new(x, y, height));
        let rank = |(index, photo): (usize, &Rectified)| {
            let unseen = probes.iter().filter(|&&probe| photo.camera.quality(probe) == 0.0).count();
            let from = photo.camera.centre() - probes[0];
            (unseen < probes.len()).then(|| (unseen as f64 / 4.0 + from.xy().norm() / from.z, index))
        };
        let (mut ranked, mut chosen) =
            (Vec::from_iter(self.photos.iter().enumerate().filter_map(rank)), Vec::<usize>::new());
        ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
        for (_, index) in ranked {
            let camera = &self.photos[index].camera;
            let least = MIN_BASELINE * camera.lens.corner_slant() * camera.height();
            let is_apart =
                |&other: &usize| (self.photos[other].camera.centre() - camera.centre()).xy().norm() >= least;
            if chosen.len() < Block::MAX_VIEWS && chosen.iter().all(is_apart) {
                chosen.push(index);
            }
        }
        chosen
    }
}
