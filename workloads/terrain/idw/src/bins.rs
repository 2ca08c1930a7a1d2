//! Points sorted by cell, so that those of a stretch of a row lie together.

use std::ops::Range;

use crate::{CELL_UNITS, Extent, Point, Rect, Weighting};

/// Out of every cell's reach. It fills up a row that has an odd number of points.
pub(crate) const FILLER: Point = Point { x: i32::MAX, y: i32::MAX, z: 0.0 };

/// Points are weighed in pairs, and no pair spans two rows.
#[derive(Default)]
pub(crate) struct Bins {
    pub cells: Rect,
    /// Where each cell's points start, and where the last one's end.
    pub starts: Vec<u32>,
    pub points: Vec<Point>,
    /// The cells on whose centres points lie.
    pub centred: Vec<(i32, i32)>,
}

impl Bins {
    /// Points of one cell keep their order.
    pub fn fill(&mut self, points: &[Point]) {
        let cells = points.iter().copied().fold(Extent::EMPTY, Extent::with).cells();
        self.cells = cells;
        // Unsigned division is faster.
        let units_from = |edge: i32, units: i32| units.wrapping_sub(edge.wrapping_mul(CELL_UNITS)) as u32;
        let (width, side) = (cells.width() as u32, CELL_UNITS as u32);
        let index = |point: &Point| {
            (units_from(cells.south, point.y) / side * width + units_from(cells.west, point.x) / side)
                as usize
        };
        // Counted two places on, so that placing the points leaves the starts.
        self.starts.clear();
        self.starts.resize(cells.area() + 2, 0);
        let counts = &mut self.starts[2..];
        points.iter().for_each(|point| counts[index(point)] += 1);
        let mut total = 0;
        for row in self.starts[2..].chunks_mut(cells.width().max(1)) {
            for start in row.iter_mut() {
                total += *start;
                *start = total;
            }
            total = total.next_multiple_of(2);
            row[row.len() - 1] = total;
        }
        self.points.resize(total as usize, FILLER);
        self.centred.clear();
        let (nexts, sorted) = (&mut self.starts[1..], &mut self.points[..]);
        for point in points {
            let next = &mut nexts[index(point)];
            sorted[*next as usize] = *point;
            *next += 1;
            // The first test is nearly free, as it shares the index's division.
            if units_from(cells.west, point.x) % side == side / 2 && point.is_on_centre() {
                self.centred.push(point.cell());
            }
        }
        self.starts.pop();
        for end in self.starts.iter_mut().step_by(cells.width().max(1)).filter(|end| **end % 2 == 1) {
            self.points[*end as usize] = FILLER;
            *end += 1;
        }
    }

    #[inline(always)]
    pub fn pairs(&self) -> &[[Point; 2]] {
        self.points.as_chunks().0
    }

    /// For each row in turn, the pairs that hold all of its points that may reach the patch, which is one row high.
    #[inline(always)]
    pub fn near(&self, patch: Rect, weighting: &Weighting) -> impl Iterator<Item = Range<usize>> {
        let reach = patch.grown(weighting.margin());
        (reach.south.max(self.cells.south)..reach.north.min(self.cells.north)).map(move |row| {
            let half_width = weighting.half_widths[patch.south.abs_diff(row) as usize];
            self.start(patch.west - half_width, row) / 2..self.start(patch.east + half_width, row).div_ceil(2)
        })
    }

    /// Each row with its points.
    #[cfg(target_arch = "x86_64")]
    pub fn rows(&self) -> impl Iterator<Item = (i32, &[Point])> {
        let Rect { west, south, east, north } = self.cells;
        (south..north).map(move |row| (row, &self.points[self.start(west, row)..self.start(east, row)]))
    }

    #[inline(always)]
    fn start(&self, column: i32, row: i32) -> usize {
        self.starts[self.cells.index((column.max(self.cells.west).min(self.cells.east), row))] as usize
    }
}
