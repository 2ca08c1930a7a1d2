//! Versions of the protocol between nodes. Each pair of nodes speaks the highest that both know.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Adds what lets a mesh forget: expired jobs, tokens that can be revoked, and the erasing of tombstones.
pub const FORGETTING: u8 = 2;
/// Adds the job to what the result cache keeps, so that both go together.
pub const CACHE_OWNERS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: u8,
    pub newest: u8,
}

impl Versions {
    pub const SUPPORTED: Self = Self { oldest: 1, newest: CACHE_OWNERS };

    pub fn up_to(newest: u8) -> Self {
        Self { newest, ..Self::SUPPORTED }
    }

    pub fn highest_common(self, other: Self) -> Option<u8> {
        Some(self.newest.min(other.newest)).filter(|&version| version >= self.oldest.max(other.oldest))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { oldest, newest } if oldest == newest => write!(formatter, "version {newest}"),
            Self { oldest, newest } => write!(formatter, "versions {oldest} to {newest}"),
        }
    }
}
