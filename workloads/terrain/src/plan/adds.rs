//! Fixes the extent and the ground's method, and plans the adding of partial sums.

use std::collections::BTreeMap;
use std::ops::Range;

use mesh_lidar::Gaps;
use mesh_protocols::job::{Output, StageKind, Table};
use mesh_protocols::pack::Key;
use mesh_protocols::{Blob, ChunkRef};
use mesh_terrain_cli::Method;
use mesh_workload::TaskError;

use super::{Planner, Step, extent, task};
use crate::frame::fits_a_file;
use crate::payload::{AddTask, Counts, Remark, ShuffleInput, ShuffleOutput, TaskPayload, TileStats};
use crate::shuffle::ShuffleBlock;
use crate::tasks::source_cells;

/// A task holds about 8 MiB for each.
const TASK_TILES: usize = 16;
/// In sections' worth of points.
const TASK_SECTIONS: u64 = 4;
/// Shuffle blocks are regrouped if their bytes would otherwise be read more often than this.
const MAX_REREADS: u64 = 3;
const MAX_ROUNDS: u32 = 3;
/// What a task regroups, in blocks of the wanted size.
const REGROUPED_BLOCKS: usize = 128;
/// A raster this big with so few points must be a mistake.
const HUGE_CELLS: usize = 1 << 28;
const MAX_CELLS_PER_POINT: u64 = 1000;
/// More unclassified points than this in files with no ground class cover too much to guess the ground from around them.
const MAX_UNCLASSED: u64 = 10_000;

