//! Hadoop's compression codecs, as readers.

mod blocks;
mod members;

use std::io::{self, BufRead, Cursor, Read};

use self::blocks::{Blocks, Packing};
use self::members::{Lz4Frame, Members};

/// How the `lz4` and `snzip` programs start a file. Hadoop's own framing starts with a length.
const LZ4_FRAME_MAGIC: &[u8] = b"\x04\x22\x4d\x18";
const SNAPPY_FRAME_MAGIC: &[u8] = b"\xff\x06\x00\x00";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// A zlib stream.
    Deflate,
    Gzip,
    Bzip2,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 6] = [Self::Deflate, Self::Gzip, Self::Bzip2, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The codec that Hadoop picks for a file of this name.
    pub fn of_extension(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| name.ends_with(codec.extension().as_bytes()))
    }

    /// Takes a Java class's full name.
    pub fn of_class(class: &str) -> Option<Self> {
        match class {
            "org.apache.hadoop.io.compress.DeflateCodec" => Some(Self::Deflate),
            _ => Self::ALL.into_iter().find(|codec| codec.class() == class),
        }
    }

    /// With its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Deflate => ".deflate",
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
            Self::Zstd => ".zst",
        }
    }

    pub fn class(self) -> &'static str {
        match self {
            Self::Deflate => "org.apache.hadoop.io.compress.DefaultCodec",
            Self::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Self::Bzip2 => "org.apache.hadoop.io.compress.BZip2Codec",
            Self::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Self::Lz4 => "org.apache.hadoop.io.compress.Lz4Codec",
            Self::Zstd => "org.apache.hadoop.io.compress.ZStandardCodec",
        }
    }

    /// Decompresses all of `input`, which may be several streams end to end. Input that ends inside a stream
    /// is an error.
    pub fn reader<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Deflate => Box::new(Members::<flate2::bufread::ZlibDecoder<_>>::new(input)),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Snappy => match starts_with(input, SNAPPY_FRAME_MAGIC)? {
                (true, input) => Box::new(snap::read::FrameDecoder::new(input)),
                (false, input) => Box::new(Blocks::new(input, Packing::Snappy)),
            },
            Self::Lz4 => match starts_with(input, LZ4_FRAME_MAGIC)? {
                (true, input) => Box::new(Members::<Lz4Frame<_>>::new(input)),
                (false, input) => Box::new(Blocks::new(input, Packing::Lz4)),
            },
        })
    }
}

/// Gives the whole input back.
fn starts_with<R: BufRead>(mut input: R, magic: &[u8]) -> io::Result<(bool, impl BufRead + use<R>)> {
    let mut start = Vec::new();
    input.by_ref().take(magic.len() as u64).read_to_end(&mut start)?;
    Ok((start == magic, Cursor::new(start).chain(input)))
}
