//! The stored nodes of a pack's manifest tree.

use serde::{Deserialize, Serialize};

use super::Key;
use crate::codec::Format;
use crate::{ChunkRef, Digest, PackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PackInfo {
    pub id: PackId,
    pub records: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Manifest {
    Leaf(Vec<Block>),
    Branch(Vec<Child>),
    /// A leaf whose chunks hold [`super::Links`] in place of the bytes.
    LinkLeaf(Vec<Block>),
}

impl Format for Manifest {
    const NAME: &'static str = "a pack's manifest";
}

/// A data chunk and the pieces that lie in it, end to end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub(super) chunk: ChunkRef,
    pub(super) pieces: Vec<Piece>,
}

/// A whole small record, or part of a big one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub key: Key,
    pub offset: u64,
    pub len: u32,
    /// Identifies the bytes whichever neighbours share their chunk.
    pub digest: Digest,
    pub ends_record: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Child {
    pub(super) node: ChunkRef,
    pub(super) first_key: Key,
    pub(super) first_offset: u64,
    pub(super) records: u64,
    pub(super) bytes: u64,
}

impl Manifest {
    /// Describes the pack whose root this is.
    pub fn info(&self, id: PackId) -> PackInfo {
        let add = |(records, bytes): (u64, u64), (more_records, more_bytes)| {
            (records.saturating_add(more_records), bytes.saturating_add(more_bytes))
        };
        let (records, bytes) = match self {
            Self::Leaf(blocks) | Self::LinkLeaf(blocks) => {
                let pieces = blocks.iter().flat_map(|block| &block.pieces);
                pieces.map(|piece| (piece.ends_record.into(), piece.len.into())).fold((0, 0), add)
            }
            Self::Branch(children) => {
                children.iter().map(|child| (child.records, child.bytes)).fold((0, 0), add)
            }
        };
        PackInfo { id, records, bytes }
    }

    /// The manifest nodes that this one names, and the data chunks.
    pub fn references(&self) -> (Vec<ChunkRef>, Vec<ChunkRef>) {
        match self {
            Self::Leaf(blocks) | Self::LinkLeaf(blocks) => {
                (Vec::new(), blocks.iter().map(|block| block.chunk).collect())
            }
            Self::Branch(children) => (children.iter().map(|child| child.node).collect(), Vec::new()),
        }
    }

    pub(super) fn first_position(&self) -> Option<(Key, u64)> {
        match self {
            Self::Leaf(blocks) | Self::LinkLeaf(blocks) => {
                blocks.first()?.pieces.first().map(|piece| (piece.key.clone(), piece.offset))
            }
            Self::Branch(children) => {
                children.first().map(|child| (child.first_key.clone(), child.first_offset))
            }
        }
    }
}
