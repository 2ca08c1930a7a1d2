//! What `{}` and its kin stand for.

use crate::Error;

/// How far a closing brace is looked for.
const MAX_NAME_BYTES: usize = 256;
const PARTS: [(&[u8], Part); 5] = [
    (b"", Part::Whole),
    (b"/.", Part::Stem),
    (b"//", Part::Parent),
    (b"/", Part::Name),
    (b".", Part::NoExtension),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    NoExtension,
    Name,
    Stem,
    Parent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Placeholder {
    All(Part),
    /// From 1, or from -1 for the last.
    One(isize, Part),
    Number,
}

pub struct Placeholders<'a> {
    /// `{}`, or what `-I` gives.
    pub whole: &'a [u8],
    pub columns: &'a [Vec<u8>],
}

/// What a command seems to ask of a sheet.
pub struct Wanted {
    pub names: Vec<Vec<u8>>,
    /// Otherwise a name may be another source's, and an ordinary cell here.
    pub has_one_source: bool,
    pub has_later_column: bool,
}

impl Placeholders<'_> {
    /// The one that `text` starts with, and its length.
    pub fn at_start(&self, text: &[u8]) -> Option<(Placeholder, usize)> {
        if text.starts_with(self.whole) {
            return Some((Placeholder::All(Part::Whole), self.whole.len()));
        }
        let inner = braced(text)?;
        let read = |(suffix, part): (&[u8], Part)| {
            let name = inner.strip_suffix(suffix)?;
            match position(name).or_else(|| self.column(name)) {
                // With -I, `{}` and `{1}` are ordinary text.
                _ if part == Part::Whole && self.whole != b"{}" && self.column(name).is_none() => None,
                Some(0) => Some(Placeholder::All(part)),
                Some(position) => Some(Placeholder::One(position, part)),
                None => name.is_empty().then_some(Placeholder::All(part)),
            }
        };
        let placeholder =
            if inner == b"#" { Placeholder::Number } else { PARTS.into_iter().find_map(read)? };
        Some((placeholder, inner.len() + 2))
    }

    fn column(&self, name: &[u8]) -> Option<isize> {
        let exact = self.columns.iter().position(|column| column == name);
        let index = exact.or_else(|| self.columns.iter().position(|column| is_same_name(column, name)));
        index.filter(|_| !name.is_empty()).map(|index| index as isize + 1)
    }

    /// Whether `text` starts with a column's name in another letter case, as `${HOME}` would with a `home`.
    pub fn is_inexact(&self, text: &[u8]) -> bool {
        name_at_start(text).is_some_and(|name| !self.columns.iter().any(|column| column == name))
    }
}

impl Part {
    pub fn of(self, text: &[u8]) -> &[u8] {
        let name_at = text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let stem_end =
            text[name_at..].iter().rposition(|&byte| byte == b'.').map_or(text.len(), |dot| name_at + dot);
        match self {
            Self::Whole => text,
            Self::NoExtension => &text[..stem_end],
            Self::Name => &text[name_at..],
            Self::Stem => &text[name_at..stem_end],
            Self::Parent => parent(text),
        }
    }
}

/// As `dirname` gives it.
fn parent(path: &[u8]) -> &[u8] {
    let end = |text: &[u8], is_slash: bool| text.iter().rposition(|&byte| (byte == b'/') == is_slash);
    let slash = end(path, false).and_then(|last| end(&path[..last], true));
    match slash.and_then(|slash| end(&path[..slash], false)) {
        Some(last) => &path[..=last],
        None if path.starts_with(b"/") => b"/",
        None => b".",
    }
}

fn braced(text: &[u8]) -> Option<&[u8]> {
    let rest = text.strip_prefix(b"{")?;
    let end = rest.iter().take(MAX_NAME_BYTES).position(|byte| b"{}".contains(byte))?;
    (rest[end] == b'}').then(|| &rest[..end])
}

fn position(text: &[u8]) -> Option<isize> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}

fn without_part(inner: &[u8]) -> &[u8] {
    PARTS[1..].iter().find_map(|(suffix, _)| inner.strip_suffix(*suffix)).unwrap_or(inner)
}

/// The name in a leading `{name}` or `{name.}`, if it reads like a column's rather than like code.
pub fn name_at_start(text: &[u8]) -> Option<&[u8]> {
    let name = without_part(braced(text)?);
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii();
    let fits = |byte: &u8| is_letter(byte) || byte.is_ascii_digit() || b"_- ".contains(byte);
    (name.first().is_some_and(is_letter) && name.iter().all(fits)).then_some(name)
}

pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    match (str::from_utf8(one), str::from_utf8(other)) {
        (Ok(one), Ok(other)) => one.to_lowercase() == other.to_lowercase(),
        _ => one.eq_ignore_ascii_case(other),
    }
}

pub fn wanted(command: &[u8], has_one_source: bool) -> Wanted {
    let rests = || (0..command.len()).filter(|&at| !command[..at].ends_with(b"$")).map(|at| &command[at..]);
    Wanted {
        names: rests().filter_map(name_at_start).map(<[u8]>::to_vec).collect(),
        has_one_source,
        has_later_column: has_one_source
            && rests().filter_map(braced).any(|inner| position(without_part(inner)) > Some(1)),
    }
}

/// Refuses GNU parallel's other placeholders, which would otherwise be passed on as text.
pub fn check(command: &[u8]) -> Result<(), Error> {
    for at in (0..command.len()).filter(|&at| command[at] == b'{') {
        let rest = &command[at + 1..];
        let rest = &rest[rest.iter().take_while(|&&byte| byte.is_ascii_digit() || byte == b'-').count()..];
        let refusal = if rest.starts_with(b"%}") {
            "{%}: use {#} for a number that no other command has, or --gpus to give each command its own GPU"
        } else if rest.starts_with(b"=") && rest[1..].windows(2).any(|pair| pair == b"=}") {
            "{= =}: use {.} {/} {//} or {/.}, or change the text in the shell, as in x={}; echo \"${x%_1.fq}\""
        } else {
            continue;
        };
        return Err(Error::Usage(format!("run does not have GNU parallel's {refusal}")));
    }
    Ok(())
}
