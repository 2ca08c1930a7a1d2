//! The one place that turns values into bytes: a version byte, then bincode.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// No encoded value is larger, and decoding never allocates more for one.
pub const MAX_ENCODED_BYTES: usize = 16 << 20;

/// A type that crosses a wire or reaches a disk.
pub trait Format: Serialize + DeserializeOwned {
    /// What errors call it.
    const NAME: &'static str;
    const VERSION: u8 = 1;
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
    let damaged = |cause: String| CodecError::Damaged { name: T::NAME, cause };
    let (&found, body) = bytes.split_first().ok_or_else(|| damaged("it is empty".into()))?;
    if found != T::VERSION {
        return Err(CodecError::Version { name: T::NAME, found, known: T::VERSION });
    }
    match decode_prefix(body).map_err(|error| damaged(error.to_string()))? {
        (value, used) if used == body.len() => Ok(value),
        (_, used) => Err(damaged(format!("{} bytes follow its end", body.len() - used))),
    }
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

pub(crate) fn encoded_len<T: Serialize>(value: &T) -> usize {
    let mut counter = bincode::enc::write::SizeWriter::default();
    bincode::serde::encode_into_writer(value, &mut counter, bincode::config::standard())
        .expect("derived types always encode");
    counter.bytes_written
}
