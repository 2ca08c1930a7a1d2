//! XYZ and CSV text. A section has the lines that start within its bytes.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Batch, Error, File, Point, Result, Section, bad, read_range};

pub(crate) const MAX_LINE_BYTES: u64 = 16 << 10;
/// In the order tried. The last stands for any run of spaces and tabs.
pub(crate) const SEPARATORS: [u8; 5] = *b";\t|, ";
/// What rasters that were written out as text have for a height where they have none.
pub(crate) const NO_DATA: [f64; 4] = [-9999.0, -32767.0, -32768.0, -99999.0];
/// What tables have where they have no value.
const NO_VALUE: [&str; 12] =
    ["", "-", "?", "na", "n/a", "nan", "-nan", "inf", "-inf", "null", "none", "nodata"];
/// Of the classes that change a raster.
const CLASS_NAMES: [(&str, u8); 5] =
    [("ground", 2), ("noise", 7), ("low noise", 7), ("water", 9), ("high noise", 18)];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    pub(crate) separator: u8,
    pub(crate) axes: [usize; 3],
    pub(crate) class: Option<usize>,
    /// It comes again where files were joined.
    pub(crate) heading: Vec<u8>,
    /// From the end of the heading, or the start of the first row, to the end of the file.
    pub(crate) body: Range<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    /// The lines that end before the body starts.
    pub(crate) title_lines: u32,
    pub(crate) return_number: Option<usize>,
    pub(crate) return_count: Option<usize>,
    pub(crate) withheld: Option<usize>,
}

/// The rows of some text that lack x, y or z.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gaps {
    pub count: u64,
    /// The line numbers of the first few, from 1.
    pub first: Vec<u64>,
    /// How many lines the text adds to the numbers of whatever follows it.
    pub lines: u64,
}

impl Gaps {
    const MAX_LISTED: usize = 10;

    /// Takes those of the file's next section.
    pub fn absorb(&mut self, later: &Self) {
        self.first.extend(later.first.iter().map(|line| line.saturating_add(self.lines)));
        self.first.truncate(Self::MAX_LISTED);
        (self.count, self.lines) =
            (self.count.saturating_add(later.count), self.lines.saturating_add(later.lines));
    }
}

/// The columns of x, y, z, the class, the return's number, the count of returns and the flag for being withheld.
type Wanted = [Option<usize>; 7];

pub(crate) enum Row {
    Point(Point),
    /// It has no value for one of x, y and z.
    Gap,
    Unreadable,
}

impl Columns {
    pub(crate) fn bytes_of(&self, section: &Section) -> Range<u64> {
        self.body.start.max(section.bytes.start.saturating_sub(1))
            ..self.body.end.min(section.bytes.end + MAX_LINE_BYTES)
    }

    pub(crate) fn read(
        &self,
        extras: &Extras,
        file: &mut dyn File,
        section: &Section,
        batch: &mut Batch<'_>,
    ) -> Result<Gaps> {
        let range = self.bytes_of(section);
        let text = read_range(file, range.clone())?;
        let (is_first, mut start) = (section.bytes.start == self.body.start, range.start);
        let mut gaps =
            Gaps { lines: if is_first { extras.title_lines.into() } else { 0 }, ..Gaps::default() };
        for line_end in memchr::memchr2_iter(b'\n', b'\r', &text).chain([text.len()]) {
            if start >= section.bytes.end {
                break;
            }
            let line = &text[(start - range.start) as usize..line_end];
            // Only the first section knows how many lines come before.
            let place = || {
                if is_first {
                    format!("line {}", gaps.lines + 1)
                } else {
                    format!("the line at byte {start}")
                }
            };
            if line.len() as u64 >= MAX_LINE_BYTES {
                return Err(bad(format!("{} is over 16 KiB long: give each point a line", place())));
            } else if start >= section.bytes.start {
                let line = mesh_bom::strip(line);
                match self.parse(extras, line) {
                    Row::Point(point) => batch.push(point)?,
                    _ if is_blank(line) || line == self.heading => {}
                    Row::Gap => gaps.absorb(&Gaps { count: 1, first: vec![1], lines: 0 }),
                    Row::Unreadable => return Err(unreadable(line, &place())),
                }
            }
            let end = start + line.len() as u64;
            gaps.lines +=
                u64::from(section.bytes.contains(&end) && ends_line(&text, (end - range.start) as usize));
            start = end + 1;
        }
        // Nothing follows the last section.
        Ok(Gaps { lines: if section.bytes.end == self.body.end { 0 } else { gaps.lines }, ..gaps })
    }

    pub(crate) fn parse(&self, extras: &Extras, line: &[u8]) -> Row {
        let [x, y, z] = self.axes.map(Some);
        let wanted = [x, y, z, self.class, extras.return_number, extras.return_count, extras.withheld];
        let last = wanted.into_iter().max().flatten().unwrap_or(0);
        self.parse_plain(&wanted, last, line).map_or_else(|| self.parse_any(&wanted, last, line), Row::Point)
    }

    /// Most rows have only plain numbers up to the `last` column. Each number then shows where its field ends.
    #[inline]
    fn parse_plain(&self, wanted: &Wanted, last: usize, mut rest: &[u8]) -> Option<Point> {
        let mut found = [f64::NAN; 7];
        for column in 0..=last {
            while let [b' ', later @ ..] = rest {
                rest = later;
            }
            let (number, len) = fast_float2::parse_partial::<f64, _>(rest).ok()?;
            rest = match &rest[len..] {
                _ if !number.is_finite() => return None,
                [] => &[],
                [next, later @ ..] if *next == self.separator => later,
                _ => return None,
            };
            if let Some(at) = wanted.iter().position(|&wanted| wanted == Some(column)) {
                found[at] = number;
            }
        }
        let [x, y, z, others @ ..] = found;
        let [class, return_number, return_count, withheld] = others.map(|number| number as u8);
        let has_axes = ![x, y, z].iter().any(|axis| axis.is_nan());
        has_axes.then(|| point([x, y, z], class, withheld != 0, return_number, return_count))
    }

