//! Packs, and their chunks and records.

use mesh_protocols::client::{CopiesView, NameView};
use mesh_protocols::message::Nack;
use mesh_protocols::pack::Key;
use mesh_protocols::{NodeId, PackId, UploadId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct PackEntry {
    pub name: Option<String>,
    pub id: PackId,
    pub records: u64,
    pub size: u64,
    pub replicas: u8,
}

/// The chunks that one call may ask about. Each is a request of the node's, and those are bounded.
pub const MAX_KEPT_AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Upload {
    pub id: UploadId,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
pub struct PinnedPack {
    pub id: PackId,
    pub replicas: u8,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChunkCopies {
    pub wanted: u8,
    pub sound: Vec<NodeId>,
    /// The nodes whose copies were rotten or unreadable.
    pub damaged: Vec<NodeId>,
    /// The nodes that may have a missing copy, but did not answer.
    pub silent: Vec<NodeId>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    pub id: PackId,
    pub name: Option<String>,
    pub replicas: Option<u8>,
}

impl From<CopiesView> for ChunkCopies {
    fn from(CopiesView { wanted, sound, faults }: CopiesView) -> Self {
        let nodes = |answered| {
            faults
                .iter()
                .filter(move |(_, miss)| Nack::is_answer(miss) == answered)
                .map(|(node, _)| *node)
                .collect()
        };
        Self { wanted, sound, damaged: nodes(true), silent: nodes(false) }
    }
}

impl From<NameView> for PackEntry {
    fn from(NameView { name, pack, replicas }: NameView) -> Self {
        Self { name, id: pack.id, records: pack.records, size: pack.bytes, replicas }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct RecordEntry {
    #[schema(value_type = String)]
    pub key: Key,
    pub size: u64,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct RecordPage {
    pub records: Vec<RecordEntry>,
    /// Each ends with a slash.
    #[schema(value_type = Vec<String>)]
    pub folders: Vec<Key>,
    /// The `from` of the next page, if there is one.
    #[schema(value_type = Option<String>)]
    pub next: Option<Key>,
}

/// A tiled GeoTIFF.
#[derive(Serialize, ToSchema)]
pub struct Raster {
    /// The width and height of the image, and then of each of its overviews.
    pub levels: Vec<[u32; 2]>,
    pub tile_side: u32,
    /// A tile's pixels are little-endian 32-bit floats, with NaN for no data. Otherwise they are RGBA.
    pub has_numbers: bool,
    /// The top left corner, and a pixel's width and height, in the raster's coordinates.
    pub corner: [f64; 2],
    pub pixel: [f64; 2],
    pub height_unit: Option<String>,
}
