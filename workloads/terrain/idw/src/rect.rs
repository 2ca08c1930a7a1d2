//! Rectangles of cells.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::TILE_SIDE;

/// The cells from `west` and `south` up to, but not including, `east` and `north`. Arrays over one run row by row
/// from the south.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(C)]
pub struct Rect {
    pub west: i32,
    pub south: i32,
    pub east: i32,
    pub north: i32,
}

impl Rect {
    pub const EMPTY: Self = Self::sized(0, 0);
    pub const TILE: Self = Self::sized(TILE_SIDE, TILE_SIDE);

    pub const fn sized(width: i32, height: i32) -> Self {
        Self { west: 0, south: 0, east: width, north: height }
    }

    #[inline]
    pub fn of_cell((x, y): (i32, i32)) -> Self {
        Self { west: x, south: y, east: x + 1, north: y + 1 }
    }

    /// The least rectangle that holds the cells.
    pub fn around(cells: impl Iterator<Item = (i32, i32)>) -> Self {
        let inverted = Self { west: i32::MAX, south: i32::MAX, east: i32::MIN, north: i32::MIN };
        cells.fold(inverted, |so_far, cell| so_far.spanning(Self::of_cell(cell))).or_empty()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.west >= self.east || self.south >= self.north
    }

    #[inline]
    pub fn width(self) -> usize {
        self.east.abs_diff(self.west) as usize
    }

    #[inline]
    pub fn height(self) -> usize {
        self.north.abs_diff(self.south) as usize
    }

    #[inline]
    pub fn area(self) -> usize {
        self.width() * self.height()
    }

    #[inline]
    pub fn contains(self, (x, y): (i32, i32)) -> bool {
        (self.west..self.east).contains(&x) && (self.south..self.north).contains(&y)
    }

    /// Where a cell that it contains lies in an array over it.
    #[inline]
    pub fn index(self, (x, y): (i32, i32)) -> usize {
        (y - self.south) as usize * self.width() + (x - self.west) as usize
    }

    #[inline]
    pub fn cells(self) -> impl Iterator<Item = (i32, i32)> {
        (self.south..self.north).flat_map(move |y| (self.west..self.east).map(move |x| (x, y)))
    }

    /// Where each row of `part`, which it contains, lies in an array over it.
    #[inline]
    pub fn rows_of(self, part: Self) -> impl DoubleEndedIterator<Item = Range<usize>> {
        (part.south..part.north)
            .map(move |y| self.index((part.west, y)))
            .map(move |start| start..start + part.width())
    }

    #[inline]
    pub fn grown(self, by: i32) -> Self {
        let Self { west, south, east, north } = self;
        if self.is_empty() {
            Self::EMPTY
        } else {
            Self { west: west - by, south: south - by, east: east + by, north: north + by }
        }
    }

    pub fn moved(self, (x, y): (i32, i32)) -> Self {
        Self { west: self.west + x, south: self.south + y, east: self.east + x, north: self.north + y }
    }

    /// The same rectangle, counted in cells `factor` times as small.
    #[inline]
    pub fn scaled(self, factor: i32) -> Self {
        Self {
            west: self.west * factor,
            south: self.south * factor,
            east: self.east * factor,
            north: self.north * factor,
        }
    }

    /// The squares of `side` cells that it touches.
    pub fn squares(self, side: i32) -> Self {
        if self.is_empty() {
            return Self::EMPTY;
        }
        let [west, south, east, north] =
            [self.west, self.south, self.east - 1, self.north - 1].map(|cell| cell.div_euclid(side));
        Self { west, south, east: east + 1, north: north + 1 }
    }

    pub fn union(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => self.spanning(other),
        }
    }

    pub fn within(self, other: Self) -> Self {
        Self {
            west: self.west.max(other.west),
            south: self.south.max(other.south),
            east: self.east.min(other.east),
            north: self.north.min(other.north),
        }
        .or_empty()
    }

    #[inline]
    fn spanning(self, other: Self) -> Self {
        Self {
            west: self.west.min(other.west),
            south: self.south.min(other.south),
            east: self.east.max(other.east),
            north: self.north.max(other.north),
        }
    }

    fn or_empty(self) -> Self {
        if self.is_empty() { Self::EMPTY } else { self }
    }
}
