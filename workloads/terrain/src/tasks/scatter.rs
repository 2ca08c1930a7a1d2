//! Sorts points into the tiles that they reach.

use std::collections::BTreeMap;

use mesh_idw::{CELL_UNITS, Point, Rect, TILE_SIDE};

use crate::partial::Marked;
use crate::tile::Tile;

const TILE_UNITS: i64 = TILE_SIDE as i64 * CELL_UNITS as i64;
/// The tiles of any square this wide are found without a search.
const RECENT_SIDE: i32 = 64;

pub struct Scatter {
    margin: i32,
    /// The tiles that are wanted.
    tiles: Rect,
    indexes: BTreeMap<Tile, usize>,
    recent: Vec<Option<(Tile, usize)>>,
    lists: Vec<Vec<Marked>>,
    pub held_points: usize,
}

impl Scatter {
    pub fn new(margin: i32, bounds: Option<Rect>) -> Self {
        let everywhere = Rect { west: i32::MIN, south: i32::MIN, east: i32::MAX, north: i32::MAX };
        Self {
            margin,
            tiles: bounds.map_or(everywhere, |bounds| bounds.squares(TILE_SIDE)),
            indexes: BTreeMap::new(),
            recent: vec![None; RECENT_SIDE.pow(2) as usize],
            lists: Vec::new(),
            held_points: 0,
        }
    }

    pub fn tile_count(&self) -> usize {
        self.lists.len()
    }

    /// Takes a point by its units from the origin, and its cell.
    #[inline]
    pub fn push(&mut self, (x, y): (i64, i64), cell: (i32, i32), z: f32, roles: u32) {
        let tile_of = |cell: i32| cell.div_euclid(TILE_SIDE);
        let (first_column, last_column) = (tile_of(cell.0 - self.margin), tile_of(cell.0 + self.margin));
        for row in tile_of(cell.1 - self.margin)..tile_of(cell.1 + self.margin) + 1 {
            for column in first_column..last_column + 1 {
                if self.tiles.contains((column, row)) {
                    let within = |units: i64, tile: i32| (units - i64::from(tile) * TILE_UNITS) as i32;
                    let point = Point { x: within(x, column), y: within(y, row), z };
                    self.list(Tile { column, row }).push(Marked { point, roles });
                    self.held_points += 1;
                }
            }
        }
    }

    #[inline]
    fn list(&mut self, tile: Tile) -> &mut Vec<Marked> {
        let recent = &mut self.recent
            [(tile.row.rem_euclid(RECENT_SIDE) * RECENT_SIDE + tile.column.rem_euclid(RECENT_SIDE)) as usize];
        let index = match *recent {
            Some((known, index)) if known == tile => index,
            _ => {
                let index = *self.indexes.entry(tile).or_insert(self.lists.len());
                self.lists.resize_with(self.indexes.len(), Vec::new);
                *recent = Some((tile, index));
                index
            }
        };
        &mut self.lists[index]
    }

    /// The points held, by tile and in the tiles' order.
    pub fn drain(&mut self) -> impl Iterator<Item = (Tile, Vec<Marked>)> {
        self.held_points = 0;
        let lists = self.indexes.iter().map(|(&tile, &index)| (tile, std::mem::take(&mut self.lists[index])));
        lists.filter(|(_, points)| !points.is_empty())
    }
}
