//! Reads records in the file's order.

use std::io::{self, Read};

use super::block::Block;
use super::fault::{Fault, Part, damaged};
use super::section::{Section, Walk, unpacked};
use super::value::read_key;
use super::varint::{as_length, read_int};
use super::{Compression, Header, ReadAt, SYNC_ESCAPE, Value, Writable};
use crate::Codec;

/// Where a value lies in a file that has no blocks.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub record_offset: u64,
    pub offset: u64,
    /// As stored, which may be compressed.
    pub len: u64,
}

/// Call [`Self::next_key`], then [`Self::value`] at most once. After a fault it is of no more use.
pub struct Reader<'a> {
    walk: Walk<'a>,
    header: Header,
    key_kind: Writable,
    value_kind: Writable,
    part: Part,
    block: Option<Block<'a>>,
    place: Option<Place>,
}

impl<'a> Reader<'a> {
    pub fn open(file: &'a dyn ReadAt) -> Result<Self, Fault> {
        let part = Part { name: "header", offset: 0 };
        let mut walk = Walk::new(file).map_err(|error| part.blame(error))?;
        let header = Header::read(&mut walk).map_err(|error| part.blame(error))?;
        let [key_kind, value_kind] =
            [&header.key_class, &header.value_class].map(|name| Writable::of_class(name));
        Ok(Self { walk, header, key_kind, value_kind, part, block: None, place: None })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Where the current record starts, or its block.
    pub fn offset(&self) -> u64 {
        self.part.offset
    }

    pub fn next_key(&mut self) -> Result<Option<Vec<u8>>, Fault> {
        let key = match self.header.compression {
            Compression::Block(codec) => self.next_in_block(codec),
            _ => self.next_record(),
        };
        key.map_err(|error| self.part.blame(error))
    }

    /// With this the value can be read later. Those in blocks have none.
    pub fn place(&self) -> Option<Place> {
        self.place
    }

    pub fn value(&mut self) -> Result<Value<'_>, Fault> {
        let len = self.unread_value_bytes();
        let input = match &mut self.block {
            Some(block) => unpacked(&mut block.values, None),
            None => unpacked(self.walk.input.by_ref().take(len), self.header.record_codec()),
        };
        Value::new(input, self.value_kind, self.part)
    }

    fn unread_value_bytes(&self) -> u64 {
        self.place.map_or(0, |place| (place.offset + place.len).saturating_sub(self.walk.offset()))
    }

    fn next_in_block(&mut self, codec: Codec) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(block) = &mut self.block
                && let Some(key) = block.next_key(self.key_kind)?
            {
                return Ok(Some(key));
            }
            self.block = None;
            if self.walk.is_at_end() {
                return Ok(None);
            }
            self.part = Part { name: "block", offset: self.walk.offset() };
            self.block = Some(Block::open(&mut self.walk, &self.header, codec)?);
        }
    }

    fn next_record(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.walk.skip(self.unread_value_bytes())?;
        self.place = None;
        let len = loop {
            if self.walk.is_at_end() {
                return Ok(None);
            }
            self.part = Part { name: "record", offset: self.walk.offset() };
            match read_int(&mut self.walk.input)? {
                SYNC_ESCAPE => self.header.check_sync(&mut self.walk.input)?,
                len => break as_length(len)?,
            }
        };
        let key_len = as_length(read_int(&mut self.walk.input)?)?;
        let value_len = len.checked_sub(key_len).ok_or_else(|| damaged("its key is longer than itself"))?;
        let offset = self.walk.ahead(len)?.start + key_len;
        self.place = Some(Place { record_offset: self.part.offset, offset, len: value_len });
        read_key(&mut self.walk.input, key_len, self.key_kind).map(Some)
    }
}

impl Header {
    /// Reads a value that a [`Reader`] of the same file has passed.
    pub fn value_at<'a>(&self, file: &'a dyn ReadAt, place: Place) -> Result<Value<'a>, Fault> {
        let input = Section::buffered(file, place.offset..place.offset.saturating_add(place.len));
        let part = Part { name: "record", offset: place.record_offset };
        Value::new(unpacked(input, self.record_codec()), Writable::of_class(&self.value_class), part)
    }

    fn record_codec(&self) -> Option<Codec> {
        if let Compression::Record(codec) = self.compression { Some(codec) } else { None }
    }
}
