//! Reads LAS, LAZ, COPC and text point clouds, in sections that need nothing of each other.
//!
//! [`inspect`] reads a file's ends and cuts it up. [`Layout::read`] then needs only [`Layout::bytes_of`] a section.
//! A header's bounds yield to the points, and so does a count that is too low.

mod columns;
mod compressed;
mod header;
mod heading;
mod las;
mod lenient;
#[cfg(feature = "synthetic")]
pub mod synthetic;
mod text;
mod title;

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use crate::heading::Heading;
pub use crate::text::Gaps;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    pub z: f64,
    pub class: u8,
    pub is_withheld: bool,
    /// Among its pulse's returns. A point that is not numbered is both.
    pub is_first: bool,
    pub is_last: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The reader failed, and the file may be sound.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// What is wrong with the file, and what to do.
    #[error("{0}")]
    Bad(String),
}

pub type Result<T> = std::result::Result<T, Error>;

pub trait File: Read + Seek {}

impl<T: Read + Seek> File for T {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub layout: Layout,
    pub crs: CrsRecords,
    /// The x and y of its first point.
    pub somewhere: Option<(f64, f64)>,
    pub warning: Option<String>,
    /// Stored beside the rest, as most files have none.
    #[serde(skip)]
    pub clues: Clues,
}

/// What a file tells of its coordinates, apart from a CRS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clues {
    /// The units that it states for x and y, and for heights, in metres.
    pub across: Option<f64>,
    pub up: Option<f64>,
    pub looks_like_degrees: bool,
}

/// As the file has them. Those that it lacks are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CrsRecords {
    pub wkt: String,
    /// The three GeoTIFF tags.
    pub key_directory: Vec<u8>,
    pub key_doubles: Vec<u8>,
    pub key_text: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    Las(las::Records),
    Laz(compressed::Coding),
    Text(text::Columns),
    /// Text that has a title, or columns for returns or for being withheld.
    Table(text::Columns, text::Extras),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    /// An estimate, for text.
    pub points: u64,
    bytes: Range<u64>,
    chunks: Vec<compressed::Chunk>,
}

/// What is done with a file that is in doubt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rules {
    /// Columns are guessed, units ignored, and a file may have fewer points than it promises. There are no [`Clues`],
    /// no [`Gaps`] and no [`Layout::Table`], which older nodes cannot decode.
    Lenient,
    Strict,
}

/// Describes the file, and cuts it into sections of about `section_points`. `columns` overrules a text's heading.
pub fn inspect(
    file: &mut dyn File,
    section_points: u64,
    columns: Option<&Heading>,
    rules: Rules,
) -> Result<(Description, Vec<Section>)> {
    let size = file.seek(SeekFrom::End(0))?;
    if size == 0 {
        return Err(bad("the file is empty: copy it again"));
    }
    if read_range(file, 0..size.min(4))? != b"LASF" {
        return match rules {
            Rules::Lenient => lenient::inspect(file, size, section_points),
            Rules::Strict => columns::inspect(file, size, section_points, columns),
        };
    }
    let header = header::Header::read(file, size)?;
    let (layout, sections, warning) = match &header.laszip {
        Some(record) => compressed::cut(file, &header, record, section_points, rules)?,
        None => las::cut(&header, section_points, rules)?,
    };
    // A compressed chunk starts with a plain record too.
    let first =
        sections.first().map(|section| section.bytes.start..section.bytes.start + header.records.len as u64);
    let first =
        first.map(|range| read_range(file, range)).transpose()?.map(|record| header.records.decode(&record));
    let somewhere = first.map(|point| (point.x, point.y));
    let bounds = [header.claimed_bounds.map(|(least, _)| least), header.claimed_bounds.map(|(_, most)| most)];
    // Coarser steps than these would be tens of metres.
    let could_be_degrees = rules == Rules::Strict && header.records.scales[0].abs() < 2e-4;
    let corners = bounds.into_iter().chain(first.map(|point| [point.x, point.y, point.z]));
    let clues =
        Clues { looks_like_degrees: could_be_degrees && looks_like_degrees(corners), ..Clues::default() };
    Ok((Description { layout, crs: header.crs, somewhere, warning, clues }, sections))
}

