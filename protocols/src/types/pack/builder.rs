//! Writes a pack from records in key order, holding a few chunks in memory at most.
//!
//! The constants here are part of the format: changing one changes pack ids.

use std::collections::BTreeSet;
use std::mem::take;

use bytes::BytesMut;

use super::manifest::{Block, Child, Located, Manifest, PackInfo, Piece};
use super::{Key, Link, Links, MAX_CUT_BYTES, MAX_KEY_BYTES, Original, Record, next_cut};
use crate::chunk::{write_bytes, write_value};
use crate::{ChunkRef, ChunkSink, Cutter, DataError, Digest, PackId, codec};

const KIB: u64 = 1 << 10;
/// Bigger records get chunks of their own.
const MAX_SHARING_BYTES: usize = 1 << 20;
const SHARED_CHUNKS: Cutter = Cutter::new(256 * KIB, 768 * KIB, 2048 * KIB);
/// Counted for each record beside its bytes and key, which bounds the manifest of a chunk of empty files.
const RECORD_WEIGHT: u64 = 256;
/// The minimum is over one child's size, so every level of the tree is narrower than the one below.
const MANIFEST_NODES: Cutter = Cutter::new(16 * KIB, 48 * KIB, 256 * KIB);
/// Each read of a link decodes its whole list.
const LINK_LISTS: Cutter = Cutter::new(4 * KIB, 12 * KIB, 64 * KIB);

/// Not part of the format. Several chunks are split off one buffer, so the rest is seldom copied.
const BIG_RECORD_BUFFER_BYTES: usize = 3 * MAX_CUT_BYTES;

pub struct PackBuilder {
    last_key: Option<Key>,
    /// The part of the current record that is in no chunk yet, and where it starts.
    unwritten: BytesMut,
    offset: u64,
    /// The current record's latest part, if that is a stored chunk. It waits to learn whether it is the last.
    adopted: Option<ChunkRef>,
    shared_bytes: Vec<u8>,
    shared_pieces: Vec<Piece>,
    shared_cutter: Cutter,
    leaf: Vec<Block>,
    /// Of those whose last piece is in no stored leaf yet.
    executables: BTreeSet<Key>,
    make_leaf: fn(Vec<Block>) -> Manifest,
    leaf_cutter: Cutter,
    branches: Vec<(Vec<Child>, Cutter)>,
    branch_cutter: Cutter,
}

impl Default for PackBuilder {
    fn default() -> Self {
        Self::with_cutters(SHARED_CHUNKS, MANIFEST_NODES)
    }
}

impl PackBuilder {
    /// Gives other ids than the default does. Tests use it to get many chunks from few bytes.
    pub fn with_cutters(shared_cutter: Cutter, node_cutter: Cutter) -> Self {
        Self {
            last_key: None,
            unwritten: BytesMut::new(),
            offset: 0,
            adopted: None,
            shared_bytes: Vec::new(),
            shared_pieces: Vec::new(),
            shared_cutter,
            leaf: Vec::new(),
            executables: BTreeSet::new(),
            make_leaf: Manifest::Leaf,
            leaf_cutter: node_cutter,
            branches: Vec::new(),
            branch_cutter: node_cutter,
        }
    }

    /// Adds bytes to the record `key`. A key may repeat, to continue its record, but never go back.
    pub fn append(&mut self, sink: &mut dyn ChunkSink, key: &Key, bytes: &[u8]) -> Result<(), DataError> {
        if self.last_key.as_ref() != Some(key) {
            self.begin_record(sink, key)?;
            self.last_key = Some(key.clone());
        }
        for part in bytes.chunks(MAX_CUT_BYTES) {
            self.add_adopted(sink, key, false)?;
            if self.offset > 0 && self.unwritten.len() + part.len() > self.unwritten.capacity() {
                self.unwritten.reserve(BIG_RECORD_BUFFER_BYTES);
            }
            self.unwritten.extend_from_slice(part);
            while self.unwritten.len() > MAX_CUT_BYTES {
                self.cut_big_record(sink, key, false)?;
            }
        }
        Ok(())
    }

    /// As [`Self::append`], for the bytes of a stored chunk, which is not read. The pack's id then depends on which
    /// bytes came this way.
    pub fn adopt(&mut self, sink: &mut dyn ChunkSink, key: &Key, chunk: ChunkRef) -> Result<(), DataError> {
        self.append(sink, key, &[])?;
        self.end_shared_chunk(sink)?;
        self.add_adopted(sink, key, false)?;
        while !self.unwritten.is_empty() {
            self.cut_big_record(sink, key, false)?;
        }
        self.adopted = Some(chunk);
        Ok(())
    }

