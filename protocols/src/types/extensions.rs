//! Lets a stored or gossiped record grow without a new format.
//!
//! bincode is positional, so a new field would cost a version of the protocol and a migration. It goes in the
//! record's extension map instead, as bytes under a tag. A node keeps and passes on the entries that it does not know,
//! and hashes the bytes that it was given, so old and new nodes agree on every checksum.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::codec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag {
    /// Never used again for anything else.
    pub number: u16,
    /// In a job's spec: a node that does not know the entry neither coordinates nor runs the job.
    pub is_required: bool,
}

impl Tag {
    pub const CONCURRENCY_GROUP: Self = Self { number: 1, is_required: true };
    pub const PINS_EVERYTHING: Self = Self { number: 2, is_required: false };
    pub const OPEN: Self = Self { number: 3, is_required: true };
    pub const INCREMENTAL: Self = Self { number: 4, is_required: false };
    pub const SALVAGE: Self = Self { number: 5, is_required: false };
    pub const FURTHER_PACKS: Self = Self { number: 6, is_required: false };
    pub const CHAIN: Self = Self { number: 7, is_required: true };
    pub const MAP_PARAMS: Self = Self { number: 8, is_required: false };
    /// The required ones that this program obeys.
    pub const KNOWN: [Self; 3] = [Self::CONCURRENCY_GROUP, Self::OPEN, Self::CHAIN];
}

/// An entry's type. It may itself grow at its end, as bytes past those that are known are ignored.
pub trait Extension: Serialize + DeserializeOwned {
    const TAG: Tag;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extensions(BTreeMap<Tag, Bytes>);

impl Extensions {
    /// An entry that cannot be read counts as absent.
    pub fn get<T: Extension>(&self) -> Option<T> {
        codec::decode_prefix(self.0.get(&T::TAG)?).ok().map(|(value, _)| value)
    }

    pub fn with<T: Extension>(mut self, value: &T) -> Self {
        let mut bytes = Vec::new();
        codec::append_unversioned(value, &mut bytes);
        self.0.insert(T::TAG, bytes.into());
        self
    }

    pub fn remove<T: Extension>(&mut self) {
        self.0.remove(&T::TAG);
    }

    pub(crate) fn required(&self) -> impl Iterator<Item = Tag> {
        self.0.keys().copied().filter(|tag| tag.is_required)
    }

    pub(crate) fn join(self, other: Self) -> Self {
        Self(join_maps(self.0, other.0))
    }
}

/// Every key of either, with the greater value. That is commutative, associative and idempotent.
pub(crate) fn join_maps<K: Ord, V: Ord>(mut left: BTreeMap<K, V>, right: BTreeMap<K, V>) -> BTreeMap<K, V> {
    for (key, value) in right {
        if left.get(&key) < Some(&value) {
            left.insert(key, value);
        }
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old(u32);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Grown(u32, String);

    impl Extension for Old {
        const TAG: Tag = Tag { number: 900, is_required: false };
    }

    impl Extension for Grown {
        const TAG: Tag = Old::TAG;
    }

    #[test]
    fn an_older_reader_gets_its_part_of_an_entry_and_a_join_keeps_the_rest() {
        let grown = Extensions::default().with(&Grown(7, "more".into()));
        assert_eq!(grown.get(), Some(Old(7)));
        assert_eq!(Extensions::default().with(&Old(7)).join(grown.clone()), grown);
        assert_eq!(Extensions::default().get::<Old>(), None);
    }
}
