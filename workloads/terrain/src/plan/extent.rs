//! Where the survey lies, leaving out stray points.

use std::collections::BTreeMap;

use mesh_idw::{Rect, TILE_SIDE};

use crate::payload::TileStats;

/// Points this many metres apart are always of one group.
const LINK: f64 = 1000.0;
/// A group is stray if it has at most the first number of points, and the largest has the second times as many.
const STRAY_RULES: [(u64, u64); 2] = [(100, 10), (u64::MAX, 10_000)];

/// Some points, and the cells around them.
#[derive(Clone, Copy, Default)]
pub struct Group {
    pub points: u64,
    pub cells: Rect,
}

impl Group {
    fn with(self, other: Self) -> Self {
        Self { points: self.points + other.points, cells: self.cells.union(other.cells) }
    }
}

/// The survey and its strays, for cells of `cell` metres.
pub fn split(tiles: &[TileStats], cell: f64) -> (Group, Group) {
    let side = (LINK / (cell * f64::from(TILE_SIDE))).ceil().max(1.0) as i32;
    let mut squares = BTreeMap::<_, Group>::new();
    for &TileStats { tile, points, cells } in tiles.iter().filter(|stats| stats.points > 0) {
        let square = squares.entry((tile.column.div_euclid(side), tile.row.div_euclid(side))).or_default();
        *square = square.with(Group { points, cells: cells.moved(tile.corner()) });
    }
    let mut groups = Vec::new();
    while let Some((start, mut group)) = squares.pop_first() {
        let mut frontier = vec![start];
        while let Some(square) = frontier.pop() {
            for (neighbour, more) in
                Rect::of_cell(square).grown(1).cells().filter_map(|square| squares.remove_entry(&square))
            {
                group = group.with(more);
                frontier.push(neighbour);
            }
        }
        groups.push(group);
    }
    let largest = groups.iter().map(|group| group.points).max().unwrap_or(0);
    let bounds = groups
        .iter()
        .filter(|group| !is_small(group, largest))
        .fold(Rect::EMPTY, |bounds, group| bounds.union(group.cells));
    let (kept, strays): (Vec<Group>, _) =
        groups.into_iter().partition(|group| group.cells.within(bounds) == group.cells);
    let total = |groups: Vec<Group>| groups.into_iter().fold(Group::default(), Group::with);
    (Group { cells: bounds, ..total(kept) }, total(strays))
}

fn is_small(group: &Group, largest: u64) -> bool {
    STRAY_RULES
        .iter()
        .any(|&(most, ratio)| group.points <= most && group.points.saturating_mul(ratio) <= largest)
}
