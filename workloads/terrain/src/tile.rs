//! The squares of cells by which points are gathered.

use std::cmp::Ordering;

use mesh_idw::{Rect, TILE_SIDE};
use serde::{Deserialize, Serialize};

/// Tiles sort along a Z-shaped curve, so that a run of them lies close together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    pub column: i32,
    pub row: i32,
}

impl Tile {
    /// Its south-west cell.
    pub fn corner(self) -> (i32, i32) {
        (self.column * TILE_SIDE, self.row * TILE_SIDE)
    }

    pub fn cells(self) -> Rect {
        Rect::TILE.moved(self.corner())
    }
}

impl Ord for Tile {
    fn cmp(&self, other: &Self) -> Ordering {
        // The axis that differs in the higher bit decides.
        if (self.column ^ other.column).leading_zeros() < (self.row ^ other.row).leading_zeros() {
            self.column.cmp(&other.column)
        } else {
            self.row.cmp(&other.row)
        }
    }
}

impl PartialOrd for Tile {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_aligned_run_of_sixteen_is_a_square() {
        let mut tiles = Vec::from_iter(
            Rect::sized(16, 16).moved((-8, -8)).cells().map(|(column, row)| Tile { column, row }),
        );
        tiles.sort();
        assert!(
            tiles.iter().enumerate().all(|(index, tile)| tiles[index + 1..].iter().all(|later| tile < later))
        );
        for run in tiles.chunks(16) {
            assert_eq!(Rect::around(run.iter().map(|tile| (tile.column, tile.row))).area(), 16);
        }
    }
}
