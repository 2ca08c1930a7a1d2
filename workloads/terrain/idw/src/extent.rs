//! How far some points spread. It is kept in units, so that only its corners are divided into cells.

use crate::{Point, Rect};

#[derive(Clone, Copy)]
pub struct Extent {
    low: Point,
    high: Point,
}

impl Extent {
    pub const EMPTY: Self = Self {
        low: Point { x: i32::MAX, y: i32::MAX, z: 0.0 },
        high: Point { x: i32::MIN, y: i32::MIN, z: 0.0 },
    };

    #[inline]
    pub fn with(self, Point { x, y, .. }: Point) -> Self {
        let Self { low, high } = self;
        Self {
            low: Point { x: low.x.min(x), y: low.y.min(y), ..low },
            high: Point { x: high.x.max(x), y: high.y.max(y), ..high },
        }
    }

    /// The least rectangle that holds the points' cells.
    pub fn cells(self) -> Rect {
        let corners = [self.low, self.high].into_iter().filter(|_| self.low.x <= self.high.x);
        Rect::around(corners.map(Point::cell))
    }
}
