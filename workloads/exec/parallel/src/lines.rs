//! Reads a file or a pipe a line at a time, without waiting for more than that line.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind};

use crate::Error;

/// Linux's limit on one word, which the script of `bash -c` is.
pub const MAX_LINE_BYTES: usize = (128 << 10) - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Zero,
    /// LF or CRLF.
    Newline,
    /// Or a lone CR, as some spreadsheets write.
    Any,
}

pub struct Lines {
    reader: BufReader<File>,
    name: String,
    ending: Ending,
    number: u64,
    is_after_return: bool,
    /// A terminal would otherwise be read again after Ctrl-D.
    has_ended: bool,
}

impl Lines {
    pub fn new(file: File, name: String, ending: Ending) -> Self {
        Self {
            reader: BufReader::new(file),
            name,
            ending,
            number: 0,
            is_after_return: false,
            has_ended: false,
        }
    }

    pub fn fault(&self, cause: &str) -> Error {
        Error::Input(format!("{} {cause}", self.name))
    }

    /// Of the line that was last read, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Some(mut line) = self.read()? else { return Ok(None) };
        self.number += 1;
        if self.ending == Ending::Zero {
            return Ok(Some(line));
        }
        if self.number == 1 {
            if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") {
                return Err(self.fault("is in UTF-16: save it as UTF-8"));
            }
            if line.starts_with(b"PK\x03\x04") {
                return Err(self.fault("is a workbook or a zip file: save it as CSV"));
            }
            while let Some(rest) = line.strip_prefix(mesh_bom::MARK.as_bytes()) {
                line = rest.to_vec();
            }
        }
        if line.contains(&0) {
            return Err(self.fault(
                "has zero bytes: give -0 if they end its lines, or if it is in UTF-16, save it as UTF-8",
            ));
        }
        line.pop_if(|byte| *byte == b'\r');
        Ok(Some(line))
    }

    fn read(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let ends = match self.ending {
            Ending::Zero => [0, 0],
            Ending::Newline => *b"\n\n",
            Ending::Any => *b"\r\n",
        };
        let mut line = Vec::new();
        while !self.has_ended {
            let buffer = match self.reader.fill_buf() {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(self.fault(&format!("cannot be read: {error}"))),
                Ok(buffer) => buffer,
            };
            if std::mem::take(&mut self.is_after_return) && buffer.starts_with(b"\n") {
                self.reader.consume(1);
                continue;
            }
            let length =
                buffer.iter().position(|&byte| byte == ends[0] || byte == ends[1]).unwrap_or(buffer.len());
            let end = buffer.get(length).copied();
            line.extend_from_slice(&buffer[..length]);
            (self.has_ended, self.is_after_return) = (buffer.is_empty(), end == Some(b'\r'));
            self.reader.consume(length + usize::from(end.is_some()));
            if line.len() > MAX_LINE_BYTES {
                let number = self.number + 1;
                return Err(self.fault(&format!("is over the limit of 128 KiB a line, at line {number}: put long data in files, and list their names")));
            }
            if end.is_some() {
                return Ok(Some(line));
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }
}