    fn parse_any(&self, wanted: &Wanted, last: usize, line: &[u8]) -> Row {
        let mut found = [&b""[..]; 7];
        for (column, field) in fields(line, self.separator).take(last.saturating_add(1)).enumerate() {
            if let Some(at) = wanted.iter().position(|&wanted| wanted == Some(column)) {
                found[at] = field;
            }
        }
        let [x, y, z, class, return_number, return_count, withheld] = found;
        let (Some(x), Some(y), Some(z)) = (number(x), number(y), number(z)) else {
            let (axes, is_number) = ([x, y, z], |field: &&[u8]| number(field).is_some());
            let is_gap = axes.iter().all(|field| is_number(field) || is_no_value(field));
            return if is_gap { Row::Gap } else { Row::Unreadable };
        };
        let whole =
            |field: &[u8]| Some(field).filter(|field| !field.is_empty()).and_then(number).map(|it| it as u8);
        let named = || CLASS_NAMES.iter().find(|(name, _)| class.eq_ignore_ascii_case(name.as_bytes()));
        Row::Point(point(
            [x, y, z],
            whole(class).or_else(|| Some(named()?.1)).unwrap_or(0),
            whole(withheld).map_or(matches!(withheld, [b't' | b'T' | b'y' | b'Y', ..]), |flag| flag != 0),
            whole(return_number).unwrap_or(0),
            whole(return_count).unwrap_or(0),
        ))
    }
}

fn point([x, y, z]: [f64; 3], class: u8, is_withheld: bool, return_number: u8, return_count: u8) -> Point {
    Point {
        x,
        y,
        z: if NO_DATA.contains(&z) { f64::NAN } else { z },
        class,
        is_withheld,
        is_first: return_number <= 1,
        is_last: return_number == 0 || return_number >= return_count,
    }
}

fn unreadable(line: &[u8], place: &str) -> Error {
    let start = String::from_utf8_lossy(&line[..line.len().min(60)]);
    bad(format!("{place}, {start:?}, has something other than a number for x, y or z: mend or remove it"))
}

fn is_no_value(field: &[u8]) -> bool {
    NO_VALUE.iter().any(|word| field.eq_ignore_ascii_case(word.as_bytes())) || starts_with_error_cell(field)
}

/// A carriage return ends a line unless a line feed does.
fn ends_line(text: &[u8], at: usize) -> bool {
    text.get(at) == Some(&b'\n') || text.get(at) == Some(&b'\r') && text.get(at + 1) != Some(&b'\n')
}

pub(crate) fn count_lines(text: &[u8], part: Range<usize>) -> u32 {
    part.filter(|&at| ends_line(text, at)).count() as u32
}

pub(crate) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Each line, with its offset.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    text.split(is_line_end).scan(0, |next, whole| {
        let line = mesh_bom::strip(whole);
        *next += whole.len() + 1;
        Some((*next - 1 - line.len(), line))
    })
}

/// Comments and a spreadsheet's empty rows are blank too.
pub(crate) fn is_blank(line: &[u8]) -> bool {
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

/// A quote never reaches into the next line, as a section may start there.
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

fn number(field: &[u8]) -> Option<f64> {
    any_number(field).filter(|number| number.is_finite())
}

/// Takes a decimal comma too.
pub(crate) fn any_number(field: &[u8]) -> Option<f64> {
    let text = str::from_utf8(field).ok()?;
    let text = if field.contains(&b',') { Cow::Owned(text.replace(',', ".")) } else { Cow::Borrowed(text) };
    text.parse().ok()
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_plain_row_gives_the_same_point_either_way() {
        let plain = [
            "0",
            "-0",
            "1",
            "+2",
            "7.",
            ".5",
            "300",
            "-9999",
            "5400100.257",
            "1E-3",
            "0.30000000000000004441",
        ];
        let odd =
            ["", " 3", "3 ", "\t3", "1,5", "1e", "1e999", "nan", "inf", "\"4\"", "\"", "2x", ".", "-", "1_0"];
        let (mut random, mut compared) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
        for _ in 0..100_000 {
            let separator = SEPARATORS[random.random_range(0..SEPARATORS.len())];
            let columns = Columns { separator, axes: [0; 3], class: None, heading: Vec::new(), body: 0..0 };
            let wanted: Wanted =
                std::array::from_fn(|at| (at < 3 || random.random()).then(|| random.random_range(0..7)));
            let last = wanted.into_iter().max().flatten().unwrap();
            let fields = (0..random.random_range(0..10)).map(|_| {
                let choices: &[&str] = if random.random_ratio(1, 8) { &odd } else { &plain };
                choices[random.random_range(0..choices.len())].as_bytes()
            });
            let line = Vec::from_iter(fields).join(&separator);
            let Some(fast) = columns.parse_plain(&wanted, last, &line) else { continue };
            let case = line.escape_ascii();
            let Row::Point(slow) = columns.parse_any(&wanted, last, &line) else { panic!("{case}") };
            // A missing height is NaN, which equals nothing.
            assert_eq!(format!("{fast:?}"), format!("{slow:?}"), "{case}");
            compared += 1;
        }
        assert!(compared > 10_000, "only {compared} rows were plain");
    }
}
