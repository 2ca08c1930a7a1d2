//! Applies the exact rules to the few windows that the filter leaves.

use crate::exact::{Integrals, Window};
use crate::resize::LevelPixels;
use crate::{Cascade, Level, Rect};

/// Windows whose corners lie in one cell of this many steps share their integrals, as hits come in clusters.
const CELL_COLUMNS: u32 = 8;
const CELL_ROWS: u32 = 4;

/// The stages that a window may fail, though the filter kept it. Stages 64 apart share a bit.
#[derive(Clone, Copy)]
pub(crate) struct Doubts(u64);

impl Doubts {
    pub const NONE: Self = Self(0);

    pub fn add(&mut self, stage: usize) {
        self.0 |= 1 << (stage % 64);
    }

    fn includes(self, stage: usize) -> bool {
        self.0 >> (stage % 64) & 1 == 1
    }
}

/// A window on a level that may be a hit.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    pub x: u32,
    pub y: u32,
    pub doubts: Doubts,
}

/// Judges the candidates of one level.
pub(crate) struct Judge<'a> {
    cascade: &'a Cascade,
    pixels: &'a LevelPixels<'a>,
    level: &'a Level,
    integrals: Integrals,
    /// The first and the last corner of the windows that the integrals cover.
    covered: Option<[(u32, u32); 2]>,
}

impl<'a> Judge<'a> {
    pub fn new(cascade: &'a Cascade, pixels: &'a LevelPixels<'a>, level: &'a Level) -> Self {
        Self { cascade, pixels, level, integrals: Integrals::default(), covered: None }
    }

    /// Adds the candidates that are hits.
    pub fn confirm(&mut self, candidates: &mut [Candidate], hits: &mut Vec<Rect>) {
        let step = self.level.step;
        let cell =
            |candidate: &Candidate| (candidate.y / (CELL_ROWS * step), candidate.x / (CELL_COLUMNS * step));
        candidates.sort_unstable_by_key(cell);
        for cluster in candidates.chunk_by(|a, b| cell(a) == cell(b)) {
            let (first, last) = cluster.iter().fold(((u32::MAX, u32::MAX), (0, 0)), |(first, last), c| {
                ((first.0.min(c.x), first.1.min(c.y)), (last.0.max(c.x), last.1.max(c.y)))
            });
            self.cover(first, last);
            for candidate in cluster {
                if self.passes(candidate) && !self.is_skipped(candidate.x, candidate.y) {
                    hits.push(self.level.hit_box(candidate.x, candidate.y));
                }
            }
        }
    }

    fn passes(&mut self, candidate: &Candidate) -> bool {
        let mut stages = self.cascade.stages().iter().enumerate();
        self.window(candidate.x, candidate.y).is_some_and(|window| {
            stages.all(|(index, stage)| !candidate.doubts.includes(index) || window.passes(stage))
        })
    }

    /// OpenCV skips the position after a window that it visits and the first stage rejects. In a run of
    /// such windows it visits every other one, so an odd run skips the window that follows.
    fn is_skipped(&mut self, x: u32, y: u32) -> bool {
        let (first_stage, step) = (&self.cascade.stages()[0], self.level.step);
        let is_rejected =
            |&column: &u32| self.window(column * step, y).is_some_and(|window| !window.passes(first_stage));
        (0..x / step).rev().take_while(is_rejected).count() % 2 == 1
    }

    fn window(&mut self, x: u32, y: u32) -> Option<Window<'_>> {
        let covers = |[first, last]: &[(u32, u32); 2]| {
            (first.0..=last.0).contains(&x) && (first.1..=last.1).contains(&y)
        };
        let (left, top) = match self.covered.filter(covers) {
            Some([first, _]) => first,
            None => self.cover((x.saturating_sub(CELL_COLUMNS * self.level.step), y), (x, y)),
        };
        Window::at(self.cascade, &self.integrals, (x - left) as usize, (y - top) as usize)
    }

    /// Integrates the windows from `first` to `last` and two to their left, and returns the block's corner.
    fn cover(&mut self, first: (u32, u32), last: (u32, u32)) -> (u32, u32) {
        let first = (first.0.saturating_sub(2 * self.level.step), first.1);
        let window = self.cascade.window();
        let (columns, rows) = (first.0..last.0 + window.width, first.1..last.1 + window.height);
        self.integrals.build(self.pixels, columns, rows, self.cascade.has_tilted_features());
        self.covered = Some([first, last]);
        first
    }
}
