//! Reads ranges of a file, several at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::fault::file_ends;
use crate::Codec;

const BUFFER_BYTES: u64 = 32 << 10;

/// A file, or bytes in memory.
pub trait ReadAt {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.get(offset as usize..).unwrap_or_default().read(buffer)
    }
}

/// It is an error if the file ends before the range does.
pub(super) struct Section<'a> {
    file: &'a dyn ReadAt,
    unread: Range<u64>,
}

impl<'a> Section<'a> {
    pub fn buffered(file: &'a dyn ReadAt, range: Range<u64>) -> BufReader<Self> {
        let capacity = range.end.saturating_sub(range.start).min(BUFFER_BYTES);
        BufReader::with_capacity(capacity as usize, Self { file, unread: range })
    }
}

impl Read for Section<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.unread.end.saturating_sub(self.unread.start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let len = self.file.read_at(&mut buffer[..wanted], self.unread.start)?;
        self.unread.start += len as u64;
        if len == 0 { Err(file_ends(self.unread.start)) } else { Ok(len) }
    }
}

/// Walks a file from one field to the next.
pub(super) struct Walk<'a> {
    pub file: &'a dyn ReadAt,
    size: u64,
    pub input: BufReader<Section<'a>>,
}

impl<'a> Walk<'a> {
    pub fn new(file: &'a dyn ReadAt) -> io::Result<Self> {
        Ok(Self { file, size: file.size()?, input: Section::buffered(file, 0..u64::MAX) })
    }

    pub fn offset(&self) -> u64 {
        self.input.get_ref().unread.start - self.input.buffer().len() as u64
    }

    pub fn is_at_end(&self) -> bool {
        self.offset() >= self.size
    }

    /// The range of the next `len` bytes, if the file has them.
    pub fn ahead(&self, len: u64) -> io::Result<Range<u64>> {
        let range = self.offset()..self.offset() + len;
        if range.end > self.size { Err(file_ends(self.size)) } else { Ok(range) }
    }

    pub fn skip(&mut self, len: u64) -> io::Result<Range<u64>> {
        let (range, buffered) = (self.ahead(len)?, len.min(self.input.buffer().len() as u64));
        self.input.consume(buffered as usize);
        self.input.get_mut().unread.start += len - buffered;
        Ok(range)
    }
}

/// Some of Hadoop's codecs write nothing at all for an empty value.
pub(super) fn unpacked<'a>(
    mut input: impl BufRead + 'a,
    codec: Option<Codec>,
) -> io::Result<Box<dyn Read + 'a>> {
    match codec {
        Some(codec) if !input.fill_buf()?.is_empty() => codec.reader(input),
        _ => Ok(Box::new(input)),
    }
}
