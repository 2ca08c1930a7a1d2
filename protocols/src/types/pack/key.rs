//! Record keys, which are bytes, and their spelling as text.

use std::fmt::{self, Write};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Twice the longest Linux path, which leaves room for the prefixes that results add.
pub const MAX_KEY_BYTES: usize = 8192;

const ESCAPE: char = char::REPLACEMENT_CHARACTER;

/// As text, a byte that is not UTF-8 is U+FFFD and two lower-case hexadecimal digits.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Bytes);

impl Key {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    /// Reverses the `Display` spelling.
    pub fn from_text(text: &str) -> Self {
        let mut parts = text.split(ESCAPE);
        let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
        for part in parts {
            match escaped_byte(part) {
                Some(byte) => bytes.extend(std::iter::once(byte).chain(part.bytes().skip(2))),
                None => bytes.extend(format!("{ESCAPE}{part}").bytes()),
            }
        }
        Self::new(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// This key between a prefix and a suffix.
    pub fn wrapped(&self, prefix: &str, suffix: &str) -> Self {
        Self::new([prefix.as_bytes(), &self.0, suffix.as_bytes()].concat())
    }
}

fn escaped_byte(text: &str) -> Option<u8> {
    let digits = text.as_bytes().get(..2)?;
    data_encoding::HEXLOWER.decode(digits).ok()?.pop().filter(|byte| !byte.is_ascii())
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |out: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(out, "{ESCAPE}{byte:02x}"))
        };
        for run in self.0.utf8_chunks() {
            let mut parts = run.valid().split(ESCAPE);
            formatter.write_str(parts.next().unwrap_or_default())?;
            for part in parts {
                // A real U+FFFD is escaped only where it would read as an escape.
                match escaped_byte(part) {
                    Some(_) => escape(formatter, ESCAPE.encode_utf8(&mut [0; 4]).as_bytes())?,
                    None => formatter.write_char(ESCAPE)?,
                }
                formatter.write_str(part)?;
            }
            escape(formatter, run.invalid())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), formatter)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::new(text.to_owned())
    }
}

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            self.0.serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            Ok(Self::from_text(&String::deserialize(deserializer)?))
        } else {
            Bytes::deserialize(deserializer).map(Self)
        }
    }
}
