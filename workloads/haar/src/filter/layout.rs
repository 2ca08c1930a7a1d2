//! Where the entries of an integral lie in memory.

use crate::simd::MAX_LANES;
use crate::{Cascade, Size};

/// The most windows across one tile of a level.
pub(super) const TILE_COLUMNS: usize = 256;
/// The most windows down one tile. A tile's integral then fits a second-level cache.
pub(super) const TILE_ROWS: usize = 128;

/// An entry of the upright or the tilted integral, placed from a window's top left corner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Corner {
    pub x: u32,
    pub y: u32,
    pub tilted: bool,
}

/// A way to store integrals so that one load gives the same corner of a vector of windows.
pub(super) trait Layout {
    /// How many lanes past the window's origin the corner is.
    fn offset(&self, corner: Corner) -> usize;
}

/// A tile's integrals, where lanes are neighbouring windows.
///
/// Each row is dealt into one run for each remainder of x by the step, so that neighbouring windows are
/// adjacent at a step of 2 too. The tilted integral's runs follow in the same row.
#[derive(Clone, Copy)]
pub(super) struct TileLayout {
    pub window: Size,
    pub tilted: bool,
    pub step: usize,
    /// The lanes in a run.
    pub run: usize,
    /// The lanes in a row.
    pub pitch: usize,
}

impl TileLayout {
    pub fn new(cascade: &Cascade, step: usize) -> Self {
        let (window, tilted) = (cascade.window(), cascade.has_tilted_features());
        let run = (TILE_COLUMNS + window.width as usize / step).next_multiple_of(MAX_LANES) + MAX_LANES;
        // An odd number of cache lines spreads a column over all the cache's sets.
        let pitch = (run * step * (1 + usize::from(tilted))) | MAX_LANES;
        Self { window, tilted, step, run, pitch }
    }

    /// The place of column `x` in a row.
    #[inline(always)]
    pub fn column(&self, x: usize) -> usize {
        if self.step == 2 { x % 2 * self.run + x / 2 } else { x }
    }

    /// The origin of the window with this number. Each row of a tile takes [`TILE_COLUMNS`] numbers.
    #[inline(always)]
    pub fn origin(&self, window: usize) -> usize {
        window / TILE_COLUMNS * self.step * self.pitch + window % TILE_COLUMNS
    }

    /// The lanes that the largest tile takes.
    pub fn lanes(&self) -> usize {
        (TILE_ROWS * self.step + self.window.height as usize + 1) * self.pitch
    }
}

impl Layout for TileLayout {
    fn offset(&self, Corner { x, y, tilted }: Corner) -> usize {
        y as usize * self.pitch + usize::from(tilted) * self.step * self.run + self.column(x as usize)
    }
}

/// The integrals of a vector of unrelated windows: a whole vector for each entry.
#[derive(Clone, Copy)]
pub(super) struct PatchLayout {
    pub window: Size,
    pub lanes: usize,
}

impl Layout for PatchLayout {
    fn offset(&self, Corner { x, y, tilted }: Corner) -> usize {
        let row = u32::from(tilted) * (self.window.height + 1) + y;
        (row * (self.window.width + 1) + x) as usize * self.lanes
    }
}
