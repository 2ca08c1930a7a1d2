//! Packs: immutable, key-sorted lists of records.
//!
//! Record bytes lie in data chunks, which small records share and big ones span. A tree of manifest chunks
//! says which bytes are whose. Every boundary depends on content, so equal records give an equal id and one
//! new record changes a handful of chunks.

mod builder;
mod cursor;
mod cuts;
mod file;
mod key;
mod link;
mod manifest;

pub use builder::{LinkBuilder, PackBuilder, SpanBuilder};
pub use cursor::{PackCursor, Record, Span};
pub use cuts::{MAX_CUT_BYTES, next_cut};
pub use file::SpanFile;
pub use key::{Key, MAX_KEY_BYTES};
pub use link::{Link, LinkReader, Links, OUTAGE, Object, Original, Store};
pub use manifest::{Manifest, PackInfo};
