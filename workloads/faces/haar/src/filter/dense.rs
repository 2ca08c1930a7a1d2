//! The first stages, run in place on vectors of neighbouring windows while enough of them are alive.

use super::contrast::FLAT_CONTRAST;
use super::layout::TILE_COLUMNS;
use super::sparse::{Queues, lanes_in};
use super::stage::VectorStage;
use super::tile::Tile;
use crate::simd::Simd;

/// By this stage few windows are left, so later ones are not compiled for tiles.
pub(super) const DENSE_STAGES: usize = 12;
/// The vectors that are judged together.
const BATCH: usize = 4;

/// A vector of neighbouring windows.
#[derive(Clone, Copy, Default)]
struct Group {
    first_window: u32,
    /// A bit for each lane that no stage has dropped.
    alive: u32,
}

pub(super) struct Dense<S: Simd> {
    stages: Vec<VectorStage>,
    /// For each stage, a group with at most this many windows left after it hands them to the queues.
    leave_at: Vec<u32>,
    groups: Vec<Group>,
    leaving: Vec<Group>,
    slots: Vec<[S::Vector; BATCH]>,
}

impl<S: Simd> Dense<S> {
    /// `patch_cost` is that of gathering a vector of windows.
    pub fn new(simd: S, stages: Vec<VectorStage>, patch_cost: usize) -> Self {
        let later = stages[1..].iter().map(|next| break_even::<S>(next.cost(), patch_cost));
        let leave_at = later.chain([S::LANES as u32]).collect();
        let slots = vec![[simd.splat(0); BATCH]; stages.iter().map(|stage| stage.slots).max().unwrap_or(0)];
        Self { stages, leave_at, groups: Vec::new(), leaving: Vec::new(), slots }
    }

    /// Drops most of a tile's windows, and queues each of the others for the stage that it has reached.
    #[inline(always)]
    pub fn sift(&mut self, simd: S, tile: &Tile<S>, queues: &mut Queues) {
        let mut count = self.start(simd, tile);
        let (integrals, all_contrasts) = (&tile.integrals[..], &tile.contrasts[..]);
        for (index, (stage, &leave_at)) in self.stages.iter().zip(&self.leave_at).enumerate() {
            self.groups[count..count + BATCH].fill(Group::default());
            let (mut staying, mut leaving) = (0, 0);
            for first in (0..count).step_by(BATCH) {
                let mut batch = [Group::default(); BATCH];
                batch.copy_from_slice(&self.groups[first..first + BATCH]);
                let (mut origins, mut contrasts) = ([0; BATCH], [simd.splat(0); BATCH]);
                for (place, group) in batch.iter().enumerate() {
                    origins[place] = tile.layout.origin(group.first_window as usize);
                    contrasts[place] = simd.load(&all_contrasts[group.first_window as usize..]);
                }
                let kept = stage.keeps(simd, integrals, origins, contrasts, &mut self.slots);
                // Both lists are always written, because a branch here cannot be predicted.
                for (group, kept) in batch.into_iter().zip(kept) {
                    let group = Group { alive: group.alive & kept, ..group };
                    let stays = group.alive.count_ones() > leave_at;
                    (self.groups[staying], self.leaving[leaving]) = (group, group);
                    staying += usize::from(stays);
                    leaving += usize::from(!stays & (group.alive != 0));
                }
            }
            for group in &self.leaving[..leaving] {
                queues.extend(index + 1, lanes_in(group.alive).map(|lane| group.first_window + lane as u32));
            }
            count = staying;
        }
    }

    /// Lists the groups that are not wholly flat, and counts them.
    #[inline(always)]
    fn start(&mut self, simd: S, tile: &Tile<S>) -> usize {
        let room = tile.rows * tile.columns.div_ceil(S::LANES) + BATCH;
        for list in [&mut self.groups, &mut self.leaving] {
            list.resize(room.max(list.len()), Group::default());
        }
        let mut count = 0;
        // Going down the tile, each group finds most of its integral in the first-level cache.
        for column in (0..tile.columns).step_by(S::LANES) {
            for row in 0..tile.rows {
                let window = row * TILE_COLUMNS + column;
                let inside = u32::MAX >> (32 - S::LANES.min(tile.columns - column));
                let contrasts = simd.load(&tile.contrasts[window..]);
                let alive = inside & simd.greater_bits(contrasts, simd.splat(FLAT_CONTRAST));
                self.groups[count] = Group { first_window: window as u32, alive };
                count += usize::from(alive != 0);
            }
        }
        count
    }
}

/// The most live lanes for which gathering them anew costs less than the dead lanes would waste.
pub(super) fn break_even<S: Simd>(work_ahead: usize, patch_cost: usize) -> u32 {
    (S::LANES * work_ahead / (work_ahead + patch_cost)) as u32
}
