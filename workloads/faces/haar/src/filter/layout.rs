//! Where the entries of an integral lie in memory.

use crate::simd::{BLOCK_LANES, MAX_LANES, Simd};
use crate::{Cascade, Size};

/// The most windows across one tile of a level.
pub(super) const TILE_COLUMNS: usize = 256;
/// The most windows down one tile. A tile's integral then fits a second-level cache.
pub(super) const TILE_ROWS: usize = 128;
/// The lanes in a cache line.
const LINE_LANES: usize = 32;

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

/// A tile's rows, where lanes are neighbouring windows.
///
/// Each row is dealt into one run for each remainder of x by the step, so that neighbouring windows are
/// adjacent at a step of 2 too. The tilted integral's runs follow the upright one's in the same row.
///
/// Where a cache line holds two vectors, an integral is stored twice over: each line has one vector and a
/// copy of the next. Then no load straddles two lines, which would take 1.6 times as long.
#[derive(Clone, Copy)]
pub(super) struct TileLayout {
    pub window: Size,
    pub tilted: bool,
    pub step: usize,
    /// The entries in a run.
    pub run: usize,
    /// The lanes in a row of integrals.
    pub pitch: usize,
    /// The bits of an entry's index that count twice, because vectors are stored twice.
    doubled_bits: usize,
}

impl TileLayout {
    pub fn new(cascade: &Cascade, step: usize, lanes: usize) -> Self {
        let (window, tilted) = (cascade.window(), cascade.has_tilted_features());
        let run = (TILE_COLUMNS + window.width as usize / step).next_multiple_of(MAX_LANES) + MAX_LANES;
        let doubled_bits = if 2 * lanes == LINE_LANES { !(lanes - 1) } else { 0 };
        let mut layout = Self { window, tilted, step, run, pitch: 0, doubled_bits };
        // An odd number of cache lines spreads a column over all the cache's sets.
        layout.pitch = layout.place(run * step * (1 + usize::from(tilted))) | LINE_LANES;
        layout
    }

    /// The index of column `x` among a row's entries.
    #[inline(always)]
    pub fn column(&self, x: usize) -> usize {
        if self.step == 2 { x % 2 * self.run + x / 2 } else { x }
    }

    /// Where in a row of integrals the vector that starts at this entry can be loaded.
    #[inline(always)]
    pub fn place(&self, entry: usize) -> usize {
        entry + (entry & self.doubled_bits)
    }

    /// Stores a vector of integrals. The copy of a run's first vector falls in the spare end of the run before.
    #[inline(always)]
    pub fn store<S: Simd>(&self, simd: S, integrals: &mut [i16], place: usize, vector: S::Vector) {
        simd.store(&mut integrals[place..], vector);
        if 2 * S::LANES == LINE_LANES {
            simd.store(&mut integrals[place - S::LANES..], vector);
        }
    }

    /// The origin of the window with this number. Each row of a tile takes [`TILE_COLUMNS`] numbers.
    #[inline(always)]
    pub fn origin(&self, window: usize) -> usize {
        window / TILE_COLUMNS * self.step * self.pitch + self.place(window % TILE_COLUMNS)
    }

    /// The rows of pixels in the largest tile, and one to spare.
    pub fn height(&self) -> usize {
        TILE_ROWS * self.step + self.window.height as usize + 1
    }
}

impl Layout for TileLayout {
    fn offset(&self, Corner { x, y, tilted }: Corner) -> usize {
        let entry = usize::from(tilted) * self.step * self.run + self.column(x as usize);
        y as usize * self.pitch + self.place(entry)
    }
}

/// The integrals of a vector of unrelated windows: a whole vector for each entry.
#[derive(Clone, Copy)]
pub(super) struct PatchLayout {
    /// The window's width, rounded up to whole blocks.
    pub width: usize,
    /// The window's height, rounded up to pairs of rows.
    pub height: usize,
    pub lanes: usize,
}

impl PatchLayout {
    pub fn new(window: Size, lanes: usize) -> Self {
        let width = (window.width as usize).next_multiple_of(BLOCK_LANES);
        Self { width, height: (window.height as usize).next_multiple_of(2), lanes }
    }

    /// The vectors in one integral.
    pub fn entries(&self) -> usize {
        (self.width + 1) * (self.height + 1)
    }
}

impl Layout for PatchLayout {
    fn offset(&self, Corner { x, y, tilted }: Corner) -> usize {
        (usize::from(tilted) * self.entries() + y as usize * (self.width + 1) + x as usize) * self.lanes
    }
}
