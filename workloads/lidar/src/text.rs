//! XYZ and CSV text. A section has the lines that start within its bytes.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::heading::Heading;
use crate::{
    Batch, CrsRecords, Description, Error, File, Layout, Point, Result, Section, bad, even_cuts, read_range,
};

const MAX_LINE_BYTES: u64 = 16 << 10;
/// The heading or the first point must lie within these.
const OPENING_BYTES: u64 = 64 << 10;
const TYPICAL_LINE_BYTES: u64 = 28;
/// In the order tried. The last stands for any run of spaces and tabs.
pub(crate) const SEPARATORS: [u8; 5] = *b";\t|, ";
/// What rasters that were written out as text have for a height where they have none.
const NO_DATA: [f64; 4] = [-9999.0, -32767.0, -32768.0, -99999.0];
const WGS_84: &str = r#"GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]]"#;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    separator: u8,
    axes: [usize; 3],
    class: Option<usize>,
    /// It comes again where files were joined.
    heading: Vec<u8>,
    /// From the line after the heading to the end of the file.
    body: Range<u64>,
}

pub(crate) fn inspect(
    file: &mut dyn File,
    size: u64,
    section_points: u64,
) -> Result<(Description, Vec<Section>)> {
    let opening = read_range(file, 0..size.min(OPENING_BYTES))?;
    if opening.starts_with(b"\xff\xfe") || opening.starts_with(b"\xfe\xff") {
        return Err(bad("it is UTF-16 text: save it as UTF-8"));
    } else if opening.contains(&0) {
        return Err(bad("it is not LAS, LAZ or text: convert it, or unpack it if it is an archive"));
    } else if opening.trim_ascii_start().get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"ncols")) {
        return Err(bad("it is an ASCII grid, not points: convert it, as with `gdal_translate -of XYZ`"));
    }
    let (columns, has_longitude) = match Columns::headed(&opening, size)? {
        Some(headed) => headed,
        None => (Columns::bare(&opening, size)?, false),
    };
    let (before, body) = opening.split_at(columns.body.start as usize);
    let somewhere = lines(body).find_map(|(_, line)| columns.parse(line)).map(|point| (point.x, point.y));
    let above =
        lines(before).filter(|(_, line)| !is_blank(line)).last().filter(|_| columns.heading.is_empty());
    let mut warning = above
        .filter(|(_, line)| fields(line, columns.separator).count() > 3)
        .map(|_| "no heading names x, y and z, so its first three columns are taken as those".into());
    let mut crs = CrsRecords::default();
    if has_longitude && somewhere.is_some_and(|(x, y)| x.abs() <= 360.0 && y.abs() <= 90.0) {
        crs.wkt = WGS_84.into();
        warning = Some(
            "its longitudes and latitudes are taken as WGS 84, unless a .prj file or --input-crs differs"
                .into(),
        );
    }
    let start = columns.body.start;
    let sections =
        even_cuts(size - start, section_points.saturating_mul(TYPICAL_LINE_BYTES)).map(|run| Section {
            points: (run.end - run.start).div_ceil(TYPICAL_LINE_BYTES),
            bytes: start + run.start..start + run.end,
            chunks: Vec::new(),
        });
    Ok((Description { layout: Layout::Text(columns), crs, somewhere, warning }, sections.collect()))
}

impl Columns {
    /// By the first heading that has a point below it, or else by the last. Also says whether x is a longitude.
    fn headed(opening: &[u8], size: u64) -> Result<Option<(Self, bool)>> {
        let mut found = None;
        for (at, line) in lines(opening) {
            let Some(heading) = Heading::read(line) else { continue };
            let end = at + line.len();
            let with = |separator, shift: usize| Self {
                separator,
                axes: heading.axes.map(|axis| axis + shift),
                class: heading.class.map(|class| class + shift),
                heading: line.to_vec(),
                body: end as u64..size,
            };
            found = Some((with(heading.separator, 0), heading.has_longitude));
            let Some((_, row)) = lines(&opening[end..]).find(|(_, row)| !is_blank(row)) else { continue };
            let width = |separator| {
                Vec::from_iter(fields(row, separator)).iter().rposition(|field| !field.is_empty())
            };
            let width = |separator| width(separator).map_or(0, |last| last + 1);
            // R gives each row a quoted name, which its heading leaves out.
            let shift =
                |separator| usize::from(row.starts_with(b"\"") && width(separator) == heading.width + 1);
            let mut tries = [heading.separator].into_iter().chain(SEPARATORS).map(|by| with(by, shift(by)));
            let Some(columns) = tries.find(|columns| columns.parse(row).is_some()) else { continue };
            let (named, filled) = (heading.width + shift(columns.separator), width(columns.separator));
            // A comment need not name the columns after z, and a title may go on after it.
            let is_plain =
                heading.separator == b' ' && heading.axes == [0, 1, 2] && (is_blank(line) || filled < named);
            if !is_plain && (filled > named || (filled < named && heading.separator == b' ')) {
                return Err(bad(format!(
                    "its heading names {named} columns, but its first row has {filled}: name each one, and use decimal \
                     points if commas part them"
                )));
            }
            return Ok(Some((columns, heading.has_longitude)));
        }
        Ok(found)
    }

