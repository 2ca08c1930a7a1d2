//! The one place that turns values into bytes: a version byte, then bincode.

use std::ops::RangeInclusive;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// No encoded value is larger, and no length within one is believed beyond it.
pub const MAX_ENCODED_BYTES: usize = 16 << 20;

/// A type that crosses a wire or reaches a disk.
pub trait Format: Serialize + DeserializeOwned {
    /// What errors call it.
    const NAME: &'static str;
    const VERSION: u8 = 1;
    /// If the version before lacks only fields at the end: their encoding, with which that version is read.
    const ADDED_FIELDS: Option<&'static [u8]> = None;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error(
        "{name} has format version {found}, but this program reads version {known}: upgrade the older side"
    )]
    Version { name: &'static str, found: u8, known: u8 },
    #[error("{name} is damaged: {cause}")]
    Damaged { name: &'static str, cause: String },
}

pub fn encode<T: Format>(value: &T) -> Vec<u8> {
    let mut bytes = vec![T::VERSION];
    append_unversioned(value, &mut bytes);
    bytes
}

pub fn decode<T: Format>(bytes: &[u8]) -> Result<T, CodecError> {
    if let (Some(added), [found, body @ ..]) = (T::ADDED_FIELDS, bytes)
        && *found == T::VERSION - 1
    {
        return decode(&[&[T::VERSION], body, added].concat());
    }
    decode_within(T::NAME, T::VERSION..=T::VERSION, bytes).map(|(_, value)| value)
}

/// For a type that reads several versions. Returns the one that it found.
pub(crate) fn decode_within<T: DeserializeOwned>(
    name: &'static str,
    known: RangeInclusive<u8>,
    bytes: &[u8],
) -> Result<(u8, T), CodecError> {
    let damaged = |cause: String| CodecError::Damaged { name, cause };
    let (&found, body) = bytes.split_first().ok_or_else(|| damaged("it is empty".into()))?;
    if !known.contains(&found) {
        return Err(CodecError::Version { name, found, known: found.clamp(*known.start(), *known.end()) });
    }
    match decode_prefix(body).map_err(|error| damaged(error.to_string()))? {
        (value, used) if used == body.len() => Ok((found, value)),
        (_, used) => Err(damaged(format!("{} bytes follow its end", body.len() - used))),
    }
}

/// The length as four little-endian bytes, and then the version and the value.
pub(crate) fn frame_as<T: Serialize>(version: u8, value: &T) -> Vec<u8> {
    // Growing would copy a chunk again, for the few bytes that follow it.
    let mut bytes = Vec::with_capacity(5 + encoded_len(value));
    bytes.extend([0, 0, 0, 0, version]);
    append_unversioned(value, &mut bytes);
    let len = (bytes.len() - 4) as u32;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    bytes
}

/// For parts of a value whose envelope carries the version.
pub(crate) fn append_unversioned<T: Serialize>(value: &T, bytes: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, bytes, bincode::config::standard())
        .expect("derived types always encode into memory");
}

/// Decodes an unversioned value from the front of `bytes`, and says how many bytes it took.
pub(crate) fn decode_prefix<T: DeserializeOwned>(
    bytes: &[u8],
) -> Result<(T, usize), bincode::error::DecodeError> {
    bincode::serde::decode_from_slice(bytes, bincode::config::standard().with_limit::<MAX_ENCODED_BYTES>())
}

pub fn encoded_len<T: Serialize>(value: &T) -> usize {
    let mut counter = bincode::enc::write::SizeWriter::default();
    bincode::serde::encode_into_writer(value, &mut counter, bincode::config::standard())
        .expect("derived types always encode");
    counter.bytes_written
}
