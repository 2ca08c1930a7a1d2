//! Walks the parts that JPEG, PNG and WebP files are made of. A walk stops where the file ends.

use crate::bytes_at;

pub const JPEG_END: u8 = 0xd9;

/// Each marker up to the first frame's end, with the file from its body on. Segments are stepped over, so the
/// markers of a thumbnail do not count.
pub fn of_jpeg(file: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = file.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        loop {
            rest = &rest[memchr::memchr(0xff, rest)? + 1..];
            match *rest.first()? {
                JPEG_END => return Some((JPEG_END, std::mem::take(&mut rest))),
                // Stuffing, fill, and markers that have no segment.
                0x00 | 0x01 | 0xd0..=0xd8 | 0xff => {}
                marker => {
                    let length = bytes_at(rest, 1).map_or(0, u16::from_be_bytes);
                    let body = rest.get(3..).unwrap_or_default();
                    rest = rest.get(1 + usize::from(length)..).unwrap_or_default();
                    return Some((marker, body));
                }
            }
        }
    })
}

/// The name and body of each whole chunk.
pub fn of_png(file: &[u8]) -> impl Iterator<Item = ([u8; 4], &[u8])> {
    let mut rest = file.get(8..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (length, name) = (u32::from_be_bytes(bytes_at(rest, 0)?), bytes_at(rest, 4)?);
        let (body, after) = rest[8..].split_at_checked(length as usize)?;
        // A checksum follows.
        rest = after.get(4..)?;
        Some((name, body))
    })
}

/// As [`of_png`].
pub fn of_webp(file: &[u8]) -> impl Iterator<Item = ([u8; 4], &[u8])> {
    let mut rest = file.get(12..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (name, length) = (bytes_at(rest, 0)?, u32::from_le_bytes(bytes_at(rest, 4)?));
        let (body, after) = rest[8..].split_at_checked(length as usize)?;
        rest = after.get(body.len() % 2..).unwrap_or_default();
        Some((name, body))
    })
}
