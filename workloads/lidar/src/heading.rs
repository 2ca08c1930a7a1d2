//! Which columns a line of text names as x, y, z and the class.

use crate::text::{SEPARATORS, fields};

/// The surest first.
const NAMES: [&[&str]; 4] = [
    &["x", "easting", "east", "e", "longitude", "long", "lon", "lng"],
    &["y", "northing", "north", "n", "latitude", "lat"],
    &["z", "elevation", "elev", "height", "altitude", "alt", "h"],
    &["classification", "class"],
];

pub(crate) struct Heading {
    pub separator: u8,
    pub axes: [usize; 3],
    pub class: Option<usize>,
    pub width: usize,
    pub has_longitude: bool,
}

impl Heading {
    pub fn read(line: &[u8]) -> Option<Self> {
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
