//! A compressed block: a count, then four streams, of key lengths, keys, value lengths and values. They are
//! read side by side from the file, so a block's size costs no memory.

use std::io::{self, BufReader, ErrorKind, Read, Take};

use super::fault::damaged;
use super::section::{Section, Walk, unpacked};
use super::value::{expect_end, read_key};
use super::varint::{read_int, read_length};
use super::{Header, SYNC_ESCAPE, Writable};
use crate::Codec;

type Stream<'a> = BufReader<Box<dyn Read + 'a>>;

pub struct Block<'a> {
    records_left: u64,
    key_lengths: Stream<'a>,
    keys: Stream<'a>,
    value_lengths: Stream<'a>,
    /// Limited to the current value.
    pub values: Take<Stream<'a>>,
}

impl<'a> Block<'a> {
    /// Leaves `walk` after the block.
    pub fn open(walk: &mut Walk<'a>, header: &Header, codec: Codec) -> io::Result<Self> {
        if read_int(&mut walk.input)? != SYNC_ESCAPE {
            return Err(damaged("it does not start with a sync mark"));
        }
        header.check_sync(&mut walk.input)?;
        let records_left = read_length(&mut walk.input)?;
        let mut stream = || {
            let len = read_length(&mut walk.input)?;
            unpacked(Section::buffered(walk.file, walk.skip(len)?), Some(codec)).map(BufReader::new)
        };
        let (key_lengths, keys, value_lengths, values) = (stream()?, stream()?, stream()?, stream()?);
        Ok(Self { records_left, key_lengths, keys, value_lengths, values: values.take(0) })
    }

    pub fn next_key(&mut self, kind: Writable) -> io::Result<Option<Vec<u8>>> {
        if self.values.limit() > 0 && self.values.limit() > io::copy(&mut self.values, &mut io::sink())? {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        if self.records_left == 0 {
            // Reading a stream to its end has the codec compare its checksum.
            let streams =
                [&mut self.key_lengths, &mut self.keys, &mut self.value_lengths, self.values.get_mut()];
            return streams.into_iter().try_for_each(|stream| expect_end(stream)).map(|()| None);
        }
        self.records_left -= 1;
        self.values.set_limit(read_length(&mut self.value_lengths)?);
        read_key(&mut self.keys, read_length(&mut self.key_lengths)?, kind).map(Some)
    }
}
