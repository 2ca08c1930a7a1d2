//! How far a point reaches, and how its weight falls.

use crate::{CELL_UNITS, Rect, TILE_SIDE};

#[derive(Clone, Debug)]
pub struct Weighting {
    /// In units. A point counts if it is nearer.
    pub(crate) radius_squared: f64,
    pub(crate) power: f64,
    /// By rows away, how many columns away a cell may hold a point that counts.
    pub(crate) half_widths: Vec<i32>,
}

impl Weighting {
    /// A point then reaches no further than the next tile, and its place fits an `i32`.
    pub const MAX_RADIUS_CELLS: f64 = TILE_SIDE as f64;
    /// No weight then underflows.
    pub const MAX_POWER: f64 = 16.0;

    /// `None` outside the limits.
    pub fn new(radius_cells: f64, power: f64) -> Option<Self> {
        if !(0.0..=Self::MAX_RADIUS_CELLS).contains(&radius_cells)
            || !(0.0..=Self::MAX_POWER).contains(&power)
        {
            return None;
        }
        let radius = (radius_cells * f64::from(CELL_UNITS)).round();
        let least_squared = |cells: i32| {
            let distance = (f64::from(cells) - 0.5).max(0.0) * f64::from(CELL_UNITS);
            distance * distance
        };
        let furthest = |across: f64| {
            (1..).take_while(|&cells| least_squared(cells) + across < radius * radius).count() as i32
        };
        let half_widths = (0..=furthest(0.0)).map(|rows| furthest(least_squared(rows))).collect();
        Some(Self { radius_squared: radius * radius, power, half_widths })
    }

    /// How many cells beyond its own a point reaches.
    pub fn margin(&self) -> i32 {
        self.half_widths.len() as i32 - 1
    }

    /// The cells of the tile that points in these cells reach.
    pub fn reach(&self, homes: Rect) -> Rect {
        homes.grown(self.margin()).within(Rect::TILE)
    }

    /// A whole power needs only operations that every device rounds alike.
    pub(crate) fn whole_power(&self) -> Option<u32> {
        (self.power.fract() == 0.0).then_some(self.power as u32)
    }
}
