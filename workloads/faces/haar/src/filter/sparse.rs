//! The later stages, run on surviving windows that are packed into full vectors again and again.

use super::dense::break_even;
use super::patch::Patch;
use super::stage::VectorStage;
use super::tile::Tile;
use crate::confirm::Doubts;
use crate::simd::{MAX_LANES, Simd};

/// The numbers of the windows that wait for each stage, and last of those that have been through all.
pub(super) struct Queues {
    queues: Vec<Vec<u32>>,
}

impl Queues {
    pub fn new(stages: usize) -> Self {
        Self { queues: vec![Vec::new(); stages + 1] }
    }

    #[inline(always)]
    pub fn extend(&mut self, stage: usize, windows: impl Iterator<Item = u32>) {
        windows.for_each(|window| self.queues[stage].push(window));
    }

    /// Fills `windows` from the queues of `stages`, in order, and counts those taken.
    fn take(&mut self, stages: std::ops::Range<usize>, windows: &mut [u32]) -> usize {
        let mut count = 0;
        for queue in &mut self.queues[stages] {
            let taken = queue.len().min(windows.len() - count);
            windows[count..count + taken].copy_from_slice(&queue[queue.len() - taken..]);
            queue.truncate(queue.len() - taken);
            count += taken;
            if count == windows.len() {
                break;
            }
        }
        count
    }
}

/// The places of the set bits.
#[inline(always)]
pub(super) fn lanes_in(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lane
    })
}

pub(super) struct Sparse<S: Simd> {
    may_pass: Vec<VectorStage>,
    may_fail: Vec<VectorStage>,
    /// For each stage, a vector with at most this many windows left after it is broken up.
    leave_at: Vec<u32>,
    slots: Vec<[S::Vector; 1]>,
}

impl<S: Simd> Sparse<S> {
    pub fn new(simd: S, may_pass: Vec<VectorStage>, may_fail: Vec<VectorStage>, patch_cost: usize) -> Self {
        // A load costs more here than on a tile, where four vectors share each offset.
        let later = may_pass[1..].iter().map(|next| break_even::<S>(next.cost() * 3 / 2, patch_cost));
        let leave_at = later.chain([0]).collect();
        let slots = may_pass.iter().chain(&may_fail).map(|stage| stage.slots).max().unwrap_or(0);
        Self { may_pass, may_fail, leave_at, slots: vec![[simd.splat(0)]; slots] }
    }

    /// Takes every queued window through its remaining stages.
    #[inline(always)]
    pub fn sift(&mut self, simd: S, tile: &Tile<S>, patch: &mut Patch, queues: &mut Queues) {
        let (stages, mut windows) = (self.may_pass.len(), [0; MAX_LANES]);
        for first_stage in 0..stages {
            while !queues.queues[first_stage].is_empty() {
                // Spare lanes take windows from later queues, which pass the stages between once more.
                let count = queues.take(first_stage..stages, &mut windows[..S::LANES]);
                let contrasts = patch.gather(simd, tile, &windows);
                let is_last_vector = count < S::LANES;
                let (mut alive, mut stage) = (u32::MAX >> (32 - count), first_stage);
                while stage < stages {
                    alive &=
                        self.may_pass[stage].keeps(simd, &patch.integrals, [0], [contrasts], &mut self.slots)
                            [0];
                    let leave_at = if is_last_vector { 0 } else { self.leave_at[stage] };
                    stage += 1;
                    if alive.count_ones() <= leave_at {
                        break;
                    }
                }
                queues.extend(stage, lanes_in(alive).map(|lane| windows[lane]));
            }
        }
    }

    /// Hands over each window that has been through every stage, with the stages that it may yet fail.
    #[inline(always)]
    pub fn finish(
        &mut self,
        simd: S,
        tile: &Tile<S>,
        patch: &mut Patch,
        queues: &mut Queues,
        mut survivor: impl FnMut(usize, Doubts),
    ) {
        let finished = &mut queues.queues[self.may_pass.len()];
        for windows in finished.chunks(S::LANES) {
            let mut padded = [0; MAX_LANES];
            padded[..windows.len()].copy_from_slice(windows);
            let contrasts = patch.gather(simd, tile, &padded);
            let mut doubts = [Doubts::NONE; MAX_LANES];
            for (index, stage) in self.may_fail.iter().enumerate() {
                let [doubted] = stage.keeps(simd, &patch.integrals, [0], [contrasts], &mut self.slots);
                lanes_in(doubted & u32::MAX >> (32 - windows.len())).for_each(|lane| doubts[lane].add(index));
            }
            windows.iter().zip(doubts).for_each(|(&window, doubts)| survivor(window as usize, doubts));
        }
        finished.clear();
    }
}
