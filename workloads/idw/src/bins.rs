//! Points sorted by cell, so that those of a stretch of a row lie together.

use std::ops::Range;

use crate::{Point, Rect, Weighting};

/// A point as the kernels take it.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Sample {
    pub x: f64,
    pub y: f64,
    pub z: f64,
}

/// Out of every cell's reach. It fills up a row that has an odd number of samples.
const FILLER: Sample = Sample { x: i32::MAX as f64, y: i32::MAX as f64, z: 0.0 };

/// Samples are weighed in pairs, and no pair spans two rows.
#[derive(Default)]
pub(crate) struct Bins {
    pub cells: Rect,
    /// Where each cell's samples start, and where the last one's end.
    pub starts: Vec<u32>,
    pub samples: Vec<Sample>,
    /// The cells on whose centres points lie.
    pub centred: Vec<(i32, i32)>,
}

impl Bins {
    /// Points of one cell keep their order.
    pub fn fill(&mut self, points: &[Point]) {
        let cells = Point::cells_of(points.iter().copied());
        self.cells = cells;
        // Counted two places on, so that placing the points leaves the starts.
        self.starts.clear();
        self.starts.resize(cells.area() + 2, 0);
        points.iter().for_each(|point| self.starts[cells.index(point.cell()) + 2] += 1);
        let mut total = 0;
        for row in self.starts[2..].chunks_mut(cells.width().max(1)) {
            for start in row.iter_mut() {
                total += *start;
                *start = total;
            }
            total = total.next_multiple_of(2);
            row[row.len() - 1] = total;
        }
        self.samples.resize(total as usize, FILLER);
        self.centred.clear();
        for point in points {
            let next = &mut self.starts[cells.index(point.cell()) + 1];
            self.samples[*next as usize] = Sample { x: point.x.into(), y: point.y.into(), z: point.z.into() };
            *next += 1;
            if point.is_on_centre() {
                self.centred.push(point.cell());
            }
        }
        self.starts.pop();
        for end in self.starts.iter_mut().step_by(cells.width().max(1)).filter(|end| **end % 2 == 1) {
            self.samples[*end as usize] = FILLER;
            *end += 1;
        }
    }

    #[inline(always)]
    pub fn pairs(&self) -> &[[Sample; 2]] {
        self.samples.as_chunks().0
    }

    /// For each row in turn, the pairs that hold all of its samples that may reach the patch.
    #[inline(always)]
    pub fn near(&self, patch: Rect, weighting: &Weighting) -> impl Iterator<Item = Range<usize>> {
        self.rows_near(patch, weighting).map(move |row| {
            let half_width =
                weighting.half_widths[(patch.south - row).max(row + 1 - patch.north).max(0) as usize];
            self.start(patch.west - half_width, row) / 2..self.start(patch.east + half_width, row).div_ceil(2)
        })
    }

    #[cfg(target_arch = "x86_64")]
    pub fn pairs_of_rows_near(&self, patch: Rect, weighting: &Weighting) -> Range<usize> {
        let (Rect { west, east, .. }, rows) = (self.cells, self.rows_near(patch, weighting));
        if rows.is_empty() {
            0..0
        } else {
            self.start(west, rows.start) / 2..self.start(east, rows.end - 1) / 2
        }
    }

    #[inline(always)]
    fn rows_near(&self, patch: Rect, weighting: &Weighting) -> Range<i32> {
        let reach = patch.grown(weighting.margin());
        reach.south.max(self.cells.south)..reach.north.min(self.cells.north)
    }

    #[inline(always)]
    fn start(&self, column: i32, row: i32) -> usize {
        self.starts[self.cells.index((column.max(self.cells.west).min(self.cells.east), row))] as usize
    }
}
