//! The start of a SequenceFile.

use std::io::{self, Read};

use super::SyncMark;
use super::fault::{damaged, unsupported};
use super::section::Walk;
use super::varint::{as_length, read_array, read_int, read_length};
use crate::Codec;

/// With the version that Hadoop writes.
pub(super) const MAGIC: [u8; 4] = *b"SEQ\x06";
/// How much of a file [`is_sequence_file`] needs.
pub const SIGNATURE_BYTES: usize = 32;
const MAX_CLASS_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Record(Codec),
    Block(Codec),
}

#[derive(Clone, Debug)]
pub struct Header {
    pub key_class: String,
    pub value_class: String,
    pub compression: Compression,
    pub(super) sync: SyncMark,
}

/// Whether a file that starts so is meant as one, of any version. Text that starts with "SEQ" is not.
pub fn is_sequence_file(start: &[u8]) -> bool {
    match start.strip_prefix(b"SEQ") {
        Some([1..=6, ..]) => true,
        Some([_version, _len, class @ ..]) => class.starts_with(b"org.apache.hadoop."),
        _ => false,
    }
}

impl Header {
    pub(super) fn read(walk: &mut Walk<'_>) -> io::Result<Self> {
        let input = &mut walk.input;
        match read_array(input)? {
            MAGIC => {}
            [b'S', b'E', b'Q', version] => {
                return Err(unsupported(format!("has version {version}, and only version 6 is supported")));
            }
            _ => return Err(damaged("it does not start with SEQ")),
        }
        let (key_class, value_class) = (read_class(input)?, read_class(input)?);
        let compression = match read_array(input)? {
            [0, 0] => Compression::None,
            [1, 0] => Compression::Record(read_codec(input)?),
            [1, 1] => Compression::Block(read_codec(input)?),
            _ => return Err(damaged("it names no kind of compression")),
        };
        // The metadata: pairs of texts.
        for _ in 0..2 * as_length(read_int(input)?)? {
            let len = read_length(&mut walk.input)?;
            walk.skip(len)?;
        }
        Ok(Self { key_class, value_class, compression, sync: read_array(&mut walk.input)? })
    }

    pub(super) fn check_sync(&self, input: &mut dyn Read) -> io::Result<()> {
        if read_array(input)? == self.sync { Ok(()) } else { Err(damaged("its sync mark is wrong")) }
    }
}

fn read_class(input: &mut dyn Read) -> io::Result<String> {
    let no_class = || damaged("it has no class name where one belongs");
    let len @ 1..=MAX_CLASS_BYTES = read_length(input)? else { return Err(no_class()) };
    let mut name = vec![0; len as usize];
    input.read_exact(&mut name)?;
    let is_allowed = |letter: char| letter.is_alphanumeric() || "._$[;".contains(letter);
    String::from_utf8(name).ok().filter(|name| name.chars().all(is_allowed)).ok_or_else(no_class)
}

fn read_codec(input: &mut dyn Read) -> io::Result<Codec> {
    let class = read_class(input)?;
    Codec::of_class(&class).ok_or_else(|| {
        unsupported(format!(
            "names the codec {class}, and only deflate, gzip, bzip2, Snappy, LZ4 and zstd are supported"
        ))
    })
}
