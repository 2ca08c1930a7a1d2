//! Turns sections of files into shuffle blocks of partial sums.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use gdal::spatial_ref::CoordTransform;
use mesh_idw::{CELL_UNITS, Extent, Gridder, Rect};
use mesh_lidar::{Gaps, Point, Rules};
use mesh_protocols::pack::{Key, Span};
use mesh_terrain_cli::{Params, Returns};
use mesh_workload::{Host, TaskError};

use super::derive::source_cells;
use super::file::{open, sort_faults};
use super::scatter::Scatter;
use crate::frame::Frame;
use crate::partial::{Marked, Partial};
use crate::payload::{Counts, Portion, ReadTask, ShuffleOutput, TileStats};
use crate::shuffle::{BlockWriter, Piece};
use crate::tile::Tile;
use crate::{Cuts, crs};

const UNCLASSIFIED: [u8; 2] = [0, 1];
const GROUND_CLASS: u8 = 2;
const WATER_CLASS: u8 = 9;
const NOISE_CLASSES: [u8; 2] = [7, 18];
/// No summit is so high in any unit, and no sum of such heights overflows.
const MAX_HEIGHT: f64 = 1e9;
/// A cell's sums for the top surface take as many bytes as this many points.
const TOP_SUM_POINTS: usize = 4;
const MAX_TILES: usize = 1 << 16;

pub fn read(
    reading: &ReadTask,
    params: &Params,
    rules: Rules,
    cuts: Cuts,
    gridder: &mut Gridder,
    host: &mut dyn Host,
) -> Result<ShuffleOutput, TaskError> {
    let mut failures = BTreeMap::new();
    // Sums cannot be taken apart, so a file that fails midway makes the others start again.
    'again: loop {
        let mut reader = SectionReader::new(&reading.frame, params, rules, cuts, gridder);
        let mut file = None;
        for (position, portion) in (0..).zip(&reading.portions) {
            if failures.contains_key(&portion.key) {
                continue;
            }
            let outcome = match host.enter_record(position) {
                Ok(()) => reader.read(portion, host)?,
                Err(cause) => Err(cause),
            };
            if let Err(cause) = outcome {
                failures.insert(portion.key.clone(), cause);
                continue 'again;
            }
            file.get_or_insert_with(|| portion.key.clone());
        }
        host.leave_records();
        reader.spill(host)?;
        let SectionReader { counts, stats, blocks, gaps, .. } = reader;
        let (failures, tiles) = (failures.into_iter().collect(), stats.into_values().collect());
        return Ok(ShuffleOutput { file, failures, counts, tiles, blocks: blocks.finish(host)?, gaps });
    }
}

struct SectionReader<'a> {
    frame: &'a Frame,
    params: &'a Params,
    rules: Rules,
    gridder: &'a mut Gridder,
    roles_by_class: [u32; 256],
    max_held_points: usize,
    scatter: Scatter,
    counts: Counts,
    stats: BTreeMap<Tile, TileStats>,
    blocks: BlockWriter,
    gaps: Vec<(Key, Gaps)>,
    /// The cells whose points bear on those of `--bounds`.
    reach: Option<Rect>,
    water_points: u64,
    unclassified_points: u64,
}

impl<'a> SectionReader<'a> {
    fn new(frame: &'a Frame, params: &'a Params, rules: Rules, cuts: Cuts, gridder: &'a mut Gridder) -> Self {
        let roles_by_class = std::array::from_fn(|class| {
            let is_solid = !NOISE_CLASSES.contains(&(class as u8));
            let is_chosen =
                params.classes.as_ref().map_or(is_solid, |classes| classes.contains(&(class as u8)));
            let roles = [
                (is_chosen, Marked::SURFACE),
                (class as u8 == GROUND_CLASS, Marked::GROUND),
                (class as u8 == WATER_CLASS, Marked::WATER),
                (is_solid, Marked::SOLID),
            ];
            roles.into_iter().filter_map(|(has, role)| has.then_some(role)).sum()
        });
        let (margin, sources) =
            (gridder.weighting().margin(), frame.bounds.map(|bounds| source_cells(params, bounds)));
        Self {
            frame,
            params,
            rules,
            roles_by_class,
            max_held_points: 2 * cuts.section_points as usize,
            scatter: Scatter::new(margin, sources),
            gridder,
            counts: Counts::default(),
            stats: BTreeMap::new(),
            blocks: BlockWriter::new(cuts.block_bytes),
            gaps: Vec::new(),
            reach: sources.map(|cells| cells.grown(margin)),
            water_points: 0,
            unclassified_points: 0,
        }
    }

