//! SequenceFiles: a header, then records or compressed blocks of records, with sync marks between some.
//!
//! No length in a file is trusted with memory: keys have a limit, and values are read as streams.

mod block;
mod fault;
mod header;
mod reader;
mod section;
mod value;
pub(crate) mod varint;
mod writable;
mod writer;

pub use fault::Fault;
pub use header::{Compression, Header, SIGNATURE_BYTES, is_sequence_file};
pub use reader::{Place, Reader};
pub use section::ReadAt;
pub use value::Value;
pub use writable::{Writable, java_real};
pub use writer::Writer;

/// Stands where a record's length would, before a sync mark.
const SYNC_ESCAPE: i32 = -1;

/// The random bytes with which a reader finds a record's start in the middle of a file.
pub type SyncMark = [u8; 16];
