//! Points sorted by cell, so that those of a stretch of a row lie together.

use crate::{Point, Rect};

/// A point as the kernels take it.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Sample {
    pub x: f64,
    pub y: f64,
    pub z: f64,
}

#[derive(Default)]
pub(crate) struct Bins {
    pub cells: Rect,
    /// Where each cell's samples start, and where the last one's end.
    pub starts: Vec<u32>,
    pub samples: Vec<Sample>,
}

impl Bins {
    /// Points of one cell keep their order.
    pub fn fill(&mut self, points: &[Point]) {
        let cells = Rect::around(points.iter().map(|point| point.cell()));
        self.cells = cells;
        // Counted two places on, so that placing the points leaves the starts.
        self.starts.clear();
        self.starts.resize(cells.area() + 2, 0);
        points.iter().for_each(|point| self.starts[cells.index(point.cell()) + 2] += 1);
        let mut total = 0;
        for start in &mut self.starts {
            total += *start;
            *start = total;
        }
        self.samples.resize(points.len(), Sample::default());
        for point in points {
            let next = &mut self.starts[cells.index(point.cell()) + 1];
            self.samples[*next as usize] = Sample { x: point.x.into(), y: point.y.into(), z: point.z.into() };
            *next += 1;
        }
        self.starts.pop();
    }

    /// The samples of a row that it has, from column `west` up to `east`.
    #[inline(always)]
    pub fn stretch(&self, row: i32, west: i32, east: i32) -> &[Sample] {
        let start = |column: i32| {
            self.starts[self.cells.index((column.max(self.cells.west).min(self.cells.east), row))] as usize
        };
        &self.samples[start(west)..start(east)]
    }
}
