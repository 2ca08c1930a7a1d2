//! The directories of a TIFF file, or of an Exif block, which has the same layout.
//!
//! The `tiff` crate opens only images that it can decode, and OpenCV decodes more kinds.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::{BadImage, Format};

pub const MAX_PAGES: usize = 10_000;

const ORIENTATION: u64 = 274;
const SUBFILE_TYPE: u64 = 254;
/// The bits of a subfile type that mark a smaller copy of a page, or its mask.
const NOT_A_PAGE: u64 = 0b101;
const SHORT: u64 = 3;
const LONG: u64 = 4;

#[derive(Clone, Copy)]
pub(crate) struct Tiff<'a> {
    file: &'a [u8],
    is_big_endian: bool,
    /// The bytes of an offset, which is also where the header has the first directory's.
    word: usize,
}

impl<'a> Tiff<'a> {
    pub fn new(file: &'a [u8]) -> Option<Self> {
        let (is_big_endian, version) = match *file {
            [b'I', b'I', version @ (42 | 43), 0, ..] => (false, version),
            [b'M', b'M', 0, version @ (42 | 43), ..] => (true, version),
            _ => return None,
        };
        Some(Self { file, is_big_endian, word: if version == 42 { 4 } else { 8 } })
    }

    fn number(self, bytes: &[u8]) -> u64 {
        let shift_in = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.is_big_endian { bytes.iter().fold(0, shift_in) } else { bytes.iter().rfold(0, shift_in) }
    }

    pub fn first_directory(self) -> Option<u64> {
        Some(self.number(self.file.get(self.word..2 * self.word)?))
    }

    fn entry_bytes(self) -> usize {
        4 + 2 * self.word
    }

    /// Its entries, and what follows them.
    fn directory(self, at: u64) -> Option<(&'a [u8], &'a [u8])> {
        let rest = self.file.get(usize::try_from(at).ok()?..)?;
        let (count, rest) = rest.split_at_checked(if self.word == 4 { 2 } else { 8 })?;
        rest.split_at_checked(usize::from(u16::try_from(self.number(count)).ok()?) * self.entry_bytes())
    }

    /// The value of a tag that holds one whole number.
    pub fn value(self, directory: u64, tag: u64) -> Option<u64> {
        Some(self.number(&self.file[self.place_of(directory, tag)?]))
    }

    fn place_of(self, directory: u64, tag: u64) -> Option<Range<usize>> {
        let (entries, after) = self.directory(directory)?;
        let index = entries.chunks(self.entry_bytes()).position(|entry| self.number(&entry[..2]) == tag)?;
        let entry = self.file.len() - after.len() - entries.len() + index * self.entry_bytes();
        let start = entry + 4 + self.word;
        match self.number(&self.file[entry + 2..entry + 4]) {
            SHORT => Some(start..start + 2),
            LONG => Some(start..start + 4),
            _ => None,
        }
    }

    /// That of the first directory, from 1 to 8.
    pub fn orientation(self) -> Option<u8> {
        let value = self.value(self.first_directory()?, ORIENTATION)?;
        (1..=8).contains(&value).then_some(value as u8)
    }

    /// Zero at the end of the chain.
    fn next_directory(self, directory: u64) -> Option<u64> {
        Some(self.number(self.directory(directory)?.1.get(..self.word)?))
    }
}

/// Returns the first page's orientation, and marks the page as upright.
pub(crate) fn take_orientation(file: &mut [u8]) -> Option<u8> {
    let tiff = Tiff::new(file)?;
    let (orientation, place) = (tiff.orientation()?, tiff.place_of(tiff.first_directory()?, ORIENTATION)?);
    file[place].iter_mut().for_each(|byte| *byte = (*byte).min(1));
    Some(orientation)
}

/// Shows a TIFF file's pages, one at a time, to a decoder that reads only a first page.
pub struct Pages<'a> {
    file: &'a mut [u8],
    /// For each page, the header's pointer to it.
    pointers: Vec<Vec<u8>>,
}

impl<'a> Pages<'a> {
    /// It is `None` unless the file is a TIFF with several directories. Previews and masks are no pages.
    pub fn find(file: &'a mut [u8]) -> Result<Option<Self>, BadImage> {
        let Some(tiff) = Tiff::new(file) else { return Ok(None) };
        let (mut seen, mut pointers) = (BTreeSet::new(), Vec::new());
        let mut at = tiff.first_directory().ok_or(BadImage::BadHeader(Format::Tiff))?;
        while at != 0 && seen.insert(at) {
            if seen.len() > MAX_PAGES {
                return Err(BadImage::TooManyPages);
            }
            if tiff.value(at, SUBFILE_TYPE).unwrap_or(0) & NOT_A_PAGE == 0 {
                let mut pointer = at.to_le_bytes()[..tiff.word].to_vec();
                if tiff.is_big_endian {
                    pointer.reverse();
                }
                pointers.push(pointer);
            }
            at = tiff.next_directory(at).ok_or(BadImage::CutShort(Format::Tiff))?;
        }
        match (seen.len(), pointers.len()) {
            (0, _) => Err(BadImage::BadHeader(Format::Tiff)),
            (_, 0) => Err(BadImage::OnlyPreview),
            (1, _) => Ok(None),
            _ => Ok(Some(Self { file, pointers })),
        }
    }

    pub fn count(&self) -> usize {
        self.pointers.len()
    }

    /// The file, starting at its next page each time.
    pub fn each<E>(self, mut visit: impl FnMut(&mut [u8]) -> Result<(), E>) -> Result<(), E> {
        self.pointers.iter().try_for_each(|pointer| {
            self.file[pointer.len()..2 * pointer.len()].copy_from_slice(pointer);
            visit(self.file)
        })
    }
}