    fn read(&mut self, portion: &Portion, host: &mut dyn Host) -> Result<Result<(), String>, TaskError> {
        let lacking = || TaskError::Node(format!("this node's PROJ cannot reproject {:?}", portion.key));
        let transform = |from: &String| crs::transform(from, &self.frame.reference.wkt).ok_or_else(lacking);
        let transform = portion.placing.reproject_from.as_ref().map(transform).transpose()?;
        let (host, before, water_before) = (RefCell::new(host), self.counts, self.water_points);
        let (rules, unclassified_before) = (self.rules, self.unclassified_points);
        let mut sink = |points: &[Point]| {
            match &transform {
                Some(transform) => self.take(&reprojected(points, transform), portion.placing.height_factor),
                None => self.take(points, portion.placing.height_factor),
            }
            if self.scatter.tile_count() > MAX_TILES {
                return Err(io::Error::other(
                    "its points are scattered too widely: check its columns and CRS, or raise --cell",
                ));
            } else if self.scatter.held_points >= self.max_held_points {
                self.spill(*host.borrow_mut()).map_err(io::Error::other)?;
            }
            Ok(())
        };
        Span::foresee(&portion.spans, *host.borrow_mut())?;
        let outcome = portion.layout.read(
            &mut open(&host, &portion.spans, portion.offset),
            &portion.section,
            rules,
            &mut sink,
        );
        // A tile of open sea is classed, though it has no ground.
        if self.counts.ground == before.ground && self.water_points == water_before {
            self.counts.unclassed += match rules {
                Rules::Strict => self.unclassified_points - unclassified_before,
                Rules::Lenient => self.counts.solid - before.solid,
            };
        }
        let kept = |gaps| self.gaps.extend((gaps != Gaps::default()).then(|| (portion.key.clone(), gaps)));
        Ok(sort_faults(outcome)?.map(kept))
    }

    fn take(&mut self, points: &[Point], height_factor: f64) {
        let (params, mut counts) = (self.params, Counts { read: points.len() as u64, ..Counts::default() });
        let (wanted, reach) = (Marked::roles_for(params.surface, params.dtm), self.reach);
        let counted = if params.surface.is_idw() { reach } else { self.frame.bounds };
        let to_units = self.frame.to_units();
        for point in points.iter().filter(|point| params.keep_withheld || !point.is_withheld) {
            let is_chosen = match params.returns {
                Returns::All => true,
                Returns::First => point.is_first,
                Returns::Last => point.is_last,
            };
            let roles = self.roles_by_class[usize::from(point.class)]
                & if is_chosen { wanted } else { wanted & !Marked::SURFACE };
            if roles == 0 {
                continue;
            }
            let z = point.z * height_factor;
            let Some(units) = to_units(point.x, point.y).filter(|_| z.abs() < MAX_HEIGHT) else {
                counts.wild += 1;
                continue;
            };
            let cell = || {
                (units.0.div_euclid(CELL_UNITS.into()) as i32, units.1.div_euclid(CELL_UNITS.into()) as i32)
            };
            let is_outside = counted.is_some_and(|counted| !counted.contains(cell()));
            counts.outside += u64::from(is_outside);
            if is_outside && reach.is_some_and(|reach| !reach.contains(cell())) {
                continue;
            }
            self.water_points += u64::from(roles & Marked::WATER != 0);
            self.unclassified_points +=
                u64::from(roles & Marked::SOLID != 0 && UNCLASSIFIED.contains(&point.class));
            counts.surface += u64::from(roles & Marked::SURFACE != 0 && !is_outside);
            counts.ground += u64::from(roles & Marked::GROUND != 0);
            counts.solid += u64::from(roles & Marked::SOLID != 0);
            self.scatter.push(units, z as f32, roles);
        }
        self.counts.absorb(counts);
    }

    fn spill(&mut self, host: &mut dyn Host) -> Result<(), TaskError> {
        // The top surface's sums save no work, so they are made only where they save bytes.
        let points_to_a_cell = if self.params.surface.is_idw() { 1 } else { TOP_SUM_POINTS };
        for (tile, segments) in self.scatter.drain() {
            let (mut own, mut halo, mut own_points) = (Extent::EMPTY, Extent::EMPTY, 0);
            segments.iter().flatten().for_each(|&Marked { point, .. }| {
                if Rect::TILE.scaled(CELL_UNITS).contains((point.x, point.y)) {
                    (own, own_points) = (own.with(point), own_points + 1);
                } else {
                    halo = halo.with(point);
                }
            });
            let stats = TileStats { tile, points: own_points, cells: own.cells() };
            self.stats.entry(tile).or_insert(TileStats::new(tile)).absorb(stats);
            let cells = self.gridder.weighting().reach(own.cells().union(halo.cells()));
            // Points in no spatial order leave a few in every tile, whose sums would be far bigger than they are.
            if segments.iter().map(Vec::len).sum::<usize>() < points_to_a_cell * cells.area() {
                let bytes = Vec::from_iter(segments.iter().map(|segment| bytemuck::cast_slice(segment)))
                    .concat()
                    .into();
                self.blocks.push(Piece { tile, sums: None, bytes }, host)?;
                continue;
            }
            let mut partial = Partial::new(cells, self.params, self.params.dtm);
            partial.add_points(&segments, self.gridder).map_err(TaskError::gpu)?;
            for (plane, bytes) in partial.planes() {
                self.blocks.push(Piece { tile, sums: Some((plane, cells)), bytes }, host)?;
            }
        }
        Ok(())
    }
}

fn reprojected(points: &[Point], transform: &CoordTransform) -> Vec<Point> {
    let (mut xs, mut ys): (Vec<_>, Vec<_>) = points.iter().map(|point| (point.x, point.y)).unzip();
    // A point that fails becomes infinite, and is counted as wild.
    let _ = transform.transform_coords(&mut xs, &mut ys, &mut []);
    points.iter().zip(xs.into_iter().zip(ys)).map(|(&point, (x, y))| Point { x, y, ..point }).collect()
}
