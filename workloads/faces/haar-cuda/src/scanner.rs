//! Owns the device's memory, and runs the kernels over one pass at a time.

use std::ops::Range;

use mesh_cuda::{BLOCK_THREADS, DeviceBuffer, MirroredBuffer, PinnedBuffer, Result, Stream, WARP_THREADS};
use mesh_haar::{Cascade, Size};

use crate::layout::{Node, Pass, Stage, Strip, Survivor, flatten};
use crate::strips::PassPlan;

/// Survivors are packed together before each of these stages. Of a photo's windows, about 39% enter stage 1,
/// 13% stage 3 and 0.4% stage 10, from which on each has a warp to itself.
const GROUP_STARTS: [u32; 5] = [1, 2, 4, 7, 10];
const FIRST_LATE_STAGE: u32 = GROUP_STARTS[GROUP_STARTS.len() - 1];

pub struct Scanner {
    stream: Stream,
    window: Size,
    has_tilted_features: bool,
    /// The stages of each group after stage 0, which is a group of its own.
    later_groups: Vec<Range<u32>>,
    stages: MirroredBuffer<Stage>,
    nodes: MirroredBuffer<Node>,
    strips: MirroredBuffer<Strip>,
    taps: MirroredBuffer<u32>,
    sums: DeviceBuffer<u32>,
    squares: DeviceBuffer<u32>,
    tilted: DeviceBuffer<u32>,
    /// Group N leaves its survivors in list N % 2. Each list has room for every window, so none overflows.
    survivors: [DeviceBuffer<Survivor>; 2],
    counts: DeviceBuffer<u32>,
    host_counts: PinnedBuffer<u32>,
    hits: PinnedBuffer<Survivor>,
}

impl Scanner {
    pub fn new(stream: &Stream, cascade: &Cascade) -> Result<Self> {
        let (stages, nodes) = flatten(cascade);
        let stage_count = stages.len() as u32;
        let ends = GROUP_STARTS.into_iter().skip(1).chain([stage_count]);
        let groups = GROUP_STARTS.into_iter().zip(ends).map(|(start, end)| start..end.min(stage_count));
        let mut scanner = Self {
            stream: stream.clone(),
            window: cascade.window(),
            has_tilted_features: cascade.has_tilted_features(),
            later_groups: groups.filter(|stages| !stages.is_empty()).collect(),
            stages: MirroredBuffer::new(stream),
            nodes: MirroredBuffer::new(stream),
            strips: MirroredBuffer::new(stream),
            taps: MirroredBuffer::new(stream),
            sums: DeviceBuffer::new(stream),
            squares: DeviceBuffer::new(stream),
            tilted: DeviceBuffer::new(stream),
            survivors: [DeviceBuffer::new(stream), DeviceBuffer::new(stream)],
            counts: DeviceBuffer::new(stream),
            host_counts: PinnedBuffer::new(stream),
            hits: PinnedBuffer::new(stream),
        };
        scanner.stages.send(&stages)?;
        scanner.nodes.send(&nodes)?;
        Ok(scanner)
    }

    /// Queues a pass, and the copy back of up to `expected_hits`. The hits of the pass before are lost.
    ///
    /// # Safety
    /// `plan` was made for this cascade's window, and `pixels` holds each of its images where it says.
    pub unsafe fn start(
        &mut self,
        plan: &PassPlan,
        pixels: &DeviceBuffer<u8>,
        expected_hits: u32,
    ) -> Result<()> {
        let pass = Pass { pixels: pixels.address(), ..self.prepare(plan)? };
        let launch = |kernel, threads: u32, width: u32, pass: &Pass| {
            // SAFETY: `Pass` mirrors the kernels' struct. `prepare` sized every buffer for `plan`, whose strips
            // lie in their images, and a `Cascade` keeps its rectangles in its window.
            unsafe { self.stream.launch(kernel, u64::from(threads) * u64::from(width), pass) }
        };
        launch("haar_sum_columns", plan.columns, 1, &pass)?;
        launch("haar_sum_rows", plan.rows, WARP_THREADS, &pass)?;
        if self.has_tilted_features {
            launch("haar_sum_tilted", pass.strip_count, BLOCK_THREADS, &pass)?;
        }
        launch("haar_first_stage", plan.window_rows, WARP_THREADS, &pass)?;
        // The counts stay on the device, so that no group waits for the host. The grids allow for the most.
        for (group, stages) in (1..).zip(&self.later_groups) {
            let [entering, leaving] = [group - 1, group].map(|group| self.survivors[group % 2].address());
            let (first_stage, end_stage) = (stages.start, stages.end);
            let pass = Pass { entering, leaving, group: group as u32, first_stage, end_stage, ..pass };
            let kernel =
                if first_stage < FIRST_LATE_STAGE { "haar_early_stages" } else { "haar_late_stages" };
            launch(kernel, plan.windows, 1, &pass)?;
        }
        let last_group = self.later_groups.len();
        self.host_counts.download(&self.counts, last_group + 1)?;
        self.hits.download(&self.survivors[last_group % 2], expected_hits.min(plan.windows) as usize)
    }

    /// Waits for the pass, and returns all of its hits, in no fixed order.
    pub fn finish(&mut self) -> Result<&[Survivor]> {
        let count = self.host_counts.read()?.last().map_or(0, |&count| count as usize);
        if count > self.hits.len() {
            self.hits.download(&self.survivors[self.later_groups.len() % 2], count)?;
        }
        Ok(&self.hits.read()?[..count])
    }

    fn prepare(&mut self, plan: &PassPlan) -> Result<Pass> {
        self.sums.reserve(plan.cells as usize)?;
        self.squares.reserve(plan.cells as usize)?;
        self.tilted.reserve(if self.has_tilted_features { plan.cells as usize } else { 0 })?;
        self.survivors.iter_mut().try_for_each(|list| list.reserve(plan.windows as usize))?;
        self.counts.zero(self.later_groups.len() + 1)?;
        Ok(Pass {
            taps: self.taps.send(&plan.taps)?,
            strips: self.strips.send(&plan.strips)?,
            nodes: self.nodes.device.address(),
            stages: self.stages.device.address(),
            sums: self.sums.address(),
            squares: self.squares.address(),
            tilted: self.tilted.address(),
            leaving: self.survivors[0].address(),
            counts: self.counts.address(),
            strip_count: plan.strips.len() as u32,
            columns: plan.columns,
            rows: plan.rows,
            window_rows: plan.window_rows,
            window_width: self.window.width,
            window_height: self.window.height,
            ..Pass::default()
        })
    }
}
