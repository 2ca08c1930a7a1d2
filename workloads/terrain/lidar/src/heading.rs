//! What a heading, or the list of `--columns`, says of each column.
//!
//! A name counts only if every word of it is understood, so `z_ft` is a height and `z_error` is not.

use crate::text::{SEPARATORS, fields};
use crate::title::states_units;

/// Of x, y and z, the surest first.
const AXES: [&[&str]; 3] = [
    &["x", "easting", "east", "e", "longitude", "long", "lon", "lng"],
    &["y", "northing", "north", "n", "latitude", "lat"],
    &["z", "elevation", "elev", "height", "altitude", "alt", "h"],
];
/// The names in `AXES` that go together, the surest first. Alone, `n` may be a geoid's height and `e` an error.
const PAIRS: [[&[&str]; 2]; 4] = [
    [&["x"], &["y"]],
    [&["easting", "east"], &["northing", "north"]],
    [&["e"], &["n"]],
    [&["longitude", "long", "lon", "lng"], &["latitude", "lat"]],
];
const CLASS: &[&str] = &["classification", "class"];
/// These three are matched with a name's words joined.
const RETURN_NUMBER: &[&str] = &["returnnumber", "returnnum", "returnno", "returnindex", "return"];
const RETURN_COUNT: &[&str] =
    &["numberofreturns", "numberreturns", "numreturns", "nreturns", "returncount", "totalreturns", "returns"];
const WITHHELD: &[&str] = &["withheld", "withheldflag", "iswithheld"];
/// Words that do not change what a column holds. So are those with a digit, which name datums and zones.
const NEUTRAL: &str = "above ahd amsl asl code coord coordinate coordinates coords decimal ellipsoid ellipsoidal \
    geoid global gps grid ground id in international intl las level local map msl nap navd ngvd nhn odn ortho \
    orthometric point pos position pt raw scalar sea survey us utm value wgs world";
const US_FOOT: f64 = 1200.0 / 3937.0;
const LENGTHS: [(&[&str], f64); 8] = [
    (&["m", "meter", "meters", "metre", "metres"], 1.0),
    (&["ft", "ift", "foot", "feet"], 0.3048),
    (&["usft", "ftus", "sft", "usfeet"], US_FOOT),
    (&["km"], 1000.0),
    (&["dm"], 0.1),
    (&["cm"], 0.01),
    (&["mm"], 0.001),
    (&["yd", "yards"], 0.9144),
];
const DEGREES: &[&str] = &["deg", "degree", "degrees", "dd"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    /// In metres.
    Length(f64),
    Degree,
}

impl Unit {
    pub(crate) fn of_survey(self, is_of_survey: bool) -> Self {
        if is_of_survey && self == Self::Length(0.3048) { Self::Length(US_FOOT) } else { self }
    }

    /// `ft` may be either foot.
    pub(crate) fn is_like(self, other: Self) -> bool {
        self.of_survey(true) == other.of_survey(true)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Heading {
    pub(crate) separator: u8,
    pub(crate) width: usize,
    pub(crate) axes: [usize; 3],
    /// x and y are `e` and `n`, though it names a longitude and a latitude too.
    pub(crate) passes_over_degrees: bool,
    pub(crate) units: [Option<Unit>; 3],
    pub(crate) class: Option<usize>,
    pub(crate) return_number: Option<usize>,
    pub(crate) return_count: Option<usize>,
    pub(crate) withheld: Option<usize>,
}

impl Heading {
    /// Takes the columns' names in order, as in `id,y,x,z:ft`, or the numbers of x, y and z, as in `3,2,4`.
    pub fn of_list(list: &str) -> Option<Self> {
        let numbers =
            list.split(',').map(|field| usize::from(field.trim().parse::<u8>().ok()?).checked_sub(1));
        match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[x, y, z]) if x != y && y != z && x != z => {
                Some(Self { axes: [x, y, z], ..Self::split(b"x,y,z", b',')? })
            }
            _ => Self::split(list.as_bytes(), b','),
        }
    }

    pub(crate) fn read(line: &[u8]) -> Option<Self> {
        splits(line).find_map(|(text, separator)| Self::split(text, separator))
    }

