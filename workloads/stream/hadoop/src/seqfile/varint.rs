//! Java's big-endian integers, and Hadoop's of variable length.

use std::io::{self, Read};

use super::fault::damaged;

/// A first byte from here up is the number itself. One below it gives the sign and the count of bytes to follow.
const LEAST_DIRECT: i8 = -112;
const LEAST_POSITIVE_MARK: i8 = -120;

pub fn read_array<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub fn read_int(input: &mut dyn Read) -> io::Result<i32> {
    read_array(input).map(i32::from_be_bytes)
}

pub fn read_varint(input: &mut dyn Read) -> io::Result<i64> {
    let first = i8::from_be_bytes(read_array(input)?);
    if first >= LEAST_DIRECT {
        return Ok(first.into());
    }
    let is_negative = first < LEAST_POSITIVE_MARK;
    let len = if is_negative { LEAST_POSITIVE_MARK - first } else { LEAST_DIRECT - first };
    let mut bytes = [0; 8];
    input.read_exact(&mut bytes[8 - len as usize..])?;
    Ok(if is_negative { !i64::from_be_bytes(bytes) } else { i64::from_be_bytes(bytes) })
}

pub fn as_length(number: impl Into<i64>) -> io::Result<u64> {
    match number.into() {
        length @ 0..=0x7fff_ffff => Ok(length as u64),
        other => Err(damaged(&format!("{other} is no length"))),
    }
}

pub fn read_length(input: &mut dyn Read) -> io::Result<u64> {
    as_length(read_varint(input)?)
}

pub fn length(len: usize) -> Vec<u8> {
    if len <= i8::MAX as usize {
        return vec![len as u8];
    }
    let digits = &len.to_be_bytes()[len.leading_zeros() as usize / 8..];
    [&(LEAST_DIRECT - digits.len() as i8).to_be_bytes(), digits].concat()
}

/// A serialized `Text`.
pub fn text(bytes: &[u8]) -> Vec<u8> {
    [&length(bytes.len()), bytes].concat()
}