    /// Of the record that was last added to. No data chunk changes for it, and no leaf but that record's.
    pub fn mark_executable(&mut self) {
        self.executables.extend(self.last_key.clone());
    }

    pub fn finish(mut self, sink: &mut dyn ChunkSink) -> Result<PackInfo, DataError> {
        self.end_record(sink)?;
        self.end_shared_chunk(sink)?;
        if !self.leaf.is_empty() || self.branches.is_empty() {
            self.end_leaf(sink)?;
        }
        let mut level = 0;
        loop {
            let children = take(&mut self.branches[level].0);
            if let ([root], true) = (&children[..], level + 1 == self.branches.len()) {
                return Ok(PackInfo { id: PackId(root.node.id.0), records: root.records, bytes: root.bytes });
            }
            level += 1;
            if !children.is_empty() {
                self.add_node(sink, &Manifest::Branch(children), level)?;
            }
        }
    }

    fn begin_record(&mut self, sink: &mut dyn ChunkSink, key: &Key) -> Result<(), DataError> {
        if key.as_bytes().len() > MAX_KEY_BYTES {
            return Err(DataError::Invalid(format!(
                "key {key:?} is over the limit of {MAX_KEY_BYTES} bytes"
            )));
        }
        if self.last_key.as_ref().is_some_and(|last| last > key) {
            return Err(DataError::Invalid(format!("key {key:?} is out of order")));
        }
        self.end_record(sink)
    }

    fn end_record(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        let Some(key) = self.last_key.take() else { return Ok(()) };
        let was_adopted = self.adopted.is_some();
        self.add_adopted(sink, &key, true)?;
        if was_adopted || self.offset > 0 || self.unwritten.len() > MAX_SHARING_BYTES {
            while !self.unwritten.is_empty() {
                self.cut_big_record(sink, &key, true)?;
            }
            self.offset = 0;
            return Ok(());
        }
        let (len, digest) = (self.unwritten.len() as u32, Digest::of(&self.unwritten));
        let weight = u64::from(len) + key.as_bytes().len() as u64 + RECORD_WEIGHT;
        // The key takes part, so that many equal files still have boundaries between them.
        let cuts = self.shared_cutter.cuts_after(&Digest::of_value("record", &(&key, digest)), weight);
        self.shared_bytes.extend_from_slice(&self.unwritten);
        self.unwritten.clear();
        self.shared_pieces.push(Piece { key, offset: 0, len, digest, ends_record: true });
        if cuts { self.end_shared_chunk(sink) } else { Ok(()) }
    }

    /// Before a record's end this runs only on more than the longest cut, so write sizes do not move cuts.
    fn cut_big_record(&mut self, sink: &mut dyn ChunkSink, key: &Key, is_end: bool) -> Result<(), DataError> {
        self.end_shared_chunk(sink)?;
        let len = next_cut(&self.unwritten);
        let chunk = write_bytes(sink, self.unwritten.split_to(len))?;
        self.add_own_chunk(sink, key, chunk, is_end && self.unwritten.is_empty())
    }

    fn add_adopted(&mut self, sink: &mut dyn ChunkSink, key: &Key, is_end: bool) -> Result<(), DataError> {
        self.adopted.take().map_or(Ok(()), |chunk| self.add_own_chunk(sink, key, chunk, is_end))
    }

    fn add_own_chunk(
        &mut self,
        sink: &mut dyn ChunkSink,
        key: &Key,
        chunk: ChunkRef,
        ends_record: bool,
    ) -> Result<(), DataError> {
        let piece = Piece {
            key: key.clone(),
            offset: self.offset,
            len: chunk.size,
            digest: Digest(chunk.id.0),
            ends_record,
        };
        self.offset += u64::from(chunk.size);
        self.add_block(sink, Block { chunk, pieces: vec![piece] })
    }

    fn end_shared_chunk(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        if self.shared_pieces.is_empty() {
            return Ok(());
        }
        self.shared_cutter.restart();
        let chunk = write_bytes(sink, self.shared_bytes.clone())?;
        self.shared_bytes.clear();
        let pieces = take(&mut self.shared_pieces);
        self.add_block(sink, Block { chunk, pieces })
    }

    fn add_block(&mut self, sink: &mut dyn ChunkSink, block: Block) -> Result<(), DataError> {
        let weight = codec::encoded_len(&block) as u64;
        let cuts = self.leaf_cutter.cuts_after(&Digest::of_value("block", &block.pieces.last()), weight);
        self.leaf.push(block);
        if cuts { self.end_leaf(sink) } else { Ok(()) }
    }

