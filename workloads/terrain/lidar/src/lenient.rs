//! Text under [`crate::Rules::Lenient`]. Older nodes give the same outputs for the same tasks, so its guesses and even
//! its errors' words must stay as they are.

use std::ops::Range;

use crate::columns::{WGS_84, cut, read_opening, width};
use crate::text::{
    Columns, MAX_LINE_BYTES, NO_DATA, SEPARATORS, any_number as number, fields, is_blank, is_line_end, lines,
};
use crate::{
    Batch, Clues, CrsRecords, Description, Error, File, Layout, Point, Result, Section, bad, read_range,
};

pub(crate) fn inspect(
    file: &mut dyn File,
    size: u64,
    section_points: u64,
) -> Result<(Description, Vec<Section>)> {
    let opening = read_opening(file, size)?;
    let (columns, has_longitude) = match Columns::guess_by_heading(&opening, size)? {
        Some(headed) => headed,
        None => (Columns::guess_bare(&opening, size)?, false),
    };
    let (before, body) = opening.split_at(columns.body.start as usize);
    let somewhere =
        lines(body).find_map(|(_, line)| columns.guess_point(line)).map(|point| (point.x, point.y));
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
    let (sections, clues) = (cut(columns.body.clone(), section_points), Clues::default());
    Ok((Description { layout: Layout::Text(columns), crs, somewhere, warning, clues }, sections))
}

impl Columns {
    /// By the first heading that has a point below it, or else by the last. Also says whether x is a longitude.
    fn guess_by_heading(opening: &[u8], size: u64) -> Result<Option<(Self, bool)>> {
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
            let width = |separator| width(row, separator);
            // R gives each row a quoted name, which its heading leaves out.
            let shift =
                |separator| usize::from(row.starts_with(b"\"") && width(separator) == heading.width + 1);
            let mut tries = [heading.separator].into_iter().chain(SEPARATORS).map(|by| with(by, shift(by)));
            let Some(columns) = tries.find(|columns| columns.guess_point(row).is_some()) else { continue };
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

    fn guess_bare(opening: &[u8], size: u64) -> Result<Self> {
        let columns = lines(opening).find_map(|(at, line)| Self::of_point(line, at as u64..size)).ok_or_else(|| {
            bad("it is not LAS or LAZ, and no line at its start has x, y and z: convert it, or leave it out")
        })?;
        let wide = lines(opening).filter(|(_, line)| fields(line, columns.separator).count() > 3);
        let first = Vec::from_iter(wide.filter_map(|(_, line)| columns.guess_point(line)).take(10));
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
        SEPARATORS.into_iter().map(with).find(|columns| columns.guess_point(line).is_some())
    }

    pub(crate) fn read_leniently(
        &self,
        file: &mut dyn File,
        section: &Section,
        batch: &mut Batch<'_>,
    ) -> Result<()> {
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
                let line = mesh_bom::strip(line);
                match self.guess_point(line) {
                    Some(point) => batch.push(point)?,
                    None if is_blank(line) || line == self.heading => {}
                    None => return Err(unreadable(line, start)),
                }
            }
            start += line.len() as u64 + 1;
        }
        Ok(())
    }

    fn guess_point(&self, line: &[u8]) -> Option<Point> {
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

/// The surest first.
const NAMES: [&[&str]; 4] = [
    &["x", "easting", "east", "e", "longitude", "long", "lon", "lng"],
    &["y", "northing", "north", "n", "latitude", "lat"],
    &["z", "elevation", "elev", "height", "altitude", "alt", "h"],
    &["classification", "class"],
];

struct Heading {
    separator: u8,
    axes: [usize; 3],
    class: Option<usize>,
    width: usize,
    has_longitude: bool,
}

impl Heading {
    fn read(line: &[u8]) -> Option<Self> {
        let unmarked = &line[line.iter().take_while(|byte| b"#/ ".contains(byte)).count()..];
        // As in `Columns: x y z`.
        let after_colon = unmarked.windows(2).position(|pair| pair == b": ").map(|at| &unmarked[at + 2..]);
        let mut texts = after_colon.into_iter().chain([unmarked]);
        texts.find_map(|text| SEPARATORS.into_iter().find_map(|separator| Self::split(text, separator)))
    }

    fn split(text: &[u8], separator: u8) -> Option<Self> {
        let is_unit = |field: &[u8]| field.starts_with(b"(") || field.starts_with(b"[");
        let names = fields(text, separator).filter(|field| separator != b' ' || !is_unit(field));
        let names = Vec::from_iter(names.map(words));
        // A whole name goes before a first word, as in `z_ft`, and that before a last, as in `POINT_Z`.
        type Part = fn(&[String]) -> Option<&String>;
        let parts: [Part; 3] =
            [|words| words.first().filter(|_| words.len() == 1), <[_]>::first, <[_]>::last];
        let find = |known: &[&str]| {
            let mut tries = parts.iter().flat_map(|part| known.iter().map(move |wanted| (part, wanted)));
            tries.find_map(|(part, wanted)| {
                names.iter().position(|words| part(words).is_some_and(|word| word == wanted))
            })
        };
        let [x, y, z, class] = NAMES.map(find);
        let axes = Some([x?, y?, z?]).filter(|[x, y, z]| x != y && y != z && x != z)?;
        let has_longitude = names[axes[0]].iter().any(|word| word.starts_with("lon") || word == "lng");
        Some(Self { separator, axes, class, width: names.len(), has_longitude })
    }
}

/// Without a unit in brackets.
fn words(field: &[u8]) -> Vec<String> {
    let name = field.split(|byte| b"([".contains(byte)).next().unwrap_or_default();
    let words = name.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}
