//! The stored nodes of a pack's manifest tree.

use serde::{Deserialize, Serialize};

use super::{Key, Span};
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
    /// A leaf that the others cannot express: it has an executable, or only some of a chunk's records.
    SpanLeaf(Vec<Located>),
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

/// A piece that says by itself where it lies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Located {
    pub(super) key: Key,
    pub(super) offset: u64,
    pub(super) ends_record: bool,
    /// Only a record's last piece says so.
    pub(super) is_executable: bool,
    pub(super) span: Span,
}

impl Block {
    pub(super) fn locate(self, is_linked: bool) -> impl Iterator<Item = Located> {
        let mut at = 0u32;
        self.pieces.into_iter().zip(0..).map(
            move |(Piece { key, offset, len, digest, ends_record }, index)| {
                let span = Span { chunk: self.chunk, at, len, digest, link: is_linked.then_some(index) };
                at = if is_linked { 0 } else { at.saturating_add(len) };
                Located { key, offset, ends_record, is_executable: false, span }
            },
        )
    }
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
            Self::SpanLeaf(pieces) => {
                pieces.iter().map(|piece| (piece.ends_record.into(), piece.span.len.into())).fold((0, 0), add)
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
            Self::SpanLeaf(pieces) => {
                let mut chunks = Vec::from_iter(pieces.iter().map(|piece| piece.span.chunk));
                chunks.dedup();
                (Vec::new(), chunks)
            }
            Self::Branch(children) => (children.iter().map(|child| child.node).collect(), Vec::new()),
        }
    }

    pub(super) fn first_position(&self) -> Option<(Key, u64)> {
        match self {
            Self::Leaf(blocks) | Self::LinkLeaf(blocks) => {
                blocks.first()?.pieces.first().map(|piece| (piece.key.clone(), piece.offset))
            }
            Self::SpanLeaf(pieces) => pieces.first().map(|piece| (piece.key.clone(), piece.offset)),
            Self::Branch(children) => {
                children.first().map(|child| (child.first_key.clone(), child.first_offset))
            }
        }
    }
}
