//! What tasks are given, and what they give back.

use mesh_idw::Rect;
use mesh_lidar::{Clues, Description, Gaps, Layout, Section};
use mesh_protocols::ChunkRef;
use mesh_protocols::codec::Format;
use mesh_protocols::job::{Row, Table};
use mesh_protocols::pack::{Key, PackInfo, Span};
use mesh_terrain_cli::{Layer, Method};
use serde::{Deserialize, Deserializer, Serialize};

use crate::crs::Placing;
use crate::frame::Frame;
use crate::sheet::Sheet;
use crate::shuffle::ShuffleBlock;
use crate::tile::Tile;

#[derive(Serialize, Deserialize)]
pub enum TaskPayload {
    /// Gives [`Findings`].
    Survey(Vec<Key>),
    /// This and the next give a [`ShuffleOutput`].
    Read(ReadTask),
    Regroup(ShuffleInput),
    /// This and the next give a list of [`Sheet`]s.
    Add(AddTask),
    Derive(DeriveTask),
    /// Gives [`Written`].
    Write(WriteTask),
}

impl Format for TaskPayload {
    const NAME: &'static str = "a task of terrain";
}

/// A table of [`Finding`]s, in key order.
#[derive(Serialize, Deserialize)]
pub struct Findings(pub Table);

impl Format for Findings {
    const NAME: &'static str = "a survey of point clouds";
}

#[derive(Serialize, Deserialize)]
pub enum Finding {
    /// Its sections follow.
    Cloud(Key, Box<Description>),
    Section(Section),
    /// The WKT of a `.prj` file.
    Projection(Key, String),
    Remark(Remark),
    /// Of the last cloud.
    Clues(Clues),
}

impl Row for Finding {
    const PAGE_NAME: &'static str = "a page of a survey";
}

/// A line of `errors.jsonl` or of the report.
#[derive(Clone, Serialize, Deserialize)]
pub enum Remark {
    Failed(Key, String),
    Skipped(Key),
    Warning(String),
}

impl Row for Remark {
    const PAGE_NAME: &'static str = "a page of remarks";
}

#[derive(Serialize, Deserialize)]
pub struct ReadTask {
    pub frame: Frame,
    /// Whole files, or one section of a bigger file.
    pub portions: Vec<Portion>,
}

#[derive(Serialize, Deserialize)]
pub struct Portion {
    pub key: Key,
    pub layout: Layout,
    pub placing: Placing,
    pub section: Section,
    /// Those that hold the section, and the first one's offset in the file.
    pub spans: Vec<Span>,
    pub offset: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ShuffleOutput {
    /// The first file whose points it holds. If another section of that fails, this one is dropped too.
    pub file: Option<Key>,
    pub failures: Vec<(Key, String)>,
    pub counts: Counts,
    pub tiles: Vec<TileStats>,
    pub blocks: Vec<ShuffleBlock>,
    /// Of text, in the order of its sections. It stays the last field, as it is left off when empty.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "empty_if_left_off")]
    pub gaps: Vec<(Key, Gaps)>,
}

fn empty_if_left_off<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Key, Gaps)>, D::Error> {
    Ok(Vec::deserialize(deserializer).unwrap_or_default())
}

impl Format for ShuffleOutput {
    const NAME: &'static str = "the partial sums of terrain";
}

/// Of points.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub surface: u64,
    pub ground: u64,
    /// Neither noise nor withheld.
    pub solid: u64,
    /// Those of class 0 or 1 in sections that have no ground class.
    pub unclassed: u64,
    /// With a coordinate that is no number, or beyond any map.
    pub wild: u64,
    /// Out of the reach of `--bounds`.
    pub outside: u64,
}

impl Counts {
    pub fn absorb(&mut self, other: Self) {
        self.read += other.read;
        self.surface += other.surface;
        self.ground += other.ground;
        self.solid += other.solid;
        self.unclassed += other.unclassed;
        self.wild += other.wild;
        self.outside += other.outside;
    }
}

/// The points within a tile. It may have none, and be reached only by its neighbours'.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TileStats {
    pub tile: Tile,
    pub points: u64,
    /// From the tile's corner.
    pub cells: Rect,
}

impl TileStats {
    pub fn new(tile: Tile) -> Self {
        Self { tile, points: 0, cells: Rect::EMPTY }
    }

    pub fn absorb(&mut self, other: Self) {
        (self.points, self.cells) = (self.points + other.points, self.cells.union(other.cells));
    }
}

impl Row for TileStats {
    const PAGE_NAME: &'static str = "a page of tiles";
}

/// Some tiles in order, and the shuffle blocks that may hold them, in the job's order.
#[derive(Serialize, Deserialize)]
pub struct ShuffleInput {
    pub tiles: Vec<Tile>,
    pub blocks: Vec<ChunkRef>,
}

#[derive(Serialize, Deserialize)]
pub struct AddTask {
    pub shuffle_input: ShuffleInput,
    pub extent: Rect,
    pub method: Method,
}

#[derive(Serialize, Deserialize)]
pub struct DeriveTask {
    pub cells: Rect,
    /// The cells with their halo, and the sheets there.
    pub around: Rect,
    pub sheets: Vec<Sheet>,
    pub method: Method,
    /// The heights' unit, in metres.
    pub up: f64,
}

#[derive(Serialize, Deserialize)]
pub struct WriteTask {
    pub frame: Frame,
    pub extent: Rect,
    pub layer: Layer,
    /// A table of [`Sheet`]s.
    pub sheets: Table,
}

/// A pack of one GeoTIFF.
#[derive(Serialize, Deserialize)]
pub struct Written(pub PackInfo);

impl Format for Written {
    const NAME: &'static str = "a raster of terrain";
}
