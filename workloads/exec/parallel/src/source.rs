//! The sources of arguments: `:::`, `::::`, `-a` and standard input.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use regex::bytes::Regex;

use crate::Error;
use crate::lines::{Ending, Lines};
use crate::placeholder::Wanted;
use crate::sheet::{Sheet, trim};
use crate::spool::Row;

const STDIN: &[u8] = b"-";

pub type Rows = Box<dyn Iterator<Item = Result<Row, Error>> + Send>;

pub struct Source<'a> {
    origin: Origin<'a>,
    /// Whether it goes in step with the source before it.
    pub is_linked: bool,
}

enum Origin<'a> {
    Words(&'a [&'a [u8]]),
    File(&'a [u8]),
}

pub struct Format {
    pub ends_with_zero: bool,
    pub separator: Option<Regex>,
    pub has_header: bool,
    pub wanted: Wanted,
}

pub struct Opened {
    pub rows: Rows,
    pub header: Row,
    /// Whether it may still be being written.
    pub is_pipe: bool,
}

/// Parts the command's words from the sources, of which there is at least one.
pub fn split<'a>(
    words: &'a [&'a [u8]],
    files: &[&'a [u8]],
) -> Result<(&'a [&'a [u8]], Vec<Source<'a>>), Error> {
    let is_mark = |word: &[u8]| matches!(word, b":::" | b":::+" | b"::::" | b"::::+");
    let (command, rest) = words.split_at(words.iter().take_while(|word| !is_mark(word)).count());
    let file = |path, is_linked| Source { origin: Origin::File(path), is_linked };
    let mut sources = Vec::from_iter(files.iter().map(|path| file(*path, false)));
    for (mark, values) in rest.chunk_by(|_, word| !is_mark(word)).filter_map(<[_]>::split_first) {
        let is_linked = mark.ends_with(b"+");
        if !mark.starts_with(b"::::") {
            sources.push(Source { origin: Origin::Words(values), is_linked });
        } else if values.is_empty() {
            return Err(Error::Usage(":::: has no file after it: name one, or - for standard input".into()));
        } else {
            sources.extend(values.iter().map(|path| file(*path, is_linked)));
        }
    }
    if sources.is_empty() {
        sources.push(file(STDIN, false));
    }
    if sources.iter().filter(|source| matches!(source.origin, Origin::File(STDIN))).count() > 1 {
        return Err(Error::Usage("standard input can be only one source: save it to a file first".into()));
    }
    Ok((command, sources))
}

impl Source<'_> {
    pub fn open(&self, format: &Format) -> Result<Opened, Error> {
        let mut opened = match self.origin {
            Origin::Words(words) => open_words(words, format),
            Origin::File(path) => open_file(path, format)?,
        };
        if format.has_header && opened.header.is_empty() {
            opened.header = opened.rows.next().transpose()?.unwrap_or_default();
        }
        Ok(opened)
    }
}

fn open_words(words: &[&[u8]], format: &Format) -> Opened {
    let lines = words.iter().flat_map(|word| word.split(|&byte| byte == b'\n' && !format.ends_with_zero));
    let row = |line: &[u8]| match &format.separator {
        Some(separator) => Ok(separator.split(line).map(|cell| trim(cell).to_vec()).collect()),
        None => Ok(vec![line.to_vec()]),
    };
    Opened { rows: Box::new(Vec::from_iter(lines.map(row)).into_iter()), header: Row::new(), is_pipe: false }
}

fn open_file(path: &[u8], format: &Format) -> Result<Opened, Error> {
    let (name, file) = if path == STDIN {
        ("standard input".into(), std::io::stdin().as_fd().try_clone_to_owned().map(File::from))
    } else {
        let path = Path::new(OsStr::from_bytes(path));
        (path.display().to_string(), File::open(path))
    };
    let file = file.map_err(|error| {
        Error::Input(format!("{name} cannot be read: {error}; :::: and -a take files that list arguments, and ::: takes arguments"))
    })?;
    let is_pipe = !file.metadata().is_ok_and(|metadata| metadata.is_file());
    let ending = match format.separator {
        _ if format.ends_with_zero => Ending::Zero,
        Some(_) => Ending::Any,
        None => Ending::Newline,
    };
    let mut lines = Lines::new(file, name, ending);
    let Some(separator) = format.separator.clone() else {
        let rows = std::iter::from_fn(move || lines.next().transpose()).map(|line| Ok(vec![line?]));
        return Ok(Opened { rows: Box::new(rows), header: Row::new(), is_pipe });
    };
    let (mut sheet, header) = Sheet::open(lines, separator, format.has_header, &format.wanted)?;
    Ok(Opened { rows: Box::new(std::iter::from_fn(move || sheet.next().transpose())), header, is_pipe })
}
