//! The mesh's secret, and the ticket that hands it to a new node.

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE32_NOPAD_NOCASE, HEXLOWER};
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::codec::{self, Format};

const PREFIX: &str = "mesh";
const CHECK_BYTES: usize = 4;

/// Of two secrets of one mesh, the greater has replaced the other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Secret {
    /// Names the mesh, through every change of its key.
    pub mesh: [u8; 8],
    pub generation: u32,
    pub key: [u8; 32],
}

impl Secret {
    pub fn found(key: [u8; 32]) -> Self {
        Self { mesh: Digest(blake3::derive_key("meshd 1 mesh id", &key)).prefix(), generation: 0, key }
    }

    pub fn replaced(&self, key: [u8; 32]) -> Self {
        Self { mesh: self.mesh, generation: self.generation.saturating_add(1), key }
    }

    /// Mixed into every handshake, which then fails for anyone who lacks the secret.
    pub fn handshake_key(&self) -> [u8; 32] {
        blake3::derive_key("meshd 1 handshake", &self.key)
    }

    /// The same on every node. The secret cannot be had from it.
    pub fn api_token(&self) -> String {
        HEXLOWER.encode(&blake3::derive_key("meshd 1 api token", &self.key))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// As text it is one word of letters and digits, with a checksum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub secret: Secret,
    /// Each is `HOST:PORT`.
    pub addresses: Vec<String>,
}

impl Format for Ticket {
    const NAME: &'static str = "the ticket";
}

/// Never repeats the text, which may be most of a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTicket {
    #[error("the ticket is cut short or mistyped: run `meshctl invite` on a member and copy the whole word")]
    Garbled,
    #[error(transparent)]
    Format(#[from] codec::CodecError),
}

impl fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = codec::encode(self);
        bytes.extend(Digest::of(&bytes).prefix::<CHECK_BYTES>());
        write!(formatter, "{PREFIX}{}", BASE32_NOPAD_NOCASE.encode(&bytes).to_ascii_lowercase())
    }
}

impl FromStr for Ticket {
    type Err = BadTicket;

    fn from_str(text: &str) -> Result<Self, BadTicket> {
        // Mail and terminals wrap long words.
        let word = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let digits = word.strip_prefix(PREFIX).ok_or(BadTicket::Garbled)?;
        let bytes = BASE32_NOPAD_NOCASE.decode(digits.as_bytes()).map_err(|_| BadTicket::Garbled)?;
        match bytes.split_last_chunk::<CHECK_BYTES>() {
            Some((body, check)) if Digest::of(body).prefix() == *check => Ok(codec::decode(body)?),
            _ => Err(BadTicket::Garbled),
        }
    }
}
