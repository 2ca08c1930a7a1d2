//! Works out from the start of a text file what its columns hold, and refuses what would be a guess.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::heading::{Heading, Unit, has_mixed_pair, is_meant_as_heading, split_label};
use crate::text::{Columns, Extras, Row, SEPARATORS, count_lines, fields, is_blank, lines};
use crate::{
    Clues, CrsRecords, Description, File, Layout, Point, Result, Section, bad, even_cuts, looks_like_degrees,
    read_range, title,
};

/// The heading or the first point must lie within these.
const OPENING_BYTES: u64 = 64 << 10;
const TYPICAL_LINE_BYTES: u64 = 28;
/// No summit or trench is so far from the sea's level, even in feet.
const MAX_HEIGHT: f64 = 40_000.0;
/// Errors, speeds and a geoid's height stay under this, and a map's coordinates seldom do.
const MAX_OFFSET: f64 = 1000.0;
pub(crate) const WGS_84: &str = r#"GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],UNIT["degree",0.0174532925199433]]"#;
const CURE: &str = "name its columns with --columns, such as id,y,x,z or x,y,z:ft";

/// A file's first lines.
struct Opening<'a> {
    text: &'a [u8],
    file_size: u64,
}

/// One way to read a file.
struct Reading {
    columns: Columns,
    extras: Extras,
    units: [Option<Unit>; 3],
}

pub(crate) fn inspect(
    file: &mut dyn File,
    size: u64,
    section_points: u64,
    given: Option<&Heading>,
) -> Result<(Description, Vec<Section>)> {
    let text = read_opening(file, size)?;
    let whole_lines = text.iter().rposition(|byte| b"\n\r".contains(byte)).filter(|_| size > OPENING_BYTES);
    let opening = Opening { text: &text[..whole_lines.unwrap_or(text.len())], file_size: size };
    let reading = match given {
        Some(given) => opening.as_given(given)?,
        None => opening.headed()?.map_or_else(|| opening.bare(), Ok)?,
    };
    let start = reading.columns.body.start;
    let ending = read_range(file, size.saturating_sub(OPENING_BYTES).max(text.len() as u64)..size)?;
    let rows = lines(&opening.text[start as usize..]).chain(lines(&ending).skip(1));
    let sample = Vec::from_iter(rows.filter_map(|(_, line)| reading.point(line)));
    Ok((reading.describe(&sample)?, cut(start..size, section_points)))
}

pub(crate) fn read_opening(file: &mut dyn File, size: u64) -> Result<Vec<u8>> {
    let text = read_range(file, 0..size.min(OPENING_BYTES))?;
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(bad("it is UTF-16 text: save it as UTF-8"));
    } else if text.contains(&0) {
        return Err(bad("it is not LAS, LAZ or text: convert it, or unpack it if it is an archive"));
    } else if text.trim_ascii_start().get(..5).is_some_and(|word| word.eq_ignore_ascii_case(b"ncols")) {
        return Err(bad("it is an ASCII grid, not points: convert it, as with `gdal_translate -of XYZ`"));
    }
    Ok(text)
}

pub(crate) fn cut(Range { start, end }: Range<u64>, section_points: u64) -> Vec<Section> {
    let section = |run: Range<u64>| Section {
        points: (run.end - run.start).div_ceil(TYPICAL_LINE_BYTES),
        bytes: start + run.start..start + run.end,
        chunks: Vec::new(),
    };
    even_cuts(end - start, section_points.saturating_mul(TYPICAL_LINE_BYTES)).map(section).collect()
}

