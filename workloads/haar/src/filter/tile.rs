//! A part of a level, small enough to stay in cache: its wrapping 16-bit integrals and its contrasts.

use super::contrast::ColumnSums;
use super::layout::{TILE_COLUMNS, TILE_ROWS, TileLayout};
use super::shrink::Shrinker;
use crate::simd::{Aligned, MAX_LANES, Simd};
use crate::{GreyImage, Tap};

pub(super) struct Tile<S: Simd> {
    pub layout: TileLayout,
    pub integrals: Aligned,
    /// One for each window number.
    pub contrasts: Aligned,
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
            integrals: Aligned::new(layout.lanes()),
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
    pub fn fill(&mut self, simd: S, image: GreyImage<'_>, taps: &[Tap], rows: usize) {
        let layout = self.layout;
        let (window_height, row_lanes) = (layout.window.height as usize, layout.step * layout.run);
        let inner_height = window_height - 2;
        let ring = |y: usize| (1 + y % window_height) * row_lanes;
        self.rows = rows;
        self.column_sums.clear();
        for (y, &tap) in taps[..(rows - 1) * layout.step + window_height].iter().enumerate() {
            let row = ring(y);
            simd.run(
                #[inline(always)]
                || self.shrinker.row(simd, image, tap, &mut self.pixels[row..]),
            );
            simd.run(
                #[inline(always)]
                || {
                    self.integrate(simd, y + 1, row);
                    if layout.tilted && y > 0 {
                        self.integrate_tilted(simd, y + 1, [row, ring(y - 1)]);
                    }
                    let leaving = y.checked_sub(inner_height).map_or(0, ring);
                    self.column_sums.slide(&layout, self.lanes, &self.pixels[row..], &self.pixels[leaving..]);
                },
            );
            let top = y.checked_sub(inner_height).filter(|top| top % layout.step == 0);
            if let Some(window_row) = top.map(|top| top / layout.step).filter(|&row| row < rows) {
                let output = &mut self.contrasts[window_row * TILE_COLUMNS..];
                let output = &mut output[..self.columns.next_multiple_of(8)];
                simd.run(
                    #[inline(always)]
                    || self.column_sums.contrasts(simd, &layout, self.lanes, output),
                );
            }
        }
    }

    /// Writes row `y` of the upright integral from the pixels above it, which start at `row`.
    #[inline(always)]
    fn integrate(&mut self, simd: S, y: usize, row: usize) {
        let TileLayout { step, run, pitch, .. } = self.layout;
        let (above, output) = self.integrals[(y - 1) * pitch..].split_at_mut(pitch);
        let pixels = &self.pixels[row..];
        let mut carry = simd.splat(0);
        for lane in (0..self.lanes).step_by(S::LANES) {
            let first = simd.load(&pixels[lane..]);
            let group = if step == 2 { simd.add(first, simd.load(&pixels[run + lane..])) } else { first };
            let through = simd.prefix_sums(group);
            let before = simd.add(carry, simd.sub(through, group));
            carry = simd.add(carry, simd.broadcast_last(through));
            simd.store(&mut output[lane..], simd.add(simd.load(&above[lane..]), before));
            if step == 2 {
                let odd = simd.add(simd.load(&above[run + lane..]), simd.add(before, first));
                simd.store(&mut output[run + lane..], odd);
            }
        }
    }

    /// Writes row `y` of the tilted integral from the two rows of pixels above it, by the recurrence of
    /// [`crate::exact::Integrals`]. What it reads left of the first column cancels out of every rectangle.
    #[inline(always)]
    fn integrate_tilted(&mut self, simd: S, y: usize, rows: [usize; 2]) {
        let layout = self.layout;
        let start = y * layout.pitch + layout.step * layout.run;
        let (integrals, pixels) = (&mut self.integrals[..], &self.pixels[..]);
        for phase in 0..layout.step {
            // One more than the place of the column to the left, which can be -1.
            let left = layout.column(phase + layout.step - 1);
            let (own, right) = (layout.column(phase), layout.column(phase + 1));
            for lane in (0..self.lanes).step_by(S::LANES) {
                let above = start - layout.pitch + lane;
                let sides = simd
                    .add(simd.load(&integrals[above + left - 1..]), simd.load(&integrals[above + right..]));
                let overlap = simd.load(&integrals[above - layout.pitch + own..]);
                let [near, far] = [rows[0] + lane + left - 1, rows[1] + lane + left - 1];
                let pair = simd.add(simd.load(&pixels[near..]), simd.load(&pixels[far..]));
                simd.store(&mut integrals[start + own + lane..], simd.add(simd.sub(sides, overlap), pair));
            }
        }
    }
}

const _: () = assert!(TILE_COLUMNS.is_multiple_of(MAX_LANES));
