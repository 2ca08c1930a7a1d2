//! Hadoop's file formats, read as streams with bounded memory.

mod codec;

pub use codec::Codec;
