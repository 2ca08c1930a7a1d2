//! Which reducer a key goes to. The hashes are Hadoop's, so each key lands in the part that it did there.

use super::KeySpecs;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Partitioner {
    /// `HashPartitioner`.
    WholeKey,
    /// `KeyFieldBasedPartitioner` with no options, which hashes the key as a Java string.
    Utf16,
    /// `KeyFieldBasedPartitioner`.
    Fields(KeySpecs),
}

impl Partitioner {
    pub fn partition(&self, key: &[u8], reducers: u32) -> u32 {
        if reducers <= 1 {
            return 0;
        }
        let hash = match self {
            Self::WholeKey => fold_bytes(1, key),
            Self::Utf16 => String::from_utf8_lossy(key).encode_utf16().map(i32::from).fold(0, fold),
            Self::Fields(specs) => {
                let key = String::from_utf8_lossy(key);
                specs.parts(key.as_bytes()).filter_map(|(_, part)| part).fold(0, fold_bytes)
            }
        };
        (hash & i32::MAX).cast_unsigned() % reducers
    }
}

fn fold(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn fold_bytes(hash: i32, bytes: &[u8]) -> i32 {
    bytes.iter().map(|byte| byte.cast_signed().into()).fold(hash, fold)
}
