//! Sorts points into the tiles that they reach.

use std::collections::BTreeMap;

use mesh_idw::{CELL_UNITS, Point, Rect, TILE_SIDE};

use crate::partial::Marked;
use crate::tile::Tile;

const TILE_UNITS: i64 = TILE_SIDE as i64 * CELL_UNITS as i64;
/// The tiles of any square this wide are found without a search.
const RECENT_SIDE: i32 = 64;
const SEGMENT_POINTS: usize = 4096;

/// A tile's corner in units, and the index of its list.
type Place = ((i64, i64), usize);

pub struct Scatter {
    /// In units.
    margin: i64,
    /// The tiles that are wanted.
    tiles: Rect,
    indexes: BTreeMap<Tile, usize>,
    recent: Vec<Option<(Tile, usize)>>,
    lists: Vec<List>,
    /// Of a tile that the last point reached. The next is most often there too.
    latest: Option<Place>,
    pub held_points: usize,
}

impl Scatter {
    pub fn new(margin: i32, bounds: Option<Rect>) -> Self {
        let everywhere = Rect { west: i32::MIN, south: i32::MIN, east: i32::MAX, north: i32::MAX };
        Self {
            margin: (margin * CELL_UNITS).into(),
            tiles: bounds.map_or(everywhere, |bounds| bounds.squares(TILE_SIDE)),
            indexes: BTreeMap::new(),
            recent: vec![None; RECENT_SIDE.pow(2) as usize],
            lists: Vec::new(),
            latest: None,
            held_points: 0,
        }
    }

    pub fn tile_count(&self) -> usize {
        self.lists.len()
    }

    /// Takes a point by its units from the origin.
    #[inline]
    pub fn push(&mut self, (x, y): (i64, i64), z: f32, roles: u32) {
        let is_inner = |units: i64| (self.margin..TILE_UNITS - self.margin).contains(&units);
        match self.latest.filter(|((west, south), _)| is_inner(x - west) && is_inner(y - south)) {
            Some(place) => self.push_to(place, (x, y), z, roles),
            None => self.push_to_each((x, y), z, roles),
        }
    }

    #[inline(never)]
    fn push_to_each(&mut self, (x, y): (i64, i64), z: f32, roles: u32) {
        let margin = self.margin;
        let tiles =
            |units: i64| (units - margin).div_euclid(TILE_UNITS)..(units + margin).div_euclid(TILE_UNITS) + 1;
        for row in tiles(y) {
            for column in tiles(x) {
                let tile = Tile { column: column as i32, row: row as i32 };
                if self.tiles.contains((tile.column, tile.row)) {
                    let place = ((column * TILE_UNITS, row * TILE_UNITS), self.list_of(tile));
                    self.latest = Some(place);
                    self.push_to(place, (x, y), z, roles);
                }
            }
        }
    }

    #[inline]
    fn push_to(&mut self, ((west, south), list): Place, (x, y): (i64, i64), z: f32, roles: u32) {
        let point = Point { x: (x - west) as i32, y: (y - south) as i32, z };
        self.lists[list].push(Marked { point, roles });
        self.held_points += 1;
    }

    #[inline]
    fn list_of(&mut self, tile: Tile) -> usize {
        let recent = &mut self.recent
            [(tile.row.rem_euclid(RECENT_SIDE) * RECENT_SIDE + tile.column.rem_euclid(RECENT_SIDE)) as usize];
        match *recent {
            Some((known, index)) if known == tile => index,
            _ => {
                let index = *self.indexes.entry(tile).or_insert(self.lists.len());
                self.lists.resize_with(self.indexes.len(), List::default);
                *recent = Some((tile, index));
                index
            }
        }
    }

    /// The segments of points held, by tile and in the tiles' order.
    pub fn drain(&mut self) -> impl Iterator<Item = (Tile, Vec<Vec<Marked>>)> {
        self.held_points = 0;
        let lists = self.indexes.iter().map(|(&tile, &index)| (tile, std::mem::take(&mut self.lists[index])));
        lists.filter(|(_, list)| !list.open.is_empty()).map(|(tile, list)| (tile, list.into_blocks()))
    }
}

/// It grows in segments, since doubling would copy the points and touch twice the memory.
#[derive(Default)]
struct List {
    full: Vec<Vec<Marked>>,
    open: Vec<Marked>,
}

impl List {
    #[inline]
    fn push(&mut self, point: Marked) {
        if self.open.len() == SEGMENT_POINTS {
            self.full.push(std::mem::replace(&mut self.open, Vec::with_capacity(SEGMENT_POINTS)));
        }
        self.open.push(point);
    }

    fn into_blocks(mut self) -> Vec<Vec<Marked>> {
        self.full.push(self.open);
        self.full
    }
}
