//! Versions of the protocol between nodes. Each pair of nodes speaks the highest that both know.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub oldest: u8,
    pub newest: u8,
}

impl Versions {
    pub const SUPPORTED: Self = Self { oldest: 3, newest: 3 };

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