    fn split(text: &[u8], separator: u8) -> Option<Self> {
        let names = names(text, separator);
        let ([x, y], z) = (find_pair(&names)?, find(&names, AXES[2])?);
        let joined = |known: &[&str]| names.iter().position(|name| known.contains(&&name.words.concat()[..]));
        let mut units = [x, y, z].map(|column| names[column].unit());
        if names[x].words.iter().any(|word| word.starts_with("lon") || word == "lng") {
            units[0] = units[0].or(Some(Unit::Degree));
        }
        let has_names =
            |pair: [&[&str]; 2], names| [0, 1].map(|axis| !ranked(names, pair[axis], AXES[axis]).is_empty());
        let [.., letters, degrees] = PAIRS;
        Some(Self {
            passes_over_degrees: has_names(letters, &names[x..=x])[0]
                && has_names(degrees, &names) == [true; 2]
                && units[0] != Some(Unit::Degree),
            separator,
            width: names.len(),
            axes: [x, y, z],
            units,
            class: find(&names, CLASS),
            return_number: joined(RETURN_NUMBER),
            return_count: joined(RETURN_COUNT),
            withheld: joined(WITHHELD),
        })
    }

    /// Takes the units that it lacks from a line of names or of units above rows of `width` columns. Returns whether
    /// the line is such, and states any.
    pub(crate) fn take_units(&mut self, line: &[u8], separator: u8, width: usize) -> bool {
        let names = names(unmarked(line), separator);
        let stated = self.axes.map(|column| names.get(column)?.unit());
        let is_bare_unit = |name: &Name| name.words.len() == 1 && name.unit().is_some();
        // A sentence has no columns, and a spreadsheet pads one with empty cells.
        let is_title = if separator == b' ' {
            stated.contains(&None) && (names.len() != width || names.iter().any(is_bare_unit))
        } else {
            names.iter().skip(1).all(|name| name.words.is_empty() && name.bracketed.is_empty())
        } || names
            .iter()
            .any(|name| name.words.iter().any(|word| word.starts_with("unit")) && states_units(line));
        if !is_title {
            self.units.iter_mut().zip(stated).for_each(|(own, stated)| *own = own.or(stated));
        }
        !is_title && stated.iter().any(Option::is_some)
    }
}

/// Whether a line above rows of `width` columns is meant to name them, and is no title.
pub(crate) fn is_meant_as_heading(line: &[u8], width: usize) -> bool {
    let names_columns = |(text, separator)| {
        let names = names(text, separator);
        let words = || names.iter().flat_map(|name| &name.words);
        let is_number = |name: &Name| name.words.first().is_some_and(|word| word.parse::<u64>().is_ok());
        let has_axis = words().any(|word| AXES.iter().any(|known| known.contains(&&word[..])));
        let has_name_for_each = names.len() == width && words().count() >= width.min(3);
        !names.iter().any(is_number)
            && names.len() >= 3
            && (has_name_for_each || has_axis && separator != b' ')
    };
    has_mixed_pair(line) || !states_units(line) && splits(line).any(names_columns)
}

/// Whether it names x, y and z, but x and y by names that do not go together.
pub(crate) fn has_mixed_pair(line: &[u8]) -> bool {
    splits(line)
        .map(|(text, separator)| names(text, separator))
        .any(|names| AXES.iter().all(|known| find(&names, known).is_some()) && find_pair(&names).is_none())
}

/// What comes before the names, as in `Columns: x y z`, and the rest.
pub(crate) fn split_label(line: &[u8]) -> Option<(&[u8], &[u8])> {
    line.windows(2).position(|pair| pair == b": ").map(|at| (&line[..at], &line[at + 2..]))
}

/// Each text and separator that the line's names may have.
fn splits(line: &[u8]) -> impl Iterator<Item = (&[u8], u8)> {
    let texts = split_label(line).map(|(_, rest)| rest).into_iter().chain([unmarked(line)]);
    texts.flat_map(|text| SEPARATORS.map(|separator| (text, separator)))
}

fn unmarked(line: &[u8]) -> &[u8] {
    &line[line.iter().take_while(|byte| b"#/ ".contains(byte)).count()..]
}

