//! One key's or value's bytes, as a stream.

use std::io::{self, Cursor, ErrorKind, Read};

use super::fault::{Fault, Part, damaged, unsupported};
use super::writable::{Payload, Writable};

const MAX_KEY_BYTES: u64 = 1 << 20;

/// Its errors hold a [`Fault`]. Damage may show only at the end, where checksums are.
pub struct Value<'a> {
    decoded: Decoded<Box<dyn Read + 'a>>,
    part: Part,
}

impl<'a> Value<'a> {
    pub(super) fn new(
        input: io::Result<Box<dyn Read + 'a>>,
        kind: Writable,
        part: Part,
    ) -> Result<Self, Fault> {
        let decoded = input.and_then(|input| Decoded::new(input, kind));
        Ok(Self { decoded: decoded.map_err(|error| part.blame(error))?, part })
    }
}

impl Read for Value<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoded.read(buffer).map_err(|error| io::Error::other(self.part.blame(error)))
    }
}

pub(super) fn read_key(input: &mut dyn Read, len: u64, kind: Writable) -> io::Result<Vec<u8>> {
    if len > MAX_KEY_BYTES {
        return Err(unsupported(format!("has a key of {len} bytes, which is too long")));
    }
    let (mut key, mut input) = (Vec::new(), input.take(len));
    Decoded::new(&mut input, kind)?.read_to_end(&mut key)?;
    if input.limit() > 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(key) }
}

pub(super) fn expect_end(input: &mut dyn Read) -> io::Result<()> {
    if input.read(&mut [0])? == 0 { Ok(()) } else { Err(damaged("it holds more than its lengths say")) }
}

/// The input must be one serialized object, and end with it.
struct Decoded<R> {
    input: R,
    printed: Cursor<String>,
    /// `None` if the class is unknown.
    owed: Option<u64>,
}

impl<R: Read> Decoded<R> {
    fn new(mut input: R, kind: Writable) -> io::Result<Self> {
        let (printed, owed) = match kind.begin(&mut input)? {
            Payload::Follows(len) => (String::new(), Some(len)),
            Payload::Printed(text) => (text, Some(0)),
            Payload::Rest => (String::new(), None),
        };
        Ok(Self { input, printed: Cursor::new(printed), owed })
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.printed.read(buffer)?, &mut self.owed) {
            (len, _) if len > 0 || buffer.is_empty() => Ok(len),
            (_, None) => self.input.read(buffer),
            (_, Some(0)) => expect_end(&mut self.input).map(|()| 0),
            (_, Some(owed)) => {
                let len = self.input.by_ref().take(*owed).read(buffer)?;
                *owed -= len as u64;
                if len == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(len) }
            }
        }
    }
}