/// As lengths, degrees would make a survey of less than a metre, or one far taller than wide.
fn looks_like_degrees(places: impl Iterator<Item = [f64; 3]> + Clone) -> bool {
    let span = |axis: usize| {
        let along = places.clone().map(|place| place[axis]);
        along.clone().fold(f64::NAN, f64::max) - along.fold(f64::NAN, f64::min)
    };
    let (width, is_fine) =
        (span(0).max(span(1)), |value: f64| (value * 100.0 - (value * 100.0).round()).abs() > 1e-6);
    let has_fine_digits = places.clone().any(|[x, y, _]| is_fine(x) || is_fine(y));
    places.clone().all(|[x, y, _]| x.abs() <= 360.0 && y.abs() <= 90.0)
        && (width > 0.0 && width < 0.1 || has_fine_digits && (width < 1.0 || span(2) > 10.0 * width))
}

impl Layout {
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Table(..))
    }

    /// Whether it can tell which returns are first, and which are last.
    pub fn knows_returns(&self) -> [bool; 2] {
        match self {
            Self::Las(_) | Self::Laz(_) => [true; 2],
            Self::Text(_) => [false; 2],
            Self::Table(_, extras) => {
                [extras.return_number.is_some(), extras.return_number.and(extras.return_count).is_some()]
            }
        }
    }

    /// All that [`Self::read`] touches.
    pub fn bytes_of(&self, section: &Section) -> Range<u64> {
        match self {
            Self::Text(columns) | Self::Table(columns, _) => columns.bytes_of(section),
            Self::Las(_) | Self::Laz(_) => section.bytes.clone(),
        }
    }

    /// Hands over the section's points, in order and a few thousand at a time. After an error, those handed over may
    /// be wrong.
    pub fn read(
        &self,
        file: &mut dyn File,
        section: &Section,
        rules: Rules,
        sink: &mut dyn FnMut(&[Point]) -> io::Result<()>,
    ) -> Result<Gaps> {
        let mut batch = Batch { points: Vec::with_capacity(Batch::POINTS), sink };
        let gaps = match self {
            Self::Las(records) => records.read(file, section, &mut batch).map(|()| Gaps::default())?,
            Self::Laz(coding) => coding.read(file, section, rules, &mut batch).map(|()| Gaps::default())?,
            Self::Text(columns) if rules == Rules::Lenient => {
                columns.read_leniently(file, section, &mut batch).map(|()| Gaps::default())?
            }
            Self::Text(columns) => columns.read(&text::Extras::default(), file, section, &mut batch)?,
            Self::Table(columns, extras) => columns.read(extras, file, section, &mut batch)?,
        };
        batch.flush().map(|()| gaps)
    }
}

struct Batch<'a> {
    points: Vec<Point>,
    sink: &'a mut dyn FnMut(&[Point]) -> io::Result<()>,
}

impl Batch<'_> {
    const POINTS: usize = 2048;

    #[inline]
    fn push(&mut self, point: Point) -> Result<()> {
        self.points.push(point);
        if self.points.len() == Self::POINTS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        (self.sink)(&self.points)?;
        self.points.clear();
        Ok(())
    }
}

fn bad(cause: impl Into<String>) -> Error {
    Error::Bad(cause.into())
}

fn cut_short(place: &str) -> Error {
    bad(format!("the file is cut short, and ends {place}: copy it again"))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    bad(format!("the file is damaged, as {cause}: copy or export it again"))
}

/// The caller bounds the range's length.
fn read_range(file: &mut dyn File, range: Range<u64>) -> Result<Vec<u8>> {
    const RESERVED_BYTES: u64 = 16 << 20;
    let len = range.end.saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(len.min(RESERVED_BYTES) as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(len).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == len { Ok(bytes) } else { Err(cut_short(&format!("before byte {}", range.end))) }
}

/// The `N` bytes at `at`, which the caller knows to be there.
#[inline(always)]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[at..at + N]);
    field
}

/// Cuts `0..len` into ranges of nearly equal length, none over `most`.
fn even_cuts(len: u64, most: u64) -> impl Iterator<Item = Range<u64>> {
    let step = len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1);
    (0..len).step_by(step as usize).map(move |start| start..len.min(start + step))
}