/// In lower case.
struct Name {
    words: Vec<String>,
    bracketed: Vec<String>,
}

impl Name {
    fn new(text: &str) -> Self {
        let (name, bracketed) = text.split_once(['(', '[']).unwrap_or((text, ""));
        let words = |text: &str| {
            let words = text.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
            words.map(str::to_lowercase).collect()
        };
        Self { words: words(name), bracketed: words(bracketed) }
    }

    fn unit(&self) -> Option<Unit> {
        let mut words = self.words.iter().chain(&self.bracketed);
        let is_of_survey = words.clone().any(|word| word == "us" || word == "survey");
        if words.clone().next_back().is_some_and(|word| ["in", "inch", "inches"].contains(&&word[..])) {
            return Some(Unit::Length(0.0254));
        }
        words.find_map(|word| unit_of(word)).map(|unit| unit.of_survey(is_of_survey))
    }

    /// How many neutral words and `synonyms` it has beside `wanted`, if it has that and is understood.
    fn padding_of(&self, wanted: &str, synonyms: &[&str]) -> Option<usize> {
        let is_neutral = |word: &String| {
            NEUTRAL.split(' ').chain(synonyms.iter().copied()).any(|known| known == word)
                || word.contains(|letter: char| letter.is_numeric())
        };
        let rest = || self.words.iter().filter(|word| *word != wanted && unit_of(word).is_none());
        let is_understood = self.words.iter().any(|word| word == wanted)
            && rest().all(is_neutral)
            && (self.unit().is_some() || self.bracketed.iter().all(is_neutral));
        is_understood.then(|| rest().count())
    }
}

pub(crate) fn unit_of(word: &str) -> Option<Unit> {
    let length =
        LENGTHS.iter().find(|(names, _)| names.contains(&word)).map(|&(_, metres)| Unit::Length(metres));
    length.or(DEGREES.contains(&word).then_some(Unit::Degree))
}

fn names(text: &[u8], separator: u8) -> Vec<Name> {
    let mut texts = Vec::<String>::new();
    for field in fields(text, separator).map(String::from_utf8_lossy) {
        // Spaces part a unit from its name, and its own words.
        let goes_on = |last: &String| {
            field.starts_with(['(', '[']) && !last.starts_with(['(', '['])
                || last.contains(['(', '[']) && !last.contains([')', ']'])
        };
        match texts.last_mut().filter(|last| separator == b' ' && goes_on(last)) {
            Some(last) => last.extend([" ", &field]),
            None => texts.push(field.into()),
        }
    }
    texts.iter().map(|text| Name::new(text)).collect()
}

/// Each column that has one of the `wanted` names, with whether that is padded and how sure it is.
fn ranked(names: &[Name], wanted: &[&str], synonyms: &[&str]) -> Vec<((bool, usize), usize)> {
    let rank = |name: &Name| {
        wanted.iter().enumerate().find_map(|(rank, word)| Some((name.padding_of(word, synonyms)? > 0, rank)))
    };
    names.iter().enumerate().filter_map(|(column, name)| Some((rank(name)?, column))).collect()
}

/// Unless two are as good.
fn best<R: Ord + Copy, T: Ord + Copy>(ranked: &[(R, T)]) -> Option<T> {
    let &(best, found) = ranked.iter().min()?;
    ranked.iter().all(|&(rank, other)| rank != best || other == found).then_some(found)
}

/// The column with the plainest and surest of the names.
fn find(names: &[Name], known: &[&str]) -> Option<usize> {
    best(&ranked(names, known, known))
}

/// The columns of x and y that have the plainest and surest pair of names.
fn find_pair(names: &[Name]) -> Option<[usize; 2]> {
    let pairs = PAIRS.iter().enumerate().filter_map(|(rank, pair)| {
        let [xs, ys] = [0, 1].map(|axis| ranked(names, pair[axis], AXES[axis]));
        let is_padded = xs.iter().min()?.0.0 || ys.iter().min()?.0.0;
        Some(((is_padded, rank), best(&xs).zip(best(&ys))))
    });
    pairs.min()?.1.filter(|(x, y)| x != y).map(Into::into)
}
