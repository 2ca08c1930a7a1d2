//! Identifiers: bytes on the wire, hexadecimal for people.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER_PERMISSIVE;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}, which has {digits} hexadecimal digits")]
pub struct BadId {
    text: String,
    what: &'static str,
    digits: usize,
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $len:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&HEXLOWER_PERMISSIVE.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{self:.8}")
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                let bytes = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or_else(|| BadId { text: text.into(), what: $what, digits: 2 * $len })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                let digits = format!("^[0-9a-fA-F]{{{}}}$", 2 * $len);
                ObjectBuilder::new().schema_type(Type::String).pattern(Some(digits)).into()
            }
        }

        impl ToSchema for $name {}

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
                } else {
                    Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}

id!(
    /// A BLAKE3 hash.
    Digest, "hash", 32
);
id!(
    /// The hash of a chunk's bytes.
    ChunkId, "chunk id", 32
);
id!(
    /// The hash of the root of a pack's manifest.
    PackId, "pack id", 32
);
id!(
    /// The start of the hash of a node's public key.
    NodeId, "node id", 8
);
id!(
    /// Drawn at random by the node that takes the job.
    JobId, "job id", 8
);
id!(
    /// The start of the hash of what a stage computes.
    StageId, "stage id", 16
);

id!(
    /// The boot of the node that opened an upload, and the upload's number there.
    UploadId, "upload id", 12
);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The hash of a value's encoding, apart from the hashes made for any other `purpose`.
    pub fn of_value<T: Serialize>(purpose: &str, value: &T) -> Self {
        let mut bytes = Vec::new();
        crate::codec::append_unversioned(&(purpose, value), &mut bytes);
        Self::of(&bytes)
    }

    pub fn prefix<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|index| self.0[index])
    }

    /// A uniform number that the hash determines.
    pub fn draw(&self) -> u64 {
        u64::from_le_bytes(self.prefix())
    }
}

impl NodeId {
    pub fn of_key(public_key: &[u8; 32]) -> Self {
        Self(Digest::of(public_key).prefix())
    }
}

impl PackId {
    pub fn root(self) -> ChunkId {
        ChunkId(self.0)
    }
}

/// One attempt at a task on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(pub u64);

/// One request of a client of this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId(pub u64);
