//! Links: records whose bytes stay outside the mesh, and are read in place by the tasks that need them.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Key;
use crate::DataError;
use crate::chunk::MAX_CHUNK_BYTES;
use crate::codec::Format;

/// In the cause of a node's failure, it says that a store is down. The job then waits, and no attempt is used up.
pub const OUTAGE: &str = "does not answer for now";

/// One version of a file or of an object. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Original {
    /// By its absolute path, which is the same on every node.
    File {
        path: Key,
        size: u64,
        modified_us: i64,
    },
    /// Stored before links named their stores. Each node reads it from its own.
    Object(Object),
    ObjectAt(Store, Object),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub bucket: String,
    pub name: String,
    pub size: u64,
    pub etag: Option<String>,
}

/// Where an object was listed, so that no node asks another store for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Store {
    /// `None` for Amazon's.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub is_virtual_hosted: bool,
    /// It was listed with credentials.
    pub is_signed: bool,
}

impl Original {
    pub fn size(&self) -> u64 {
        match self {
            Self::File { size, .. } => *size,
            Self::Object(object) | Self::ObjectAt(_, object) => object.size,
        }
    }

    pub fn object(&self) -> Option<&Object> {
        if let Self::Object(object) | Self::ObjectAt(_, object) = self { Some(object) } else { None }
    }

    /// End to end. An empty original has one too.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.size().max(1)).step_by(MAX_CHUNK_BYTES).map(|offset| {
            let len = (self.size() - offset).min(MAX_CHUNK_BYTES as u64) as u32;
            Link { original: self.clone(), offset, len }
        })
    }
}

/// Some bytes of an original.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub original: Original,
    pub offset: u64,
    pub len: u32,
}

impl Link {
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.into())
    }
}

/// It stands where a data chunk would, with a link for each of the block's pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Links(pub Vec<Link>);

impl Format for Links {
    const NAME: &'static str = "a list of links";
}

/// Reads originals. An `Invalid` error is the fault of one original, and an `Unavailable` one that of its store.
pub trait LinkReader: Send {
    fn read(&mut self, link: &Link) -> Result<Bytes, DataError>;

    /// As [`crate::ChunkSource::foresee`].
    fn foresee(&mut self, links: Vec<Link>);
}