    fn end_leaf(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        let blocks = take(&mut self.leaf);
        let mut pieces = blocks.iter().flat_map(|block| &block.pieces);
        let leaf = if pieces.any(|piece| piece.ends_record && self.executables.contains(&piece.key)) {
            let marked = |piece: Located| Located {
                is_executable: piece.ends_record && self.executables.remove(&piece.key),
                ..piece
            };
            Manifest::SpanLeaf(blocks.into_iter().flat_map(|block| block.locate(false)).map(marked).collect())
        } else {
            (self.make_leaf)(blocks)
        };
        self.add_node(sink, &leaf, 0)
    }

    fn add_node(
        &mut self,
        sink: &mut dyn ChunkSink,
        manifest: &Manifest,
        level: usize,
    ) -> Result<(), DataError> {
        let node = write_value(sink, manifest)?;
        let PackInfo { records, bytes, .. } = manifest.info(PackId(node.id.0));
        let (first_key, first_offset) = manifest.first_position().unwrap_or_default();
        let child = Child { node, first_key, first_offset, records, bytes };
        if self.branches.len() == level {
            self.branches.push((Vec::new(), self.branch_cutter));
        }
        let (children, cutter) = &mut self.branches[level];
        let cuts = cutter.cuts_after(&Digest(node.id.0), codec::encoded_len(&child) as u64);
        children.push(child);
        if cuts {
            let branch = Manifest::Branch(take(children));
            self.add_node(sink, &branch, level + 1)?;
        }
        Ok(())
    }
}

/// Writes a pack whose records stay where they are. Its id depends on their places and versions.
pub struct LinkBuilder {
    tree: PackBuilder,
    links: Vec<Link>,
    pieces: Vec<Piece>,
    cutter: Cutter,
}

impl Default for LinkBuilder {
    fn default() -> Self {
        let tree = PackBuilder { make_leaf: Manifest::LinkLeaf, ..PackBuilder::default() };
        Self { tree, links: Vec::new(), pieces: Vec::new(), cutter: LINK_LISTS }
    }
}

impl LinkBuilder {
    /// Keys must rise.
    pub fn add(&mut self, sink: &mut dyn ChunkSink, key: &Key, original: &Original) -> Result<(), DataError> {
        self.tree.begin_record(sink, key)?;
        for link in original.links() {
            let Link { offset, len, .. } = link;
            let (digest, ends_record) =
                (Digest::of_value("link", &link), link.range().end == original.size());
            let cuts = self.cutter.cuts_after(&digest, codec::encoded_len(&(&link, key)) as u64);
            self.pieces.push(Piece { key: key.clone(), offset, len, digest, ends_record });
            self.links.push(link);
            if cuts {
                self.end_list(sink)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, sink: &mut dyn ChunkSink) -> Result<PackInfo, DataError> {
        if !self.links.is_empty() {
            self.end_list(sink)?;
        }
        self.tree.finish(sink)
    }

    fn end_list(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        let chunk = write_value(sink, &Links(take(&mut self.links)))?;
        self.tree.add_block(sink, Block { chunk, pieces: take(&mut self.pieces) })
    }
}

/// Writes a pack of other packs' records, under any keys. It reads and copies none of their bytes.
#[derive(Default)]
pub struct SpanBuilder {
    tree: PackBuilder,
    leaf: Vec<Located>,
}

impl SpanBuilder {
    /// Keys must rise.
    pub fn add(&mut self, sink: &mut dyn ChunkSink, record: Record) -> Result<(), DataError> {
        self.tree.begin_record(sink, &record.key)?;
        let (mut offset, count) = (0, record.spans.len());
        for (span, number) in record.spans.into_iter().zip(1..) {
            let (key, ends_record) = (record.key.clone(), number == count);
            let piece = Located {
                key,
                offset,
                ends_record,
                is_executable: ends_record && record.is_executable,
                span,
            };
            offset += u64::from(piece.span.len);
            let weight = codec::encoded_len(&piece) as u64;
            let cuts = self.tree.leaf_cutter.cuts_after(&Digest::of_value("piece", &piece), weight);
            self.leaf.push(piece);
            if cuts {
                self.end_leaf(sink)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, sink: &mut dyn ChunkSink) -> Result<PackInfo, DataError> {
        if !self.leaf.is_empty() {
            self.end_leaf(sink)?;
        }
        self.tree.finish(sink)
    }

    fn end_leaf(&mut self, sink: &mut dyn ChunkSink) -> Result<(), DataError> {
        self.tree.add_node(sink, &Manifest::SpanLeaf(take(&mut self.leaf)), 0)
    }
}