    fn bare(opening: &[u8], size: u64) -> Result<Self> {
        let columns = lines(opening).find_map(|(at, line)| Self::of_point(line, at as u64..size)).ok_or_else(|| {
            bad("it is not LAS or LAZ, and no line at its start has x, y and z: convert it, or leave it out")
        })?;
        let wide = lines(opening).filter(|(_, line)| fields(line, columns.separator).count() > 3);
        let first = Vec::from_iter(wide.filter_map(|(_, line)| columns.parse(line)).take(10));
        let counts = |pair: &[Point]| {
            pair[0].x.fract() == 0.0 && pair[1].x == pair[0].x + 1.0 && pair[0].y != pair[1].y
        };
        if first.len() >= 3 && first.windows(2).all(counts) {
            return Err(bad(
                "its first column numbers the points: add a heading, such as `id,y,x,z` or `id,x,y,z`",
            ));
        }
        Ok(columns)
    }

    fn of_point(line: &[u8], body: Range<u64>) -> Option<Self> {
        let with = |separator| Self {
            separator,
            axes: [0, 1, 2],
            class: None,
            heading: Vec::new(),
            body: body.clone(),
        };
        SEPARATORS.into_iter().map(with).find(|columns| columns.parse(line).is_some())
    }

    pub(crate) fn bytes_of(&self, section: &Section) -> Range<u64> {
        self.body.start.max(section.bytes.start.saturating_sub(1))
            ..self.body.end.min(section.bytes.end + MAX_LINE_BYTES)
    }

    pub(crate) fn read(&self, file: &mut dyn File, section: &Section, batch: &mut Batch<'_>) -> Result<()> {
        let range = self.bytes_of(section);
        let text = read_range(file, range.clone())?;
        let mut start = range.start;
        for line in text.split(is_line_end) {
            if start >= section.bytes.end {
                break;
            } else if line.len() as u64 >= MAX_LINE_BYTES {
                return Err(bad(format!(
                    "the line near byte {start} is over 16 KiB long: give each point a line"
                )));
            } else if start >= section.bytes.start {
                let line = without_mark(line);
                match self.parse(line) {
                    Some(point) => batch.push(point)?,
                    None if is_blank(line) || line == self.heading => {}
                    None => return Err(unreadable(line, start)),
                }
            }
            start += line.len() as u64 + 1;
        }
        Ok(())
    }

    fn parse(&self, line: &[u8]) -> Option<Point> {
        let last = self.axes.into_iter().chain(self.class).max()?;
        let (mut values, mut class) = ([None; 3], 0);
        for (column, field) in fields(line, self.separator).take(last + 1).enumerate() {
            if let Some(axis) = self.axes.iter().position(|&wanted| wanted == column) {
                values[axis] = number(field);
            } else if self.class == Some(column) {
                class = number(field).map_or(0, |class| class as u8);
            }
        }
        Some(Point {
            x: values[0]?,
            y: values[1]?,
            z: values[2].map(|z| if NO_DATA.contains(&z) { f64::NAN } else { z })?,
            class,
            is_withheld: false,
            is_first: true,
            is_last: true,
        })
    }
}

fn unreadable(line: &[u8], at: u64) -> Error {
    let start = String::from_utf8_lossy(&line[..line.len().min(60)]);
    bad(format!("the line at byte {at}, {start:?}, has no number for x, y or z: mend or remove it"))
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// Each line, with its offset.
fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    text.split(is_line_end).scan(0, |next, whole| {
        let line = without_mark(whole);
        *next += whole.len() + 1;
        Some((*next - 1 - line.len(), line))
    })
}

/// Comments and a spreadsheet's empty rows are blank too.
fn is_blank(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    (line.starts_with(b"#") && !starts_with_error_cell(line))
        || line.starts_with(b"//")
        || line.iter().all(|byte| SEPARATORS.contains(byte) || b"\"\x1a".contains(byte))
}

/// Such as a spreadsheet's `#DIV/0!` or `#N/A`, which would pass for a comment.
fn starts_with_error_cell(line: &[u8]) -> bool {
    let cell = line.split(|byte| SEPARATORS.contains(byte)).next().unwrap_or_default();
    !cell.iter().any(u8::is_ascii_lowercase) && matches!(cell, b"#N/A" | b"#NV" | [b'#', _, .., b'!' | b'?'])
}

pub(crate) fn fields(line: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let separates = move |&byte: &u8| {
        is_quoted ^= byte == b'"';
        !is_quoted && (byte == separator || separator == b' ' && byte == b'\t')
    };
    line.split(separates).filter(move |field| separator != b' ' || !field.is_empty()).map(|field| {
        let field = field.trim_ascii();
        field
            .strip_prefix(b"\"")
            .and_then(|field| field.strip_suffix(b"\""))
            .map_or(field, <[u8]>::trim_ascii)
    })
}

/// Takes a decimal comma too.
fn number(field: &[u8]) -> Option<f64> {
    let text = str::from_utf8(field).ok()?;
    let text = if field.contains(&b',') { Cow::Owned(text.replace(',', ".")) } else { Cow::Borrowed(text) };
    text.parse().ok()
}