impl Opening<'_> {
    /// For rows from `start` on, whose columns lie `shift` further right than the heading's.
    fn reading(&self, heading: &Heading, separator: u8, shift: usize, start: usize) -> Reading {
        let shifted = |column: Option<usize>| column.map(|column| column + shift);
        Reading {
            columns: Columns {
                separator,
                axes: heading.axes.map(|axis| axis + shift),
                class: shifted(heading.class),
                heading: Vec::new(),
                body: start as u64..self.file_size,
            },
            extras: Extras {
                title_lines: 0,
                return_number: shifted(heading.return_number),
                return_count: shifted(heading.return_count),
                withheld: shifted(heading.withheld),
            },
            units: heading.units,
        }
    }

    fn finished(&self, mut reading: Reading, heading: &[u8]) -> Reading {
        reading.extras.title_lines = count_lines(self.text, 0..reading.columns.body.start as usize);
        reading.columns.heading = heading.to_vec();
        reading
    }

    /// The lines from `start` on that are not blank.
    fn filled(&self, start: usize) -> impl Iterator<Item = (usize, &[u8])> {
        lines(&self.text[start..])
            .filter(|(_, line)| !is_blank(line))
            .map(move |(at, line)| (start + at, line))
    }

    /// Those above the body.
    fn lines_above(&self, reading: &Reading) -> Vec<&[u8]> {
        lines(&self.text[..reading.columns.body.start as usize]).map(|(_, line)| line).collect()
    }

    /// Obeys the units that the titles and the body's first comments state.
    fn with_titles<'a>(
        &'a self,
        mut reading: Reading,
        is_given: bool,
        mut titles: Vec<&'a [u8]>,
    ) -> Result<Reading> {
        let body = lines(&self.text[reading.columns.body.start as usize..]).map(|(_, line)| line);
        let comments = body.take_while(|line| reading.point(line).is_none()).filter(|line| is_blank(line));
        titles.extend(comments);
        title::take_units(&mut reading.units, is_given, &titles).map_err(|line| {
            bad(format!(
                "its title, \"{:.80}\", leaves its units in doubt: state them with --columns, such as x:ft,y:ft,z:ft or id,y:m,x:m,z:m",
                String::from_utf8_lossy(line)
            ))
        })?;
        Ok(reading)
    }

    fn check_numbering(&self, reading: &Reading) -> Result<()> {
        let rows = self.filled(reading.columns.body.start as usize);
        let rows = Vec::from_iter(rows.filter_map(|(_, row)| Some((row, reading.point(row)?))));
        if is_numbered(&rows, reading.columns.separator) {
            return Err(bad(format!("its first column numbers the points: {CURE}")));
        }
        Ok(())
    }

    /// The columns of its first point.
    fn width_of(&self, reading: &Reading) -> usize {
        let first =
            self.filled(reading.columns.body.start as usize).find(|(_, row)| reading.point(row).is_some());
        first.map_or(0, |(_, row)| width(row, reading.columns.separator))
    }

    /// By the first heading that has a point below it, or else by the last.
    fn headed(&self) -> Result<Option<Reading>> {
        let mut found = None;
        for (at, line) in lines(self.text) {
            let Some(mut heading) = Heading::read(line) else { continue };
            let (mut end, mut titles) =
                (at + line.len(), Vec::from_iter(lines(&self.text[..at]).map(|(_, title)| title)));
            if let Some((at, units)) = self.filled(end).next()
                && !units.iter().any(u8::is_ascii_digit)
                && Heading::read(units).is_none()
            {
                if heading.take_units(units, heading.separator, heading.width) {
                    end = at + units.len();
                } else if title::states_units(units) {
                    titles.push(units);
                    end = at + units.len();
                }
            }
            let plain = self.reading(&heading, heading.separator, 0, end);
            let row = self.filled(end).find(|(_, row)| !matches!(plain.row(row), Row::Gap));
            found = Some((plain, line));
            let Some((_, row)) = row else { continue };
            let width = |separator| width(row, separator);
            // R gives each row a quoted name, which its heading leaves out.
            let shift =
                |separator| usize::from(row.starts_with(b"\"") && width(separator) == heading.width + 1);
            let tries = [heading.separator].into_iter().chain(SEPARATORS);
            let mut tries = tries.map(|by| self.reading(&heading, by, shift(by), end));
            let Some(reading) = tries.find(|reading| reading.point(row).is_some()) else { continue };
            let separator = reading.columns.separator;
            let (named, filled) = (heading.width + shift(separator), width(separator));
            // A comment need not name the columns after z, and a title may go on after it.
            let is_plain =
                heading.separator == b' ' && heading.axes == [0, 1, 2] && (is_blank(line) || filled < named);
            if !is_plain && (filled > named || (filled < named && heading.separator == b' ')) {
                return Err(bad(format!(
                    "its heading names {named} columns, but its first row has {filled}: use decimal points if commas \
                     part them, or {CURE}"
                )));
            }
            let is_small = |point: Point| point.x.abs().max(point.y.abs()) < MAX_OFFSET;
            if heading.passes_over_degrees && reading.point(row).is_some_and(is_small) {
                return Err(bad(format!(
                    "its columns e and n may be offsets or errors of its lon and lat: {CURE}"
                )));
            } else if filled > named {
                self.check_numbering(&reading)?;
            }
            let goes_on = filled < named && heading.separator == b' ';
            titles.extend(if goes_on { Some(line) } else { split_label(line).map(|(label, _)| label) });
            return self.with_titles(self.finished(reading, line), false, titles).map(Some);
        }
        Ok(found.map(|(reading, line)| self.finished(reading, line)))
    }

    /// From the first row that has the heading's columns, with the line above that.
    fn first_rows(&self, heading: &Heading) -> Option<(Reading, &[u8])> {
        let mut reading = self.filled(0).find_map(|(at, line)| {
            let mut tries = SEPARATORS.into_iter().map(|by| self.reading(heading, by, 0, at));
            tries.find(|reading| reading.point(line).is_some())
        })?;
        let before = Vec::from_iter(lines(&self.text[..reading.columns.body.start as usize]));
        for &(at, line) in before.iter().rev() {
            let is_row = fields(line, reading.columns.separator).count() >= 3;
            if is_row && !is_blank(line) && matches!(reading.row(line), Row::Gap) {
                reading.columns.body.start = at as u64;
            } else if line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()) {
                return Some((reading, line));
            }
        }
        Some((reading, &[]))
    }

    fn as_given(&self, given: &Heading) -> Result<Reading> {
        let (mut reading, above) = self.first_rows(given).ok_or_else(|| {
            bad("no line at its start has numbers where --columns puts x, y and z: check that list")
        })?;
        let (mut heading, mut titles) = (given.clone(), self.lines_above(&reading));
        let (separator, width) = (reading.columns.separator, self.width_of(&reading));
        if heading.take_units(above, separator, width) {
            titles.retain(|&title| title != above);
        } else if separator != b' ' && self::width(above, separator) == width {
            // The units of a heading's other columns do not matter.
            titles.retain(|&title| title != above);
            titles.extend(given.axes.iter().filter_map(|&axis| fields(above, separator).nth(axis)));
        }
        reading.units = heading.units;
        self.with_titles(self.finished(reading, above), true, titles)
    }

    fn bare(&self) -> Result<Reading> {
        let (reading, _) = Heading::of_list("x,y,z").and_then(|plain| self.first_rows(&plain)).ok_or_else(|| {
            bad(format!("it is not LAS or LAZ, and no line at its start begins with x, y and z: convert it, or {CURE}"))
        })?;
        let (titles, width) = (self.lines_above(&reading), self.width_of(&reading));
        if let Some(heading) = titles.iter().rfind(|line| is_meant_as_heading(line, width)) {
            let fault = if has_mixed_pair(heading) {
                "has no pair for x and y, as x and y, easting and northing, e and n, or lon and lat are"
            } else {
                "does not plainly name x, y and z"
            };
            return Err(bad(format!(
                "its heading, \"{:.80}\", {fault}: {CURE}",
                String::from_utf8_lossy(heading)
            )));
        }
        self.check_numbering(&reading)?;
        self.with_titles(self.finished(reading, &[]), false, titles)
    }
}

