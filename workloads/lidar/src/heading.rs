//! What a heading, or the list of `--columns`, says of each column.
//!
//! A name counts only if every word of it is understood, so `z_ft` is a height and `z_error` is not.

use crate::text::{SEPARATORS, fields};

/// Of x, y and z, the surest first.
const AXES: [&[&str]; 3] = [
    &["x", "easting", "east", "e", "longitude", "long", "lon", "lng"],
    &["y", "northing", "north", "n", "latitude", "lat"],
    &["z", "elevation", "elev", "height", "altitude", "alt", "h"],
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

#[derive(Clone, Debug, PartialEq)]
pub struct Heading {
    pub(crate) separator: u8,
    pub(crate) width: usize,
    pub(crate) axes: [usize; 3],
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
        let unmarked = unmarked(line);
        // As in `Columns: x y z`.
        let after_colon = unmarked.windows(2).position(|pair| pair == b": ").map(|at| &unmarked[at + 2..]);
        let mut texts = after_colon.into_iter().chain([unmarked]);
        texts.find_map(|text| SEPARATORS.into_iter().find_map(|separator| Self::split(text, separator)))
    }

    fn split(text: &[u8], separator: u8) -> Option<Self> {
        let names = names(text, separator);
        let [x, y, z] = AXES.map(|known| find(&names, known));
        let (x, y, z) = (x?, y?, z?);
        let joined = |known: &[&str]| names.iter().position(|name| known.contains(&&name.words.concat()[..]));
        let mut units = [x, y, z].map(|column| names[column].unit());
        if names[x].words.iter().any(|word| word.starts_with("lon") || word == "lng") {
            units[0] = units[0].or(Some(Unit::Degree));
        }
        Some(Self {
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

    /// Takes the units that it lacks from a line of names or of units. Returns whether the line states any.
    pub(crate) fn take_units(&mut self, line: &[u8], separator: u8) -> bool {
        let names = names(unmarked(line), separator);
        let stated = self.axes.map(|column| names.get(column)?.unit());
        self.units.iter_mut().zip(stated).for_each(|(own, stated)| *own = own.or(stated));
        stated.iter().any(Option::is_some)
    }
}

/// Whether a line above rows of `width` columns is meant to name them, and is no title.
pub(crate) fn is_meant_as_heading(line: &[u8], width: usize) -> bool {
    SEPARATORS.into_iter().any(|separator| {
        let names = names(unmarked(line), separator);
        let words = || names.iter().flat_map(|name| &name.words);
        let is_number = |name: &Name| name.words.first().is_some_and(|word| word.parse::<u64>().is_ok());
        let has_axis = words().any(|word| AXES.iter().any(|known| known.contains(&&word[..])));
        let is_comment = separator == b' ' && unmarked(line).len() < line.trim_ascii_start().len();
        let has_name_for_each = names.len() == width && words().count() >= width.min(3);
        !names.iter().any(is_number)
            && names.len() >= 3
            && (has_name_for_each && (has_axis || !is_comment) || has_axis && separator != b' ')
    })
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
        words.find_map(|word| unit_of(word)).map(|unit| {
            if is_of_survey && unit == Unit::Length(0.3048) { Unit::Length(US_FOOT) } else { unit }
        })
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

fn unit_of(word: &str) -> Option<Unit> {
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

/// The column with the plainest and surest of the names, unless two are as good.
fn find(names: &[Name], known: &[&str]) -> Option<usize> {
    let ranked = names.iter().enumerate().filter_map(|(column, name)| {
        let rank =
            known.iter().enumerate().find_map(|(rank, word)| Some((name.padding_of(word, known)? > 0, rank)));
        Some((rank?, column))
    });
    let (best, column) = ranked.clone().min()?;
    (ranked.filter(|&(rank, _)| rank == best).count() == 1).then_some(column)
}
