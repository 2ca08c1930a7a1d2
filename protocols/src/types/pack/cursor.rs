//! Walks a pack in key order, reading only the manifest nodes on its way.

use std::vec;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::manifest::{Child, Located, Manifest};
use super::{Key, Link, Links};
use crate::chunk::{MAX_CHUNK_BYTES, read_slice, read_value};
use crate::{ChunkId, ChunkRef, ChunkSource, DataError, Digest, PackId};

/// A tree at least halves at each level, so no real one comes near this.
const MAX_DEPTH: usize = 40;

/// Where some of a record's bytes lie.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub chunk: ChunkRef,
    pub at: u32,
    pub len: u32,
    pub digest: Digest,
    /// If set, the chunk is a list of links, and the bytes are those of the link with this index.
    pub link: Option<u32>,
}

impl Span {
    pub fn read(&self, source: &mut dyn ChunkSource) -> Result<Bytes, DataError> {
        let Some(link) = self.link(source)? else {
            return read_slice(source, self.chunk.id, self.at, self.len);
        };
        source.read_link(&link)
    }

    /// Where the bytes are, if they lie outside the mesh.
    pub fn link(&self, source: &mut dyn ChunkSource) -> Result<Option<Link>, DataError> {
        let Some(index) = self.link else { return Ok(None) };
        let Links(links) = read_value(source, self.chunk.id)?;
        let end = u64::from(self.at) + u64::from(self.len);
        match links.into_iter().nth(index as usize).filter(|link| end <= link.len.into()) {
            Some(link) if self.len as usize <= MAX_CHUNK_BYTES => {
                Ok(Some(Link { offset: link.offset.saturating_add(self.at.into()), len: self.len, ..link }))
            }
            _ => {
                Err(DataError::Invalid(format!("chunk {} lacks a link that its index names", self.chunk.id)))
            }
        }
    }

    /// Lets the source start on the links among spans that are about to be read, in this order.
    pub fn foresee<'a>(
        spans: impl IntoIterator<Item = &'a Self>,
        source: &mut dyn ChunkSource,
    ) -> Result<(), DataError> {
        let links = spans.into_iter().filter_map(|span| span.link(source).transpose());
        let links = links.collect::<Result<_, _>>()?;
        source.foresee(links);
        Ok(())
    }
}

/// A record's key and the places of its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub key: Key,
    pub spans: Vec<Span>,
    /// Tasks that were stored hold records without it.
    #[serde(skip)]
    pub is_executable: bool,
}

impl Record {
    pub fn new(key: Key, spans: Vec<Span>) -> Self {
        Self { key, spans, is_executable: false }
    }

    pub fn size(&self) -> u64 {
        self.spans.iter().map(|span| u64::from(span.len)).sum()
    }

    /// Identifies the key and the bytes, wherever they are stored.
    pub fn identity(&self) -> Digest {
        let digests: Vec<_> = self.spans.iter().map(|span| span.digest).collect();
        Digest::of_value("record", &(&self.key, digests))
    }

    /// The whole record in memory; check [`Self::size`] first.
    pub fn read(&self, source: &mut dyn ChunkSource) -> Result<Bytes, DataError> {
        if let [span] = &self.spans[..] {
            return span.read(source);
        }
        let mut bytes = Vec::new();
        for span in &self.spans {
            bytes.extend_from_slice(&span.read(source)?);
        }
        Ok(bytes.into())
    }
}

pub struct PackCursor {
    pack: PackId,
    /// The unvisited children at each level.
    path: Vec<vec::IntoIter<Child>>,
    leaf: vec::IntoIter<Located>,
    last_key: Option<Key>,
}

impl PackCursor {
    pub fn open(source: &mut dyn ChunkSource, pack: PackId) -> Result<Self, DataError> {
        Self::seek(source, pack, &Key::default())
    }

    /// Starts at the first record whose key is not below `from`.
    pub fn seek(source: &mut dyn ChunkSource, pack: PackId, from: &Key) -> Result<Self, DataError> {
        let mut cursor = Self { pack, path: Vec::new(), leaf: Vec::new().into_iter(), last_key: None };
        cursor.descend(source, pack.root(), from)?;
        Ok(cursor)
    }

    pub fn find(source: &mut dyn ChunkSource, pack: PackId, key: &Key) -> Result<Option<Record>, DataError> {
        Ok(Self::seek(source, pack, key)?.next(source)?.filter(|record| record.key == *key))
    }

    pub fn next(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Record>, DataError> {
        let Some(mut piece) = self.next_piece(source)? else { return Ok(None) };
        if self.last_key.as_ref().is_some_and(|last| *last >= piece.key) {
            return Err(self.malformed("its keys are out of order"));
        }
        self.last_key = Some(piece.key.clone());
        let mut record = Record::new(piece.key.clone(), Vec::new());
        let mut offset = 0;
        while piece.key == record.key && piece.offset == offset && (piece.ends_record || piece.span.len > 0) {
            offset += u64::from(piece.span.len);
            record.spans.push(piece.span);
            if piece.ends_record {
                return Ok(Some(Record { is_executable: piece.is_executable, ..record }));
            }
            let Some(following) = self.next_piece(source)? else { break };
            piece = following;
        }
        Err(self.malformed("a record has a gap"))
    }

    fn next_piece(&mut self, source: &mut dyn ChunkSource) -> Result<Option<Located>, DataError> {
        loop {
            if let Some(piece) = self.leaf.next() {
                return Ok(Some(piece));
            }
            let Some(siblings) = self.path.last_mut() else { return Ok(None) };
            match siblings.next() {
                Some(child) => self.descend(source, child.node.id, &Key::default())?,
                None => drop(self.path.pop()),
            }
        }
    }

    fn descend(
        &mut self,
        source: &mut dyn ChunkSource,
        mut node: ChunkId,
        from: &Key,
    ) -> Result<(), DataError> {
        while self.path.len() < MAX_DEPTH {
            let manifest: Manifest = read_value(source, node)?;
            if !self.path.is_empty() && manifest.first_position().is_none() {
                return Err(self.malformed("its manifest has an empty node"));
            }
            let is_linked = matches!(manifest, Manifest::LinkLeaf(_));
            let mut pieces = match manifest {
                Manifest::Leaf(blocks) | Manifest::LinkLeaf(blocks) => {
                    blocks.into_iter().flat_map(|block| block.locate(is_linked)).collect()
                }
                Manifest::SpanLeaf(pieces) => pieces,
                Manifest::Branch(children) => {
                    let before =
                        children.partition_point(|child| (&child.first_key, child.first_offset) <= (from, 0));
                    let mut children = children.into_iter();
                    let Some(child) = children.nth(before.saturating_sub(1)) else { return Ok(()) };
                    node = child.node.id;
                    self.path.push(children);
                    continue;
                }
            };
            pieces.retain(|piece| piece.key >= *from);
            self.leaf = pieces.into_iter();
            return Ok(());
        }
        Err(self.malformed("its manifest is too deep"))
    }

    fn malformed(&self, cause: &str) -> DataError {
        DataError::Invalid(format!("{} is not a sound pack: {cause}", self.pack))
    }
}
