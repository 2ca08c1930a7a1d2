//! A key and a value on their way to a reducer, and their bytes in a run.

use std::ops::Range;

const MAX_NUMBER_BYTES: usize = 10;

/// The fields are in the order that sorts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record<'a> {
    pub partition: u32,
    /// Empty when keys go by their bytes.
    pub rank: &'a [u8],
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// How often the mapper wrote it.
    pub count: u64,
}

impl Record<'_> {
    /// Eight of the bytes that decide the order within a partition, as a number that sorts as they do.
    pub(super) fn digit(&self, from: usize) -> u64 {
        let rest = self.leading().get(from..).unwrap_or_default();
        match rest.first_chunk() {
            Some(bytes) => u64::from_be_bytes(*bytes),
            None => rest.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum(),
        }
    }

    pub(super) fn leading(&self) -> &[u8] {
        if self.rank.is_empty() { self.key } else { self.rank }
    }

    /// Five LEB128 numbers, then the rank, key and value.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let parts = [self.rank, self.key, self.value];
        let [rank, key, value] = parts.map(|part| part.len() as u64);
        for mut number in [self.partition.into(), self.count, rank, key, value] {
            while number >= 0x80 {
                out.push(number as u8 | 0x80);
                number >>= 7;
            }
            out.push(number as u8);
        }
        parts.iter().for_each(|part| out.extend_from_slice(part));
    }
}

/// Where an encoded record's parts lie in a buffer.
#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    partition: u32,
    count: u64,
    rank: Range<usize>,
    value: Range<usize>,
}

impl Layout {
    /// `None` if the buffer ends within the record's numbers. The rest may lie beyond it too.
    pub fn parse(buffer: &[u8], mut at: usize) -> Option<Self> {
        let mut number = || {
            let mut number = 0;
            for place in 0..MAX_NUMBER_BYTES {
                let byte = *buffer.get(at)?;
                at += 1;
                number |= u64::from(byte & 0x7f) << (7 * place);
                if byte < 0x80 {
                    break;
                }
            }
            Some(number)
        };
        let (partition, count) = (number()? as u32, number()?);
        let [rank, key, value] = [number()?, number()?, number()?].map(|len| len as u32 as usize);
        let value_at = at + rank + key;
        Some(Self { partition, count, rank: at..at + rank, value: value_at..value_at + value })
    }

    pub fn end(&self) -> usize {
        self.value.end
    }

    pub fn record<'a>(&self, buffer: &'a [u8]) -> Record<'a> {
        Record {
            partition: self.partition,
            rank: &buffer[self.rank.clone()],
            key: &buffer[self.rank.end..self.value.start],
            value: &buffer[self.value.clone()],
            count: self.count,
        }
    }
}
