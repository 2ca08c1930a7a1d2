//! How tiles' points and sums travel from the tasks that read to those that add.

use std::mem::take;

use bytes::Bytes;
use mesh_idw::Rect;
use mesh_protocols::chunk::{MAX_CHUNK_BYTES, read_value, write_value};
use mesh_protocols::job::Row;
use mesh_protocols::{ChunkRef, DataError};
use mesh_workload::Host;
use serde::{Deserialize, Serialize};

use crate::partial::Plane;
use crate::tile::Tile;

/// More than a piece takes beside its bytes.
const PIECE_OVERHEAD: usize = 40;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub tile: Tile,
    /// With a plane and its cells the bytes are sums. Without, they are marked points.
    pub sums: Option<(Plane, Rect)>,
    pub bytes: Bytes,
}

impl Row for Piece {
    const PAGE_NAME: &'static str = "a shuffle block of terrain";
}

/// A chunk of pieces, in the order of their tiles.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ShuffleBlock {
    pub first: Tile,
    pub last: Tile,
    pub chunk: ChunkRef,
}

pub fn read_pieces(chunk: ChunkRef, host: &mut dyn Host) -> Result<Vec<Piece>, DataError> {
    read_value(host, chunk.id)
}

pub struct BlockWriter {
    wanted_bytes: usize,
    pieces: Vec<Piece>,
    bytes: usize,
    blocks: Vec<ShuffleBlock>,
}

impl BlockWriter {
    pub fn new(wanted_bytes: usize) -> Self {
        Self { wanted_bytes, pieces: Vec::new(), bytes: 0, blocks: Vec::new() }
    }

    pub fn push(&mut self, piece: Piece, host: &mut dyn Host) -> Result<(), DataError> {
        let bytes = piece.bytes.len() + PIECE_OVERHEAD;
        let is_next = |last: &Piece| {
            piece.tile < last.tile || piece.tile > last.tile && self.bytes.max(bytes) >= self.wanted_bytes
        };
        if self.bytes + bytes > MAX_CHUNK_BYTES - PIECE_OVERHEAD || self.pieces.last().is_some_and(is_next) {
            self.end_block(host)?;
        }
        self.bytes += bytes;
        self.pieces.push(piece);
        Ok(())
    }

    pub fn finish(mut self, host: &mut dyn Host) -> Result<Vec<ShuffleBlock>, DataError> {
        self.end_block(host)?;
        Ok(self.blocks)
    }

    fn end_block(&mut self, host: &mut dyn Host) -> Result<(), DataError> {
        let pieces = take(&mut self.pieces);
        if let Some((first, last)) = pieces.first().zip(pieces.last()) {
            self.blocks.push(ShuffleBlock {
                first: first.tile,
                last: last.tile,
                chunk: write_value(host, &pieces)?,
            });
        }
        self.bytes = 0;
        Ok(())
    }
}