impl Planner<'_> {
    pub(super) fn plan_after_reads(mut self, outputs: &[Blob]) -> Result<Output, TaskError> {
        let mut failures = BTreeMap::new();
        for output in outputs {
            for (key, cause) in output.decode::<ShuffleOutput>(self.host)?.failures {
                failures.entry(key).or_insert(cause);
            }
        }
        let (mut stats, mut blocks, mut gaps) = (BTreeMap::new(), Vec::new(), BTreeMap::<_, Gaps>::new());
        for output in outputs {
            let shuffled: ShuffleOutput = output.decode(self.host)?;
            if shuffled.file.is_some_and(|key| !failures.contains_key(&key)) {
                self.facts.counts.absorb(shuffled.counts);
                shuffled.tiles.into_iter().for_each(|more| {
                    stats.entry(more.tile).or_insert(TileStats::new(more.tile)).absorb(more)
                });
                blocks.extend(shuffled.blocks);
                shuffled.gaps.into_iter().for_each(|(key, more)| gaps.entry(key).or_default().absorb(&more));
            }
        }
        for (key, gaps) in gaps.iter().filter(|(_, gaps)| gaps.count > 0) {
            self.warn(warning_of_gaps(key, gaps));
        }
        self.facts.files = self.facts.files.saturating_sub(failures.len() as u64);
        self.remarks.extend(failures.into_iter().map(|(key, cause)| Remark::Failed(key, cause)));
        let Counts { surface, wild, .. } = self.facts.counts;
        if wild > 0 {
            self.warn(format!(
                "{wild} of the points are left out, as a coordinate is not a number or is off any map"
            ));
        }
        if surface == 0 {
            return self.finish_without_points();
        }
        let mut tiles = Vec::from_iter(stats.into_values());
        self.fix_extent(&tiles)?;
        self.fix_method()?;
        let sources = source_cells(&self.params, self.facts.extent);
        tiles.retain(|stats| !stats.tile.cells().within(sources).is_empty());
        self.plan_adds(0, tiles, &blocks)
    }

    pub(super) fn plan_after_regrouping(
        self,
        round: u32,
        tiles: &Table,
        outputs: &[Blob],
    ) -> Result<Output, TaskError> {
        let (tiles, mut blocks) = (tiles.read(self.host)?, Vec::new());
        for output in outputs {
            blocks.extend(output.decode::<ShuffleOutput>(self.host)?.blocks);
        }
        self.plan_adds(round + 1, tiles, &blocks)
    }

    fn fix_extent(&mut self, tiles: &[TileStats]) -> Result<(), TaskError> {
        let frame = &self.facts.frame;
        if let Some(bounds) = frame.bounds {
            self.facts.extent = bounds;
            return Ok(());
        }
        let (survey, strays) = extent::split(tiles, self.params.cell);
        let cells = survey.cells;
        if !fits_a_file(cells)
            || cells.area() > HUGE_CELLS && cells.area() as u64 / MAX_CELLS_PER_POINT > survey.points
        {
            let (points, edges, width, height) =
                (survey.points, frame.spell(cells), cells.width(), cells.height());
            return Err(TaskError::Job(format!(
                "the {points} points span {edges}, which is {width} by {height} cells and too many: choose a part with --bounds, or raise --cell"
            )));
        }
        if strays.points > 0 {
            let (points, edges) = (strays.points, frame.spell(strays.cells));
            self.warn(format!("the rasters leave out stray points far from the rest, {points} within {edges}: to cover them, give --bounds"));
        }
        self.facts.extent = cells;
        Ok(())
    }

    fn fix_method(&mut self) -> Result<(), TaskError> {
        let Counts { ground, solid, unclassed, .. } = self.facts.counts;
        let (method, reason) = match self.params.dtm {
            Method::Class if ground == 0 => {
                return Err(TaskError::Job("no point is classed as ground (2), so --dtm class has nothing to grid: use --dtm opening".into()));
            }
            Method::Auto if ground == 0 => (Method::Opening, "opening, as no point is marked as ground"),
            Method::Auto if ground < solid / 1000 => {
                (Method::Opening, "opening, as hardly any point is marked as ground")
            }
            Method::Auto
                if unclassed > solid / 10 || unclassed > MAX_UNCLASSED && !self.params.surface.is_idw() =>
            {
                (Method::Opening, "opening, as part of the survey has no point marked as ground")
            }
            Method::Auto => (Method::Class, "class, as the survey has points classed as ground"),
            method => (method, ""),
        };
        if !reason.is_empty() {
            self.host.note(&format!("the ground is found by --dtm {reason}"));
        }
        self.facts.method = Some(method);
        Ok(())
    }

    fn plan_adds(
        self,
        round: u32,
        tiles: Vec<TileStats>,
        blocks: &[ShuffleBlock],
    ) -> Result<Output, TaskError> {
        let full_groups = Vec::from_iter(tiles.chunks(TASK_TILES));
        let size = |block: &ShuffleBlock| u64::from(block.chunk.size);
        let read: u64 =
            blocks.iter().map(|block| size(block) * groups_of(block, &full_groups).len() as u64).sum();
        let rereads = read / blocks.iter().map(size).sum::<u64>().max(1);
        if rereads > MAX_REREADS && round < MAX_ROUNDS && blocks.len() > REGROUPED_BLOCKS {
            return self.plan_regrouping(round, &tiles, rereads as usize * TASK_TILES, blocks);
        }
        let (mut groups, mut rest) = (Vec::new(), &tiles[..]);
        while !rest.is_empty() {
            let mut points = 0;
            let fits = |stats: &&TileStats| {
                points += stats.points;
                points <= TASK_SECTIONS * self.cuts.section_points
            };
            let group;
            (group, rest) = rest.split_at(rest.iter().take(TASK_TILES).take_while(fits).count().max(1));
            groups.push(group);
        }
        let (extent, method) = (source_cells(&self.params, self.facts.extent), self.method());
        let tasks = shuffle_inputs(&groups, blocks).zip(&groups).map(|(shuffle_input, group)| {
            let (inputs, cost) = (shuffle_input.blocks.clone(), group.iter().map(|stats| stats.points).sum());
            task(&TaskPayload::Add(AddTask { shuffle_input, extent, method }), inputs, cost, 0)
        });
        let tasks = Table::write(self.host, tasks)?;
        self.next(Step::Add, StageKind::Merge, tasks, 0)
    }

    /// Groups of `width` tiles are about as wide as a block, so each block is read about twice.
    fn plan_regrouping(
        self,
        round: u32,
        tiles: &[TileStats],
        width: usize,
        blocks: &[ShuffleBlock],
    ) -> Result<Output, TaskError> {
        let (groups, mut tasks) = (Vec::from_iter(tiles.chunks(width)), Vec::new());
        for ShuffleInput { tiles, blocks } in shuffle_inputs(&groups, blocks) {
            let mut bytes = 0;
            let ends_batch = |block: &ChunkRef| {
                bytes += block.size as usize;
                let is_full = bytes >= REGROUPED_BLOCKS * self.cuts.block_bytes;
                bytes = if is_full { 0 } else { bytes };
                is_full
            };
            for batch in blocks.split_inclusive(ends_batch) {
                let (shuffle_input, cost) = (
                    ShuffleInput { tiles: tiles.clone(), blocks: batch.to_vec() },
                    batch.iter().map(|block| u64::from(block.size) / 64).sum(),
                );
                tasks.push(task(&TaskPayload::Regroup(shuffle_input), batch.to_vec(), cost, 0));
            }
        }
        let (tasks, tiles) =
            (Table::write(self.host, tasks)?, Table::write(self.host, tiles.iter().copied())?);
        self.next(Step::Regroup { round, tiles }, StageKind::Merge, tasks, 0)
    }
}

fn warning_of_gaps(key: &Key, gaps: &Gaps) -> String {
    let (count, lines) = (gaps.count, Vec::from_iter(gaps.first.iter().map(u64::to_string)).join(", "));
    let more = if count > gaps.first.len() as u64 { " and more" } else { "" };
    match count {
        1 => format!("{key:?}: 1 row lacks x, y or z and is skipped, at line {lines}"),
        _ => format!("{key:?}: {count} rows lack x, y or z and are skipped, at lines {lines}{more}"),
    }
}

/// Which of the groups, which are in order and not empty, the block may have pieces for.
fn groups_of(block: &ShuffleBlock, groups: &[&[TileStats]]) -> Range<usize> {
    groups.partition_point(|group| group[group.len() - 1].tile < block.first)
        ..groups.partition_point(|group| group[0].tile <= block.last)
}

fn shuffle_inputs(groups: &[&[TileStats]], blocks: &[ShuffleBlock]) -> impl Iterator<Item = ShuffleInput> {
    let mut shuffle_inputs = Vec::from_iter(groups.iter().map(|group| ShuffleInput {
        tiles: group.iter().map(|stats| stats.tile).collect(),
        blocks: Vec::new(),
    }));
    for block in blocks {
        groups_of(block, groups).for_each(|index| shuffle_inputs[index].blocks.push(block.chunk));
    }
    shuffle_inputs.into_iter()
}
