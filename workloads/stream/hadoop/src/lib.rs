//! Hadoop's file formats, read as streams with bounded memory.

mod codec;
pub mod seqfile;
#[cfg(feature = "synthetic")]
pub mod synthetic;

pub use codec::Codec;
