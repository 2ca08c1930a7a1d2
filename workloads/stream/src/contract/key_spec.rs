//! The `sort`-like options that pick parts of a key, for its partition or its order.

use super::fields::separators;

/// One `-k`. Fields and bytes count from 1, and 0 in an end means "to the end".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeySpec {
    start: (usize, usize),
    end: (usize, usize),
    pub is_numeric: bool,
    pub is_reversed: bool,
}

const WHOLE_KEY: KeySpec = KeySpec { start: (1, 1), end: (0, 0), is_numeric: false, is_reversed: false };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySpecs {
    specs: Vec<KeySpec>,
    separator: Vec<u8>,
}

impl KeySpecs {
    /// `separator` must not be empty.
    pub fn parse(options: &str, separator: &[u8]) -> Result<Self, String> {
        let (mut specs, mut global) = (Vec::new(), WHOLE_KEY);
        let mut words = options.split_whitespace();
        while let Some(word) = words.next() {
            let understood = match word.strip_prefix("-k") {
                Some("") => words.next().and_then(KeySpec::parse).map(|spec| specs.push(spec)),
                Some(text) => KeySpec::parse(text).map(|spec| specs.push(spec)),
                None => {
                    word.strip_prefix('-').filter(|letters| global.take_letters(letters).is_empty()).map(drop)
                }
            };
            understood
                .ok_or_else(|| format!("{word:?} is not -n, -r or -kFIELD[.BYTE][,FIELD[.BYTE]][nr]"))?;
        }
        for spec in specs.iter_mut().filter(|spec| !spec.is_numeric && !spec.is_reversed) {
            (spec.is_numeric, spec.is_reversed) = (global.is_numeric, global.is_reversed);
        }
        if specs.is_empty() {
            specs.push(global);
        }
        Ok(Self { specs, separator: separator.into() })
    }

    /// What each `-k` picks, or `None` if the key ends before it starts.
    pub(super) fn parts<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = (KeySpec, Option<&'a [u8]>)> {
        self.specs.iter().map(move |spec| (*spec, self.part(spec, key)))
    }

    /// Byte positions may run past their field, as they do in Hadoop.
    fn part<'a>(&self, spec: &KeySpec, key: &'a [u8]) -> Option<&'a [u8]> {
        let end_of = |field: usize| separators(key, &self.separator).nth(field - 1);
        let start_of =
            |field| if field == 1 { Some(0) } else { end_of(field - 1).map(|at| at + self.separator.len()) };
        let start = Some(start_of(spec.start.0)? + spec.start.1 - 1).filter(|&start| start < key.len())?;
        let end = match spec.end {
            (0, _) => None,
            (field, 0) => end_of(field),
            (field, byte) => start_of(field).map(|start| start + byte),
        };
        Some(&key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }
}

impl KeySpec {
    fn parse(text: &str) -> Option<Self> {
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let mut spec = WHOLE_KEY;
        spec.start = position(spec.take_letters(start), 1).filter(|&(field, byte)| field > 0 && byte > 0)?;
        spec.end = position(spec.take_letters(end), 0)?;
        Some(spec)
    }

    /// Returns what comes before the trailing `n` and `r`.
    fn take_letters<'a>(&mut self, text: &'a str) -> &'a str {
        let (before, letters) = text.split_at(text.trim_end_matches(['n', 'r']).len());
        self.is_numeric |= letters.contains('n');
        self.is_reversed |= letters.contains('r');
        before
    }
}

fn position(text: &str, default_byte: usize) -> Option<(usize, usize)> {
    let number = |text: &str| text.parse::<u32>().ok().map(|number| number as usize);
    match text.split_once('.') {
        Some((field, byte)) => number(field).zip(number(byte)),
        None => Some((number(text)?, default_byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_options_are_refused() {
        for options in ["-k", "-k0", "-k1.0", "-k1,", "-k2,2x", "-kn", "-f", "k1", "-k1,2,3", "-k99999999999"]
        {
            assert!(KeySpecs::parse(options, b"\t").is_err(), "{options}");
        }
    }
}
