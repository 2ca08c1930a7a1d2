//! A part of a level, small enough to stay in cache: its pixels, wrapping 16-bit integrals and contrasts.

use super::contrast::ColumnSums;
use super::layout::{TILE_COLUMNS, TILE_ROWS, TileLayout};
use super::shrink::Shrinker;
use crate::simd::{Aligned, Simd};
use crate::{GreyImage, Tap};

pub(super) struct Tile<S: Simd> {
    pub layout: TileLayout,
    pub integrals: Aligned,
    /// One for each window number.
    pub contrasts: Aligned,
    /// For every row that a window starts on, and in plain order, each pixel plus 256 times the one below.
    pub pairs: Aligned,
    /// Windows across.
    pub columns: usize,
    /// Windows down.
    pub rows: usize,
    /// The lanes of each run that are in use.
    lanes: usize,
    shrinker: Shrinker<S>,
    /// A row of zeros, then the last rows of pixels in a ring as high as a window.
    pixels: Aligned,
    column_sums: ColumnSums,
}

impl<S: Simd> Tile<S> {
    pub fn new(layout: TileLayout) -> Self {
        Self {
            layout,
            integrals: Aligned::new((layout.height() + 1) * layout.pitch),
            pairs: Aligned::new((layout.height() + 1) * layout.run),
            contrasts: Aligned::new(TILE_COLUMNS * TILE_ROWS),
            columns: 0,
            rows: 0,
            lanes: 0,
            shrinker: Shrinker::new(),
            pixels: Aligned::new((layout.window.height as usize + 1) * layout.step * layout.run),
            column_sums: ColumnSums::new(&layout),
        }
    }

    /// Moves to `columns` windows across, whose pixels start at the first of `taps`.
    pub fn set_columns(&mut self, simd: S, image: GreyImage<'_>, taps: &[Tap], columns: usize) {
        self.columns = columns;
        self.lanes =
            (columns + self.layout.window.width as usize / self.layout.step).next_multiple_of(S::LANES);
        simd.run(
            #[inline(always)]
            || self.shrinker.aim(simd, &self.layout, taps, self.lanes, image.size().width),
        );
    }

    /// Fills the tile with `rows` windows down, whose pixels start at the first of `taps`.
    #[inline(always)]
    pub fn fill(&mut self, simd: S, image: GreyImage<'_>, taps: &[Tap], rows: usize) {
        let layout = self.layout;
        let (window_height, row_lanes) = (layout.window.height as usize, layout.step * layout.run);
        let ring = |y: usize| (1 + y % window_height) * row_lanes;
        self.rows = rows;
        self.column_sums.clear();
        for y in 0..(rows - 1) * layout.step + window_height.next_multiple_of(2) {
            let row = ring(y);
            self.shrinker.row(simd, image, taps[y.min(taps.len() - 1)], &mut self.pixels[row..]);
            self.integrate(simd, y + 1, row);
            if y > 0 && layout.tilted {
                self.integrate_tilted(simd, y + 1, [row, ring(y - 1)]);
            }
            if y > 0 && (y - 1) % layout.step == 0 {
                self.pair(y - 1, [ring(y - 1), row]);
            }
            // The row that leaves the sums is the top one of the windows that they then describe.
            let top = y.checked_sub(window_height - 2);
            let leaving = &self.pixels[top.map_or(0, ring)..];
            self.column_sums.slide(&layout, self.lanes, &self.pixels[row..], leaving);
            if let Some(top) = top.filter(|top| top % layout.step == 0 && top / layout.step < rows) {
                let output = &mut self.contrasts[top / layout.step * TILE_COLUMNS..];
                let output = &mut output[..self.columns.next_multiple_of(S::LANES)];
                self.column_sums.contrasts(simd, &layout, self.lanes, output);
            }
        }
    }

    /// The index in [`Self::pairs`] of the top left pixel of the window with this number.
    #[inline(always)]
    pub fn first_pair(&self, window: u32) -> u32 {
        let (row, column) = (window / TILE_COLUMNS as u32, window % TILE_COLUMNS as u32);
        (row * self.layout.run as u32 + column) * self.layout.step as u32
    }

    /// Writes the pairs of row `y`, from the pixels that start at `rows`.
    #[inline(always)]
    fn pair(&mut self, y: usize, rows: [usize; 2]) {
        let TileLayout { step, run, .. } = self.layout;
        let output = &mut self.pairs[y * run..][..step * self.lanes];
        let pairs = |start: usize| {
            let [upper, lower] = [&self.pixels[rows[0] + start..], &self.pixels[rows[1] + start..]];
            upper.iter().zip(lower).map(|(upper, lower)| upper | lower << 8)
        };
        if step == 2 {
            for (output, (even, odd)) in output.as_chunks_mut().0.iter_mut().zip(pairs(0).zip(pairs(run))) {
                *output = [even, odd];
            }
        } else {
            output.iter_mut().zip(pairs(0)).for_each(|(output, pair)| *output = pair);
        }
    }

    /// Writes row `y` of the upright integral from the pixels above it, which start at `row`.
    #[inline(always)]
    fn integrate(&mut self, simd: S, y: usize, row: usize) {
        let layout @ TileLayout { step, run, pitch, .. } = self.layout;
        let (integrals, pixels) = (&mut self.integrals[(y - 1) * pitch..], &self.pixels[row..]);
        let mut state = simd.splat(0);
        for lane in (0..self.lanes).step_by(S::LANES) {
            let first = simd.load(&pixels[lane..]);
            let group = if step == 2 { simd.add(first, simd.load(&pixels[run + lane..])) } else { first };
            let through = simd.prefix_sums(group);
            let before = simd.add(state, simd.sub(through, group));
            state = simd.add(state, simd.broadcast_last(through));
            let above = layout.place(lane);
            let sums = simd.add(simd.load(&integrals[above..]), before);
            layout.store(simd, integrals, above + pitch, sums);
            if step == 2 {
                let above = layout.place(run + lane);
                let sums = simd.add(simd.load(&integrals[above..]), simd.add(before, first));
                layout.store(simd, integrals, above + pitch, sums);
            }
        }
    }

    /// Writes row `y` of the tilted integral from the two rows of pixels above it, by the recurrence of
    /// [`crate::exact::Integrals`]. What it reads left of the first column cancels out of every rectangle.
    #[inline(always)]
    fn integrate_tilted(&mut self, simd: S, y: usize, rows: [usize; 2]) {
        let layout @ TileLayout { step, run, pitch, .. } = self.layout;
        let (integrals, pixels) = (&mut self.integrals[(y - 2) * pitch..], &self.pixels[..]);
        for phase in 0..step {
            // One more than the index of the column to the left, which can be -1.
            let left = layout.column(phase + step - 1);
            let (own, right) = (layout.column(phase), layout.column(phase + 1));
            for lane in (0..self.lanes).step_by(S::LANES) {
                let place = |column: usize| layout.place(step * run + lane + column - 1);
                let above = &integrals[pitch..];
                let sides = simd.add(simd.load(&above[place(left)..]), simd.load(&above[place(right + 1)..]));
                let overlap = simd.load(&integrals[place(own + 1)..]);
                let [near, far] = [rows[0] + lane + left - 1, rows[1] + lane + left - 1];
                let pair = simd.add(simd.load(&pixels[near..]), simd.load(&pixels[far..]));
                let sums = simd.add(simd.sub(sides, overlap), pair);
                layout.store(simd, integrals, 2 * pitch + place(own + 1), sums);
            }
        }
    }
}