/// Without empty fields at its end.
pub(crate) fn width(row: &[u8], separator: u8) -> usize {
    Vec::from_iter(fields(row, separator))
        .iter()
        .rposition(|field| !field.is_empty())
        .map_or(0, |last| last + 1)
}

/// Surveyors' numbers are whole and seldom repeat, but may jump. A grid's x may be whole too, but it comes round again
/// while its y mostly stays.
fn is_numbered(rows: &[(&[u8], Point)], separator: u8) -> bool {
    let could_be =
        |(row, point): &(&[u8], Point)| width(row, separator) > 3 && point.x >= 0.0 && point.x.fract() == 0.0;
    let numbers = BTreeSet::from_iter(rows.iter().map(|(_, point)| point.x as u64));
    let rises = rows.windows(2).all(|pair| pair[0].1.x < pair[1].1.x);
    let turns = rows.windows(2).filter(|pair| pair[0].1.y != pair[1].1.y).count();
    let is_grid = numbers.len() < rows.len() && 4 * turns < rows.len();
    rows.iter().all(could_be)
        && 2 * numbers.len() > rows.len()
        && turns > 0
        && (rises || !is_grid && rows.iter().any(|(_, point)| point.y.fract() != 0.0))
}

impl Reading {
    fn row(&self, line: &[u8]) -> Row {
        self.columns.parse(&self.extras, line)
    }

    fn point(&self, line: &[u8]) -> Option<Point> {
        match self.row(line) {
            Row::Point(point) => Some(point),
            Row::Gap | Row::Unreadable => None,
        }
    }

    fn describe(self, sample: &[Point]) -> Result<Description> {
        let [x, y, z] = self.units;
        if x.zip(y).is_some_and(|(x, y)| x != y) || z == Some(Unit::Degree) {
            return Err(bad(format!("its units for x, y and z do not go together: {CURE}")));
        }
        let length = |unit| if let Some(Unit::Length(metres)) = unit { Some(metres) } else { None };
        let (across, up, is_in_degrees) = (length(x.or(y)), length(z), x.or(y) == Some(Unit::Degree));
        let mostly =
            |test: fn(&Point) -> bool| 2 * sample.iter().filter(|point| test(point)).count() > sample.len();
        if up.is_none() && mostly(|point| point.z.abs() > MAX_HEIGHT) {
            return Err(bad(format!("its heights are beyond any on Earth, in metres or in feet: {CURE}")));
        } else if is_in_degrees && mostly(|point| point.x.abs() > 360.0 || point.y.abs() > 90.0) {
            return Err(bad(format!(
                "its numbers are not the longitudes and latitudes that it names: {CURE}"
            )));
        }
        let corners = sample.iter().map(|point| [point.x, point.y, point.z]);
        let clues = Clues {
            across,
            up,
            looks_like_degrees: is_in_degrees || across.is_none() && looks_like_degrees(corners),
        };
        let warning =
            "its longitudes and latitudes are taken as WGS 84, unless a .prj file or --input-crs differs";
        Ok(Description {
            crs: CrsRecords {
                wkt: if is_in_degrees { WGS_84.into() } else { String::new() },
                ..Default::default()
            },
            somewhere: sample.first().map(|point| (point.x, point.y)),
            warning: is_in_degrees.then(|| warning.into()),
            clues,
            layout: if self.extras == Extras::default() {
                Layout::Text(self.columns)
            } else {
                Layout::Table(self.columns, self.extras)
            },
        })
    }
}
