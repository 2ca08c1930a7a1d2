//! Hadoop's framing for Snappy and LZ4. A block is its plain length, then pieces until that length is reached.
//! A piece is its compressed length and its bytes. Lengths are big-endian and take four bytes.

use std::io::{self, BufRead, ErrorKind, Read};

/// A piece is at most the codec's buffer, which Hadoop makes 256 KiB unless it is told otherwise.
const MAX_PIECE_BYTES: usize = 64 << 20;
/// Neither format can expand a byte further.
const MAX_EXPANSION: usize = 255;

#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Snappy,
    Lz4,
}

pub struct Blocks<R> {
    input: R,
    packing: Packing,
    /// Plain bytes that the block's later pieces owe.
    owed: usize,
    packed: Vec<u8>,
    plain: Vec<u8>,
    position: usize,
}

impl<R: BufRead> Blocks<R> {
    pub fn new(input: R, packing: Packing) -> Self {
        Self { input, packing, owed: 0, packed: Vec::new(), plain: Vec::new(), position: 0 }
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.cut_short(),
            _ => error,
        })?;
        usize::try_from(i32::from_be_bytes(bytes)).map_err(|_| self.invalid("a length is negative"))
    }

    fn next_piece(&mut self) -> io::Result<()> {
        let len = self.length()?;
        if len > MAX_PIECE_BYTES {
            return Err(self.invalid("a piece is over the limit of 64 MiB"));
        }
        self.packed.clear();
        if self.input.by_ref().take(len as u64).read_to_end(&mut self.packed)? < len {
            return Err(self.cut_short());
        }
        self.plain.resize(self.owed.min(len.saturating_mul(MAX_EXPANSION)).min(MAX_PIECE_BYTES), 0);
        let unpacked = match self.packing {
            Packing::Snappy => snap::raw::Decoder::new()
                .decompress(&self.packed, &mut self.plain)
                .map_err(|error| error.to_string()),
            Packing::Lz4 => lz4_flex::block::decompress_into(&self.packed, &mut self.plain)
                .map_err(|error| error.to_string()),
        };
        self.plain.truncate(*unpacked.as_ref().unwrap_or(&0));
        self.position = 0;
        self.owed -= unpacked.map_err(|cause| self.invalid(&cause))?;
        Ok(())
    }

    fn cut_short(&self) -> io::Error {
        io::Error::new(ErrorKind::UnexpectedEof, format!("the {:?} data is cut short", self.packing))
    }

    fn invalid(&self, cause: &str) -> io::Error {
        let message = format!("it is not {:?} data in Hadoop's framing ({cause})", self.packing);
        io::Error::new(ErrorKind::InvalidData, message)
    }
}

impl<R: BufRead> Read for Blocks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.position == self.plain.len() {
            if self.owed > 0 {
                self.next_piece()?;
            } else if self.input.fill_buf()?.is_empty() {
                return Ok(0);
            } else {
                self.owed = self.length()?;
            }
        }
        let len = (&self.plain[self.position..]).read(buffer)?;
        self.position += len;
        Ok(len)
    }
}
