//! Reads a sample sheet, however a spreadsheet saved it.
//!
//! The separator is a regular expression, which no CSV library takes.

use std::collections::VecDeque;

use regex::bytes::Regex;

use crate::Error;
use crate::error::excerpt;
use crate::lines::{Lines, MAX_LINE_BYTES};
use crate::placeholder::{Wanted, is_same_name};
use crate::spool::Row;

/// How far down the header is looked for.
const MAX_TITLE_ROWS: usize = 20;
const SEPARATORS: [(u8, &str); 4] = [(b'\t', r"'\t'"), (b';', "';'"), (b',', ","), (b'|', r"'\|'")];

pub struct Sheet {
    lines: Lines,
    separator: Regex,
    /// Rows that were read in the search for the header.
    ahead: VecDeque<Row>,
    /// The header's.
    width: Option<usize>,
}

impl Sheet {
    /// With the header, which is empty if there is none.
    pub fn open(
        lines: Lines,
        separator: Regex,
        has_header: bool,
        wanted: &Wanted,
    ) -> Result<(Self, Row), Error> {
        let mut sheet = Self { lines, separator, ahead: VecDeque::new(), width: None };
        // A title has one cell, or lacks the names that the command uses.
        let names = if wanted.has_one_source { &wanted.names[..] } else { &[] };
        let score = |row: &Row| {
            let named = names.iter().filter(|name| row.iter().any(|cell| is_same_name(cell, name)));
            (named.count(), row.iter().filter(|cell| !cell.is_empty()).count() > 1)
        };
        let ahead_max = if has_header { MAX_TITLE_ROWS } else { usize::from(wanted.has_later_column) };
        while sheet.ahead.len() < ahead_max {
            let Some(row) = sheet.read()? else { break };
            // A header of one column is known only by the row after it.
            let follows_names =
                !names.is_empty() && sheet.ahead.back().is_some_and(|last| score(last).0 == names.len());
            let is_header = score(&row) == (names.len(), true);
            sheet.ahead.push_back(row);
            if is_header || follows_names {
                break;
            }
        }
        let best = sheet.ahead.iter().map(score).max().unwrap_or_default();
        if best.0 == 0 {
            sheet.check_separator(has_header, wanted)?;
        }
        if !has_header {
            return Ok((sheet, Row::new()));
        }
        let titles = sheet.ahead.iter().position(|row| score(row) == best).unwrap_or(0);
        sheet.ahead.drain(..titles);
        let mut header = sheet.ahead.pop_front().unwrap_or_default();
        while header.pop_if(|cell| cell.is_empty()).is_some() {}
        sheet.width = Some(header.len());
        Ok((sheet, header))
    }

    /// Fails if another separator would give the columns that the command uses.
    fn check_separator(&self, has_header: bool, wanted: &Wanted) -> Result<(), Error> {
        let is_unsplit = wanted.has_later_column && self.ahead.iter().all(|row| row.len() == 1);
        let is_name = |part: &[u8]| {
            let part = trim(part);
            let part = part.strip_prefix(b"\"").and_then(|part| part.strip_suffix(b"\"")).unwrap_or(part);
            has_header && wanted.names.iter().any(|name| is_same_name(part, name))
        };
        for cell in self.ahead.iter().filter_map(|row| row.first()) {
            for (other, spelling) in SEPARATORS.iter().filter(|(other, _)| cell.contains(other)) {
                if !self.separator.is_match(&[*other])
                    && (is_unsplit || cell.split(|byte| byte == other).any(is_name))
                {
                    let row = excerpt(cell);
                    return Err(self
                        .lines
                        .fault(&format!("has another separator, as in {row}: give --colsep {spelling}")));
                }
            }
        }
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Row>, Error> {
        let row = if self.ahead.is_empty() { self.read()? } else { self.ahead.pop_front() };
        Ok(row.map(|mut row| {
            while self.width.is_some_and(|width| row.len() > width)
                && row.pop_if(|cell| cell.is_empty()).is_some()
            {}
            row
        }))
    }

    fn read(&mut self) -> Result<Option<Row>, Error> {
        while let Some(line) = self.lines.next()? {
            // Excel's hint, which is not a row.
            let is_hint = self.lines.number() == 1 && matches!(line[..], [b's', b'e', b'p', b'=', _]);
            let row = self.cells(line)?;
            if !is_hint && row.iter().any(|cell| !cell.is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Reads on while a quoted cell holds line breaks.
    fn cells(&mut self, mut text: Vec<u8>) -> Result<Row, Error> {
        let (mut row, mut at, number) = (Row::new(), 0, self.lines.number());
        loop {
            let mut separator = self.separator.find_at(&text, at).map(|found| found.range());
            let plain = &text[at..separator.as_ref().map_or(text.len(), |found| found.start)];
            let mut cell = trim(plain).to_vec();
            if cell.starts_with(b"\"") {
                let opening = at + plain.iter().take_while(|&&byte| byte != b'"').count();
                let (quoted, end) = self.quoted(&mut text, opening + 1, number)?;
                let next = self.separator.find_at(&text, end).map(|found| found.range());
                // In `"a" b`, the quotes are part of the text.
                if trim(&text[end..next.as_ref().map_or(text.len(), |found| found.start)]).is_empty() {
                    (cell, separator) = (trim(&quoted).to_vec(), next);
                }
            }
            row.push(cell);
            match separator.filter(|found| found.end > at) {
                Some(found) => at = found.end,
                None => return Ok(row),
            }
        }
    }

    /// The cell's text, and the place after its closing quote.
    fn quoted(&mut self, text: &mut Vec<u8>, mut at: usize, number: u64) -> Result<(Vec<u8>, usize), Error> {
        let mut cell = Vec::new();
        loop {
            match text[at..] {
                [b'"', b'"', ..] => {
                    cell.push(b'"');
                    at += 2;
                }
                [b'"', ..] => return Ok((cell, at + 1)),
                [byte, ..] => {
                    cell.push(byte);
                    at += 1;
                }
                [] => match self.lines.next()?.filter(|_| text.len() <= MAX_LINE_BYTES) {
                    Some(line) => text.extend(b"\n".iter().chain(&line)),
                    None => {
                        return Err(self.lines.fault(&format!(
                            "opens a quote on line {number} and never closes it: close or remove it"
                        )));
                    }
                },
            }
        }
    }
}

/// Takes no-break spaces too, which come with text that was pasted in.
pub fn trim(cell: &[u8]) -> &[u8] {
    str::from_utf8(cell).map_or(cell.trim_ascii(), |text| text.trim().as_bytes())
}
